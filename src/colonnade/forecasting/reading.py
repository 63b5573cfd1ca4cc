"""From a table, in any order, to a `History` in which each step has one cell."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.errors import DataError, quote
from colonnade.forecasting.columns import TableColumns
from colonnade.forecasting.history import Form, History
from colonnade.forecasting.task import ForecastTask
from colonnade.tables.clock import MOST_OFF, OFF_STEP, STEPS, Clock, Integers, days_of_month
from colonnade.tables.parse.date_text import DAY
from colonnade.tables.parse.dates import calendar
from colonnade.tables.source import Source
from colonnade.tables.times import Floats, Times

MOST_EMPTINESS, FEW_CELLS = 30, 500_000  # Past so many cells, series may have so many steps for each row.
CLOCK_CHANGE_MONTHS = (3, 4, 9, 10, 11)


def read_history(
    source: Source,
    task: ForecastTask,
    form: Form | None = None,
    future: Source | None = None,
    until: float = -np.inf,
) -> History:
    """Read a table's series. Without the `form` of an earlier table, that is found from this one.

    `until` is the last time of a larger table, of which this holds some series.
    """
    source.locate(task.columns)
    columns = TableColumns(source, form.conventions if form else {})
    owners, labels, keys = columns.series(task.series)
    if not len(owners):
        raise DataError(f"{source.name} has no rows, so there is nothing to forecast from.")
    times = Times.read(source, task.time, columns.conventions.get(task.time))
    columns.conventions.setdefault(task.time, times.convention)
    values = columns.numbers(task.target)
    clock = clock_of(source, task, times, owners, form)
    moments = clock.floored(times.on(clock.unit)) if task.step else times.on(clock.unit)
    known_labels = form.labels if form else _known_labels(columns, task, values)
    known = columns.known(task.known, known_labels)
    # With known columns, the rows after a series' last value are its future. Otherwise they are gaps.
    is_past = ~np.isnan(values) if task.known else np.ones(len(values), np.bool_)
    if form is None and not np.isfinite(values).any():
        raise DataError(f"{source.name}: the target {quote(task.target)} is empty in every row.")
    if task.step and task.aggregate == "sum" and is_past.any():
        is_past &= ~_unfinished(times.on(clock.unit), moments, values, is_past, clock, columns.notices)
    last = np.full(len(labels), -np.inf)
    np.maximum.at(last, owners[is_past], moments[is_past])
    if task.gaps == "zero" and is_past.any():  # An item that has stopped selling has sold 0 since.
        known_last = np.where(np.isinf(last), last.max(), last)
        since = clock.between(known_last, np.full(len(last), max(last.max(), until)))
        last = clock.later(known_last, np.floor(since + OFF_STEP).astype(np.int64))
    days = days_of_month(moments, owners) if clock.unit == "month" else np.zeros(len(labels), np.int64)
    for series in np.flatnonzero(np.isinf(last)):  # It has only a future.
        last[series] = clock.later(moments[owners == series].min(keepdims=True), np.array([-1]))[0]
    steps = _steps(source, task, clock, last[owners], moments)
    lengths = np.ones(len(labels), np.int64)
    np.maximum.at(lengths, owners, 1 - steps)
    if lengths.sum() > max(MOST_EMPTINESS * len(values), FEW_CELLS // (1 + len(known))):
        raise DataError(
            f"{source.name}, column {quote(task.time)}: with a step of {clock}, the series have "
            f"{lengths.sum():,} steps, and only {len(values):,} rows. Look for a wrong date, or name a "
            "longer step with --step."
        )
    ends = (lengths + task.horizon).cumsum()
    names = [name for name in task.known for own in known_labels.get(name, [name]) if own]
    history = History(
        source.name,
        (*source.paths, *(future.paths if future else ())),
        Form(clock, columns.conventions, known_labels),
        keys,
        ends - lengths - task.horizon,
        lengths,
        last,
        days,
        np.full(ends[-1], np.nan),
        np.full((len(known), ends[-1]), np.nan, np.float32),
        names,
        times,
        len(values),
        source.all_notices() + columns.notices,
    )
    _fill(history, source, task, owners, steps, [values, *known], moments)
    if future is not None:
        _add_future(history, future, task, labels)
    history.times = replace(
        times,
        values=times.values[:: max(len(values) // 1000, 1)].copy(),
        shifts=None if times.shifts is None else np.zeros(0),
    )
    return history


def _unfinished(
    times: Floats, steps: Floats, values: Floats, is_past: Any, clock: Clock, notices: list[str]
) -> Any:
    """Empty a first or last step that the table covers only in part, and return the last one's rows.

    Its sum would pass for a collapse. `steps` has the start of each row's step.
    """
    starts, places = np.unique(steps[is_past], return_inverse=True)
    lengths = clock.later(starts, np.ones(len(starts), np.int64)) - starts
    shares = (times[is_past] - starts[places]) / lengths[places]
    reached, begun = np.zeros(len(starts)), np.ones(len(starts))
    np.maximum.at(reached, places, shares)
    np.minimum.at(begun, places, shares)
    rows = np.zeros(len(times), np.bool_)
    if len(starts) < 4:
        return rows
    # Each end is set against the least that the steps between them usually cover.
    for at, covered, which in ((0, 1 - begun, "first"), (-1, reached, "last")):
        if covered[at] < np.quantile(covered[1:-1], 0.1, method="lower") - 0.1:
            values[own := steps == starts[at]] = np.nan
            rows = own if which == "last" else rows
            notices.append(
                f"The table covers only a part of its {which} step, so that step's rows are left out."
            )
    return rows


def _known_labels(columns: TableColumns, task: ForecastTask, values: Floats) -> dict[str, list[str]]:
    found = {name: own for name in task.known if (own := columns.common_labels(name)) is not None}
    for name, labels in found.items():
        if labels and np.isnan(columns.known([name], found)[0][~np.isnan(values)]).mean() > 0.5:
            labels.append("")
    return found


def clock_of(source: Source, task: ForecastTask, times: Times, owners: Integers, form: Form | None) -> Clock:
    """Return the table's step, or refuse a table whose step is not that of the `form`."""
    where = f"{source.name}, column {quote(task.time)}"
    if (task.step or (form and form.clock.unit != "number")) and not times.are_dates:
        raise DataError(f"{where} holds plain numbers, and the step is one of the calendar. Give dates.")
    if task.step:
        return Clock(*STEPS[task.step])
    found = Clock.find(times, owners)
    if form is None:
        if found is None and times.are_dates:
            raise DataError(f"{where} has one time, so its step can't be found. Name it with --step.")
        return found or Clock("number", 1)
    if found is None:
        return form.clock
    start = times.values[:1]
    ratio = abs(form.clock.between(start, found.later(start, np.array([12])))[0]) / 12
    steps = f"{where} has a step of {found}, and the model was trained on one of {form.clock}."
    if times.are_dates != (form.clock.unit != "number") or (ratio < 0.6 and task.aggregate):
        raise DataError(f"{steps} Give it rows of that step, or train a model with --step.")
    # A few rows that lie far apart may only have gaps between them, and so may any rows of a list of orders.
    if (
        ratio > 1.7
        and len(owners) >= owners.max() + 10
        and not (source.options.allow_mismatch or task.gaps == "zero")
    ):
        raise DataError(f"{steps} Train a model on this table or, if those are gaps, pass --allow_mismatch.")
    return form.clock


def _steps(source: Source, task: ForecastTask, clock: Clock, last: Floats, moments: Floats) -> Integers:
    """Return how many steps each row lies after the last one of its series, which for most is negative."""
    exact = clock.between(last, moments)
    is_off = np.abs(exact - np.rint(exact)) > OFF_STEP
    if is_off.mean() > MOST_OFF or (is_off.any() and clock.unit in ("day", "month")):
        raise DataError(
            f"{source.name}, row {_row_numbers(source)[is_off.argmax()]}, column {quote(task.time)}: this "
            f"time falls between two steps of {clock}. Mend it, or gather the rows into steps with --step "
            "and --aggregate."
        )
    return np.rint(exact).astype(np.int64)


def _row_numbers(source: Source) -> Integers:
    return np.concatenate([batch.rows for batch in source.batches([])]) + 1


def _fill(
    history: History,
    source: Source,
    task: ForecastTask,
    owners: Integers,
    steps: Integers,
    columns: list[NDArray[Any]],
    moments: Floats,
) -> None:
    """Put each row's target and known values into the cells of its step."""
    wanted = steps <= task.horizon
    cells = (history.starts + history.lengths - 1)[owners] + np.minimum(steps, task.horizon)
    counts = np.bincount(cells[wanted], minlength=len(history.values))
    shared = np.flatnonzero(wanted & (counts[cells] > 1))
    # When clocks go back, local times of one Sunday night come twice.
    twice = (
        (counts[cells[shared]] == 2)
        & (moments[shared] % DAY < 4 * 3600)
        & ((moments[shared] // DAY + 3) % 7 == 6)
        & np.isin(calendar(moments[shared])["month"], CLOCK_CHANGE_MONTHS)
    )
    twice &= (
        history.form.clock.unit == "second"
        and history.times.shifts is None
        and len(shared) < 0.1 * len(cells)
    )
    if not (task.aggregate or twice.all()):
        first = shared[~twice][0]
        rows = _row_numbers(source)[cells == cells[first]]
        raise DataError(
            f"{source.name}: rows {rows[0]:,} and {rows[1]:,} are both for "
            f"{history.place(owners[first], moments[first])}. To add such rows up, pass --aggregate sum, or "
            "mean to average them. If they are of different series, name the columns that tell those apart "
            "with --series."
        )
    for at, (values, into) in enumerate(zip(columns, [history.values, *history.known], strict=True)):
        into[cells[wanted]] = values[wanted]
        own = shared[~np.isnan(values[shared])]
        own = own[np.argsort(values[own], kind="stable")]  # So that the sums don't depend on the rows' order.
        places, inverse, sizes = np.unique(cells[own], return_inverse=True, return_counts=True)
        into[places] = np.bincount(inverse, values[own]) / (
            1 if at == 0 and task.aggregate == "sum" else sizes
        )
    is_past = np.ones(len(history.values), np.bool_)
    is_past[((history.starts + history.lengths)[:, None] + np.arange(task.horizon)).ravel()] = False
    skipped, empty = is_past & (counts == 0), is_past & (counts > 0) & np.isnan(history.values)
    if task.gaps == "zero":
        history.values[skipped] = 0
    if skipped.any() or empty.any():
        meant = (
            "The skipped ones count as 0."
            if task.gaps == "zero"
            else "They are gaps." + " If a skipped step means 0, pass --gaps zero." * bool(skipped.any())
        )
        history.notices.append(
            f"{source.name}: of {is_past.sum():,} steps, {skipped.sum():,} have no row, and {empty.sum():,} "
            f"have an empty {quote(task.target)}. {meant}"
        )
    if task.aggregate and (
        lost := np.count_nonzero(np.isnan(columns[0][shared]) & ~np.isnan(history.values[cells[shared]]))
    ):
        history.notices.append(
            f"{source.name}: {lost:,} rows with an empty {quote(task.target)} add nothing to their steps."
        )
    if len(shared) and not task.aggregate:
        history.notices.append(
            f"{source.name}: {len(shared):,} rows share a time, as at a clock change, and are averaged."
        )


def _add_future(history: History, future: Source, task: ForecastTask, labels: list[tuple[str, ...]]) -> None:
    if not task.known:
        raise DataError(
            f"{future.name} would give the future of the known columns, and there are none. Name them with "
            "--known."
        )
    future.locate(task.columns[1:])
    columns, clock = TableColumns(future, history.form.conventions), history.form.clock
    owners, own_labels, _ = columns.series(task.series)
    numbers = {label: at for at, label in enumerate(labels)}
    owners = np.array([numbers.get(each, -1) for each in own_labels], np.int64)[owners]
    times = Times.read(future, task.time, columns.conventions.get(task.time))
    zones_differ = clock.unit == "second" and (times.shifts is None) != (history.times.shifts is None)
    if len(owners) and (times.are_dates != history.times.are_dates or zones_differ):
        raise DataError(
            f"{future.name}, column {quote(task.time)}: write the times as {history.name} does, with a time "
            "zone in both or in neither."
        )
    moments = clock.floored(times.on(clock.unit)) if task.step else times.on(clock.unit)
    steps = (
        _steps(future, task, clock, np.where(owners >= 0, history.last[owners], moments), moments)
        if len(owners)
        else owners
    )
    wanted = (owners >= 0) & (steps > 0) & (steps <= task.horizon)
    cells = ((history.starts + history.lengths - 1)[owners] + steps)[wanted]
    for name, values, into in zip(
        history.known_names, columns.known(task.known, history.form.labels), history.known, strict=True
    ):
        into[cells] = values[wanted]
        if task.aggregate:
            places, inverse, sizes = np.unique(cells, return_inverse=True, return_counts=True)
            into[places] = np.bincount(inverse, values[wanted]) / sizes
        elif (differs := ~np.isclose(into[cells], values[wanted], 0, 0, equal_nan=True)).any():
            first = np.flatnonzero(wanted)[differs.argmax()]
            raise DataError(
                f"{future.name} has two values of {quote(name)} for "
                f"{history.place(owners[first], moments[first])}. Keep one."
            )
    history.notices += future.all_notices() + columns.notices
