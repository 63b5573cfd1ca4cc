"""One sheet of an Excel workbook."""

import contextlib
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from colonnade.data import layout, limits, values
from colonnade.data.files import File
from colonnade.data.names import fold
from colonnade.data.options import ReadOptions
from colonnade.data.sieve import Sieve, Tally, layout_notices
from colonnade.data.source import Source
from colonnade.data.spool import Spool
from colonnade.errors import ColonnadeError, DataError, missing_extra, quote, suggest

_SAMPLE_ROWS = 200
_LAST_ROW = 1_048_576  # Excel's own limit


class WorkbookSource(Source):
    """Cells keep the types that the workbook stores; a formula gives the result saved with it."""

    dialect = "xlsx"

    def __init__(self, file: File, options: ReadOptions, expected: Sequence[str]) -> None:
        self.name, self.paths, self.options = file.name, file.paths, options
        self._spool, self._tally = Spool(self.name), Tally(self.name, "row", options.strict)
        with _workbook(file) as book:
            self._sheets = [sheet.title for sheet in book.worksheets]
            self.options = replace(options, excel_epoch=options.excel_epoch or _epoch(book))
            sheet = self._choose(book.worksheets, expected)
            self._sheet = sheet.title
            self._load(self._rows(sheet), expected)
        header, kinds = self._layout.header, self._spool.kinds
        width = max(len(header or ()), max(kinds, default=-1) + 1)
        self._columns = layout.name_columns(header, [position in kinds for position in range(width)])
        types = [kinds.get(position, pa.null()) for position in self._columns.positions.values()]
        self.schema = values.plain_schema(self._columns.positions, types, self.name)
        self.estimated_rows = self._spool.rows

    def _choose(self, sheets: list[Any], expected: Sequence[str]) -> Any:
        """The sheet asked for; else the first visible one with the most expected names, or with a table."""
        if (asked := self.options.sheet) is not None:
            found = [sheet for sheet in sheets if fold(sheet.title) == fold(asked)]
            if not found and asked.isdecimal() and 1 <= int(asked) <= len(sheets):
                return sheets[int(asked) - 1]
            if not found:
                raise DataError(
                    f"{self.name} has no sheet {quote(asked)} (--sheet). {suggest(asked, self._sheets)}"
                )
            return found[0]
        wanted = {fold(name) for name in expected}

        def merit(sheet: Any) -> tuple[int, ...]:
            rows = [_texts(row) for row in islice(self._rows(sheet), 30)]
            named = max((layout.matches(cells, wanted) for cells in rows), default=0)
            tabular = sum(layout.filled(cells) > 1 for cells in rows) > 1
            return sheet.sheet_state == "visible", named, tabular, any(map(any, rows))

        return max(sheets, key=merit) if len(sheets) > 1 else sheets[0]

    def _rows(self, sheet: Any) -> Iterator[list[Any]]:
        """The rows, without the empty cells after the first at their ends."""
        sheet.reset_dimensions()  # some writers record a wrong size
        for number, cells in enumerate(sheet.iter_rows(values_only=True), 1):
            if number > _LAST_ROW:
                raise DataError(
                    f"{self.name} has more rows than Excel's limit of {_LAST_ROW:,}. Save it as CSV."
                )
            row = list(cells)
            while len(row) > 1 and row[-1] in (None, ""):
                row.pop()
            if number > (self.options.skip_rows or 0):
                yield row

    def _load(self, rows: Iterator[list[Any]], expected: Sequence[str]) -> None:
        sample = list(islice(rows, _SAMPLE_ROWS))
        width = max(map(len, sample), default=0)
        grid = [_texts(row, width) for row in sample]
        self._layout = layout.find_layout(grid, self.options, expected)
        if not self._layout.width:
            raise DataError(
                f"Sheet {quote(self._sheet)} of {self.name} is empty. Choose another with --sheet."
            )
        start = self._layout.start
        columns = sum(any(cells) for cells in zip(*grid[max(start - 1, 0) :], strict=True))
        sieve = Sieve(self._layout, self.options, self._tally, columns)
        numbered = enumerate(chain(sample[start:], rows), 1 + start + (self.options.skip_rows or 0))
        # A row with no cells at all is like a blank line. A writer gives a row of missing values its cells.
        padded = columns > 1 and self.options.empty_rows == "keep"
        rows_read = (
            (line, _padded(row, width) if padded or (row and (columns > 1 or row != [None])) else [])
            for line, row in numbered
        )
        passed = (found for line, row in rows_read for found in sieve.feed(line, _texts(row), row))
        for _, row in chain(passed, sieve.finish(lone_row_is_data=False)):
            cells = {position: cell for position, cell in enumerate(row) if cell is not None and cell != ""}
            self._spool.add(cells, sum(len(cell) for cell in row if type(cell) is str))
        self._spool.finish()

    def chunks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return self._spool.read([self._columns.positions[name] for name in columns], self.schema_of(columns))

    def describe(self) -> dict[str, Any]:
        return super().describe() | {
            "format": "xlsx",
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
        return found


def _epoch(book: Any) -> int:
    """Cells formatted as dates arrive as dates. This is for those that show their serial number."""
    return 1904 if book.epoch.year == 1904 else 1900


def _padded(row: list[Any], width: int) -> list[Any]:
    return row + [None] * (width - len(row))


def _texts(row: list[Any], width: int = 0) -> list[str]:
    return ["" if cell is None else values.text(cell) for cell in _padded(row, width)]


@contextlib.contextmanager
def _workbook(file: File) -> Iterator[Any]:
    try:
        import openpyxl
    except ImportError as error:
        raise missing_extra("excel", f"Reading {file.name}") from error
    with file.open() as raw, warnings.catch_warnings():
        # They are about styles and extensions, which don't bear on the values.
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            _check_parts(zipfile.ZipFile(raw), file.name)
            with contextlib.closing(openpyxl.load_workbook(raw, read_only=True, data_only=True)) as book:
                yield book
        except (ColonnadeError, MemoryError):
            raise
        except Exception as error:  # openpyxl has no error class of its own for a damaged file
            raise DataError(
                f"Can't read {file.name} as a workbook: {quote(str(error), 120)}. Save it again."
            ) from error


def _check_parts(archive: zipfile.ZipFile, name: str) -> None:
    if "[Content_Types].xml" not in archive.namelist():
        raise DataError(
            f"{name} is a zip archive, not an .xlsx workbook. Unpack it, or save it as .xlsx or CSV."
        )
    for part in archive.infolist():
        held = part.filename.endswith(".xml") and not part.filename.startswith(
            ("xl/worksheets/", "xl/pivotCache/")
        )
        if held and part.file_size > limits.MAX_WORKBOOK_PART_BYTES:
            raise limits.too_large(name, "workbook's text", limits.MAX_WORKBOOK_PART_BYTES, "Save it as CSV.")
