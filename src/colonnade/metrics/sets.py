"""Metrics of a predicted set.

Predictions are booleans of `[batch, classes]`. Targets have a 0 or 1 for each class, and in one more column
the number of members that training never saw. Those count as missed.
"""

import math
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.metrics.accumulator import Accumulator
from colonnade.metrics.classification import ClassCounts
from colonnade.metrics.metric import MeanMetric, Metric, Output
from colonnade.registry import register_metric


class MemberCounts(ClassCounts):
    """How often each class is a true member of a row's set, a predicted one, and both."""

    def update(self, predicted: NDArray[Any], target: NDArray[Any]) -> None:
        self.support += target.sum(axis=0, dtype=np.int64)
        self.predicted[:-1] += predicted.sum(axis=0)
        self.correct[:-1] += (predicted & (target[:, :-1] > 0)).sum(axis=0)


@register_metric("jaccard", "set")
class Jaccard(MeanMetric):
    """The mean, over rows, of the shared members' part in all members. Two empty sets score 1."""

    higher_is_better = True
    _range = "share"

    def per_row(self, predicted: NDArray[Any], target: NDArray[Any]) -> NDArray[Any]:
        shared = (predicted & (target[:, :-1] > 0)).sum(axis=1)
        either = predicted.sum(axis=1) + target.sum(axis=1, dtype=np.int64) - shared
        return np.where(either, shared / np.maximum(either, 1), 1.0)


@register_metric("accuracy", "set")
class ExactSets(Jaccard):
    """The share of rows whose whole set is right."""

    def per_row(self, predicted: NDArray[Any], target: NDArray[Any]) -> NDArray[Any]:
        return super().per_row(predicted, target) == 1


class _Pooled(Metric):
    """The members of all rows and classes are counted together (a micro average)."""

    higher_is_better = True
    against: ClassVar[tuple[str, ...]]
    _range = "share"

    def __init__(self, feature: Output) -> None:
        self.counts = MemberCounts(len(feature.classes))

    def update(self, predicted: NDArray[Any], target: NDArray[Any]) -> None:
        self.counts.update(predicted, target)

    def merge(self, other: Self) -> None:
        self.counts.merge(other.counts)

    def result(self) -> float:
        if not self.counts.support.any() and not self.counts.predicted.any():
            return math.nan
        whole = sum(int(getattr(self.counts, name).sum()) for name in self.against)
        return len(self.against) * int(self.counts.correct.sum()) / max(whole, 1)

    def _terms(self, predicted: Any, target: Any) -> tuple[Any, ...]:
        counts = {"predicted": predicted.sum(axis=1), "support": target.sum(axis=1, dtype=np.int64)}
        whole = np.mean([counts[name] for name in self.against], axis=0)
        return (predicted & (target[:, :-1] > 0)).sum(axis=1), whole


@register_metric("precision", "set")
class MemberPrecision(_Pooled):
    """The share of all predicted members that are right."""

    against = ("predicted",)


@register_metric("recall", "set")
class MemberRecall(_Pooled):
    """The share of all true members that are found."""

    against = ("support",)


@register_metric("f1", "set")
class MemberF1(_Pooled):
    """The harmonic mean of precision and recall."""

    against = ("predicted", "support")


class SetStats(Accumulator):
    """A set output's `overall_stats`."""

    def __init__(self, feature: Output) -> None:
        self.labels, self.counts = list(feature.classes), MemberCounts(len(feature.classes))
        self.rows = 0

    def update(self, predictions: NDArray[Any], probabilities: NDArray[Any], target: NDArray[Any]) -> None:
        self.rows += len(target)
        self.counts.update(predictions, target)

    def merge(self, other: Self) -> None:
        self.rows += other.rows
        self.counts.merge(other.counts)

    def result(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "labels": list(self.labels),
            "per_class_stats": self.counts.by_label(self.labels, ("precision", "recall", "f1")),
            "unseen_members": int(self.counts.support[-1]),
        }
