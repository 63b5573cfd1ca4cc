"""Counts of values in bounded memory, the same however the values were batched or merged."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from colonnade.metrics.accumulator import Accumulator


class Histogram(Accumulator):
    """A histogram with one cell for each distinct value, while there are at most `limit` of them.

    Past that, values that differ only in their lowest bits share a cell: as few bits as make the cells fit.
    That number depends on the values alone, not on their order. A cell keeps its smallest value, and one
    count for each of `columns`.
    """

    def __init__(self, limit: int, columns: int = 1) -> None:
        if limit < 1 or columns < 1:
            raise ValueError("A histogram needs at least one cell and one column.")
        self.limit = limit
        self._shift = 0
        self._values = np.empty(0, np.float64)
        self._counts = np.empty((0, columns), np.int64)
        # Each column's values since the last flush. Not data to `state`, which flushes first.
        self._pending = [bytearray() for _ in range(columns)]

    @property
    def values(self) -> NDArray[np.float64]:
        """The smallest value of each cell, ascending."""
        self._flush()
        return self._values

    @property
    def counts(self) -> NDArray[np.int64]:
        """The counts, as `[cells, columns]`."""
        self._flush()
        return self._counts

    @property
    def exact(self) -> bool:
        """Whether every distinct value still has a cell of its own."""
        self._flush()
        return self._shift == 0

    def float_bits_lost(self, start: int) -> int:
        """Return how many low bits are pooled of whole numbers that lie between `start` and twice that."""
        self._flush()
        return max(self._shift - (np.finfo(np.float64).nmant + 1 - start.bit_length()), 0)

    def update(self, values: ArrayLike, column: ArrayLike | None = None) -> None:
        """Count the values, each in its own `column` or else in the first. NaN is ignored."""
        values = np.asarray(values, np.float64)
        if column is None:
            self._pending[0] += values.tobytes()
        else:
            column = np.asarray(column)
            for index, pending in enumerate(self._pending):
                pending += values[column == index].tobytes()
        # A flush costs about as much as the cells, so it waits for half as many values (of 8 bytes).
        if sum(map(len, self._pending)) >= 4 * max(min(self.limit, 8 * len(self._values)), 512):
            self._flush()

    def merge(self, other: Self) -> None:
        values, counts = other.values, other.counts
        if other._shift > self._shift:
            self._shift = other._shift
            self._values, self._counts = _pool(self._values, self._counts, self._shift)
        self._add(values, counts)

    def of_cells(self, chosen: NDArray[np.bool_]) -> Self:
        """Return a histogram with only these of the cells."""
        part = type(self)(self.limit, self._counts.shape[1])
        part._values, part._counts, part._shift = self.values[chosen], self.counts[chosen], self._shift
        return part

    def result(self) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        return self.values, self.counts

    def quantiles(self, qs: ArrayLike) -> NDArray[np.float64]:
        """Return the quantiles of the values in all columns, or NaN if there are none.

        They are interpolated as `numpy.quantile` does it.
        """
        qs = np.asarray(qs, np.float64)
        if not len(self.values):
            return np.full(qs.shape, np.nan)
        ends = self._counts.sum(axis=1).cumsum()
        rank = qs * (ends[-1] - 1)
        low, high = (self._values[np.searchsorted(ends, side(rank), "right")] for side in (np.floor, np.ceil))
        part = rank - np.floor(rank)
        return np.clip(low * (1 - part) + high * part, low, high)

    def state(self) -> dict[str, Any]:
        self._flush()
        return super().state()

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self._pending = [bytearray() for _ in range(self._counts.shape[1])]

    def _flush(self) -> None:
        for index, pending in enumerate(self._pending):
            if not pending:
                continue
            self._pending[index] = bytearray()
            values = np.frombuffer(pending, np.float64)
            values = values[~np.isnan(values)] + 0.0  # Adding turns -0.0 into 0.0.
            values.sort()
            starts = _starts(_cells(values, self._shift))
            counts = np.zeros((len(starts), len(self._pending)), np.int64)
            counts[:, index] = np.diff(starts, append=len(values))
            self._add(values[starts], counts)

    def _add(self, values: NDArray[np.float64], counts: NDArray[np.int64]) -> None:
        """Take in ascending values and their counts."""
        values = np.concatenate([self._values, values])
        order = values.argsort(kind="stable")  # Two sorted runs, so this is one merge.
        values, counts = values[order], np.concatenate([self._counts, counts]).take(order, axis=0)
        del order
        cells = _cells(values, self._shift)
        # Neighbours fall in one cell once the highest bit in which they differ is dropped.
        gaps = cells[1:] ^ cells[:-1]
        del cells
        if np.count_nonzero(gaps) >= self.limit:
            gaps.partition(-self.limit)
            self._shift += int(gaps[-self.limit]).bit_length()
        del gaps
        self._values, self._counts = _pool(values, counts, self._shift)


def _cells(values: NDArray[np.float64], shift: int) -> NDArray[np.uint64]:
    """Return integers that sort as the floats do, without their lowest `shift` bits."""
    cells = (values.view(np.int64) >> 63).view(np.uint64)
    cells |= np.uint64(1 << 63)
    cells ^= values.view(np.uint64)
    cells >>= np.uint64(shift)
    return cells


def _starts(cells: NDArray[np.uint64]) -> NDArray[np.intp]:
    """Where each run of equal cells begins."""
    first = np.ones(len(cells), np.bool_)
    np.not_equal(cells[1:], cells[:-1], out=first[1:])
    return np.flatnonzero(first)


def _pool(
    values: NDArray[np.float64], counts: NDArray[np.int64], shift: int
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Join the ascending values that share a cell."""
    starts = _starts(_cells(values, shift))
    if len(starts) == len(values):
        return values, counts
    return values[starts], np.add.reduceat(counts, starts)
