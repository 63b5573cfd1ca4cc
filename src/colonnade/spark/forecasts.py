"""Forecasting on Spark: the rows of each series are brought together, and forecast where they are."""

import pyarrow as pa
from pyspark.sql import DataFrame, functions, types

from colonnade.forecasting.forecaster import Forecaster
from colonnade.spark import columns
from colonnade.spark.broadcast import BroadcastModel
from colonnade.tables.open import open_source
from colonnade.tables.options import ReadOptions
from colonnade.tables.source import Source

BUCKETS = 256  # A bucket's series share one call, which costs far less than a call for each.
SAMPLE_ROWS = 1_000


def forecast(
    model: Forecaster,
    sent: BroadcastModel,
    frame: DataFrame,
    horizon: int | None,
    interval: float | None,
    options: ReadOptions,
) -> DataFrame:
    """Return the forecasts of a frame's series. The known columns' future is in rows whose target is null."""
    model.check(horizon, interval)
    names, task = columns.locate(frame, model.task.columns), model.task
    plain = frame.select(*(columns.column(name).alias(f"c{at}") for at, name in enumerate(names)))
    sample = _source(plain.limit(SAMPLE_ROWS).toArrow(), names, options)
    schema = model.schema(sample, interval)
    wanted, fields = columns.for_spark(schema)

    def answer(rows: pa.Table) -> pa.Table:
        own = sent.open()
        found = own.table(own.read(_source(rows, names, options)), horizon, interval)
        return found.rename_columns(wanted.names).cast(wanted)

    keys = [f"c{at}" for at in range(2, 2 + len(task.series))]
    buckets = functions.pmod(functions.xxhash64(*keys, functions.lit(0)), functions.lit(BUCKETS))
    grouped = plain.withColumn("bucket", buckets).groupBy("bucket")
    return grouped.applyInArrow(answer, types.StructType(fields)).toDF(*schema.names)


def _source(rows: pa.Table, names: list[str], options: ReadOptions) -> Source:
    source = open_source(rows.select(range(len(names))).rename_columns(names), options)
    source.name = columns.NAME
    return source
