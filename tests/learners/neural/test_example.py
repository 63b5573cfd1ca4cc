"""The example's components, each of which must change the result."""

import copy
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import column

import colonnade
from colonnade.testing import check_component, temporary_registrations

EXAMPLE = Path(__file__).parents[3] / "examples/custom_components.py"


@pytest.fixture(scope="module")
def example():
    with temporary_registrations():
        yield runpy.run_path(EXAMPLE, run_name="custom_components")


@pytest.fixture(scope="module")
def fit(example):
    def fit(change=lambda config: None, name="NETWORK"):
        config = copy.deepcopy(example[name])
        if name == "NETWORK":
            config["trainer"]["epochs"] = 2
        change(config)
        model, table = colonnade.Model(config, threads=1, progress=False), example["wind"](200, seed=0)
        model.train(table, validation_set=table)
        return column(model.predict(table), "power_predictions"), model.evaluate(table)["power"]

    return fit


@pytest.fixture(scope="module")
def plain(fit):
    return fit()


@pytest.mark.slow
def test_the_example_predicts_the_same_in_a_new_process(tmp_path):
    done = subprocess.run([sys.executable, EXAMPLE], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("a new process predicts the same") == 2


@pytest.mark.parametrize("name", ["compass", "bumps", "gated", "bounded", "cautious", "within", "ridge"])
def test_its_components_pass_the_check(example, name):
    arguments = {"compass": {"cells": example["POINTS"]}, "ridge": {"feature_type": "number"}}
    assert check_component(name, **arguments.get(name, {})) is None


CHANGES = {
    "feature type": lambda config: config["input_features"][1].update(preprocessing={"radius": 3}),
    "encoder": lambda config: config["input_features"][0].update(encoder={"type": "bumps", "count": 3}),
    "combiner": lambda config: config.update(combiner={"type": "gated", "width": 4}),
    "added loss": lambda config: config.update(combiner={"type": "gated", "penalty": 5}),
}


@pytest.mark.parametrize("part", CHANGES)
def test_an_option_of_each_part_changes_the_predictions(fit, plain, part):
    assert np.abs(fit(CHANGES[part])[0] - plain[0]).max() > 0.1


def test_the_decoder_bounds_the_predictions(fit, plain):
    bounded, _ = fit(
        lambda config: config["output_features"][0].update(decoder={"type": "bounded", "limit": 0.1})
    )
    assert np.ptp(bounded) < 1 < np.ptp(plain[0])


def test_the_loss_lowers_the_predictions_and_is_reported(fit, plain):
    even, _ = fit(lambda config: config["output_features"][0].update(loss={"type": "cautious", "factor": 1}))
    assert plain[0].mean() < even.mean() - 0.1
    assert plain[1]["cautious"] == plain[1]["loss"]


def test_the_metric_is_reported(example, plain):
    errors = plain[0] - column(example["wind"](200, seed=0), "power")
    assert 0 < plain[1]["within"] == np.mean(np.abs(errors) <= 1) < 1


def test_the_model_type_is_ridge_regression_with_its_own_alpha(example, fit):
    table = example["wind"](200, seed=0)
    speed, power = column(table, "speed"), column(table, "power")
    angles = np.array([example["POINTS"].index(each) for each in column(table, "direction")]) * np.pi / 4
    x = np.column_stack([np.ones(200), (speed - speed.mean()) / speed.std(), np.sin(angles), np.cos(angles)])
    expected = power.mean() + x @ np.linalg.solve(x.T @ x + 50 * np.eye(4), x.T @ (power - power.mean()))
    np.testing.assert_allclose(fit(lambda config: config.update(alpha=50), "RIDGE")[0], expected, atol=1e-2)
