"""What is fitted on held-out rows: temperatures, decision thresholds and prediction intervals."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

LOWEST, HIGHEST = 0.25, 4.0  # The range of temperatures.
LEVELS = np.arange(-6, 3.01, 0.25)  # The logits that are tried as thresholds.
F1_NOISE, CLASS_SPREAD = 0.005, 0.5


def fit_temperature(logits: NDArray[Any], truth: NDArray[np.int64]) -> float:
    """Return the number to divide `[rows, classes]` logits by for the lowest log loss.

    The log loss is convex in 1 / temperature, so this bisects on its slope. As in Platt's scaling, the labels
    are doubted by one row's worth. Else a few rows that are all right would drive the temperature to 0.
    """
    logits = logits - logits.max(axis=1, keepdims=True)
    right = logits[np.arange(len(truth)), truth].sum(dtype=np.float64) + logits.mean(dtype=np.float64)
    low, high = LOWEST, HIGHEST
    for _ in range(12):
        middle = math.sqrt(low * high)
        odds = np.exp(logits / np.float32(middle))
        expected = ((odds * logits).sum(axis=1) / odds.sum(axis=1)).mean(dtype=np.float64)
        low, high = (middle, high) if expected > right / (len(truth) + 1) else (low, middle)
    return math.sqrt(low * high)


def fit_thresholds(logits: NDArray[Any], truth: NDArray[Any]) -> list[float]:
    """Return the probability threshold of each class of a set output, for the best F1 over all members.

    One threshold is fitted for all classes. Each then moves from it as far as its own rows give reason.
    """
    classes, width = logits.shape[1], len(LEVELS) + 1
    bins = np.searchsorted(LEVELS, logits, side="right") + width * np.arange(classes)
    predicted, correct = (
        np.bincount(own, minlength=classes * width).reshape(classes, width)[:, :0:-1].cumsum(1)[:, ::-1]
        for own in (bins.ravel(), bins[truth > 0])
    )
    scores = 2 * correct.sum(0) / np.maximum(predicted.sum(0) + np.count_nonzero(truth), 1)
    shared = _soft_peak(scores / F1_NOISE) if scores.any() else 0.0
    gains = correct - scores.max() / 2 * predicted  # To first order, a class's part in the whole F1.
    levels = _soft_peak(gains - ((LEVELS - shared) / CLASS_SPREAD) ** 2 / 2)
    return (1 / (1 + np.exp(-levels))).tolist()


def _soft_peak(heights: NDArray[Any]) -> Any:
    """The mean of the levels near the top, since the very top of a flat curve is chance."""
    weights = np.exp(heights - heights.max(axis=-1, keepdims=True))
    return weights @ LEVELS / weights.sum(axis=-1)


def fit_threshold(
    probabilities: NDArray[Any], truth: NDArray[Any], goal: str | Mapping[Any, float]
) -> float | None:
    """Return the lowest probability at which a row is positive, or None if no threshold meets the goal.

    The goal is a metric to maximise, or a floor on precision or recall under which the other is maximised.
    """
    positives, rows = int(np.count_nonzero(truth)), len(truth)
    if not 0 < positives < rows:
        return None
    order = np.argsort(-probabilities, kind="stable")
    ranked = probabilities[order].astype(np.float64)
    last = np.flatnonzero(np.diff(ranked, append=-1))  # A cut can't part equal probabilities.
    chosen, right = last + 1, np.cumsum(truth[order] > 0)[last]
    cuts = (ranked[last] + np.append(ranked[1:], 0)[last]) / 2
    if ranked[0] < 1:  # Choosing no row may be the most accurate.
        chosen, right, cuts = np.append(0, chosen), np.append(0, right), np.append((ranked[0] + 1) / 2, cuts)
    negatives_right = rows - positives - (chosen - right)
    metrics = {
        "precision": right / np.maximum(chosen, 1),
        "recall": right / positives,
        "f1": 2 * right / (chosen + positives),
        "accuracy": (right + negatives_right) / rows,
        "balanced_accuracy": (right / positives + negatives_right / (rows - positives)) / 2,
    }
    if isinstance(goal, str):
        heights = metrics[goal]
    else:
        [(name, floor)] = goal.items()
        heights = np.where(
            metrics[name] >= floor, metrics["recall" if name == "precision" else "precision"], -1
        )
    return float(cuts[heights.argmax()]) if heights.max() >= 0 else None


MAX_BINS, BIN_ROWS, SKEWED_BIN_ROWS = 8, 200, 40
MAX_SCORES = 1_000
LOWER_MISSES, FEWEST_MISSES = (0.1, 0.3, 0.7, 0.9), 10
LOPSIDED_WIDTH = 0.96  # The most that a lopsided interval may be of the even one's width.
# A share of the mean error. No row's unit is smaller, so a bin that was right by luck claims no certainty.
FLOOR = 0.05


@dataclass(frozen=True)
class Intervals:
    """Conformal prediction intervals for a number output, which are narrower for easy rows.

    Each row has a sign of its difficulty, such as the size of its prediction. Its error is measured in a unit
    that follows that sign.

    Args:
        rows: How many held-out rows they were fitted on.
        signs: The signs of difficulty at which the unit is known. It is linear between them.
        units: The typical error at each of those signs.
        scores: The held-out errors in units, at evenly spaced ranks.
        signed: The same with their signs, where there are enough to tell whether they are lopsided.
        widens: Whether the intervals widen past the training range. Those of format 1 don't.
    """

    rows: int
    signs: list[float]
    units: list[float]
    scores: list[float]
    signed: list[float] = field(default_factory=list)
    widens: bool = False

    @classmethod
    def fit(
        cls, signs: NDArray[Any], signed: NDArray[Any], widens: bool = True, skewed: bool = False
    ) -> Self:
        """Return the intervals for held-out rows with these signs of difficulty and these errors.

        The errors of a `skewed` output grow with its size, so its units follow the signs more closely.
        """
        errors = np.abs(signed)
        order = np.argsort(signs, kind="stable")
        bins = np.array_split(
            order, min(max(len(order) // (SKEWED_BIN_ROWS if skewed else BIN_ROWS), 1), MAX_BINS)
        )
        centers, first = np.unique([np.median(signs[own]) for own in bins], return_inverse=True)
        units = np.bincount(first, [errors[own].mean() for own in bins]) / np.bincount(first)
        units = np.maximum(
            units, max(FLOOR * (np.median(errors) if skewed else errors.mean()), 1e-6 * errors.mean(), 1e-300)
        )
        if skewed and signs.max() > centers[-1] > 0:
            centers, units = (
                np.append(centers, signs.max()),
                np.append(units, units[-1] * (signs.max() / centers[-1]) ** 0.5),
            )
        scores = np.sort(errors / np.interp(signs, centers, units))
        kept = min(len(scores), MAX_SCORES)
        ranks = -(-np.arange(1, kept + 1) * len(scores) // kept)
        sided = (
            np.sort(signed / np.interp(signs, centers, units))[ranks - 1].tolist()
            if widens and kept >= BIN_ROWS
            else []
        )
        return cls(len(scores), centers.tolist(), units.tolist(), scores[ranks - 1].tolist(), sided, widens)

    @property
    def typical_reach(self) -> float:
        """About half the width of an interval that holds nine values in ten."""
        return float(np.mean(self.units)) * self.scores[len(self.scores) * 9 // 10]

    def rank(self, level: float) -> int:
        """Return the rank, from the smallest, of the held-out error that bounds that share of new errors."""
        return max(math.ceil(round((self.rows + 1) * level, 9)), 1)

    def reaches(self, signs: NDArray[Any], level: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return how far each row's interval reaches down and up, to hold that share of the true values."""
        place = (self.rank(level) - 1) * len(self.scores) // self.rows
        down = up = self.scores[place]
        # A few ways to share the misses between the two sides are tried. More would fit them to these rows.
        spare = len(self.signed) - place - 3
        for start in (round(spare * share) for share in LOWER_MISSES if spare >= FEWEST_MISSES):
            below, above = max(-self.signed[start], 0.0), max(self.signed[start + place + 2], 0.0)
            if below + above < min(down + up, 2 * self.scores[place] * LOPSIDED_WIDTH):
                down, up = below, above
        units = np.interp(signs, self.signs, self.units)
        return down * units, up * units
