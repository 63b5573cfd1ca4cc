"""What is fitted on held-out rows: temperatures that make probabilities honest, and thresholds."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

LOWEST, HIGHEST = 0.25, 4.0
LEVELS = np.arange(-6, 3.01, 0.25)  # The logits that are tried as thresholds.
F1_NOISE, CLASS_SPREAD = 0.005, 0.5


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


def fit_thresholds(logits: NDArray[Any], truth: NDArray[Any]) -> list[float]:
    """For each class, the probability from which on it is predicted, for the best F1 over all members.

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
