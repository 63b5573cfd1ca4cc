"""How an output's answers are spread, which a model's profile keeps and `drift` compares."""

from typing import Any, Self

import numpy as np

from colonnade.features.base import Answer, FeatureType
from colonnade.features.scale import NumberStatistics
from colonnade.metrics.accumulator import Accumulator
from colonnade.metrics.column_moments import ColumnMoments

MOST_CLASSES = 100


class Answers(Accumulator):
    """Sums up a number's predictions, the probabilities of a positive class, or those of each class."""

    def __init__(self, feature: FeatureType) -> None:
        self.feature, self.moments, self.values = feature, ColumnMoments(), NumberStatistics()

    def numbers(self, answer: Answer) -> Any:
        """Return `[rows, n]` of the numbers that stand for the answers, or None if there are none."""
        if self.feature.type == "number":
            return np.asarray(answer.predictions, np.float64)[:, None]
        if self.feature.has_classes and not self.feature.stepwise and answer.probabilities is not None:
            first = int(self.feature.family == "binary")
            return answer.probabilities[:, first:MOST_CLASSES].astype(np.float64)
        return None

    def update(self, answer: Answer) -> None:
        if (numbers := self.numbers(answer)) is not None and len(numbers):
            self.moments.update(numbers)
            if numbers.shape[1] == 1:
                self.values.update(numbers[:, 0])

    def merge(self, other: Self) -> None:
        self.moments.merge(other.moments)
        self.values.merge(other.values)

    def result(self) -> dict[str, Any] | None:
        if not self.moments.rows or not np.isfinite([self.moments.mean, self.moments.std]).all():
            return None
        moments = {"mean": self.moments.mean.tolist(), "std": self.moments.std.tolist()}
        return {"rows": self.moments.rows, **moments, **self.values.steps()}
