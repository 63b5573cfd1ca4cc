"""A table's series, each laid out step by step, whatever the order of its rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.errors import DataError, quote
from colonnade.tables.clock import Clock, Integers
from colonnade.tables.times import Floats, Times

FAR_MULTIPLE = 10


@dataclass(frozen=True)
class Form:
    """What training learned of how its table is written, by which later tables are read alike.

    Args:
        clock: The step.
        conventions: How the time and each column of numbers were spelled.
        labels: For each known column that isn't numbers, its commonest labels. Each becomes a 0 or 1.
    """

    clock: Clock
    conventions: Mapping[str, Any]
    labels: Mapping[str, list[str]]


@dataclass
class History:
    """All series in one array, where each has a cell for each of its steps, and then for the horizon.

    Args:
        name, paths: What it was read from.
        keys: A row for each series, with the cells that name it.
        starts, lengths: Where each series begins in the arrays, and its number of steps so far.
        last: The time of each one's last step.
        days: Where steps are months, the day of the month that each keeps to.
        values: The target, with NaN for a gap.
        known: `[columns, cells]` of the known numbers and labels.
        known_names: The known column that each of those comes from.
        times: Says how times are written.
    """

    name: str
    paths: tuple[str, ...]
    form: Form
    keys: pa.Table
    starts: Integers
    lengths: Integers
    last: Floats
    days: Integers
    values: Floats
    known: NDArray[np.float32]
    known_names: list[str]
    times: Times
    rows: int
    notices: list[str] = field(default_factory=list)

    def of(self, series: int, origin: int | None = None) -> Floats:
        """Return a series' values, up to and with the step at the position `origin`."""
        start = self.starts[series]
        return self.values[start : start + (self.lengths[series] if origin is None else origin + 1)]

    def time_of(self, series: Integers, positions: Integers) -> Floats:
        """Return the times of some series' steps."""
        return self.form.clock.later(
            self.last[series], positions - self.lengths[series] + 1, self.days[series]
        )

    def label(self, series: int) -> str:
        """Return what names a series in a message or a plot."""
        return ", ".join(str(column[int(series)].as_py()) for column in self.keys.columns)

    def place(self, series: int, time: float) -> str:
        """Return a step of a series in words."""
        [written] = self.times.written(np.array([time]), self.form.clock.unit).to_pylist()
        return (
            f"{written} of the series {quote(self.label(series))}" if self.keys.num_columns else str(written)
        )

    def check_future(self, series: Integers, horizon: int) -> None:
        """Refuse series that lack a known value within the horizon, and note those far from their past."""
        cells = (self.starts + self.lengths)[series, None] + np.arange(horizon)
        for name, own in zip(self.known_names, self.known, strict=True):
            largest = np.fmax.reduce(np.abs(np.delete(own, cells.ravel())), initial=0)
            if largest and (far := np.count_nonzero(np.abs(own[cells]) > FAR_MULTIPLE * largest)):
                self.notices.append(
                    f"The known column {quote(name)} has {far:,} future values over {FAR_MULTIPLE} times "
                    "its largest so far. Check its unit."
                )
            if (lacking := np.isnan(own[cells])).any():
                at, step = np.argwhere(lacking)[0]
                time = self.time_of(series[[at]], self.lengths[series[[at]]] + step)[0]
                raise DataError(
                    f"The known column {quote(name)} has no value for {self.place(series[at], time)}, and "
                    f"lacks {lacking.sum():,} in all. Give every step of the horizon in --future, or in "
                    "rows whose target is empty."
                )
