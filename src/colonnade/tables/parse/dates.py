"""Date columns: settle the order of day and month once, then read seconds since 1970 in bulk."""

import datetime
import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.errors import ConfigError, quote
from colonnade.tables.parse import arrays, date_numbers, date_order
from colonnade.tables.parse.date_text import DAY, POSIX_CENTURY, read_date, read_english, read_formatted
from colonnade.tables.parse.labels import MISSING_WORDS, label_key
from colonnade.tables.parse.month_names import languages_of
from colonnade.tables.parse.parsed import (
    FEW,
    UNREADABLE,
    Context,
    Parsed,
    from_array,
    from_list,
    is_second_spelling,
)

# The years 1 to 9999.
_FIRST, _END = -62_135_596_800, 253_402_300_800
_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_ISO_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_TIME = r"[T ][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,6})?)?"
_ISO_ZONE = "(?:Z|[+-][0-9]{2}(?::?[0-9]{2})?)"
_DAY_AND_CLOCK = (
    "(?P<day>[0-9]{1,4}[/.-][0-9]{1,2}[/.-][0-9]{1,4})[ T](?P<minutes>(?:[01]?[0-9]|2[0-3]):[0-5][0-9])"
    "(?::(?P<seconds>[0-5][0-9]))?(?: (?P<half>[AP]M))?"
)
# Formats that say no more than the order of day and month. Our grammar reads them much faster than strptime.
_ORDINARY_FORMAT = re.compile(
    r"(?:%Y([/.-])%m\1%d|%d([/.-])%m\2%[Yy]|%m([/.-])%d\3%[Yy])"
    r"(?:[ T]%H:%M(?::%S(?:\.%f)?)?(?:%z|Z)?| %I:%M(?::%S)? %p)?"
)
_PARTS = ("days", "year", "month", "day", "day_of_year", "weekday", "hour")
_WORDED = 500  # So many distinct dates show their language.
_REMEMBERED = 16_384  # So many texts are cached, which is over forty years of days.


class DateParser:
    """Reads one date column of one file as seconds since 1970.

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
        excel_epoch: int | None = None,
    ) -> None:
        self.dialect = dialect
        self.order = order
        self.unit = unit
        self.format = format
        self.guesses = guesses or {}
        self.excel_epoch = excel_epoch
        self.notice: str | None = None
        self.century = POSIX_CENTURY
        self.languages: tuple[str, ...] | None = ()  # None reads English alone.
        self._where: str | None = None  # Names the column if its order was detected, and so needs checking.
        self._seen: dict[str | None, float] = {}

    @classmethod
    def detect(
        cls, sample: pa.Array, context: Context, format: str | None = None, century: int | None = None
    ) -> Self:
        """Return a parser for the column that begins with `sample`.

        `format` is for strptime. `century` is the first year that two digits may stand for, if it is known.
        """
        sample = arrays.plain(sample)
        trained = context.precedent(len(sample) > 0)
        written = _format_order(format, context.where) if format else None
        guesses = {"order": written or trained.get("order"), "unit": trained.get("unit")}
        order, notice = date_order.choose_order(sample, context, format, written)
        if context.pooled:
            guesses["order"] = "dmy"
        if (written and order and order != written) or _ORDINARY_FORMAT.fullmatch(format or ""):
            format = None
        parser = cls(
            context.dialect, order, _usual_unit(sample), format, guesses, context.options.excel_epoch
        )
        parser.notice, parser.century = notice, century or date_order.choose_century(sample, context)
        parser.languages = _languages(sample, tuple((context.trained or {}).get("languages") or ()))
        if len(sample) and not (context.options.date_order or written):
            parser._where = context.where
        return parser

    def convention(self) -> dict[str, Any]:
        """Return how the column is spelled, which a model saves and gives back as `Context.trained`."""
        return {
            "dialect": self.dialect,
            "order": self.order,
            "unit": self.unit,
            "languages": None if self.languages is None else [*self.languages],
        }

    def parse(self, array: pa.Array) -> Parsed:
        """Return the cells as seconds since 1970, with a mask of those that can't be read."""
        array = arrays.plain(array)
        kind = array.type
        if kind.id in arrays.TEXT:
            if len(array) <= FEW:
                return from_list(self._read_all(array.to_pylist()))
            values = self._read_text(array)
            self._check_order(array, np.isinf(values))
        elif pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            values = _typed(array)
        elif not _is_number(kind):
            values = arrays.nonsense(array)
        elif len(array) == 1:
            return from_list(self._read_as_text(array.to_pylist()))
        elif self.format:
            values = arrays.by_distinct(array, self._read_as_text, np.float64)
        else:
            values = self._read_numbers(arrays.floats(array))
        return from_array(np.where((values < _FIRST) | (values >= _END), UNREADABLE, values))

    def read(self, text: str | None) -> float:
        """Return one cell's seconds: NaN if missing, infinite if unreadable.

        `parse` always agrees with this.
        """
        text = (text or "").strip()
        if text.casefold() in MISSING_WORDS:
            return math.nan
        seconds = read_formatted(text, self.format, self.century) if self.format else UNREADABLE
        if seconds == UNREADABLE and _NUMBER.fullmatch(text):
            seconds = self._read_numbers(np.array([float(text)])).item()
        elif seconds == UNREADABLE:
            dmy, mdy = read_date(text, self.century, self.languages)
            order = self.order or self.guesses.get("order")
            if dmy == mdy or (not self.order and (math.isinf(dmy) or math.isinf(mdy))):
                seconds = mdy if math.isinf(dmy) else dmy
            elif order:
                seconds = dmy if order == "dmy" else mdy
        return seconds if _FIRST <= seconds < _END else UNREADABLE

    def _check_order(self, cells: pa.Array, unreadable: NDArray[np.bool_]) -> None:
        """Refuse a column whose order changes further down. Dates that read both ways would be wrong."""
        if self._where and self.order and unreadable.any():
            others = arrays.select(cells, unreadable)
            if is_second_spelling(others, lambda text: min(read_english(text.strip()[:100])) != UNREADABLE):
                raise date_order.two_orders(self._where)

    def _read_all(self, texts: list[str | None]) -> list[float]:
        # The same days come back in every batch.
        seen = self._seen
        values = [seen[text] if text in seen else self.read(text) for text in texts]
        if len(seen) < _REMEMBERED:
            seen.update(pair for pair in zip(texts, values, strict=True) if len(pair[0] or "") < 40)
        return values

    def _read_as_text(self, numbers: list[Any]) -> list[float]:
        return self._read_all([label_key(number) for number in numbers])

    def _read_text(self, array: pa.Array) -> NDArray[np.float64]:
        """The common spellings in bulk, each picked out by a pattern; the rest one by one."""
        values = np.full(len(array), np.nan)
        offsets, _ = arrays.text_bytes(array)
        rest = arrays.present(array) & (offsets[1:] > offsets[:-1])
        spellings: list[tuple[str, Callable[[pa.Array], NDArray[np.float64]]]] = [
            (f"{_ISO_DAY}(?:{_ISO_TIME})?", lambda cells: _typed(cells.cast(pa.timestamp("us")))),
            (_ISO_DAY + _ISO_TIME + _ISO_ZONE, lambda cells: _typed(cells.cast(pa.timestamp("us", "UTC")))),
            (_NUMBER.pattern, lambda cells: self._read_numbers(arrays.floats(cells))),
            (_DAY_AND_CLOCK, self._read_day_and_clock),
        ]
        for pattern, read in [] if self.format else spellings:
            cells = array if rest.all() else arrays.select(array, rest)
            chosen = rest.copy()
            chosen[rest] = arrays.matches(cells, pattern)
            if chosen.any():
                with suppress(pa.ArrowInvalid):  # Arrow refuses them all for one 30 February.
                    values[chosen] = read(array if chosen.all() else arrays.select(array, chosen))
                    rest &= ~chosen
            if not rest.any():
                return values
        values[rest] = arrays.by_distinct(arrays.select(array, rest), self._read_all, np.float64)
        return values

    def _read_day_and_clock(self, array: pa.Array) -> NDArray[np.float64]:
        """Read the day and the time apart. Moments are mostly distinct, but days and minutes are few."""
        day, minutes, seconds, half = pc.extract_regex(array, f"^{_DAY_AND_CLOCK}$").flatten()
        clock = arrays.by_distinct(
            minutes, lambda texts: [int(t[:-3]) * 60 + int(t[-2:]) for t in texts], int
        )
        noon = arrays.by_distinct(half, lambda texts: [{"AM": 0, "PM": 720}.get(t, -1) for t in texts], int)
        clock = np.where(noon < 0, clock, np.where(clock < 13 * 60, clock % 720 + noon, UNREADABLE)) * 60
        clock += arrays.by_distinct(seconds, lambda texts: [int(text or 0) for text in texts], int)
        return arrays.by_distinct(day, self._read_all, np.float64) + clock

    def _read_numbers(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        values = np.where(np.isnan(numbers), np.nan, UNREADABLE)
        if not self.unit:
            for unit, chosen in date_numbers.units(numbers).items():
                values[chosen] = date_numbers.to_seconds(numbers[chosen], unit, self.excel_epoch)
        usual = self.unit or self.guesses.get("unit")
        if usual and (rest := np.isinf(values) & np.isfinite(numbers)).any():
            values[rest] = date_numbers.to_seconds(numbers[rest], usual, self.excel_epoch)
        return values


def calendar(seconds: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """Return the parts of each moment, in UTC.

    Days of the month and of the year count from 1; Monday is 0.
    """
    if len(seconds) == 1 and _FIRST <= (second := seconds.item()) < _END:
        # numpy's calendar arithmetic would cost a single row five times as much.
        date = (datetime.date(1970, 1, 1) + datetime.timedelta(second // DAY)).timetuple()
        row = (second / DAY, *date[:3], date.tm_yday, date.tm_wday, second % DAY / 3600)
        return dict(zip(_PARTS, np.array(row)[:, None], strict=True))
    known = np.isfinite(seconds)
    whole, within = np.divmod(np.where(known, seconds, 0), DAY)
    days = whole.astype(np.int64)
    dates = days.view("datetime64[D]")
    months, years = dates.astype("datetime64[M]"), dates.astype("datetime64[Y]")
    parts = (
        seconds / DAY,
        years.view(np.int64) + 1970,
        months.view(np.int64) % 12 + 1,
        (dates - months).view(np.int64) + 1,
        (dates - years).view(np.int64) + 1,
        (days + 3) % 7,
        within / 3600,
    )
    return dict(zip(_PARTS, np.where(known, np.array(parts), np.nan), strict=True))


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


def _languages(sample: pa.Array, trained: tuple[str, ...]) -> tuple[str, ...]:
    """Return the languages of the cells that have words and are not dates in English."""
    if sample.type.id not in arrays.TEXT or not len(sample):
        return trained
    worded = sample.filter(pc.match_substring_regex(sample, r"\pL{3}")).unique()
    texts = (" ".join(text.split()) for text in worded[:_WORDED].to_pylist())
    return languages_of((text for text in texts if min(read_english(text[:100])) == UNREADABLE), trained)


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
