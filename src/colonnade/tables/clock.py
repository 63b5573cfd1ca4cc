"""A table's clock: reading its times, finding the step between them, and counting steps."""

import re
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.errors import DataError, quote
from colonnade.tables.holding_out import ordered_spelling
from colonnade.tables.parse.arrays import TEXT, by_distinct, plain
from colonnade.tables.parse.date_text import DAY
from colonnade.tables.parse.dates import DateParser, calendar
from colonnade.tables.source import Source

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Unit = Literal["number", "second", "day", "month"]

STEPS: dict[str, tuple[Unit, int]] = {
    "minute": ("second", 60),
    "hour": ("second", 3600),
    "day": ("day", 1),
    "week": ("day", 7),
    "month": ("month", 1),
    "quarter": ("month", 3),
    "year": ("month", 12),
}
EVERY_DAY, WORKDAYS = "1111111", "1111100"
OFF_STEP, MOST_OFF = 0.3, 0.05  # A time may lie so far from its step, and so many may lie further.
_YEAR, _MONTH = r"(?P<year>(?:19|20)\d\d)", r"(?P<month>0[1-9]|1[0-2])"
# Spellings of periods that aren't dates anywhere else, each with how a later period is written.
_PERIODS = {
    "{year}{month:02}": rf"{_YEAR}{_MONTH}",
    "{year}{month:02}{day:02}": rf"{_YEAR}{_MONTH}(?P<day>0[1-9]|[12]\d|3[01])",
    **{f"{{year}}{mark}{{month:02}}": rf"{_YEAR}[{mark}]{_MONTH}" for mark in "-/M"},
    **{f"{{month:02}}{mark}{{year}}": rf"(?P<month>0?[1-9]|1[0-2])[{mark}]{_YEAR}" for mark in "/-."},
    **{f"{{year}}{mark}Q{{quarter}}": rf"{_YEAR}{mark}Q(?P<quarter>[1-4])" for mark in ("", "-", " ")},
    "Q{quarter} {year}": rf"Q(?P<quarter>[1-4]) {_YEAR}",
}
_ZONE = r"(:\d\d(?:\.\d+)?)\s*(?:Z|[+-]\d\d:?\d\d)\s*$"


@dataclass
class Times:
    """A column of times, as numbers or as seconds on the wall clock, and how to write more of them.

    Args:
        values: One for each row.
        kind: The column's Arrow type.
        are_dates: Whether the values are seconds since 1970.
        shifts: Where the cells have a time zone, the seconds by which each is ahead of UTC.
        period: For a spelling such as 2024-03, its format.
        convention: How the column was spelled, for reading another table of its kind.
    """

    values: Floats
    kind: pa.DataType
    are_dates: bool
    shifts: Floats | None = None
    period: str | None = None
    convention: dict[str, Any] | None = None

    @classmethod
    def read(
        cls,
        source: Source,
        column: str,
        trained: dict[str, Any] | None = None,
        date_format: str | None = None,
    ) -> Self:
        """Read a column, or raise a `DataError` at the first cell that is no time."""
        kind = source.schema_of(source.locate([column])).types[0]
        period = None if date_format else _period(source, column)
        spelling = None if period else ordered_spelling(source, column, date_format, trained)
        are_dates = bool(period or (spelling and isinstance(spelling.first, DateParser)))
        values, shifts = [np.zeros(0)], [np.zeros(0)]
        for batch in source.batches([column]):
            cells = plain(batch.data.column(0))
            own = _read_periods(cells, period) if period else np.full(len(cells), np.nan)
            own = spelling.parse(cells, batch.rows).values if spelling else own
            if not np.isfinite(own).all():
                first = int(np.isfinite(own).argmin())
                raise DataError(
                    f"{source.name}, row {batch.rows[first] + 1}, column {quote(column)}: --time needs a "
                    f"date or a number in every row, but this one has {quote(cells[first].as_py())}. Name "
                    "another column, or mend the cell."
                )
            local = _without_zone(cells) if spelling and are_dates else None
            values.append(
                own if local is None or spelling is None else spelling.parse(local, batch.rows).values
            )
            shifts.append(np.zeros(0) if local is None else values[-1] - own)
        times, zones = np.concatenate(values), np.concatenate(shifts)
        convention = spelling.first.convention() if spelling else None
        return cls(
            times, kind, are_dates, zones if 0 < len(zones) == len(times) else None, period, convention
        )

    @property
    def absolute(self) -> Floats:
        """The values, in UTC where that is known."""
        return self.values if self.shifts is None else self.values - self.shifts

    def on(self, clock: "Clock") -> Floats:
        """Return the values that a clock counts. Hours go by UTC where that is known, so none comes twice."""
        return self.absolute if clock.unit == "second" else self.values

    def written(self, values: Floats, clock: "Clock") -> pa.Array:
        """Return times, as `on` gives them, in this column's type. Most text becomes dates or timestamps."""
        is_text = self.kind.id in TEXT
        if self.period:
            parts = {name: own.astype(np.int64).tolist() for name, own in calendar(values).items()}
            rows = zip(parts["year"], parts["month"], parts["day"], strict=True)
            texts = pa.array(
                [self.period.format(year=y, month=m, day=d, quarter=(m + 2) // 3) for y, m, d in rows],
                pa.string(),
            )
            return (
                texts
                if not self.period.format(year=1, month=1, day=1, quarter=1).isdigit()
                else texts.cast(pa.int64() if is_text else self.kind)
            )
        if not self.are_dates:
            whole = clock.size == round(clock.size) and (self.values == self.values.round()).all()
            return pa.array(values.round().astype(np.int64) if whole else values.round(9))
        moments = pa.array((values * 1e3).round().astype(np.int64) * 1000, pa.timestamp("us"))
        if self.shifts is not None and clock.unit == "second":
            moments = moments.cast(pa.timestamp("us", "UTC"))
        elif zone := getattr(self.kind, "tz", None):
            moments = pc.assume_timezone(moments, zone, ambiguous="earliest", nonexistent="latest")
        if not is_text:
            return moments.cast(self.kind, safe=False)
        return moments if clock.unit == "second" or (self.values % DAY).any() else moments.cast(pa.date32())


def _period(source: Source, column: str) -> str | None:
    cells = source.head([column]).column(0)
    if not (cells.type.id in TEXT or pa.types.is_integer(cells.type)):
        return None
    texts = [str(each).strip() for each in cells.to_pylist() if each is not None and str(each).strip()]
    return next(
        (
            form
            for form, pattern in _PERIODS.items()
            if texts and all(re.fullmatch(pattern, each) for each in texts)
        ),
        None,
    )


def _read_periods(cells: pa.Array, period: str) -> Floats:
    def seconds(cell: Any) -> float:
        if not (match := re.fullmatch(_PERIODS[period], str(cell).strip())):
            return np.nan
        parts = {name: int(own) for name, own in match.groupdict().items()}
        month = (parts["year"] - 1970) * 12 + parts.get("month", 3 * parts.get("quarter", 0) - 2) - 1
        return float((_first_days(np.array(month)) + parts.get("day", 1) - 1) * DAY)

    return by_distinct(cells, lambda distinct: list(map(seconds, distinct)), np.float64)


def _without_zone(cells: pa.Array) -> pa.Array | None:
    if getattr(cells.type, "tz", None):
        return pc.local_timestamp(cells)
    if cells.type.id in TEXT and re.search(_ZONE, cells[0].as_py()):
        return pc.replace_substring_regex(cells, _ZONE, r"\1")
    return None


def _months(days: NDArray[Any]) -> Integers:
    return days.astype(np.int64).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def _first_days(months: NDArray[Any]) -> Integers:
    return months.astype(np.int64).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def _dates(days: NDArray[Any]) -> NDArray[np.datetime64]:
    return np.asarray(days).astype(np.int64).astype("datetime64[D]")


def _day_in(months: Integers, anchor: str) -> Integers:
    """Return the day of each month that an anchor such as "last workday" stands for."""
    days = _first_days(months + 1) - 1 if anchor.startswith("last") else _first_days(months)
    if anchor.endswith("workday"):
        roll: Any = "backward" if anchor.startswith("last") else "forward"
        return np.busday_offset(_dates(days), 0, roll, WORKDAYS).astype(np.int64)
    return days


@dataclass(frozen=True)
class Clock:
    """The step from one row of a series to the next.

    Args:
        unit: What is counted.
        size: How many of those a step takes.
        weekdays: A 1 for each day from Monday on that has a step.
        anchor: Where steps are months: "last day", "last workday", "first workday", or else "same day".
    """

    unit: Unit
    size: float
    weekdays: str = EVERY_DAY
    anchor: str = "same day"

    @classmethod
    def find(cls, times: Times, owners: Integers) -> Self | None:
        """Return the step that the series with these numbers keep to, or None if there is only one time."""
        order = np.lexsort((times.values, owners))[-500_000:]
        values = times.values[order]
        follows = (np.diff(values) > 0) & (np.diff(owners[order]) == 0)
        if not follows.any():  # Each series has one row, so their times are all that there is to go by.
            values = np.unique(values)
            follows = np.diff(values) > 0
        if not follows.any():
            return None
        gaps = np.diff(values)[follows]
        if not times.are_dates:
            return cls(
                "number",
                _usual(
                    np.array([float(f"{each:.6g}") for each in np.unique(gaps)])[
                        np.unique(gaps, return_inverse=True)[1]
                    ]
                ),
            )
        if np.quantile(gaps, 0.25, method="lower") < 22 * 3600:
            usual = float(np.median(gaps))
            rounding = 60 if usual >= 240 else 1 if usual >= 1 else 1e-3  # A logger's times jitter.
            return cls("second", _usual(np.maximum(np.rint(gaps / rounding), 1) * rounding))
        days, apart = values // DAY, np.rint(gaps / DAY)
        months, usual = _months(days), _usual(apart)
        anchors = [
            each
            for each in ("last day", "last workday", "first workday")
            if (days == _day_in(months, each)).mean() > 0.9
        ]
        same_day = np.ptp(days - _first_days(months)) == 0
        if (
            apart.min() >= 25
            and (anchors or same_day or (apart % usual).any())
            and np.diff(months)[follows].all()
        ):
            return cls(
                "month",
                _usual(np.diff(months)[follows]),
                anchor="same day" if same_day and anchors[:1] != ["last day"] else [*anchors, "same day"][0],
            )
        distinct = np.unique(days)
        weekdays = "".join(str(int(each in (distinct + 3) % 7)) for each in range(7))
        is_plain = len(distinct) >= (8 if weekdays in (WORKDAYS, "1111110") else 40)
        return (
            cls("day", 1, weekdays) if usual < 7 and weekdays != EVERY_DAY and is_plain else cls("day", usual)
        )

    def floored(self, values: Floats) -> NDArray[Any]:
        """Return the start of the step that each time lies in. Weeks start on Monday."""
        if self.unit == "month":
            return _first_days(_months(values // DAY) // self.size * self.size) * float(DAY)
        length, monday = self.size * (DAY if self.unit == "day" else 1), 4 * DAY
        return (values - monday) // length * length + monday

    def between(self, start: Floats, end: Floats) -> Floats:
        """Return the steps from each start to its end. They are whole for times that keep to the clock."""
        if self.unit == "month":
            return (_months(end // DAY) - _months(start // DAY)) / self.size
        if self.unit != "day":
            return (end - start) / self.size
        days = np.rint((end - start) / DAY)  # A clock change makes a day an hour longer or shorter.
        if self.weekdays == EVERY_DAY:
            return days / self.size
        first, last = _dates(start // DAY), _dates(start // DAY + days)
        counted = np.busday_count(np.minimum(first, last), np.maximum(first, last), self.weekdays)
        return np.sign(days) * counted + 0.5 * ~np.is_busday(last, self.weekdays)

    def later(self, start: Floats, steps: NDArray[Any]) -> NDArray[Any]:
        """Return the times that lie so many steps after each start, or before it."""
        if self.unit in ("number", "second") or (self.unit == "day" and self.weekdays == EVERY_DAY):
            return start + steps * self.size * (DAY if self.unit == "day" else 1)
        days, rest = np.divmod(start, DAY)
        if self.unit == "day":
            return (
                np.busday_offset(_dates(days), steps, "backward", self.weekdays).astype(np.int64) * DAY + rest
            )
        months = (_months(days) + steps * self.size).astype(np.int64)
        if self.anchor != "same day":
            return _day_in(months, self.anchor) * DAY + rest
        same = _first_days(months) + days - _first_days(_months(days))
        return np.minimum(same, _first_days(months + 1) - 1) * DAY + rest

    @property
    def seasons(self) -> list[float]:
        """The lengths, in steps, of the day, the week and the year, where those may repeat in a series."""
        if self.unit == "second":
            found = [3600 / self.size] * (self.size < 300) + [DAY / self.size, 7 * DAY / self.size]
        elif self.unit == "day":
            week = self.weekdays.count("1") / self.size
            found = [week, 52 * week, 365.25 / 7 * week] if week > 1 else [365.25 / self.size]
        else:
            found = [12 / self.size] * (self.unit == "month")
        return [each for each in found if each >= 2]

    def __str__(self) -> str:
        if self.weekdays != EVERY_DAY:
            return (
                "a business day"
                if self.weekdays == WORKDAYS
                else f"a day, on {self.weekdays.count('1')} days a week"
            )
        sizes = [
            (size, name)
            for name, (unit, size) in STEPS.items()
            if unit == self.unit and self.size % size == 0
        ]
        size, name = max(sizes, default=(1, "second" * (self.unit == "second")))
        count = self.size / size
        return (
            f"{'an' if name == 'hour' else 'a'} {name}"
            if count == 1 and name
            else f"{count:g} {name}{'s' * bool(name)}".strip()
        )


def _usual(gaps: NDArray[Any]) -> float:
    """Return the commonest gap, or a smaller one of which it is a multiple, where most steps are skipped."""
    distinct, counts = np.unique(gaps, return_counts=True)
    ratios = distinct[counts.argmax()] / distinct
    return float(
        distinct[(np.abs(ratios - ratios.round()) < 1e-6) & (ratios > 0.5) & (counts >= counts.max() / 4)][0]
    )
