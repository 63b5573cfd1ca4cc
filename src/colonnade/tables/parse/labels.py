"""Which class a cell names, however it is typed or spelled."""

import datetime
import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.tables.parse.arrays import NUMERIC, TEXT, by_distinct, plain, present
from colonnade.tables.parse.parsed import FEW

MISSING = -1
UNSEEN = -2
PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")

# Missing in a number or date column. In a category column all but the blank are labels.
MISSING_WORDS = frozenset(
    {
        "",
        "?",
        ".",
        "..",
        "-",
        "--",
        "---",
        "–",
        "—",
        "\\n",
        "(blank)",
        "(null)",
        "missing",
        "nil",
        "none",
        "null",
    }
    | {"na", "n/a", "n.a.", "<na>", "#n/a", "#na", "#n/a n/a", "#null!", "nan", "-nan", "+nan", "nat"}
)

_TRUTH = dict.fromkeys(("yes", "y", "true", "t", "1", "on"), True)
_TRUTH |= dict.fromkeys(("no", "n", "false", "f", "0", "off"), False)

# No-break spaces look like spaces, and the others like nothing.
_INVISIBLE = str.maketrans("\u00a0\u2007\u202f", "   ", "\ufeff\u200b\u200e\u200f\u2060")
_DIRECT = TEXT | NUMERIC
_WHOLE = re.compile(r"(-?[1-9][0-9]*)\.0+|-?0\.0+")
# A comma before exactly three digits may be a thousands separator, so that is left as text.
_NUMBER = re.compile(r"(?![+-]?[1-9]\d{0,2},\d{3}$)[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", re.ASCII)
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[t ]\d", re.ASCII)


def label_key(value: object) -> str | None:
    """Return the text that identifies a cell's class, or None for a missing value.

    It is the same for 7, 7.0, "7" and " 7.0 ".
    """
    if isinstance(value, str):
        key = value.rstrip("\0").strip()  # Fixed-width exports pad with NULs.
        if not key.isascii():
            key = unicodedata.normalize("NFC", key.translate(_INVISIBLE).strip())
        if "." in key and key[-1] == "0" and (whole := _WHOLE.fullmatch(key)):
            return whole[1] or "0"
        return key or None
    if isinstance(value, int):
        return str(value)
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]") if value.dtype == "datetime64[ns]" else value
    if isinstance(value, np.generic):
        return label_key(value.item())
    if value is None or value != value:
        return None
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        return label_key(value.decode(errors="backslashreplace"))
    return label_key(format(value, "f") if isinstance(value, Decimal) else str(value))


def truth(key: str) -> bool | None:
    """Return what a yes-or-no word means, or None for any other."""
    return _TRUTH.get(key.strip().casefold())


def loose_key(key: str) -> str:
    """Return a form of a key that is the same across letter case, and for one number, moment or truth."""
    meaning = truth(key)
    return str(int(meaning)) if meaning is not None else _value_key(key) or key.casefold()


def _value_key(key: str) -> str | None:
    """One spelling for each number and each moment. None for other text."""
    if key.isdigit():
        return key.lstrip("0") or "0"
    if not key or key[0] not in "+-.,0123456789" or len(key) > 64:
        return None
    text = key.lower()
    if _NUMBER.fullmatch(text):
        digits = format(Decimal(text.replace(",", ".")), "f")
        if "." in digits:
            number = float(digits)
            # A float32 0.1 arrives as 0.10000000149011612.
            if len(digits) > 14 and abs(number) < 2**24 and float(np.float32(number)) == number:
                digits = np.format_float_positional(np.float32(number))
            digits = digits.rstrip("0").removesuffix(".")
        return "0" if digits == "-0" else digits
    if _MOMENT.match(text):
        try:
            moment = datetime.datetime.fromisoformat(key.upper())
            if moment.tzinfo:
                moment = moment.astimezone(datetime.UTC).replace(tzinfo=None)
        except (ValueError, OverflowError):
            return None
        return moment.isoformat().removesuffix("T00:00:00")
    return key if len(key) == 10 and key[4] == key[7] == "-" else None


class LabelIndex:
    """Finds cells among known keys: the exact key, else the only one that is spelled alike."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._positions: dict[str | None, int] = {key: position for position, key in enumerate(keys)}
        self._positions[None] = MISSING
        self._keys = keys

    def lookup(self, array: pa.Array) -> NDArray[np.int64]:
        """Return each cell's position in the keys, or MISSING, or UNSEEN."""
        if len(array) <= FEW and array.type.id in _DIRECT:
            return np.array(self._find_all(array.to_pylist()), np.int64)
        array = plain(array)
        if pa.types.is_timestamp(array.type) and array.type.unit == "ns":
            array = array.cast(pa.timestamp("us", array.type.tz), safe=False)
        if not pa.types.is_nested(array.type) and array.null_count < len(array):
            try:
                return by_distinct(array, self._find_all, np.int64)
            except (OverflowError, ValueError, pa.ArrowNotImplementedError):  # Python has no such value.
                return np.array([self._find_scalar(cell) for cell in array], np.int64)
        return np.where(present(array), UNSEEN, MISSING)

    def _find_scalar(self, cell: pa.Scalar) -> int:
        try:
            return self._find(cell.as_py())
        except (OverflowError, ValueError):
            return UNSEEN

    def _find_all(self, values: list[Any]) -> list[int]:
        known = self._positions.get
        return [self._find(value) if (found := known(value)) is None else found for value in values]

    def _find(self, value: object) -> int:
        key = label_key(value)
        found = self._positions.get(key)
        if found is not None:
            return found
        assert key is not None
        # Narrowest first, so that "t" finds "T" even where "Y" is a class too.
        found = self._only(key.casefold(), self._by_case)
        if found is None and (spelling := _value_key(key)):
            found = self._only(spelling, self._by_value)
        if found is None and (meaning := truth(key)) is not None:
            found = self._by_truth.get(meaning)
        return UNSEEN if found is None else found

    def _only(self, form: str, others: dict[str, int]) -> int | None:
        """The position of the one key with this form; UNSEEN if there are several, None if none."""
        same, other = self._positions.get(form), others.get(form)
        return other if same is None else same if other is None else UNSEEN

    def _table(self, form_of: Callable[[str], str | None]) -> dict[str, int]:
        """Positions by form. Keys that are their own form are left out: the exact table has them."""
        table: dict[str, int] = {}
        for position, key in enumerate(self._keys):
            form = form_of(key)
            if form is not None and form != key:
                table[form] = UNSEEN if form in table else position
        return table

    @cached_property
    def _by_case(self) -> dict[str, int]:
        return self._table(str.casefold)

    @cached_property
    def _by_value(self) -> dict[str, int]:
        return self._table(_value_key)

    @cached_property
    def _by_truth(self) -> dict[bool, int]:
        # Beside other labels, "F" is a grade or a sex and "0" is a count. Neither is what "no" means.
        shortest = 1 if all(truth(key) is not None for key in self._keys) else 2
        table: dict[bool, int] = {}
        for position, key in enumerate(self._keys):
            if shortest <= len(key) <= 5 and (meaning := truth(key)) is not None:
                table[meaning] = UNSEEN if meaning in table else position
        return table
