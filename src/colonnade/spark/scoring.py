"""The prediction step, on one partition."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import cloudpickle
import pyarrow as pa
from pyspark import TaskContext

from colonnade.errors import ConfigError, DataError, require_torch
from colonnade.features.reader import Reader
from colonnade.features.windows import windowed
from colonnade.metrics.snapshots import merged, snapshot
from colonnade.predict.fitted import FittedModel, PredictOptions
from colonnade.predict.pipeline import EncodedRows, Pipeline
from colonnade.predict.predictor import Compute
from colonnade.predict.scores import summarize
from colonnade.spark.broadcast import BroadcastModel
from colonnade.spark.columns import NAME
from colonnade.spark.evaluator_columns import LABEL, EvaluatorColumns
from colonnade.spark.wording import warn
from colonnade.tables import values
from colonnade.tables.batches import from_bytes
from colonnade.tables.options import ReadOptions
from colonnade.tables.source import Source


class Partition(Source):
    """One partition as a source that can be read once. Its `head` is the whole frame's first rows.

    So every partition reads a spelling such as 1,234 in the same way.
    """

    has_order = False

    def __init__(self, sample: pa.RecordBatch, options: ReadOptions) -> None:
        self.name, self.options = NAME, options
        self.schema = values.plain_schema(sample.schema.names, sample.schema.types, NAME)
        self.sample, self.was_read = sample, False
        self.stream: Iterator[Sequence[pa.Array]] | None = None

    def head(self, columns: Sequence[str] | None = None, rows: int = 1000) -> pa.Table:
        wanted = self.names if columns is None else self.locate(columns)
        return pa.Table.from_batches([self._picked(self.sample.columns, wanted).slice(0, rows)])

    def chunks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield the partition's batches. Until `stream` is set, a search past the head finds no rows."""
        if self.stream is not None:
            assert not self.was_read, "A second pass would lose rows."
            self.was_read = True
            yield from (self._picked(arrays, columns) for arrays in self.stream)

    def _picked(self, arrays: Sequence[pa.Array], columns: Sequence[str]) -> pa.RecordBatch:
        return values.conform_batch(
            [arrays[self.names.index(name)] for name in columns], self.schema_of(columns)
        )


@dataclass(frozen=True)
class Scorer:
    """What a Spark task is sent, to predict or evaluate its partition.

    `sample` is the frame's first rows, serialized. The partition's batches have the same columns.
    """

    broadcast_model: BroadcastModel
    sample: bytes
    options: ReadOptions
    use_gpu: bool
    interval: float | None

    def pipeline(self, model: FittedModel, compute: Compute, truths: bool) -> tuple[Pipeline, Partition]:
        """Bind the model to a partition whose batches are still to be given."""
        partition = Partition(from_bytes(self.sample), self.options)
        options = PredictOptions(interval=self.interval, truths=truths)
        return model.pipeline(compute, windowed(partition, model.config), options), partition

    def _start(self, batches: Iterator[Sequence[pa.Array]], truths: bool) -> Pipeline:
        pipeline, partition = self.pipeline(
            self.broadcast_model.open(), task_compute(TaskContext.get(), self.use_gpu), truths
        )
        partition.stream = batches
        return pipeline

    def predict(
        self, added: pa.Schema, extra: EvaluatorColumns | None, cells: Iterator[list[pa.Array]]
    ) -> Iterator[pa.StructArray]:
        """Yield a struct of predictions, with the schema `added`, for each row of input cells.

        The `extra` answers are its last fields.
        """
        pipeline = self._start(cells, truths=False)
        for rows in _run(pipeline):
            arrays = pipeline.decode(rows).columns
            arrays += extra.answer_arrays(rows.answers[extra.output]) if extra else []
            yield pa.record_batch(arrays, names=added.names).cast(added).to_struct_array()
        warn(f"In partition {TaskContext.get().partitionId()}: {notice}" for notice in pipeline.notices())

    def labels(self, extra: EvaluatorColumns, cells: Iterator[list[pa.Array]]) -> Iterator[pa.StructArray]:
        """Yield a struct with the evaluators' label for each cell of the output's column, all of `sample`."""
        (feature,) = self.broadcast_model.open().layout.outputs
        partition = Partition(from_bytes(self.sample), self.options)
        reader = Reader([feature], partition)
        partition.stream = cells
        for batch in partition.batches(reader.names):
            labels = extra.label_array(feature, reader.columns[feature.name].cells(batch))
            yield pa.StructArray.from_arrays([labels], [LABEL])

    def evaluate(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Score a partition, and yield one row with the states of its accumulators, unless it is empty."""
        pipeline, count = self._start((each.columns for each in batches), truths=True), 0
        scores = pipeline.predictor.scores(overall=True)
        for rows in _run(pipeline):
            count += len(rows.batch)
            rows.score(scores)
        if count:
            state = (
                TaskContext.get().partitionId(),
                count,
                pipeline.notes(),
                [snapshot(each) for each in scores],
            )
            yield pa.record_batch({"state": [cloudpickle.dumps(state)]})


def merged_statistics(pipeline: Pipeline, states: list[bytes]) -> dict[str, dict[str, Any]]:
    """On the driver, merge what `Scorer.evaluate` gave for each partition into the statistics."""
    if not states:
        raise DataError(f"{NAME} has no rows to evaluate on.")
    parts = sorted(map(cloudpickle.loads, states), key=lambda part: part[0])
    notes, start = [], 0
    for _, count, own, _ in parts:  # Each partition has numbered its rows from 1.
        notes.append(
            {
                name: (counts, {kind: (start + row, cell) for kind, (row, cell) in examples.items()})
                for name, (counts, examples) in own.items()
            }
        )
        start += count
    pipeline.load_notes(notes)
    scores = [
        merged([part[-1][at] for part in parts], each.fresh)
        for at, each in enumerate(pipeline.predictor.scores(overall=True))
    ]
    warn(pipeline.notices(scores))
    return summarize(scores)


def _run(pipeline: Pipeline) -> Generator[EncodedRows, None, None]:
    with pipeline.predictor.session(), closing(pipeline.stream()) as stream:
        yield from stream


def task_compute(context: Any, use_gpu: bool, local_rank: int = 0) -> Compute:
    """Return the cores and the GPU that Spark gave this task."""
    threads = max(int(context.cpus()), 1)
    if not use_gpu:
        return Compute("cpu", threads)
    require_torch("useGpu")
    from colonnade.engine.runtime import pick_device

    gpu = context.resources().get("gpu")
    device = f"cuda:{gpu.addresses[0] if gpu else local_rank}"
    try:
        return Compute(str(pick_device(device)), threads)
    except ConfigError as error:
        raise ConfigError(
            f"useGpu is set, but a Spark task has no GPU of its own ({device}). Unset it."
        ) from error
