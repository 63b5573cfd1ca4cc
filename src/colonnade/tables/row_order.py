"""Where the rows of time series belong, by their table's clock, if they are out of order or skip steps."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from colonnade.errors import DataError, quote
from colonnade.tables.clock import OFF_STEP, Clock, Integers
from colonnade.tables.holding_out import Mask, holds_numbers, read_groups
from colonnade.tables.source import Source
from colonnade.tables.times import Times

CLOCK_NAMES = (
    "date",
    "time",
    "timestamp",
    "t",
    "step",
    "period",
    "year",
    "quarter",
    "month",
    "week",
    "day",
    "hour",
)
CYCLES, LONGEST_CYCLE = ("quarter", "month", "week", "day", "hour"), 54
MOST_COLUMNS, LEAST_FILLED = 30, 0.5


@dataclass(frozen=True)
class RowOrder:
    """All series laid end to end, with a cell for each step.

    Args:
        order: The rows, by series and then by time.
        cells: Each row's cell.
        series: Each cell's series.
        notice: What the user should hear of it.
    """

    order: Integers
    cells: Integers
    series: Integers
    notice: str


def row_order(source: Source, series_column: str | None, time: str | None) -> RowOrder | None:
    """Return where the rows belong, or None if they are in order with no gap, or the table has no clock.

    The clock is the column `time`, or else the first that has dates, or is named like a time, and ticks
    evenly.
    """
    named = time and source.find(time)
    columns = [named] if named else source.names[:MOST_COLUMNS] if source.is_whole else []
    owners, doubt = None, None
    for column in columns:
        if (times := Times.read(source, column) if named else _times(source, column)) is None:
            continue
        if owners is None:
            keys = (
                read_groups(source, series_column) if series_column else np.zeros(len(times.values), np.int64)
            )
            _, first, owners = np.unique(keys, return_index=True, return_inverse=True)
            owners = np.argsort(np.argsort(first))[owners]  # Numbered as they first appear.
        where = f"{source.name}, column {quote(column)}"
        order = np.lexsort((times.absolute, owners))
        same = np.diff(owners[order]) == 0
        as_written = np.diff(times.absolute[np.argsort(owners, kind="stable")])[same]
        goes_back = (as_written < 0).sum() > 10 * (as_written > 0).sum()
        # A month or a week starts over each year, so a number of it that wraps around is no clock.
        wraps = (as_written < 0).any() and (as_written > 0).any() and column.strip().casefold() in CYCLES
        if wraps and not (named or times.are_dates) and np.ptp(times.values) < LONGEST_CYCLE:
            continue
        if (np.diff(times.absolute[order])[same] == 0).any():
            if named or (goes_back and (times.are_dates or column.strip().casefold() == "year")):
                doubt = doubt or (None if (as_written >= 0).all() else where)
            continue
        steps = _steps(times, owners, order, same)
        if steps is not None or named or (goes_back and times.are_dates):
            return _placed(order, owners, np.ones(len(same), np.int64) if steps is None else steps, where)
    if doubt:
        raise DataError(
            f"{doubt}: the rows aren't in the order of time, and some share a time, so their order can't be "
            "found. Sort them, oldest first. If there are several series, set preprocessing.series_column."
        )
    return None


def _times(source: Source, column: str) -> Times | None:
    with suppress(DataError):  # Then it is no clock.
        if column.strip().casefold() in CLOCK_NAMES or not holds_numbers(source, column):
            return Times.read(source, column)
    return None


def _steps(times: Times, owners: Integers, order: Integers, same: Mask) -> Integers | None:
    """Return the steps from each row to the next in time, or None if the times keep to no clock."""
    if (clock := Clock.find(times, owners)) is None or not same.any():
        return None
    values = times.on(clock.unit)[order]
    exact = np.where(same, clock.between(values[:-1], values[1:]), 1)
    steps = np.rint(exact).astype(np.int64)
    is_even = (np.abs(exact - steps) <= OFF_STEP).all() and steps.min() >= 1
    return steps if is_even and len(steps) >= LEAST_FILLED * steps.sum() else None


def _placed(order: Integers, owners: Integers, steps: Integers, where: str) -> RowOrder | None:
    cells = np.empty(len(order), np.int64)
    cells[order] = np.append(0, steps.cumsum())
    if (cells == np.arange(len(cells))).all():
        return None
    skipped = int((steps - 1).sum())
    notice = f"{where} puts the rows in order." + f" {skipped:,} steps have no row, and are gaps." * bool(
        skipped
    )
    return RowOrder(order, cells, np.repeat(owners[order], np.append(steps, 1)), notice)
