"""Metrics of how the probabilities rank the rows."""

import math
from abc import abstractmethod
from typing import Any, Self

from numpy.typing import NDArray

from colonnade.metrics.curves import Curve, Curves
from colonnade.metrics.metric import Metric, Output
from colonnade.registry import register_metric


class _Area(Metric):
    """The positive class's area, or the mean of each class against the rest where that is defined."""

    higher_is_better = True
    reads = "probabilities"

    def __init__(self, feature: Output) -> None:
        self.curves = Curves(feature)

    @abstractmethod
    def area(self, curve: Curve) -> float:
        """Return the area under one class's curve, or NaN where it is undefined."""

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
class RocAuc(_Area):
    """The chance that a row of the class scores above a row that isn't."""

    def area(self, curve: Curve) -> float:
        return curve.roc_auc()


@register_metric("average_precision", ["binary", "category"])
class AveragePrecision(_Area):
    """The precision at each row of the class, averaged."""

    def area(self, curve: Curve) -> float:
        return curve.average_precision()
