"""A config with other values at some of its dotted paths."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any

from colonnade.config.config import Config
from colonnade.config.features import InputConfig, OutputConfig
from colonnade.config.resolve import FEATURE_LISTS, resolve_model
from colonnade.config.validation import join
from colonnade.errors import ConfigError, quote, suggest

WHOLE = "."  # The path whose values are laid over the whole config.
FEATURE_KEYS = InputConfig.model_fields.keys() | OutputConfig.model_fields.keys()

Keys = tuple[str | int, ...]


@dataclass(frozen=True)
class Variant:
    """One trial's config, as it would be written and as it is resolved."""

    raw: dict[str, Any]
    config: Config
    values: dict[str, Any]  # By path, without those that the chosen types don't have.


def locate(name: str, base: Config, path: str) -> Keys:
    """Return the keys that lead to a searched parameter in the config, from its dotted name.

    A feature's name may hold dots, so the longest one that a feature's key follows is meant.
    """
    if name == WHOLE:
        return ()
    starts = [
        (prefix, (section, index))
        for section in FEATURE_LISTS
        for index, feature in enumerate(getattr(base, section))
        for prefix in (f"{feature.name}.", f"{section}.{feature.name}.")
        if name.startswith(prefix)
    ]
    for prefix, keys in sorted(starts, key=lambda start: -len(start[0])):
        if (rest := name.removeprefix(prefix).split("."))[0] in FEATURE_KEYS:
            return (*keys, *rest)
    sections = [
        key for key in base.to_dict() | dict.fromkeys(["defaults", "preset"]) if key not in FEATURE_LISTS
    ]
    if (first := name.partition(".")[0]) in sections:
        return tuple(name.split("."))
    if starts:
        prefix, (section, _) = starts[0]
        part = "encoder" if section == "input_features" else "decoder"
        example = f"{prefix}{part}.{name.removeprefix(prefix)}"
        raise ConfigError(f"{path}: name the part of the feature too, as in {quote(example)}.")
    features = [each.name for each in (*base.input_features, *base.output_features)]
    raise ConfigError(
        f"{path}: no section or feature is named {quote(first)}. {suggest(first, [*sections, *features])}"
    )


def vary(raw: Mapping[str, Any], places: Mapping[str, Keys], values: Mapping[str, Any]) -> Variant:
    """Return the config with each of the values set at its place.

    Where a type is searched, the keys beside it apply only to the types that have them.
    """
    varied, kept = _merged({}, raw), dict(values)
    for name in sorted(values, key=lambda name: len(places[name])):
        if places[name]:
            varied = with_value(varied, places[name], values[name])
        elif isinstance(values[name], Mapping):
            varied = _merged(varied, values[name])
        else:
            raise ConfigError(f"Each value should be a part of a config, but one is {quote(values[name])}.")
    while True:
        try:
            with silenced():
                return Variant(varied, resolve_model(varied), kept)
        except ConfigError as error:
            unknown = [keys for keys in _conditional(varied, places, values) if _names(str(error), keys)]
            if not unknown:
                raise
        for keys in unknown:
            del at(varied, keys[:-1])[keys[-1]]
        kept = {
            name: value
            for name, value in kept.items()
            if not any(places[name][: len(keys)] == keys for keys in unknown)
        }


def _conditional(raw: Any, places: Mapping[str, Keys], values: Mapping[str, Any]) -> Iterator[Keys]:
    """The keys that may belong to another type than this variant's."""
    found: set[Keys] = set()
    for name, value in values.items():
        keys = places[name]
        if keys[-1:] == ("type",) and isinstance(section := at(raw, keys[:-1]), dict):
            found |= {(*keys[:-1], key) for key in section}
        elif isinstance(value, dict | str):
            inside = (own for own in places.values() if len(own) > len(keys) and own[: len(keys)] == keys)
            found |= {own for own in inside if own[-1] in (at(raw, own[:-1]) or ())}
    yield from found


def at(value: Any, keys: Keys) -> Any:
    """Return what lies at these keys in nested dicts and lists, or None if nothing does."""
    for key in keys:
        listed = isinstance(value, list) and str(key).isdecimal() and int(key) < len(value)
        value = value[int(key)] if listed else value.get(key) if isinstance(value, dict) else None
    return value


def _names(message: str, keys: Keys) -> bool:
    return f"\n{reduce(join, keys, '')}: unknown key" in f"\n{message}"


def with_value(section: Any, keys: Keys, value: Any) -> Any:
    """Return a copy of the section, with the value at those keys."""
    if not keys:
        return _merged(None, value)
    key, rest = keys[0], keys[1:]
    if isinstance(section, list | tuple):
        if not str(key).isdecimal() or int(key) >= len(section):
            raise ConfigError(f"{quote(key)} is no position in a list of {len(section)}, counted from 0.")
        return [
            with_value(own, rest, value) if place == int(key) else own for place, own in enumerate(section)
        ]
    section = {"type": section} if isinstance(section, str) else section
    section = dict(section) if isinstance(section, Mapping) else {}
    return section | {key: with_value(section.get(key), rest, value)}


def _merged(under: Any, over: Any) -> Any:
    """A copy. A section that names another `type` drops the options meant for the earlier one."""
    if isinstance(over, list | tuple):
        return [_merged(None, each) for each in over]
    if not isinstance(over, Mapping):
        return over
    under = {"type": under} if isinstance(under, str) else under if isinstance(under, dict) else {}
    if "type" in under and over.get("type", under["type"]) != under["type"]:
        under = {}
    return under | {key: _merged(under.get(key), value) for key, value in over.items()}


@contextmanager
def silenced() -> Iterator[None]:
    """Drop this thread's log messages, so that a config's warnings aren't repeated for each variant."""
    logger, thread = logging.getLogger("colonnade"), threading.get_ident()

    def from_another_thread(record: logging.LogRecord) -> bool:
        return threading.get_ident() != thread

    logger.addFilter(from_another_thread)
    try:
        yield
    finally:
        logger.removeFilter(from_another_thread)
