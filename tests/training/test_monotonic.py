"""An answer never falls with a rising input, whatever the rows say, and wherever the model runs."""

import numpy as np
import pytest
from helpers import column, features

import colonnade
from colonnade.export import OnnxModel, export

INPUTS = {"up": "number", "down": "number", "free": "number", "kind": "category"}
SWEEP = np.concatenate([[-1e12, -1e4], np.linspace(-30, 30, 300), [1e4, 1e12]])


def table(rows=1500):
    random = np.random.default_rng(0)
    up, down, free = random.uniform(-3, 3, (3, rows))
    kind = random.integers(3, size=rows)
    y = up + 2 * np.sin(3 * up) - down * (kind - 0.5) + up * free / 2 + random.normal(0, 0.3, rows)
    up[:50] = np.nan
    return {
        "up": up,
        "down": down,
        "free": free,
        "kind": kind,
        "y": y,
        "flag": y > 0,
        "amount": np.exp(y / 2),
    }


def config(outputs, inputs=INPUTS, **keys):
    return {"input_features": features(inputs), "output_features": features(outputs)} | keys


def steps(predict, name, moved):
    """Return how the answer changes along a sweep of one input, for each of some rows."""
    rows = {key: np.repeat(table()[key][40:60], len(SWEEP)) for key in INPUTS} | {moved: np.tile(SWEEP, 20)}
    return np.diff(column(predict(rows, allow_mismatch=True), name).reshape(20, -1))


@pytest.mark.slow
def test_every_output_obeys_on_every_row_and_so_does_the_export(tmp_path):
    model = colonnade.Model(config({"y": "number", "flag": "binary", "amount": "number"}), progress=False)
    statistics = model.train(table(), rising="up", falling=["down"])
    assert model.config["learners"] == ["trees", "linear"] and statistics["final_validation"]["y"]["r2"] > 0.5
    export(model, tmp_path / "model.onnx", table())
    for predict in (model.predict, OnnxModel(tmp_path / "model.onnx").predict):
        for name in ("y_predictions", "flag_probabilities_True", "amount_predictions"):
            assert steps(predict, name, "up").min() >= -1e-6 and steps(predict, name, "up").sum() > 1
            assert steps(predict, name, "down").max() <= 1e-6
    assert steps(model.predict, "y_predictions", "free").min() < -0.01
    with pytest.raises(colonnade.ConfigError, match="'up' is declared rising"):
        model.distill(table())


@pytest.mark.parametrize("learner", ["trees", "linear"])
def test_a_direction_holds_against_the_rows(learner):
    rows = table(300)
    rows["y"] = -3 * np.nan_to_num(rows["up"]) + rows["free"]
    inputs = INPUTS | {"up": {"type": "number", "monotonic": "rising"}}
    model = colonnade.Model(config({"y": "number"}, inputs, learners=[learner]), progress=False)
    model.train(rows)
    assert steps(model.predict, "y_predictions", "up").min() >= -1e-6


@pytest.mark.parametrize(
    ("own", "roles", "message"),
    [
        (config({"y": "number"}), {"rising": "kind"}, "is a category"),
        (config({"y": "number"}), {"rising": "upp"}, "no input is named 'upp'"),
        (config({"y": "number"}), {"rising": "up", "falling": "up"}, "both rising and falling"),
        (config({"flag": "category"}), {"rising": "up"}, "can't follow"),
        (config({"y": "number"}, combiner="concat"), {"falling": "up"}, "only the learners trees and linear"),
    ],
)
def test_a_direction_that_cant_be_kept_is_refused(own, roles, message):
    with pytest.raises(colonnade.ConfigError, match=message):
        colonnade.Model(own).train(table(100), **roles)
