"""A forecast's bounds, from the errors that the backtests made at each step."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from colonnade.tables.times import Floats

LEVELS = np.linspace(0, 1, 201)
FEWEST_ERRORS, POOLED_ERRORS = 5, 100


@dataclass(frozen=True)
class Intervals:
    """An error is the series' scale, times its step's spread, times one draw that all steps share.

    Args:
        spreads: The mean size of a scaled error at each step.
        quantiles: Those of the draw, at `LEVELS`.
        covered: For each pair of quantiles from the middle outwards, the share of the backtests' values
            between their bounds. Many zeros, or bounds that stop at 0, make that differ from the pair's own
            share.
    """

    spreads: list[float]
    quantiles: list[float]
    covered: list[float]

    @classmethod
    def fit(cls, truths: Floats, forecasts: Floats, scale: Floats, floors: Floats) -> Self | None:
        """Fit to backtests of `[cases, horizon]`, or return None if they have too few errors."""
        errors = (truths - forecasts) / np.where(scale > 0, scale, np.nan)
        known = ~np.isnan(errors)
        if known.sum() < FEWEST_ERRORS:
            flat = np.count_nonzero(truths == forecasts) >= FEWEST_ERRORS  # Series that never change.
            return cls([0.0] * truths.shape[1], [0.0] * len(LEVELS), LEVELS[::2].tolist()) if flat else None
        sizes = np.minimum(np.nan_to_num(np.abs(errors)), np.quantile(np.abs(errors[known]), 0.99)).sum(
            axis=0
        )
        counts, steps = known.sum(axis=0), np.arange(errors.shape[1])
        last = int(steps[counts > 0].max())
        # Early steps differ most from their neighbours, so they pool the fewest.
        reach = np.minimum(POOLED_ERRORS // (2 * counts.max()) + steps // 8, steps + 1)
        low, high = np.clip(steps - reach, 0, last), np.minimum(steps + reach, last) + 1
        total, number = (np.append(0, each.cumsum()) for each in (sizes, counts))
        spreads = (total[high] - total[low]) / np.maximum(number[high] - number[low], 1)
        spreads = np.where(spreads > 0, spreads, sizes.sum() / counts.sum() or 1.0)
        spreads *= np.sqrt(
            np.maximum((steps + 1) / (last + 1), 1)
        )  # As a random walk's, where no backtest went.
        quantiles = np.quantile((errors / spreads)[known], LEVELS)
        middle, scored = len(LEVELS) // 2, ~np.isnan(truths - forecasts)
        covered = []
        for at in range(middle + 1):
            lower, upper = _bounds(
                forecasts, scale * spreads, quantiles[middle - at], quantiles[middle + at], floors
            )
            covered.append(float(((truths >= lower) & (truths <= upper))[scored].mean()))
        # The steps of one forecast err together, so few forecasts show less than the errors to come.
        return cls((spreads * (1 + 1 / known.any(axis=1).sum())).tolist(), quantiles.tolist(), covered)

    def bounds(self, forecasts: Floats, scale: Floats, floors: Floats, level: float) -> tuple[Floats, Floats]:
        """Return the lower and the upper bounds that hold that share of the true values."""
        reach = min(int(np.searchsorted(self.covered, level - 1e-9)), len(LEVELS) // 2)
        low, high = (self.quantiles[len(LEVELS) // 2 + side * reach] for side in (-1, 1))
        return _bounds(forecasts, scale * np.array(self.spreads[: forecasts.shape[1]]), low, high, floors)


def _bounds(
    forecasts: Floats, spreads: Floats, low: float, high: float, floors: Floats
) -> tuple[Floats, Floats]:
    return np.maximum(forecasts + spreads * min(low, 0), floors), forecasts + spreads * max(high, 0)
