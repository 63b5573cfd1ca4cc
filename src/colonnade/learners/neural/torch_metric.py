"""A torchmetrics metric as one of ours. torchmetrics itself is imported only by the user."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from colonnade.errors import ComponentError
from colonnade.features.base import FeatureType
from colonnade.metrics.metric import Metric

# By the name of the function with which torchmetrics joins a state across workers.
MERGERS: dict[str, Callable[[Any, Any], Any]] = {
    "dim_zero_sum": np.add,
    "dim_zero_max": np.maximum,
    "dim_zero_min": np.minimum,
}


class TorchMetric(Metric):
    """The base class for using a torchmetrics metric as a Colonnade metric.

    Subclass it, and call this constructor from yours. A metric whose states are sums, minima or maxima takes
    constant memory, and adds in float64. For any other the rows are kept, and it sees them all at once.
    Either way the result doesn't depend on batches or workers.

    Args:
        feature: The output that is scored.
        metric: A torchmetrics metric that gives one number. Of a binary output's probabilities, it gets those
            of the positive class.
    """

    def __init__(self, feature: FeatureType, metric: Any) -> None:
        own = type(self)
        if self.reads == "logits":  # torchmetrics guesses from each batch's values whether they are logits.
            raise ComponentError(f"{own.__name__} can read predictions or probabilities, but not logits.")
        declared = any("higher_is_better" in vars(cls) for cls in own.__mro__[: own.__mro__.index(Metric)])
        if metric.higher_is_better and not declared:
            raise ComponentError(
                f"Higher is better for {type(metric).__name__}, so {own.__name__} needs the line "
                "`higher_is_better = True`."
            )
        self.feature, self.metric = feature, metric
        self.mergers = _mergers(metric)
        self.states: dict[str, NDArray[Any]] = {}
        self.kept: list[tuple[NDArray[Any], NDArray[Any]]] = []
        self.unseen = 0

    def update(self, predicted: NDArray[Any], target: NDArray[Any]) -> None:
        """Add a batch. Rows whose class training never saw are counted and left out.

        Args:
            predicted: The rows' predictions or probabilities, as `reads` says.
            target: Their true answers.
        """
        if self.feature.has_classes:
            seen = target < (2 if self.feature.activation == "sigmoid" else self.feature.output_size)
            self.unseen += len(seen) - int(seen.sum())
            predicted, target = predicted[seen], target[seen]
            if self.feature.activation == "sigmoid" and predicted.ndim == 2:
                predicted = predicted[:, 1]
        if not len(target):
            return
        if self.mergers:
            self._feed(predicted, target)
            self._merge_states({name: getattr(self.metric, name).numpy() for name in self.mergers})
        else:
            self.kept.append((predicted.copy(), target.copy()))

    def _reset(self) -> None:
        self.metric.reset()
        self.metric._to_sync = False  # Workers merge through `merge`.

    def _feed(self, predicted: NDArray[Any], target: NDArray[Any]) -> None:
        self._reset()
        for name, state in self.metric.metric_state.items():
            if isinstance(state, torch.Tensor):
                setattr(self.metric, name, _widened(state))
        self.metric.update(_widened(torch.tensor(predicted)), _widened(torch.tensor(target)))

    def _merge_states(self, states: dict[str, NDArray[Any]]) -> None:
        for name, state in states.items():
            self.states[name] = np.array(
                self.mergers[name](self.states[name], state) if name in self.states else state
            )

    def merge(self, other: Self) -> None:
        """Add the rows that another worker has seen.

        Args:
            other: That worker's instance of the same metric.
        """
        self._merge_states(other.states)
        self.kept += other.kept
        self.unseen += other.unseen

    def result(self) -> float:
        """Compute the metric over all the rows so far.

        Returns:
            Its value, or NaN if there were no rows.
        """
        if self.kept:
            self._feed(*map(np.concatenate, zip(*self.kept, strict=True)))
        elif self.states:
            self._reset()
            for name, state in self.states.items():
                setattr(self.metric, name, torch.tensor(state))
            self.metric._update_count = 1  # Else it warns that it has seen nothing.
        else:
            return math.nan
        value = self.metric.compute()
        if not isinstance(value, torch.Tensor) or value.numel() != 1:
            raise ComponentError(
                f"{type(self).__name__} must give one number, but {type(self.metric).__name__} gives "
                "several. "
                "Choose an `average` for it."
            )
        return float(value)

    def notice(self) -> str | None:
        """Say how many rows were left out for an unseen class.

        Returns:
            A sentence for the user, or None if no row was.
        """
        if not self.unseen:
            return None
        return f"{type(self).__name__} leaves out {self.unseen:,} rows whose class training never saw."


def _widened(values: torch.Tensor) -> torch.Tensor:
    return values.double() if values.is_floating_point() else values


def _mergers(metric: Any) -> dict[str, Callable[[Any, Any], Any]]:
    """How each state of two batches is joined, or nothing unless that is exact for all of them."""
    if metric.full_state_update or any(True for _ in metric.children()):
        return {}
    metric.reset()
    mergers = {}
    for name, start in metric.metric_state.items():
        merger = MERGERS.get(getattr(metric._reductions[name], "__name__", ""))
        if merger is None or not isinstance(start, torch.Tensor) or (merger is np.add and start.any()):
            return {}
        mergers[name] = merger
    return mergers
