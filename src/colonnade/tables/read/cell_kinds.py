"""Roughly what cells hold, as evidence of which rows are data and whether their cells are in place."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice

Cells = list[str]
_ROWS_SAMPLED = 200
_MOST_MOVED = 8
_MISSING = frozenset(("", "?", "-", "na", "n/a", "nan", "null", "none", "#n/a"))
_KINDS = re.compile(
    r"(?P<date>\d{1,4}([-/.])\w{1,3}\2\d{2,4}([ t].*)?|\d{4}-\d\d|\d{1,2}:\d\d.*)"
    r"|(?P<number>[(+\-−$€£¥ ]*(\.?\d[\d.,'’\s]*(e[+-]?\d+)?|inf)\s?[%$€£)]?)"
    r"|(?P<flag>true|false)"
)


def kind(cell: str) -> str | None:
    """Return roughly what a cell holds: "number", "date", "flag", "text", or None for nothing."""
    cell = cell[:64].strip().lower()
    if cell in _MISSING:
        return None
    match = _KINDS.fullmatch(cell)
    return match.lastgroup if match else "text"


def filled(cells: Sequence[str]) -> int:
    """Return the number of cells that are not blank."""
    return sum(map(bool, map(str.strip, cells)))


@dataclass(frozen=True)
class ColumnSample:
    """What a sample of one column holds."""

    cells: list[str]  # those that aren't missing
    kind: str | None  # that of most cells; "empty" where there are none, and None where they are mixed
    kinds: frozenset[str | None]
    bounds: tuple[float, float] | None  # generous ones, for a column of plain numbers

    @property
    def is_typed(self) -> bool:
        """Whether most cells are numbers, dates or flags, so that text would stand out."""
        return self.kind in ("number", "date", "flag")

    def rejects(self, cell: str) -> bool:
        """Return whether the cell is plainly unlike the others."""
        own = kind(cell)
        if own is None or self.kind is None:
            return False
        if own != self.kind:
            return self.is_typed or own not in self.kinds
        number = _number(cell) if self.bounds else None
        return (
            number is not None and self.bounds is not None and not self.bounds[0] <= number <= self.bounds[1]
        )


class ColumnKinds:
    """A `ColumnSample` for each position, from a table's first rows. Each is made when it is asked for."""

    def __init__(self, rows: Sequence[Cells], width: int) -> None:
        self.width = width
        self.rows = list(
            islice((cells for cells in rows if len(cells) == width and any(cells)), _ROWS_SAMPLED)
        )
        self._columns: dict[int, ColumnSample] = {}

    def __getitem__(self, position: int) -> ColumnSample:
        if position not in self._columns:
            self._columns[position] = _describe(
                [cells[position] for cells in self.rows if position < self.width]
            )
        return self._columns[position]

    @cached_property
    def is_padded(self) -> bool:
        """Whether the file's writer puts a space after the delimiter."""
        return 2 * sum(any(cell.startswith(" ") for cell in cells[1:]) for cells in self.rows) > len(
            self.rows
        )

    def fits_better_moved(self, cells: Sequence[str]) -> bool:
        """Return whether a ragged row suits the columns better with its later cells moved left or right."""
        if not self.rows:
            return False
        in_place = [self[at].rejects(cell) for at, cell in enumerate(cells[: self.width])]
        if not any(in_place):
            return False
        before = [0, *accumulate(in_place)]
        # A short row has lost cells, and a long one has had a cell split. One of full width may be either.
        spare = self.width - len(cells)
        steps = (
            range(1, min(spare, _MOST_MOVED) + 1)
            if spare > 0
            else range(-1, max(spare, -_MOST_MOVED) - 2, -1)
        )
        for step in steps:
            after = 0
            for at in range(min(len(cells), self.width - step) - 1, max(-step, 0) - 1, -1):
                after += self[at + step].rejects(cells[at])
                if before[min(at, at + step)] + after < before[-1] and any(map(str.strip, cells[at:])):
                    return True
        return False


def _describe(written: list[str]) -> ColumnSample:
    found = [(cell, own) for cell in written if (own := kind(cell))]
    cells, counts = [cell for cell, _ in found], Counter(own for _, own in found)
    if not found:
        return ColumnSample([], "empty" if len(written) > 2 else None, frozenset(), None)
    usual, count = counts.most_common(1)[0]
    numbers = [number for cell in cells if (number := _number(cell)) is not None] if usual == "number" else []
    bounds = None
    if len(numbers) >= 5 and (reach := 10 * (max(numbers) - min(numbers))):
        bounds = min(numbers) - reach, max(numbers) + reach
    return ColumnSample(cells, usual if count > 0.6 * len(found) else None, frozenset(counts), bounds)


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None
