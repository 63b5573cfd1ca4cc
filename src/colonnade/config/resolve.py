"""A whole config, checked and with every default filled in, before any data is read."""

import graphlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from colonnade.config.components import note_machinery, resolve_component, resolve_options, without_machinery
from colonnade.config.features import (
    FeatureResolver,
    InputConfig,
    OutputConfig,
    check_defaults,
)
from colonnade.config.files import read_config
from colonnade.config.preprocessing import Preprocessing, resolve_preprocessing
from colonnade.config.rules import (
    check_dependencies,
    check_names,
    check_training,
    resolve_ties,
    resolve_validation,
)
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
    if name is None and "base_model" in raw:
        raise ConfigError("base_model is a key of LLMs. Add model_type: llm.")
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
        check_names(config)
    check_training(config)
    resolve_validation(config)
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
    check_names(config)
    resolve_ties(config, raw["input_features"])
    check_dependencies(config)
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
