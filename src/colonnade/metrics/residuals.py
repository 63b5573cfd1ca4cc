"""The `overall_stats` of the outputs that have no classes. They hold counts and moments, and no row."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.metrics.accumulator import Accumulator
from colonnade.metrics.column_moments import BOUND, ColumnMoments
from colonnade.metrics.grid import Grid
from colonnade.metrics.moments import Moments
from colonnade.tables.ragged import Ragged

MAX_PLACES = 1_000


def _residuals(predictions: NDArray[Any], target: NDArray[Any]) -> NDArray[np.float64]:
    return np.clip(target, -BOUND, BOUND) - np.clip(predictions, -BOUND, BOUND)


class NumberStats(Accumulator):
    """The `overall_stats` of a number output: histograms of its errors, and of prediction against truth."""

    def __init__(self) -> None:
        self.target = Moments()
        self.pairs, self.residuals = Grid(across=256, limit=1_500), Grid(across=1_024, limit=64)

    def update(self, predictions: NDArray[Any], probabilities: None, target: NDArray[Any]) -> None:
        self.target.update(target)
        self.pairs.update(target, predictions)
        self.residuals.update(_residuals(predictions, target))

    def merge(self, other: Self) -> None:
        self.target.merge(other.target)
        self.pairs.merge(other.pairs)
        self.residuals.merge(other.residuals)

    def result(self) -> dict[str, Any]:
        actual, predicted, pairs = self.pairs.result()
        residual, _, rows = self.residuals.result()
        return {
            "rows": self.target.count,
            "target_std": self.target.std,
            "predicted_against_actual": {
                "width": self.pairs.width,
                "actual": actual,
                "predicted": predicted,
                "rows": pairs,
            },
            "residuals": {"width": self.residuals.width, "residual": residual, "rows": rows},
        }


class VectorStats(Accumulator):
    """The `overall_stats` of a vector output: the error and the target's spread at each place of it."""

    def __init__(self) -> None:
        self.target, self.residuals = ColumnMoments(), ColumnMoments()

    def update(self, predictions: NDArray[Any], probabilities: None, target: NDArray[Any]) -> None:
        self.target.update(target)
        self.residuals.update(_residuals(predictions, target))

    def merge(self, other: Self) -> None:
        self.target.merge(other.target)
        self.residuals.merge(other.residuals)

    def result(self) -> dict[str, Any]:
        spread, error = self.target.std, np.hypot(self.residuals.mean, self.residuals.std)
        return {
            "rows": self.target.rows,
            "target_std": float(np.sqrt(np.square(spread).mean())),
            "by_place": {
                "root_mean_squared_error": error[:MAX_PLACES].tolist(),
                "target_std": spread[:MAX_PLACES].tolist(),
            },
        }


class TokenStats(Accumulator):
    """The `overall_stats` of an output of tokens, whose codes are below `size`.

    They are the numbers of rows and of true tokens, and the share of the commonest token.
    """

    def __init__(self, size: int) -> None:
        self.rows, self.counts = 0, np.zeros(size, np.int64)

    def update(self, predictions: Ragged, probabilities: NDArray[Any], target: Ragged) -> None:
        self.rows += len(target)
        np.add.at(self.counts, target.values, 1)

    def merge(self, other: Self) -> None:
        self.rows, self.counts = self.rows + other.rows, self.counts + other.counts

    def result(self) -> dict[str, Any]:
        tokens = int(self.counts.sum())
        share = int(self.counts.max()) / max(tokens, 1)
        return {"rows": self.rows, "tokens": tokens, "commonest_token_share": share}
