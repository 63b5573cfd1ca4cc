"""Counts of points in a bounded number of square cells, the same however they were batched or merged."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.metrics.accumulator import Accumulator
from colonnade.metrics.column_moments import BOUND

_NARROWEST = 2.0**-400


class Grid(Accumulator):
    """A two-dimensional histogram whose square cells widen as points come in.

    A cell's width is a power of two, so a cell always lies within one cell of any coarser grid. The width is
    the least with which `across` cells span the range of x, and at most `limit` cells hold a point.
    """

    def __init__(self, across: int, limit: int) -> None:
        self.across, self.limit = across, limit
        self.width, self.low, self.high = _NARROWEST, math.inf, -math.inf
        self.corners = np.empty(0, np.complex128)  # x + iy, which numpy sorts as pairs.
        self.counts = np.empty(0, np.int64)

    def update(self, x: NDArray[Any], y: NDArray[Any] | float = 0.0) -> None:
        points = np.clip(x, -BOUND, BOUND).astype(np.float64) + 1j * np.clip(y, -BOUND, BOUND)
        if len(points := points[~np.isnan(points)]):
            self._add(points, np.ones(len(points), np.int64), points.real.min(), points.real.max())

    def merge(self, other: Self) -> None:
        if len(other.counts):
            self.width = max(self.width, other.width)
            self._add(other.corners, other.counts, other.low, other.high)

    def result(self) -> tuple[list[float], list[float], list[int]]:
        """Return the x and y of each cell's middle, and its count."""
        x, y = (part + self.width / 2 for part in (self.corners.real, self.corners.imag))
        return x.tolist(), y.tolist(), self.counts.tolist()

    def _add(self, points: NDArray[Any], counts: NDArray[np.int64], low: float, high: float) -> None:
        self.low, self.high = min(self.low, float(low)), max(self.high, float(high))
        least = max((self.high - self.low) / self.across, max(-self.low, self.high) * 2.0**-44, self.width)
        self.width = 2.0 ** math.ceil(math.log2(least))
        points, counts = np.append(self.corners, points), np.append(self.counts, counts)
        while True:
            corners = np.floor(points.view(np.float64) / self.width) * self.width + 0.0  # No -0.0.
            points, cells = np.unique(corners.view(np.complex128), return_inverse=True)
            counts = np.bincount(cells, counts).astype(np.int64)
            if len(points) <= self.limit:
                break
            self.width *= 2
        self.corners, self.counts = points, counts
