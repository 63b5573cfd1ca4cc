"""The statistics that the report draws, against plain numpy and scikit-learn."""

import json
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from colonnade.metrics.grid import Grid
from colonnade.metrics.overall import OverallStats
from colonnade.metrics.residuals import NumberStats
from colonnade.metrics.sets import SetStats
from colonnade.report.findings import baselines


def output(kind, classes):
    return SimpleNamespace(name="y", type=kind, classes=classes, top_k=1)


@pytest.mark.parametrize("seed", range(12))
def test_a_grid_is_the_same_in_any_order_and_any_parts(seed):
    random = np.random.default_rng(seed)
    rows, scale = int(random.integers(1, 3000)), 10.0 ** random.integers(-30, 30)
    x = (random.standard_t(2, rows) + random.choice([0, 1e9])) * scale
    y = x + random.normal(size=rows) * scale
    whole, merged = Grid(256, 100), Grid(256, 100)
    whole.update(x, y)
    for chosen in np.split(random.permutation(rows), np.sort(random.integers(rows + 1, size=4))):
        part, sent = Grid(256, 100), Grid(256, 100)
        for half in np.array_split(chosen, 2):
            part.update(x[half], y[half])
        sent.load_state(json.loads(json.dumps(part.state())))
        merged.merge(sent)
    assert merged.result() == whole.result() and merged.width == whole.width
    middles = (np.floor(own / whole.width) * whole.width + whole.width / 2 for own in (x, y))
    expected = Counter(zip(*middles, strict=True))
    assert {(a, b): count for a, b, count in zip(*whole.result(), strict=True)} == expected
    assert len(expected) <= 100


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[0.0], [7.0, 7.0], [-1e308, 1e308], [1e-320, 0.0]])
def test_extreme_numbers_give_finite_cells(values):
    stats = NumberStats()
    stats.update(np.array(values[::-1]), None, np.array(values))
    found = json.loads(json.dumps(stats.result(), allow_nan=False))
    assert sum(found["residuals"]["rows"]) == sum(found["predicted_against_actual"]["rows"]) == len(values)


def test_calibration_and_the_baselines_of_classes_equal_scikit_learns():
    random = np.random.default_rng(0)
    chance = random.random(2000)
    truth = (random.random(2000) < chance**2).astype(np.int64)
    stats = OverallStats(output("binary", ["no", "yes"]))
    stats.update((chance > 0.5).astype(np.int64), np.column_stack([1 - chance, chance]), truth)
    found, constant = stats.result(), np.zeros(2000)
    observed, claimed = calibration_curve(truth, chance, n_bins=10)
    assert found["calibration_curve"]["observed"] == pytest.approx(observed)
    assert found["calibration_curve"]["probability"] == pytest.approx(claimed)
    assert baselines({"overall_stats": found})[1] == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, constant),
            "roc_auc": metrics.roc_auc_score(truth, constant),
            "average_precision": metrics.average_precision_score(truth, constant),
        }
    )


def test_the_baselines_of_a_number_and_a_set_are_the_best_constants():
    random = np.random.default_rng(0)
    truth, numbers = random.lognormal(size=500), NumberStats()
    numbers.update(truth + 1, None, truth)
    expected = metrics.root_mean_squared_error(truth, np.full(500, truth.mean()))
    assert baselines({"overall_stats": numbers.result()})[1]["root_mean_squared_error"] == pytest.approx(
        expected
    )
    members, sets = random.random((500, 3)) < [0.1, 0.7, 0.5], SetStats(output("set", list("abc")))
    sets.update(members, members, np.pad(members, ((0, 0), (0, 1))).astype(np.uint8))
    best = max(
        metrics.f1_score(members, np.tile(own, (500, 1)), average="micro") for own in np.ndindex(2, 2, 2)
    )
    assert baselines({"overall_stats": sets.result()})[1] == pytest.approx({"f1": best})
