"""What the Trainer trains: a torch module with step methods."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch

from colonnade.engine.logs import Log, Reduce
from colonnade.errors import TrainingError

if TYPE_CHECKING:
    from colonnade.engine.trainer import Trainer


@dataclass
class Stage:
    """What a Task's steps report to, while the Trainer runs them."""

    trainer: "Trainer"
    log: Log = field(default_factory=Log)
    losses: Log = field(default_factory=Log)  # What training_step returned, for a task that logs no loss.
    rows: int = 1  # Of the current batch.


class Task(torch.nn.Module):
    """Subclass this, write the steps that you need, and give it to a `Trainer`."""

    _stage: Stage | None = None

    def training_step(self, batch: Any, batch_idx: int) -> torch.Tensor | Mapping[str, Any] | None:
        """The batch's mean loss, or None to skip the batch.

        Where the mean is not over rows, return `{"loss": mean, "weight": its denominator}`, so that
        accumulated batches weigh what they would in one large batch.
        """
        raise self._unwritten("training_step(self, batch, batch_idx)")

    def validation_step(self, batch: Any, batch_idx: int) -> Any:
        raise self._unwritten("validation_step(self, batch, batch_idx)")

    def test_step(self, batch: Any, batch_idx: int) -> Any:
        raise self._unwritten("test_step(self, batch, batch_idx)")

    def predict_step(self, batch: Any, batch_idx: int) -> Any:
        return self(batch)

    def configure_optimizers(self) -> Any:
        """An optimizer, a list of them, `(optimizers, schedulers)`, or Lightning's dict form."""
        raise self._unwritten("configure_optimizers(self)")

    def on_train_epoch_start(self) -> None: ...

    def on_train_epoch_end(self) -> None: ...

    def on_validation_epoch_start(self) -> None: ...

    def on_validation_epoch_end(self) -> None: ...

    def on_test_epoch_start(self) -> None: ...

    def on_test_epoch_end(self) -> None: ...

    def log(self, name: str, value: Any, reduce: Reduce = "mean", rows: float | None = None) -> None:
        """Report a number. A mean is weighted by `rows`, by default those of the current batch."""
        if (stage := self._stage) is not None:
            stage.log.add(name, value, reduce, stage.rows if rows is None else rows)

    def log_dict(self, values: Mapping[str, Any], reduce: Reduce = "mean") -> None:
        for name, value in values.items():
            self.log(name, value, reduce)

    @property
    def trainer(self) -> "Trainer":
        """The Trainer that is running this task."""
        if self._stage is None:
            raise TrainingError("self.trainer is only there while a Trainer runs the task.")
        return self._stage.trainer

    def _unwritten(self, signature: str) -> TrainingError:
        return TrainingError(f"{type(self).__name__} needs a method {signature} for this call.")


class EnsembleTask(Task):
    """Independent members that train in one pass, each keeping its own best epoch."""

    members: int = 1
    # Set by validation when each member was scored on rows of its own; else they are chosen together.
    member_scores: list[float] | None = None

    def member_tensors(self, member: int) -> list[torch.Tensor]:
        """Views of every weight and buffer that belongs to one member."""
        raise NotImplementedError


@contextmanager
def staged(task: Task, stage: Stage) -> Iterator[Stage]:
    before, task._stage = task._stage, stage
    try:
        yield stage
    finally:
        task._stage = before
