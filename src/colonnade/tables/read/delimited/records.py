"""Splitting text into cells, tolerantly, and telling when Arrow's faster parser would agree."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from colonnade.tables import limits
from colonnade.tables.read.decoding import line_start

_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
LINE_END = re.compile(r"\r\n?|\n")
_SIMPLE_CHARACTERS = 1 << 17  # the pattern for simple lines needs memory for each cell


# Given a record's text, cells and line, gives the cells of its first line if its quotes only seem to pair.
Review = Callable[[str, list[str], int], list[str] | None]


class Record(NamedTuple):
    """One row of a delimited file, which spans several lines if a quoted cell does."""

    line: int
    cells: list[str]  # none for a blank line
    end: int  # position in the text
    unclosed: bool  # has a quote that opens a cell and is never closed


class Splitter:
    """Splits text into records at a delimiter.

    A quote counts only as a pair around a whole cell. Any other is text, and can't swallow rows.
    """

    def __init__(self, delimiter: str, quote: str) -> None:
        self.delimiter, self.quote = delimiter, quote
        mark, padding = re.escape(delimiter), "" if delimiter == " " else " *"
        self._opening = re.compile(padding + re.escape(quote))
        self._quotes = re.compile(re.escape(quote or '"') + "+")
        self._closing = re.compile(rf"{padding}({mark}|\r\n?|\n|\Z)")
        self._bare = re.compile(rf"([^{mark}\r\n]*)({mark}|\r\n?|\n|\Z)")
        cell = (
            rf"{re.escape(quote)}[^{mark}{re.escape(quote)}]*{re.escape(quote)}|[^{mark}{re.escape(quote)}]*"
        )
        self._simple = re.compile(rf"(?:{cell})(?:{mark}(?:{cell}))*")
        self._borders = np.zeros(256, bool)
        self._borders[list(f"{delimiter}{quote}\r\n".encode())] = True

    def split(
        self, text: str, line: int = 1, final: bool = True, review: Review | None = None
    ) -> Iterator[Record]:
        """Yield the records in whole lines of text.

        Args:
            text: The lines.
            line: The number of the first one.
            final: Whether the file ends here. If not, it stops before a record whose quote is still open.
            review: Checks each record that needed its quotes, in case they only seem to pair.
        """
        position = 0
        while position < len(text) and (match := _LINE.match(text, position)):
            bare = written = match[1]
            quoted = bool(self.quote) and self.quote in written
            # Most quotes hide no delimiter, and dropping them is much faster than going cell by cell.
            if quoted and len(written) < _SIMPLE_CHARACTERS and self._simple.fullmatch(written):
                bare, quoted = written.replace(self.quote, ""), False
            if quoted:
                cells, end, unclosed = self._quoted(text, position, final)
                if end < 0:
                    return
                if review and (mended := review(text[position:end], cells, line)):
                    cells, end, unclosed = mended, match.end(), True
                yield Record(line, cells, end, unclosed)
                line += 1 if end == match.end() else len(LINE_END.findall(text, position, end))
                position = end
            else:
                position = match.end()
                cells = bare.split(self.delimiter, limits.MAX_COLUMNS) if written else []
                yield Record(line, cells, position, False)
                line += 1

    def _quoted(self, text: str, position: int, final: bool) -> tuple[list[str], int, bool]:
        cells: list[str] = []
        unclosed, ending = False, self.delimiter
        while ending == self.delimiter:
            if len(cells) > limits.MAX_COLUMNS and (rest := _LINE.match(text, position)):
                return cells, rest.end(), unclosed
            closing = None
            if opening := self._opening.match(text, position):
                start = opening.end()
                stop = self._closing_quote(text, start)
                if stop < 0 and not final:
                    return [], -1, True
                closing = self._closing.match(text, stop + 1) if stop >= 0 else None
                unclosed |= closing is None and (stop < 0 or LINE_END.search(text, start, stop) is not None)
            if closing:
                cell = text[start:stop].replace(2 * self.quote, self.quote)
                ending, position = closing[1], closing.end()
            elif bare := self._bare.match(text, position):
                cell, ending, position = bare[1], bare[2], bare.end()
            cells.append(cell)
        return cells, position, unclosed

    def _closing_quote(self, text: str, position: int) -> int:
        while run := self._quotes.search(text, position):
            position = run.end()
            if (position - run.start()) % 2:
                return position - 1
        return -1

    def regular_end(self, block: bytes) -> int:
        """Return where the block's last whole record ends, up to which Arrow's parser may read it.

        It is 0 if the block holds a quote that is just text.
        """
        if not self.quote or self.quote.encode() not in block:
            return len(block)
        codes = np.frombuffer(block, np.uint8)
        quotes = np.flatnonzero(codes == ord(self.quote))
        # A block ends in a line end, so position -1 stands in for the start of its first line.
        outside = np.concatenate([codes.take(quotes[0::2] - 1), codes.take(quotes[1::2] + 1)])
        if not self._borders.take(outside).all():
            return 0
        end, count = len(block), len(quotes)
        while count % 2:
            end = line_start(block, quotes[count - 1])
            count = int(quotes.searchsorted(end))
        return end
