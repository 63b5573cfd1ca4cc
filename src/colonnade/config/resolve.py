"""A whole config, checked and with every default filled in, before any data is read."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from colonnade.config.components import note_machinery, resolve_component, resolve_options, without_machinery
from colonnade.config.config import Config
from colonnade.config.features import (
    FeatureResolver,
    check_defaults,
)
from colonnade.config.learners import resolve_learners
from colonnade.config.preprocessing import resolve_preprocessing
from colonnade.config.protocols import own_sections
from colonnade.config.rules import (
    check_dependencies,
    check_names,
    check_roles,
    check_training,
    resolve_ties,
    resolve_validation,
)
from colonnade.config.steps import Needs
from colonnade.config.trainer import resolve_trainer
from colonnade.config.validation import check_keys, mapping, overlay, typed
from colonnade.errors import ConfigError, quote
from colonnade.registry import Component, lookup

DEFAULT_MODEL_TYPE = "ecd"
DEFAULT_COMBINER = "ensemble"
KEYS = (
    "model_type",
    "preset",
    "learners",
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


def resolve_model(raw: dict[str, Any]) -> Config:
    """Check a config's sections and fill in their defaults. Its `hyperopt` section is passed over."""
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
    if (own := own_sections(model_type.name)) is None:
        config = _resolve_sections(raw, model_type, options)
    else:
        config = own.resolve(raw, options)
        check_names(config)
    check_training(config)
    check_roles(config)
    resolve_validation(config)
    config = replace(config.with_preset(raw.get("preset")), learners=resolve_learners(raw, config))
    has_own_recipe = config.blends and config.combiner and config.combiner["type"] == DEFAULT_COMBINER
    if has_own_recipe and "early_stop" not in (raw.get("trainer") or {}):
        config.trainer.early_stop = "auto"
    return config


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
