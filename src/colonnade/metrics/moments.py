"""The count, mean, spread and range of a stream of numbers."""

import math
from typing import Self

import numpy as np
from numpy.typing import NDArray

from colonnade.metrics.accumulator import Accumulator


class Moments(Accumulator):
    """The count, mean, standard deviation and range of the finite values in a stream of numbers.

    With no values, the mean and the standard deviation are 0. The standard deviation is what is kept, since
    it is finite for any input, and the variance overflows past 1e154.
    """

    def __init__(self) -> None:
        self.count = 0
        self.mean = 0.0
        self.std = 0.0
        self.minimum = math.inf
        self.maximum = -math.inf

    @classmethod
    def of_counted(cls, values: NDArray[np.float64], counts: NDArray[np.int64]) -> Self:
        """Return the moments of finite values, each of which occurs as often as `counts` says."""
        moments = cls()
        for value, count in zip(values.tolist(), counts.tolist(), strict=True):
            moments._add(count, value, 0.0, value, value)
        return moments

    @property
    def variance(self) -> float:
        """The population variance."""
        return self.std * self.std

    def update(self, values: NDArray[np.float64]) -> None:
        values = np.asarray(values, np.float64).ravel()
        finite = np.isfinite(values)
        if not finite.all():
            values = values[finite]
        if not len(values):
            return
        low, high = float(values.min()), float(values.max())
        # A power of two scales without rounding, and keeps the squares from overflowing or vanishing.
        scale = math.ldexp(1.0, math.frexp(max(-low, high))[1] - 1)
        # Measuring from a real value makes a constant column's spread exactly 0.
        centred = values / scale
        first = float(centred[0])
        centred -= first
        shift = float(centred.mean())
        centred -= shift
        std = math.sqrt(np.square(centred, out=centred).mean())
        self._add(len(values), (first + shift) * scale, std * scale, low, high)

    def merge(self, other: Self) -> None:
        if other.count:
            self._add(other.count, other.mean, other.std, other.minimum, other.maximum)

    def result(self) -> dict[str, float]:
        return {
            name: getattr(self, name) for name in ("count", "mean", "variance", "std", "minimum", "maximum")
        }

    def _add(self, count: int, mean: float, std: float, low: float, high: float) -> None:
        if self.count:
            old, new = self.count / (self.count + count), count / (self.count + count)
            half_gap = mean / 2 - self.mean / 2  # The whole gap can overflow.
            between = half_gap * (2 * math.sqrt(old * new))
            std = math.hypot(self.std * math.sqrt(old), std * math.sqrt(new), between)
            mean = self.mean + half_gap * (2 * new) if new < old else mean - half_gap * (2 * old)
        self.count += count
        self.mean, self.std = mean, std
        self.minimum, self.maximum = min(self.minimum, low), max(self.maximum, high)
