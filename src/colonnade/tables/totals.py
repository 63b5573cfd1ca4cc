"""Finding the totals and subtotals of a table, without reading a long table twice when it has none."""

import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.errors import DataError
from colonnade.tables import sums
from colonnade.tables.options import ReadOptions
from colonnade.tables.parse import arrays
from colonnade.tables.parse.numbers import NumberParser
from colonnade.tables.parse.parsed import Context

# A table of up to this many cells is searched whole. A larger one is, if its first or last rows give cause.
SMALL_CELLS = 2_000_000
HEAD_ROWS, HEAD_CELLS, TAIL_ROWS = 10_000, 200_000, 2_000
# Labels stand in the first columns, and sums are as likely in the last.
FIRST_COLUMNS, LAST_COLUMNS, NUMBER_COLUMNS, LABEL_COLUMNS = 16, 8, 12, 4

_WORDS = (
    r"(sub|grand|sous|sotto)?-?tota(a?l|le|les|is|ux|ls)|sums?|sum(me|ma|a)|somm[ae]|soma"
    r"|(ins)?gesamt\pL*|\pL*summe|\pL*ergebnis|razem|ogółem|celkem|összesen|yhteensä|totalt|toplam|i alt"
    r"|итого?|всего|σύνολο|average|avg|moyenne|mittelwert|durchschnitt|promedio|média"
)
_LEADING_WORDS = "overall|all|mean"  # Further on in a cell, these are ordinary words.
_NAMED = (
    rf"(?i)^((.{{0,60}}\PL)?({_WORDS})|\PL*({_LEADING_WORDS}))(\PL.{{0,60}})?$"
    rf"|^.{{0,30}}([合小総总總][计計]|[합소총]계).{{0,30}}$"
)
# `_NAMED` takes milliseconds to compile, so it is tried only where this simpler pattern finds something.
_MAYBE_NAMED = "(?i)" + f"{_WORDS}|{_LEADING_WORDS}|[计計계]".replace(r"\pL*", "")
_STATISTIC = r"(?i)^\W*(min|max|minimum|maximum|count|median|st(d|dev)|std\.? ?dev|variance)\W*$"


class RawTable(Protocol):
    """What the search needs of a table: its rows as they are stored, with any totals still among them.

    `Source` is one, and documents these members. Its batches leave the totals out, so they are not listed.
    """

    name: str
    dialect: str
    options: ReadOptions
    estimated_rows: int | None
    piece_rows: Sequence[int]

    @property
    def names(self) -> list[str]:
        """The names of the columns."""

    def single_valued(self, columns: Sequence[str]) -> list[str]:
        """Return those of the columns whose cells are numbers or text."""

    def chunks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield every row of these columns, in order."""

    def piece(self, columns: Sequence[str], index: int) -> Iterator[pa.RecordBatch]:
        """Yield the rows of one of the pieces that `piece_rows` counts."""


class Totals:
    """Finds the rows of one table that are totals.

    Attributes:
        rows: Their numbers. It is complete for all the rows that `watch` has let through.
        settled: Whether `rows` is final. Until it is, the table's chunks must be read through `watch`.
    """

    def __init__(self, source: RawTable) -> None:
        self.source = source
        self.rows: NDArray[np.int64] = np.empty(0, np.int64)
        self.settled = True
        self._parsers: dict[str, NumberParser] = {}
        self._labels: list[str] = []
        names = source.names
        ends = list(dict.fromkeys(names[:FIRST_COLUMNS] + names[-LAST_COLUMNS:]))
        if columns := source.single_valued(ends):
            self._begin(columns)

    @property
    def columns(self) -> list[str]:
        """The columns that are read to find totals."""
        return [*self._parsers, *self._labels]

    def watch(self, chunks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Pass on the whole table's chunks, holding back the last rows until they have been looked at."""
        held: deque[pa.RecordBatch] = deque()
        passed = waiting = 0
        for chunk in chunks:
            held.append(chunk)
            waiting += len(chunk)
            while waiting - len(held[0]) >= TAIL_ROWS:
                passed, waiting = passed + len(held[0]), waiting - len(held[0])
                yield held.popleft()
        self._end(held)
        if len(self.rows) and self.rows[0] < passed:
            raise DataError(
                f"{self.source.name}, row {self.rows[0] + 1:,}, is a subtotal, which showed only at the "
                "end of this long table. Remove the subtotals, or pass --keep_totals if they are data."
            )
        yield from held

    def _begin(self, columns: Sequence[str]) -> None:
        source, width = self.source, len(self.source.names)
        wanted = min(HEAD_ROWS, max(HEAD_CELLS // width, 200))
        head, whole = _first_rows(source.chunks(columns), wanted)
        if len(head) < 3:
            return
        self._choose_columns(head)
        if not self._parsers:
            return
        values, labels = self._evidence(head)
        if whole:
            self.rows = sums.find_totals(values, labels)
        elif (source.estimated_rows or SMALL_CELLS) * width <= SMALL_CELLS or _suspect(values, labels):
            self._search()
        elif pieces := source.piece_rows:
            last = range(max(len(pieces) - 1 - (pieces[-1] < TAIL_ROWS), 0), len(pieces))
            self._end(deque((chunk for at in last for chunk in source.piece(self.columns, at)), 3))
        else:
            self.settled = False

    def _end(self, last: Sequence[pa.RecordBatch]) -> None:
        if last:
            tail = pa.Table.from_batches([chunk.select(self.columns) for chunk in last])
            if _suspect(*self._evidence(tail.slice(max(len(tail) - TAIL_ROWS, 0)))):
                self._search()
        self.settled = True

    def _choose_columns(self, head: pa.Table) -> None:
        source = self.source
        for name, column in zip(head.column_names, head.columns, strict=True):
            sample = arrays.plain(column.slice(0, 1000))
            if sample.type.id not in arrays.TEXT:
                self._parsers[name] = NumberParser()
            elif parser := NumberParser.if_numbers(sample, Context(name, source.dialect, source.options)):
                self._parsers[name] = parser
            else:
                self._labels.append(name)
        names = list(self._parsers)
        for name in names[NUMBER_COLUMNS // 2 : -(NUMBER_COLUMNS // 2)]:
            del self._parsers[name]
        del self._labels[LABEL_COLUMNS:]

    def _evidence(self, rows: pa.Table | pa.RecordBatch) -> tuple[sums.Values, NDArray[np.int8]]:
        """The numbers of these rows, and what their text says of each."""
        values = np.empty((len(rows), len(self._parsers)))
        named, statistic = np.zeros((2, len(rows)), np.bool_)
        blank = np.full(len(rows), bool(self._labels))
        for at, (name, parser) in enumerate(self._parsers.items()):
            cells = arrays.plain(rows[name])
            values[:, at], unreadable = parser.parse(cells)
            if unreadable is not None and cells.type.id in arrays.TEXT:  # A "Total" below a column of years.
                named[unreadable] |= _is_named(arrays.select(cells, unreadable))
                statistic[unreadable] |= _matches(arrays.select(cells, unreadable), _STATISTIC)
        for name in self._labels:
            cells = arrays.plain(rows[name])
            filled = arrays.present(cells) & (np.diff(arrays.text_bytes(cells)[0]) > 0)
            named[filled] |= _is_named(arrays.select(cells, filled))
            statistic[filled] |= _matches(arrays.select(cells, filled), _STATISTIC)
            blank &= ~filled
        return values, np.select([named, statistic, blank], [sums.NAMED, sums.STATISTIC, sums.BLANK]).astype(
            np.int8
        )

    def _search(self) -> None:
        """Go through the whole table. Its numbers wait on disk, since they are read in both directions."""
        with tempfile.TemporaryFile() as file:
            labels = []
            for chunk in filter(len, self.source.chunks(self.columns)):
                values, own = self._evidence(chunk)
                file.write(values.tobytes())
                labels.append(own)
            file.flush()
            mapped = np.asarray(np.memmap(file, np.float64, "r+")).reshape(-1, len(self._parsers))
            self.rows = sums.find_totals(mapped, np.concatenate(labels))


def _first_rows(chunks: Iterable[pa.RecordBatch], wanted: int) -> tuple[pa.Table, bool]:
    """So many rows, and whether the table has no others."""
    found, count = [], 0
    for chunk in chunks:
        found.append(chunk)
        if (count := count + len(chunk)) > wanted:
            break
    table = pa.Table.from_batches(found, None if found else pa.schema([]))
    return table.slice(0, min(wanted, count)), count <= wanted


def _is_named(texts: pa.Array) -> NDArray[np.bool_]:
    maybe = _matches(texts, _MAYBE_NAMED)
    return _matches(texts, _NAMED) if maybe.any() else maybe


def _matches(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    encoded = texts.dictionary_encode()
    named = arrays.flags(pc.match_substring_regex(encoded.dictionary, pattern))
    return named[arrays.slots(encoded.indices, np.int32)]


def _suspect(values: sums.Values, labels: NDArray[np.int8]) -> bool:
    """Whether a stretch of a long table shows that it may have totals."""
    named = int(np.count_nonzero(labels == sums.NAMED))
    # Adding rows up is slow, and the total of a longer group stands out among the rows up to it.
    if 0 < named <= 3 or any(sums.towers(values[:rows]) for rows in (2_000, 3_000, 4_500, 7_000, HEAD_ROWS)):
        return True
    rows = len(values) if named else TAIL_ROWS
    return bool(len(sums.find_totals(values[:rows], labels[:rows])))
