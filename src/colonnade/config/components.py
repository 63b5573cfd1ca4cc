"""Sections that name a registered component."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from colonnade.config.ludwig import without_ludwig_defaults
from colonnade.config.validation import check_keys, join, validated
from colonnade.registry import Component, Kind, lookup

logger = logging.getLogger("colonnade")

# Keys that only steer Ludwig's own machinery. They change no result here, so they get a notice.
MACHINERY = {
    "cache_encoder_embeddings",
    "compile",
    "computed_fill_value",
    "embeddings_on_cpu",
    "enable_gradient_checkpointing",
    "enable_profiling",
    "evaluate_training_set",
    "in_memory",
    "learning_rate_scaling",
    "num_processes",
    "proc_column",
    "profiler",
}


def note_machinery(path: str) -> None:
    """Warn that the key at `path` only steers Ludwig's own machinery, and has no effect."""
    logger.warning(f"{path} only steers Ludwig's own machinery, and has no effect here.")


def without_machinery(section: Mapping[str, Any], path: str, own: Iterable[str] = ()) -> dict[str, Any]:
    """Return the section without the `MACHINERY` keys, warning of each. Those that are its `own` stay."""
    ignored = (section.keys() & MACHINERY) - set(own)
    for key in sorted(ignored):
        note_machinery(join(path, key))
    return {key: value for key, value in section.items() if key not in ignored}


def resolve_options(
    component: Component, section: Mapping[str, Any], path: str, beside: Iterable[str] = ()
) -> dict[str, Any]:
    """Check a component's options, and return them with every default filled in.

    `path` is the section's place in the config, for messages. `beside` are the other keys of the section,
    which the caller checks, and which may be suggested for a typo.
    """
    options = without_machinery(section, path, component.schema.model_fields)
    if component.built_in:
        owners = [f"{each} {component.name}" for each in (component.kind, *component.feature_types)]
        options = without_ludwig_defaults(options, component.schema, path, component.kind, *owners)
    return validated(component.schema, options, path, beside).model_dump(mode="json")


def resolve_component(
    kind: Kind,
    section: Mapping[str, Any],
    path: str,
    feature_type: str | None = None,
    beside: Iterable[str] = (),
) -> dict[str, Any]:
    """Look up the component that a section's `type` names, and return the section with its defaults.

    `path` and `beside` are as for `resolve_options`.
    """
    options = dict(section)
    if "type" not in options:  # With no default to fall back on, one of the keys is likely a typo of it.
        check_keys(options, ["type"], path)
    component = lookup(kind, options.pop("type", None), feature_type, f"{path}.type")
    return {"type": component.name, **resolve_options(component, options, path, ["type", *beside])}
