"""Date columns: settle the order of day and month once, then read seconds since 1970 in bulk."""

import datetime
import math
import re
from collections import Counter
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.data.cells import arrays, date_numbers
from colonnade.data.cells.date_text import DAY, read_date, read_formatted
from colonnade.data.cells.labels import MISSING_WORDS, label_key
from colonnade.data.cells.parsed import FEW, UNREADABLE, Context, Parsed, from_array, from_list
from colonnade.errors import ConfigError, DataError, quote

# The years 1 to 9999.
_FIRST, _END = -62_135_596_800, 253_402_300_800
_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE]\+?[0-9]+)?")
_ISO = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,6})?)?ZONE)"
# What Arrow casts, and to which type.
_CASTS = (
    (_ISO.replace("ZONE", "") + "?$", pa.timestamp("us")),
    (_ISO.replace("ZONE", "(?:Z|[+-][0-9]{2}(?::?[0-9]{2})?)") + "$", pa.timestamp("us", "UTC")),
)
_REMEMBERED = 16_384  # Texts: over forty years of days.


class DateParser:
    """Reads one column of one file.

    With an `order` of day and month, or a `unit` for numbers, cells that contradict it are unreadable.
    Without, each cell is read by itself, and `guesses` has the order and unit for those that can't be.
    """

    def __init__(
        self,
        dialect: str = "arrow",
        order: str | None = None,
        unit: str | None = None,
        format: str | None = None,
        guesses: dict[str, Any] | None = None,
    ) -> None:
        self.dialect = dialect
        self.order = order
        self.unit = unit
        self.format = format
        self.guesses = guesses or {}
        self.notice: str | None = None
        self._seen: dict[str | None, float] = {}

    @classmethod
    def detect(cls, sample: pa.Array, context: Context, format: str | None = None) -> Self:
        """A parser for the column that begins with `sample`. `format` is for strptime."""
        sample = arrays.plain(sample)
        trained = context.precedent(len(sample) > 0)
        written = _format_order(format, context.where) if format else None
        guesses = {"order": written or trained.get("order"), "unit": trained.get("unit")}
        order: str | None = context.options.date_order
        votes, ambiguous = _evidence(sample, None if written else format)
        notice = None
        if order is None and written:
            order = written if votes or ambiguous else None
            if votes and not votes[written] and not context.training:
                [order] = votes
                notice = (
                    f"{context.where}: these dates don't fit the model's datetime_format {quote(format)}, "
                    f"so they are read as {order}. Pass --date_order {written} to overrule that."
                )
        elif order is None and votes and votes["dmy"] != votes["mdy"]:
            order = votes.most_common(1)[0][0]
        elif order is None and ambiguous:
            order = guesses["order"]
            if order is None:
                order, notice = "dmy", _assume_day_first(ambiguous, context.where)
        if written and order and order != written:
            format = None
        parser = cls(context.dialect, order, _usual_unit(sample), format, guesses)
        parser.notice = notice
        return parser

    def convention(self) -> dict[str, Any]:
        """What to save with a model, as `Context.trained`."""
        return {"dialect": self.dialect, "order": self.order, "unit": self.unit}

    def parse(self, array: pa.Array) -> Parsed:
        array = arrays.plain(array)
        kind = array.type
        if kind.id in arrays.TEXT:
            if len(array) <= FEW:
                return from_list(self._read_all(array.to_pylist()))
            values = self._read_text(array)
        elif pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            values = _typed(array)
        elif not _is_number(kind):
            values = arrays.nonsense(array)
        elif self.format:
            values = arrays.by_distinct(array, lambda cells: self._read_all([*map(label_key, cells)]), float)
        else:
            values = self._read_numbers(arrays.floats(array))
        return from_array(np.where((values < _FIRST) | (values >= _END), UNREADABLE, values))

    def read(self, text: str | None) -> float:
        """One cell: NaN if missing, infinite if unreadable. The bulk paths give just what this does."""
        text = (text or "").strip()
        if text.casefold() in MISSING_WORDS:
            return math.nan
        seconds = read_formatted(text, self.format) if self.format else UNREADABLE
        if seconds == UNREADABLE and _NUMBER.fullmatch(text):
            seconds = self._read_numbers(np.array([float(text)])).item()
        elif seconds == UNREADABLE:
            dmy, mdy = read_date(text)
            order = self.order or self.guesses.get("order")
            if dmy == mdy or (not self.order and (math.isinf(dmy) or math.isinf(mdy))):
                seconds = mdy if math.isinf(dmy) else dmy
            elif order:
                seconds = dmy if order == "dmy" else mdy
        return seconds if _FIRST <= seconds < _END else UNREADABLE

    def _read_all(self, texts: list[str | None]) -> list[float]:
        # The same days come back in every batch.
        seen = self._seen
        values = [seen[text] if text in seen else self.read(text) for text in texts]
        if len(seen) < _REMEMBERED:
            seen.update(pair for pair in zip(texts, values, strict=True) if len(pair[0] or "") < 40)
        return values

    def _read_text(self, array: pa.Array) -> NDArray[np.float64]:
        values = np.full(len(array), np.nan)
        offsets, _ = arrays.text_bytes(array)
        rest = arrays.present(array) & (offsets[1:] > offsets[:-1])
        for pattern, kind in () if self.format else (*_CASTS, (f"^{_NUMBER.pattern}$", None)):
            if not rest.any():
                break
            chosen = rest.copy()
            chosen[rest] = arrays.flags(pc.match_substring_regex(arrays.select(array, rest), pattern))
            if not chosen.any():
                continue
            cells = arrays.select(array, chosen)
            try:
                values[chosen] = (
                    _typed(cells.cast(kind)) if kind else self._read_numbers(arrays.floats(cells))
                )
            except pa.ArrowInvalid:  # One is like 30 February.
                continue
            rest &= ~chosen
        if rest.any():
            values[rest] = arrays.by_distinct(arrays.select(array, rest), self._read_all, np.float64)
        return values

    def _read_numbers(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        values = np.where(np.isnan(numbers), np.nan, UNREADABLE)
        rest = np.isfinite(numbers)
        for unit, chosen in {}.items() if self.unit else date_numbers.units(numbers).items():
            values[chosen] = date_numbers.to_seconds(numbers[chosen], unit)
            rest &= ~chosen
        if (usual := self.unit or self.guesses.get("unit")) and rest.any():
            values[rest] = date_numbers.to_seconds(numbers[rest], usual)
        return values


def calendar(seconds: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """The parts of each moment, in UTC. Days of the month and of the year count from 1; Monday is 0."""
    known = np.isfinite(seconds)
    whole, within = np.divmod(np.where(known, seconds, 0), DAY)
    days = whole.astype(np.int64)
    dates = days.view("datetime64[D]")
    months, years = dates.astype("datetime64[M]"), dates.astype("datetime64[Y]")
    parts = {
        "days": seconds / DAY,
        "year": years.view(np.int64) + 1970,
        "month": months.view(np.int64) % 12 + 1,
        "day": (dates - months).view(np.int64) + 1,
        "day_of_year": (dates - years).view(np.int64) + 1,
        "weekday": (days + 3) % 7,
        "hour": within / 3600,
    }
    return dict(zip(parts, np.where(known, np.array([*parts.values()], np.float64), np.nan), strict=True))


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _typed(array: pa.Array) -> NDArray[np.float64]:
    """Arrow keeps zoned timestamps in UTC and naive ones as written, which is what we want of both."""
    if pa.types.is_date32(array.type):
        values = arrays.slots(array, np.int32) * float(DAY)
    else:
        per_second = date_numbers.PER_SECOND[getattr(array.type, "unit", "ms")]
        values = date_numbers.from_ticks(arrays.slots(array, np.int64), per_second)
    return np.where(arrays.present(array), values, np.nan) if array.null_count else values


def _format_order(format: str, where: str) -> str | None:
    """Check a strptime format. Its order of day and month, if it begins with them."""
    try:
        datetime.datetime.strptime(
            datetime.datetime(2024, 3, 4, tzinfo=datetime.UTC).strftime(format), format
        )
        if "%" not in format:
            raise ValueError("it has no directive")
    except (ValueError, re.error) as error:
        raise ConfigError(
            f"{where}: datetime_format {quote(format)} isn't a strptime format ({error}). "
            "Write it like '%d/%m/%Y %H:%M'."
        ) from None
    start = re.match(r"%d[/.-]%m[/.-]%[Yy]|(%m[/.-]%d[/.-]%[Yy])", format)
    return None if start is None else "mdy" if start[1] else "dmy"


def _evidence(sample: pa.Array, format: str | None) -> tuple[Counter[str], str | None]:
    """Rows that need each order, and the first cell that is a date in both. `format` has first pick."""
    votes: Counter[str] = Counter()
    ambiguous = None
    if sample.type.id not in arrays.TEXT or not len(sample):
        return votes, ambiguous
    candidates = sample.filter(pc.match_substring_regex(sample, r"^[^0-9]*[0-9]{1,2}[/.-] ?[0-9]{1,2}[/.-]"))
    for text, count in arrays.tally(candidates):
        if format and read_formatted(text.strip(), format) != UNREADABLE:
            continue
        dmy, mdy = read_date(text)
        if math.isinf(dmy) != math.isinf(mdy):
            votes["mdy" if math.isinf(dmy) else "dmy"] += count
        elif dmy != mdy:
            ambiguous = ambiguous or text
    return votes, ambiguous


def _assume_day_first(text: str, where: str) -> str:
    """The notice for dates with dots, which nobody writes month first. Others are a toss-up."""
    dmy, mdy = (np.datetime64(int(seconds // DAY), "D") for seconds in read_date(text))
    if re.match(r"\D*\d+\.", text):
        return f"{where}: {quote(text)} is read as {dmy}. If it means {mdy}, pass --date_order mdy."
    raise DataError(
        f"{where}: {quote(text)} could be {dmy} or {mdy}, and no other cell settles it. Pass --date_order dmy "
        "or --date_order mdy, or set the feature's preprocessing.datetime_format."
    )


def _usual_unit(sample: pa.Array) -> str | None:
    """The unit of most of the sample's numbers, if numbers are what the column mostly holds."""
    if sample.type.id in arrays.TEXT and len(sample):
        dated = pc.match_substring_regex(sample, "[0-9]").true_count
        sample = pc.ascii_trim_whitespace(sample)
        sample = sample.filter(pc.match_substring_regex(sample, f"^{_NUMBER.pattern}$"))
        if 2 * len(sample) <= dated:
            return None
    elif not _is_number(sample.type):
        return None
    found = date_numbers.units(arrays.floats(sample))
    return max(found, key=lambda unit: found[unit].sum(), default=None)
