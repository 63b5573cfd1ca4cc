"""The `timeseries` type."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from colonnade.config.features import FeatureConfig
from colonnade.errors import DataError, quote
from colonnade.features.notes import Notes
from colonnade.features.types.number import filled
from colonnade.features.types.vector import BySize, Fill, Scaling, Vector, read_lists
from colonnade.features.windows import View, is_window
from colonnade.metrics.accumulator import Accumulator
from colonnade.metrics.column_moments import BOUND, ColumnMoments
from colonnade.metrics.histogram import Histogram
from colonnade.registry import register_feature_type
from colonnade.tables.parse.number_lists import parse_lists
from colonnade.tables.parse.parsed import Context
from colonnade.tables.ragged import Ragged, runs

DEFAULT_LIMIT, MAX_STEPS = 256, 100_000

Strategy = Annotated[
    Literal["auto", "fill_with_const", "drop_row"],
    Field(description="auto: a gap is the line between its neighbours."),
]
Steps = Annotated[int | None, Field(ge=0, le=MAX_STEPS)]


CALM_CELLS = 1024


@dataclass(frozen=True)
class Series(Ragged):
    """Each row's numbers, end to end, and how many of them make a step."""

    widths: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def numbers(self) -> Ragged:
        """The rows as plain lists of numbers, without their division into steps."""
        return Ragged(self.values, self.offsets)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        taken = self.numbers[rows]
        return type(self)(taken.values, taken.offsets, self.widths[rows])

    def steps(self, channels: int) -> Ragged:
        """Return rows of `[steps, channels]`. A row with another number of channels has no steps."""
        fits = self.widths == channels
        own = self.numbers if fits.all() else self.numbers.where(np.repeat(fits, self.lengths))
        return Ragged(own.values.reshape(-1, channels), own.offsets // channels)


class SeriesStatistics(BySize):
    """The moments of a series' steps and of the changes between them, for each number of channels."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.changes: dict[int, ColumnMoments] = defaultdict(ColumnMoments)
        self.limit, self.longest = limit, 1
        self.calm = Histogram(CALM_CELLS)  # The usual change within each list that changes at all.

    def update(self, cells: Series) -> None:  # type: ignore[override]
        for channels in np.unique(cells.widths[(cells.lengths > 0) & (cells.widths > 0)]).tolist():
            steps = last(cells.steps(channels), self.limit)
            values = np.clip(steps.values, -BOUND, BOUND)
            self.moments[channels].update(values)
            self.changes[channels].update(np.diff(values, axis=0)[np.diff(steps.owners) == 0])
            if channels == 1:
                self.calm.update((sizes := usual_changes(steps.with_values(values[:, 0])))[sizes > 0])
            self.longest = max(self.longest, int(steps.lengths.max()))

    def merge(self, other: Self) -> None:
        super().merge(other)
        for channels, changes in other.changes.items():
            self.changes[channels].merge(changes)
        self.longest = max(self.longest, other.longest)
        self.calm.merge(other.calm)


@register_feature_type("timeseries")
class Timeseries(Vector):
    """Numbers in the order of time: a list in each cell, or a column's neighbouring rows.

    An input encodes to scaled floats of `[steps]` or `[steps, channels]`. An output is a vector of steps.
    """

    input_defaults = {"encoder": "lags"}  # noqa: RUF012

    def __init__(
        self,
        missing_value_strategy: Strategy = "auto",
        fill_value: Fill = None,
        window_size: Annotated[Steps, Field(description="An input: so many rows, up to its own.")] = None,
        horizon: Annotated[Steps, Field(description="An output: so many rows after its own.")] = None,
        timeseries_length_limit: Annotated[
            Steps, Field(description="Earlier steps of a longer list are left out. Default: 256.")
        ] = None,
        normalization: Scaling = "zscore",
    ) -> None:
        super().__init__(missing_value_strategy, fill_value, horizon, normalization)
        if timeseries_length_limit and timeseries_length_limit < (window_size or 0):
            raise ValueError("timeseries_length_limit is below window_size. Remove it.")
        self.window_size, self.horizon = window_size or 0, horizon or 0
        self.limit = self.length = window_size or timeseries_length_limit or DEFAULT_LIMIT
        self.cell_bytes = 16 * (self.horizon or self.limit)
        # For each channel of an input, in scaled units: its range, and the usual change in one step.
        self.lowest, self.highest, self.change = [0.0], [0.0], [1.0]

    @staticmethod
    def reads_ahead(preprocessing: dict[str, Any]) -> bool:
        return bool(preprocessing["horizon"])

    @property
    def spec(self) -> FeatureConfig:
        """The feature's config. With a window or a horizon, its column is the one that `Windows` makes."""
        return self._spec

    @spec.setter
    def spec(self, spec: FeatureConfig) -> None:
        """With a window or a horizon, the feature reads the column that `Windows` makes for it."""
        self.view = View.of(spec)
        self._spec = spec.model_copy(update={"column": self.view.name}) if self.view else spec

    def cells(self, array: pa.Array, context: Context, notes: Notes) -> Series:
        # The odd cells of a window are counted where it is made, once each.
        numbers, widths, _ = parse_lists(array) if is_window(array) else read_lists(array, context, notes)
        if not context.training:
            steps = numbers.lengths // np.maximum(widths, 1)
            notes.add("with fewer steps than the window", (steps > 0) & (steps < self.window_size))
        return Series(filled(numbers.values, self.fill), numbers.offsets, widths)

    def missing(self, cells: Series) -> NDArray[np.bool_]:  # type: ignore[override]
        gaps = np.bincount(cells.owners[np.isnan(cells.values)], minlength=len(cells))
        allowed = 0 if self.missing_value_strategy == "drop_row" else cells.lengths // 2
        shortest = max(self.size, 1) if self.is_output else 1
        return (cells.lengths < shortest) | (gaps > allowed)

    def statistics(self) -> Accumulator:
        return _Horizons(self.horizon) if self.is_output else SeriesStatistics(self.limit)

    def fit(self, statistics: Any, from_text: bool) -> None:
        if self.is_output:
            self._fit_output(statistics)
            return
        self.size = statistics.result() or 1
        moments, changes = statistics.moments[self.size], statistics.changes[self.size]
        self.length = self.window_size or statistics.longest
        self._fit_scale(moments)
        bounds = self.scaled(np.array([moments.minimum, moments.maximum]))
        self.lowest, self.highest = np.where(moments.count > 0, bounds, 0.0).tolist()
        change = np.hypot(changes.mean, changes.std) / self.spread
        if self.window_size and self.size == 1 and self.format_version >= 2 and len(statistics.calm.values):
            # A large series' changes would otherwise make a small one look flat.
            change = np.minimum(change, 3 * statistics.calm.quantiles([0.05]) / self.spread)
        self.change = np.where(change > 1e-12, change, np.ones(self.size)).tolist()

    def _fit_output(self, statistics: "_Horizons") -> None:
        if statistics.nested:
            raise DataError(
                f"The output {quote(self.name)} has lists of lists, and a timeseries output has one number "
                "for each step. Give each channel an output of its own, or give this one the type vector."
            )
        self._settle_size(statistics)
        self._fit_scale(statistics.steps)  # One scale for all steps, since they are one quantity.

    def state(self) -> dict[str, Any]:
        names = () if self.is_output else ("length", "lowest", "highest", "change")
        return super().state() | {name: getattr(self, name) for name in names}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        if not self.is_output:
            self.length, self.change = state["length"], state["change"]
            self.lowest, self.highest = state["lowest"], state["highest"]
            self.cell_bytes *= self.length

    def encode(self, cells: Series, notes: Notes) -> Ragged:  # type: ignore[override]
        misfits = (cells.widths != self.size) & (cells.lengths > 0)
        notes.add(f"whose steps are not of length {self.size:,}, taken as missing", misfits)
        steps = cells.steps(self.size)
        notes.add(f"cut to the last {self.limit:,} steps", steps.lengths > self.limit)
        steps = last(steps, self.limit)
        if np.isnan(steps.values).any():
            steps = bridged(from_first_value(steps))
        values = np.nan_to_num(self.scaled(steps.values))
        return steps.with_values(values[:, 0] if self.size == 1 else values)

    def truth(self, cells: Series, notes: Notes, training: bool) -> NDArray[np.float64]:  # type: ignore[override]
        steps = cells.numbers
        if self.horizon:
            notes.add(f"cut to the first {self.horizon:,} steps", steps.lengths > self.horizon)
            steps = steps.head(self.horizon)
        if training:  # A few gaps would otherwise cost every row whose horizon they lie in.
            whole = bridged(steps.with_values(steps.values[:, None])).values[:, 0]
            steps = steps.with_values(np.where(self.missing(cells)[steps.owners], np.nan, whole))
        return self._matrix(steps, notes)


class _Horizons(BySize):
    """An output's lengths, and the moments of all its steps."""

    def __init__(self, horizon: int) -> None:
        super().__init__()
        self.horizon, self.steps, self.nested = horizon, ColumnMoments(), False

    def update(self, cells: Series) -> None:  # type: ignore[override]
        steps = cells.numbers.head(self.horizon) if self.horizon else cells.numbers
        super().update(steps)
        self.steps.update(steps.values[:, None])
        self.nested |= bool((cells.widths != 1).any())

    def merge(self, other: "_Horizons") -> None:
        super().merge(other)
        self.steps.merge(other.steps)
        self.nested |= other.nested


def usual_changes(steps: Ragged) -> NDArray[np.float64]:
    """Return each row's mean absolute change from one step to the next, or 0 if it has none."""
    changes, owners = np.abs(np.diff(steps.values.astype(np.float64))), steps.owners
    counted = (np.diff(owners) == 0) & ~np.isnan(changes)
    sums, counts = (np.bincount(owners[1:][counted], own, len(steps)) for own in (changes[counted], None))
    return sums / np.maximum(counts, 1)


def last(steps: Ragged, limit: int) -> Ragged:
    """Return the last `limit` steps of each row."""
    if steps.lengths.max(initial=0) <= limit:
        return steps
    lengths = np.minimum(steps.lengths, limit)
    return Ragged.of_lengths(steps.values[runs(steps.offsets[1:] - lengths, lengths)], lengths)


def from_first_value(steps: Ragged) -> Ragged:
    """Return the rows without the missing steps before their first value."""
    seen = np.append(0, np.cumsum(~np.isnan(steps.values).all(axis=1)))
    return steps.where(seen[1:] > seen[steps.offsets[:-1]][steps.owners])


def bridged(steps: Ragged) -> Ragged:
    """Return the rows with their gaps filled by linear interpolation.

    A gap at either end of a row takes its one neighbour's value, and a gap with no neighbour stays.
    """
    values = steps.values
    if not (gaps := np.isnan(values)).any():
        return steps
    places, owners = np.arange(len(values))[:, None], steps.owners
    before = np.maximum.accumulate(np.where(gaps, -1, places))
    after = np.minimum.accumulate(np.where(gaps, len(values), places)[::-1])[::-1]
    has_before, has_after = before >= steps.offsets[owners, None], after < steps.offsets[owners + 1, None]
    after = np.where(has_after, after, np.where(has_before, before, places))
    before = np.where(has_before, before, after)
    low, high = (np.take_along_axis(values, each, 0).clip(-BOUND, BOUND) for each in (before, after))
    return steps.with_values(low + (high - low) * (places - before) / np.maximum(after - before, 1))
