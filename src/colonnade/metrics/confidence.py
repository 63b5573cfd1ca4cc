"""The 95% confidence interval of a score: how far it could move on other rows of the same kind.

A score is a function of sums over independent units, which are rows or whole groups of rows. What one unit
does to it is that unit's influence, and the influences' spread is the score's standard error. That needs
only running sums, so it takes flat memory, and gives the same in any order and on any number of workers.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.metrics.accumulator import Accumulator
from colonnade.metrics.curves import EXACT_SCORES, Curve
from colonnade.metrics.histogram import Histogram
from colonnade.metrics.metric import Metric, Range
from colonnade.metrics.ranking import Area

Floats = NDArray[np.float64]

# Groups are pooled into so many buckets, which bounds memory. Buckets are as independent as groups are.
BUCKETS = 2039
Z = 1.959964  # The normal distribution has 95% of its mass within so many standard deviations.
# A rank's key is a float whose digits are a bucket, a class, and the 32 bits of a score.
KEY_START, SCORE_BITS = 2**44, 32


@dataclass(frozen=True)
class Spread:
    """A score's variance, and how many independent units stand behind it.

    `influences` has each bucket's influence, where the rows came with groups.
    """

    variance: float
    units: int
    influences: Floats | None = None

    @classmethod
    def of_buckets(cls, influences: Floats, units: int) -> Self:
        """Return the spread of a score from its buckets' influences, of which `units` hold rows."""
        squares = float(influences @ influences) - float(influences.sum()) ** 2 / max(units, 1)
        return cls(max(squares, 0.0) * units / max(units - 1, 1), units, influences)

    def interval(self, value: float, kind: Range = "any") -> list[float] | None:
        """Return the lowest and the highest plausible value, or None where the rows can't tell."""
        if self.units < 2 or not math.isfinite(value + self.variance):
            return None
        t = _student(self.units - 1)
        reach = t * math.sqrt(self.variance)
        if kind == "share":
            # Wilson's interval, for as many coin tosses as would vary that much. A perfect score doesn't
            # vary on these rows, and still isn't certain.
            varies = self.variance > 1e-20 and 0 < value < 1
            tosses = value * (1 - value) / self.variance if varies else self.units
            pull = (t if varies else Z) ** 2 / tosses
            middle = (value + pull / 2) / (1 + pull)
            reach = math.sqrt(pull * value * (1 - value) + pull**2 / 4) / (1 + pull)
            return [max(min(middle - reach, value), 0.0), min(max(middle + reach, value), 1.0)]
        if kind == "any":
            return [value - reach, value + reach]
        error = 1 - value if kind == "fit" else value  # It can't be negative, so it is uncertain by a factor.
        factor = math.exp(min(reach / error, 50)) if error > 0 else 1.0
        return [1 - error * factor, 1 - error / factor] if kind == "fit" else [error / factor, error * factor]


def _student(freedom: int) -> float:
    """Return the 97.5% point of Student's t distribution, to within 1%."""
    if freedom <= 2:
        return (12.706, 4.303)[freedom - 1]
    return Z + 2.3723 / freedom + 2.8226 / freedom**2 + 2.5559 / freedom**3


class Confidence(Accumulator):
    """Gathers what the intervals of one output's metrics need. Either all rows come with groups, or none."""

    def __init__(self) -> None:
        self.rows_in = np.zeros(0, np.int64)  # With groups, the rows in each bucket.
        # By metric. With groups, these are each bucket's sums of its terms, and else the terms' products.
        self.sums: dict[str, Floats] = {}
        self.ranks = Histogram(EXACT_SCORES)  # With groups, a binary output's scores in each bucket.

    @property
    def groups(self) -> int:
        """How many buckets hold rows. With many groups, that is fewer than there are groups."""
        return int(np.count_nonzero(self.rows_in))

    def update(
        self, read: Mapping[str, tuple[Metric, Any]], truth: Any, groups: NDArray[np.int64] | None
    ) -> None:
        """Add a batch. `read` has each metric by its name, with the form of the answers that it reads."""
        buckets, ranked = None if groups is None else groups % BUCKETS, None
        if buckets is not None:
            self._count(np.bincount(buckets, minlength=BUCKETS))
        with np.errstate(all="ignore"):
            for name, (metric, predicted) in read.items():
                if _ranks_two_classes(metric):
                    ranked = predicted[:, 1]
                elif (terms := metric._terms(predicted, truth)) is not None:
                    x = np.array(np.broadcast_arrays(np.ones(len(truth)), *terms), np.float64)
                    own = x @ x.T if buckets is None else [np.bincount(buckets, row, BUCKETS) for row in x]
                    self.sums[name] = self.sums.get(name, 0) + np.asarray(own)
            if ranked is not None and buckets is not None:
                odds = np.minimum(ranked / (1 - np.minimum(ranked, 1, dtype=np.float64)), 1e30)
                owners = (2 * buckets + (truth == 1)) << SCORE_BITS
                self.ranks.update((KEY_START + owners + odds.astype(np.float32).view(np.uint32))[truth < 2])

    def _count(self, rows_in: NDArray[np.int64]) -> None:
        if len(rows_in):
            self.rows_in = self.rows_in + rows_in if len(self.rows_in) else rows_in

    def merge(self, other: Self) -> None:
        self._count(other.rows_in)
        self.sums |= {name: self.sums.get(name, 0) + own for name, own in other.sums.items()}
        self.ranks.merge(other.ranks)

    def result(self) -> Self:
        return self

    def spread(self, name: str, metric: Metric) -> Spread | None:
        """Return how much a metric varies, or None for one that can't say."""
        with np.errstate(all="ignore"):
            if _ranks_two_classes(metric):
                assert isinstance(metric, Area)
                return self._of_ranks(metric)
            if name not in self.sums:
                return None
            return (
                self._left_out(metric, self.sums[name])
                if self.groups
                else _by_slopes(metric, self.sums[name])
            )

    def _left_out(self, metric: Metric, sums: Floats) -> Spread:
        """The jackknife: the score is computed again without each group in turn."""
        whole, units = sums.sum(axis=1, keepdims=True), int(np.count_nonzero(sums[2]))
        changes = metric._of_sums(*whole) - metric._of_sums(*(whole - sums))
        return Spread.of_buckets(np.where(sums[0] > 0, changes, 0) * (1 - 1 / max(units, 1)), units)

    def _of_ranks(self, metric: Area) -> Spread | None:
        [curve] = metric.curves.result()
        if not curve.positives or not curve.negatives:
            return None
        if not self.groups:
            squares = np.square(metric.influences(curve)) * curve.counts
            return Spread(float(squares.sum()), min(curve.positives, curve.negatives))
        owners, bits = np.divmod(self.ranks.values.astype(np.int64) - KEY_START, 2**SCORE_BITS)
        rows = self.ranks.counts[:, 0]
        # Where there are too many scores to count apart, all buckets' are rounded to the same steps.
        scores, places = np.unique(-(bits >> self.ranks.float_bits_lost(KEY_START)), return_inverse=True)
        counts = np.bincount(2 * places + owners % 2, rows, 2 * len(scores)).reshape(-1, 2)
        each = metric.influences(Curve(-scores.astype(np.float64), counts))[places, owners % 2]
        sums, sizes = (np.bincount(owners, own, 2 * BUCKETS).reshape(-1, 2) for own in (each * rows, rows))
        units = int(np.count_nonzero(sizes, axis=0).min())
        # Leaving a large group out moves the score by more than its part in the sums.
        left = np.maximum(1 - sizes / sizes.sum(axis=0), 1e-9)
        return Spread.of_buckets((sums / left).sum(axis=1) * (1 - 1 / units), units)


def _ranks_two_classes(metric: Metric) -> bool:
    return isinstance(metric, Area) and metric.curves.first == 1


def _by_slopes(metric: Metric, products: Floats) -> Spread:
    """The delta method: a row's influence is its terms times the slopes of the score in their sums."""
    sums, rows = products[0], products[0, 0]
    steps = 1e-9 * np.maximum(np.abs(sums), 1e-100)
    # A tiny imaginary step gives a slope with no rounding error.
    slopes = metric._of_sums(*(sums[:, None] + 1j * np.diag(steps))).imag / steps
    variance = max(float(slopes @ products @ slopes), 0.0) * rows / max(rows - 1, 1)
    return Spread(variance, round(min(rows, sums[2])) if metric._range == "share" else int(rows))
