"""The prediction step, on one partition."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import cloudpickle
import pyarrow as pa
from pyspark import TaskContext

from colonnade.data import values
from colonnade.data.ipc import from_bytes
from colonnade.data.options import ReadOptions
from colonnade.data.source import Source
from colonnade.engine.runtime import Runtime
from colonnade.errors import DataError
from colonnade.features.windows import windowed
from colonnade.metrics.snapshots import merged, snapshot
from colonnade.model.saved import Trained
from colonnade.model.scores import summarize
from colonnade.model.step import Rows, Step
from colonnade.spark.barrier import task_runtime
from colonnade.spark.columns import NAME
from colonnade.spark.parcels import Parcel
from colonnade.spark.wording import warn


class Partition(Source):
    """Batches that can be read once, behind the whole frame's first rows as its `head`.

    So every partition reads a spelling such as 1,234 in the same way.
    """

    def __init__(self, sample: pa.RecordBatch, options: ReadOptions) -> None:
        self.name, self.options = NAME, options
        self.schema = values.plain_schema(sample.schema.names, sample.schema.types, NAME)
        self.sample, self.was_read = sample, False
        self.stream: Iterator[Sequence[pa.Array]] | None = None

    def head(self, columns: Sequence[str] | None = None, rows: int = 1000) -> pa.Table:
        wanted = self.names if columns is None else self.locate(columns)
        return pa.Table.from_batches([self._picked(self.sample.columns, wanted).slice(0, rows)])

    def chunks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Before the batches are given, a search past the head finds no rows."""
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
    """What a task is sent. The batches have the sample's columns."""

    parcel: Parcel
    sample: bytes
    options: ReadOptions
    use_gpu: bool
    interval: float | None

    def step(self, trained: Trained, runtime: Runtime, truths: bool) -> tuple[Step, Partition]:
        partition, network = Partition(from_bytes(self.sample), self.options), trained.network
        source = windowed(partition, network.config)
        step = Step(network.to(runtime.device), runtime, source, interval=self.interval, truths=truths)
        return step, partition

    def _start(self, batches: Iterator[Sequence[pa.Array]], truths: bool) -> Step:
        step, partition = self.step(self.parcel.open(), task_runtime(TaskContext.get(), self.use_gpu), truths)
        partition.stream = batches
        return step

    def predict(self, added: pa.Schema, cells: Iterator[pa.StructArray]) -> Iterator[pa.StructArray]:
        step = self._start((each.flatten() for each in cells), truths=False)
        for rows in _run(step):
            yield step.decode(rows).rename_columns(added.names).cast(added).to_struct_array()
        warn(f"In partition {TaskContext.get().partitionId()}: {notice}" for notice in step.notices())

    def evaluate(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """One row, with the states of the partition's accumulators."""
        step, count = self._start((each.columns for each in batches), truths=True), 0
        scores = step.network.scores(overall=True)
        for rows in _run(step):
            count += len(rows.batch)
            rows.score(scores)
        if count:
            state = TaskContext.get().partitionId(), count, step.notes(), [snapshot(each) for each in scores]
            yield pa.record_batch({"state": [cloudpickle.dumps(state)]})


def merged_statistics(step: Step, states: list[bytes]) -> dict[str, dict[str, Any]]:
    """On the driver, from what `Scorer.evaluate` gave for each partition."""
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
    step.load_notes(notes)
    scores = [
        merged([part[-1][at] for part in parts], each.fresh)
        for at, each in enumerate(step.network.scores(overall=True))
    ]
    warn(step.notices(scores))
    return summarize(scores, step.network.config.total_name)


def _run(step: Step) -> Generator[Rows, None, None]:
    with step.runtime.applied(), closing(step.stream()) as stream:
        yield from stream
