"""Forecasting on Spark: the rows of each series are brought together, and forecast where they are."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, functions, types

from colonnade.forecasting.forecaster import Forecaster
from colonnade.forecasting.reading import clock_of
from colonnade.spark import arrow, columns
from colonnade.spark.broadcast import BroadcastModel
from colonnade.tables.open import open_source
from colonnade.tables.options import ReadOptions
from colonnade.tables.source import Source
from colonnade.tables.times import Times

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
    sample = _source(arrow.collect(plain.limit(SAMPLE_ROWS)), names, options)
    schema = model.schema(sample, interval)
    # What holds for the whole table is settled here, so that it doesn't depend on which series share a
    # bucket.
    past = plain.where(plain["c0"].isNotNull()) if task.known else plain
    moments = _source(arrow.collect(past.select("c1").distinct()), names[1:2], options)
    times = Times.read(moments, task.time, model.form.conventions.get(task.time))
    clock = clock_of(moments, task, times, np.zeros(len(times.values), np.int64), model.form)
    until = (
        -np.inf if task.step and task.aggregate == "sum" else float(times.on(clock.unit).max(initial=-np.inf))
    )
    options = replace(options, allow_mismatch=True)
    wanted, fields = columns.for_spark(schema)

    def answer(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for rows in _buckets(batches):
            own = sent.open()
            found = own.table(own.read(_source(rows, names, options), until=until), horizon, interval)
            yield from found.rename_columns(wanted.names).cast(wanted).to_batches()

    keys = [f"c{at}" for at in range(2, 2 + len(task.series))]
    # Whether the first and the last of gathered steps are whole shows only in all series together.
    count = 1 if task.step and task.aggregate == "sum" else BUCKETS
    buckets = functions.pmod(functions.xxhash64(*keys, functions.lit(0)), functions.lit(count))
    grouped = plain.withColumn("bucket", buckets).repartition("bucket").sortWithinPartitions("bucket")
    return grouped.mapInArrow(answer, types.StructType(fields)).toDF(*schema.names)


def _buckets(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Yield each bucket's rows from batches that are sorted by bucket, as Spark 4's `applyInArrow` would."""

    def runs() -> Iterator[pa.RecordBatch]:
        for batch in filter(len, batches):
            cuts = [0, *(np.flatnonzero(np.diff(batch["bucket"].to_numpy())) + 1).tolist(), len(batch)]
            yield from (batch.slice(start, stop - start) for start, stop in pairwise(cuts))

    for _, own in groupby(runs(), lambda run: run["bucket"][0].as_py()):
        yield pa.Table.from_batches(own)


def _source(rows: pa.Table, names: list[str], options: ReadOptions) -> Source:
    source = open_source(rows.select(range(len(names))).rename_columns(names), options)
    source.name = columns.NAME
    return source
