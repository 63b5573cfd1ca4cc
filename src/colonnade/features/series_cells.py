"""A batch of series: their statistics, and what is done about their gaps."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.data.ragged import Ragged, runs
from colonnade.features.vector import BySize
from colonnade.metrics.column_moments import BOUND, ColumnMoments


@dataclass(frozen=True)
class Series(Ragged):
    """Each row's numbers, end to end, and how many of them make a step."""

    widths: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def numbers(self) -> Ragged:
        return Ragged(self.values, self.offsets)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        taken = self.numbers[rows]
        return type(self)(taken.values, taken.offsets, self.widths[rows])

    def steps(self, channels: int) -> Ragged:
        """Rows of `[steps, channels]`. A row with another number of channels has no steps."""
        fits = self.widths == channels
        own = self.numbers if fits.all() else self.numbers.where(np.repeat(fits, self.lengths))
        return Ragged(own.values.reshape(-1, channels), own.offsets // channels)


class SeriesStatistics(BySize):
    """By the number of channels: the moments of the steps, and of the change from one step to the next."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.changes: dict[int, ColumnMoments] = defaultdict(ColumnMoments)
        self.limit, self.longest = limit, 1

    def update(self, cells: Series) -> None:  # type: ignore[override]
        for channels in np.unique(cells.widths[(cells.lengths > 0) & (cells.widths > 0)]).tolist():
            steps = last(cells.steps(channels), self.limit)
            values = np.clip(steps.values, -BOUND, BOUND)
            self.moments[channels].update(values)
            self.changes[channels].update(np.diff(values, axis=0)[np.diff(steps.owners) == 0])
            self.longest = max(self.longest, int(steps.lengths.max()))

    def merge(self, other: Self) -> None:
        super().merge(other)
        for channels, changes in other.changes.items():
            self.changes[channels].merge(changes)
        self.longest = max(self.longest, other.longest)


def last(steps: Ragged, limit: int) -> Ragged:
    """The last steps of each row."""
    if steps.lengths.max(initial=0) <= limit:
        return steps
    lengths = np.minimum(steps.lengths, limit)
    return Ragged.of_lengths(steps.values[runs(steps.offsets[1:] - lengths, lengths)], lengths)


def from_first_value(steps: Ragged) -> Ragged:
    """Without the steps before each row's first value."""
    seen = np.append(0, np.cumsum(~np.isnan(steps.values).all(axis=1)))
    return steps.where(seen[1:] > seen[steps.offsets[:-1]][steps.owners])


def bridged(steps: Ragged) -> Ragged:
    """A gap becomes the line between its neighbours in the row, or the one that it has. Else it stays."""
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
