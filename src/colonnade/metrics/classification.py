"""Metrics of the predicted class."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.metrics.accumulator import Accumulator
from colonnade.metrics.metric import MeanMetric, Metric, Output
from colonnade.registry import register_metric


class ClassCounts(Accumulator):
    """How often each class is the truth, the prediction, and both. A last slot is for unseen classes.

    An unseen label of a `binary` output may mean either side, so its rows count in that slot alone.
    """

    def __init__(self, classes: int, binary: bool = False) -> None:
        self.binary = binary
        self.support = np.zeros(classes + 1, np.int64)
        self.predicted = np.zeros(classes + 1, np.int64)
        self.correct = np.zeros(classes + 1, np.int64)

    def update(self, predicted: NDArray[Any], target: NDArray[Any]) -> None:
        np.add.at(self.support, target, 1)
        np.add.at(self.predicted, predicted[target < 2] if self.binary else predicted, 1)
        np.add.at(self.correct, target[predicted == target], 1)

    def merge(self, other: Self) -> None:
        self.support += other.support
        self.predicted += other.predicted
        self.correct += other.correct

    def result(self) -> dict[str, NDArray[np.float64]]:
        """Return each class's precision, recall, specificity and F1 against the rest. 0 / 0 gives 0."""
        others = (self.support[:2] if self.binary else self.support).sum() - self.support
        shares = {
            "precision": (self.correct, self.predicted),
            "recall": (self.correct, self.support),
            "specificity": (others - self.predicted + self.correct, others),
            "f1": (2 * self.correct, self.predicted + self.support),
        }
        return {name: part / np.maximum(whole, 1) for name, (part, whole) in shares.items()}

    def by_label(self, labels: list[str], figures: Sequence[str]) -> dict[str, dict[str, Any]]:
        """Return, for each label, its support and those of the `result`'s figures that are named."""
        result = self.result()
        columns = {name: result[name].tolist() for name in figures} | {"support": self.support.tolist()}
        return {label: {name: own[at] for name, own in columns.items()} for at, label in enumerate(labels)}


@register_metric("accuracy", ["binary", "category"])
class Accuracy(MeanMetric):
    """The share of rows whose class is predicted."""

    higher_is_better = True
    _range = "share"

    def per_row(self, predicted: NDArray[Any], target: NDArray[Any]) -> NDArray[Any]:
        return predicted == target


@register_metric("hits_at_k", "category")
class HitsAtK(MeanMetric):
    """The share of rows whose class is among the feature's `top_k` likeliest."""

    higher_is_better = True
    reads = "probabilities"
    _range = "share"

    def __init__(self, feature: Output) -> None:
        self.top_k = feature.top_k

    def per_row(self, predicted: NDArray[Any], target: NDArray[Any]) -> NDArray[Any]:
        classes = predicted.shape[1]
        own = np.take_along_axis(predicted, np.minimum(target, classes - 1)[:, None], axis=1)
        # Of classes that tie, the later is ahead, as in scikit-learn.
        ahead = (predicted > own) | ((predicted == own) & (np.arange(classes) > target[:, None]))
        return (ahead.sum(axis=1) < self.top_k) & (target < classes) & ~np.isnan(own[:, 0])


class _PerClass(Metric):
    """The positive class's figure, or the mean over the classes that occur as truth or prediction."""

    higher_is_better = True
    figure: ClassVar[str]
    _range = "share"

    def __init__(self, feature: Output) -> None:
        self.binary = feature.type == "binary"
        self.counts = ClassCounts(2 if self.binary else len(feature.classes), self.binary)

    def update(self, predicted: NDArray[Any], target: NDArray[Any]) -> None:
        self.counts.update(predicted, target)

    def merge(self, other: Self) -> None:
        self.counts.merge(other.counts)

    def result(self) -> float:
        occurs = self.counts.support + self.counts.predicted > 0
        if not (occurs[:2] if self.binary else occurs).any():
            return math.nan
        figures = self.counts.result()[self.figure]
        return float(figures[1] if self.binary else figures[occurs].mean())

    def notice(self) -> str | None:
        if not (self.binary and (unseen := int(self.counts.support[-1]))):
            return None
        return (
            f"rows with neither of its two labels ({unseen:,}) count as errors in accuracy, and are left out "
            "of the other built-in metrics. To score them, write them as one of the two."
        )

    def _terms(self, predicted: Any, target: Any) -> tuple[Any, ...] | None:
        if not self.binary:
            return None
        flagged, positive, negative = (predicted == 1) & (target < 2), target == 1, target == 0
        return {
            "precision": (flagged & positive, flagged),
            "recall": (flagged & positive, positive),
            "specificity": (~flagged & negative, negative),
            "f1": (flagged & positive, (1.0 * flagged + positive) / 2),
        }[self.figure]


@register_metric("precision", ["binary", "category"])
class Precision(_PerClass):
    """The share of a class's predictions that are right."""

    figure = "precision"


@register_metric("recall", ["binary", "category"])
class Recall(_PerClass):
    """The share of a class's rows that are found."""

    figure = "recall"


@register_metric("specificity", "binary")
class Specificity(_PerClass):
    """The share of the rows that aren't positive which aren't called positive."""

    figure = "specificity"


@register_metric("f1", ["binary", "category"])
class F1(_PerClass):
    """The harmonic mean of precision and recall."""

    figure = "f1"
