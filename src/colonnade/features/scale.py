"""A numeric column's statistics, and the scaling that is fitted on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.features import decoding
from colonnade.metrics.accumulator import Accumulator
from colonnade.metrics.histogram import Histogram
from colonnade.metrics.moments import Moments

Normalization = Literal["zscore", "minmax", "log1p", "iq"] | None

HISTOGRAM_CELLS = 8192
BINS, PROFILED_VALUES, STEPS, STEP_ROWS = 64, 100, 20, 5
# Scaled values stop here, so that any finite cell gives a finite answer in float32.
LIMIT = 1e6
RAW_LIMIT = 1e15


class NumberStatistics(Accumulator):
    """The moments and the histogram of a numeric column, and its rows, counting those that are missing."""

    def __init__(self) -> None:
        self.moments = Moments()
        self.histogram = Histogram(HISTOGRAM_CELLS)
        self.rows = 0

    def update(self, values: NDArray[np.float64]) -> None:
        self.moments.update(values)
        self.histogram.update(values)
        self.rows += len(values)

    def merge(self, other: Self) -> None:
        self.moments.merge(other.moments)
        self.histogram.merge(other.histogram)
        self.rows += other.rows

    def result(self) -> Self:
        return self

    def without(self, codes: Sequence[float] | NDArray[np.float64]) -> "NumberStatistics":
        """Return the statistics as if these values had been missing.

        If the column has more distinct values than the histogram has cells, the rest are as it rounds them.
        """
        values, counts = self.histogram.values, self.histogram.counts[:, 0]
        if not (coded := np.isin(values, codes)).any():
            return self
        others = NumberStatistics()
        others.rows, others.histogram = self.rows, self.histogram.of_cells(~coded)
        others.moments = Moments.of_counted(values[~coded], counts[~coded])
        return others

    def summary(self) -> dict[str, Any]:
        """Return how many values there are, their quantiles from 5% to 95%, and their `steps`.

        The quantiles of a few values would be a list of them, and so are left out.
        """
        levels = np.linspace(0.05, 0.95, 19).tolist() if self.moments.count >= PROFILED_VALUES else []
        quantiles = list(map(float, self.histogram.quantiles(levels))) if levels else []
        return {"values": int(self.moments.count), "quantiles": quantiles, **self.steps()}

    def steps(self) -> dict[str, list[Any]]:
        """Return `edges` that part the values into up to 20 steps of 5 rows or more, and each one's `counts`.

        A value that is common has a step to itself, and one at an edge counts above it.
        """
        values, ends = self.histogram.values, self.histogram.counts[:, 0].cumsum()
        if (steps := min(self.moments.count // STEP_ROWS, STEPS)) < 2:
            return {"edges": [], "counts": [int(self.moments.count)]}
        at = np.searchsorted(ends, np.arange(1, steps) * ends[-1] / steps, "right")
        common = at[self.histogram.counts[at, 0] * steps >= ends[-1]]
        at = np.setdiff1d(np.concatenate([at, common + 1]), [0, len(values)])
        kept: list[int] = []
        for place in at.tolist():  # An edge beside a few rows would give their values away.
            if (
                min(ends[place - 1] - (ends[kept[-1] - 1] if kept else 0), ends[-1] - ends[place - 1])
                >= STEP_ROWS
            ):
                kept.append(place)
        at = np.array(kept, np.int64)
        if len(values) == 1:
            margin = 1e-6 * abs(float(values[0])) or 1e-9
            return {"edges": [values[0] - margin, values[0] + margin], "counts": [0, int(ends[-1]), 0]}
        # Halfway between two values, rounding in another file can't move either of them across.
        edges = values[at - 1] / 2 + values[at] / 2 if self.histogram.exact else values[at]
        return {"edges": edges.tolist(), "counts": np.diff([0, *ends[at - 1], ends[-1]]).tolist()}

    @property
    def mode(self) -> float:
        """The commonest value, or 0 if there is none."""
        counts = self.histogram.counts[:, 0]
        return float(self.histogram.values[counts.argmax()]) if len(counts) else 0.0


@dataclass
class Scale:
    """Scales a numeric column as `(x - center) / spread`, after log1p if `log` is set.

    It works in float64, so that large values that differ by little stay apart.
    """

    center: float = 0.0
    spread: float = 1.0
    log: bool = False
    limit: float = LIMIT
    median: float = 0.0  # This and the lists below are in scaled units.
    has_missing: bool = False
    knots: list[float] = field(default_factory=list)  # Quantiles, or every value where there are few.
    spikes: list[float] = field(default_factory=list)  # Frequent values of a column that one value dominates.

    @classmethod
    def fit(cls, statistics: NumberStatistics, method: Normalization) -> Self:
        """Return the scale that this method of normalization gives for a column's statistics."""
        moments = statistics.moments
        scale = cls(log=method == "log1p", has_missing=moments.count < statistics.rows)
        if not moments.count:
            return scale
        low, median, high = map(float, statistics.histogram.quantiles([0.25, 0.5, 0.75]))
        half_range = moments.maximum / 2 - moments.minimum / 2
        spread = 1.0
        if method == "zscore":
            scale.center, spread = moments.mean, moments.std
        elif method == "minmax":
            scale.center, spread = moments.minimum, 2 * half_range
        elif method == "iq":
            scale.center, spread = median, high - low or half_range
        elif method is None:
            scale.limit = RAW_LIMIT
        scale.spread = spread if 1e-300 < spread < math.inf else half_range if half_range > 1e-300 else 1.0
        scale.median = float(scale.apply(np.array([median]))[0])
        scale._place_knots(scale.apply(statistics.histogram.values), statistics.histogram.counts[:, 0])
        return scale

    @classmethod
    def side_by_side(cls, scales: Sequence[Self]) -> Self:
        """Return one scale whose `apply` takes `[rows, columns]`, from scales that have no logarithm."""
        arrays: dict[str, Any] = {
            name: np.array([getattr(each, name) for each in scales]) for name in ("center", "spread", "limit")
        }
        return cls(**arrays)

    def _place_knots(self, values: NDArray[np.float32], counts: NDArray[np.int64]) -> None:
        frequent = np.argsort(-counts, kind="stable")[:BINS]
        if dominated := 2 * counts[frequent[0]] > counts.sum():
            self.spikes = np.unique(values[frequent[counts[frequent] >= 5]]).tolist()
        if len(values) > BINS:
            ends = np.where(dominated & (np.arange(len(counts)) == frequent[0]), 0, counts).cumsum()
            values = values[np.searchsorted(ends, np.linspace(1, ends[-1], BINS).round())]
        self.knots = np.unique(values).tolist()

    def apply(self, values: NDArray[np.float64]) -> NDArray[np.float32]:
        """Return the scaled values, clipped to `limit` on either side. NaN stays NaN."""
        # The bounds come first, in the column's own units, so that nothing overflows.
        reach = np.minimum(self.spread, 8e307 / self.limit) * self.limit
        if self.log:
            values = np.log1p(np.maximum(values, -1 + 1e-15))
        scaled = np.maximum(values, self.center - reach)
        np.minimum(scaled, self.center + reach, out=scaled)
        scaled -= self.center
        scaled /= self.spread
        return scaled.astype(np.float32)

    def undo(self, scaled: NDArray[np.float32]) -> NDArray[np.float64]:
        """Return scaled values in the column's own units."""
        return decoding.quantities(np, scaled.astype(np.float64), self.center, self.spread, self.log)
