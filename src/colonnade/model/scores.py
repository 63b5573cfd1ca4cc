"""An output's loss and metrics over a stream of answers."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.errors import ComponentError, quote
from colonnade.features.base import Answer, FeatureType
from colonnade.metrics.accumulator import Accumulator
from colonnade.metrics.metric import Metric
from colonnade.registry import lookup

RowLoss = Callable[[FeatureType, NDArray[Any], NDArray[Any]], NDArray[Any]]


class Scores(Accumulator):
    """Row weights count in the loss alone. Every other metric counts each row once."""

    def __init__(self, feature: FeatureType, row_loss: RowLoss, overall: bool = False) -> None:
        self.feature, self.row_loss = feature, row_loss
        self.class_weights = feature.class_weights()
        self.loss, self.weight = 0.0, 0.0
        self.metrics: dict[str, Metric] = {}
        for section in feature.output.metrics:
            component = lookup("metric", section["type"], feature.type)
            if not issubclass(component.cls, Metric):
                raise ComponentError(f"The {component} must be a subclass of colonnade.Metric.")
            self.metrics[component.name] = component.build(section, feature=feature)
        self.overall = feature.overall_stats() if overall else None

    def fresh(self) -> "Scores":
        return Scores(self.feature, self.row_loss, self.overall is not None)

    def update(self, answer: Answer, truth: NDArray[Any], weights: NDArray[Any] | None = None) -> None:
        target, counts = self.feature.target(truth)
        weight = counts * (1.0 if weights is None else weights.astype(np.float64))
        share = weight if self.class_weights is None else weight * self.class_weights[target.astype(np.int64)]
        losses = (
            self.row_loss(self.feature, answer.logits, target) if answer.losses is None else answer.losses
        )
        self.loss += float((losses[counts] * share[counts]).sum())
        self.weight += float(weight.sum())
        known = self.feature.known(truth)
        if not known.any():
            return
        rows = slice(None) if known.all() else known
        for name, metric in self.metrics.items():
            metric.update(self._read(answer, metric, name)[rows], truth[rows])
        if self.overall is not None:
            probabilities = None if answer.probabilities is None else answer.probabilities[rows]
            self.overall.update(answer.predictions[rows], probabilities, truth[rows])

    def _read(self, answer: Answer, metric: Metric, name: str) -> NDArray[Any]:
        values = getattr(answer, metric.reads, None)
        if values is None:
            raise ComponentError(
                f"The metric {quote(name)} reads {quote(metric.reads)}, which a {self.feature.type} output "
                "doesn't give. Set its `reads` to predictions, logits or, for classes, probabilities."
            )
        if metric.reads == "logits" and self.feature.one_value:
            # A binary output's logit is against the other class.
            return np.pad(values, ((0, 0), (1, 0))) if self.feature.activation == "sigmoid" else values[:, 0]
        return values

    def merge(self, other: Self) -> None:
        self.loss += other.loss
        self.weight += other.weight
        for name, metric in self.metrics.items():
            metric.merge(other.metrics[name])
        if self.overall is not None and other.overall is not None:
            self.overall.merge(other.overall)

    def result(self) -> dict[str, Any]:
        result: dict[str, Any] = {"loss": self.loss / self.weight if self.weight else math.nan}
        result |= {name: float(metric.result()) for name, metric in self.metrics.items()}
        loss = lookup("loss", self.feature.output.loss["type"], self.feature.type)
        if not loss.built_in:
            result.setdefault(loss.name, result["loss"])
        if self.overall is not None:
            result["overall_stats"] = self.overall.result()
        return result

    def notices(self) -> list[str]:
        found = dict.fromkeys(metric.notice() for metric in self.metrics.values())
        return [f"Output {quote(self.feature.name)}: {text}" for text in found if text]


def summarize(scores: Sequence[Scores], total_name: str) -> dict[str, dict[str, Any]]:
    """`{output: {metric: value}}`, and the weighted sum of the losses of the outputs that had targets."""
    results = {each.feature.name: each.result() for each in scores}
    losses = [each.feature.output.loss["weight"] * each.loss / each.weight for each in scores if each.weight]
    return results | {total_name: {"loss": sum(losses) if losses else math.nan}}


def log_key(output: str, metric: str) -> str:
    return f"{output}/{metric.replace('/', '_')}"


def by_output(values: Sequence[Mapping[str, float]]) -> dict[str, dict[str, list[float]]]:
    """Each epoch's logged values, as `{output: {metric: [one for each epoch]}}`."""
    nested: dict[str, dict[str, list[float]]] = {}
    for key in dict.fromkeys(key for epoch in values for key in epoch if "/" in key):
        output, _, metric = key.rpartition("/")
        nested.setdefault(output, {})[metric] = [epoch.get(key, math.nan) for epoch in values]
    return nested
