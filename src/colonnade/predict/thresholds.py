"""Thresholds that a user gives after training, in place of those that a model was saved with."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real

from colonnade.config.config import Config
from colonnade.errors import ConfigError, quote, suggest
from colonnade.features.layout import Layout
from colonnade.metrics.thresholds import check_costs

Threshold = float | Mapping[str, float] | None


def overruled(config: Config, layout: Layout, given: float | Mapping[str, float]) -> tuple[Config, Layout]:
    """Return copies of a model's config and fitted features, whose binary outputs have these thresholds."""
    by_name = _by_name([each.name for each in layout.outputs if each.family == "binary"], given)
    specs = [
        each.model_copy(update={"threshold": by_name[each.name]}) if each.name in by_name else each
        for each in config.output_features
    ]
    layout = copy.copy(layout)
    layout.outputs = list(map(copy.copy, layout.outputs))
    for feature in layout.outputs:
        if feature.name in by_name:
            feature.spec = feature.output.model_copy(update={"threshold": by_name[feature.name]})
    return replace(config, output_features=specs), layout


def check_costs_for(layout: Layout, costs: Mapping[str, float]) -> None:
    """Refuse costs that are malformed, or that this model has no threshold to pick by."""
    check_costs(costs)
    if not any(each.type == "binary" for each in layout.outputs):
        raise ConfigError("costs pick the threshold of a binary output, and this model has none.")


def _by_name(binary: list[str], given: float | Mapping[str, float]) -> dict[str, float]:
    if not binary:
        raise ConfigError("threshold: this model has no binary output. Leave the threshold out.")
    if not isinstance(given, Mapping) and len(binary) > 1:
        raise ConfigError(
            f"threshold: this model has the binary outputs {', '.join(map(quote, binary))}. Say which it is "
            "for, as --threshold NAME=0.3, or in Python with a dict."
        )
    named = dict(given) if isinstance(given, Mapping) else {binary[0]: given}
    for name, value in named.items():
        if name not in binary:
            raise ConfigError(f"threshold: no binary output is named {quote(name)}. {suggest(name, binary)}")
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
            raise ConfigError(f"threshold: {quote(value)} isn't a probability. Give one from 0 to 1, as 0.3.")
    return {name: float(value) for name, value in named.items()}
