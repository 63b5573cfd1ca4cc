"""What is fitted on held-out rows: temperatures that make probabilities honest, and thresholds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

LOWEST, HIGHEST = 0.25, 4.0
LEVELS = np.arange(-6, 3.01, 0.25)  # The logits that are tried as thresholds.


def fit_temperature(logits: NDArray[Any], truth: NDArray[np.int64]) -> float:
    """The log loss is convex in 1 / temperature, so bisect on its slope.

    As in Platt's scaling, the labels are doubted by one row's worth. Else a few rows that are all right
    would drive the temperature to 0.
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


def fit_thresholds(logits: NDArray[Any], truth: NDArray[Any], counts: Sequence[int]) -> list[float]:
    """A probability for each class, from which on it is predicted, for the best F1 over all members."""
    bins = np.searchsorted(LEVELS, logits, side="right")
    predicted, correct = (
        np.bincount(own, minlength=len(LEVELS) + 1)[::-1].cumsum()[::-1][1:]
        for own in (bins.ravel(), bins[truth > 0])
    )
    scores = 2 * correct / np.maximum(predicted + np.count_nonzero(truth), 1)
    # The curve is flat near its top, so its very peak would be chance.
    near = np.exp((scores - scores.max()) / 0.005) if scores.any() else LEVELS == 0
    return [1 / (1 + math.exp(-np.average(LEVELS, weights=near)))] * len(counts)
