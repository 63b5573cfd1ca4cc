"""Counts of the cells in a column that were not plain values."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.errors import Notice, quote
from colonnade.tables.parse.parsed import Parsed

State = tuple[dict[str, int], dict[str, tuple[int, str]]]


class Notes:
    """Counts one column's odd cells by kind, such as "missing", and keeps the first example of each kind."""

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}
        self.examples: dict[str, tuple[int, str]] = {}
        self._batch: tuple[pa.Array, NDArray[np.int64]] | None = None

    def begin(self, cells: pa.Array, rows: NDArray[np.int64]) -> None:
        """Start a batch. Examples are taken from these cells, whose numbers in the table are `rows`."""
        self._batch = cells, rows

    @property
    def rows(self) -> NDArray[np.int64] | None:
        """The current batch's row numbers, from 0."""
        return self._batch[1] if self._batch else None

    def add(self, kind: str, mask: NDArray[np.bool_], example: str | None = None) -> None:
        """Count the current batch's cells that are "missing", "unseen", "unreadable" or of another kind.

        `example` describes the first of them, where its value wouldn't.
        """
        if not (count := int(np.count_nonzero(mask))):
            return
        self.counts[kind] = self.counts.get(kind, 0) + count
        if kind != "missing" and kind not in self.examples and self._batch:
            (cells, rows), first = self._batch, int(mask.argmax())
            self.examples[kind] = int(rows[first]) + 1, example or _quoted(cells[first])

    def count(self, parsed: Parsed) -> NDArray[np.float64]:
        """Count the current batch's missing and unreadable cells, and return its values."""
        values, unreadable = parsed
        self.add("missing", np.isnan(values) if unreadable is None else np.isnan(values) & ~unreadable)
        if unreadable is not None:
            self.add("unreadable", unreadable)
        return values

    def state(self) -> State:
        """Return the counts and the examples, for `load` in another process."""
        return self.counts, self.examples

    def load(self, states: Sequence[State]) -> None:
        """Replace the counts with the sum of these states, which come from the parts of one table."""
        self.counts, self.examples = {}, {}
        for counts, examples in states:
            for kind, count in counts.items():
                self.counts[kind] = self.counts.get(kind, 0) + count
            for kind, example in examples.items():
                self.examples[kind] = min(example, self.examples.get(kind, example))

    def describe(self, numbered: bool = True, quoting: bool = True) -> str:
        """Return the counts in words. `numbered` adds each example's row, and `quoting` adds its value."""
        parts = []
        # Sorted, since the order in which they were met depends on the batches.
        for kind, count in sorted(self.counts.items(), key=lambda each: (each[0] != "missing", each[0])):
            parts.append(f"{count:,} {kind}")
            if kind in self.examples:
                row, value = self.examples[kind]
                parts[-1] += f" ({': '.join([f'first in row {row}'] * numbered + [value] * quoting)})"
        return ", ".join(parts)

    def notice(self, where: str, advice: str = "") -> Notice:
        """Return the counts as a notice about the column `where`, followed by the advice."""
        return Notice(*(f"{where}: {self.describe(quoting=quoting)}.{advice}" for quoting in (True, False)))


def _quoted(cell: pa.Scalar) -> str:
    try:
        return quote(cell.as_py())
    except (ValueError, OverflowError):  # Python has no such value.
        return quote(f"a {cell.type}")
