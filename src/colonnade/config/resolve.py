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
from colonnade.config.ludwig.stand_ins import in_our_terms, workers_of
from colonnade.config.preprocessing import resolve_preprocessing
from colonnade.config.protocols import own_sections
from colonnade.config.rules import (
    check_dependencies,
    check_entities,
    check_filling,
    check_names,
    check_roles,
    check_training,
    resolve_ties,
    resolve_validation,
)
from colonnade.config.steps import Needs
from colonnade.config.trainer import resolve_trainer
from colonnade.config.validation import mapping, overlay, typed
from colonnade.errors import ConfigError, quote
from colonnade.registry import Component, lookup

DEFAULT_MODEL_TYPE = "ecd"
DEFAULT_COMBINER = "ensemble"
FEATURE_LISTS = ("input_features", "output_features")
Entries = list[tuple[Any, str]]  # Features as they were written, each with its path in the config.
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


def resolve_model(raw: dict[str, Any]) -> Config:
    """Check a config's sections and fill in their defaults. Its `hyperopt` section is passed over."""
    raw = in_our_terms(raw)
    name = raw.get("model_type")
    if name is None and "base_model" in raw:
        raise ConfigError("base_model is a key of LLMs. Add model_type: llm.")
    model_type = lookup("model_type", DEFAULT_MODEL_TYPE if name is None else name, path="model_type")
    options = resolve_options(model_type, {key: raw[key] for key in raw if key not in KEYS}, "", KEYS)
    workers = workers_of(raw.get("backend"))
    if "ludwig_version" in raw:
        note_machinery("ludwig_version")
    if raw.get("combiner") and not model_type.cls.has_combiner:
        raise ConfigError(f"combiner: the {model_type} has no combiner. Remove the section.")
    if (own := own_sections(model_type.name)) is None:
        entries = {key: _active(raw, key) for key in FEATURE_LISTS}
        raw |= {key: [entry for entry, _ in own] for key, own in entries.items()}
        config = _resolve_sections(
            raw, entries["input_features"], entries["output_features"], model_type, options
        )
    else:
        raw |= {key: [entry for entry, _ in _active(raw, key)] for key in FEATURE_LISTS if raw.get(key)}
        config = own.resolve(raw, options)
        check_names(config)
    check_training(config)
    check_roles(config)
    resolve_validation(config)
    config = replace(config.with_preset(raw.get("preset")), learners=resolve_learners(raw, config))
    has_own_recipe = config.blends and config.combiner and config.combiner["type"] == DEFAULT_COMBINER
    if has_own_recipe and "early_stop" not in (raw.get("trainer") or {}):
        config.trainer.early_stop = "auto"
    return replace(config, workers=workers)


def _resolve_sections(
    raw: dict[str, Any],
    input_entries: Entries,
    output_entries: Entries,
    model_type: Component,
    options: dict[str, Any],
) -> Config:
    combiner, defaults = None, model_type.cls.defaults
    if model_type.cls.has_combiner:
        section = overlay({"type": DEFAULT_COMBINER}, typed(raw.get("combiner"), "combiner"))
        combiner = resolve_component("combiner", section, "combiner")
        defaults = getattr(lookup("combiner", combiner["type"]).cls, "defaults", defaults)
    resolver = FeatureResolver(defaults.get("features", {}), check_defaults(raw.get("defaults")))
    trainer = without_machinery(mapping(raw.get("trainer"), "trainer"), "trainer")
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
    check_entities(config)
    check_filling(config)
    needs.check(config.input_features, output_entries)
    return config


def _active(raw: Mapping[str, Any], key: str) -> Entries:
    """Return the features under a key, without those that say `active: false`."""
    given, entries = raw.get(key), []
    for index, entry in enumerate(given if isinstance(given, list) else ()):
        active = entry.pop("active", True) if isinstance(entry, dict) else True
        if not isinstance(active, bool):
            raise ConfigError(f"{key}[{index}].active: should be true or false, but is {quote(active)}.")
        entries += [(entry, f"{key}[{index}]")] if active else []
    if not entries:
        raise ConfigError(f"{key}: list at least one column, as in [{{name: age, type: number}}].")
    return entries
