import json
import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import metrics as sk

from colonnade import registry
from colonnade.metrics import curves, overall
from colonnade.metrics.overall import OverallStats

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def output(kind, classes=2):
    return SimpleNamespace(name="y", type=kind, classes=[f"c{i}" for i in range(classes)], top_k=2)


def rows(classes, seed, count=503, unseen=False, ties=True):
    """Predictions, probabilities and targets. The last class of a category never occurs as a target."""
    rng = np.random.default_rng(seed)
    target = rng.integers(0, max(classes - 1, 2), count)
    logits = rng.normal(size=(count, classes)) + np.eye(classes)[target]
    weights = np.exp(logits.round() if ties else logits)
    probabilities = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    probabilities[:2] = np.eye(classes)[:2]
    if unseen:
        target[::11] = classes
    return probabilities.argmax(axis=1), probabilities, target


def gathered(make, columns, batch):
    """Batches dealt to three workers, whose saved states are merged."""
    workers = [make() for _ in range(4)]
    for number, start in enumerate(range(0, len(columns[0]), batch)):
        workers[number % 3].update(*(column[start : start + batch] for column in columns))
    total = make()
    for worker in reversed(workers):
        copy = make()
        copy.load_state(json.loads(json.dumps(worker.state(), allow_nan=False)))
        total.merge(copy)
    return total


def measure(name, feature, predictions, probabilities, target, batch=100):
    component = registry.lookup("metric", name, feature.type)
    predicted = probabilities if component.cls.reads == "probabilities" else predictions
    return gathered(partial(component.build, feature=feature), (predicted, target), batch)


def check(feature, columns, expected):
    built_in = {entry.name for entry in registry.components("metric", feature.type) if entry.built_in}
    assert built_in == set(expected)
    for name, value in expected.items():
        for batch in (1, 37, 1000):
            metric = measure(name, feature, *columns, batch)
            assert metric.result() == pytest.approx(value, rel=1e-7 if name == "r2" else 1e-12), name
            has_zeros = name == "mean_absolute_percentage_error" and 0 in columns[2]
            assert metric.notice() is None or has_zeros or (feature.type == "binary" and 2 in columns[2])
        assert metric.higher_is_better == (not name.endswith("error"))
        assert math.isnan(measure(name, feature, *(column[:0] for column in columns)).result())


@pytest.mark.parametrize("centre", [0, 1e9])
def test_number_metrics_equal_scikit_learns(centre):
    rng = np.random.default_rng(0)
    target = centre + rng.integers(-5, 5, 211).astype(float)
    predicted = target + rng.normal(size=211)
    names = ["mean_squared_error", "root_mean_squared_error", "mean_absolute_error"]
    expected = {name: getattr(sk, name)(target, predicted) for name in names}
    percentage = sk.mean_absolute_percentage_error(target[target != 0], predicted[target != 0])
    expected["mean_absolute_percentage_error"] = percentage
    check(output("number"), (predicted, predicted, target), expected | {"r2": sk.r2_score(target, predicted)})


@pytest.mark.parametrize(("kind", "shape"), [("number", (4,)), ("vector", (2, 2))])
def test_the_percentage_error_leaves_out_true_zeros_and_counts_them(kind, shape):
    name, target = "mean_absolute_percentage_error", np.reshape([0, 10, -0.0, -4], shape)
    found = measure(name, output(kind), target + 1, None, target, 2)
    assert found.result() == pytest.approx((1 / 10 + 1 / 4) / 2) and "2 of 4" in found.notice()
    assert math.isnan(measure(name, output(kind), target, None, target * 0).result())


def test_r2_of_a_constant_target():
    target = np.full(7, 0.1)
    assert measure("r2", output("number"), target, None, target, 2).result() == 1
    assert measure("r2", output("number"), target + 1, None, target, 2).result() == 0
    assert math.isnan(measure("r2", output("number"), target[:1], None, target[:1]).result())


@pytest.mark.parametrize(("unseen", "ties"), [(False, False), (False, True), (True, True)])
def test_binary_metrics_equal_scikit_learns(unseen, ties):
    predictions, probabilities, target = columns = rows(2, 0, unseen=unseen, ties=ties)
    accuracy = sk.accuracy_score(target, predictions)
    predictions, probabilities, positive = (column[target < 2] for column in columns)
    expected = {
        "accuracy": accuracy,
        "precision": sk.precision_score(positive, predictions),
        "recall": sk.recall_score(positive, predictions),
        "specificity": sk.recall_score(positive, predictions, pos_label=0),
        "f1": sk.f1_score(positive, predictions),
        "roc_auc": sk.roc_auc_score(positive, probabilities[:, 1]),
        "average_precision": sk.average_precision_score(positive, probabilities[:, 1].astype(float)),
    }
    check(output("binary"), columns, expected)


@pytest.mark.parametrize(("unseen", "ties"), [(False, False), (False, True), (True, True)])
def test_category_metrics_equal_scikit_learns(unseen, ties):
    predictions, probabilities, target = columns = rows(5, 1, unseen=unseen, ties=ties)
    known = target < 5
    hits = sk.top_k_accuracy_score(target[known], probabilities[known], k=2, labels=range(5), normalize=False)
    expected = {"accuracy": sk.accuracy_score(target, predictions), "hits_at_k": hits / len(target)}
    for name in ("precision", "recall", "f1"):
        expected[name] = getattr(sk, f"{name}_score")(target, predictions, average="macro", zero_division=0)
    for name in ("roc_auc", "average_precision"):
        score = getattr(sk, f"{name}_score")
        expected[name] = np.mean([score(target == c, probabilities[:, c].astype(float)) for c in range(4)])
    check(output("category", 5), columns, expected)


def test_areas_are_undefined_without_a_positive_row():
    predictions, probabilities, target = rows(2, 0)
    for name in ("roc_auc", "average_precision"):
        assert math.isnan(measure(name, output("binary"), predictions, probabilities, 0 * target).result())


@pytest.mark.parametrize("name", ["roc_auc", "average_precision"])
def test_past_the_bound_areas_are_binned_and_say_so(name, monkeypatch):
    monkeypatch.setattr(curves, "EXACT_SCORES", 1000)
    _, probabilities, target = columns = rows(2, 2, 20_000, ties=False)
    metric = measure(name, output("binary"), *columns)
    assert "1,000 distinct scores" in metric.notice() and "binned" in metric.notice()
    assert metric.result() == pytest.approx(
        getattr(sk, f"{name}_score")(target, probabilities[:, 1]), abs=2e-3
    )
    assert metric.result() == measure(name, output("binary"), *columns, 7001).result()
    assert len(json.dumps(metric.state())) < 40_000
    assert stats(output("binary"), columns)["curves_exact"] is False


def stats(feature, columns, batch=97):
    result = gathered(partial(OverallStats, feature), columns, batch).result()
    return json.loads(json.dumps(result, allow_nan=False))


def test_a_third_label_moves_no_figure_of_a_binary_output():
    feature, columns = output("binary"), rows(2, 0, unseen=True)
    known = [column[columns[2] < 2] for column in columns]
    found, expected = stats(feature, columns, 1000), stats(feature, known, 1000)
    assert found == expected | {"rows": 503, "unseen_class_rows": 46}
    assert "neither of its two labels (46)" in measure("recall", feature, *columns).notice()


def test_overall_stats_of_a_category():
    feature = output("category", 5)
    predictions, _, target = columns = rows(5, 3, unseen=True)
    result = stats(feature, columns)
    assert result == stats(feature, columns, 1000)
    assert result["labels"] == list(result["roc_curve"]) == feature.classes
    assert result["confusion_matrix"] == sk.confusion_matrix(target, predictions, labels=range(5)).tolist()
    assert result["unseen_class_rows"] == (target == 5).sum()
    assert result["roc_curve"]["c4"] is None and result["precision_recall_curve"]["c4"] is None
    figures = sk.precision_recall_fscore_support(target, predictions, labels=range(5), zero_division=0)
    for position, label in enumerate(feature.classes):
        expected = dict(
            zip(("precision", "recall", "f1", "support"), np.array(figures)[:, position], strict=True)
        )
        expected["specificity"] = sk.recall_score(target != position, predictions != position)
        assert result["per_class_stats"][label] == pytest.approx(expected)


def test_short_curves_are_scikit_learns():
    _, probabilities, target = columns = rows(2, 4)
    result = stats(output("binary"), columns)
    false, true, thresholds = sk.roc_curve(target, probabilities[:, 1], drop_intermediate=False)
    assert result["roc_curve"] == {
        "false_positive_rate": false.tolist(),
        "true_positive_rate": true.tolist(),
        "thresholds": [None, *thresholds[1:].tolist()],
    }
    precision, recall, _ = sk.precision_recall_curve(target, probabilities[:, 1].astype(float))
    assert result["precision_recall_curve"]["precision"] == precision[::-1].tolist()
    assert result["precision_recall_curve"]["recall"] == recall[::-1].tolist()
    assert result["curves_exact"] is True


def test_long_curves_are_thinned():
    _, probabilities, target = columns = rows(2, 5, 20_000, ties=False)
    curve = stats(output("binary"), columns)["roc_curve"]
    false, true = curve["false_positive_rate"], curve["true_positive_rate"]
    assert 400 < len(false) <= 500 and (false[-1], true[-1]) == (1, 1)
    assert sk.auc(false, true) == pytest.approx(sk.roc_auc_score(target, probabilities[:, 1]), abs=1e-4)
    assert true[200] == (probabilities[target == 1, 1] >= curve["thresholds"][200]).mean()


def test_many_classes_give_sparse_counts_and_no_curves(monkeypatch):
    feature = output("category", 50_000)
    columns = np.array([49_999, 49_999, 3, 3]), np.zeros((4, 50_000)), np.array([49_998, 49_998, 3, 50_000])
    accumulator = OverallStats(feature)
    accumulator.update(*columns)
    result = accumulator.result()
    assert result["confusion_counts"] == [[3, 3, 1], [49_998, 49_999, 2]]
    assert not {"confusion_matrix", "roc_curve"} & set(result)
    monkeypatch.setattr(overall, "CONFUSED_PAIRS", 1)
    accumulator = OverallStats(feature)
    accumulator.update(*columns)
    assert accumulator.result()["confusion_counts"] is None
