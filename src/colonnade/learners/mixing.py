"""The weights by which several sets of held-out logits are best added up."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from colonnade.features.base import FeatureType
from colonnade.predict.losses import row_losses

MOST_LOGITS = 200_000  # More would cost time, and move a few weights no further.
MOST_WEIGHT = 2.0
PULL = 1.0  # Towards equal weights, as so many rows would pull.


class Mixing:
    """Judges weighted sums of the candidates' logits by an output's own loss.

    Args:
        output: The output.
        logits: Each candidate's `[rows, output_size]`, on rows that it didn't train on.
        target: Those rows' targets.
        weights: Their weights.
    """

    def __init__(
        self, output: FeatureType, logits: Sequence[NDArray[Any]], target: NDArray[Any], weights: NDArray[Any]
    ) -> None:
        rows = slice(None, None, -(-len(target) * output.output_size // MOST_LOGITS))
        self.output, self.logits = output, np.array([each[rows] for each in logits], np.float64)
        self.target, self.weights = target[rows], weights[rows] / weights[rows].sum(dtype=np.float64)

    def loss(self, shares: NDArray[Any]) -> float:
        """Return the mean loss of the sum that has these weights."""
        return float(
            row_losses(self.output, np.tensordot(shares, self.logits, 1), self.target) @ self.weights
        )

    def best(self, used: Sequence[int]) -> NDArray[np.float64]:
        """Return the best weights that are 0 for all but the `used` candidates, and never negative.

        Those of a quantity add up to 1. Those of classes needn't, so they also set how sure the sum is.
        """
        spread = np.eye(len(self.logits))[list(used)]
        equal = np.full(len(used), 1 / len(used))
        if len(used) == 1:
            return equal @ spread
        has_classes = self.output.activation is not None
        unit = max(self.loss(equal @ spread), 1e-12) * 2

        def cost(shares: NDArray[Any]) -> float:
            pull = PULL * np.square(shares - equal).sum() / len(self.target)
            return 100 * (self.loss(shares @ spread) / unit + pull)

        whole = () if has_classes else {"type": "eq", "fun": lambda shares: shares.sum() - 1}
        found = minimize(
            cost, equal, method="SLSQP", bounds=[(0, MOST_WEIGHT)] * len(used), constraints=whole
        )
        shares = found.x.clip(0) if found.fun <= cost(equal) and found.x.sum() > 0.1 else equal
        return (shares if has_classes else shares / shares.sum()) @ spread
