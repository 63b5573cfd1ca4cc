"""The `learners` key: what a model is a blend of, and when it is one by default."""

from collections.abc import Mapping
from typing import Any

from colonnade.config.components import resolve_component
from colonnade.config.config import NETWORK, Config
from colonnade.config.validation import mapping, typed
from colonnade.errors import ConfigError, quote

DEFAULT_LEARNERS = (NETWORK, "trees", "linear")
INPUT_TYPES = ("number", "binary", "category", "date", "text", "set", "bag", "vector")
OUTPUT_TYPES = ("number", "binary", "category", "set", "vector")
DEVIANCES = ("poisson", "tweedie", "gamma")
LOG_LOSSES = ("binary_weighted_cross_entropy", "sigmoid_cross_entropy", "softmax_cross_entropy")
LOSSES = ("mean_squared_error", "mean_absolute_error", "huber", "quantile", *DEVIANCES, *LOG_LOSSES)
MONOTONIC_LEARNERS = ("trees", "linear")
MONOTONIC_LOSSES = ("mean_squared_error", "huber", *DEVIANCES, "binary_weighted_cross_entropy")
NETWORK_KEYS = ("encoder", "decoder", "tied", "dependencies")  # Of a feature, or of a type's `defaults`.


def resolve_learners(raw: Mapping[str, Any], config: Config) -> list[dict[str, Any]]:
    """Return the config's learners, each as a section with its `type` and the options that were given."""
    given, obstacle = raw.get("learners"), blend_obstacle(config)
    if given is None:
        given = [NETWORK] if obstacle or _describes_a_network(raw) else DEFAULT_LEARNERS
    given = [given] if isinstance(given, str) else given
    if not isinstance(given, list | tuple) or not given:
        raise ConfigError(f"learners: list at least one, as in [{', '.join(DEFAULT_LEARNERS)}].")
    learners: list[dict[str, Any]] = []
    for index, entry in enumerate(given):
        section = typed(entry, path := f"learners[{index}]")
        if section != {"type": NETWORK}:
            if section.get("type") == NETWORK:
                raise ConfigError(f"{path}: the network's options are the keys `combiner` and `trainer`.")
            resolved = resolve_component("learner", section, path)
            section = {key: resolved[key] for key in section if key in resolved}
        if any(each["type"] == section["type"] for each in learners):
            raise ConfigError(f"{path}: {quote(section['type'])} is listed twice. Remove one.")
        learners.append(section)
    if obstacle and learners != [{"type": NETWORK}]:
        raise ConfigError(
            f"learners: only the network can learn this model, since {obstacle}. Remove the key, "
            "and any model_type: gbm."
        )
    learners = _obeying(learners, config, obstacle)
    if config.trainer.compression and {"type": NETWORK} not in learners:
        raise ConfigError("trainer.compression is for the network, and this model has none. Remove the key.")
    return learners


def _obeying(learners: list[dict[str, Any]], config: Config, obstacle: str | None) -> list[dict[str, Any]]:
    """Return the learners that can keep an answer rising or falling, if an input asks for that."""
    declared = [each for each in config.input_features if each.monotonic]
    kept = [each for each in learners if not declared or each["type"] in MONOTONIC_LEARNERS]
    if not kept:
        fix = f"They can't learn this model, since {obstacle}." if obstacle else "Name one in learners."
        raise ConfigError(
            f"The input {quote(declared[0].name)} is declared {declared[0].monotonic}, which only the "
            f"learners {' and '.join(MONOTONIC_LEARNERS)} obey. {fix}"
        )
    return kept


def _describes_a_network(raw: Mapping[str, Any]) -> bool:
    sections = [
        *raw["input_features"],
        *raw["output_features"],
        *mapping(raw.get("defaults"), "defaults").values(),
    ]
    is_compressed = mapping(raw.get("trainer"), "trainer").get("compression") not in (None, "none")
    return (
        is_compressed
        or bool(raw.get("combiner"))
        or any((own or {}).get(key) for own in sections for key in NETWORK_KEYS)
    )


def blend_obstacle(config: Config) -> str | None:
    """Return why the model can't be a blend, or None if it can."""
    if config.model_type != "ecd":
        return f"its model_type is {quote(config.model_type)}"
    for each in config.input_features:
        if each.type not in INPUT_TYPES:
            return f"the input {quote(each.name)} is of the type {each.type}"
        if each.preprocessing.get("tokenizer") == "hf_tokenizer":
            return f"the input {quote(each.name)} has a pretrained tokenizer"
    for output in config.output_features:
        if output.type not in OUTPUT_TYPES:
            return f"the output {quote(output.name)} is of the type {output.type}"
        if output.loss["type"] not in LOSSES:
            return f"the output {quote(output.name)} has the loss {quote(output.loss['type'])}"
    return None
