"""What every table becomes: re-iterable Arrow batches with stable row numbers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.errors import ConfigError, DataError, quote, suggest
from colonnade.tables import limits, strings
from colonnade.tables.batches import Batch, DataRows, LeftOut, mark_shifted, shifted_in
from colonnade.tables.names import fold
from colonnade.tables.options import ReadOptions
from colonnade.tables.totals import Totals

__all__ = ["Batch", "Source", "Wrapper", "mark_shifted", "shifted_in"]


class Source(ABC):
    """A table that can be read any number of times, in batches.

    A subclass sets the attributes and yields `chunks` of any size. This class makes batches of them, numbers
    the rows, and leaves out those that are not data.
    """

    name: str
    schema: pa.Schema
    options: ReadOptions
    typed: bool = True  # False for delimited text, whose cells are all strings as written
    dialect: str = "arrow"
    paths: tuple[str, ...] = ()
    estimated_rows: int | None = None
    # The rows in each piece that can be read without the others, for a format that has such pieces.
    piece_rows: Sequence[int] = ()
    reopen: Callable[[], "Source"] | None = None  # With this, another process opens the table for itself.
    files: Sequence["Source"] = ()  # The parts of a table that is made of several files.
    units: Mapping[str, str] = MappingProxyType({})  # By column, what a row of units in the header says.
    column_types: Mapping[str, str] = MappingProxyType({})  # Feature types that need no inferring.
    identifiers: Sequence[str] = ()  # Columns that predictions keep by default, where no file lists the rows.
    has_order: bool = True  # False for a part of a Spark frame, whose rows may come in any order.
    _left_out: LeftOut | None = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        return super().__reduce_ex__(protocol) if self.reopen is None else (self.reopen, ())

    @abstractmethod
    def chunks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield every row of these columns, in order and in the schema's types.

        There is at least one column, and none comes twice.
        """

    def piece(self, columns: Sequence[str], index: int) -> Iterator[pa.RecordBatch]:
        """Yield the chunks of one piece of the table, such as a Parquet row group. See `piece_rows`."""
        raise NotImplementedError

    def pieces_of(self, index: int, count: int) -> Sequence[int] | None:
        """Return the pieces that shard `index` of `count` reads, or None if there are too few to go round."""
        return range(index, len(self.piece_rows), count) if count <= len(self.piece_rows) else None

    @cached_property
    def names(self) -> list[str]:
        """The column names. Unlike `schema`, this converts no column of a data frame."""
        return self.schema.names

    def schema_of(self, columns: Sequence[str]) -> pa.Schema:
        """Return the schema of the batches of these columns."""
        return pa.schema([self.schema.field(name) for name in columns])

    @property
    def is_whole(self) -> bool:
        """Whether this is a table as the user gave it, and not a part of one."""
        return self.reopen is not None

    def single_valued(self, columns: Sequence[str]) -> list[str]:
        """Return those of the columns whose cells are numbers or text."""
        return [field.name for field in self.schema_of(columns) if _is_single_valued(field.type)]

    def batches(
        self,
        columns: Sequence[str] | None = None,
        *,
        rows: int = 16384,
        shard: tuple[int, int] = (0, 1),
        with_others: bool = False,
    ) -> Iterator[Batch]:
        """Yield the table's data rows in batches. Totals and rows whose cells have shifted are not data.

        Args:
            columns: The columns to read, by names that `find` accepts. None reads all.
            rows: The rows in a batch. There are fewer where that many would pass about 32 MB.
            shard: `(i, n)` gives every nth piece, starting from piece i. With too few pieces it passes over
                the whole table, and gives every nth batch.
            with_others: Whether the rows that are not data come along, as `Batch.others`.
        """
        index, count = shard
        if rows < 1 or not 0 <= index < count:
            raise ConfigError(f"Can't read batches of {rows} rows for shard {index} of {count}.")
        wanted = self.names if columns is None else self.locate(columns)
        # One column is read even when none is wanted, since it counts the rows.
        if not (read := list(dict.fromkeys(wanted)) or self.names[:1]):
            return
        stretches: Iterable[tuple[int, Iterable[pa.RecordBatch]]]
        if count > 1 and not len(self._total_rows()) and (own := self.pieces_of(index, count)) is not None:
            starts = np.cumsum([0, *self.piece_rows]).tolist()
            stretches, shard = ((starts[at], self.piece(read, at)) for at in own), (0, 1)
        else:
            stretches = [(0, self._watched(read))]
        for start, chunks in stretches:
            data = DataRows(self.name, start, self._total_rows, with_others)
            for batch in data.batches(self._checked(chunks, start), rows, shard):
                yield batch if read == wanted else batch.select(wanted)
            self._left_out = data.left_out

    @cached_property
    def _totals(self) -> Totals | None:
        searched = self.reopen is not None and not self.options.keep_totals
        return Totals(self) if searched else None

    def _total_rows(self) -> NDArray[np.int64]:
        return self._totals.rows if self._totals else np.empty(0, np.int64)

    def _watched(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """The chunks. Until a pass has seen the end of a long table, it also reads the evidence of totals."""
        if self._totals is None or self._totals.settled:
            return self.chunks(columns)
        read = list(dict.fromkeys(columns + self._totals.columns))
        chunks = self._totals.watch(self.chunks(read))
        return chunks if read == columns else (chunk.select(columns) for chunk in chunks)

    def head(self, columns: Sequence[str] | None = None, rows: int = 1000) -> pa.Table:
        """Return the first data rows as one Arrow table."""
        wanted = self.names if columns is None else self.locate(columns)
        found, left = [], rows
        for batch in self.batches(wanted, rows=rows) if rows > 0 else ():
            found.append(batch.data.slice(0, left))
            left -= len(batch)
            if left <= 0:
                break
        return pa.Table.from_batches(found, None if found else self.schema_of(wanted))

    def find(self, name: str) -> str | None:
        """Return the column with this name, or the only one that differs in case, padding or Unicode form."""
        if name in self._exact:
            return name
        matches = self._loose.get(fold(name), [])
        return matches[0] if len(matches) == 1 else None

    def locate(self, names: Sequence[str]) -> list[str]:
        """Return the column that `find` gives for each name, or raise an error that lists the missing."""
        found = [self.find(name) for name in names]
        missing = list(dict.fromkeys(name for name, match in zip(names, found, strict=True) if match is None))
        if not missing:
            return [match for match in found if match is not None]
        first = missing[0]
        if rivals := self._loose.get(fold(first)):
            advice = f"{quote(first)} could be {' or '.join(map(quote, rivals))}: write the exact name."
        else:
            # A column that is already matched is an unlikely stand-in for a missing one.
            taken = set(found)
            advice = suggest(first, [name for name in self.names if name not in taken] or self.names)
            advice = f"For {quote(first)}: {advice}" if len(missing) > 1 else advice
        if len(missing) == len(names) and not self.typed and not rivals:
            advice += " If the file was misread, set --delimiter, --skip_rows, --header or --no_header."
        plural = "s" if len(missing) > 1 else ""
        raise DataError(f"{self.name} has no column{plural} {', '.join(map(quote, missing))}. {advice}")

    def owners(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the position in `files` of the file that holds each of these rows, once they were read."""
        raise NotImplementedError

    def folders(self, rows: NDArray[np.int64]) -> list[str]:
        """Return the folder that a relative path starts from, for each of these rows that were read.

        An empty string stands for the working folder.
        """
        return [os.path.dirname(self.paths[0]) if self.paths else ""] * len(rows)

    def describe(self) -> dict[str, Any]:
        """Return how the table is read, and what is skipped or renamed, as plain JSON values."""
        return {"name": self.name, "dialect": self.dialect, "columns": len(self.names)}

    def notices(self) -> list[str]:
        """Return the format's own notices about the last complete pass. Callers use `all_notices`."""
        return []

    def all_notices(self) -> list[str]:
        """Return what the user should know about the last complete pass."""
        return self.notices() + (self._left_out.notices(self.name) if self._left_out else [])

    @cached_property
    def _exact(self) -> frozenset[str]:
        return frozenset(self.names)

    @cached_property
    def _loose(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in self.names:
            groups.setdefault(fold(name), []).append(name)
        return groups

    def _checked(self, chunks: Iterable[pa.RecordBatch], start: int) -> Iterator[tuple[pa.RecordBatch, int]]:
        """The chunks with their sizes in bytes, once their cells are known to be within the limit."""
        for chunk in chunks:
            size = chunk.nbytes if chunk.num_rows else 0
            if size > limits.MAX_CELL_BYTES:
                self._check_cells(chunk, start)
            start += chunk.num_rows
            yield chunk, size

    def _check_cells(self, chunk: pa.RecordBatch, start: int) -> None:
        for name, column in zip(chunk.schema.names, chunk.columns, strict=True):
            if column.type in (pa.string(), pa.binary()):
                sizes = np.diff(strings.offsets(column))
                if sizes.max() > limits.MAX_CELL_BYTES:
                    place = f"{self.name}, row {start + int(sizes.argmax()) + 1}, column {quote(name)}"
                    raise limits.too_large(place, "cell", limits.MAX_CELL_BYTES, "Shorten it.")


class Wrapper(Source):
    """A table that changes or adds columns to another, and keeps its rows. A subclass writes `batches`."""

    def __init__(self, source: Source) -> None:
        self.source, self.names, self.has_order = source, source.names, source.has_order
        self.name, self.options, self.estimated_rows = source.name, source.options, source.estimated_rows
        self.typed, self.dialect, self.paths = source.typed, source.dialect, source.paths
        self.files, self.units, self.identifiers = source.files, source.units, source.identifiers

    @cached_property
    def schema(self) -> pa.Schema:
        return self.schema_of(self.names)

    def schema_of(self, columns: Sequence[str]) -> pa.Schema:
        return self.source.schema_of(columns)

    @property
    def is_whole(self) -> bool:
        return self.source.is_whole

    def owners(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return self.source.owners(rows)

    def folders(self, rows: NDArray[np.int64]) -> list[str]:
        return self.source.folders(rows)

    def chunks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return (batch.data for batch in self.batches(columns))


def _is_single_valued(kind: pa.DataType) -> bool:
    types = pa.types
    return (
        types.is_string(kind) or types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)
    )
