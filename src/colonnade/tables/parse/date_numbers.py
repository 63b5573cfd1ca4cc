"""Dates that are written as numbers: years, 20250304, Excel's serial numbers and Unix times."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.tables.parse.date_text import DAY
from colonnade.tables.parse.parsed import UNREADABLE

# The sizes at which a number says by itself what it counts. Where ranges overlap, the first holds.
_SIZES = (
    ("year", 1e3, 3e3),
    ("excel", 1e4, 8e4),  # 1927 to 2119.
    ("compact", 1e7, 3e7),
    ("compact", 1.9e11, 2.2e11),  # With minutes. As milliseconds these would all be in 1976.
    ("compact", 1e13, 3e13),
    ("unix_s", 1e8, 1e10),  # 1973 to 2286.
    ("unix_ms", 1e11, 1e13),
    ("unix_us", 1e14, 1e16),
    ("unix_ns", 1e17, 1e19),
)
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_EXCEL_1970 = 25_569
_EXCEL_1904 = 1462


def units(values: NDArray[np.float64]) -> dict[str, NDArray[np.bool_]]:
    """Return, for each unit that occurs, a mask of the values whose size says that they are in it."""
    found: dict[str, NDArray[np.bool_]] = {}
    left = np.isfinite(values)
    for unit, low, high in _SIZES:
        if not left.any():
            break
        if (mask := left & (values >= low) & (values < high)).any():
            found[unit] = found.get(unit, False) | mask
            left &= ~mask
    return found


def from_ticks(ticks: NDArray[Any], per_second: int) -> NDArray[np.float64]:
    """Return counts of ticks, such as milliseconds, as seconds.

    Whole seconds and the fraction are added, which rounds just as the same moment does when read from text.
    """
    whole, rest = np.divmod(ticks, per_second)
    return whole + rest / per_second


def to_seconds(values: NDArray[np.float64], unit: str, excel_epoch: int | None = None) -> NDArray[np.float64]:
    """Return finite numbers in one unit as seconds since 1970, or infinity where they name no date."""
    values = np.clip(values, -1e30, 1e30)
    if unit.startswith("unix_"):
        return from_ticks(values, PER_SECOND[unit.removeprefix("unix_")])
    if unit == "excel":
        if excel_epoch == 1904:
            values = np.where(values >= 0, values + _EXCEL_1904, -1)
        # Excel counts a 29 February 1900 that never was, and keeps times to the millisecond.
        days = values + (values < 60) - _EXCEL_1970
        real = (values >= 1) & (np.floor(values) != 60)
        return np.where(real, from_ticks(np.rint(days * DAY * 1000), 1000), UNREADABLE)
    digits = np.where(values < 1e4, values * 1e4 + 101, 0) if unit == "year" else values
    digits = digits * np.where(digits < 1e8, 1e6, np.where(digits < 1e12, 100, 1))  # YYYYMMDDhhmmss
    real = (digits >= 1e13) & (digits < 1e14) & (values == np.floor(values))
    stamp = np.where(real, digits, 0).astype(np.int64)
    month, day, hour, minute, second = (stamp // 10**power % 100 for power in (8, 6, 4, 2, 0))
    months = ((stamp // 10**10 - 1970) * 12 + month - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1)
    real &= (month >= 1) & (month <= 12) & (dates.astype("datetime64[M]") == months)
    real &= (hour < 24) & (minute < 60) & (second < 60)
    return np.where(real, dates.astype(np.int64) * DAY + hour * 3600 + minute * 60 + second, UNREADABLE)
