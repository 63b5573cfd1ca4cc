"""Tables in memory, single rows, and the way back."""

import array
import datetime as dt
from collections import deque
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from colonnade.tables.frames import like, record_batch
from colonnade.tables.open import open_source

DAY = dt.datetime(2024, 3, 4, 5, 6)


def test_awkward_pandas_columns():
    frame = pd.DataFrame(
        {
            "mixed": [7, "abc", None, float("nan")],
            "mixed labels": pd.Categorical([7, "a", None, 7]),
            0: pd.Categorical(["u", "v", None, "u"]),
            "nullable": pd.array([1, None, 3, 4], "Int64"),
            "objects": [object(), 1j, {"k": 1}, b"\xff"],
            "complex": np.ones(4, complex),
            "lists": [np.array([1, 2]), (3,), None, []],
            "flags": [True, None, np.False_, pd.NA],
            "when": pd.to_datetime([DAY, None, DAY, DAY]),
        }
    )
    table = open_source(frame).head().to_pydict()
    assert table["mixed"] == ["7", "abc", None, None]
    assert table["mixed labels"] == ["7", "a", None, "7"]
    assert table["0"] == ["u", "v", None, "u"]
    assert table["nullable"] == [1, None, 3, 4]
    assert table["lists"] == [[1, 2], [3], None, []]
    assert table["flags"] == [True, None, False, None]
    assert table["when"][:2] == [DAY, None]


def test_columns_that_are_not_read_are_not_converted():
    class Unprintable:
        def __str__(self):
            raise AssertionError

    source = open_source({"a": np.arange(2), "extra": [Unprintable()] * 2})
    assert source.head(source.locate(["A"])).to_pydict() == {"a": [0, 1]}


@pytest.mark.parametrize("lazy", [False, True])
def test_polars(lazy):
    frame = pl.DataFrame(
        {"*": ["a", None], "c": pl.Series(["u", "v"], dtype=pl.Categorical), "l": [["x"], []]}
    )
    original = frame.lazy() if lazy else frame
    source = open_source(original)
    assert source.schema.types == [pa.string(), pa.string(), pa.list_(pa.string())]
    assert source.head(["l", "*", "c"]).to_pydict() == frame.to_dict(as_series=False)
    result = like(pa.table({"c": ["u", "v"], "y": [1, 2]}), original, ["c"])
    assert (result.columns, result["c"].dtype) == (["c", "y"], pl.Categorical)


def test_string_views():
    views = pa.array(["a", None], pa.string_view())
    table = pa.table({"v": views, "d": pa.DictionaryArray.from_arrays([0, 1], views)})
    assert open_source(table).head().to_pydict() == {"v": ["a", None], "d": ["a", None]}


def test_rows_with_different_keys():
    assert open_source([{"a": 1}, {"b": "x", "a": 2.5}]).head().to_pydict() == {
        "a": [1, 2.5],
        "b": [None, "x"],
    }


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        *[
            (missing, None)
            for missing in (None, float("nan"), np.float32("nan"), pd.NA, pd.NaT, Decimal("NaN"))
        ],
        *[(same, same) for same in (1.5, 7, "007", True, DAY, DAY.date(), Decimal("1.50"), ["a", "b"])],
        (np.int8(3), 3),
        (np.str_("a"), "a"),
        (np.bool_(True), True),
        (np.datetime64(DAY, "ns"), DAY),
        (np.datetime64("NaT", "s"), None),
        (pd.Timestamp(DAY), DAY),
        (np.array([1.0, 2.0]), [1.0, 2.0]),
        (10**30, str(10**30)),
    ],
    ids=repr,
)
def test_one_row_equals_a_list_of_one_row(given, stored):
    row = {"extra": object(), "x": given, "n": 1}
    batch = record_batch(row, ["x", "n"])
    assert batch.to_pylist() == [{"x": stored, "n": 1}]
    assert open_source([row]).head(["x", "n"]).to_pylist() == batch.to_pylist()


def test_pandas_gets_its_index_and_dtypes_back():
    frame = pd.DataFrame(
        {"id": pd.Categorical(["007", "8"]), 5: [7, "x"]}, index=pd.Index(["r", "r"], name="key")
    )
    result = like(pa.table({"id": ["007", "8"], "y": [0.5, 1.5]}), frame, ["id", "5"])
    assert list(result.columns) == ["5", "id", "y"]
    pd.testing.assert_series_equal(result["id"], frame["id"])
    assert result["5"].tolist() == [7, "x"]


def test_other_tables_come_back_as_arrow():
    table = pa.table({"id": ["a"], "y": [1]})
    assert like(table, "file.csv", ["id"]) is table
    original = pa.table({"id": pa.array(["a"]).dictionary_encode()})
    assert like(table, original, ["id"]).schema.types == [original["id"].type, pa.int64()]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (pd.Series(["a", None], index=[5, 7]), ["a", None]),
        (pd.Index([1, 2]), [1, 2]),
        (pl.Series([1.5, 2.5]), [1.5, 2.5]),
        (pa.array(["a", "b"]), ["a", "b"]),
        (torch.ones(2, 2, dtype=torch.bfloat16, requires_grad=True), [[1, 1], [1, 1]]),
        (torch.tensor(2.5), 2.5),
        (array.array("d", [1, 2]), [1, 2]),
        (deque(["a", "b"]), ["a", "b"]),
        (range(2), [0, 1]),
        ({"b": 1, "a": 2}.keys(), ["a", "b"]),
        (bytearray(b"\x89PNG"), b"\x89PNG"),
        (memoryview(b"\x89PNG"), b"\x89PNG"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_cell_in_any_container_gives_its_items_and_not_its_repr(cell, expected):
    assert record_batch({"x": cell}, ["x"]).to_pylist() == [{"x": expected}]
    assert open_source([{"x": cell}, {"x": None}]).head().to_pydict() == {"x": [expected, None]}
