"""Sets and bags."""

import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import assert_same, column, trained, untrained
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

import colonnade

MEALS = {"soup": {"leek", "kale"}, "cake": {"egg"}, "salad": {"kale", "nut", "fig"}}
FOODS = ["leek", "kale", "egg", "nut", "fig", "rice", "salt", "oil"]
BASKET, OUTPUT = {"basket": "set"}, {"meals": "set"}


def baskets(rows, seed=0):
    draw = random.Random(seed)
    chosen = [draw.sample(FOODS, draw.randrange(5)) for _ in range(rows)]
    meals = [[meal for meal, needs in MEALS.items() if needs & set(own)] for own in chosen]
    return {"basket": list(map(" ".join, chosen)), "meals": list(map(" ".join, meals))}


@pytest.fixture(scope="module")
def model():
    return trained(baskets(400), BASKET, OUTPUT, epochs=12)


def test_a_set_is_learned_from_a_set(model):
    test = baskets(100, seed=1)
    predicted = model.predict(test)["meals_predictions"].to_pylist()
    assert [set(each) for each in predicted] == [set(each.split()) for each in test["meals"]]
    assert [] in predicted and model.statistics["rows"]["training"] == 400  # Empty cells are rows too.


def test_order_repeats_and_spelling_do_not_matter(model):
    expected = model.predict({"basket": ["egg kale", ""]})
    for cells in (["kale  egg egg", None], ["['kale', 'egg']", "[]"], [["kale", "egg"], []]):
        assert_same(expected, model.predict({"basket": cells}))
    assert_same(
        expected[:1], pa.Table.from_pylist([model.predict_one({"basket": {"kale", "egg"}})], expected.schema)
    )


@pytest.mark.slow
def test_a_bag_counts_its_members():
    def table(seed):
        counts = np.random.default_rng(seed).integers(1, 6, (300, 2))
        return {"bag": ["a " * a + "b " * b for a, b in counts], "more": counts[:, 0] > counts[:, 1]}

    bag, as_set = (trained(table(0), {"bag": kind}, {"more": "binary"}, epochs=15) for kind in ("bag", "set"))
    assert (
        bag.evaluate(table(1))["more"]["accuracy"]
        > 0.95
        > 0.7
        > as_set.evaluate(table(1))["more"]["accuracy"]
    )
    assert_same(bag.predict({"bag": ["a b a"]}), bag.predict({"bag": ["b a a"]}))


@pytest.mark.parametrize("batch_size", [7, 500])
def test_metrics_equal_scikit_learns(model, batch_size, caplog):
    test = baskets(90, seed=1) | {"meals": [*baskets(89, seed=2)["meals"], "stew soup"]}
    statistics, table = model.evaluate(test, batch_size=batch_size, collect_predictions=True)
    binarize = MultiLabelBinarizer(classes=[*model.classes("meals"), "stew"]).fit_transform
    pair = binarize(map(str.split, test["meals"])), binarize(table["meals_predictions"].to_pylist())
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(*pair, average="micro")
    expected = {"precision": precision, "recall": recall, "f1": f1, "accuracy": metrics.accuracy_score(*pair)}
    expected["jaccard"] = metrics.jaccard_score(*pair, average="samples", zero_division=1)
    assert {name: statistics["meals"][name] for name in expected} == pytest.approx(expected)
    overall = statistics["meals"]["overall_stats"]
    each = [own["f1"] for own in overall["per_class_stats"].values()]
    assert (
        each == pytest.approx(metrics.f1_score(*pair, average=None)[:-1]) and overall["unseen_members"] == 1
    )
    assert "1 with a member that is unseen (first in row 90" in caplog.text


def unlikely(rows, seed):
    """A tag that is never likelier than not, so that at a threshold of a half it is never predicted."""
    draw = np.random.default_rng(seed)
    x = draw.integers(2, size=rows)
    return {"x": x, "tags": ["7" if each else "" for each in draw.random(rows) < 0.3 * x]}


def test_thresholds_are_fitted_on_held_out_rows_and_saved(tmp_path):
    fitted, fixed = (
        trained(
            unlikely(1000, 0), {"x": "binary"}, {"tags": {"type": "set", "threshold": threshold}}, epochs=6
        )
        for threshold in (None, 0.5)
    )
    fitted.save(tmp_path / "model")
    for own, expected in ((colonnade.Model.load(tmp_path / "model"), [[], [7]]), (fixed, [[], []])):
        assert own.predict({"x": [0, 1]})["tags_predictions"].to_pylist() == expected


def test_class_weights_raise_a_member():
    outputs = [
        {"type": "set", "calibration": False, "loss": {"class_weights": own}} for own in (None, {7: 5})
    ]
    plain, raised = (
        trained(unlikely(1000, 0), {"x": "binary"}, {"tags": each}).predict_one({"x": 1})[
            "tags_probabilities"
        ]
        for each in outputs
    )
    assert plain[0] < 0.45 and raised[0] > 0.55


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_predicted_sets_can_be_read_back(model, tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    model.predict(pd.DataFrame(baskets(40, seed=3)), keep="basket", output=path)
    echo = trained(path, {"meals_predictions": "set"}, {"basket": "set"}, epochs=1)
    assert sorted(echo.fitted.layout.inputs[0].classes) == sorted(MEALS)
    probabilities = column(model.predict(pa.table({"basket": ["egg"]})), "meals_probabilities")
    assert model.classes("meals")[probabilities.argmax()] == "cake"


def test_an_output_with_no_member_is_refused():
    with pytest.raises(colonnade.DataError, match="'meals' is empty in every row"):
        untrained(BASKET, OUTPUT).train(baskets(30) | {"meals": [""] * 30})


def test_python_sets_saved_by_pandas_have_the_same_classes(tmp_path):
    data = baskets(40)
    frame = pd.DataFrame(data | {"meals": [set(each.split()) for each in data["meals"]]})
    frame.to_csv(tmp_path / "sets.csv", index=False)
    assert sorted(trained(tmp_path / "sets.csv", BASKET, OUTPUT, epochs=1).classes("meals")) == sorted(MEALS)


@pytest.mark.parametrize("kind", ["set", "bag", "sequence"])
def test_a_missing_cell_is_filled_alike_in_every_form(kind):
    inputs = {"basket": {"type": kind, "preprocessing": {"fill_value": "egg kale"}}}
    model = trained(baskets(40), inputs, OUTPUT, epochs=1)
    expected = model.predict({"basket": ["egg kale", "fig"]})
    for cells in ([None, "fig"], [None, ["fig"]], [[], ["fig"]], ["[]", "['fig']"]):
        assert_same(expected, model.predict({"basket": cells}))


def test_an_output_with_too_many_classes_is_refused():
    data = {"basket": ["egg"] * 3, "meals": [[f"{row}-{n}" for n in range(17_000)] for row in range(3)]}
    outputs = {"meals": {"type": "set", "preprocessing": {"most_common": 10**6}}}
    with pytest.raises(colonnade.DataError, match="'meals' has 51,000 classes, and the limit is 50,000"):
        untrained(BASKET, outputs).train(data)


def test_a_null_input_is_counted_as_missing_and_an_empty_set_is_not(model, caplog):
    for cells in (["egg", None, ""], [["egg"], None, []]):
        caplog.clear()
        model.predict({"basket": cells})
        assert "column 'basket': 1 missing" in caplog.text
