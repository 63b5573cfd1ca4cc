"""Metrics of number outputs, and of vectors, where they are the mean over the places of the vector."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.metrics.column_moments import BOUND, ColumnMoments
from colonnade.metrics.metric import MeanMetric, Metric
from colonnade.metrics.moments import Moments
from colonnade.registry import register_metric

TYPES = ("number", "vector")


def _per_row(values: NDArray[Any]) -> NDArray[Any]:
    return values if values.ndim == 1 else values.mean(axis=1)


@register_metric("mean_squared_error", TYPES)
class MeanSquaredError(MeanMetric):
    """The mean of the squared errors."""

    _range = "error"

    def per_row(self, predicted: NDArray[Any], target: NDArray[Any]) -> NDArray[Any]:
        return _per_row(np.square(predicted - target))


@register_metric("root_mean_squared_error", TYPES)
class RootMeanSquaredError(MeanSquaredError):
    """The root of the mean squared error, in the target's own units."""

    def result(self) -> float:
        return math.sqrt(super().result())

    def _of_sums(self, rows: Any, part: Any, whole: Any, *more: Any) -> Any:
        return np.sqrt(part / whole)


@register_metric("mean_absolute_error", TYPES)
class MeanAbsoluteError(MeanMetric):
    """The mean size of the errors."""

    _range = "error"

    def per_row(self, predicted: NDArray[Any], target: NDArray[Any]) -> NDArray[Any]:
        return _per_row(np.abs(predicted - target))


@register_metric("mean_absolute_percentage_error", TYPES)
class MeanAbsolutePercentageError(Metric):
    """The mean error as a fraction of the true value. True values of 0 have none, and are left out."""

    def __init__(self) -> None:
        self.total, self.values, self.zeros = 0.0, 0, 0

    def update(self, predicted: NDArray[Any], target: NDArray[Any]) -> None:
        counted = target != 0
        truth = target[counted].astype(np.float64)
        with np.errstate(over="ignore"):
            self.total += float(np.abs((predicted[counted] - truth) / truth).sum())
        self.values += truth.size
        self.zeros += target.size - truth.size

    def merge(self, other: Self) -> None:
        self.total += other.total
        self.values += other.values
        self.zeros += other.zeros

    def result(self) -> float:
        return self.total / self.values if self.values else math.nan

    def notice(self) -> str | None:
        if not self.zeros:
            return None
        return (
            f"mean_absolute_percentage_error leaves out the true values of 0, which are {self.zeros:,} of "
            f"{self.zeros + self.values:,}. The other metrics count them."
        )


@register_metric("r2", "number")
class R2(Metric):
    """The share of the target's variance that the predictions explain."""

    higher_is_better = True
    _range = "fit"

    def __init__(self, feature: Any = None) -> None:
        # The squares of targets that lie far from 0 would lose the digits in which they differ.
        self.center = float(getattr(getattr(feature, "scale", None), "center", 0.0))
        self.error = RootMeanSquaredError()
        self.target = Moments()

    def update(self, predicted: NDArray[Any], target: NDArray[Any]) -> None:
        self.error.update(predicted, target)
        self.target.update(target)

    def merge(self, other: Self) -> None:
        self.error.merge(other.error)
        self.target.merge(other.target)

    def result(self) -> float:
        if self.target.count < 2:
            return math.nan
        if self.target.std == 0:
            return float(self.error.result() == 0)
        ratio = self.error.result() / self.target.std
        return 1 - ratio * ratio

    def _terms(self, predicted: Any, target: Any) -> tuple[Any, ...]:
        return np.square(predicted - target), np.square(target - self.center), target - self.center

    def _of_sums(self, rows: Any, part: Any, whole: Any, *more: Any) -> Any:
        return 1 - part / (whole - more[0] ** 2 / rows)


@register_metric("r2", "vector")
class VectorR2(Metric):
    """The share of the variance that the predictions explain, for each place of the vector, averaged."""

    higher_is_better = True

    def __init__(self) -> None:
        self.errors, self.target = ColumnMoments(), ColumnMoments()

    def update(self, predicted: NDArray[Any], target: NDArray[Any]) -> None:
        self.errors.update(np.clip(predicted, -BOUND, BOUND) - np.clip(target, -BOUND, BOUND))
        self.target.update(target)

    def merge(self, other: Self) -> None:
        self.errors.merge(other.errors)
        self.target.merge(other.target)

    def result(self) -> float:
        if self.target.rows < 2:
            return math.nan
        error, spread = np.hypot(self.errors.mean, self.errors.std), self.target.std
        with np.errstate(all="ignore"):
            return float(np.where(spread > 0, 1 - (error / spread) ** 2, error == 0).mean())
