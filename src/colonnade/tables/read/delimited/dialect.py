"""Finding a file's delimiter and quote from its first lines."""

import re
from collections.abc import Sequence
from itertools import islice

from colonnade.tables.names import fold
from colonnade.tables.options import DELIMITERS, ReadOptions
from colonnade.tables.read.cell_kinds import Cells, filled, kind
from colonnade.tables.read.delimited import spaces
from colonnade.tables.read.delimited.records import Splitter
from colonnade.tables.read.layout import evidence, matches, usual_width

# Stands in for the delimiter of a file of one column, whose commas are text.
NO_DELIMITER = "\x1f"
SEP_LINE = re.compile(r'"?sep=([^\w\r\n])"?[,;\t|]*(?:\r\n?|\n)', re.IGNORECASE | re.ASCII)
_OTHER_MARKS = re.compile(r'[,;\t|"]')
_ROWS = 100
_COMMA_NUMBER = re.compile(r"(?<!\S)[-+($€£]*\d[\d.]*(,\d+|(,\d{3})+(\.\d+)?)[%)]?(?!\S)")
_SPACED_NUMBERS = re.compile(r"\d {2,}[-+]?\d")


def find_splitter(text: str, options: ReadOptions, expected: Sequence[str], named_csv: bool) -> Splitter:
    """Return the splitter for a file that begins with this text, with its delimiter and quote.

    `expected` are the columns that the caller will ask for. `named_csv` says that the file's extension is
    .csv, which speaks against columns parted by spaces.
    """
    quote = options.quote if options.quote is not None else _quote(text, options.delimiter)
    if options.delimiter == " ":
        return spaces.splitter_for(text, quote)
    if options.delimiter:
        return Splitter(options.delimiter, quote)
    wanted = {fold(name) for name in expected}
    marked = _by_mark(text, quote, wanted)
    if _may_be_spaced(text, marked, wanted):
        spaced = spaces.splitter_for(text, quote)
        if spaces.is_table(text, spaced, wanted, named_csv):
            return spaced
    return marked


def _may_be_spaced(text: str, marked: Splitter, wanted: set[str]) -> bool:
    """Whether the delimiter that was found leaves room for columns that are parted by spaces."""
    if marked.delimiter == NO_DELIMITER:
        return " " in text
    if marked.delimiter not in ",\t":
        return False
    lines, rows = text[:8192].splitlines(), _rows(text, marked)
    width = usual_width(rows)
    if marked.delimiter == "\t":
        # Tabs that line columns up come in runs, or side by side with runs of spaces.
        longer = [cells for cells in rows if any(cells[width:])]
        if longer and all(filled(cells) == width for cells in rows):
            return True
        if sum(bool(_SPACED_NUMBERS.search(line)) for line in lines) > len(lines) / 2:
            return not any(matches(cells, wanted) for cells in rows[:10])
    elif " " in text and not any("," in _COMMA_NUMBER.sub("", line) for line in lines[:-1] or lines):
        return True
    return 2 * sum(len(cells) > 1 for cells in rows) < len(rows)


def _by_mark(text: str, quote: str, wanted: set[str]) -> Splitter:
    trials = {mark: _rows(text, Splitter(mark, quote)) for mark in DELIMITERS.values() if mark in text}
    trials = {mark: rows for mark, rows in trials.items() if mark != quote and usual_width(rows) > 1}
    if not trials:
        return Splitter(NO_DELIMITER, quote)

    def merit(mark: str) -> tuple[int, float]:
        named = max(matches(cells, wanted) for cells in islice((row for row in trials[mark] if row[1:]), 10))
        # Tabs are rare inside cells.
        return named, _regularity(trials[mark]) * (1.2 if mark == "\t" else 1)

    best = max(trials, key=merit) if len(trials) > 1 else next(iter(trials))
    return Splitter(NO_DELIMITER if _is_one_column(trials[best], best, wanted) else best, quote)


def _quote(text: str, delimiter: str | None) -> str:
    """Return the quote. It is single only if those enclose whole cells, and double quotes enclose none."""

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
        re.fullmatch(r"\D{0,2}[\d.\s]+(,\d+|(,\d{3})+(\.\d+)?)\D{0,2}", ",".join(cells)) for cells in split
    )
    return prose or (mark == "," and amounts) or len(split) == 1
