"""Telling a quoted cell that spans lines from two stray quotes, such as inch marks or ditto marks."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from colonnade.errors import DataError
from colonnade.tables.read.cell_kinds import Cells, ColumnKinds, kind
from colonnade.tables.read.delimited.records import LINE_END, Record, Splitter

_LINES_JUDGED = 200


class StrayQuotes:
    """Finds pairs of quotes that are text, and that would join several rows into one.

    Two quotes are stray where each line from one to the other is a row of the table by itself.
    """

    def __init__(self, name: str, splitter: Splitter, kinds: ColumnKinds, sample: Sequence[Record]) -> None:
        self._name, self._splitter, self._kinds = name, splitter, kinds
        self._sample = [record.cells for record in sample[:1000]]

    def review(self, text: str, cells: Cells, line: int) -> Cells | None:
        """Return the cells of a record's first line if stray quotes have joined rows, and otherwise None.

        It raises a DataError where both readings are likely.
        """
        rows = self._as_rows(text, cells)
        if rows is None:
            return None
        quote = self._splitter.quote
        ditto = all(quote in map(str.strip, row) for row in (rows[0], rows[-1]))
        if ditto or len(cells) != self._kinds.width:
            return rows[0]
        numbers = sum(self._kinds[at].is_typed and kind(cell) is not None for at, cell in enumerate(rows[-1]))
        plain = numbers * (len(rows) - 1) > 1
        # A program that quotes its cells leaves no stray quote, but a person may have edited its file.
        if self._quotes_cells and not plain:
            return None
        # Where the record suits the columns as it is, only a long run of lines rules that reading out.
        if plain and not self._quotes_cells and (len(rows) > 3 or not self._is_row(cells)):
            return rows[0]
        raise DataError(
            f"{self._name}, line {line}: a quote joins {len(rows)} lines that each look like a row. Set "
            f"--quote none if it is text, such as an inch mark, or --quote '{quote}' if they are one row."
        )

    def may_join_rows(self, block: bytes) -> bool:
        """Return whether a block of whole records, whose quotes all pair up, needs to be reviewed."""
        codes = np.frombuffer(block, np.uint8)
        ends = np.flatnonzero(codes == 10)
        if b"\r" in block:
            returns = np.flatnonzero(codes == 13)
            if len(alone := returns[codes.take(returns + 1, mode="clip") != 10]):
                ends = np.sort(np.concatenate([ends, alone]))
        quotes = np.flatnonzero(codes == ord(self._splitter.quote))
        inside = quotes.searchsorted(ends) % 2 == 1
        continued = np.concatenate([[False], inside[:-1]])
        firsts, lasts = np.flatnonzero(inside & ~continued), np.flatnonzero(continued & ~inside)

        def in_each_line(positions: NDArray[np.intp]) -> NDArray[np.intp]:
            return np.diff(positions.searchsorted(ends), prepend=0)

        # Counting delimiters rules out nearly every true cell, without a loop over them.
        marks = np.flatnonzero(codes == ord(self._splitter.delimiter))
        spare = in_each_line(marks) - (self._kinds.width - 1)
        if not ((spare[firsts] >= 0) & (spare[lasts] >= 0)).any():
            return False
        prose = in_each_line(marks[codes.take(marks + 1) == ord(" ")]) > 0
        lone = quotes[
            (codes.take(quotes - 1) != codes.take(quotes)) & (codes.take(quotes + 1) != codes.take(quotes))
        ]
        may_be_row = np.where(
            in_each_line(lone) > 1, spare >= 0, (spare == 0) & (~prose | self._kinds.is_padded)
        )
        suspect = may_be_row[firsts] & may_be_row[lasts]
        starts = np.concatenate([[0], ends[:-1] + 1])
        spans = zip(starts[firsts[suspect]], ends[lasts[suspect]], strict=True)
        return any(self._as_rows(block[start:end].decode()) for start, end in spans)

    def _as_rows(self, text: str, cells: Cells | None = None) -> list[Cells] | None:
        """The lines of a record as rows of their own, if they suit the table's columns."""
        width, lines = self._kinds.width, LINE_END.split(text.rstrip("\r\n"))
        if len(lines) == 1:
            # Ditto marks in two columns enclose the delimiters between them.
            if cells is None or len(cells) >= width:
                return None
            plain = lines[0].split(self._splitter.delimiter)
            return [plain] if len(plain) == width and plain.count(self._splitter.quote) > 1 else None
        first = self._cells(lines[0])
        if not self._has_shape(first) or not self._has_shape(last := self._cells(lines[-1])):
            return None
        rows = [first, *[self._cells(line) for line in lines[1:-1][:_LINES_JUDGED] if line.strip()], last]
        return rows if 5 * sum(not self._is_row(row) for row in rows) < len(rows) else None

    def _cells(self, line: str) -> Cells:
        return next((record.cells for record in self._splitter.split(line)), [])

    def _has_shape(self, cells: Cells) -> bool:
        # In prose a space follows a comma.
        prose = not self._kinds.is_padded and any(cell.startswith(" ") for cell in cells[1:])
        return len(cells) == self._kinds.width and not prose

    def _is_row(self, cells: Cells) -> bool:
        if not self._has_shape(cells):
            return False
        bare = (cell.strip(self._splitter.quote) for cell in cells)
        return not any(self._kinds[at].is_typed and kind(cell) == "text" for at, cell in enumerate(bare))

    @cached_property
    def _quotes_cells(self) -> bool:
        """Whether the first rows have quotes that are plainly meant, around a delimiter or a line end."""
        mark = self._splitter.delimiter
        return any(
            (mark in cell) != ("\n" in cell or "\r" in cell) or f"{mark} " in cell
            for cells in self._sample
            for cell in cells
        )
