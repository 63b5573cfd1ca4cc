"""Counting a column's labels."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

import pyarrow as pa

from colonnade.errors import DataError, quote
from colonnade.metrics.accumulator import Accumulator
from colonnade.tables.parse.arrays import plain
from colonnade.tables.parse.labels import label_key

MAX_DISTINCT = 20_000_000
SLICE = 65_536


class LabelCounts(Accumulator):
    """Counts a column's labels exactly. `counts` is complete only once `result` has been called.

    Arrow sums the batches, so that Python sees each distinct cell only once.
    """

    def __init__(self, column: str) -> None:
        self.column = column
        self.counts: dict[str, int] = {}
        self.missing = 0
        self.respelled: dict[str, Counter[str]] = {}  # Texts that differ from their key, such as "7.0".
        self.types: set[str] = set()
        self._pending: list[pa.Table] = []
        self._room = SLICE  # Pending rows that may still be added before they are summed.

    def update(self, cells: pa.Array) -> None:
        cells = plain(cells)
        if pa.types.is_nested(cells.type):
            raise DataError(
                f"Column {quote(self.column)} holds {cells.type}, not labels. Give it another type."
            )
        self.missing += cells.null_count
        if cells.null_count == len(cells):
            return
        if pa.types.is_timestamp(cells.type):
            cells = cells.cast(pa.timestamp("us", cells.type.tz), safe=False)
        if self._pending and self._pending[0].schema.field(0).type != cells.type:
            self._flush()
        self.types.add(str(cells.type))
        counted = cells.drop_null().value_counts()
        self._pending.append(pa.Table.from_arrays(counted.flatten(), ["value", "count"]))
        self._room -= len(counted) + 64
        if self._room < 0:
            self._sum()

    def _sum(self) -> pa.Table:
        table = pa.concat_tables(self._pending)
        if len(self._pending) > 1:
            summed = table.group_by("value", use_threads=False).aggregate([("count", "sum")])
            table = summed.select(["value", "count_sum"]).rename_columns(["value", "count"])
        if len(table) > MAX_DISTINCT:
            raise DataError(
                f"Column {quote(self.column)} has more distinct values than the limit of {MAX_DISTINCT:,}. "
                "If it identifies rows, leave it out."
            )
        self._pending, self._room = [table], max(len(table), SLICE)
        return table

    def _flush(self) -> None:
        batches = self._sum().to_batches(SLICE) if self._pending else []
        self._pending = []
        for batch in batches:
            for value, count in zip(batch.column(0).to_pylist(), batch.column(1).to_pylist(), strict=True):
                if (key := label_key(value)) is None:
                    self.missing += count
                    continue
                self.counts[key] = self.counts.get(key, 0) + count
                if key is not value and isinstance(value, str) and key != value.strip():
                    self.respelled.setdefault(key, Counter())[value.strip()] += count

    def merge(self, other: Self) -> None:
        for key, count in other.result().counts.items():
            self.counts[key] = self.counts.get(key, 0) + count
        for key, spellings in other.respelled.items():
            self.respelled.setdefault(key, Counter()).update(spellings)
        self.missing += other.missing
        self.types |= other.types

    def result(self) -> Self:
        self._flush()
        return self

    def state(self) -> dict[str, Any]:
        self._flush()
        return super().state()

    def as_written(self, key: str) -> str:
        """Return the label's most common spelling, less its padding."""
        spellings = Counter(self.respelled.get(key, {}))
        spellings[key] = self.counts.get(key, 0) - spellings.total()
        return min(spellings, key=lambda text: (-spellings[text], text))


def by_frequency(counts: Mapping[str, int]) -> list[str]:
    """Return the labels with the most common first, and equally common ones in alphabetical order."""
    return sorted(sorted(counts), key=counts.__getitem__, reverse=True)
