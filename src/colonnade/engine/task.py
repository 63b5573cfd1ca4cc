"""What the Trainer trains: a torch module with step methods."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import torch

from colonnade.engine.logs import Log, Reduce
from colonnade.engine.predictions import PredictionFiles
from colonnade.engine.trainer_protocol import TrainerProtocol
from colonnade.errors import TrainingError, quote, suggest

# Lightning's options of `log`. Values are always reduced over the epoch, so the last five change nothing.
_LOG_OPTIONS = ("batch_size", "reduce_fx", "prog_bar", "on_step", "on_epoch", "logger", "sync_dist")


@dataclass
class Stage:
    """What a Task's steps report to, while the Trainer runs them."""

    trainer: TrainerProtocol
    predictions: PredictionFiles | None = None  # None in training.
    log: Log = field(default_factory=Log)
    losses: Log = field(default_factory=Log)  # What training_step returned, for a task that logs no loss.
    rows: int = 1  # The number of rows in the current batch.


class Task(torch.nn.Module):
    """A torch module with step methods.

    Subclass it, write the steps that you need, and give it to a `Trainer`.
    """

    _stage: Stage | None = None

    def training_step(self, batch: Any, batch_idx: int) -> torch.Tensor | Mapping[str, Any] | None:
        """Compute the loss of one batch. `Trainer.fit` needs this method.

        Args:
            batch: What the loader gave, with its tensors on the task's device.
            batch_idx: The batch's number in the epoch, from 0.

        Returns:
            The batch's mean loss, or None to skip the batch. Where the mean is not over rows, return
            `{"loss": mean, "weight": its denominator}`, so that accumulated batches weigh what they would in
            one large batch.
        """
        raise unwritten(self, "training_step(self, batch, batch_idx)")

    def validation_step(self, batch: Any, batch_idx: int) -> Any:
        """Score one validation batch, and report the values with `log`. What this returns is ignored.

        Args:
            batch: What the loader gave, with its tensors on the task's device.
            batch_idx: The batch's number, from 0.
        """
        raise unwritten(self, "validation_step(self, batch, batch_idx)")

    def test_step(self, batch: Any, batch_idx: int) -> Any:
        """Score one test batch, and report the values with `log`. What this returns is ignored.

        Args:
            batch: What the loader gave, with its tensors on the task's device.
            batch_idx: The batch's number, from 0.
        """
        raise unwritten(self, "test_step(self, batch, batch_idx)")

    def predict_step(self, batch: Any, batch_idx: int) -> Any:
        """Predict for one batch. By default, this calls the module on it.

        Args:
            batch: What the loader gave, with its tensors on the task's device.
            batch_idx: The batch's number, from 0.

        Returns:
            The predictions, or None to keep nothing. For a file, they are one value for each row, or a dict
            of such columns.
        """
        return self(batch)

    def configure_optimizers(self) -> Any:
        """Build what updates the weights. `Trainer.fit` needs this method.

        Returns:
            An optimizer, a list of them, `([optimizers], [schedulers])`, or Lightning's `{"optimizer": ...,
            "lr_scheduler": ...}`.
        """
        raise unwritten(self, "configure_optimizers(self)")

    def on_train_epoch_start(self) -> None:
        """Called before an epoch's first batch, and again if a run resumes within the epoch."""

    def on_train_epoch_end(self) -> None:
        """Called after an epoch's last training batch, before its validation."""

    def on_validation_epoch_start(self) -> None:
        """Called before the first batch of each validation."""

    def on_validation_epoch_end(self) -> None:
        """Called after the last batch of each validation. It may still log values."""

    def on_test_epoch_start(self) -> None:
        """Called before the first test batch."""

    def on_test_epoch_end(self) -> None:
        """Called after the last test batch. It may still log values."""

    def log(
        self, name: str, value: Any, reduce: Reduce = "mean", *, rows: float | None = None, **options: Any
    ) -> None:
        """Report a number, which is reduced over the epoch and the workers. Outside a run, this does nothing.

        Args:
            name: The value's key in the history, in the results and for the Trainer's `monitor`.
            value: A number, or a tensor that holds one.
            reduce: How the values of an epoch become one: mean, sum, min or max.
            rows: The value's weight in a mean. By default, it is the number of rows in the current batch.
            options: Lightning's options. `batch_size` is `rows` and `reduce_fx` is `reduce`. `prog_bar`,
                `on_step`, `on_epoch`, `logger` and `sync_dist` are accepted and change nothing.
        """
        if options:
            for option in options.keys() - _LOG_OPTIONS:
                fix = suggest(option, ["reduce", "rows", *_LOG_OPTIONS])
                raise TrainingError(f"log({quote(name)}) has no option {quote(option)}. {fix}")
            rows, given = options.get("batch_size", rows), options.get("reduce_fx", reduce)
            reduce = getattr(given, "__name__", given)
        if (stage := self._stage) is not None:
            stage.log.add(name, value, reduce, stage.rows if rows is None else float(rows))

    def log_dict(self, values: Mapping[str, Any], reduce: Reduce = "mean", **options: Any) -> None:
        """Report several numbers, as `log` does for one.

        Args:
            values: The numbers, by name.
            reduce, options: As for `log`.
        """
        for name, value in values.items():
            self.log(name, value, reduce, **options)

    def write_prediction(
        self, name: str, values: Any, filename: str | os.PathLike[str] | None = None
    ) -> None:
        """Add the current batch's values to a column of a predictions file.

        Call it in a validation, test or prediction step. The file appears when the pass over the data ends.

        Args:
            name: The column's name.
            values: One value for each row: a tensor, an array, a list, or a dict of those.
            filename: A .parquet, .jsonl or .pt file. By default, it is the `predictions` of the Trainer's
                call.
        """
        if (stage := self._stage) is None:
            return
        if stage.predictions is None:
            raise TrainingError(
                f"write_prediction({quote(name)}) was called in training, where rows repeat and are "
                "shuffled. Call it in validation_step, test_step or predict_step, or under "
                "`if not self.training:`."
            )
        stage.predictions.write(name, values, filename)

    def write_prediction_dict(
        self, values: Mapping[str, Any], filename: str | os.PathLike[str] | None = None
    ) -> None:
        """Add to several columns, as `write_prediction` does to one.

        Args:
            values: Each column's values, by its name.
            filename: As for `write_prediction`.
        """
        if not isinstance(values, Mapping):
            raise TrainingError(f"write_prediction_dict takes a dict of columns, not {quote(values)}.")
        for name, column in values.items():
            self.write_prediction(name, column, filename)

    @property
    def trainer(self) -> TrainerProtocol:
        """The Trainer that is running this task. Outside a run, there is no such attribute."""
        if self._stage is None:
            raise AttributeError("trainer")  # Not our own error: torch's tracer probes every attribute.
        return self._stage.trainer

    @property
    def device(self) -> torch.device:
        """Where the Trainer runs the task, or else where its weights are."""
        if self._stage is not None:
            return self._stage.trainer.runtime.device
        return next((each.device for each in chain(self.parameters(), self.buffers())), torch.device("cpu"))

    @property
    def global_rank(self) -> int:
        """This worker's number. Rank 0 is the process that called the Trainer."""
        return 0 if self._stage is None else self._stage.trainer.global_rank

    def all_gather_object(self, value: Any) -> list[Any]:
        """Collect a value from every worker. All must call this, so do it in an epoch's hook.

        Args:
            value: This worker's value, which must be picklable.

        Returns:
            Every worker's value, in the order of their ranks.
        """
        return [value] if self._stage is None else self._stage.trainer.runtime.group.gather(value)

    @property
    def current_epoch(self) -> int:
        """Epochs that the running Trainer has finished."""
        return 0 if self._stage is None else self._stage.trainer.current_epoch

    @property
    def global_step(self) -> int:
        """Optimizer steps that the running Trainer has taken."""
        return 0 if self._stage is None else self._stage.trainer.global_step

    def __getstate__(self) -> dict[str, Any]:
        # A copy that is made during a run is not part of the run.
        return super().__getstate__() | {"_stage": None}


class EnsembleTask(Task):
    """Independent members that train in one pass, each keeping its own best epoch."""

    members: int = 1
    # Set by validation when each member was scored on rows of its own; else they are chosen together.
    member_scores: list[float] | None = None

    def member_tensors(self, member: int) -> list[torch.Tensor]:
        """Return views of every weight and buffer that belongs to one member."""
        raise NotImplementedError


def has_validation_step(task: Task) -> bool:
    """Return whether the task has a `validation_step` of its own."""
    return getattr(task.validation_step, "__func__", None) is not Task.validation_step


def unwritten(task: Task, signature: str) -> TrainingError:
    """Return the error for a method that a call needs and the task doesn't define."""
    return TrainingError(f"{type(task).__name__} needs a method {signature} for this call.")


@contextmanager
def staged(task: Task, stage: Stage) -> Iterator[Stage]:
    """Attach the stage to the task within the block, so that `log` and `write_prediction` reach it."""
    before, task._stage = task._stage, stage
    try:
        yield stage
    finally:
        task._stage = before
