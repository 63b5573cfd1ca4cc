"""A table's series, each laid out step by step, whatever the order of its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.errors import DataError, quote
from colonnade.features.letter_case import common_spellings, joined
from colonnade.features.notes import Notes
from colonnade.features.privacy import keepable
from colonnade.features.types.labelled import typed_labels
from colonnade.features.vocabulary import LabelCounts, by_frequency
from colonnade.forecasting.task import ForecastTask
from colonnade.tables.clock import MOST_OFF, OFF_STEP, STEPS, Clock, Floats, Integers, Times
from colonnade.tables.holding_out import holds_numbers
from colonnade.tables.parse.arrays import by_distinct, plain
from colonnade.tables.parse.date_text import DAY
from colonnade.tables.parse.labels import MISSING, LabelIndex, label_key
from colonnade.tables.parse.numbers import NumberParser
from colonnade.tables.source import Source
from colonnade.tables.spelling import Evidence, Spelling

MOST_LABELS, MOST_EMPTINESS, FEW_CELLS = 8, 30, 2_000_000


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
        values: The target, with NaN for a gap.
        known: `[columns, cells]` of the known numbers and labels.
        owners: The known column that each of those comes from.
        times: Says how times are written.
    """

    name: str
    paths: tuple[str, ...]
    form: Form
    keys: pa.Table
    starts: Integers
    lengths: Integers
    last: Floats
    values: Floats
    known: NDArray[np.float32]
    owners: list[str]
    times: Times
    rows: int
    notices: list[str] = field(default_factory=list)

    def of(self, series: int, origin: int | None = None) -> Floats:
        """Return a series' values, up to and with the step at the position `origin`."""
        start = self.starts[series]
        return self.values[start : start + (self.lengths[series] if origin is None else origin + 1)]

    def time_of(self, series: Integers, positions: Integers) -> Floats:
        """Return the times of some series' steps."""
        return self.form.clock.later(self.last[series], positions - self.lengths[series] + 1)

    def label(self, series: int) -> str:
        """Return what names a series in a message or a plot."""
        return ", ".join(str(column[int(series)].as_py()) for column in self.keys.columns)

    def place(self, series: int, time: float) -> str:
        """Return a step of a series in words."""
        [written] = self.times.written(np.array([time]), self.form.clock).to_pylist()
        return (
            f"{written} of the series {quote(self.label(series))}" if self.keys.num_columns else str(written)
        )

    def check_future(self, series: Integers, horizon: int) -> None:
        """Refuse series that lack a known value within the horizon."""
        cells = (self.starts + self.lengths)[series, None] + np.arange(horizon)
        for name, own in zip(self.owners, self.known, strict=True):
            if (lacking := np.isnan(own[cells])).any():
                at, step = np.argwhere(lacking)[0]
                time = self.time_of(series[[at]], self.lengths[series[[at]]] + step)[0]
                raise DataError(
                    f"The known column {quote(name)} has no value for {self.place(series[at], time)}, and "
                    f"lacks {lacking.sum():,} in all. Give every step of the horizon in --future, or in "
                    "rows whose target is empty."
                )


class _Columns:
    """Reads a task's columns from one table into memory."""

    def __init__(self, source: Source, conventions: Mapping[str, Any]) -> None:
        self.source, self.conventions, self.notices = source, dict(conventions), list[str]()

    def numbers(self, column: str) -> Floats:
        [name], notes, found = self.source.locate([column]), Notes(), [np.zeros(0)]
        evidence, trained = Evidence(self.source, [name]), self.conventions.get(column)
        context = evidence.context(name, trained, training=trained is None)
        spelling = Spelling.of(evidence, name, NumberParser.detect_in, context)
        assert spelling is not None
        for batch in self.source.batches([name]):
            notes.begin(cells := plain(batch.data.column(0)), batch.rows)
            found.append(notes.count(spelling.parse(cells, batch.rows)))
        self.conventions.setdefault(column, spelling.first.convention())
        values, unreadable = np.concatenate(found), notes.counts.get("unreadable", 0)
        if unreadable > np.count_nonzero(~np.isnan(values)):
            raise DataError(
                f"{context.where} must hold numbers, but has {notes.describe()}. Name another column."
            )
        self.notices += spelling.notices() + [notes.notice(context.where, " They count as gaps.")] * bool(
            unreadable
        )
        return values

    def common_labels(self, column: str) -> list[str] | None:
        if holds_numbers(self.source, column):
            return None
        seen = LabelCounts(column)
        for batch in self.source.batches([column]):
            seen.update(batch.data.column(0))
        counts = seen.result().counts
        counts = joined(counts, common_spellings(counts, "auto"))
        return by_frequency(keepable(counts, sum(counts.values()), column))[:MOST_LABELS]

    def known(self, names: Sequence[str], labels: Mapping[str, list[str]]) -> list[NDArray[Any]]:
        found: list[NDArray[Any]] = []
        for name in names:
            if name not in labels:
                found.append(self.numbers(name).astype(np.float32))
                continue
            index = LabelIndex(labels[name])
            codes = np.concatenate(
                [
                    np.zeros(0, np.int64),
                    *(index.lookup(each.data.column(0)) for each in self.source.batches([name])),
                ]
            )
            # A column that was empty in training on ordinary days, as one of holidays is, has that as a
            # label.
            empty = np.float32(0 if "" in labels[name] else np.nan)
            found += [
                np.where(codes == MISSING, empty, codes == at) for at, own in enumerate(labels[name]) if own
            ]
        return found

    def series(self, names: Sequence[str]) -> tuple[Integers, list[tuple[str, ...]], pa.Table]:
        """Return each row's series, and each series' labels and cells. Series are in sorted order."""
        rows = sum(len(batch) for batch in self.source.batches([])) if not names else 0
        owners, columns = np.zeros(rows, np.int64), list[Any]()
        for name in names:
            codes, labels, cells = self._codes(name)
            owners = np.unique(owners * len(labels) + codes, return_inverse=True)[1] if columns else codes
            columns.append((codes, labels, cells))
        first = np.zeros(int(owners.max(initial=-1)) + 1, np.int64)
        first[owners] = np.arange(len(owners))
        keys = pa.table(
            [cells.take(codes[first]) for codes, _, cells in columns], list(self.source.locate(names))
        )
        labelled = list(
            zip(*([labels[at] for at in codes[first]] for codes, labels, _ in columns), strict=True)
        )
        return owners, labelled or [()], keys

    def _codes(self, name: str) -> tuple[Integers, list[str], pa.Array]:
        seen, cells = dict[str, int](), dict[str, Any]()

        def number(distinct: list[Any]) -> list[int]:
            labels = [label_key(each) or "" for each in distinct]
            cells.update(zip(labels, distinct, strict=True))
            return [seen.setdefault(each, len(seen)) for each in labels]

        batches = self.source.batches([name])
        codes = np.concatenate(
            [
                np.zeros(0, np.int64),
                *(by_distinct(plain(each.data.column(0)), number, np.int64) for each in batches),
            ]
        )
        labels = sorted(
            (each for each in np.array(list(seen), object)[np.unique(codes)]),
            key=lambda each: (len(each) * each.isdigit(), each),
        )
        places = np.zeros(len(seen), np.int64)
        places[[seen[each] for each in labels]] = np.arange(len(labels))
        kind = self.source.schema_of(self.source.locate([name])).types[0]
        kind = getattr(kind, "value_type", kind)
        written = (
            pa.array([cells[each] for each in labels], kind) if self.source.typed else typed_labels(labels)
        )
        return places[codes], labels, written


def read_history(
    source: Source, task: ForecastTask, form: Form | None = None, future: Source | None = None
) -> History:
    """Read a table's series. Without the `form` of an earlier table, that is found from this one."""
    source.locate(task.columns)
    columns = _Columns(source, form.conventions if form else {})
    owners, labels, keys = columns.series(task.series)
    if not len(owners):
        raise DataError(f"{source.name} has no rows, so there is nothing to forecast from.")
    times = Times.read(source, task.time, columns.conventions.get(task.time))
    columns.conventions.setdefault(task.time, times.convention)
    values = columns.numbers(task.target)
    clock = _clock(source, task, times, owners, form)
    moments = clock.floored(times.on(clock)) if task.step else times.on(clock)
    known_labels = form.labels if form else _known_labels(columns, task, values)
    known = columns.known(task.known, known_labels)
    # With known columns, the rows after a series' last value are its future. Otherwise they are gaps.
    is_past = ~np.isnan(values) if task.known else np.ones(len(values), np.bool_)
    last = np.full(len(labels), -np.inf)
    np.maximum.at(last, owners[is_past], moments[is_past])
    if not np.isfinite(values).any():
        raise DataError(f"{source.name}: the target {quote(task.target)} is empty in every row.")
    for series in np.flatnonzero(np.isinf(last)):  # It has only a future.
        last[series] = clock.later(moments[owners == series].min(keepdims=True), np.array([-1]))[0]
    steps = _steps(source, task, clock, last[owners], moments)
    lengths = np.ones(len(labels), np.int64)
    np.maximum.at(lengths, owners, 1 - steps)
    if lengths.sum() > max(MOST_EMPTINESS * len(values), FEW_CELLS):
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


def _known_labels(columns: _Columns, task: ForecastTask, values: Floats) -> dict[str, list[str]]:
    found = {name: own for name in task.known if (own := columns.common_labels(name)) is not None}
    for name, labels in found.items():
        if labels and np.isnan(columns.known([name], found)[0][~np.isnan(values)]).mean() > 0.5:
            labels.append("")
    return found


def _clock(source: Source, task: ForecastTask, times: Times, owners: Integers, form: Form | None) -> Clock:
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
    if found and not source.options.allow_mismatch:
        start = times.values[:1]
        ratio = abs(form.clock.between(start, found.later(start, np.array([12])))[0]) / 12
        # A few rows that lie far apart may only have gaps between them.
        if times.are_dates != (form.clock.unit != "number") or (
            ratio > 1.7 and len(owners) >= owners.max() + 10
        ):
            raise DataError(
                f"{where} has a step of {found}, and the model was trained on one of {form.clock}. Train a "
                "model on this table or, if those are gaps, pass --allow_mismatch."
            )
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
    columns, clock = _Columns(future, history.form.conventions), history.form.clock
    owners, own_labels, _ = columns.series(task.series)
    places = {label: at for at, label in enumerate(labels)}
    owners = np.array([places.get(each, -1) for each in own_labels], np.int64)[owners]
    times = Times.read(future, task.time, columns.conventions.get(task.time))
    if len(owners) and times.are_dates != history.times.are_dates:
        raise DataError(f"{future.name}, column {quote(task.time)}: write the times as {history.name} does.")
    moments = clock.floored(times.on(clock)) if task.step else times.on(clock)
    steps = (
        _steps(future, task, clock, np.where(owners >= 0, history.last[owners], moments), moments)
        if len(owners)
        else owners
    )
    wanted = (owners >= 0) & (steps > 0) & (steps <= task.horizon)
    cells = ((history.starts + history.lengths - 1)[owners] + steps)[wanted]
    for name, values, into in zip(
        history.owners, columns.known(task.known, history.form.labels), history.known, strict=True
    ):
        into[cells] = values[wanted]
        if (differs := ~np.isclose(into[cells], values[wanted], 0, 0, equal_nan=True)).any():
            first = np.flatnonzero(wanted)[differs.argmax()]
            raise DataError(
                f"{future.name} has two values of {quote(name)} for "
                f"{history.place(owners[first], moments[first])}. Keep one."
            )
    history.notices += future.all_notices() + columns.notices
