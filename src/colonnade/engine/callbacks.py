"""Hooks into a run."""

from typing import TYPE_CHECKING, Any

from colonnade.engine import turns

if TYPE_CHECKING:
    from colonnade.engine.task import Task
    from colonnade.engine.trainer import Trainer


class Callback:
    """Override the hooks that you need. Set `trainer.should_stop = True` to end training."""

    def on_fit_start(self, trainer: "Trainer", task: "Task") -> None: ...

    def on_train_epoch_start(self, trainer: "Trainer", task: "Task") -> None: ...

    def on_train_batch_end(
        self, trainer: "Trainer", task: "Task", outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        """After the optimizer step that the batch was part of."""

    def on_validation_end(self, trainer: "Trainer", task: "Task") -> None:
        """The values are in `trainer.callback_metrics`."""

    def on_train_epoch_end(self, trainer: "Trainer", task: "Task") -> None:
        """After the epoch's validation."""

    def on_fit_end(self, trainer: "Trainer", task: "Task") -> None:
        """The task holds its best weights."""

    def on_test_end(self, trainer: "Trainer", task: "Task") -> None: ...

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps for this callback: numbers, strings, tensors, lists and dicts."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


def notify(trainer: "Trainer", hook: str, *arguments: Any) -> None:
    for callback in trainer.callbacks:
        with turns.in_callback():
            getattr(callback, hook)(trainer, *arguments)
