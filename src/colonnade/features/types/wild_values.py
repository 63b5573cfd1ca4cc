"""The few values of a column that lie so far past all others that they must be mistakes, such as typos."""

import math

import numpy as np
from numpy.typing import NDArray

from colonnade.features.scale import NumberStatistics

MOST_WILD, ROWS_PER_WILD = 3, 15  # At either end.
TAIL_VALUES, FEWEST_TAIL_VALUES = 30, 5
LEAST_FACTOR = 5.0  # A wild value is at least so many times as far from the median as the next one.
# The gaps between the logarithms of a tail's largest values are about exponential, however heavy it is.
# So one that is this many times their usual size is met in about one table of 3,000.
GAP_SIZES = 8.0


def usual_range(statistics: NumberStatistics) -> list[float | None]:
    """Return the lowest and the highest value that isn't wild, with None at an end that has no wild value."""
    values, counts = statistics.histogram.values, statistics.histogram.counts[:, 0]
    if not len(values):
        return [None, None]
    median = float(statistics.histogram.quantiles([0.5])[0])
    most = min(MOST_WILD, int(counts.sum()) // ROWS_PER_WILD)
    with np.errstate(over="ignore"):
        low, high = _reach(median - values, counts, most), _reach(values[::-1] - median, counts[::-1], most)
    return [None if low is None else median - low, None if high is None else median + high]


def typos(statistics: NumberStatistics) -> list[float]:
    """Return an input's wild values that stand alone at their end. One would stretch its range."""
    values, counts = statistics.histogram.values, statistics.histogram.counts[:, 0]
    low, high = usual_range(statistics)
    ends = (values < (-math.inf if low is None else low), values > (math.inf if high is None else high))
    return [float(values[wild][0]) for wild in ends if counts[wild].sum() == 1]


def _reach(distances: NDArray[np.float64], counts: NDArray[np.int64], most: int) -> float | None:
    """Return a distance that parts the wild values from the rest, given all from the largest down."""
    logs = np.log(distances[distances > 0][: most + TAIL_VALUES].clip(max=1e308))
    for wild in range(most, 0, -1):
        tail = logs[wild:]
        if counts[:wild].sum() <= most and len(tail) >= FEWEST_TAIL_VALUES:
            tail = tail[: max(len(tail) // 2, FEWEST_TAIL_VALUES - 1)] if len(tail) < TAIL_VALUES else tail
            usual_gap = float(np.mean(tail[:-1] - tail[-1]))  # Hill's estimate.
            if logs[wild - 1] - logs[wild] > max(math.log(LEAST_FACTOR), GAP_SIZES * usual_gap):
                return 2 * math.exp(logs[wild])
    return None
