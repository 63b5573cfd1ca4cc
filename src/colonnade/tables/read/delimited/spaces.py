"""Tables whose cells are parted by spaces: one, several, or as many as line the columns up."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise

import numpy as np

from colonnade.tables.read.cell_kinds import Cells, ColumnKinds, filled, kind
from colonnade.tables.read.delimited.records import LINE_END, Record, Review, Splitter
from colonnade.tables.read.layout import evidence, matches, usual_width

_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n)|([^\r\n]+)")
_RULE = re.compile(r"[ \t+]*[-=]{3,}[-=+ \t]*")
_MOMENT = re.compile(r"\d+[-/.]\w+[-/.]\d+ \d+:[\d:.+Z-]+")
_COMMENT = ("# ", "% ")
_ROWS = 100
_MOST_TITLES = 4
_WIDEST_LINE = 4000

Span = tuple[int, int]  # where a column starts and stops in a line


class SpaceSplitter(Splitter):
    """Splits lines at runs of spaces or tabs. With `spans`, a cell's place in the line tells its column."""

    def __init__(self, quote: str, spans: list[Span] | None = None) -> None:
        super().__init__(" ", quote)
        self.spans = spans or []
        self._stops = [stop for _, stop in self.spans]
        mark = re.escape(quote)
        quoted = rf"{mark}((?:\\{mark}|{mark}{mark}|[^{mark}])*){mark}(?![^ \t])|" if quote else "((?!))|"
        self._word = re.compile(quoted + r"[^ \t]+")

    def split(
        self, text: str, line: int = 1, final: bool = True, review: Review | None = None
    ) -> Iterator[Record]:
        """Yield a record for each line. No cell spans lines here, so there is nothing to review."""
        for number, match in enumerate(_LINE.finditer(text), line):
            yield Record(number, self._cells(match[1] or match[2] or ""), match.end(), False)

    def regular_end(self, block: bytes) -> int:
        return 0  # Arrow knows no runs of delimiters.

    def _cells(self, line: str) -> Cells:
        if _RULE.fullmatch(line):
            return []
        if line.startswith(_COMMENT):
            return [line]
        if self.spans and (placed := self._by_place(line)):
            return placed
        if not self.quote or self.quote not in line:
            return [word for word in line.replace("\t", " ").split(" ") if word]
        return [self._unquoted(word) for word in self._word.finditer(line)]

    def _by_place(self, line: str) -> Cells | None:
        """The cells under each column, or None where the line's words straddle the columns."""
        cells, last, last_end = [""] * len(self.spans), -1, -2
        for word in self._word.finditer(line):
            start, end = word.span()
            at = bisect_right(self._stops, start)
            if at == len(cells) or end <= self.spans[at][0]:
                if start > last_end + 1:
                    return None
                at = last  # Text that is longer than any in the first lines runs on into the gap.
            if at + 1 < len(cells) and end > self.spans[at + 1][0]:
                return None
            cells[at] = cells[at] + line[last_end:end] if at == last else self._unquoted(word)
            last, last_end = at, end
        return cells if last >= 0 else None

    def _unquoted(self, word: re.Match[str]) -> str:
        if word[1] is None:
            return word[0]
        return word[1].replace("\\" + self.quote, self.quote).replace(2 * self.quote, self.quote)


def splitter_for(text: str, quote: str) -> Splitter:
    """Return the best way to part these lines by spaces."""
    runs, single = SpaceSplitter(quote), Splitter(" ", quote)
    lines = _table_lines(text)
    body = "\n".join(lines[min(_MOST_TITLES, len(lines) // 3) :][:_ROWS])
    by_runs, by_single = _rows(body, runs), _rows(body, single)
    # One space between cells lets an empty cell be told, and lets Arrow read the file.
    if (
        _share(by_single) >= _share(by_runs)
        and usual_width(by_single) in map(len, _rows(text, runs))
        and not any(mark in text for mark in ("\t", f"\\{quote}"))
        and not any(line.startswith(_COMMENT) for line in text.splitlines())
        and not text.lstrip("\r\n").startswith(" ")
    ):
        return single
    spans = _find_spans(lines)
    if len(spans) < 2:
        return runs
    aligned = SpaceSplitter(quote, spans)
    # Where cells only happen to line up, several of them land in one column.
    crowded = "  " not in body or any(
        "  " in cell or (" " in cell and all(kind(word) == "number" for word in cell.split()))
        for cells in _rows(body, aligned)
        for cell in cells
    )
    return runs if crowded and _share(by_runs) > 0.9 else aligned


def is_table(text: str, splitter: Splitter, wanted: set[str], named_csv: bool) -> bool:
    """Return whether spaces part columns, and not just the words or numbers within one column's cells."""
    rows = [cells for cells in _rows(text, splitter) if not cells[0].startswith(_COMMENT)]
    width, lines = usual_width(rows), _table_lines(text)
    full = [cells for cells in rows if len(cells) == width]
    if width < 2 or matches(text.lstrip().splitlines()[:1] + lines[:1], wanted):
        return False
    if width == 2 and all(map(_MOMENT.fullmatch, lines[1:] or lines)):
        return False
    # Of several expected names, one alone may be a word in a sentence.
    named = max(matches(cells, wanted) if len(cells) >= max(width - 1, 2) else 0 for cells in rows[:10])
    if named >= (2 if len(wanted) > 1 else 1):
        return 2 * len(full) >= len(rows) - 1
    if len(full) < 0.8 * (len(rows) - _MOST_TITLES) or 2 * len(full) < len(rows):
        return False
    if splitter.quote and all(line.startswith(splitter.quote) for line in lines):
        return True  # as R writes
    # Sentences don't all have as many words as their column's name.
    if width > 2 and len(full) == len(rows) > 10:
        return True
    kinds = ColumnKinds(full[1:] or full, width)
    typed = sum(kinds[at].is_typed for at in range(min(width, 64)))
    headed = evidence(full[0], full[1:])[0] > 0
    first = lines[0].split()
    if not headed and (len(first) == 1 or (first == rows[0] != full[0] and len(first) != width - 1)):
        return False  # One name stands above lists of numbers.
    if isinstance(splitter, SpaceSplitter) and any(b[0] - a[1] > 1 for a, b in pairwise(splitter.spans)):
        return len(full) > 2 and 2 * sum(filled(cells) > 1 for cells in full) > len(full)
    if len(rows[0]) == width - 1 and not headed:
        # A header that is one short needs row names below it.
        names = [cells[0] for cells in full]
        return typed > 1 and (not kinds[0].is_typed or names == [str(at + 1) for at in range(len(names))])
    return typed > 1 or (headed and not (named_csv and width == 2))


def _rows(text: str, splitter: Splitter) -> list[Cells]:
    return [record.cells for record in islice(splitter.split(text), _ROWS) if any(record.cells)]


def _share(rows: list[Cells]) -> float:
    """The share of the rows that have the commonest width."""
    return max(Counter(map(len, rows)).values()) / len(rows) if rows else 0


def _table_lines(text: str) -> list[str]:
    """The longest stretch of lines with no blank one among them, less comments and rules."""
    stretches: list[list[str]] = [[]]
    for line in LINE_END.split(text):
        if not line.strip():
            stretches.append([])
        elif not line.startswith(_COMMENT) and not _RULE.fullmatch(line):
            stretches[-1].append(line.rstrip())
    return max(stretches, key=len)


def _find_spans(lines: list[str]) -> list[Span]:
    """The columns of aligned lines. Titles and footnotes, which would fill the gaps, are left out."""
    if len(lines) < 2 or max(map(len, lines)) > _WIDEST_LINE or any("\t" in line for line in lines):
        return []
    size = max(map(len, lines))
    ink = np.frombuffer("".join(line.ljust(size) for line in lines).encode("utf-32-le"), np.uint32) != ord(
        " "
    )
    ink = ink.reshape(len(lines), size)
    margin = min(_MOST_TITLES, (len(lines) - 2) // 3)
    first, last = margin, len(lines) - margin

    def columns(start: int, stop: int) -> list[Span]:
        edges = np.flatnonzero(np.diff(ink[start:stop].any(axis=0), prepend=False, append=False)).tolist()
        return list(zip(edges[0::2], edges[1::2], strict=True))

    def keeps_gaps(line: int) -> bool:
        """Whether the line leaves open every gap of more than one space."""
        gaps = [(a[1], b[0]) for a, b in pairwise(columns(first, last)) if b[0] - a[1] > 1]
        return not any(ink[line, start:stop].all() for start, stop in gaps) and len(lines[line].split()) > 1

    while first and keeps_gaps(first - 1):
        first -= 1
    while last < len(lines) and keeps_gaps(last):
        last += 1
    return _join_words(columns(first, last), lines[first:last][:_ROWS])


def _join_words(spans: list[Span], lines: list[str]) -> list[Span]:
    """The spans, less the gaps of one space that only part the words of a name or of a cell."""
    grid = [[line[start:stop].strip() for start, stop in spans] for line in lines]
    top, kinds = grid[0], ColumnKinds(grid[1:], len(spans))
    differ, same = evidence(top, grid[1:])
    headed = differ > same or not same
    roomy = any(b[0] - a[1] > 1 for a, b in pairwise(spans))

    def is_one(left: int, right: int) -> bool:
        pair = kinds[left], kinds[right]
        if headed and not all(any(cells[at] for cells in grid[1:]) for at in (left, right)):
            return True  # a name of two words
        if headed and not (top[left] and top[right]):
            # A data frame's index has no name, and is a column all the same.
            return left > 0 or bool(top[left]) or not any(column.is_typed for column in pair)
        return (
            roomy
            and not any(column.is_typed for column in pair)
            and (not headed or not all(cells[left] and cells[right] for cells in grid))
        )

    joined = spans[:1]
    for at in range(1, len(spans)):
        if spans[at][0] - spans[at - 1][1] == 1 and is_one(at - 1, at):
            joined[-1] = joined[-1][0], spans[at][1]
        else:
            joined.append(spans[at])
    return joined
