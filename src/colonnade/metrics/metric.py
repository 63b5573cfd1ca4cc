"""The base classes of metrics, built in or a user's own."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.errors import ComponentError
from colonnade.metrics.accumulator import Accumulator

# What a metric's values are: from 0 to 1, from 0 up, up to 1, or anything. Its interval stays within that.
Range = Literal["share", "error", "fit", "any"]


class Output(Protocol):
    """What a metric may rely on in the output `feature`, if its constructor asks for that."""

    @property
    def name(self) -> str:
        """The output's name in the config."""

    @property
    def type(self) -> str:
        """The output's feature type, such as "binary"."""

    @property
    def classes(self) -> list[str]:
        """The labels of the classes, in the order of their positions."""

    @property
    def top_k(self) -> int:
        """How many of the likeliest classes count as a hit."""


def positive_classes(outputs: Iterable[Any]) -> dict[str, str]:
    """Return, for each binary output, the class that its precision, recall and threshold are about."""
    return {each.name: each.classes[1] for each in outputs if each.type == "binary"}


class Metric(Accumulator):
    """One number that scores an output's predictions.

    A subclass writes `update`, `merge` and `result`, or starts from `MeanMetric`. The annotated arguments of
    its constructor are its config keys, and one named `feature` is given the `Output`.

    For a number output, predictions and targets are float64 [batch] in their own units. For binary and
    category outputs they are int64 [batch] class positions, and probabilities and logits are [batch,
    classes]; class 1 of a binary output is the positive one. A target equal to the number of classes is a
    class that training never saw. For sequence and text outputs, both are `Ragged` rows of token codes, and a
    metric may read "likelihoods": the log probability of each true token.

    Attributes:
        higher_is_better: Whether a larger result means a better model.
        reads: Which form of the model's answer `update` is given as `predicted`.
    """

    higher_is_better: ClassVar[bool] = False
    reads: ClassVar[Literal["predictions", "probabilities", "logits", "likelihoods"]] = "predictions"
    _range: ClassVar[Range] = "any"

    @abstractmethod
    def update(self, predicted: NDArray[Any], target: NDArray[Any]) -> None:
        """Add a batch of rows to the metric.

        Args:
            predicted: The model's answers, in the form that `reads` names.
            target: The true values of the same rows. Rows with no target are never passed.
        """

    @abstractmethod
    def result(self) -> float:
        """Compute the metric.

        Returns:
            Its value over all rows so far, or NaN where it is undefined.
        """

    def notice(self) -> str | None:
        """Say what the user should know about the result, such as that it is not exact.

        Returns:
            A sentence or two, or None if there is nothing to say.
        """
        return None

    def _terms(self, predicted: Any, target: Any) -> tuple[Any, ...] | None:
        """Return what each row adds to the sums that `_of_sums` takes. With None, there is no interval."""
        return None

    def _of_sums(self, rows: Any, part: Any, whole: Any, *more: Any) -> Any:
        """Return the metric from the number of rows and the sums of its terms, which may be arrays."""
        return part / whole


class MeanMetric(Metric):
    """A metric that is the mean of one value for each row. A subclass writes only `per_row`."""

    # Defaults on the class, so that a subclass's constructor needn't call this one's.
    total = 0.0
    rows = 0

    @abstractmethod
    def per_row(self, predicted: NDArray[Any], target: NDArray[Any]) -> NDArray[Any]:
        """Score each row of a batch.

        Args:
            predicted: The model's answers, in the form that `reads` names.
            target: The true values of the same rows.

        Returns:
            One number or boolean for each row, of shape `[batch]`.
        """

    def update(self, predicted: NDArray[Any], target: NDArray[Any]) -> None:
        """Add the values that `per_row` gives for a batch to the mean.

        Args:
            predicted: The model's answers, in the form that `reads` names.
            target: The true values of the same rows.
        """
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
        """Add the rows that another instance has seen to the mean.

        Args:
            other: A metric of the same class, built with the same arguments.
        """
        self.total += other.total
        self.rows += other.rows

    def result(self) -> float:
        return self.total / self.rows if self.rows else math.nan

    def _terms(self, predicted: Any, target: Any) -> tuple[Any, ...] | None:
        own_result = not type(self).result.__module__.startswith("colonnade.")  # It may be no mean.
        return None if own_result else (self.per_row(predicted, target), 1)

    def state(self) -> dict[str, Any]:
        return {"total": 0.0, "rows": 0} | super().state()
