"""Temperatures, fitted on held-out rows, that make probabilities match how often they come true."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.features.labelled import Labelled
from colonnade.features.layout import Layout

LOWEST, HIGHEST = 0.25, 4.0


def calibrated(layout: Layout) -> list[Labelled]:
    return [each for each in layout.outputs if isinstance(each, Labelled) and each.output.calibration]


def calibrate(feature: Labelled, logits: NDArray[np.float32], truth: NDArray[np.int64]) -> None:
    _, counts = feature.target(truth)
    if feature.activation == "sigmoid":
        logits = np.pad(logits, ((0, 0), (1, 0)))
    feature.temperature = fit_temperature(logits[counts], truth[counts]) if counts.any() else 1.0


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
