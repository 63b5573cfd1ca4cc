"""Where a table starts in a grid of text cells, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from colonnade.errors import DataError
from colonnade.tables.names import fold, trim, unique
from colonnade.tables.options import ReadOptions
from colonnade.tables.read import header_rows
from colonnade.tables.read.cell_kinds import Cells, filled, kind

_ROWS_SEARCHED = 100
_COLUMNS_JUDGED = 64


@dataclass(frozen=True)
class TableShape:
    """Where a table's titles, header and data lie among the first records of a file or sheet."""

    start: int  # index of the first record that is data
    header: Cells | None  # the header's main row, as written
    titles: list[Cells]
    width: int  # cells in a data row
    lower_rows: list[Cells] = field(default_factory=list)  # the rest of the header, such as units
    joined: dict[int, str] = field(default_factory=dict)  # by position, the names made from several rows


@dataclass(frozen=True)
class NamedColumns:
    """The names that a table's columns get, and the position of each in a record."""

    positions: dict[str, int]
    renamed: dict[str, str]  # our name: the name as written
    left_out: list[int]  # positions of the columns with no name and no value


def usual_width(records: Sequence[Cells]) -> int:
    """Return the commonest number of cells, not counting the single cells of titles."""
    counts = Counter(len(cells) for cells in records if len(cells) > 1)
    return counts.most_common(1)[0][0] if counts else 1


def matches(cells: Cells, wanted: Collection[str]) -> int:
    """Return how many of the `wanted` names, which are folded, are among a row's first cells."""
    return len({fold(cell) for cell in cells[:1000] if len(cell) < 500}.intersection(wanted)) if wanted else 0


def evidence(cells: Cells, body: Sequence[Cells]) -> tuple[int, int]:
    """Return how many of a row's cells differ in kind from the numbers or dates below, and how many don't.

    Cells that differ are evidence that the row is a header.
    """
    differ = same = 0
    for position, cell in enumerate(cells[:_COLUMNS_JUDGED]):
        if own := kind(cell):
            below = Counter(kind(row[position]) for row in body[:30] if position < len(row) and row != cells)
            del below[None]
            for usual, count in below.most_common(1):
                if usual != "text" and count > 0.6 * below.total():
                    differ, same = differ + (own != usual), same + (own == usual)
    return differ, same


def find_layout(
    records: Sequence[Cells], options: ReadOptions, expected: Sequence[str], name: str, from_r: bool = False
) -> TableShape:
    """Return where the table lies in the first records of a file or sheet.

    Args:
        records: Their cells, as text.
        options: The reading settings, which overrule what is detected.
        expected: The columns that the caller will ask for, which are evidence of where the header is.
        name: What messages call the table.
        from_r: Whether the file is quoted or parted in the way of R's `write.table`.
    """
    places = [place for place, cells in enumerate(records[: 4 * _ROWS_SEARCHED]) if filled(cells)]
    if not places:
        return TableShape(len(records), None, [], 0)
    rows = [records[place] for place in places]
    gaps = [after - before > 1 for before, after in pairwise([-1, *places])]  # an empty row lies above
    width, wanted = usual_width(rows), {fold(name) for name in expected}
    first = 0 if options.skip_rows is not None else _first_row(rows, gaps, width, wanted)
    if options.skip_rows is None:
        first = _survey_header(rows, first, wanted)
    named = True if options.header_rows else options.header
    if named is None:
        named = _is_header(rows[first], rows[first + 1 :], wanted)
    if not named:
        if options.skip_rows is None:
            first = next((at for at, cells in enumerate(rows) if not _is_caption(cells, width)), 0)
        return TableShape(places[first], None, rows[:first], width)
    header, body = rows[first], rows[first + 1 :]
    if _lacks_row_names(header, body, from_r):
        header = ["", *header]
    elif len(body) > 2 and all(filled(cells[len(header) :]) for cells in body):
        raise DataError(
            f"{name}: the header has {len(header)} cell{'s' * (len(header) > 1)}, but the rows below it have "
            f"{len(body[0])}. Name every column, or put quotes around cells that hold the delimiter. "
            "--no_header with --skip_rows reads the columns by position."
        )
    count = options.header_rows - 1 if options.header_rows else header_rows.count_lower(header, body, name)
    lower, body = body[:count], body[count:]
    above = rows[first - 1] if first and not gaps[first] and not _is_note(rows[first - 1]) else []
    joined = header_rows.join_names(above, header, lower)
    # A model or a config may know a column by the name that the main row alone gives it.
    alone = unique(trim(header + [""] * (max(joined, default=0) + 1 - len(header)))) if joined else []
    joined = {at: new for at, new in joined.items() if fold(new) in wanted or fold(alone[at]) not in wanted}
    width = _data_width(header, body)
    return TableShape(places[first + len(lower)] + 1, header, rows[:first], width, lower, joined)


def name_columns(layout: TableShape, used: Sequence[bool]) -> NamedColumns:
    """Name the columns, leaving out those with neither a name nor a value.

    `used` says for each position whether any row has a value there.
    """
    header = layout.header
    if header is None:
        # Position is all that identifies a column, so an empty one between others keeps its number.
        inner = [position for position, has_value in enumerate(used) if has_value]
        written = dict.fromkeys(range(inner[0], inner[-1] + 1) if inner else (), "")
    else:
        padded = header + [""] * (len(used) - len(header))
        written = {
            at: padded[at]
            for at, has_value in enumerate(used)
            if has_value or padded[at].strip() or (layout.lower_rows and at in layout.joined)
        }
    names = unique(trim(list(written.values())))
    if layout.joined:
        names = unique([layout.joined.get(at, name) for at, name in zip(written, names, strict=True)])
    renamed = {new: old for new, old in zip(names, written.values(), strict=True) if header and new != old}
    left_out = [position for position in range(len(used)) if position not in written]
    return NamedColumns(dict(zip(names, written, strict=True)), renamed, left_out)


def units_of(layout: TableShape, columns: NamedColumns) -> dict[str, str]:
    """Return, by column, the last cell that the header has below its name, which may be a unit."""
    return {
        name: row[at].strip("()[] ")
        for row in layout.lower_rows
        for name, at in columns.positions.items()
        if at < len(row) and row[at].strip()
    }


def describe(layout: TableShape, columns: NamedColumns) -> dict[str, Any]:
    """Return what was found of the header, the titles and the columns, for `Source.describe`."""
    return {
        "header": layout.header is not None,
        "header_rows": 0 if layout.header is None else 1 + len(layout.lower_rows),
        "titles": [" ".join(" ".join(cells).split())[:200] for cells in layout.titles],
        "renamed_columns": columns.renamed,
        "empty_columns": [position + 1 for position in columns.left_out],
    }


def _first_row(rows: list[Cells], gaps: list[bool], width: int, wanted: set[str]) -> int:
    """The likeliest header: one of the rows down to the first that fills the table."""
    full = [cells for cells in rows[:_ROWS_SEARCHED] if len(cells) == width]
    used = sum(any(map(str.strip, column)) for column in zip(*full, strict=True))
    searched = range(min(len(rows), _ROWS_SEARCHED))
    last = next(
        (
            at
            for at in searched
            if len(rows[at]) == width and filled(rows[at]) == used and not _is_note(rows[at])
        ),
        searched[-1],
    )

    def merit(at: int) -> tuple[int, ...]:
        cells, count = rows[at], filled(rows[at])
        differ, same = evidence(cells, rows[at + 1 :])
        # A data frame's index has no name.
        count += len(cells) == width and not cells[0] and used <= 2
        return (
            count > 1 or used == 1,
            matches(cells, wanted),
            count > used / 2 and (differ > same or not same or _is_series(cells, rows[at + 1 :])),
            differ if differ > same else 0,
            not _is_note(cells),
            len(cells) == width or count >= used,
            at == last or not gaps[at + 1],
        )

    best = max(range(last + 1), key=merit) if last else 0
    if wanted and not matches(rows[best], wanted):
        for at in searched[best + 1 : 30]:
            # One name alone could be a label in the data, so it needs other evidence.
            count = matches(rows[at], wanted)
            if count > 1 or (count and (gaps[at] or evidence(rows[at], rows[at + 1 :])[0])):
                return at
    return best


def _survey_header(rows: list[Cells], first: int, wanted: set[str]) -> int:
    """Return the row of a survey's header if one lies above `first`, and otherwise `first`.

    A survey's two header rows are both full of gaps, so another row may have been taken for them.
    """
    for at in range(min(first, len(rows) - 1)):
        if filled(rows[at]) > 1 and header_rows.is_survey(rows[at], rows[at + 1]):
            # A model may have been trained with the lower row as the header.
            return first if matches(rows[first], wanted) > max(matches(rows[at], wanted), 1) else at
    return first


def _is_note(cells: Cells) -> bool:
    return cells[0].startswith("# ") or cells[0].rstrip().endswith(":")


def _is_caption(cells: Cells, width: int) -> bool:
    """Whether a row above a table with no header is a title."""
    lone = filled(cells) == 1 and kind(cells[0]) == "text" and (width > 2 or len(cells) < width)
    return lone or cells[0].startswith("# ")


def _is_header(cells: Cells, body: list[Cells], wanted: set[str]) -> bool:
    if matches(cells, wanted):
        return True
    if len(wanted) > 1 and all(re.fullmatch(r"column_\d+", name) for name in wanted):
        return False
    differ, same = evidence(cells, body)
    if differ or same:
        return 3 * differ >= same or _is_series(cells, body)
    if not body:
        return any(kind(cell) == "text" for cell in cells)
    # All is text. Names don't turn up again as values; labels do.
    others = [row for row in body if row != cells or len(cells) == 1]
    judged = list(enumerate(cells[:_COLUMNS_JUDGED]))
    again = sum(sum(row[at : at + 1] == [cell] for row in others) > 1 for at, cell in judged if cell)
    return 2 * again <= len(judged)


def _is_series(cells: Cells, body: list[Cells]) -> bool:
    """Whether a row's numbers are names: years, or a data frame's 0, 1, 2."""
    found = {at: cell.strip() for at, cell in enumerate(cells[:_COLUMNS_JUDGED]) if kind(cell) == "number"}
    if len(found) < 2 or not all(cell.isdecimal() and len(cell) < 5 for cell in found.values()):
        return False
    numbers = [int(cell) for cell in found.values()]
    steps = {after - before for before, after in pairwise(numbers)}
    below = [row[at].strip() for row in body[:30] for at in found if at < len(row)]
    if all(1800 <= number <= 2200 for number in numbers):
        years = sum(bool(re.fullmatch(r"(18|19|20|21)\d\d", cell)) for cell in below)
        return (min(steps) > 0 or max(steps) < 0) and 2 * years <= len(below)
    whole = all(cell.isdecimal() for cell in below)
    return steps == {1} and numbers[0] <= 1 and len(numbers) >= (5 if whole else 2 + 2 * numbers[0])


def _lacks_row_names(header: Cells, body: list[Cells], from_r: bool) -> bool:
    """Return whether the header has no cell above a first column of row names, as R writes it.

    Row names are the rows' numbers unless they were set.
    """
    rows = [cells for cells in body if len(cells) == len(header) + 1]
    if not rows or len(rows) < 0.9 * len(body) or not any(cells[-1] for cells in rows):
        return False
    names = [cells[0] for cells in rows]
    if from_r:
        return len(set(names)) == len(names) and all(
            name.isdecimal() or kind(name) != "number" for name in names
        )
    return len(rows) > 2 and names == [str(number) for number in range(1, len(rows) + 1)]


def _data_width(header: Cells, body: list[Cells]) -> int:
    """The header's width, unless it and the rows differ only by a delimiter at the end of the line."""
    width = usual_width(body) if body else len(header)
    if width <= len(header):
        return len(header) if filled(header[width:]) else width
    spare = sum(len(cells) == width and not filled(cells[len(header) :]) for cells in body)
    return width if spare > 0.9 * len(body) else len(header)
