"""A table's chunks as numbered batches of its data rows, and the way back to all of its rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.errors import DataError
from colonnade.tables import limits
from colonnade.tables.hashing import hash_rows
from colonnade.tables.parse.arrays import select

_SHIFTED = b"colonnade.shifted"
_ROWS_NAMED = 10
_FIX = "Put quotes around cells that hold the delimiter."


@dataclass(frozen=True)
class Batch:
    """Some data rows of a table."""

    data: pa.RecordBatch
    rows: NDArray[np.int64]  # Their numbers in the table, from 0.
    first: int = 0  # How many data rows come before them.
    others: "Batch | None" = None  # The rows before, among or after them that are not data.

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def span(self) -> int:
        """The number of rows, counting those that are not data."""
        return len(self) + len(self.others or ())

    def select(self, columns: Sequence[str]) -> "Batch":
        """Return the same rows with only these columns."""
        return replace(
            self, data=self.data.select(columns), others=self.others and self.others.select(columns)
        )

    def head(self, rows: int) -> "Batch":
        """Return the first data rows, with the non-data rows that come before the last of them."""
        if rows >= len(self):
            return self
        others = self.others and self.others.head(int(np.searchsorted(self.others.rows, self.rows[rows - 1])))
        return Batch(self.data.slice(0, rows), self.rows[:rows], self.first, others or None)

    def restore(self, results: pa.RecordBatch, kept: Sequence[int] = ()) -> pa.RecordBatch:
        """Return the data rows' results, with a row of nulls in the place of each row that is not data.

        The first columns of `results` are this batch's `kept` ones, in which every row keeps its cells.
        """
        if not self.others:
            return results
        own = [self.others.data.column(position) for position in kept]
        own += [pa.nulls(len(self.others), kind) for kind in results.schema.types[len(kept) :]]
        joined = _join([results, pa.RecordBatch.from_arrays(own, schema=results.schema)])
        order = np.append(self.rows, self.others.rows).argsort()
        return joined.take(pa.Array.from_buffers(pa.int64(), len(order), [None, pa.py_buffer(order)]))


def mark_shifted(chunk: pa.RecordBatch, positions: Sequence[int]) -> pa.RecordBatch:
    """Return the chunk with a note that the rows at these positions have cells under the wrong columns."""
    if not len(positions):
        return chunk
    return chunk.replace_schema_metadata({_SHIFTED: np.asarray(positions, np.int64).tobytes()})


def shifted_in(chunk: pa.RecordBatch) -> NDArray[np.int64]:
    """Return the positions that `mark_shifted` noted."""
    return np.frombuffer((chunk.schema.metadata or {}).get(_SHIFTED, b""), np.int64)


@dataclass
class _Count:
    """How many rows are of a kind, and the first few of them."""

    count: int = 0
    rows: list[int] = field(default_factory=list)

    def add(self, rows: NDArray[np.int64]) -> None:
        self.count += len(rows)
        self.rows += (rows[: _ROWS_NAMED - len(self.rows)] + 1).tolist()

    def __str__(self) -> str:
        more = f" and {self.count - len(self.rows):,} more" if self.count > len(self.rows) else ""
        plural = "s" * (self.count > 1)
        return f"{self.count:,} row{plural} (row{plural} {', '.join(map(str, self.rows))}{more})"


@dataclass
class LeftOut:
    """The rows of one pass that were not data."""

    totals: _Count = field(default_factory=_Count)
    shifted: _Count = field(default_factory=_Count)

    def notices(self, name: str) -> list[str]:
        """Return a notice for each kind of row that was left out of the table `name`."""
        effect = "Such rows never train or score, and their answers are null."
        kinds = (
            (self.totals, "a total of other rows", "--keep_totals reads them as data."),
            (self.shifted, "too many cells, or cells that have shifted", _FIX),
        )
        return [
            f"{name}: left out {rows} with {what}. {effect} {fix}" for rows, what, fix in kinds if rows.count
        ]


class DataRows:
    """Turns one pass over a table's chunks into numbered batches, without totals and shifted rows.

    Args:
        name: The table's name, for messages.
        start: The number of the first chunk's first row.
        totals: Returns the sorted numbers of the rows that are totals, among those read so far.
        keeps: Whether the rows that are not data are passed on, as `Batch.others`.
    """

    def __init__(self, name: str, start: int, totals: Callable[[], NDArray[np.int64]], keeps: bool) -> None:
        self.name, self.left_out, self._totals, self._keeps = name, LeftOut(), totals, keeps
        self._read = self._next = self._first = start
        self._gaps = np.empty(0, np.int64)  # The rows that are not data, from `_next` on.
        self._others: list[pa.RecordBatch] = []  # Their cells, if they are kept.

    def batches(
        self, chunks: Iterable[tuple[pa.RecordBatch, int]], rows: int, shard: tuple[int, int]
    ) -> Iterator[Batch]:
        """Yield batches of at most `rows` rows, from chunks that come with their sizes in bytes.

        `shard=(i, n)` yields every nth batch, starting from batch i.
        """
        (index, count), held, number = shard, None, -1
        for number, slices in enumerate(_regroup(self._data(chunks), rows)):
            if held is not None:
                yield held
            first, (own, others) = self._first, self._take(sum(map(len, slices)))
            held = Batch(_join(slices), own, first, others) if number % count == index else None
            # A batch with its others waits for the next, since the last one takes those below it too.
            if held is not None and not self._keeps:
                yield held
                held = None
        if number < 0 and len(self._gaps):
            raise DataError(f"{self.name}: in every row the cells don't line up with the header. {_FIX}")
        if held is not None and (below := self._take_others(len(self._gaps))):
            both = [each for each in (held.others, below) if each]
            others = Batch(_join([each.data for each in both]), np.concatenate([each.rows for each in both]))
            held = replace(held, others=others)
        if held is not None:
            yield held

    def _data(self, chunks: Iterable[tuple[pa.RecordBatch, int]]) -> Iterator[tuple[pa.RecordBatch, int]]:
        for chunk, size in chunks:
            start, self._read = self._read, self._read + len(chunk)
            totals = self._totals()
            totals = totals[slice(*np.searchsorted(totals, [start, self._read]))] if len(totals) else totals
            if len(shifted := shifted_in(chunk) + start) or len(totals):
                self.left_out.totals.add(totals)
                self.left_out.shifted.add(np.setdiff1d(shifted, totals))
                gaps, chunk = np.union1d(shifted, totals), chunk.replace_schema_metadata()
                other = np.isin(np.arange(start, self._read), gaps)
                self._gaps = np.append(self._gaps, gaps)
                self._others += [select(chunk, other)] if self._keeps else []
                chunk = select(chunk, ~other)
            yield chunk, size

    def _take(self, count: int) -> tuple[NDArray[np.int64], Batch | None]:
        """The numbers of the next data rows, and the others above the last of them."""
        rows = np.arange(self._next, self._next + count + len(self._gaps))
        if len(self._gaps):
            rows = np.setdiff1d(rows, self._gaps, assume_unique=True)[:count]
        self._next, self._first = int(rows[-1]) + 1, self._first + count
        return rows, self._take_others(int(np.searchsorted(self._gaps, self._next)))

    def _take_others(self, count: int) -> Batch | None:
        rows, self._gaps = self._gaps[:count], self._gaps[count:]
        if not (count and self._keeps):
            return None
        cells = _join(self._others)
        self._others = [cells.slice(count)]
        return Batch(cells.slice(0, count), rows)


def _regroup(chunks: Iterable[tuple[pa.RecordBatch, int]], rows: int) -> Iterator[list[pa.RecordBatch]]:
    """The slices that make up each batch."""
    pieces: list[pa.RecordBatch] = []
    held, held_bytes = 0, 0.0
    for chunk, size in chunks:
        start, row_bytes = 0, max(size, 1) / max(chunk.num_rows, 1)
        while start < chunk.num_rows:
            room = max(1, min(rows - held, int((limits.BATCH_BYTES - held_bytes) / row_bytes)))
            taken = min(room, chunk.num_rows - start)
            pieces.append(chunk if taken == chunk.num_rows else chunk.slice(start, taken))
            start, held, held_bytes = start + taken, held + taken, held_bytes + taken * row_bytes
            if taken == room:
                yield pieces
                pieces, held, held_bytes = [], 0, 0.0
    if pieces:
        yield pieces


def _join(pieces: list[pa.RecordBatch]) -> pa.RecordBatch:
    return pieces[0] if len(pieces) == 1 else pa.Table.from_batches(pieces).combine_chunks().to_batches()[0]


def to_bytes(batch: pa.RecordBatch) -> bytes:
    """Return a batch in Arrow's IPC stream format."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def from_bytes(data: bytes) -> pa.RecordBatch:
    """Return the batch that `to_bytes` wrote."""
    return pa.ipc.open_stream(data).read_next_batch()


def sample(batches: Iterable[Batch], size: int, seed: int, purpose: str) -> Batch | None:
    """Return the `size` rows whose numbers have the lowest hashes, in their order, or None for no batch."""
    held = None
    for batch in batches:
        if held is not None:
            batch = Batch(_join([held.data, batch.data]), np.append(held.rows, batch.rows))
        if len(batch) > size:
            lots = hash_rows(batch.rows, seed, purpose)
            kept = lots < np.partition(lots, size)[size]
            batch = Batch(select(batch.data, kept), batch.rows[kept])
        held = batch
    return held
