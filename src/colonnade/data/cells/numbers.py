"""Number columns: settle the decimal mark once, then read in bulk."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.data.cells import arrays
from colonnade.data.cells.number_text import OTHER_MARK, bare_pattern, common_pattern, read_number
from colonnade.data.cells.parsed import FEW, UNREADABLE, Context, Parsed, from_array, from_list
from colonnade.errors import DataError, quote

# The decimal mark that a dialect suggests, for a cell like 1.234 and for a cell like 1,234.
_PRIORS: dict[str, dict[str, str]] = {"comma": {".": ".", ",": "."}, "semicolon": {",": ","}}
_OTHER_PRIORS = {".": "."}
# Programs write these, so 1.234 in them is a decimal and not worth a notice.
_PROGRAMS = ("comma", "json", "arrow", "xlsx")
_DOLLARS = re.compile(r"[\s(+-]*[$£¥]")
_GLANCE = 128


@dataclass
class _Evidence:
    """What a sample says about its decimal mark."""

    votes: Counter[str] = field(default_factory=Counter)  # Rows that only read with this decimal mark.
    ambiguous: int = 0  # Rows that read with both.
    example: str = ""  # One of those, with a comma if any has one.
    grouping: set[str] = field(default_factory=set)  # Marks that may group digits.


class NumberParser:
    """Reads one column of one file.

    With a `decimal` mark, cells that contradict it are unreadable. With none, each cell is read by
    itself, and `guesses` gives the decimal mark for the ambiguous: under "." for 1.234, "," for 1,234.
    """

    def __init__(
        self,
        dialect: str = "arrow",
        decimal: str | None = None,
        thousands: str | None = None,
        guesses: dict[str, str] | None = None,
    ) -> None:
        self.dialect = dialect
        self.decimal = decimal
        self.thousands = thousands
        self.guesses = _OTHER_PRIORS if guesses is None else guesses
        self.grouped = False  # Whether the sample groups digits with the other mark.
        self.notice: str | None = None
        # The mark that is always the decimal one in a cell with no other: the bulk paths rely on it.
        self._mark = decimal or next((mark for mark in ".," if self.guesses.get(mark) == mark), "")
        self._bare = re.compile(bare_pattern(self._mark))

    @classmethod
    def detect(cls, sample: pa.Array, context: Context) -> Self:
        """A parser for the column that begins with `sample`."""
        dialect, thousands = context.dialect, context.options.thousands
        evidence = _evidence(arrays.plain(sample), thousands)
        guesses, settled = _guesses(context, len(sample) > 0)
        decimal = context.options.decimal or OTHER_MARK.get(thousands or "")
        notice = None
        if decimal is None:
            decimal, notice = _choose(evidence, guesses, settled, context)
        parser = cls(dialect, decimal, thousands, guesses)
        parser.grouped = decimal is not None and OTHER_MARK[decimal] in evidence.grouping
        parser.notice = notice
        return parser

    def convention(self) -> dict[str, Any]:
        """What to save with a model, as `Context.trained`."""
        return {"dialect": self.dialect, "decimal": self.decimal, "grouped": self.grouped}

    def parse(self, array: pa.Array) -> Parsed:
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
            return from_array(self._read_text(array))
        if pa.types.is_decimal(array.type):
            # Arrow's direct cast can be a bit off the nearest float, which the same digits in a CSV give.
            return from_array(arrays.floats(array.cast(pa.string())))
        return from_array(arrays.nonsense(array))

    def read(self, text: str | None) -> float:
        """One cell: NaN if missing, infinite if unreadable. The bulk paths give just what this does."""
        if text is None:
            return math.nan
        if self._bare.fullmatch(text):
            return float(text.replace(",", "."))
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
        common = arrays.matches(array, common_pattern(self._mark, self.thousands if self.decimal else ""))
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


def _shown(text: str, decimal: str) -> str:
    return f"{read_number(text, decimal):.15g}"


def _guesses(context: Context, sampled: bool) -> tuple[dict[str, str], bool]:
    """The decimal mark for each kind of ambiguous cell, and whether training vouches for it."""
    trained = context.precedent(sampled)
    decimal = trained.get("decimal")
    if decimal is None:
        return _PRIORS.get(context.dialect, _OTHER_PRIORS), False
    if decimal == "," and not trained.get("grouped") and context.dialect in _PROGRAMS:
        # Training had 1,5 but never 1.234, which here is more likely a program's plain decimal.
        return {".": ".", ",": ","}, True
    return {".": decimal, ",": decimal}, True


def _choose(
    evidence: _Evidence, guesses: dict[str, str], settled: bool, context: Context
) -> tuple[str | None, str | None]:
    """The column's decimal mark, if the sample has any mark, and a notice if the choice is in doubt."""
    text = evidence.example
    mark = "," if "," in text else "."
    decimal = guess = guesses.get(mark)
    if evidence.votes.total():
        usual = guesses.get(",", ".")
        decimal = max((usual, OTHER_MARK[usual]), key=evidence.votes.__getitem__)
        # One stray 1,5 would make every 1.234 a thousand times larger.
        doubted = guess not in (None, decimal) and evidence.ambiguous > evidence.votes[decimal]
    elif not text:
        return None, None
    else:
        trained = context.trained or {}
        dots_grouped = trained.get("decimal") == "," and bool(trained.get("grouped"))
        doubted = not settled and (mark == "," or context.dialect not in _PROGRAMS or dots_grouped)
        if not settled and _DOLLARS.match(text):
            decimal = "."
    if decimal is None:
        raise DataError(
            f"{context.where}: {quote(text)} could be {_shown(text, mark)} or "
            f"{_shown(text, OTHER_MARK[mark])}, and no other cell settles it. Name the decimal mark "
            "with --decimal '.' or --decimal ',' (or the thousands separator with --thousands)."
        )
    if not doubted:
        return decimal, None
    return decimal, (
        f"{context.where}: {quote(text)} is read as {_shown(text, decimal)}. If it means "
        f"{_shown(text, OTHER_MARK[decimal])}, pass --decimal {OTHER_MARK[decimal]!r}."
    )


def _evidence(sample: pa.Array, thousands: str | None) -> _Evidence:
    if sample.type.id not in arrays.TEXT or not len(sample):
        return _Evidence()
    _, data = arrays.text_bytes(sample)
    marks = [mark for mark in ".," if (data == ord(mark)).any()]
    if not marks:
        return _Evidence()
    if len(marks) == 1:
        # Most columns are settled by their first cells, which matters in a table of thousands.
        votes = arrays.matches(sample[:_GLANCE].drop_null(), _clear_pattern(marks[0])).sum()
        if votes > _GLANCE // 4:
            return _Evidence(Counter({marks[0]: int(votes)}))
    sample = sample.drop_null()
    # The dot of "Rs." or "kr." is no mark.
    has = {mark: arrays.flags(pc.match_substring_regex(sample, f"(?:^|[^a-z])[{mark}]")) for mark in ".,"}
    marked = has["."] | has[","]
    reads = {mark: arrays.matches(sample, common_pattern(mark, thousands)) for mark in ".,"}
    if (rare := marked & ~reads["."] & ~reads[","]).any():
        for mark in ".,":
            parser = NumberParser(decimal=mark, thousands=thousands)
            reads[mark][rare] = ~np.isnan(parser.parse(arrays.select(sample, rare)).values)
    evidence = _Evidence()
    for mark, other in OTHER_MARK.items():
        evidence.votes[mark] = int((marked & reads[mark] & ~reads[other]).sum())
        if (reads[mark] & has[other]).any():
            evidence.grouping.add(other)
        if (ambiguous := has[mark] & reads[mark] & reads[other]).any():
            evidence.ambiguous += int(ambiguous.sum())
            evidence.example = sample[int(ambiguous.argmax())].as_py()
    return evidence


def _clear_pattern(mark: str) -> str:
    """Bare numbers whose mark can only be the decimal one."""
    return f"[+-]?(?:[0-9]*[{mark}](?:[0-9]{{1,2}}|[0-9]{{4,}})|(?:0|[0-9]{{4,}})[{mark}][0-9]+)"
