"""How well scores rank a class above the rest: ROC and precision-recall curves, and their areas."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.metrics.accumulator import Accumulator
from colonnade.metrics.histogram import Histogram
from colonnade.metrics.metric import Output

# Distinct scores that are counted exactly, shared among the classes. Each takes 24 bytes.
EXACT_SCORES = 2**20
_FEWEST_PER_CLASS = 64


class Curve:
    """The true and false positives of one class against the rest, at each threshold from the highest down.

    Args:
        odds: The distinct scores, falling.
        counts: The negative and the positive rows that have each score, as `[scores, 2]`.
    """

    def __init__(self, odds: NDArray[np.float64], counts: NDArray[Any]) -> None:
        self._odds, self.counts = odds, counts
        self._negatives, self._positives = counts.T
        self.false = self._negatives.cumsum(dtype=np.float64)
        self.true = self._positives.cumsum(dtype=np.float64)
        self.negatives, self.positives = int(self._negatives.sum()), int(self._positives.sum())

    @property
    def probabilities(self) -> NDArray[np.float32]:
        """The distinct scores as probabilities."""
        odds = np.minimum(self._odds, 1e300)
        return (odds / (1 + odds)).astype(np.float32)

    def flagged(self, threshold: float) -> tuple[int, int]:
        """Return how many positive rows, and how many negative ones, have at least this probability."""
        last = np.count_nonzero(self.probabilities >= threshold) - 1
        return (int(self.true[last]), int(self.false[last])) if last >= 0 else (0, 0)

    def roc_auc(self) -> float:
        """Return the area under the ROC curve, or NaN unless there are positive and negative rows."""
        if not self.positives or not self.negatives:
            return math.nan
        above = self.true - self._positives / 2  # A tie counts as half.
        return float((above * self._negatives).sum() / self.positives / self.negatives)

    def average_precision(self) -> float:
        """Return the mean precision at the positive rows, or NaN if there are none."""
        if not self.positives:
            return math.nan
        return float((self._positives * self.true / (self.true + self.false)).sum() / self.positives)

    def roc(self, points: int) -> dict[str, list[Any]] | None:
        """Return at most so many points of the ROC curve, or None without both kinds of row.

        The curve goes from (0, 0), which no threshold gives, to (1, 1).
        """
        if not self.positives or not self.negatives:
            return None
        false, true = self.false / self.negatives, self.true / self.positives
        keep = _spread(false, true, points - 1)
        return {
            "false_positive_rate": [0.0, *false[keep].tolist()],
            "true_positive_rate": [0.0, *true[keep].tolist()],
            "thresholds": [None, *self._thresholds(keep)],
        }

    def precision_recall(self, points: int) -> dict[str, list[Any]] | None:
        """Return at most so many points of the precision-recall curve, or None without a positive row.

        The curve goes from recall 0, which no threshold gives, to recall 1.
        """
        if not self.positives:
            return None
        precision, recall = self.true / (self.true + self.false), self.true / self.positives
        keep = _spread(recall, precision, points - 1)
        return {
            "precision": [1.0, *precision[keep].tolist()],
            "recall": [0.0, *recall[keep].tolist()],
            "thresholds": [None, *self._thresholds(keep)],
        }

    def _thresholds(self, keep: NDArray[np.intp]) -> list[float]:
        return self.probabilities[keep].tolist()


class Curves(Accumulator):
    """Histograms of the scores of a binary output's positive class, or of each class of a category.

    The result is a `Curve` for each of those classes.
    """

    def __init__(self, feature: Output) -> None:
        self.first = 1 if feature.type == "binary" else 0
        count = 1 if self.first else len(feature.classes)
        self.limit = max(EXACT_SCORES // max(count, 1), _FEWEST_PER_CLASS)
        self.histograms = [Histogram(self.limit, columns=2) for _ in range(count)]

    @property
    def exact(self) -> bool:
        """Whether every distinct score still has a histogram cell of its own."""
        return all(histogram.exact for histogram in self.histograms)

    def update(self, probabilities: NDArray[Any], target: NDArray[Any]) -> None:
        if self.first:  # A third label of a binary output is not known to be a negative.
            probabilities, target = probabilities[target < 2], target[target < 2]
        with np.errstate(divide="ignore"):
            for position, histogram in enumerate(self.histograms, self.first):
                scores = np.minimum(probabilities[:, position], 1, dtype=np.float64)
                # Odds rank as probabilities do, but their bins are as fine near 1 as near 0.
                histogram.update(scores / (1 - scores), target == position)

    def merge(self, other: Self) -> None:
        for mine, theirs in zip(self.histograms, other.histograms, strict=True):
            mine.merge(theirs)

    def result(self) -> Iterator[Curve]:
        return (Curve(each.values[::-1], each.counts[::-1]) for each in self.histograms)


def _spread(x: NDArray[np.float64], y: NDArray[np.float64], points: int) -> NDArray[np.intp]:
    """Return the positions of at most so many points, spread evenly along the curve, with both ends."""
    if len(x) <= points:
        return np.arange(len(x))
    length = (np.abs(np.diff(x, prepend=x[0])) + np.abs(np.diff(y, prepend=y[0]))).cumsum()
    keep = np.searchsorted(length, np.linspace(0, length[-1], points)[:-1])
    return np.unique(np.append(keep, len(x) - 1))
