"""The base classes of metrics, built in or a user's own."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.errors import ComponentError
from colonnade.metrics.accumulator import Accumulator


class Output(Protocol):
    """The `feature` that a metric's constructor may ask for."""

    @property
    def name(self) -> str: ...
    @property
    def type(self) -> str: ...
    @property
    def classes(self) -> list[str]: ...
    @property
    def top_k(self) -> int: ...


def positive_classes(outputs: Iterable[Any]) -> dict[str, str]:
    """For each binary output, the class that its precision, recall and threshold are about."""
    return {each.name: each.classes[1] for each in outputs if each.type == "binary"}


class Metric(Accumulator):
    """One number about an output. Write `update`, `merge` and `result`, or start from `MeanMetric`.

    `predicted` is what `reads` names. For a number output, predictions and targets are float64 [batch]
    in their own units. For binary and category outputs they are int64 [batch] class positions, and
    probabilities and logits are [batch, classes]; class 1 of a binary output is the positive one.
    A target equal to the number of classes is a class that training never saw. Rows with no target
    are never passed. For sequence and text outputs, both are `Ragged` rows of token codes, and a metric
    may read "likelihoods": the log probability of each true token.
    """

    higher_is_better: ClassVar[bool] = False
    reads: ClassVar[Literal["predictions", "probabilities", "logits", "likelihoods"]] = "predictions"

    @abstractmethod
    def update(self, predicted: NDArray[Any], target: NDArray[Any]) -> None:
        """Take in a batch."""

    @abstractmethod
    def result(self) -> float:
        """The metric over all rows so far, or NaN where it is undefined."""

    def notice(self) -> str | None:
        """What the user should know about the result, if anything."""
        return None


class MeanMetric(Metric):
    """The mean over rows of `per_row`."""

    # Defaults on the class, so that a subclass's constructor needn't call this one's.
    total = 0.0
    rows = 0

    @abstractmethod
    def per_row(self, predicted: NDArray[Any], target: NDArray[Any]) -> NDArray[Any]:
        """One value for each row."""

    def update(self, predicted: NDArray[Any], target: NDArray[Any]) -> None:
        with np.errstate(over="ignore"):
            values = np.asarray(self.per_row(predicted, target), np.float64)
            if values.shape != (len(target),):
                raise ComponentError(
                    f"{type(self).__name__}.per_row gave shape {list(values.shape)} for {len(target)} rows. "
                    "It must give one value for each row."
                )
            self.total += float(values.sum())
        self.rows += len(values)

    def merge(self, other: Self) -> None:
        self.total += other.total
        self.rows += other.rows

    def result(self) -> float:
        return self.total / self.rows if self.rows else math.nan

    def state(self) -> dict[str, Any]:
        return {"total": 0.0, "rows": 0} | super().state()
