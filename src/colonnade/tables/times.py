"""Reading a column of times, however they are spelled, and writing later ones in the same way."""

import datetime
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.errors import DataError, quote
from colonnade.tables.holding_out import ordered_spelling
from colonnade.tables.parse.arrays import NUMERIC, TEXT, by_distinct, plain
from colonnade.tables.parse.date_text import DAY
from colonnade.tables.parse.dates import DateParser
from colonnade.tables.parse.labels import label_key
from colonnade.tables.source import Source

Floats = NDArray[np.float64]

_YEAR, _MONTH = r"(?P<year>(?:19|20)\d\d)", r"(?P<month>0[1-9]|1[0-2])"
_NAMES = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_EPOCH, _LAST_SECOND = datetime.date(1970, 1, 1), 253_402_300_800
# Spellings of periods that aren't dates anywhere else, each with how a later period is written.
_PERIODS = {
    "{year}{month:02}": rf"{_YEAR}{_MONTH}",
    "{year}{month:02}{day:02}": rf"{_YEAR}{_MONTH}(?P<day>0[1-9]|[12]\d|3[01])",
    **{f"{{year}}{mark}{{month:02}}": rf"{_YEAR}[{mark}](?P<month>0?[1-9]|1[0-2])" for mark in "-/M"},
    **{f"{{month:02}}{mark}{{year}}": rf"(?P<month>0?[1-9]|1[0-2])[{mark}]{_YEAR}" for mark in "/-."},
    **{f"{{year}}{mark}Q{{quarter}}": rf"{_YEAR}{mark}Q(?P<quarter>[1-4])" for mark in ("", "-", " ")},
    "{year}{week:02}": rf"{_YEAR}(?P<week>0[1-9]|[1-4]\d|5[0-3])",
    "{name}-{short:02}": rf"(?P<name>{'|'.join(_NAMES)})-(?P<short>\d\d)",
    "Q{quarter} {year}": rf"Q(?P<quarter>[1-4]) {_YEAR}",
}
_ZONE = r"(:\d\d(?:\.\d+)?)\s*(?:Z|[+-]\d\d(?::?\d\d)?)\s*$"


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

    def on(self, unit: str) -> Floats:
        """Return the values that a clock of this unit counts. Hours go by any UTC, so none comes twice."""
        return self.absolute if unit == "second" else self.values

    def written(self, values: Floats, unit: str) -> pa.Array:
        """Return times, as `on` gives them, in this column's type. Most text becomes dates or timestamps."""
        is_text = self.kind.id in TEXT
        if self.are_dates and (values >= _LAST_SECOND).any():
            raise DataError("The forecast's times would pass the year 9999. Look for a wrong date.")
        if self.period:
            distinct, places = np.unique(values, return_inverse=True)
            texts = pa.array(
                [_written_period(each, self.period) for each in distinct.tolist()], pa.string()
            ).take(places)
            return (
                texts.cast(pa.int64() if is_text else self.kind)
                if _written_period(0, self.period).isdigit()
                else texts
            )
        if not self.are_dates:
            whole = (self.values == self.values.round()).all()
            return pa.array(values.round().astype(np.int64) if whole else values.round(9))
        moments = pa.array((values * 1e3).round().astype(np.int64) * 1000, pa.timestamp("us"))
        if self.shifts is not None and unit == "second":
            moments = moments.cast(pa.timestamp("us", "UTC"))
        elif zone := getattr(self.kind, "tz", None):
            moments = pc.assume_timezone(moments, zone, ambiguous="earliest", nonexistent="latest")
        if not is_text:
            return moments.cast(self.kind, safe=False)
        return moments if unit == "second" or (values % DAY).any() else moments.cast(pa.date32())


def _texts(cells: list[Any]) -> list[str]:
    return [label_key(each) or "" for each in cells]  # A month may have become the float 202403.0.


def _period(source: Source, column: str) -> str | None:
    cells = source.head([column]).column(0)
    texts = set(_texts(cells.to_pylist()) if cells.type.id in TEXT or cells.type.id in NUMERIC else ()) - {""}
    fits = (form for form, pattern in _PERIODS.items() if all(re.fullmatch(pattern, each) for each in texts))
    return next(fits, None) if texts else None


def _read_periods(cells: pa.Array, period: str) -> Floats:
    def seconds(text: str) -> float:
        if not (match := re.fullmatch(_PERIODS[period], text)):
            return np.nan
        parts: dict[str, Any] = match.groupdict()
        if "name" in parts:
            parts |= {
                "month": _NAMES.index(parts["name"]) + 1,
                "year": (int(parts["short"]) - 69) % 100 + 1969,
            }
        year, month = int(parts["year"]), int(parts.get("month", 3 * int(parts.get("quarter", 1)) - 2))
        try:
            day = datetime.date(year, month, int(parts.get("day", 1)))
            day = datetime.date.fromisocalendar(year, int(parts["week"]), 1) if "week" in parts else day
        except ValueError:
            return np.nan
        return (day - _EPOCH).total_seconds()

    return by_distinct(cells, lambda distinct: list(map(seconds, _texts(distinct))), np.float64)


def _written_period(seconds: float, period: str) -> str:
    day = _EPOCH + datetime.timedelta(seconds=seconds)
    year, week, _ = day.isocalendar()
    parts = {"month": day.month, "day": day.day, "quarter": (day.month + 2) // 3, "week": week}
    return period.format(
        year=year if "week" in period else day.year, name=_NAMES[day.month - 1], short=day.year % 100, **parts
    )


def _without_zone(cells: pa.Array) -> pa.Array | None:
    if getattr(cells.type, "tz", None):
        return pc.local_timestamp(cells)
    if cells.type.id in TEXT and re.search(_ZONE, cells[0].as_py()):
        return pc.replace_substring_regex(cells, _ZONE, r"\1")
    return None
