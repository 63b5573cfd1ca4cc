"""Which rows below the header are data, and an account of those that aren't or that look wrong."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, repeat
from typing import Any

from colonnade.errors import DataError
from colonnade.tables.options import ReadOptions
from colonnade.tables.read.cell_kinds import Cells, ColumnKinds, filled, kind
from colonnade.tables.read.footnotes import Footnotes
from colonnade.tables.read.layout import TableShape

_LINES_NAMED = 10
_ROWS_HELD = 100
_FAULTS = {
    "short": ("too few cells", "the rest are read as missing", "Add the missing delimiters"),
    "long": ("too many cells", "the extra ones are empty", "Put quotes around cells that hold the delimiter"),
    "quote": ("a quote that is never closed", "it is read as text", "Close it or set --quote none"),
    "stray": ("a value in a column that has no name", "the value is left out", "Name the column"),
}
_REMARKS = {
    "blank": "skipped {count} blank {unit}{s} ({where}).",
    "empty": "skipped {count} empty row{s} ({where}).",
    "kept": "kept {count} empty row{s} with every value missing ({where}). --empty_rows skip skips them.",
    "title": "skipped {count} title row{s} between parts of the table ({where}).",
    "footnote": "skipped {count} footnote{s} below the table ({where}).",
    "header": "skipped {count} repeat{s} of the header ({where}).",
}


class Tally:
    """Counts the irregular rows that one pass meets, with the first few places of each kind.

    Args:
        name: What messages call the table.
        unit: What a place is called, "line" or "row".
        strict: Whether a faulty row is an error.
    """

    def __init__(self, name: str, unit: str, strict: bool) -> None:
        self._name, self._unit, self._strict = name, unit, strict
        self.counts: Counter[str] = Counter()
        self._lines: dict[str, list[int]] = {}

    def add(self, event: str, line: int, count: int = 1, shifted: bool = False) -> None:
        """Count an event on `count` lines from `line` on, or raise a DataError for a fault under `strict`.

        A `shifted` row is counted but gets no notice, since whoever uses the rows says what became of it.
        """
        if self._strict and event in _FAULTS:
            fault, _, fix = _FAULTS[event]
            raise DataError(
                f"{self._name}, {self._unit} {line}, has {fault}. {fix}, or run without --strict."
            )
        self.counts["shifted" if shifted else event] += count
        if shifted:
            return
        lines = self._lines.setdefault(event, [])
        lines += range(line, line + min(count, _LINES_NAMED - len(lines)))

    def notices(self) -> list[str]:
        """Return one notice for each kind of event."""
        found = []
        for event, lines in self._lines.items():
            count = self.counts[event]
            plural = "s" * (count > 1)
            more = f" and {count - len(lines):,} more" if count > len(lines) else ""
            where = f"{self._unit}{plural} {', '.join(map(str, lines))}{more}"
            if event in _FAULTS:
                fault, effect, fix = _FAULTS[event]
                text = f"{count:,} row{plural} with {fault} ({where}): {effect}. {fix}."
            else:
                text = _REMARKS[event].format(count=f"{count:,}", s=plural, unit=self._unit, where=where)
            found.append(f"{self._name}: {text}")
        return found


def layout_notices(name: str, layout: TableShape, options: ReadOptions) -> list[str]:
    """Return notices of what was guessed at the top of a table: titles, lower header rows, or no header."""
    found = []
    if count := len(layout.titles):
        found.append(
            f"{name}: skipped {count} title row{'s' * (count > 1)} at the top. --skip_rows overrules this."
        )
    if (count := len(layout.lower_rows)) and options.header_rows is None:
        found.append(
            f"{name}: {count} row{'s' * (count > 1)} below the names, such as units or a survey's questions, "
            f"{'are' if count > 1 else 'is'} part of the header and not data. --header_rows overrules this."
        )
    if layout.header is None and layout.width and options.header is None:
        found.append(
            f"{name}: the first row looks like data, so the columns are named column_1, column_2 and so on. "
            "--header overrules this."
        )
    return found


@dataclass
class _Held:
    event: str  # "blank", "empty", "title" or "footnote"
    line: int
    row: Sequence[Any]
    count: int = 1


class RowFilter:
    """Passes data rows on in order. Empty rows, likely titles and footnotes wait for what follows them."""

    def __init__(
        self, layout: TableShape, options: ReadOptions, tally: Tally, columns: int, kinds: ColumnKinds
    ) -> None:
        self._tally, self._empty_rows, self._single = tally, options.empty_rows, columns == 1
        # In a single column, a value may well equal the name.
        self._header = _bare(layout.header) if layout.header and columns > 1 else None
        self._probe = next((at for at, name in enumerate(self._header or ()) if name), 0)
        self._titles = len(layout.titles)
        self._title_cells = min(max(map(filled, layout.titles), default=1), columns - 1)
        self._width = layout.width
        self._held: list[_Held] = []
        self._lower_rows = [_bare(cells) for cells in layout.lower_rows]
        self._after_header = False
        self._footnotes = Footnotes(kinds, columns)

    @property
    def watchful(self) -> bool:
        """Whether a row of full width could turn out to be a title."""
        return bool(self._titles or self._held)

    def lets_pass(self, last_rows: Iterable[Cells]) -> bool:
        """Return whether a stretch of regular rows is all data, given its rows from the last one back."""
        if self._after_header or self._in_footnotes():
            return False
        for number, cells in enumerate(islice(last_rows, 2 * _ROWS_HELD)):
            if (not number and self.watchful and self.may_be_title(cells)) or self._footnotes.starts(
                cells, True
            ):
                return False
            if not self._footnotes.continues(cells):
                break
        return True

    def may_be_title(self, cells: Cells) -> bool:
        """Return whether the row is sparse text that would be a title, if a repeated header followed it."""
        if self._header is None or not (self.watchful or len(cells) != self._width):
            return False
        return filled(cells) <= self._title_cells and kind(next(filter(str.strip, cells), "")) == "text"

    def feed(self, line: int, cells: Cells, row: Sequence[Any]) -> Iterator[tuple[int, Sequence[Any]]]:
        """Take the next row, and yield the rows that are now known to be data, each with its line.

        `cells` is the text of `row`.
        """
        if not any(map(str.strip, cells)) and not (self._single and cells):
            event = "blank" if len(cells) < 2 and not self._single else "empty"
            last = self._held[-1] if self._held else None
            if last and last.event == event and last.line + last.count == line and last.row == row:
                last.count += 1
            else:
                self._held.append(_Held(event, line, row))
        elif self._is_header(cells):
            yield from self._end_part()
            self._tally.add("header", line)
            self._after_header = bool(self._lower_rows)
        elif self._after_header and _bare(cells) in self._lower_rows:
            self._tally.add("header", line)
        else:
            self._after_header = False
            if self._is_footnote(cells):
                self._held.append(_Held("footnote", line, row))
            elif self.may_be_title(cells):
                self._held.append(_Held("title", line, row))
            else:
                if self._held:
                    yield from self.release()
                yield line, row
        if len(self._held) > 2 * _ROWS_HELD:
            yield from self.release(len(self._held) - _ROWS_HELD)

    def release(self, count: int | None = None) -> Iterator[tuple[int, Sequence[Any]]]:
        """Yield the rows that were waiting, or the first `count` entries of them, now that data follows."""
        released = self._held[:count]
        del self._held[:count]
        for held in released:
            if held.event == "blank" or (held.event == "empty" and self._empty_rows == "skip"):
                self._tally.add(held.event, held.line, held.count)
                continue
            if held.event == "empty":
                self._tally.add("kept", held.line, held.count)
            yield from enumerate(repeat(held.row, held.count), held.line)

    def finish(self, lone_row_is_data: bool) -> Iterator[tuple[int, Sequence[Any]]]:
        """Yield the waiting rows that are data at the end of the table, and count the rest as skipped.

        A run of empty rows there is a spreadsheet's padding. With `lone_row_is_data`, a single one is kept.
        """
        yield from self.release(
            max((at + 1 for at, held in enumerate(self._held) if held.event == "title"), default=0)
        )
        notes = [at for at, held in enumerate(self._held) if held.event == "footnote"]
        empty = sum(held.count for held in self._held if held.event == "empty")
        if self._empty_rows == "keep" or (empty == 1 and lone_row_is_data and not self._single and not notes):
            yield from self.release(notes[0] if notes else None)
        self._skip_held()

    def _in_footnotes(self) -> bool:
        last = next((held for held in reversed(self._held) if held.event in ("title", "footnote")), None)
        return last is not None and last.event == "footnote"

    def _is_footnote(self, cells: Cells) -> bool:
        if not self._held:
            return self._footnotes.starts(cells, after_gap=False)
        if self._in_footnotes() and self._footnotes.continues(cells):
            return True
        return self._footnotes.starts(cells, after_gap=self._held[-1].event in ("blank", "empty"))

    def _is_header(self, cells: Cells) -> bool:
        header, at = self._header, self._probe
        return header is not None and at < len(cells) and header[at] in cells[at] and _bare(cells) == header

    def _end_part(self) -> Iterator[tuple[int, Sequence[Any]]]:
        """Skip the titles above a repeated header: those after an empty row, or as many as on top."""
        gap = next((at for at, held in enumerate(self._held) if held.event != "title"), len(self._held))
        after = sum(held.event in ("title", "footnote") for held in self._held[gap:])
        data = gap if after else max(gap - self._titles, 0)
        # A row of another width right above a header is no part of the table.
        while data and len(self._held[data - 1].row) != self._width:
            data -= 1
        yield from self.release(data)
        for held in self._held:
            held.event = "title" if held.event == "footnote" else held.event
        self._skip_held()

    def _skip_held(self) -> None:
        for held in self._held:
            self._tally.add(held.event, held.line, held.count)
        self._held = []


def _bare(cells: Cells) -> Cells:
    names = [cell.strip().lstrip("\ufeff") for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names
