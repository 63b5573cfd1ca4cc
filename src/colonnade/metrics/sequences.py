"""Metrics of predicted tokens.

Predictions and targets are `Ragged` rows of codes. A token that training never saw has a code that is never
predicted. Tokens are compared place by place.
"""

import math
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from colonnade.metrics.metric import MeanMetric, Metric
from colonnade.registry import register_metric
from colonnade.tables.ragged import Ragged, runs


def matches(predicted: Ragged, target: Ragged) -> Ragged:
    """Return the true tokens that are predicted in their place."""
    lengths = np.minimum(predicted.lengths, target.lengths)
    mine, true = (each.values[runs(each.offsets[:-1], lengths)] for each in (predicted, target))
    return Ragged.of_lengths(true, lengths).where(mine == true)


class _Ratio(Metric):
    """A ratio of two sums over tokens, so that a long row counts for more than a short one."""

    higher_is_better = True

    def __init__(self) -> None:
        self.part, self.whole = 0.0, 0

    def merge(self, other: Self) -> None:
        self.part += other.part
        self.whole += other.whole

    def result(self) -> float:
        return self.part / self.whole if self.whole else math.nan


@register_metric("token_accuracy", "sequence")
class TokenAccuracy(_Ratio):
    """The share of the true tokens that are predicted in their place."""

    _range = "share"

    def update(self, predicted: Any, target: Any) -> None:
        self.part += len(matches(predicted, target).values)
        self.whole += len(target.values)

    def _terms(self, predicted: Any, target: Any) -> tuple[Any, ...]:
        return matches(predicted, target).lengths, target.lengths


@register_metric("token_f1", "sequence")
class TokenF1(_Ratio):
    """The F1 of all tokens' tags together (a micro average)."""

    def __init__(
        self, feature: Any, outside: Annotated[str, Field(description="The tag that is no class.")] = "O"
    ) -> None:
        super().__init__()
        self.outside = feature.code_of(outside)

    def _count(self, codes: Ragged) -> int:
        return int(np.count_nonzero(codes.values != self.outside))

    def update(self, predicted: Any, target: Any) -> None:
        self.part += 2 * self._count(matches(predicted, target))
        self.whole += self._count(predicted) + self._count(target)


@register_metric("perplexity", "sequence")
class Perplexity(_Ratio):
    """e to the mean log loss of the true tokens. For a generator, each row's end is a token."""

    higher_is_better = False
    reads = "likelihoods"

    def update(self, predicted: Any, target: Any) -> None:
        self.part -= float(predicted.values.sum(dtype=np.float64))
        self.whole += len(predicted.values)

    def result(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(super().result()))


@register_metric("sequence_accuracy", "sequence")
class SequenceAccuracy(MeanMetric):
    """The share of rows that are right in every token."""

    higher_is_better = True
    _range = "share"

    def per_row(self, predicted: Any, target: Any) -> NDArray[Any]:
        return matches(predicted, target).lengths == np.maximum(predicted.lengths, target.lengths)
