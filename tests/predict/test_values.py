"""Missing, unseen and extreme cells, and labels."""

import datetime

import numpy as np
import pyarrow as pa
import pytest
from helpers import LINEAR, assert_same, column, customers, trained

from colonnade import DataError

X = {"x": "number"}


def csv(path, columns):
    lines = [",".join(columns), *(",".join(map(str, row)) for row in zip(*columns.values(), strict=True))]
    path.write_text("\n".join(lines) + "\n")
    return path


def test_one_notice_for_each_column_counts_its_odd_cells(model, notices, monkeypatch):
    monkeypatch.setattr("colonnade.predict.batch_sizes.READ_ROWS", 2)  # So the counts span several batches.
    data = customers(6) | {"age": ["1", "", "abc", "inf", "NA", "2"], "job": ["x", None, "y", *["clerk"] * 3]}
    model.predict(data, batch_size=2)
    age, job = notices()
    assert "'age': 2 missing, 2 unreadable (first in row 3: 'abc')" in age
    assert "'job': 1 missing, 2 unseen (first in row 1: 'x')" in job


def test_unreadable_numbers_count_as_missing(model):
    data = customers(3)
    assert_same(
        model.predict(data | {"age": ["abc", "inf", "-inf"]}), model.predict(data | {"age": [None] * 3})
    )


def test_null_words_are_labels_in_a_category(tmp_path):
    words = ["NA", "None", "null"] * 30
    path = csv(tmp_path / "a.csv", {"x": words, "y": words})
    model = trained(path, {"x": "category"}, {"y": "category"}, epochs=10)
    assert model.predict(path)["y_predictions"].to_pylist() == words


def test_a_label_is_one_class_in_any_type():
    model = trained({"x": [7, 8] * 30, "y": [1.0, 5.0] * 30}, {"x": "category"}, {"y": "number"}, epochs=10)
    seven, *others = (model.predict_one({"x": cell})["y_predictions"] for cell in (7, 7.0, "7", "7.0", " 7"))
    assert others == [seven] * 4 and seven < model.predict_one({"x": 9})["y_predictions"]


@pytest.mark.parametrize("normalization", ["zscore", "iq", "minmax"])
def test_missing_numbers_move_no_statistic(normalization):
    x = {"x": {"type": "number", "preprocessing": {"normalization": normalization}}}
    values = np.random.default_rng(0).normal(50, 5, 60).tolist()
    scales = [
        trained({"x": cells, "y": list(range(len(cells)))}, x, {"y": "number"}).fitted.layout.inputs[0].scale
        for cells in (values, values + [None] * 40)
    ]
    assert len({(round(each.center, 9), round(each.spread, 9), *each.knots) for each in scales}) == 1


def test_being_missing_can_be_learned():
    x = [None, 1.0, 2.0, 3.0] * 40
    model = trained({"x": x, "y": [cell is None for cell in x]}, X, {"y": "binary"}, epochs=10)
    assert model.predict({"x": [None, 2.0]})["y_predictions"].to_pylist() == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("combiner", [LINEAR, {}])
@pytest.mark.parametrize(
    "kind, cell", [("number", 5), ("category", "a"), ("binary", "yes"), ("date", "2020-01-01")]
)
def test_constant_and_empty_columns_train(kind, cell, combiner):
    data = {"same": [cell] * 30, "empty": [None] * 30, "y": [3.0] * 30}
    model = trained(data, {"same": kind, "empty": kind}, {"y": "number"}, combiner, epochs=1)
    table = model.predict({"same": [cell, None], "empty": [cell, None]})
    np.testing.assert_allclose(column(table, "y_predictions"), 3, atol=1e-3)


def test_large_numbers_that_differ_by_one_stay_apart():
    x = [1_000_000_000 + step for step in (0, 1)] * 40
    model = trained({"x": x, "y": x}, X, {"y": "number"}, epochs=20)
    np.testing.assert_allclose(column(model.predict({"x": x[:2]}), "y_predictions"), x[:2], rtol=0, atol=0.2)


def test_a_rare_exact_value_can_be_learned():
    random = np.random.default_rng(0)
    x = np.where(random.random(1500) < 0.7, 0, random.choice([3102, 3103, 3104, 5000, 99999], 1500))
    model = trained({"x": x, "y": x == 3103}, X, {"y": "binary"}, epochs=4)
    assert model.predict({"x": [3102, 3103, 3104]})["y_predictions"].to_pylist() == [False, True, False]


@pytest.mark.parametrize("kind", ["binary", "category"])
@pytest.mark.parametrize(
    "labels",
    [[1, 2], [-1, 1], [False, True], ["007", "008"], [0.5, 1.5], [datetime.date(2020, 1, d) for d in (1, 2)]],
)
def test_labels_come_back_in_their_own_type(kind, labels):
    model = trained({"x": [0, 1] * 30, "y": labels * 30}, X, {"y": kind}, epochs=6)
    found = model.predict({"x": [0, 1]})["y_predictions"].to_pylist()
    assert found == labels and type(found[0]) is type(labels[0])


@pytest.mark.parametrize("cells, labels", [(["3", "10"], [3, 10]), (["03", "10"], ["03", "10"])])
def test_plain_integers_in_a_csv_give_integers(tmp_path, cells, labels):
    model = trained(
        csv(tmp_path / "a.csv", {"x": [0, 1] * 30, "y": cells * 30}), X, {"y": "category"}, epochs=6
    )
    assert model.predict({"x": [0, 1]})["y_predictions"].to_pylist() == labels


def test_a_class_seen_only_in_evaluation_is_an_error(model):
    data = customers(50)
    answers = model.predict(data)["tier_predictions"].to_pylist()
    statistics = model.evaluate(data | {"tier": ["new"] * 10 + answers[10:]})["tier"]
    assert statistics["accuracy"] == 0.8 and np.isfinite(statistics["loss"])


def test_too_many_classes_are_refused(monkeypatch):
    monkeypatch.setattr("colonnade.features.types.category.MAX_CLASSES", 2)
    with pytest.raises(DataError, match="'y' has 3 classes, and the limit is 2"):
        trained({"x": [1, 2, 3] * 9, "y": list("abc") * 9}, X, {"y": "category"}, LINEAR)


def test_too_many_different_labels_are_refused(monkeypatch):
    monkeypatch.setattr("colonnade.features.vocabulary.MAX_DISTINCT", 20)
    with pytest.raises(DataError, match="'x' has more distinct values than the limit of 20"):
        trained({"x": range(30), "y": range(30)}, {"x": "category"}, {"y": "number"}, LINEAR)


def test_a_binary_output_with_three_labels_is_refused():
    with pytest.raises(DataError, match=r"'y' is declared binary, but has 3 labels.*category"):
        trained({"x": [1, 2, 3] * 9, "y": list("abc") * 9}, X, {"y": "binary"})


@pytest.mark.parametrize(
    "kind, cells, preprocessing, stands_for",
    [
        ("number", [1, 1, 4], {"missing_value_strategy": "fill_with_mean"}, 2),
        ("number", [1, 1, 4], {"missing_value_strategy": "fill_with_mode"}, 1),
        ("number", [1, 1, 4], {"missing_value_strategy": "fill_with_const", "fill_value": 3}, 3),
        ("category", list("aab"), {"missing_value_strategy": "fill_with_mode"}, "a"),
        ("category", list("aab"), {"fill_value": "b"}, "b"),
        ("binary", [1, 1, 0], {"missing_value_strategy": "fill_with_false"}, 0),
        ("binary", [1, 1, 0], {"missing_value_strategy": "fill_with_mode"}, 1),
        ("date", ["2020-01-01", "2021-05-05", "2022-09-09"], {"fill_value": "2021-05-05"}, "2021-05-05"),
    ],
)
def test_missing_value_strategies(kind, cells, preprocessing, stands_for):
    data = {"x": [*cells, None] * 10, "y": [1, 2, 9, 5] * 10}
    model = trained(data, {"x": {"type": kind, "preprocessing": preprocessing}}, {"y": "number"})
    answers = {cell: model.predict_one({"x": cell})["y_predictions"] for cell in {None, stands_for, *cells}}
    assert [cell for cell in answers if cell is not None and answers[cell] == answers[None]] == [stands_for]


@pytest.mark.slow
def test_many_labels_are_learned_through_a_sparse_table():
    codes = np.tile(np.arange(2500), 8)
    data = pa.table({"x": [f"user {code}" for code in codes], "y": codes % 2})
    model = trained(data, {"x": "category"}, {"y": "binary"}, epochs=2, batch_size=256)
    assert any(getattr(part, "sparse", False) for part in model.network.modules())
    assert model.evaluate(data.slice(0, 2500))["y"]["accuracy"] > 0.95
    assert 0.1 < model.predict_one({"x": "a stranger"})["y_probabilities_1"] < 0.9


@pytest.mark.slow
def test_late_rows_settle_the_order_of_day_and_month(tmp_path):
    dates = ["01/02/2020"] * 20_000 + ["25/02/2020"]
    path = csv(tmp_path / "a.csv", {"x": dates, "y": range(len(dates))})
    model = trained(path, {"x": "date"}, {"y": "number"}, epochs=1, batch_size=4096)
    assert_same(model.predict(path).slice(0, 1), model.predict({"x": ["2020-02-01"]}))
    with pytest.raises(DataError, match="date_order"):
        trained(
            csv(tmp_path / "b.csv", {"x": dates[:-1], "y": range(20_000)}), {"x": "date"}, {"y": "number"}
        )
