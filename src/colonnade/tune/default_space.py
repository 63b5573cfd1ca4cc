"""The space that is searched when the config names none: around the values that it would train with."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from colonnade.config.config import Config
from colonnade.config.search.section import Search
from colonnade.config.search.variants import at
from colonnade.errors import ConfigError

# A key is left alone if the config sets it, or one of these that overrules it.
OVERRULED_BY = {
    "trainer.learning_rate": "trainer.optimizer.lr",
    "trainer.epochs": "trainer.train_steps",
    "combiner.num_fc_layers": "combiner.fc_layers",
    "combiner.output_size": "combiner.fc_layers",
}


def _among(values: Iterable[Any]) -> dict[str, Any]:
    return {"space": "choice", "categories": sorted(set(values))}


def _around(name: str, value: Any, config: Config) -> dict[str, Any]:
    if name == "trainer.learning_rate":
        return {"space": "loguniform", "lower": value / 8, "upper": value * 3}
    if name == "trainer.epochs":
        return {"space": "lograndint", "lower": max(value // 2, 1), "upper": 2 * value + 1}
    if name == "trainer.optimizer.weight_decay":
        if value:
            return {"space": "loguniform", "lower": value / 5, "upper": value * 20}
        return _among([value, 1e-4, 1e-3, 1e-2])
    if name == "trainer.batch_size":
        largest = config.trainer.max_batch_size or 2 * value
        return _among([max(value // 2, 1), value, min(2 * value, largest)])
    if name == "combiner.dropout":
        return {"space": "uniform", "lower": 0.0, "upper": max(value, 0.3)}
    if name == "combiner.num_fc_layers":
        return {"space": "randint", "lower": min(value, 1), "upper": max(value, 2) + 2}
    if name == "combiner.num_members":
        return _among([value, 2 * value])
    return _among([max(value // 2, 1), value, 2 * value])


def with_default_space(search: Search, settled: Config) -> tuple[Search, dict[str, Any]]:
    """Return the search over the default space, and the draws of its first trial.

    That trial is the config as it was given. `settled` is that config with its automatic values filled in.
    """
    trainer = ("learning_rate", "optimizer.weight_decay", "epochs", "batch_size")
    combiner = ("num_fc_layers", "output_size", "dropout", "num_members")
    names = [*(f"trainer.{key}" for key in trainer), *(f"combiner.{key}" for key in combiner)]
    parameters, draws, values = {}, {}, settled.to_dict()
    for name in names if at(values, ("trainer", "type")) != "none" else ():  # An LLM may be only prompted.
        value = at(values, tuple(name.split(".")))
        given = (at(search.raw, tuple(each.split("."))) for each in (name, OVERRULED_BY.get(name, name)))
        if type(value) in (int, float) and all(each in (None, "auto") for each in given):
            parameters[name] = space = _around(name, value, settled)
            draws[name] = json.dumps(value) if space["space"] == "choice" else value
    if not parameters:
        raise ConfigError(
            "hyperopt.parameters: every key of the default space is set by the config, or means nothing to "
            "this model. List the keys to search here."
        )
    if (
        settled.blends and "learners" not in search.raw
    ):  # Or a trial's `combiner` would ask for the network alone.
        search = replace(search, raw=search.raw | {"learners": values["learners"]})
    return search.over(parameters), draws
