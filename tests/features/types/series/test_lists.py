"""Vectors, and time series that are a list in each cell."""

import csv
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_same, column, rows_of, trained
from sklearn import metrics

import colonnade
from colonnade.features.types.timeseries import bridged
from colonnade.tables.parse import number_lists
from colonnade.tables.ragged import Ragged

NAN = float("nan")
INPUTS, OUTPUTS = {"place": "vector", "trace": "timeseries"}, {"pair": "vector", "next": "timeseries"}
SPELLINGS = {
    "1 2.5  -3e1": [1, 2.5, -30],
    "[1, 2.5,3]": [1, 2.5, 3],
    "1,5;2,5": [1.5, 2.5],
    "1,5 2,5": [1.5, 2.5],
    ",1,,3": [NAN, 1, NAN, 3],
    "[[1. 2.]\n [3. 4.]]": [1, 2, 3, 4],
    "[np.float64(1.0), np.float64(2.0)]": [1, 2],
    "array([1., 2.], dtype=float32)": [1, 2],
    "['1', '2']": [1, 2],
    "(1,)": [1],
    "[1, null, inf, abc]": [1, NAN, NAN, NAN],
    "[]": [],
    None: [],
}


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    place = random.normal(size=(rows, 3)).round(3)
    traces = [random.normal(size=random.integers(2, 12)).round(3).tolist() for _ in range(rows)]
    return {
        "place": place.tolist(),
        "trace": traces,
        "pair": np.column_stack([10 * place[:, 0] - 500, place[:, 1] + place[:, 2]]).tolist(),
        "next": [[each[-1], each[-2], -each[-1]] for each in traces],
    }


@pytest.fixture(scope="module")
def model():
    return trained(table(600), INPUTS, OUTPUTS, epochs=12)


def same(first, second):
    for name in first.column_names:
        np.testing.assert_allclose(column(first, name), column(second, name), rtol=0, atol=2e-4)


@pytest.mark.parametrize("piece", [5, 2**20])
def test_spellings(monkeypatch, piece):
    monkeypatch.setattr(number_lists, "PIECE_BYTES", piece)
    found = number_lists.parse_lists(pa.array(["9", *SPELLINGS])[1:])
    for row, wanted in enumerate(SPELLINGS.values()):
        np.testing.assert_array_equal(found.numbers[row : row + 1].values, wanted)
    assert np.flatnonzero(found.unreadable).tolist() == [10]
    assert np.flatnonzero(found.widths != 1).tolist() == [5]


def test_a_gap_is_bridged_within_its_own_row():
    steps = Ragged.of_lengths(np.array([[1, NAN, NAN, 4, NAN, NAN, NAN, 7]]).T, [5, 1, 2])
    np.testing.assert_array_equal(bridged(steps).values[:, 0], [1, 2, 3, 4, 4, NAN, 7, 7])


def test_each_output_is_learned_through_its_input_and_scored_as_by_scikit_learn(model):
    unseen = table(100, seed=1)
    scores, predicted = model.evaluate(unseen, collect_predictions=True)
    for name in OUTPUTS:
        pair = unseen[name], column(predicted, f"{name}_predictions")
        assert scores[name]["r2"] > 0.9
        assert scores[name]["r2"] == pytest.approx(metrics.r2_score(*pair))
        for metric in ("mean_squared_error", "mean_absolute_error", "mean_absolute_percentage_error"):
            assert scores[name][metric] == pytest.approx(getattr(metrics, metric)(*pair))


@pytest.mark.slow
def test_the_shape_of_a_series_with_channels_is_learned():
    def waves(rows, seed):
        random = np.random.default_rng(seed)
        fast = random.integers(2, size=rows)
        steps = [random.uniform(0, 7) + np.arange(random.integers(10, 30)) * (0.5 + each) for each in fast]
        cells = [np.column_stack([random.normal(size=len(each)), np.sin(each)]) for each in steps]
        return {"trace": cells, "fast": fast}

    model = trained(waves(400, 0), {"trace": "timeseries"}, {"fast": "binary"}, epochs=10)
    assert model.evaluate(waves(100, 1))["fast"]["accuracy"] > 0.95


def test_a_row_has_one_answer(model, tmp_path):
    data = {name: cells for name, cells in table(23, seed=2).items() if name in INPUTS}
    data["place"][3] = data["trace"][5] = None
    data["trace"][7] = [1.0, None, 3.0]
    wanted, rows = model.predict(data), rows_of(data)
    pq.write_table(pa.table(data), tmp_path / "t.parquet")
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    arrays = pd.DataFrame({name: [each and np.array(each, float) for each in data[name]] for name in data})
    arrays.to_csv(tmp_path / "numpy.csv", index=False)
    with (tmp_path / "t.tsv").open("w", newline="") as file:
        spaced = [[";".join(map(str, cell or [])) for cell in row.values()] for row in rows]
        csv.writer(file, delimiter="\t").writerows([list(data), *spaced])
    for name in ("t.parquet", "t.jsonl", "numpy.csv", "t.tsv"):
        same(wanted, model.predict(tmp_path / name))
    same(wanted, pa.Table.from_pandas(model.predict(arrays)))
    same(wanted, model.predict(data, batch_size=2))
    same(wanted, pa.Table.from_pylist([model.predict_one(row) for row in rows]))
    model.save(tmp_path / "model")
    assert_same(wanted, colonnade.Model.load(tmp_path / "model").predict(data))


def test_odd_cells_are_named_and_get_finite_answers(model, caplog):
    odd = ["1 2 3", None, "abc", "1 inf 3", "1,,3", "1 2", "1e308 -1e308 1e308", "[[1,2],[3]]", "1 " * 300]
    predicted = model.predict({"place": odd, "trace": odd})
    assert len(predicted) == len(odd)
    assert all(np.isfinite(column(predicted, name)).all() for name in predicted.column_names)
    place, trace = caplog.messages
    for notice in (place, trace):
        assert "1 missing" in notice and "1 unreadable (first in row 3: 'abc')" in notice
        assert "1 with an unreadable item (first in row 4: '1 inf 3')" in notice
        assert "1 with a missing item" in notice
    assert "'place'" in place and "2 not of length 3, taken as missing (first in row 6" in place
    assert "1 cut to the last 256 steps" in trace and "steps are not of length 1" in trace


def test_large_constant_and_empty_values_train():
    bits = np.arange(200) % 2
    data = {"place": [[1e9 + bit, 5, None] for bit in bits], "trace": [None] * 200}
    data["pair"] = [[1e9 + bit, 5] for bit in bits]
    data["place"][0], data["pair"][1] = None, None
    model = trained(data, INPUTS, {"pair": "vector"}, epochs=8)
    assert model.fitted.layout.inputs[0].center[1] == 5
    np.testing.assert_allclose(column(model.predict(data), "pair_predictions")[2:], data["pair"][2:], 0, 0.2)


def test_a_horizon_cuts_lists(caplog):
    short = {"type": "timeseries", "preprocessing": {"horizon": 2}}
    model = trained(table(40), {"trace": "timeseries"}, {"next": short})
    assert len(model.predict_one({"trace": [1, 2]})["next_predictions"]) == 2
    assert "cut to the first 2 steps" in caplog.text


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ({"trace": "vector"}, {"pair": "vector"}, "'trace' has cells of 2 to 11 numbers"),
        (
            {"place": {"type": "vector", "preprocessing": {"vector_size": 4}}},
            {"pair": "vector"},
            "0 of the 40",
        ),
        ({"place": "vector"}, {"nested": "timeseries"}, "lists of lists"),
        (
            {"trace": "timeseries"},
            {"y": {"type": "timeseries", "column": "trace", "preprocessing": {"horizon": 2}}},
            "give the answer away",
        ),
    ],
)
def test_cells_that_dont_fit_the_config_are_refused(inputs, outputs, message):
    with pytest.raises(colonnade.DataError, match=message):
        trained(table(40) | {"nested": [[[1, 2], [3, 4]]] * 40}, inputs, outputs)


@pytest.mark.parametrize(
    "keys",
    [{}, {"normalization": None}, {"missing_value_strategy": "fill_with_mean"}],
    ids=["auto", "unscaled", "named"],
)
def test_a_missing_number_is_the_mean_of_its_place(keys, tmp_path):
    data = table(40)
    data["place"] = np.array(data["place"]) + 5
    means = data["place"].mean(0).tolist()
    model = trained(data, {"place": {"type": "vector", "preprocessing": keys}}, {"pair": "vector"})
    model.save(tmp_path / "model")
    expected = model.predict({"place": [means, [1.0, means[1], 2.0]]})
    for own in (model, colonnade.Model.load(tmp_path / "model")):
        same(expected, own.predict({"place": [None, [1.0, None, 2.0]]}))
