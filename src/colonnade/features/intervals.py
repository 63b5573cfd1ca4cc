"""Split conformal intervals for a number, from its errors on held-out rows."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

MAX_BINS, BIN_ROWS = 8, 200
MAX_SCORES = 1_000
# Of the mean error. No row's unit is smaller, so a bin that was right by luck claims no certainty.
FLOOR = 0.05


@dataclass(frozen=True)
class Intervals:
    """An error is measured in a unit that follows its row's sign of difficulty, so easy rows get less room.

    The unit is linear between `signs`. `scores` are the held-out errors in units, at evenly spaced ranks.
    """

    rows: int
    signs: list[float]
    units: list[float]
    scores: list[float]

    @classmethod
    def fit(cls, signs: NDArray[Any], errors: NDArray[Any]) -> Self:
        order = np.argsort(signs, kind="stable")
        bins = np.array_split(order, min(max(len(order) // BIN_ROWS, 1), MAX_BINS))
        centers, first = np.unique([np.median(signs[own]) for own in bins], return_inverse=True)
        units = np.bincount(first, [errors[own].mean() for own in bins]) / np.bincount(first)
        units = np.maximum(units, max(FLOOR * errors.mean(), 1e-300))
        scores = np.sort(errors / np.interp(signs, centers, units))
        kept = min(len(scores), MAX_SCORES)
        ranks = -(-np.arange(1, kept + 1) * len(scores) // kept)
        return cls(len(scores), centers.tolist(), units.tolist(), scores[ranks - 1].tolist())

    def rank(self, level: float) -> int:
        """Which held-out error, counted from the smallest, bounds that share of new ones."""
        return max(math.ceil(round((self.rows + 1) * level, 9)), 1)

    def reach(self, signs: NDArray[Any], level: float) -> NDArray[np.float64]:
        """Half the width of each row's interval."""
        place = (self.rank(level) - 1) * len(self.scores) // self.rows
        return self.scores[place] * np.interp(signs, self.signs, self.units)
