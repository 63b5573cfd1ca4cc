"""A table's clock: finding the step between its times, and counting steps."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.tables.parse.date_text import DAY
from colonnade.tables.times import Floats, Times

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
LAST_DAY, FIRST_WORKDAY, LAST_WORKDAY = 31, 32, 33  # As days of a month.
OFF_STEP, MOST_OFF = 0.3, 0.05  # A time may lie so far from its step, and so many may lie further.


def _months(days: NDArray[Any]) -> Integers:
    return days.astype(np.int64).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def _first_days(months: NDArray[Any]) -> Integers:
    return months.astype(np.int64).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def _dates(days: NDArray[Any]) -> NDArray[np.datetime64]:
    return np.asarray(days).astype(np.int64).astype("datetime64[D]")


def _day_in(months: Integers, day: Any) -> Integers:
    """Return a day of each month: that with this number, or the last, or one of the two workdays."""
    first, last = _first_days(months), _first_days(months + 1) - 1
    first_workday = np.busday_offset(_dates(first), 0, "forward", WORKDAYS).astype(np.int64)
    last_workday = np.busday_offset(_dates(last), 0, "backward", WORKDAYS).astype(np.int64)
    numbered = np.minimum(first + day - 1, last)
    return np.where(
        day == FIRST_WORKDAY, first_workday, np.where(day == LAST_WORKDAY, last_workday, numbered)
    )


def days_of_month(values: Floats, owners: Integers) -> Integers:
    """Return the day of the month that each series' times keep to, as `Clock.later` takes it."""
    days = (values // DAY).astype(np.int64)
    months, rows = _months(days), np.bincount(owners)
    highest = np.zeros(len(rows), np.int64)
    np.maximum.at(highest, owners, days - _first_days(months) + 1)
    tried = np.array(
        [
            np.full(len(rows), LAST_DAY),
            highest,
            *(np.full(len(rows), each) for each in (FIRST_WORKDAY, LAST_WORKDAY)),
        ]
    )
    kept = np.array([np.bincount(owners, days == _day_in(months, each[owners])) for each in tried])
    return np.take_along_axis(tried, kept.argmax(axis=0)[None], axis=0)[0] if len(rows) else highest


@dataclass(frozen=True)
class Clock:
    """The step from one row of a series to the next.

    Args:
        unit: What is counted.
        size: How many of those a step takes.
        weekdays: A 1 for each day from Monday on that has a step.
    """

    unit: Unit
    size: float
    weekdays: str = EVERY_DAY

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
            distinct, places = np.unique(gaps, return_inverse=True)
            return cls("number", _usual(np.array([float(f"{each:.6g}") for each in distinct])[places]))
        if np.quantile(gaps, 0.25, method="lower") < 22 * 3600:
            return cls("second", _usual_seconds(gaps))
        days, apart = values // DAY, np.rint(gaps / DAY)
        usual, months = _usual(apart), np.diff(_months(days))[follows]
        # Two months are 28 or 30 days apart now and then, as the steps of another clock always are.
        keeps_a_day = (
            days == _day_in(_months(days), days_of_month(values, np.zeros(len(days), np.int64)))
        ).all()
        if apart.min() >= 25 and months.all() and (keeps_a_day or (apart % usual).any()):
            return cls("month", _usual(months))
        distinct = np.unique(days)
        weekdays = "".join(str(int(each in (distinct + 3) % 7)) for each in range(7))
        fewest = {WORKDAYS: 6, "1111110": 8}.get(weekdays, 20)  # On fewer days, one may be absent by chance.
        is_weekly = usual < 7 and weekdays != EVERY_DAY and len(distinct) >= fewest
        return cls("day", 1, weekdays) if is_weekly else cls("day", usual)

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

    def later(self, start: Floats, steps: NDArray[Any], day: Any = None) -> NDArray[Any]:
        """Return the times that lie so many steps after each start. Months keep to any `day` of it."""
        if self.unit in ("number", "second") or (self.unit == "day" and self.weekdays == EVERY_DAY):
            return start + steps * self.size * (DAY if self.unit == "day" else 1)
        days, rest = np.divmod(start, DAY)
        if self.unit == "day":
            return (
                np.busday_offset(_dates(days), steps, "backward", self.weekdays).astype(np.int64) * DAY + rest
            )
        day = days - _first_days(_months(days)) + 1 if day is None else day
        return (
            _day_in((_months(days) + steps * self.size).astype(np.int64), day).astype(np.int64) * DAY + rest
        )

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


def _usual_seconds(gaps: Floats) -> float:
    """Return the step of gaps that are under a day. Where they jitter, it is a round one."""
    usual = _usual(gaps.round(3))
    if usual and (gaps.round(3) == usual).mean() > 0.5:
        return usual
    rounding = 60 if np.median(gaps) >= 240 else 1 if np.median(gaps) >= 1 else 1e-3
    return _usual(np.maximum(np.rint(gaps / rounding), 1) * rounding)


def _usual(gaps: NDArray[Any]) -> float:
    """Return the commonest gap, or a smaller one of which it is a multiple, where most steps are skipped."""
    distinct, counts = np.unique(gaps, return_counts=True)
    ratios = distinct[counts.argmax()] / distinct
    return float(
        distinct[(np.abs(ratios - ratios.round()) < 1e-6) & (ratios > 0.5) & (counts >= counts.max() / 4)][0]
    )
