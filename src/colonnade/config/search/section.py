"""The `hyperopt` section, checked against the config that it varies."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice, product
from typing import Any

from colonnade.config.config import Config
from colonnade.config.ludwig.spellings import upgraded
from colonnade.config.resolve import resolve_model
from colonnade.config.search.executors import Executor, Pruning, Sampling, resolve_executor
from colonnade.config.search.objective import Objective, resolve_objective, scored_rows, without_loss
from colonnade.config.search.spaces import Choices, Space, resolve_space
from colonnade.config.search.variants import Keys, Variant, locate, silenced, vary
from colonnade.config.validation import check_keys, join, mapping
from colonnade.errors import ConfigError, quote

logger = logging.getLogger("colonnade")

KEYS = ("parameters", "goal", "metric", "output_feature", "split", "search_alg", "executor")
PARAMETERS = "hyperopt.parameters"
MAX_SETTINGS = 64  # Of the searched types, under which a value is tried before it is refused.


@dataclass(frozen=True)
class Search:
    """A checked `hyperopt` section, with the config that it varies."""

    raw: dict[str, Any]  # The config as written, without the section.
    base: Config
    objective: Objective
    executor: Executor
    sampling: Sampling
    pruning: Pruning
    parameters: dict[str, Any] = field(default_factory=dict)  # As written.
    spaces: dict[str, Space] = field(default_factory=dict)
    places: dict[str, Keys] = field(default_factory=dict)

    def over(self, parameters: Mapping[Any, Any]) -> "Search":
        """Return this search with these parameters, which are written as in `hyperopt.parameters`."""
        given = {str(name): own for name, own in parameters.items()}
        places = {name: locate(name, self.base, join(PARAMETERS, name)) for name in given}
        for name in (name for name in given if list(places.values()).count(places[name]) > 1):
            raise ConfigError(f"{join(PARAMETERS, name)}: another parameter names the same key. Keep one.")
        spaces = {name: resolve_space(own, join(PARAMETERS, name)) for name, own in given.items()}
        return replace(self, parameters=given, spaces=spaces, places=places)

    def variant(self, values: Mapping[str, Any]) -> Variant:
        """Return the config with these values of the parameters. An invalid one raises a `ConfigError`."""
        variant = vary(self.raw, self.places, values)
        if scored_rows(variant.config) != scored_rows(self.base):
            raise ConfigError("It changes the rows or truths that trials are compared on. Give it one value.")
        return variant

    def compares(self, config: Config) -> bool:
        """Return whether the objective means the same under this config as under the base config."""
        objective = self.objective
        own, base = (objective.yardstick(objective.measured_by(each)) for each in (config, self.base))
        return own == base


def resolve_search(whole: Mapping[str, Any]) -> Search:
    """Check a whole config's `hyperopt` section, and return the search.

    Every choice and both ends of every range are tried in the config, so that a value that can't be used is
    refused before any trial runs.
    """
    with silenced():
        whole = upgraded(whole)
    section = mapping(whole.get("hyperopt"), "hyperopt")
    check_keys(section, KEYS, "hyperopt")
    raw = {key: value for key, value in whole.items() if key != "hyperopt"}
    with silenced():
        base = resolve_model(raw)
    search = Search(raw, base, resolve_objective(section, base), *resolve_executor(section))
    search = search.over(mapping(section.get("parameters"), PARAMETERS))
    chosen = section.get("metric") is not None or section.get("goal") is not None
    for name, space in search.spaces.items():
        path = join(PARAMETERS, name)
        configs = [_tried(search, name, value) for value in space.probes()]
        if len(configs) > 1 and all(each == configs[0] for each in configs):
            logger.warning(f"{path}: all its values give the same model, so searching it has no effect.")
        while not all(map(search.compares, configs)):
            search, chosen = (
                replace(search, objective=without_loss(search.objective, base, path, chosen)),
                True,
            )
    return search


def _tried(search: Search, name: str, value: Any) -> Config:
    """Return a valid config that has this value, under any values of the other parameters, or raise."""
    problem = None
    for others in _settings(search, name):
        try:
            variant = search.variant(others | {name: value})
        except ConfigError as error:
            problem = problem or str(error)
            continue
        if name in variant.values:
            return variant.config
    reason = problem or "None of the searched types has this key."
    raise ConfigError(f"{join(PARAMETERS, name)}: the value {quote(value)} can't be used. {reason}")


def _settings(search: Search, name: str) -> Iterator[dict[str, Any]]:
    others = {other: space for other, space in search.spaces.items() if other != name}
    shaping = {
        other: space.probes()
        for other, space in others.items()
        if isinstance(space, Choices) and any(isinstance(each, str | dict) for each in space.probes())
    }
    yield {}
    for other, values in shaping.items():
        yield from ({other: value} for value in values)
    for chosen in islice(product(*shaping.values()), MAX_SETTINGS):
        for end in (0, 1):
            rest = {other: space.probes()[:2][-end] for other, space in others.items()}
            yield rest | dict(zip(shaping, chosen, strict=True))
