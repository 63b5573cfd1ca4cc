"""The Trainer's settings and state."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from colonnade.errors import ConfigError, quote

# What may differ between a run and its resumption, since it doesn't change the steps that are taken.
FREE_SETTINGS = {
    "max_epochs",
    "max_steps",
    "time_limit",
    "default_root_dir",
    "steps_per_checkpoint",
    "progress",
}


class Settings(BaseModel):
    """The Trainer's arguments, checked. `Trainer` documents them."""

    model_config = ConfigDict(frozen=True)

    max_epochs: PositiveInt | None
    max_steps: PositiveInt | None
    time_limit: PositiveFloat | None
    batch_size: PositiveInt
    accumulate_grad_batches: PositiveInt
    clip_global_norm: PositiveFloat | None
    clip_norm: PositiveFloat | None
    clip_value: PositiveFloat | None
    l1: NonNegativeFloat
    l2: NonNegativeFloat
    average_decay: float = Field(ge=0, lt=1)
    monitor: str | None
    mode: Literal["min", "max"]
    patience: PositiveInt | None
    seed: int | None = Field(ge=0, lt=2**63)
    default_root_dir: Path | None
    steps_per_checkpoint: PositiveInt | None
    progress: bool

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """Pick the settings out of the Trainer's arguments, and raise a `ConfigError` for a bad one."""
        try:
            settings = cls.model_validate({name: arguments[name] for name in cls.model_fields})
        except ValidationError as error:
            finding = error.errors()[0]
            raise ConfigError(
                f"Trainer: {finding['loc'][0]} {finding['msg'].removeprefix('Input ')}, "
                f"but is {quote(finding['input'])}."
            ) from None
        if settings.patience and settings.monitor is None:
            raise ConfigError("Trainer: patience needs a logged value to follow. Set monitor too.")
        return settings


Call = Literal["fit", "validate", "test", "predict"]
Stop = Literal["completed", "early_stop", "callback", "time_limit", "interrupted"]


@dataclass
class State:
    """What a Trainer is doing, or did last."""

    fn: Call | None = None
    status: Literal["initializing", "running", "finished", "interrupted", "failed"] = "initializing"
    stopped: Stop | None = None  # Why the last fit ended.

    @property
    def finished(self) -> bool:
        """Whether the last call ended without an error or an interruption."""
        return self.status == "finished"
