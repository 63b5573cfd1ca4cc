"""Number columns: settle the decimal mark once, then read in bulk."""

import math
import re
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.errors import DataError
from colonnade.tables.parse import arrays, date_numbers, decimal_mark
from colonnade.tables.parse.number_text import OTHER_MARK, bare_pattern, common_pattern, read_number
from colonnade.tables.parse.parsed import (
    FEW,
    UNREADABLE,
    Context,
    Parsed,
    from_array,
    from_list,
    is_second_spelling,
)
from colonnade.tables.parse.units import ANY, Units

_DIGITS = frozenset("0123456789")


class NumberParser:
    """Reads one number column of one file.

    With a `decimal` mark, cells that contradict it are unreadable. With none, each cell is read by itself,
    and `guesses` gives the decimal mark for the ambiguous: under "." for 1.234, "," for 1,234. Without
    `units`, a cell that has a unit, a letter for thousands, or a duration is unreadable.
    """

    def __init__(
        self,
        dialect: str = "arrow",
        decimal: str | None = None,
        thousands: str | None = None,
        guesses: dict[str, str] | None = None,
        units: Units | None = None,
    ) -> None:
        self.dialect = dialect
        self.decimal = decimal
        self.thousands = thousands
        self.guesses = decimal_mark.OTHER_PRIORS if guesses is None else guesses
        self.units = units
        self.grouped = False  # Whether the sample groups digits with the other mark.
        self.notice: str | None = None
        self._where: str | None = None  # Names the column if its mark was detected, and so needs checking.
        # The mark that is always the decimal one in a cell with no other: the bulk paths rely on it.
        self._mark = decimal or next((mark for mark in ".," if self.guesses.get(mark) == mark), "")
        self._bare = re.compile(bare_pattern(self._mark))

    @classmethod
    def detect(
        cls,
        sample: pa.Array,
        context: Context,
        known: tuple[float, float] | None = None,
        with_units: bool = True,
    ) -> Self:
        """Return a parser for the column that begins with `sample`. `known` is its range in training."""
        sample, options = arrays.plain(sample), context.options
        units = Units.detect(sample, context) if with_units else None
        choice = decimal_mark.choose(sample, context, known)
        parser = cls(context.dialect, choice.decimal, options.thousands, choice.guesses, units)
        parser.grouped, parser.notice = choice.grouped, choice.notice
        if len(sample) and not (options.decimal or options.thousands):
            parser._where = context.where
        return parser

    @classmethod
    def detect_in(cls, sample: Callable[[], pa.Array], context: Context) -> Self:
        """Return what `detect` does, given a function that returns the sample, as `Spelling` calls it."""
        return cls.detect(sample(), context)

    @classmethod
    def lenient(cls, decimal: str | None = None) -> Self:
        """Return a parser that refuses nothing, for finding out whether a column holds numbers at all."""
        return cls(decimal=decimal, guesses={".": ".", ",": "."}, units=Units(ANY))

    @classmethod
    def if_numbers(cls, sample: pa.Array, context: Context) -> Self | None:
        """Return a parser that refuses nothing, if most of the first cells of this text are numbers."""
        texts = [text for text in sample[:256].to_pylist() if text and text.strip()][:FEW]
        if 2 * sum(not _DIGITS.isdisjoint(text) for text in texts) <= len(texts):
            return None
        if 2 * sum(math.isinf(cls.lenient().read(text)) for text in texts) >= len(texts):
            return None
        try:
            return cls.lenient(decimal_mark.choose(sample, context).decimal)
        except DataError:
            return cls.lenient()

    def convention(self) -> dict[str, Any]:
        """Return how the column is spelled, which a model saves and gives back as `Context.trained`."""
        units = {"units": self.units.convention()} if self.units else {}
        return {"dialect": self.dialect, "decimal": self.decimal, "grouped": self.grouped} | units

    def parse(self, array: pa.Array) -> Parsed:
        """Return the cells as float64 values, with a mask of those that can't be read."""
        kind = array.type.id
        if len(array) <= FEW:
            if kind in arrays.NUMERIC:
                return from_list(array.to_pylist())
            if kind in arrays.TEXT:
                return from_list(self._read_all(array.to_pylist()))
        array = arrays.plain(array)
        if array.type.id in arrays.NUMERIC:
            return from_array(arrays.floats(array))
        if array.type.id in arrays.TEXT and len(array):
            parsed = from_array(self._read_text(array))
            if parsed.unreadable is not None:
                self._check_mark(arrays.select(array, parsed.unreadable))
            return parsed
        if self.units and (pa.types.is_time(array.type) or pa.types.is_duration(array.type)):
            ticks = arrays.slots(array, np.int32 if array.type.bit_width == 32 else np.int64)
            seconds = date_numbers.from_ticks(ticks, date_numbers.PER_SECOND[array.type.unit])
            return Parsed(np.where(arrays.present(array), self.units.in_own_unit(seconds), np.nan), None)
        if pa.types.is_decimal(array.type):
            # Arrow's direct cast can be a bit off the nearest float, which the same digits in a CSV give.
            return from_array(arrays.floats(array.cast(pa.string())))
        return from_array(arrays.nonsense(array))

    def read(self, text: str | None) -> float:
        """Return one cell's value: NaN if missing, infinite if unreadable.

        `parse` always agrees with this.
        """
        if text is None:
            return math.nan
        if self._bare.fullmatch(text):
            return float(text.replace(",", "."))
        return self.units.read(text, self._read_number) if self.units else self._read_number(text)

    def _check_mark(self, unreadable: pa.Array) -> None:
        """Refuse a column whose mark changes further down. Cells that read both ways would be wrong."""
        if self._where and self.decimal:
            other = OTHER_MARK[self.decimal]
            if is_second_spelling(unreadable, lambda text: math.isfinite(read_number(text, other))):
                raise decimal_mark.two_spellings(self._where)

    def _read_number(self, text: str) -> float:
        if self.decimal:
            return read_number(text, self.decimal, self.thousands)
        dot, comma = read_number(text, ".", self.thousands), read_number(text, ",", self.thousands)
        if not math.isfinite(dot):
            return comma
        if dot == comma or not math.isfinite(comma):
            return dot
        guess = self.guesses.get("," if "," in text else ".")
        return dot if guess == "." else comma if guess == "," else UNREADABLE

    def _read_all(self, texts: list[str | None]) -> list[float]:
        return [self.read(text) for text in texts]

    def _read_text(self, array: pa.Array) -> NDArray[np.float64]:
        """Bare numbers by Arrow's cast. A cast that fails is slow, so the other cells are masked first."""
        offsets, data = arrays.text_bytes(array)
        filled = arrays.present(array) & (offsets[1:] > offsets[:-1])
        if not filled.any():
            return np.full(len(array), np.nan)
        bare = filled & (data.take(offsets[1:] - 1) - ord("0") < 10)
        odd = (data - ord("+") > ord("9") - ord("+")) & (data | 32 != ord("e"))
        for mark in ".,".replace(self._mark, ""):
            odd |= data == ord(mark)
        bare[np.searchsorted(offsets, np.flatnonzero(odd).astype(offsets.dtype), "right") - 1] = False
        if self._mark == ",":
            data = _with_dots(data)
        try:
            values = arrays.floats(arrays.text_array(offsets, data, bare))
        except pa.ArrowInvalid:
            bare[bare] = arrays.matches(arrays.select(array, bare), self._bare.pattern)
            values = arrays.floats(arrays.text_array(offsets, data, bare))
        if (rest := filled & ~bare).any():
            values[rest] = self._read_formatted(arrays.select(array, rest))
        return values

    def _read_formatted(self, array: pa.Array) -> NDArray[np.float64]:
        """Padded, grouped and money cells by dropping their trimmings; the rest one by one."""
        thousands, signs = self.thousands if self.decimal else "", self.units.signs if self.units else "$£€"
        common = arrays.matches(array, common_pattern(self._mark, thousands, signs))
        values = np.empty(len(array))
        if common.any():
            chosen = arrays.select(array, common)
            offsets, data = arrays.text_bytes(chosen)
            keep = (data - ord("0") < 10) | (data == ord("-")) | (data == ord("%"))
            if self._mark:
                keep |= data == ord(self._mark)
            ends = np.zeros(len(data) + 1, offsets.dtype)
            np.cumsum(keep, out=ends[1:])
            digits = arrays.text_array(ends[offsets], _with_dots(data[keep]), np.ones(len(chosen), np.bool_))
            values[common] = arrays.floats(pc.replace_substring(digits, "%", "e-2"))
        if not common.all():
            values[~common] = arrays.by_distinct(arrays.select(array, ~common), self._read_all, np.float64)
        return values


def _with_dots(data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return data + (data == ord(",")).view(np.uint8) * np.uint8(ord(".") - ord(","))
