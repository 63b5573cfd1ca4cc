"""Delimited text as a Source.

The file is read in blocks of whole lines. A regular block goes to Arrow's parser. One with a ragged row,
a stray quote, an empty row or a repeated header goes through the tolerant splitter instead, which knows
the line of every row.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from colonnade.errors import DataError
from colonnade.tables import limits, strings
from colonnade.tables.options import DELIMITERS, ReadOptions
from colonnade.tables.read import layout
from colonnade.tables.read.cell_kinds import Cells, ColumnKinds
from colonnade.tables.read.decoding import Lines, TextFile, count_lines, line_start
from colonnade.tables.read.delimited.dialect import NO_DELIMITER, SEP_LINE, find_splitter
from colonnade.tables.read.delimited.records import LINE_END, Record, Splitter
from colonnade.tables.read.delimited.stray_quotes import StrayQuotes
from colonnade.tables.read.files import File
from colonnade.tables.read.row_filter import RowFilter, Tally, layout_notices
from colonnade.tables.source import Source, mark_shifted

SAMPLE_BYTES = 1 << 16
BLOCK_BYTES = limits.MB // 2
_SAMPLE_LINES = 30
_CELLS_PER_CHUNK = 200_000
_DIALECTS = {mark: name for name, mark in DELIMITERS.items()} | {NO_DELIMITER: "comma", " ": "space"}


class DelimitedSource(Source):
    """A CSV file or the like. Its first lines settle its dialect and its header, and every cell is text."""

    typed = False

    def __init__(self, file: File, options: ReadOptions, expected: Sequence[str]) -> None:
        self.name, self.paths, self.options, self._file = file.name, file.paths, options, file
        self._text = TextFile(file, options.encoding)
        text, line, whole = self._sample()
        if declared := SEP_LINE.match(text):
            text, line = text[declared.end() :], line + 1
        if declared and not options.delimiter:
            self.splitter = Splitter(declared[1], '"' if options.quote is None else options.quote)
        else:
            self.splitter = find_splitter(
                text, options, expected, ".csv" in (file.member or file.path)[-8:].lower()
            )
        self.dialect = _DIALECTS.get(self.splitter.delimiter, "delimited")
        records = list(self.splitter.split(text, line, whole)) or list(self.splitter.split(text, line))
        rows = [record.cells for record in records]
        limits.check_columns(max(map(len, rows[:100]), default=0), self.name)
        self.layout = layout.find_layout(rows, options, expected, self.name, _is_like_r(text, self.splitter))
        if not self.layout.width:
            after = f" after the {options.skip_rows} lines of --skip_rows" if options.skip_rows else ""
            raise DataError(f"{self.name} is empty{after}. It needs a header or at least one row.")
        start = self.layout.start
        top = records[start - 1].end if start else 0
        self._first_line = line + len(LINE_END.findall(text[:top]))
        self.kinds = ColumnKinds(rows[start:], self.layout.width)
        self.stray_quotes: StrayQuotes | None = None
        if options.quote is None and self.layout.width > 1:
            self.stray_quotes = StrayQuotes(self.name, self.splitter, self.kinds, records)
        self.columns = layout.name_columns(self.layout, self._used(rows[start:], whole))
        self.units = layout.units_of(self.layout, self.columns)
        self.schema = pa.schema([(name, pa.string()) for name in self.columns.positions])
        self.estimated_rows = self._estimate(len(rows) - start, text[: records[-1].end], whole)
        self._notices: list[str] = []
        self._counts: dict[str, int] = {}

    def _sample(self) -> tuple[str, int, bool]:
        """The first lines, the number of the first, and whether they are the whole file."""
        with self._text.lines() as lines:
            lines.skip_to(first := 1 + (self.options.skip_rows or 0))
            data = lines.read(SAMPLE_BYTES)
            while not lines.ended and (
                len(data) < SAMPLE_BYTES / 2 or (lines.line - first < _SAMPLE_LINES and len(data) < limits.MB)
            ):
                lines.unread(data)
                data = lines.read(max(len(data), SAMPLE_BYTES))
            return data.decode(), first, lines.ended

    def _used(self, rows: list[list[str]], whole: bool) -> list[bool]:
        """For each position, whether it is a column even without a name."""
        header, width = self.layout.header, self.layout.width
        if header is None and not whole:
            return [at < width - 1 or any(row[at:] != [""] for row in rows) for at in range(width)]
        return [
            (header is None or at < len(header)) and any(at < len(row) and row[at].strip() for row in rows)
            for at in range(width)
        ]

    def _estimate(self, rows: int, text: str, whole: bool) -> int | None:
        if whole:
            return rows
        size, compression = self._file.stored()
        return None if compression else round(rows * size / len(text.encode(self._text.encoding, "replace")))

    def chunks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        tally = Tally(self.name, "line", self.options.strict)
        with self._text.lines() as lines:
            lines.skip_to(self._first_line)
            yield from _Pass(self, columns, tally).read(lines)
        self._notices, self._counts = tally.notices(), dict(tally.counts)

    def describe(self) -> dict[str, Any]:
        delimiter = self.splitter.delimiter
        return super().describe() | {
            "format": "tsv" if delimiter == "\t" else "csv",
            "delimiter": None if delimiter == NO_DELIMITER else delimiter,
            "quote": self.splitter.quote or None,
            "encoding": self._text.encoding,
            "compression": self._file.stored()[1],
            "first_data_line": self._first_line,
            **layout.describe(self.layout, self.columns),
            "irregular_rows": self._counts,
        }

    def notices(self) -> list[str]:
        return layout_notices(self.name, self.layout, self.options) + self._text.notices() + self._notices


class _Pass:
    """One reading of the file's data rows."""

    def __init__(self, source: DelimitedSource, columns: Sequence[str], tally: Tally) -> None:
        self._name, self._splitter, self._tally = source.name, source.splitter, tally
        self._schema = source.schema_of(columns)
        self._positions = [source.columns.positions[name] for name in columns]
        self._left_out = source.columns.left_out
        header, self._width = source.layout.header or [], source.layout.width
        self._widths = {self._width, len(header) or self._width}
        self._row_filter = RowFilter(
            source.layout, source.options, tally, len(source.columns.positions), source.kinds
        )
        self._kinds, self._stray_quotes = source.kinds, source.stray_quotes
        # How many of a row's cells have a place in the header.
        self._named = min(len(header) or self._width, self._width)
        # One column is always parsed, since it shows which blocks may hold an empty row or the header again.
        probe = next((at for at, name in enumerate(header) if name.strip()), self._positions[0])
        self._probe_name = header[probe].strip() if header and len(source.names) > 1 else ""
        # No column's name is all padding, so these labels for the unwanted ones can't clash.
        labels = [f"{at:b}".replace("0", " ").replace("1", "\t") for at in range(self._width)]
        for at, name in zip(self._positions, columns, strict=True):
            labels[at] = name
        order = list(dict.fromkeys([*self._positions, probe, *self._left_out]))
        parsed = [labels[at] for at in order]
        self._unnamed = [order.index(at) for at in self._left_out]
        self._broken: set[int] = set()  # lines that an open quote has left with the wrong number of cells
        self._consumed = 0  # characters of the block that the splitter has got through
        self._probe = order.index(probe)
        delimiter, quote = self._splitter.delimiter, self._splitter.quote
        self._empty_row = re.compile(
            rb"[\r\n][%b \t]*(?:(?<!\r)\n|\r)" % re.escape(delimiter + quote).encode()
        )
        self._read = pa.csv.ReadOptions(column_names=labels, use_threads=False)
        self._parse = pa.csv.ParseOptions(
            delimiter=delimiter, quote_char=quote or False, ignore_empty_lines=False, newlines_in_values=True
        )
        self._convert = pa.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(parsed, pa.string()),
            include_columns=parsed,
            null_values=[""],
            strings_can_be_null=True,
        )

    def read(self, lines: Lines) -> Iterator[pa.RecordBatch]:
        # Every block has a cost per column, so a wide table needs larger blocks.
        size = BLOCK_BYTES * min(max(len(self._positions) // 64, 1), 24)
        left, review = 0, self._stray_quotes.review if self._stray_quotes else None
        while True:
            line, block = lines.line, lines.read(max(size, min(left, 8 * limits.MB)))
            if not block:
                break
            end = self._splitter.regular_end(block)
            rest = block[end:]
            if (
                end
                and (batch := self._regular(block[:end], lines.line - line - count_lines(rest))) is not None
            ):
                yield from self._batches(self._row_filter.release())
                yield batch
            else:
                text, self._consumed = block.decode(), 0
                yield from self._batches(self._sift(self._splitter.split(text, line, lines.ended, review)))
                rest = text[self._consumed :].encode()
            lines.unread(rest)
            if (left := len(rest)) > limits.MAX_ROW_BYTES:
                fix = "If its quote is never closed, close it or set --quote none."
                raise limits.too_large(f"{self._name}, line {lines.line}", "row", limits.MAX_ROW_BYTES, fix)
        yield from self._batches(self._row_filter.finish(lone_row_is_data=True))

    def _regular(self, block: bytes, line_count: int) -> pa.RecordBatch | None:
        """The block as Arrow parses it, or None if any of its rows needs a closer look."""
        if len(block) > limits.MAX_CELL_BYTES:
            return None
        self._read.block_size = len(block) + 1
        try:
            table = pa.csv.read_csv(pa.BufferReader(block), self._read, self._parse, self._convert)
        except pa.ArrowInvalid:
            return None
        (batch,) = table.to_batches()
        count, probe = len(self._positions), batch.column(self._probe)
        if any(batch.column(at).null_count < batch.num_rows for at in self._unnamed):
            return None
        if _has_blanks(probe) and self._empty_row.search(b"\n" + block):
            return None
        if self._probe_name and _has_cell(probe, self._probe_name):
            return None
        if batch.num_rows < line_count and self._stray_quotes and self._stray_quotes.may_join_rows(block):
            return None
        if not self._row_filter.lets_pass(self._last_rows(block)):
            return None
        return batch.select(range(count)) if count < batch.num_columns else batch

    def _last_rows(self, block: bytes) -> Iterator[Cells]:
        """The cells of each line, from the last one back."""
        end = len(block)
        while end:
            start = line_start(block, max(end - 2, 0))
            yield next(self._splitter.split(block[start:end].decode())).cells
            end = start

    def _sift(self, records: Iterable[Record]) -> Iterator[tuple[int, Sequence[str]]]:
        consumed = 0
        for line, cells, end, unclosed in records:
            if unclosed:
                self._tally.add("quote", line)
                if len(cells) not in self._widths:
                    self._broken.add(line)
            if end - consumed > limits.MAX_CELL_BYTES and max(map(len, cells)) > limits.MAX_CELL_BYTES:
                raise limits.too_large(
                    f"{self._name}, line {line}", "cell", limits.MAX_CELL_BYTES, "Shorten it."
                )
            self._consumed = consumed = end
            yield from self._row_filter.feed(line, cells, cells)

    def _batches(self, rows: Iterator[tuple[int, Sequence[str]]]) -> Iterator[pa.RecordBatch]:
        size = max(_CELLS_PER_CHUNK // self._width, 64)
        while found := list(islice(rows, size)):
            shifted = [at for at, (line, cells) in enumerate(found) if self._check(line, cells)]
            grid = [cells if len(cells) >= self._width else self._padded(cells) for _, cells in found]
            arrays = [strings.array([row[at] or None for row in grid]) for at in self._positions]
            yield mark_shifted(pa.RecordBatch.from_arrays(arrays, schema=self._schema), shifted)

    def _padded(self, cells: Sequence[str]) -> list[str]:
        return [*cells, *[""] * (self._width - len(cells))]

    def _check(self, line: int, cells: Sequence[str]) -> bool:
        """Count a row that is irregular, and tell whether its cells have left their columns."""
        if len(cells) not in self._widths and any(cells):
            fault = "short" if len(cells) < self._width else "long"
        elif any(cells[self._width :]) or any(cells[at].strip() for at in self._left_out if at < len(cells)):
            fault = "stray"
        else:
            return False
        shifted = (
            line in self._broken
            or any(map(str.strip, cells[self._named :]))
            or self._kinds.fits_better_moved(cells)
        )
        self._tally.add(fault, line, shifted=shifted)
        return shifted


def _is_like_r(text: str, splitter: Splitter) -> bool:
    """Return whether R may have written it: with spaces or tabs, or a quote at the start of every line."""
    return splitter.delimiter in " \t" or text.count("\n") <= text.count('\n"') + text.startswith('"')


def _has_blanks(cells: pa.Array) -> bool:
    """Whether any cell is empty, or could be all padding since it starts and ends with some."""
    if cells.null_count:
        return True
    data, offsets = strings.content(cells), strings.offsets(cells)
    return bool((np.maximum(data.take(offsets[:-1]), data.take(offsets[1:] - 1)) <= ord(" ")).any())


def _has_cell(cells: pa.Array, name: str) -> bool:
    """Whether any cell is this name, padding aside."""
    if name.encode() not in strings.content(cells).tobytes():
        return False
    import pyarrow.compute as pc  # slow to import, and most files never get this far

    return pc.equal(pc.utf8_trim(cells, " \t\xa0\ufeff"), strings.literal(name)).true_count > 0
