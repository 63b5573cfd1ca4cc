"""Intervals, quantiles, thresholds and temperatures, judged on rows that training never saw."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import LINEAR, column, customers, trained, untrained
from sklearn import metrics

from colonnade import ConfigError, Model
from colonnade.cli import main
from colonnade.features.calibration import Intervals, fit_threshold

X = {"x": "number"}


def fanning(rows, seed):
    """The noise is ten times as large at one end as at the other."""
    random = np.random.default_rng(seed)
    x = random.uniform(1, 10, rows)
    return {"x": x, "y": 10 * x + x * random.normal(size=rows)}


def rare(rows, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    return {"x": x, "y": (random.logistic(size=rows) < 1.5 * x - 3).astype(int)}


@pytest.fixture(scope="module")
def model():
    return trained(fanning(6000, 0), X, {"y": "number"}, epochs=4)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_hold_their_share_of_easy_and_of_hard_rows(model, level):
    test = fanning(20_000, 1)
    table = model.predict(test, interval=level)
    lower, upper = column(table, "y_lower"), column(table, "y_upper")
    inside = (lower <= test["y"]) & (test["y"] <= upper)
    assert inside.mean() == pytest.approx(level, abs=0.03)
    for rows in (test["x"] < 4, test["x"] > 7):
        assert inside[rows].mean() == pytest.approx(level, abs=0.08)
    assert (upper - lower)[test["x"] > 7].mean() > 2 * (upper - lower)[test["x"] < 4].mean()


def test_an_interval_is_the_same_alone_after_saving_and_from_the_command(model, tmp_path):
    test = fanning(5, 2)
    table = model.predict(test, interval=0.8)
    model.save(tmp_path / "model")
    alone = Model.load(tmp_path / "model").predict_one({"x": test["x"][3]}, interval=0.8)
    assert alone == pytest.approx(table.to_pylist()[3], abs=3e-4)
    assert list(model.predict_one({"x": 1})) == ["y_predictions"]
    np.savetxt(tmp_path / "x.csv", test["x"], header="x", comments="")
    paths = [
        "--model_path",
        tmp_path / "model",
        "--dataset",
        tmp_path / "x.csv",
        "--output",
        tmp_path / "y.parquet",
    ]
    with pytest.raises(SystemExit, match="0"):
        main(["predict", *map(str, paths), "--interval", "0.8"])
    np.testing.assert_allclose(
        column(pq.read_table(tmp_path / "y.parquet"), "y_upper"), column(table, "y_upper")
    )


@pytest.mark.parametrize("rows", [9, 19, 100, 2_345])
def test_the_bound_is_the_conformal_rank_or_just_above(rows):
    errors = np.random.default_rng(rows).permutation(rows) + 1.0
    fitted = Intervals.fit(np.zeros(rows), errors, widens=False)
    for level in (0.1, 0.5, 0.9):
        exact = np.ceil(round((rows + 1) * level, 6))
        assert -1e-6 <= fitted.reaches(np.zeros(1), level)[1][0] - exact <= rows / 1000 + 1e-6


def test_an_interval_that_cannot_be_given_is_refused(model):
    small = trained(fanning(30, 0), X, {"y": "number"})
    with pytest.raises(ConfigError, match=r"0.9 needs 9 held-out rows of the output 'y', and training had 6"):
        small.predict(fanning(1, 0), interval=0.9)
    for level in (90, 1.0, 0.0, "0.9", float("nan")):
        with pytest.raises(ConfigError, match="between 0 and 1"):
            model.predict(fanning(1, 0), interval=level)
    with pytest.raises(ConfigError, match="this model has none"):
        trained(rare(100, 0), X, {"y": "binary"}).predict_one({"x": 0}, interval=0.9)


def test_bounds_stay_within_the_clip_and_finite_for_a_constant_target():
    data = fanning(300, 0) | {"same": np.full(300, 7.0)}
    own = trained(data, X, {"y": {"type": "number", "clip": [20, 80]}, "same": "number"})
    table = own.predict({"x": [None, -1e30, 5, 1e30]}, interval=0.9)
    assert column(table, "y_lower").min() >= 20 and column(table, "y_upper").max() <= 80
    np.testing.assert_allclose([column(table, "same_lower"), column(table, "same_upper")], 7, atol=0.1)


def test_quantiles_have_their_share_of_rows_below_and_never_cross(tmp_path):
    output = {"type": "number", "loss": {"type": "quantile", "quantiles": [0.9, 0.1, 0.5]}}
    own, test = trained(fanning(4000, 0), X, {"y": output}, epochs=8), fanning(10_000, 1)
    own.save(tmp_path / "model")
    table = Model.load(tmp_path / "model").predict(test, interval=0.9, logits=True)
    low, middle, high = values = [column(table, f"y_quantile_{level}") for level in (0.1, 0.5, 0.9)]
    assert [(test["y"] <= each).mean() for each in values] == pytest.approx([0.1, 0.5, 0.9], abs=0.04)
    assert (low <= middle).all() and (middle <= high).all()
    assert (middle == column(table, "y_predictions")).all()
    inside = (column(table, "y_lower") <= test["y"]) & (test["y"] <= column(table, "y_upper"))
    assert inside.mean() == pytest.approx(0.9, abs=0.03)
    scaled = np.mean(
        [
            metrics.mean_pinball_loss(test["y"], each, alpha=level)
            for each, level in zip(values, (0.1, 0.5, 0.9), strict=True)
        ]
    )
    spread = own.fitted.layout.outputs[0].scale.spread
    assert own.evaluate(test)["y"]["loss"] == pytest.approx(scaled / spread, rel=1e-3)


def test_a_lone_quantile_is_the_prediction():
    output = {"type": "number", "loss": {"type": "quantile", "quantiles": [0.8]}}
    own, test = trained(fanning(3000, 0), X, {"y": output}, epochs=6), fanning(5000, 1)
    assert (test["y"] <= column(own.predict(test), "y_predictions")).mean() == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("goal", ["f1", "accuracy", "balanced_accuracy"])
@pytest.mark.parametrize("seed", range(3))
def test_no_cut_beats_the_fitted_threshold(goal, seed):
    random = np.random.default_rng(seed)
    probabilities = random.random(60).round(1)
    truth, score = random.random(60) < probabilities**3, getattr(metrics, f"{goal}_score")
    best = max(score(truth, probabilities >= cut) for cut in np.unique(probabilities))
    assert score(truth, probabilities >= fit_threshold(probabilities, truth, goal)) >= best - 1e-12


@pytest.mark.slow
def test_a_fitted_threshold_serves_its_goal_on_new_rows_and_is_saved(tmp_path):
    def tested(threshold):
        output = {"y": {"type": "binary", "threshold": threshold}}
        trained(rare(8000, 0), X, output).save(tmp_path / "model")
        return Model.load(tmp_path / "model").evaluate(rare(20_000, 1))["y"]

    assert tested("f1")["f1"] > tested(0.5)["f1"] + 0.05
    assert tested({"recall": 0.9})["recall"] == pytest.approx(0.9, abs=0.06)
    assert tested({"precision": 0.3})["precision"] == pytest.approx(0.3, abs=0.06)


def test_a_floor_that_nothing_reaches_is_reported(caplog):
    data = {"x": np.zeros(400), "y": np.arange(400) % 3 == 0}
    own = trained(data, X, {"y": {"type": "binary", "threshold": {"precision": 0.99}}})
    assert "No threshold of the output 'y' reaches {'precision': 0.99}" in caplog.text
    assert own.fitted.layout.outputs[0].threshold == 0.5


@pytest.mark.parametrize(
    ("kind", "threshold", "words"),
    [
        ("binary", "f2", "f1"),
        ("binary", 1.5, "1"),
        ("binary", {"precison": 0.9}, "precision"),
        ("binary", {"precision": 0.9, "recall": 0.9}, "one floor"),
        ("set", "f1", "give a number"),
    ],
)
def test_a_threshold_that_means_nothing_is_refused(kind, threshold, words):
    with pytest.raises(ConfigError, match=rf"output_features\[0\].threshold.*{words}"):
        untrained(X, {"y": {"type": kind, "threshold": threshold}})


def test_a_temperature_mends_probabilities_that_are_too_timid():
    def loss(calibration):
        output = {"churn": {"type": "binary", "calibration": calibration}}
        own = trained(
            customers(2000), outputs=output, combiner=LINEAR, epochs=2, learning_rate=0.001, optimizer="adam"
        )
        return own.evaluate(customers(2000, seed=1))["churn"]["loss"]

    assert loss(True) < loss(False) - 0.01
