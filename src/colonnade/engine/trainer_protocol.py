"""What the rest of the engine needs of the `Trainer`, which is built on top of it."""

from typing import Any, Protocol

from colonnade.engine.runtime import Runtime
from colonnade.engine.settings import Settings, State


class TrainerProtocol(Protocol):
    """The part of a `Trainer` that tasks and the loops read and update. `Trainer` documents each member.

    This is only a type. The object behind it is always the `Trainer` itself.
    """

    settings: Settings
    runtime: Runtime
    state: State
    callbacks: list[Any]  # Instances of `Callback`.
    current_epoch: int
    global_step: int
    should_stop: bool
    estimated_stepping_batches: int | None
    callback_metrics: dict[str, float]
    history: list[dict[str, Any]]
    best_epochs: list[int]

    @property
    def global_rank(self) -> int: ...

    @property
    def is_global_zero(self) -> bool: ...

    @property
    def world_size(self) -> int: ...
