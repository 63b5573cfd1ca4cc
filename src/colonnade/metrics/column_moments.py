"""The count, mean, spread and range of each column of a stream of matrices."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.metrics.accumulator import Accumulator

BOUND = 1e140  # Values stop here, so that no sum of their squares overflows.


class ColumnMoments(Accumulator):
    """The count, mean, standard deviation and range of each column of `[rows, columns]` batches.

    NaN is ignored. A column with no value has a mean and a standard deviation of 0.
    """

    def __init__(self) -> None:
        self.rows = 0
        # One value stands for every column until their number is known.
        self.count, self.mean, self.squares = np.zeros(1), np.zeros(1), np.zeros(1)
        self.minimum, self.maximum = np.full(1, np.inf), np.full(1, -np.inf)

    @property
    def std(self) -> NDArray[np.float64]:
        """Each column's population standard deviation."""
        return np.sqrt(self.squares / np.maximum(self.count, 1))

    def update(self, values: NDArray[Any]) -> None:
        if not len(values):
            return
        values, batch = np.clip(values.astype(np.float64), -BOUND, BOUND), type(self)()
        batch.rows, batch.count = len(values), len(values) - np.isnan(values).sum(0, np.float64)
        batch.minimum, batch.maximum = np.fmin.reduce(values), np.fmax.reduce(values)
        # Measuring from a real value makes a constant column's spread exactly 0.
        values -= batch.minimum
        shift = np.nansum(values, 0) / np.maximum(batch.count, 1)
        batch.mean, batch.squares = np.nan_to_num(batch.minimum) + shift, np.nansum((values - shift) ** 2, 0)
        self.merge(batch)

    def merge(self, other: Self) -> None:
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        self.squares = self.squares + other.squares + gap * gap * self.count * share
        self.rows, self.count, self.mean = self.rows + other.rows, count, self.mean + gap * share
        self.minimum, self.maximum = (
            np.fmin(self.minimum, other.minimum),
            np.fmax(self.maximum, other.maximum),
        )

    def result(self) -> Self:
        return self
