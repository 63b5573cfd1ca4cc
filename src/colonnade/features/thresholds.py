"""A binary output's decision threshold, fitted on held-out rows for a metric."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


def fit_threshold(
    probabilities: NDArray[Any], truth: NDArray[Any], goal: str | Mapping[Any, float]
) -> float | None:
    """The probability from which on a row is positive, or None where no threshold reaches the goal.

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
