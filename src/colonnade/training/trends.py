"""Finding the straight lines in a number output that the rows support out to the ends of their range."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.features.matrix import InputMatrix
from colonnade.predict.blend import Trend
from colonnade.predict.predictor import Inputs

MOST_ROWS, FEWEST_ROWS, MOST_COLUMNS, FEWEST_VALUES, FEW_LABELS = 20_000, 12, 30, 10, 34
LEAST_CERTAINTY, LEAST_END_CERTAINTY = 6.0, 2.0  # In standard errors of the slope.
END_SLOPES = (0.6, 2.5)  # An end's slope must lie between these multiples of the whole line's.
MOST_TAIL = 2.0  # A column whose last twentieth is wider than so many times its inner half has outliers.
ROWS_PER_TREND = 50
YEAR = 365.25


def find_trends(matrix: InputMatrix, inputs: Inputs, target: NDArray[Any], within: bool) -> list[Trend]:
    """Return a trend for each number or date whose effect is a straight line that holds at one end or both.

    Args:
        matrix: Reads the inputs.
        inputs: The training rows.
        target: Their scaled targets.
        within: Whether the trends also count within the range, so that learners have only the rest to learn.
    """
    rows = np.linspace(0, len(target) - 1, min(len(target), MOST_ROWS)).astype(np.int64)
    inputs, y = {key: array[rows] for key, array in inputs.items()}, target[rows].astype(np.float64)
    numbers = matrix.numbers(inputs).astype(np.float64)
    x = np.where(np.isnan(numbers), matrix.field("middle"), numbers)
    usable = [
        at
        for at, each in enumerate(matrix.quantities)
        if (each.runs_on or each.high - each.low == 1) and x[:, at].std() > 0
    ]
    usable.sort(key=lambda at: -abs((x[:, at] - x[:, at].mean()) @ y / x[:, at].std()))
    usable = usable[: min(MOST_COLUMNS, len(y) // 4)]
    if len(y) < FEWEST_ROWS or not usable:
        return []
    design = np.column_stack([x[:, usable], np.ones(len(y))])
    others = _other_effects(matrix, inputs, x)
    design = np.hstack([design, others[:, : len(y) // 4]])
    inverse = np.linalg.pinv(design.T @ design, rcond=1e-10, hermitian=True)
    slopes = inverse @ (design.T @ y)
    rest = y - design @ slopes
    errors = np.sqrt(np.abs(np.diag(inverse)) * (rest @ rest) / (len(y) - design.shape[1]))
    trends = []
    for at, slope, error in zip(usable, slopes, errors, strict=False):
        quantity, known = matrix.quantities[at], ~np.isnan(numbers[:, at])
        values = x[known, at]
        if quantity.runs_on and abs(slope) > LEAST_CERTAINTY * error and _is_spread_evenly(values):
            below, above = (_end_slope(side * values, rest[known], side * slope) * side for side in (-1, 1))
            below, above = (each * (each * quantity.direction >= 0) for each in (below, above))
            if below or above:
                # What a line leaves of a rising effect may fall, which the learners couldn't follow.
                inner = float(slope) * (within and not quantity.direction)
                place = quantity.group, quantity.position, quantity.middle, quantity.low, quantity.high
                trends.append(Trend(*place, inner, below, above))
    # The slopes have seen the held-out rows, and many of them from few rows would flatter those.
    return trends if len(y) >= ROWS_PER_TREND * len(trends) else [replace(each, slope=0.0) for each in trends]


def _other_effects(matrix: InputMatrix, inputs: Inputs, x: NDArray[Any]) -> NDArray[Any]:
    """Return columns for weekdays, seasons and labels, whose effects could otherwise pass for a trend."""
    parts = [np.empty((len(x), 0))]
    for at, each in enumerate(matrix.quantities):
        if each.runs_on and each.group == "date":
            feature: Any = next(own for own in matrix.layout.inputs if own.name == each.feature)
            days = feature.scales[0].undo(x[:, at])
            parts.append((np.floor(days) % 7)[:, None] == np.arange(1, 7))
            if np.ptp(days) > 1.5 * YEAR:  # In less time, a season can't be told from a trend.
                angles = 2 * np.pi * days[:, None] / YEAR * np.array([1, 2])
                parts += [np.sin(angles), np.cos(angles)]
    for codes, size in zip(matrix.labels(inputs).T, matrix.label_sizes, strict=True):
        parts += [codes[:, None] == np.unique(codes)[1:]] if size <= FEW_LABELS else []
    return np.hstack(parts)[:, :200]


def _is_spread_evenly(values: NDArray[Any]) -> bool:
    if len(np.unique(values)) < FEWEST_VALUES:
        return False
    lowest, low, first, third, high, highest = np.quantile(values, [0, 0.05, 0.25, 0.75, 0.95, 1])
    return max(low - lowest, highest - high) < MOST_TAIL * (third - first)


def _end_slope(values: NDArray[Any], rest: NDArray[Any], slope: float) -> float:
    """Return the slope to go on with past the highest value, or 0 if the line doesn't hold up to there."""
    result = slope
    for share in (2 / 3, 0.9):  # The last tenth shows a line that levels off late.
        end = values >= np.quantile(values, share)
        x, y = values[end] - values[end].mean(), rest[end] - rest[end].mean()
        if not x.any() or len(x) < 4:
            continue
        change = (x @ y) / (x @ x)
        error = np.sqrt(np.square(y - change * x).sum() / (len(x) - 2) / (x @ x))
        ratio, differs = (slope + change) / slope, abs(change) > 2.5 * error
        doubtful = share < 0.9 and ratio * abs(slope) < LEAST_END_CERTAINTY * error
        if doubtful or (differs and not END_SLOPES[0] < ratio < END_SLOPES[1]):
            return 0.0
        result = slope + change if abs(change) > 4 * error and share < 0.9 else result
    return float(result)
