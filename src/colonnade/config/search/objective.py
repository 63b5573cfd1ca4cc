"""The score that a search goes by, and what makes it mean the same in every trial."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from colonnade.config.config import Config
from colonnade.config.features import OutputConfig, resolve_metric
from colonnade.errors import ConfigError, quote, suggest
from colonnade.registry import find, lookup

logger = logging.getLogger("colonnade")

# These options of a loss count in training alone, so they leave the validation loss comparable.
TRAINING_ONLY = ("label_smoothing", "robust_lambda", "confidence_penalty")
WITHOUT_LOSS = {"binary": "roc_auc"}  # For the other types, the first of their metrics.


@dataclass(frozen=True)
class Objective:
    """The score that trials are compared by: one output's metric, and whether to minimize or maximize it."""

    output_feature: str
    metric: str
    goal: str

    def better(self, score: float, other: float | None) -> bool:
        """Return whether `score` beats `other`. Any score beats None."""
        return other is None or (score > other if self.goal == "maximize" else score < other)

    def measured_by(self, config: Config) -> Config:
        """Add the metric to its output, unless that reports it anyway, and return the same config."""
        for output in (each for each in config.output_features if each.name == self.output_feature):
            if self.metric != "loss" and all(each["type"] != self.metric for each in output.metrics):
                output.metrics.append(resolve_metric(self.metric, output.type, "hyperopt.metric"))
        return config

    def yardstick(self, config: Config) -> Any:
        """Return the settings that define the score. Two trials can be compared only if theirs are equal."""
        outputs = [
            each for each in config.output_features if self.output_feature in (each.name, config.total_name)
        ]
        if self.metric != "loss":
            own = [each for output in outputs for each in output.metrics if each["type"] == self.metric]
            return own, [each.top_k for each in outputs if self.metric == "hits_at_k"]
        ignored = (*TRAINING_ONLY, *["weight"] * (self.output_feature != config.total_name))
        losses = [{key: own for key, own in each.loss.items() if key not in ignored} for each in outputs]
        tokens = config.model_options.get("base_model")  # An LLM's loss is for each of its own tokens.
        return losses, [each.preprocessing for each in outputs], config.trainer.weight_column, tokens


def scored_rows(config: Config) -> Any:
    """Return the settings that decide which rows a trial is scored on, and what their true values are."""
    rows = config.preprocessing.model_dump(exclude={"oversample_minority", "undersample_majority"})
    truths = [
        (each.name, each.column, each.type, each.preprocessing.get("horizon"))
        for each in config.output_features
    ]
    return rows, truths, config.trainer.eval_steps


def resolve_objective(section: Mapping[str, Any], base: Config) -> Objective:
    """Check the keys of a `hyperopt` section that choose the score, and return the objective.

    With none of them, it is the score that picks the best epoch under the config `base`.
    """
    split, goal = section.get("split") or "validation", section.get("goal")
    if split != "validation":
        reason = {
            "test": "test rows never steer a search, or their score would flatter the winner",
            **dict.fromkeys(
                ("train", "training"), "the training rows would reward the trial that memorises most"
            ),
        }.get(str(split), f"{quote(split)} is not a split")
        raise ConfigError(f"hyperopt.split: {reason}. Use validation, or remove the key.")
    if goal not in (None, "minimize", "maximize"):
        raise ConfigError(
            f"hyperopt.goal: {quote(goal)} is unknown. {suggest(goal, ['minimize', 'maximize'])}"
        )
    outputs, trainer = {each.name: each for each in base.output_features}, base.trainer
    name, metric = section.get("output_feature"), section.get("metric")
    if name is None and metric is None and goal is None:
        name, metric = trainer.validation_field, trainer.validation_metric
    metric = "loss" if metric is None else metric
    if name is None and metric != "loss":
        having = [each for each in outputs.values() if find("metric", str(metric), each.type)]
        if len(having or outputs) > 1:
            raise ConfigError(f"hyperopt.output_feature: name the output whose {quote(metric)} counts.")
        name = (having or base.output_features)[0].name
    name = base.total_name if name is None else str(name)
    if name not in (names := [*outputs, base.total_name]):
        raise ConfigError(
            f"hyperopt.output_feature: no output is named {quote(name)}. {suggest(name, names)}"
        )
    if name not in outputs and metric != "loss":
        raise ConfigError(f"hyperopt.metric: {name} has only a loss. Name an output in output_feature.")
    objective = Objective(name, "loss", "minimize")
    if metric != "loss" and (
        metric != outputs[name].loss["type"] or find("metric", metric, outputs[name].type)
    ):
        objective = _by_metric(outputs[name], metric)
    if goal not in (None, objective.goal):
        raise ConfigError(
            f"hyperopt.goal: to {goal} {metric} would find the worst model. Write {objective.goal}, or name "
            "another hyperopt.metric."
        )
    return objective


def _by_metric(output: OutputConfig, metric: str) -> Objective:
    found = lookup("metric", metric, output.type, "hyperopt.metric")
    return Objective(output.name, found.name, "maximize" if found.cls.higher_is_better else "minimize")


def without_loss(objective: Objective, base: Config, path: str, chosen: bool) -> Objective:
    """Return an objective with another metric, since the parameter at `path` changes what this one means.

    It raises a `ConfigError` if the user has `chosen` the objective, or if no single other one fits.
    """
    outputs = [
        each for each in base.output_features if objective.output_feature in (each.name, base.total_name)
    ]
    output, problem = outputs[0], f"{path} changes how {objective.metric} is measured"
    others = [each["type"] for each in output.metrics if each["type"] != objective.metric]
    metric = WITHOUT_LOSS.get(output.type) or next(iter(others), None)
    if chosen or len(outputs) > 1 or metric is None:
        raise ConfigError(
            f"{problem}, so the trials can't be compared by it. Set hyperopt.output_feature and "
            f"hyperopt.metric to another score, such as {quote(output.name)} and {metric or 'a metric'}."
        )
    logger.warning(f"{problem}, so the trials are compared by {metric}. Set hyperopt.metric for another.")
    return _by_metric(output, metric)
