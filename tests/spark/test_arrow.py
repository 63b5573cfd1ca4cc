"""Cells reach Python exactly, by whichever way this pyspark has."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
from pyspark.sql import functions, types

from colonnade.spark import arrow

# In Berlin, the clock shows 02:30 at this instant for the second time that night.
TWICE = dt.datetime(2021, 10, 31, 1, 30, 0, 7, tzinfo=dt.UTC)
CELLS = {
    "9007199254740993L": 2**53 + 1,
    "array(9007199254740993L, null)": [2**53 + 1, None],
    "timestamp'2021-10-31 01:30:00.000007Z'": TWICE,
    "timestamp_ntz'9999-12-31 02:30:00.5'": dt.datetime(9999, 12, 31, 2, 30, 0, 500_000),
    "date'0900-01-02'": dt.date(900, 1, 2),
    "1.10": Decimal("1.10"),
    "true": True,
    "array(0.1D, null)": [0.1, None],
    "'é'": "é",
    "X'00ff'": b"\x00\xff",
    "null": None,
}


def test_cells_beside_nulls_are_kept_on_the_driver_and_in_a_udf(spark):
    def spelled(batches):
        for arrays in batches:
            rows = zip(*(each.to_pylist() for each in arrays), strict=True)
            cells = [
                [each.astimezone(dt.UTC) if getattr(each, "tzinfo", None) else each for each in row]
                for row in rows
            ]
            yield pa.StructArray.from_arrays([pa.array(map(repr, cells))], ["text"])

    expected = [list(CELLS.values()), [None] * len(CELLS)]
    spark.conf.set("spark.sql.session.timeZone", "Europe/Berlin")
    try:
        frame = spark.range(0, 2, 1, 1).selectExpr(
            *(f"if(id = 0, {cell}, null) AS c{at}" for at, cell in enumerate(CELLS))
        )
        assert [list(row.values()) for row in arrow.collect(frame).to_pylist()] == expected
        cells, returns = list(map(functions.col, frame.columns)), types.StructType().add("text", "string")
        found = frame.select(arrow.apply(spelled, frame, cells, returns)["text"]).collect()
        assert [row[0] for row in found] == list(map(repr, expected))
    finally:
        spark.conf.set("spark.sql.session.timeZone", "UTC")
