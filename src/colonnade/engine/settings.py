"""The Trainer's settings and state."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveFloat, PositiveInt
from pydantic import Field as Bounds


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
    average_decay: float = Bounds(ge=0, lt=1)
    monitor: str | None
    mode: Literal["min", "max"]
    patience: PositiveInt | None
    seed: int | None = Bounds(ge=0, lt=2**63)
    default_root_dir: Path | None
    steps_per_checkpoint: PositiveInt | None
    progress: bool


Stop = Literal["completed", "early_stop", "callback", "time_limit", "interrupted"]


@dataclass
class State:
    """What a Trainer is doing, or did last."""

    fn: Literal["fit", "validate", "test", "predict"] | None = None
    status: Literal["initializing", "running", "finished", "interrupted", "failed"] = "initializing"
    stopped: Stop | None = None  # Why the last fit ended.

    @property
    def finished(self) -> bool:
        return self.status == "finished"
