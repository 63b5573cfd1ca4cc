"""What a component may offer beyond its constructor, for the config and for the plan of training.

A component takes part by having the methods. It needn't inherit from anything here.
"""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from colonnade.config.config import Config
from colonnade.registry import lookup


@runtime_checkable
class PlansEnsemble(Protocol):
    """A combiner whose members each hold out rows of their own, and which brings its recipe for training."""

    def plan(self, layout: Any, rows: int) -> dict[str, Any]:
        """Return the `batch_size`, the `steps` and the `combiner` keys that stand for "auto"."""


@runtime_checkable
class AdjustsPlan(Protocol):
    """An encoder or a decoder that changes the combiner's recipe."""

    def adjust_plan(self, plan: dict[str, Any], section: dict[str, Any], rows: int) -> dict[str, Any]:
        """Return the plan as this part, with its config `section`, wants it for so many training rows."""


@runtime_checkable
class Generates(Protocol):
    """A decoder that writes tokens one at a time. Any other decoder of tokens tags those of an input."""

    def start(self, x: Any, sequences: Any) -> Any:
        """Return the state before the first token."""


class OwnSections(Protocol):
    """The config of a model type whose features and trainer have keys of their own, as an LLM's do."""

    schemas: dict[str, Any]  # The pydantic models of those sections, for the JSON Schema.

    def resolve(self, raw: Mapping[str, Any], options: dict[str, Any]) -> Config:
        """Check the config as it was written, given the model type's own top-level keys."""

    def arrange(self, config: Config) -> tuple[Any, Any, Any]:
        """Return the input features, the output features, and what encodes the inputs together."""

    def needs_table(self, config: Config) -> str | None:
        """Return why the config alone is no model, or None if it is one."""


def own_sections(model_type: str) -> OwnSections | None:
    """Return the sections of the named model type, or None if it takes the usual ones."""
    return lookup("model_type", model_type).cls._sections
