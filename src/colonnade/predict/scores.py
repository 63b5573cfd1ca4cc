"""An output's loss and metrics over a stream of answers."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.config.config import total_name
from colonnade.errors import ComponentError, ConfigError, quote
from colonnade.features.base import Answer, FeatureType
from colonnade.metrics.accumulator import Accumulator
from colonnade.metrics.confidence import Confidence, Spread
from colonnade.metrics.figures import Figures
from colonnade.metrics.metric import Metric
from colonnade.predict.answers import Answers
from colonnade.registry import custom, lookup

RowLoss = Callable[[FeatureType, NDArray[Any], NDArray[Any]], NDArray[Any]]


class Scores(Accumulator):
    """Accumulates one output's loss and metrics.

    Row weights count in the loss alone. Every other metric counts each row once. With `overall`, it also
    gathers the `overall_stats`, the metrics' intervals, and the spread of the answers.
    """

    def __init__(self, feature: FeatureType, row_loss: RowLoss, overall: bool = False) -> None:
        self.feature, self.row_loss = feature, row_loss
        self.class_weights = feature.class_weights()
        self.loss, self.weight, self.rows = 0.0, 0.0, 0
        self.metrics: dict[str, Metric] = {}
        for section in feature.output.metrics:
            component = lookup("metric", section["type"], feature.type)
            if not issubclass(component.cls, Metric):
                raise ComponentError(f"The {component} must be a subclass of colonnade.Metric.")
            self.metrics[component.name] = component.build(section, feature=feature)
        self.overall = feature.overall_stats() if overall else None
        self.confidence = Confidence() if overall else None
        self.answers = Answers(feature) if overall else None

    def fresh(self) -> "Scores":
        """Return an empty accumulator for the same output."""
        return Scores(self.feature, self.row_loss, self.answers is not None)

    def for_segment(self) -> "Scores":
        """Return an empty accumulator for the same output, of its metrics and their intervals alone."""
        scores = type(self)(self.feature, self.row_loss)
        scores.confidence = Confidence()
        return scores

    def update(
        self,
        answer: Answer,
        truth: NDArray[Any],
        weights: NDArray[Any] | None = None,
        groups: NDArray[np.int64] | None = None,
    ) -> None:
        """Add a batch's answers, with their true values, and any row weights and keys of groups."""
        if self.answers is not None:
            self.answers.update(answer)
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
        read = {name: (own, self._read(answer, own, name)[rows]) for name, own in self.metrics.items()}
        self.rows += int(np.count_nonzero(known))
        for metric, predicted in read.values():
            metric.update(predicted, truth[rows])
        if self.confidence is not None:
            self.confidence.update(read, truth[rows], None if groups is None else groups[rows])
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
        self.rows += other.rows
        for name, metric in self.metrics.items():
            metric.merge(other.metrics[name])
        if self.overall is not None and other.overall is not None:
            self.overall.merge(other.overall)
        if self.confidence is not None and other.confidence is not None:
            self.confidence.merge(other.confidence)
        if self.answers is not None and other.answers is not None:
            self.answers.merge(other.answers)

    def is_higher_better(self, metric: str) -> bool:
        """Return whether a larger value of this metric, or of the loss, means a better model."""
        return metric in self.metrics and self.metrics[metric].higher_is_better

    def spread(self, metric: str) -> Spread | None:
        """Return how much a metric would vary on other rows, or None if that isn't known."""
        if self.confidence is None or metric not in self.metrics:
            return None
        return self.confidence.spread(metric, self.metrics[metric])

    def result(self) -> dict[str, Any]:
        result: dict[str, Any] = {"loss": self.loss / self.weight if self.weight else math.nan}
        result |= {name: float(metric.result()) for name, metric in self.metrics.items()}
        name = self.feature.output.loss["type"]
        if any(each.kind == "loss" and each.name == name for each in custom()):
            result.setdefault(name, result["loss"])
        if self.overall is not None:
            result["overall_stats"] = self.overall.result()
        if self.confidence is not None and isinstance(stats := result.setdefault("overall_stats", {}), dict):
            spreads = {name: own for name in self.metrics if (own := self.spread(name))}
            ends = {
                name: own.interval(result[name], self.metrics[name]._range) for name, own in spreads.items()
            }
            stats["confidence_intervals"] = {name: own for name, own in ends.items() if own}
            stats["intervals_resample"] = "groups" if self.confidence.groups else "rows"
        return result

    def notices(self) -> list[str]:
        """Return what the metrics have to tell the user, such as that a curve is not exact."""
        found = dict.fromkeys(metric.notice() for metric in self.metrics.values())
        return [f"Output {quote(self.feature.name)}: {text}" for text in found if text]


def summarize(scores: Sequence[Scores]) -> dict[str, dict[str, Any]]:
    """Return `{output: {metric: value}}`, with the weighted sum of the losses of all scored outputs."""
    results = {each.feature.name: each.result() for each in scores}
    losses = [each.feature.output.loss["weight"] * each.loss / each.weight for each in scores if each.weight]
    return results | {total_name(results): {"loss": sum(losses) if losses else math.nan}}


def log_key(output: str, metric: str) -> str:
    """Return the name under which the trainer logs an output's metric."""
    return f"{output}/{metric.replace('/', '_')}"


def by_output(values: Sequence[Mapping[str, float]]) -> dict[str, dict[str, list[float]]]:
    """Regroup each epoch's logged values as `{output: {metric: [one for each epoch]}}`."""
    nested: dict[str, dict[str, list[float]]] = {}
    for key in dict.fromkeys(key for epoch in values for key in epoch if "/" in key):
        output, _, metric = key.rpartition("/")
        nested.setdefault(output, {})[metric] = [epoch.get(key, math.nan) for epoch in values]
    return nested


@dataclass(frozen=True)
class Score:
    """An output's main metric, by which two versions of a model are compared."""

    metric: str
    value: float
    higher_is_better: bool

    def change_to(self, after: "Score | None") -> dict[str, Any]:
        """Return both values and the `drop`: a score's difference, or the share by which an error rose."""
        value = after.value if after and after.metric == self.metric else math.nan
        drop = (
            self.value - value if self.higher_is_better else (value - self.value) / (abs(self.value) or 1.0)
        )
        drop = math.inf if math.isnan(drop) else drop
        return {"metric": self.metric, "before": self.value, "after": value, "drop": drop}


def main_scores(outputs: Sequence[FeatureType], statistics: Mapping[str, Figures]) -> dict[str, Score]:
    """Return each output's first metric that is defined on the rows, which for a binary one is its AUC."""
    scores = {}
    for feature in outputs:
        own = statistics[feature.name]
        names = [each["type"] for each in feature.output.metrics]
        if names := [name for name in names if math.isfinite(own.get(name, math.nan))]:
            name = "roc_auc" if feature.type == "binary" and "roc_auc" in names else names[0]
            scores[feature.name] = Score(
                name, own[name], lookup("metric", name, feature.type).cls.higher_is_better
            )
        elif math.isfinite(own["loss"]):
            scores[feature.name] = Score("loss", own["loss"], False)
    return scores


def check_max_drop(max_drop: float | None) -> None:
    """Refuse a `max_drop` that is no number from 0 up."""
    if max_drop is not None and not (isinstance(max_drop, int | float) and 0 <= max_drop < math.inf):
        raise ConfigError(f"max_drop must be a number, 0 or above, as in 0.005. It is {quote(max_drop)}.")
