"""A DataFrame as one table in its own order, whose rows lie on the workers' disks."""

import threading
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import IO

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from colonnade.spark.columns import NAME, in_blocks, select
from colonnade.system.group import Group
from colonnade.tables import values
from colonnade.tables.batches import from_bytes, to_bytes
from colonnade.tables.options import ReadOptions
from colonnade.tables.source import Source

BLOCK_BITS = 12  # So many neighbouring rows travel together.


def spread(frame: DataFrame, names: Sequence[str], workers: int) -> DataFrame:
    """Return these columns in one partition for each worker, with each row's place as the last column."""
    return in_blocks(select(frame, names), workers, BLOCK_BITS).sortWithinPartitions("place")


class TrainingTable(Source):
    """The whole DataFrame as a source, of which each rank keeps its own partition in `file`.

    A rank's shard is what Spark gave it. Any other pass goes over all rows, and all ranks must make it
    together.
    """

    has_order = False

    def __init__(
        self,
        batches: Iterator[pa.RecordBatch],
        names: Sequence[str],
        options: ReadOptions,
        group: Group,
        file: IO[bytes],
    ) -> None:
        self.name, self.options, self._group, self._file = NAME, options, group, file
        self._reading = threading.Lock()  # Threads that read ahead share the file's position.
        own, kinds = [], None  # For each piece: its first place, rows, rank, and where it is in the file.
        for batch in batches:
            places, kinds = batch.columns[-1].to_numpy(), batch.schema.types[:-1]
            cuts = [0, *(np.flatnonzero(np.diff(places) != 1) + 1).tolist(), len(places)]
            for start, stop in pairwise(cuts) if len(places) else ():
                at, data = file.tell(), to_bytes(batch.slice(start, stop - start))
                own.append((int(places[start]), stop - start, group.rank, at, file.write(data)))
        file.flush()
        ranks = group.gather((own, kinds))
        self._pieces = sorted(piece for pieces, _ in ranks for piece in pieces)
        kinds = next((each for _, each in ranks if each), [pa.string()] * len(names))
        self.schema = values.plain_schema(names, kinds, NAME)
        self.piece_rows = [piece[1] for piece in self._pieces]
        self.estimated_rows = sum(self.piece_rows)

    def pieces_of(self, index: int, count: int) -> Sequence[int]:
        return [at for at, piece in enumerate(self._pieces) if piece[2] == index]

    def piece(self, columns: Sequence[str], index: int) -> Iterator[pa.RecordBatch]:
        *_, at, size = self._pieces[index]
        with self._reading:
            self._file.seek(at)
            data = self._file.read(size)
        stored = from_bytes(data)
        arrays = [stored.column(self.names.index(name)) for name in columns]
        yield values.conform_batch(arrays, self.schema_of(columns))

    def chunks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for index, (_, _, owner, *_) in enumerate(self._pieces):
            own = to_bytes(next(self.piece(columns, index))) if owner == self._group.rank else None
            yield from_bytes(self._group.broadcast(own, owner))
