"""The rules that span several features or sections of a config."""

import graphlib
from collections.abc import Mapping, Sequence
from typing import Any

from colonnade.config.config import Config
from colonnade.config.features import OutputConfig, resolve_metric
from colonnade.config.learners import DEVIANCES, MONOTONIC_LOSSES
from colonnade.config.validation import typed
from colonnade.errors import ConfigError, quote, suggest
from colonnade.registry import find, lookup


def _reads_ahead(output: OutputConfig) -> bool:
    """Whether an output is its column's later rows, which the row's own cell doesn't give away."""
    return bool(lookup("feature_type", output.type).cls.reads_ahead(output.preprocessing))


def check_names(config: Config) -> None:
    """Refuse two features with one name, and an input whose column is also an output."""
    seen: dict[str, str] = {}
    targets = {output.column for output in config.output_features if not _reads_ahead(output)}
    for key, features in (
        ("input_features", config.input_features),
        ("output_features", config.output_features),
    ):
        for index, feature in enumerate(features):
            path = f"{key}[{index}]"
            if key == "input_features" and feature.column in targets:
                raise ConfigError(
                    f"{path}: the column {quote(feature.column)} is an output too, so it would give the "
                    "answer away. Remove it from the inputs."
                )
            if seen.setdefault(feature.name, path) != path:
                raise ConfigError(
                    f"{path}.name: {quote(feature.name)} already names {seen[feature.name]}. To read a "
                    "column twice, give each feature its own name and the same `column`."
                )


def resolve_ties(config: Config, entries: Sequence[Mapping[str, Any]]) -> None:
    """Check each `tied` input, and give it the encoder and the preprocessing of the one that it names.

    `entries` are the inputs as the user wrote them, which must not set other values.
    """
    inputs = {each.name: each for each in config.input_features}
    for index, feature in enumerate(config.input_features):
        if feature.tied is None:
            continue
        path, others = f"input_features[{index}].tied", inputs.keys() - {feature.name}
        if feature.tied not in others:
            choices = suggest(feature.tied, sorted(others))
            raise ConfigError(f"{path}: no other input is named {quote(feature.tied)}. {choices}")
        leader = inputs[feature.tied]
        if leader.tied is not None:
            raise ConfigError(
                f"{path}: {quote(leader.name)} is itself tied. Tie both to one input that isn't."
            )
        if leader.type != feature.type:
            raise ConfigError(f"{path}: {quote(leader.name)} is a {leader.type}. Tied inputs have one type.")
        for part in ("encoder", "preprocessing"):
            own, shared = getattr(feature, part), getattr(leader, part)
            for key in typed(entries[index].get(part), path):
                if own.get(key) != shared.get(key):
                    raise ConfigError(
                        f"input_features[{index}].{part}.{key}: a tied input has the {part} of "
                        f"{quote(leader.name)}. Set it there, and remove it here."
                    )
        feature.encoder, feature.preprocessing = leader.encoder, leader.preprocessing


def check_dependencies(config: Config) -> None:
    """Refuse outputs whose `dependencies` name no output, or form a circle."""
    names = [output.name for output in config.output_features]
    for index, output in enumerate(config.output_features):
        for name in output.dependencies:
            if name not in names:
                raise ConfigError(
                    f"output_features[{index}].dependencies: no output is named {quote(name)}. "
                    f"{suggest(name, names)}"
                )
    try:
        config.output_order()
    except graphlib.CycleError as error:
        circle = " -> ".join(map(quote, error.args[1]))
        raise ConfigError(f"output_features: the dependencies form a circle, {circle}. Remove one.") from None


def check_entities(config: Config) -> None:
    """Refuse a comparator whose two sides aren't the inputs, each on one side."""
    if not config.combiner or config.combiner["type"] != "comparator":
        return
    names = [each.name for each in config.input_features]
    sides = {key: config.combiner[key] or [] for key in ("entity_1", "entity_2")}
    for key, side in sides.items():
        for name in (name for name in side if name not in names):
            raise ConfigError(f"combiner.{key}: no input is named {quote(name)}. {suggest(name, names)}")
    first, second = comparator_sides(names, *sides.values())
    if not (first and second) or sorted(first + second) != sorted(names):
        raise ConfigError(
            "combiner.entity_1: list each input once, here or in entity_2, and leave neither empty."
        )


def comparator_sides(
    names: list[str], first: list[str] | None, second: list[str] | None
) -> tuple[list[str], list[str]]:
    """Return the inputs on a comparator's two sides. A side that isn't given has all the others."""
    first = first or ([name for name in names if name not in second] if second else names[:1])
    return first, second or [name for name in names if name not in first]


def check_filling(config: Config) -> None:
    """Refuse a way to fill cells that would make up true answers, or break another part of the config."""
    fills = {each.column: own for each in config.input_features if (own := each.neighbour_fill)}
    for index, output in enumerate(config.output_features):
        if output.column in fills:
            raise ConfigError(
                f"output_features[{index}].column: an input fills {quote(output.column)} by "
                f"{fills[output.column]}, which would make up true answers. Give that input another strategy."
            )
        if output.neighbour_fill:
            raise ConfigError(
                f"output_features[{index}].preprocessing.missing_value_strategy: {output.neighbour_fill} "
                "would score the model against other rows' answers. Remove it, and such rows are left out."
            )
    for index, each in enumerate(config.input_features):
        path = f"input_features[{index}].preprocessing"
        if each.neighbour_fill != fills.get(each.column):
            raise ConfigError(
                f"{path}.missing_value_strategy: another input fills the column {quote(each.column)} by "
                f"{fills[each.column]}. Give both the same strategy."
            )
        if each.neighbour_fill and (config.preprocessing.series_column or config.preprocessing.time):
            raise ConfigError(
                f"{path}.missing_value_strategy: {each.neighbour_fill} follows the table's order, so it "
                "could carry values between series, or back in time. Choose another strategy."
            )
        if each.monotonic and each.preprocessing.get("outlier_strategy"):
            raise ConfigError(
                f"{path}.outlier_strategy: the answer couldn't keep {each.monotonic}. Remove it."
            )


def check_training(config: Config) -> None:
    """Refuse loss weights, a `bucketing_field` or class balancing that don't fit the features."""
    outputs, preprocessing = config.output_features, config.preprocessing
    if not any(output.loss["weight"] for output in outputs):
        raise ConfigError("output_features: every loss.weight is 0, so nothing would be learned. Raise one.")
    for output in outputs:
        if output.loss["type"] == "corn" and config.model_type != "ecd":
            raise ConfigError("The loss corn is for the model type ecd.")
        if output.loss["type"] in DEVIANCES and (config.model_type, output.type) != ("ecd", "number"):
            raise ConfigError(f"The loss {output.loss['type']} is for a number output of the model type ecd.")
    if config.trainer.compression and config.model_type == "llm":
        raise ConfigError("trainer.compression is for exports that an LLM doesn't have. Use `quantization`.")
    inputs, field = [each.name for each in config.input_features], config.trainer.bucketing_field
    if field is not None and field not in inputs:
        raise ConfigError(
            f"trainer.bucketing_field: no input is named {quote(field)}. {suggest(field, inputs)}"
        )
    for key in ("oversample_minority", "undersample_majority"):
        if getattr(preprocessing, key) and [output.type for output in outputs] != ["binary"]:
            raise ConfigError(
                f"preprocessing.{key} needs one output, of type binary. Else use loss.class_weights."
            )


def check_roles(config: Config) -> None:
    """Refuse a group or a time column that is an output, and a direction that means nothing."""
    for key in ("group", "time"):
        name = getattr(config.preprocessing, key)
        if name and any(
            each.column.strip().casefold() == name.strip().casefold() for each in config.output_features
        ):
            raise ConfigError(f"{key}: the column {quote(name)} is an output. Name another column.")
    for each in config.input_features:
        if not each.monotonic:
            continue
        said = f"The input {quote(each.name)} is declared {each.monotonic}"
        if each.type != "number":
            raise ConfigError(f"{said}, but is a {each.type}. Give it the type number.")
        for other in config.input_features:
            if other.column == each.column and other.monotonic != each.monotonic:
                raise ConfigError(f"{said}, but {quote(other.name)} reads the same column. Remove one.")
        for output in config.output_features:
            if output.type not in ("number", "binary") or output.loss["type"] not in MONOTONIC_LOSSES:
                raise ConfigError(
                    f"{said}, which the {output.type} output {quote(output.name)} can't follow. That takes "
                    f"number and binary outputs, with one of the losses {', '.join(MONOTONIC_LOSSES)}."
                )


def _measures(output: OutputConfig, metric: str) -> bool:
    """Return whether the output reports this metric. A plugin's loss is reported under its own name too."""
    if metric == output.loss["type"] and not lookup("loss", metric, output.type).built_in:
        return True
    return any(each["type"] == metric for each in output.metrics)


def resolve_validation(config: Config) -> None:
    """Settle which value picks the best epoch: by default, the total loss."""
    trainer, outputs = config.trainer, {output.name: output for output in config.output_features}
    metric = trainer.validation_metric = trainer.validation_metric or "loss"
    schedule = trainer.learning_rate_scheduler
    watched = schedule.reduce_eval_metric, schedule.reduce_eval_split
    if schedule.reduce_on_plateau and watched[0] != "loss" and watched != (metric, "validation"):
        raise ConfigError(
            "trainer.learning_rate_scheduler.reduce_eval_metric: other than the loss, it can only be the "
            "trainer's validation_metric, with reduce_eval_split: validation."
        )
    field = trainer.validation_field
    if field is None and metric != "loss":
        having = [name for name, each in outputs.items() if _measures(each, metric)]
        having = having or [name for name, each in outputs.items() if find("metric", metric, each.type)]
        if len(having or outputs) > 1:
            raise ConfigError(
                f"trainer.validation_field: name the output whose {quote(metric)} picks the best epoch."
            )
        field = next(iter(having or outputs))
    field = trainer.validation_field = field or config.total_name
    if field == config.total_name:
        if metric != "loss":
            raise ConfigError(
                f"trainer.validation_metric: {field} has only a loss. Name an output in validation_field."
            )
        return
    if field not in outputs:
        choices = suggest(field, [*outputs, config.total_name])
        raise ConfigError(f"trainer.validation_field: no output is named {quote(field)}. {choices}")
    output = outputs[field]
    if metric != "loss" and not _measures(output, metric):
        lookup("metric", metric, output.type, "trainer.validation_metric")
        output.metrics.append(resolve_metric(metric, output.type, "trainer.validation_metric"))
