"""Finding a file's delimiter and quote from its first lines."""

import re
from collections.abc import Sequence
from itertools import islice

from colonnade.data.delimited.records import Splitter
from colonnade.data.layout import Cells, evidence, filled, kind, matches, usual_width
from colonnade.data.names import fold
from colonnade.data.options import DELIMITERS, ReadOptions

# Stands in for the delimiter of a file of one column, whose commas are text.
NO_DELIMITER = "\x1f"
SEP_LINE = re.compile(r'"?sep=([^\w\r\n])"?[,;\t|]*(?:\r\n?|\n)', re.IGNORECASE | re.ASCII)
_OTHER_MARKS = re.compile(r'[,;\t|"]')
_ROWS = 100


def find_splitter(text: str, options: ReadOptions, expected: Sequence[str], hint: str | None) -> Splitter:
    """`hint` is the delimiter that the file's extension suggests."""
    quote = options.quote if options.quote is not None else _quote(text, options.delimiter)
    if options.delimiter:
        return Splitter(options.delimiter, quote)
    wanted = {fold(name) for name in expected}
    trials = {mark: _rows(text, Splitter(mark, quote)) for mark in DELIMITERS.values() if mark in text}
    trials = {mark: rows for mark, rows in trials.items() if mark != quote and usual_width(rows) > 1}
    if not trials:
        return Splitter(NO_DELIMITER, quote)

    def merit(mark: str) -> tuple[int, float]:
        named = max(matches(cells, wanted) for cells in islice((row for row in trials[mark] if row[1:]), 10))
        # Tabs are rare inside cells.
        return named, _regularity(trials[mark]) * (1.2 if mark in ("\t", hint) else 1)

    best = max(trials, key=merit) if len(trials) > 1 else next(iter(trials))
    return Splitter(NO_DELIMITER if _is_one_column(trials[best], best, wanted) else best, quote)


def _quote(text: str, delimiter: str | None) -> str:
    """Single quotes only where they enclose whole cells, and double quotes enclose none."""

    def cells(quote: str) -> int:
        pattern = rf"(?:^|[,;\t|\r]){quote}[^{quote}]*{quote}(?=[,;\t|\r]|$)"
        return len(re.findall(pattern, text[:8192], re.MULTILINE))

    singles = cells("'") if delimiter != "'" else 0
    return "'" if singles > 1 and singles >= text.count("\n", 0, 8192) / 2 and not cells('"') else '"'


def _rows(text: str, splitter: Splitter) -> list[Cells]:
    return [record.cells for record in islice(splitter.split(text), _ROWS) if record.cells]


def _regularity(rows: list[Cells]) -> float:
    """High when the rows are of one width and their cells hold no other delimiter."""
    width = usual_width(rows)
    full = [cells for cells in rows if len(cells) == width]
    cells = [cell for row in full[:30] for cell in row[:30]]
    mixed = sum(1 for cell in cells if _OTHER_MARKS.search(cell) and kind(cell) != "number")
    return len(full) / len(rows) * (1 - 0.5 * mixed / len(cells))


def _is_one_column(rows: list[Cells], mark: str, wanted: set[str]) -> bool:
    """Whether the first line is the name of a column whose cells hold the mark, rather than a title."""
    first = next(at for at, cells in enumerate(rows) if len(cells) > 1)
    if not first:
        return False
    top, table = rows[first], rows[first:]
    split = [cells for cells in table if len(cells) > 1]
    if any(matches(cells, wanted) for cells in split[:10]) and len(split) > len(table) / 2:
        return False
    if matches(rows[0], wanted):
        return True
    if len(split) < 0.6 * len(table):
        return True
    if evidence(top, table[1:])[0] or not filled(top):
        return False
    prose = sum(cells[1].startswith(" ") for cells in split) > len(split) / 2
    amounts = all(
        re.fullmatch(r"\D{0,2}[\d.]+(,\d+|(,\d{3})+(\.\d+)?)\D{0,2}", ",".join(cells)) for cells in split
    )
    return prose or (mark == "," and amounts) or len(split) == 1
