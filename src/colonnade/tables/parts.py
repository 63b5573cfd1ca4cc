"""Several files read as one table, with the columns that hive-style folder names add."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.errors import DataError, quote
from colonnade.tables import strings, values
from colonnade.tables.batches import mark_shifted, shifted_in
from colonnade.tables.names import fold
from colonnade.tables.parse.labels import PLAIN_INTEGER
from colonnade.tables.source import Source

_MAX_NOTICES = 20


class PartsSource(Source):
    """Several files or sheets, read as one table.

    Columns are matched by name. One that a file lacks is missing in that file's rows.

    Args:
        name: What messages call the table.
        parts: The source of each file, in order.
        partitions: For each file, the columns and values that folder names such as `year=2024` give it.
    """

    def __init__(
        self, name: str, parts: Sequence[Source], partitions: Sequence[dict[str, str | None]]
    ) -> None:
        first = parts[0]
        self.name, self.options, self.typed, self.dialect = name, first.options, first.typed, first.dialect
        self.paths = tuple(path for part in parts for path in part.paths)
        estimates = [part.estimated_rows for part in parts]
        self.estimated_rows = None if None in estimates else sum(filter(None, estimates))
        self.files, self._partitions = parts, partitions
        kinds: dict[str, pa.DataType] = {}
        spellings: dict[str, str] = {}
        self._columns: list[dict[str, str]] = []  # for each part, its own name for each of our columns
        for part in parts:
            if part.typed != first.typed:
                raise DataError(
                    f"{first.name} and {part.name} are of different formats. Convert one of them."
                )
            own = {}
            for field in part.schema:
                known = (
                    field.name if field.name in kinds else spellings.setdefault(fold(field.name), field.name)
                )
                known = known if part.find(known) == field.name else field.name
                own[known] = field.name
                kinds[known] = values.common(kinds.get(known, field.type), field.type)
            if self._columns and own and self._columns[0] and not own.keys() & self._columns[0].keys():
                raise DataError(f"{first.name} and {part.name} share no column. Name the files of one table.")
            self._columns.append(own)
        for key in {key: None for found in partitions for key in found if key not in kinds}:
            whole = all(PLAIN_INTEGER.fullmatch(found.get(key) or "0") for found in partitions)
            kinds[key] = pa.int64() if whole and self.typed else pa.string()
        self.schema = values.plain_schema(kinds, kinds.values(), name)
        self._gaps: list[str] = []
        # Each part's first row, once it is known.
        self._starts = np.full(len(parts), np.iinfo(np.int64).max)
        if all(part.piece_rows or part.estimated_rows == 0 for part in parts):
            self._pieces = [(at, own) for at, part in enumerate(parts) for own in range(len(part.piece_rows))]
            self.piece_rows = [rows for part in parts for rows in part.piece_rows]
            self._starts = np.cumsum([0, *(sum(part.piece_rows) for part in parts[:-1])])
        self._gaps_of: Sequence[str] = ()

    def chunks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        gaps, start = self._find_gaps(columns), 0
        for number, part in enumerate(self.files):
            self._starts[number] = start
            for chunk in self._read(number, columns, part.chunks):
                start += len(chunk)
                yield chunk
        self._gaps = gaps

    def piece(self, columns: Sequence[str], index: int) -> Iterator[pa.RecordBatch]:
        if self._gaps_of != columns:
            self._gaps_of, self._gaps = columns, self._find_gaps(columns)
        number, own = self._pieces[index]
        return self._read(number, columns, partial(self.files[number].piece, index=own))

    def _find_gaps(self, columns: Sequence[str]) -> list[str]:
        gaps = []
        for part, own, partition in zip(self.files, self._columns, self._partitions, strict=True):
            if part.names and (
                lacking := [name for name in columns if name not in own and name not in partition]
            ):
                listed = ", ".join(map(quote, lacking[:5])) + ("…" if lacking[5:] else "")
                if self.options.strict:
                    raise DataError(f"{part.name} lacks {listed}. Add it, or run without --strict.")
                gaps.append(f"{part.name} lacks {listed}, which its rows have as missing.")
        return gaps

    def _read(
        self, number: int, columns: Sequence[str], read: Callable[[list[str]], Iterator[pa.RecordBatch]]
    ) -> Iterator[pa.RecordBatch]:
        part, own, partition = self.files[number], self._columns[number], self._partitions[number]
        schema, stored = self.schema_of(columns), [own[name] for name in columns if name in own]
        for chunk in read(stored or part.names[:1]) if part.names else ():
            arrays = [
                chunk.column(own[field.name])
                if field.name in own
                else pa.repeat(strings.literal(partition.get(field.name)).cast(field.type), len(chunk))
                for field in schema
            ]
            yield mark_shifted(values.conform_batch(arrays, schema), shifted_in(chunk).tolist())

    def owners(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.searchsorted(self._starts, rows, "right") - 1

    def folders(self, rows: NDArray[np.int64]) -> list[str]:
        owners = self.owners(rows).tolist()
        found = {owner: self.files[owner].folders(rows[:1])[0] for owner in set(owners)}
        return [found[owner] for owner in owners]

    def describe(self) -> dict[str, Any]:
        keys = list({key: None for found in self._partitions for key in found})
        return self.files[0].describe() | super().describe() | {"files": len(self.files), "partitions": keys}

    def notices(self) -> list[str]:
        found = self._gaps + [notice for part in self.files for notice in part.notices()]
        extra = len(found) - _MAX_NOTICES
        return (
            found
            if extra <= 0
            else [*found[:_MAX_NOTICES], f"{self.name}: {extra:,} more notices like these."]
        )
