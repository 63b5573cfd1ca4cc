"""A whole config, checked and with every default filled in, before any data is read."""

import graphlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from colonnade.config.components import note_machinery, resolve_component, resolve_options, without_machinery
from colonnade.config.features import (
    FeatureResolver,
    InputConfig,
    OutputConfig,
    check_defaults,
    resolve_metric,
)
from colonnade.config.files import read_config
from colonnade.config.preprocessing import Preprocessing, resolve_preprocessing
from colonnade.config.search import check_search
from colonnade.config.steps import Needs
from colonnade.config.trainer import TrainerConfig, resolve_trainer
from colonnade.config.validation import check_keys, mapping, overlay, typed
from colonnade.errors import ConfigError, quote, suggest
from colonnade.registry import Component, find, lookup

ConfigLike = Mapping[str, Any] | str | os.PathLike[str]

DEFAULT_MODEL_TYPE = "ecd"
DEFAULT_COMBINER = "ensemble"
DEFAULT_PRESET = "balanced"
# Multiples of the members and of the steps, where they are "auto".
PRESETS = {"fast": 0.5, DEFAULT_PRESET: 1, "best": 2}
KEYS = (
    "model_type",
    "preset",
    "input_features",
    "output_features",
    "combiner",
    "trainer",
    "preprocessing",
    "defaults",
    "hyperopt",
    "backend",
    "ludwig_version",
)
BACKEND_KEYS = ("type", "cache_dir", "cache_format", "loader", "processor", "trainer")


@dataclass(frozen=True)
class Config:
    model_type: str
    model_options: dict[str, Any]  # The model type's own top-level keys.
    input_features: list[InputConfig]
    output_features: list[OutputConfig]
    combiner: dict[str, Any] | None  # None for a model type that has none.
    trainer: TrainerConfig
    preprocessing: Preprocessing
    preset: str = DEFAULT_PRESET

    def with_preset(self, name: Any) -> "Config":
        """None keeps its own."""
        if name is None:
            return self
        if not isinstance(name, str) or name not in PRESETS:
            raise ConfigError(f"preset: {quote(name)} is unknown. {suggest(name, PRESETS)}")
        if self.combiner is None and name != DEFAULT_PRESET:
            raise ConfigError(
                f"preset: the model type {quote(self.model_type)} has none. Set trainer.epochs."
            )
        return replace(self, preset=name)

    def to_dict(self) -> dict[str, Any]:
        """Plain values that resolve to this config again."""
        return {
            "model_type": self.model_type,
            **({"preset": self.preset} if self.combiner else {}),
            **self.model_options,
            "input_features": [each.model_dump(mode="json") for each in self.input_features],
            "output_features": [each.model_dump(mode="json") for each in self.output_features],
            **({"combiner": dict(self.combiner)} if self.combiner else {}),
            "trainer": self.trainer.model_dump(mode="json"),
            "preprocessing": self.preprocessing.model_dump(mode="json"),
        }

    @property
    def total_name(self) -> str:
        """The key of the total loss among the outputs' statistics."""
        name = "combined"
        while any(output.name == name for output in self.output_features):
            name += "_"
        return name

    def output_order(self) -> list[str]:
        """The outputs' names, each after those it depends on."""
        graph = {output.name: output.dependencies for output in self.output_features}
        return list(graphlib.TopologicalSorter(graph).static_order())

    def components(self) -> Iterator[Component]:
        """A model type with sections of its own has encoders and decoders that are no components."""
        yield lookup("model_type", self.model_type)
        if self.combiner:
            yield lookup("combiner", self.combiner["type"])
        for each in self.input_features:
            yield lookup("feature_type", each.type)
            yield from filter(None, [find("encoder", each.encoder["type"], each.type)])
        for output in self.output_features:
            yield lookup("feature_type", output.type)
            yield from filter(None, [find("decoder", output.decoder["type"], output.type)])
            yield lookup("loss", output.loss["type"], output.type)
            yield from (lookup("metric", metric["type"], output.type) for metric in output.metrics)


def resolve(config: ConfigLike | Config) -> Config:
    if isinstance(config, Config):
        return config
    if isinstance(config, str | os.PathLike):
        raw = read_config(config)
        try:
            return _resolve(raw)
        except ConfigError as error:
            raise ConfigError("\n".join(f"{config}: {line}" for line in str(error).split("\n"))) from None
    return _resolve(mapping(config, ""))


def _resolve(raw: dict[str, Any]) -> Config:
    name = raw.get("model_type")
    model_type = lookup("model_type", DEFAULT_MODEL_TYPE if name is None else name, path="model_type")
    options = resolve_options(model_type, {key: raw[key] for key in raw if key not in KEYS}, "", KEYS)
    _check_backend(raw.get("backend"))
    if "ludwig_version" in raw:
        note_machinery("ludwig_version")
    if raw.get("combiner") and not model_type.cls.has_combiner:
        raise ConfigError(f"combiner: the {model_type} has no combiner. Remove the section.")
    if (own := getattr(model_type.cls, "_sections", None)) is None:
        config = _resolve_sections(raw, model_type, options)
    else:
        config = own.resolve(raw, options)
        _check_names(config)
    _check_training(config)
    _resolve_validation(config)
    check_search(raw)
    return config.with_preset(raw.get("preset"))


def _resolve_sections(raw: dict[str, Any], model_type: Component, options: dict[str, Any]) -> Config:
    combiner, defaults = None, model_type.cls.defaults
    if model_type.cls.has_combiner:
        section = overlay({"type": DEFAULT_COMBINER}, typed(raw.get("combiner"), "combiner"))
        combiner = resolve_component("combiner", section, "combiner")
        defaults = getattr(lookup("combiner", combiner["type"]).cls, "defaults", defaults)
    resolver = FeatureResolver(defaults.get("features", {}), check_defaults(raw.get("defaults")))
    trainer = without_machinery(mapping(raw.get("trainer"), "trainer"), "trainer")
    input_entries, output_entries = _entries(raw, "input_features"), _entries(raw, "output_features")
    outputs = [resolver.output(*each) for each in output_entries]
    needs = Needs(input_entries, outputs, combiner)
    config = Config(
        model_type.name,
        options,
        [resolver.input(given, path, needs.asked(given)) for given, path in input_entries],
        outputs,
        combiner,
        resolve_trainer(trainer, defaults.get("trainer", {})),
        resolve_preprocessing(
            without_machinery(mapping(raw.get("preprocessing"), "preprocessing"), "preprocessing")
        ),
    )
    _check_names(config)
    _resolve_ties(config, raw["input_features"])
    _check_dependencies(config)
    needs.check(config.input_features, output_entries)
    return config


def _entries(raw: Mapping[str, Any], key: str) -> list[tuple[Any, str]]:
    entries = raw.get(key)
    if not isinstance(entries, list | tuple) or not entries:
        raise ConfigError(f"{key}: list at least one column, as in [{{name: age, type: number}}].")
    return [(entry, f"{key}[{index}]") for index, entry in enumerate(entries)]


def _check_backend(given: Any) -> None:
    if backend := typed(given, "backend"):
        check_keys(backend, BACKEND_KEYS, "backend")
        if backend.get("type", "local") != "local":
            raise ConfigError(
                f"backend.type: {quote(backend['type'])} is not supported. Use local, or remove it."
            )
        note_machinery("backend")


def _reads_ahead(output: OutputConfig) -> bool:
    """Whether an output is its column's later rows, which the row's own cell doesn't give away."""
    ask = getattr(lookup("feature_type", output.type).cls, "reads_ahead", None)
    return bool(ask and ask(output.preprocessing))


def _check_names(config: Config) -> None:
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


def _resolve_ties(config: Config, entries: Sequence[Mapping[str, Any]]) -> None:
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


def _check_dependencies(config: Config) -> None:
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


def _check_training(config: Config) -> None:
    outputs, preprocessing = config.output_features, config.preprocessing
    if not any(output.loss["weight"] for output in outputs):
        raise ConfigError("output_features: every loss.weight is 0, so nothing would be learned. Raise one.")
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


def _measures(output: OutputConfig, metric: str) -> bool:
    """A plugin's loss is reported under its own name too."""
    if metric == output.loss["type"] and not lookup("loss", metric, output.type).built_in:
        return True
    return any(each["type"] == metric for each in output.metrics)


def _resolve_validation(config: Config) -> None:
    """Settle which value picks the best epoch: by default, the total loss."""
    trainer, outputs = config.trainer, {output.name: output for output in config.output_features}
    metric = trainer.validation_metric = trainer.validation_metric or "loss"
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
