"""The sheets of a workbook (.xlsx, .xls, .xlsb or .ods), read through python-calamine."""

import contextlib
import datetime as dt
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from colonnade.errors import ColonnadeError, DataError, missing_extra, quote, suggest
from colonnade.tables import values
from colonnade.tables.names import fold
from colonnade.tables.options import ReadOptions
from colonnade.tables.read import layout
from colonnade.tables.read.cell_kinds import Cells, ColumnKinds, filled
from colonnade.tables.read.files import File
from colonnade.tables.read.row_filter import RowFilter, Tally, layout_notices
from colonnade.tables.read.spool import Spool
from colonnade.tables.read.workbook_parts import Merge, Parts, SheetFacts
from colonnade.tables.source import Source

ALL_SHEETS = "*"  # No sheet can have this name.
_SAMPLE_ROWS = 200
_LAST_ROW = 1_048_576  # Excel's own limit


@dataclass(frozen=True)
class _Book:
    file: File
    format: str
    reader: Any  # a CalamineWorkbook
    parts: Parts | None  # None for .xls, which is no zip archive
    sheets: dict[str, bool]  # whether each is visible


def read_sheets(file: File, options: ReadOptions, expected: Sequence[str], format: str) -> list[Source]:
    """Return the sheet that holds the table, or with `--sheet '*'`, all that hold a part of it."""
    with _open(file, format) as book:
        chosen = _choose(book, options, expected)
        return [
            SheetSource(
                book,
                sheet,
                f"{file.name}, sheet {quote(sheet)}" if chosen[1:] else file.name,
                options,
                expected,
            )
            for sheet in chosen
        ]


class SheetSource(Source):
    """One sheet of a workbook.

    Cells keep their stored types. A formula gives its saved result, and an error cell is missing.
    """

    dialect = "xlsx"

    def __init__(
        self, book: _Book, sheet: str, name: str, options: ReadOptions, expected: Sequence[str]
    ) -> None:
        self.name, self.paths = name, book.file.paths
        epoch = book.parts.epoch if book.parts else None
        self.options = replace(options, excel_epoch=options.excel_epoch or epoch)
        self._format, self._sheet, self._sheets = book.format, sheet, list(book.sheets)
        self._spool, self._tally = Spool(self.name), Tally(self.name, "row", options.strict)
        cells = book.reader.get_sheet_by_name(sheet)
        if cells.end and cells.end[0] >= _LAST_ROW:
            raise DataError(f"{self.name} has more rows than Excel's limit of {_LAST_ROW:,}. Save it as CSV.")
        has_gaps = any(row.count("") == len(row) for row in cells.iter_rows())
        facts = book.parts.facts(sheet, has_gaps) if book.parts else SheetFacts()
        rows = _rows(cells, cells.merged_cell_ranges or facts.merges)
        self._load(islice(rows, options.skip_rows, None), facts.written, expected)
        header, kinds = self._layout.header, self._spool.kinds
        width = max(len(header or ()), max(kinds, default=-1) + 1)
        self._columns = layout.name_columns(self._layout, [position in kinds for position in range(width)])
        self.units = layout.units_of(self._layout, self._columns)
        types = [kinds.get(position, pa.null()) for position in self._columns.positions.values()]
        self.schema = values.plain_schema(self._columns.positions, types, self.name)
        self.estimated_rows = self._spool.rows
        first_row = self._layout.start + (options.skip_rows or 0)
        self._unsaved = {
            name: facts.unsaved[at] + 1
            for name, at in self._columns.positions.items()
            if facts.unsaved.get(at, -1) >= first_row
        }
        # A caller that expects no column only looks at the table, and should be able to.
        self._values_needed = bool(expected)

    def _load(self, rows: Iterator[list[Any]], written: set[int], expected: Sequence[str]) -> None:
        sample = list(islice(rows, _SAMPLE_ROWS))
        grid = _grid(sample)
        self._layout = layout.find_layout(grid, self.options, expected, self.name)
        if not self._layout.width:
            raise DataError(
                f"Sheet {quote(self._sheet)} of {self.name} is empty. Choose another with --sheet."
            )
        start, width = self._layout.start, len(grid[0])
        top = [self._layout.header] if self._layout.header else []
        columns = sum(any(cells) for cells in zip(*top, *grid[start:], strict=False))
        row_filter = RowFilter(
            self._layout, self.options, self._tally, columns, ColumnKinds(grid[start:], width)
        )
        numbered = enumerate(chain(sample[start:], rows), 1 + start + (self.options.skip_rows or 0))
        # A row with no cells at all is like a blank line. A writer gives a row of missing values its cells.
        keep = self.options.empty_rows == "keep"
        rows_read = (
            (line, _padded(row, width) if row or (columns > 1 and (keep or line - 1 in written)) else [])
            for line, row in numbered
        )
        passed = (found for line, row in rows_read for found in row_filter.feed(line, _texts(row), row))
        for _, row in chain(passed, row_filter.finish(lone_row_is_data=False)):
            cells = {position: cell for position, cell in enumerate(row) if cell != ""}
            self._spool.add(cells, sum(len(cell) for cell in row if type(cell) is str))
        self._spool.finish()

    def chunks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        if self._values_needed and (unsaved := [name for name in columns if name in self._unsaved]):
            raise DataError(self._unsaved_message(unsaved[0]))
        return self._spool.read([self._columns.positions[name] for name in columns], self.schema_of(columns))

    def single_valued(self, columns: Sequence[str]) -> list[str]:
        # The search for totals reads these unasked, and must not trip over a column that nobody needs.
        return [name for name in super().single_valued(columns) if name not in self._unsaved]

    def _unsaved_message(self, column: str) -> str:
        return (
            f"{self.name}, column {quote(column)}, has formulas with no saved result, as in row "
            f"{self._unsaved[column]}. Recalculate the workbook in Excel or LibreOffice, and save it."
        )

    def describe(self) -> dict[str, Any]:
        return super().describe() | {
            "format": self._format,
            "sheet": self._sheet,
            "sheets": self._sheets,
            "excel_epoch": self.options.excel_epoch,
            **layout.describe(self._layout, self._columns),
            "irregular_rows": dict(self._tally.counts),
        }

    def notices(self) -> list[str]:
        found = layout_notices(self.name, self._layout, self.options) + self._tally.notices()
        if len(self._sheets) > 1 and self.options.sheet is None:
            count = len(self._sheets)
            found.insert(
                0, f"{self.name}: read the sheet {quote(self._sheet)}, one of {count}. --sheet picks another."
            )
        return found + ([] if self._values_needed else list(map(self._unsaved_message, self._unsaved)))


def _choose(book: _Book, options: ReadOptions, expected: Sequence[str]) -> list[str]:
    """The sheet asked for; else the first visible one with the most expected names, or with a table."""
    sheets, name, asked = list(book.sheets), book.file.name, options.sheet
    if asked is not None and asked != ALL_SHEETS:
        found = [sheet for sheet in sheets if fold(sheet) == fold(asked)]
        if not found and asked.isdecimal() and 1 <= int(asked) <= len(sheets):
            return [sheets[int(asked) - 1]]
        if not found:
            raise DataError(f"{name} has no sheet {quote(asked)} (--sheet). {suggest(asked, sheets)}")
        return found[:1]
    if len(sheets) == 1:
        return sheets
    wanted = {fold(name) for name in expected}
    grids = {sheet: _first_rows(book, sheet, options.skip_rows or 0) for sheet in sheets}

    def merit(sheet: str) -> tuple[int, ...]:
        rows = grids[sheet]
        named = max((layout.matches(cells, wanted) for cells in rows), default=0)
        return book.sheets[sheet], named, sum(filled(cells) > 1 for cells in rows) > 1, any(map(any, rows))

    best = max(sheets, key=merit)
    names = {sheet: _names(grid, options, expected) for sheet, grid in grids.items() if book.sheets[sheet]}
    own = names.get(best, set())
    alike = [
        sheet
        for sheet, other in names.items()
        if sheet == best or 3 * len(own & other) > 2 * max(len(own), len(other))
    ]
    # They may be the months of one table, but as well its copies, or its training and its test rows.
    if len(alike) > 1 and asked is None:
        listed = ", ".join(map(quote, alike[:12])) + ("…" if alike[12:] else "")
        raise DataError(
            f"{name} has {len(alike)} sheets with the same columns: {listed}. "
            f"Choose one with --sheet, or read them all as one table with --sheet '{ALL_SHEETS}'."
        )
    return alike or [best]


def _first_rows(book: _Book, sheet: str, skipped: int) -> list[Cells]:
    return _grid(list(islice(_rows(book.reader.get_sheet_by_name(sheet), []), skipped, skipped + 30)))


def _names(grid: list[Cells], options: ReadOptions, expected: Sequence[str]) -> set[str]:
    """What tells a sheet's columns from another's. A sheet with no rows has none."""
    try:
        found = layout.find_layout(grid, options, expected, "")
    except DataError:  # An odd sheet is only worth an error if it is the one that is read.
        found = layout.find_layout(grid, replace(options, header_rows=1), expected, "")
    if not any(map(any, grid[found.start :])):
        return set()
    return {fold(cell) for cell in found.header or map(str, range(found.width))} - {""}


def _rows(sheet: Any, merges: Sequence[Merge]) -> Iterator[list[Any]]:
    """The rows from the sheet's first, without the empty cells at their ends. An empty cell is "".

    A merged cell has its value in each of its rows, but only in its first column, so that a title across
    the table stays one cell.
    """
    if sheet.start is None:
        return
    tall: dict[int, list[tuple[int, int]]] = {}
    for (top, left), (bottom, _) in merges:
        if bottom > top:
            tall.setdefault(top, []).append((left, bottom))
    carried: dict[int, tuple[Any, int]] = {}  # by column, a merged value and its last row
    margin = [""] * sheet.start[1]
    for number, cells in enumerate(sheet.iter_rows()):
        row = margin + list(map(_value, cells))
        for column, bottom in tall.get(number, ()):
            if column < len(row):
                carried[column] = row[column], bottom
        for column, (value, bottom) in carried.items():
            # A tall header or title may reach into a row that has nothing else.
            if number <= bottom and cells.count("") < len(cells):
                row[column] = value
        while row and row[-1] == "":
            row.pop()
        yield row


def _value(cell: Any) -> Any:
    """Whole numbers as integers and days as moments, so that a column has one type."""
    if type(cell) is float:
        return int(cell) if cell.is_integer() and abs(cell) <= values.EXACT_INTEGERS else cell
    return dt.datetime.combine(cell, dt.time()) if type(cell) is dt.date else cell


def _padded(row: list[Any], width: int) -> list[Any]:
    return row + [""] * (width - len(row))


def _texts(row: list[Any]) -> Cells:
    return list(map(values.text, row))


def _grid(rows: list[list[Any]]) -> list[Cells]:
    width = max(map(len, rows), default=0)
    return [_texts(_padded(row, width)) for row in rows]


@contextlib.contextmanager
def _open(file: File, format: str) -> Iterator[_Book]:
    try:
        import python_calamine as calamine
    except ImportError as error:
        raise missing_extra("excel", f"Reading {file.name}") from error
    with file.open() as raw:
        try:
            parts = Parts(zipfile.ZipFile(raw), file.name) if raw.read(2) == b"PK" else None
            raw.seek(0)
            with calamine.CalamineWorkbook.from_filelike(raw) as reader:
                sheets = {
                    each.name: each.visible == calamine.SheetVisibleEnum.Visible
                    for each in reader.sheets_metadata
                    if each.typ == calamine.SheetTypeEnum.WorkSheet
                }
                yield _Book(file, format, reader, parts, sheets)
        except (ColonnadeError, MemoryError):
            raise
        except calamine.PasswordError as error:
            raise DataError(f"{file.name} is a workbook with a password. Save it without one.") from error
        except BaseException as error:
            # A panic in the library's Rust code is no Exception.
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            raise DataError(
                f"Can't read {file.name} as a workbook: {quote(str(error), 120)}. Save it again, or as CSV."
            ) from error
