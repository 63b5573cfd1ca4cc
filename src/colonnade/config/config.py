"""A config once it is checked, with every default filled in."""

import graphlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from colonnade.config.features import (
    InputConfig,
    OutputConfig,
)
from colonnade.config.preprocessing import Preprocessing
from colonnade.config.trainer import TrainerConfig
from colonnade.errors import ConfigError, quote, suggest
from colonnade.registry import Component, find, lookup

DEFAULT_PRESET = "balanced"
NETWORK = "network"  # The learner that the keys `combiner` and `trainer` describe.

SELDOM_SET = ("monotonic", "augmentation")  # Keys of an input that are written only where they are set.

# Multiples of the members and of the steps, where they are "auto".
PRESETS = {"fast": 0.5, DEFAULT_PRESET: 1, "best": 2}


@dataclass(frozen=True)
class Config:
    """A model's checked config, with every default filled in. `colonnade.config.load.resolve` makes one."""

    model_type: str
    model_options: dict[str, Any]  # The model type's own top-level keys.
    input_features: list[InputConfig]
    output_features: list[OutputConfig]
    combiner: dict[str, Any] | None  # None for a model type that has none.
    trainer: TrainerConfig
    preprocessing: Preprocessing
    preset: str = DEFAULT_PRESET
    learners: list[dict[str, Any]] = field(default_factory=lambda: [{"type": NETWORK}])
    # What a `backend` section asks for. It says how to run and not what to learn, so it isn't saved.
    workers: int | None = field(default=None, compare=False)

    @property
    def has_network(self) -> bool:
        """Whether the network is among the learners."""
        return {"type": NETWORK} in self.learners

    @property
    def blends(self) -> bool:
        """Whether there is any other learner."""
        return self.learners != [{"type": NETWORK}]

    def with_preset(self, name: Any) -> "Config":
        """Return this config with the named preset. None keeps the preset that it has."""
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
        """Return plain values that resolve to this config again."""
        return {
            "model_type": self.model_type,
            **({"preset": self.preset} if self.combiner else {}),
            **({"learners": self._listed_learners()} if self.combiner else {}),
            **self.model_options,
            "input_features": [
                each.model_dump(mode="json", exclude={key for key in SELDOM_SET if not getattr(each, key)})
                for each in self.input_features
            ],
            "output_features": [each.model_dump(mode="json") for each in self.output_features],
            **({"combiner": dict(self.combiner)} if self.combiner else {}),
            "trainer": self.trainer.model_dump(mode="json"),
            "preprocessing": self.preprocessing.model_dump(mode="json"),
        }

    def _listed_learners(self) -> list[Any]:
        return [dict(each) if len(each) > 1 else each["type"] for each in self.learners]

    @classmethod
    def of_dict(cls, saved: Mapping[str, Any]) -> "Config":
        """Undo `to_dict` for a model type with no keys of its own. No component is looked up or imported."""
        return cls(
            saved["model_type"],
            {},
            [InputConfig.model_validate(each) for each in saved["input_features"]],
            [OutputConfig.model_validate(each) for each in saved["output_features"]],
            saved["combiner"],
            TrainerConfig.model_validate(saved["trainer"]),
            Preprocessing.model_validate(saved["preprocessing"]),
            saved["preset"],
            [{"type": each} if isinstance(each, str) else each for each in saved["learners"]],
        )

    @property
    def columns(self) -> list[str]:
        """The table's columns that the inputs and the outputs read."""
        return [each.column for each in (*self.input_features, *self.output_features)]

    @property
    def total_name(self) -> str:
        """The key of the total loss among the outputs' statistics."""
        return total_name([output.name for output in self.output_features])

    def plugins(self) -> list[dict[str, str]]:
        """Return the kind, the name and the module of each component that is not built in."""
        found = {
            (each.kind, each.name): each.cls.__module__ for each in self.components() if not each.built_in
        }
        return [{"kind": kind, "name": name, "module": module} for (kind, name), module in found.items()]

    def output_order(self) -> list[str]:
        """Return the outputs' names, each after those it depends on."""
        graph = {output.name: output.dependencies for output in self.output_features}
        return list(graphlib.TopologicalSorter(graph).static_order())

    def components(self) -> Iterator[Component]:
        """Yield every registered component that the config names.

        A model type with sections of its own has encoders and decoders that are not registered.
        """
        yield lookup("model_type", self.model_type)
        if self.combiner:
            yield lookup("combiner", self.combiner["type"])
        yield from (lookup("learner", each["type"]) for each in self.learners if each["type"] != NETWORK)
        for each in self.input_features:
            yield lookup("feature_type", each.type)
            yield from filter(None, [find("encoder", each.encoder["type"], each.type)])
        for output in self.output_features:
            yield lookup("feature_type", output.type)
            yield from filter(None, [find("decoder", output.decoder["type"], output.type)])
            yield lookup("loss", output.loss["type"], output.type)
            yield from (lookup("metric", metric["type"], output.type) for metric in output.metrics)


def total_name(outputs: Collection[str]) -> str:
    """Return the key of the total loss in statistics, which no output with one of these names may have."""
    name = "combined"
    while name in outputs:
        name += "_"
    return name


def without_examples(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of a config in which an LLM's few-shot examples are only counted.

    They are rows of someone's table, and so must not be shown.
    """
    prompt = config.get("prompt")
    if not (isinstance(prompt, Mapping) and prompt.get("examples")):
        return dict(config)
    return {**config, "prompt": {**prompt, "examples": f"{len(prompt['examples']):,}, not shown"}}
