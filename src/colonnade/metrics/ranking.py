"""Metrics of how the probabilities rank the rows."""

import math
from abc import abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.metrics.curves import Curve, Curves
from colonnade.metrics.metric import Metric, Output
from colonnade.registry import register_metric


class Area(Metric):
    """The positive class's area, or the mean of each class against the rest where that is defined."""

    higher_is_better = True
    reads = "probabilities"
    _range = "share"

    def __init__(self, feature: Output) -> None:
        self.curves = Curves(feature)

    @abstractmethod
    def area(self, curve: Curve) -> float:
        """Return the area under one class's curve, or NaN where it is undefined."""

    @abstractmethod
    def influences(self, curve: Curve) -> NDArray[np.float64]:
        """Return what one more negative or positive row at each score adds to the area, as `[scores, 2]`."""

    def update(self, predicted: NDArray[Any], target: NDArray[Any]) -> None:
        self.curves.update(predicted, target)

    def merge(self, other: Self) -> None:
        self.curves.merge(other.curves)

    def result(self) -> float:
        areas = [area for area in map(self.area, self.curves.result()) if not math.isnan(area)]
        return math.fsum(areas) / len(areas) if areas else math.nan

    def notice(self) -> str | None:
        if self.curves.exact:
            return None
        # The same words from both metrics, so that they can be shown once.
        return (
            f"a class has more than {self.curves.limit:,} distinct scores, "
            "so roc_auc and average_precision are computed from binned scores and are not exact."
        )


@register_metric("roc_auc", ["binary", "category"])
class RocAuc(Area):
    """The chance that a row of the class scores above a row that isn't."""

    def area(self, curve: Curve) -> float:
        return curve.roc_auc()

    def influences(self, curve: Curve) -> NDArray[np.float64]:
        # As in DeLong's test: the share of the other class that a row is on the right side of.
        negative = (curve.true - curve.counts[:, 1] / 2) / curve.positives
        positive = 1 - (curve.false - curve.counts[:, 0] / 2) / curve.negatives
        return (np.stack([negative, positive], 1) - curve.roc_auc()) / [curve.negatives, curve.positives]


@register_metric("average_precision", ["binary", "category"])
class AveragePrecision(Area):
    """The precision at each row of the class, averaged."""

    def area(self, curve: Curve) -> float:
        return curve.average_precision()

    def influences(self, curve: Curve) -> NDArray[np.float64]:
        # A row changes the precision at every positive row that scores no higher.
        flagged = curve.true + curve.false
        lowers, lifts = (
            (curve.counts[:, 1] * own / flagged**2)[::-1].cumsum()[::-1] for own in (curve.true, curve.false)
        )
        positive = curve.true / flagged - curve.average_precision() + lifts
        return np.stack([-lowers, positive], 1) / curve.positives
