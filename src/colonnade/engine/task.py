"""What the Trainer trains: a torch module with step methods."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any

import torch

from colonnade.engine.logs import Log, Reduce
from colonnade.errors import TrainingError, quote, suggest

if TYPE_CHECKING:
    from colonnade.engine.predictions import PredictionFiles
    from colonnade.engine.trainer import Trainer

# Lightning's options of `log`. Values are always reduced over the epoch, so the last five change nothing.
_LOG_OPTIONS = ("batch_size", "reduce_fx", "prog_bar", "on_step", "on_epoch", "logger", "sync_dist")


@dataclass
class Stage:
    """What a Task's steps report to, while the Trainer runs them."""

    trainer: "Trainer"
    predictions: "PredictionFiles | None" = None  # None in training.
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
        raise unwritten(self, "training_step(self, batch, batch_idx)")

    def validation_step(self, batch: Any, batch_idx: int) -> Any:
        raise unwritten(self, "validation_step(self, batch, batch_idx)")

    def test_step(self, batch: Any, batch_idx: int) -> Any:
        raise unwritten(self, "test_step(self, batch, batch_idx)")

    def predict_step(self, batch: Any, batch_idx: int) -> Any:
        return self(batch)

    def configure_optimizers(self) -> Any:
        """An optimizer, a list of them, `(optimizers, schedulers)`, or Lightning's dict form."""
        raise unwritten(self, "configure_optimizers(self)")

    def on_train_epoch_start(self) -> None: ...

    def on_train_epoch_end(self) -> None: ...

    def on_validation_epoch_start(self) -> None: ...

    def on_validation_epoch_end(self) -> None: ...

    def on_test_epoch_start(self) -> None: ...

    def on_test_epoch_end(self) -> None: ...

    def log(
        self, name: str, value: Any, reduce: Reduce = "mean", *, rows: float | None = None, **options: Any
    ) -> None:
        """Report a number. A mean is weighted by `rows`, by default those of the current batch.

        Of Lightning's options, `batch_size` is `rows` and `reduce_fx` is `reduce`. `prog_bar`, `on_step`,
        `on_epoch`, `logger` and `sync_dist` are accepted and change nothing.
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
        """`log` for each name and value."""
        for name, value in values.items():
            self.log(name, value, reduce, **options)

    def write_prediction(
        self, name: str, values: Any, filename: str | os.PathLike[str] | None = None
    ) -> None:
        """Add one value for each row to a column of `filename`, by default the Trainer's `predictions`."""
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
        """`write_prediction` for each name and its values."""
        if not isinstance(values, Mapping):
            raise TrainingError(f"write_prediction_dict takes a dict of columns, not {quote(values)}.")
        for name, column in values.items():
            self.write_prediction(name, column, filename)

    @property
    def trainer(self) -> "Trainer":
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
        """Every worker's value, in the order of their ranks. All must call it, as in an epoch's hook."""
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
        """Views of every weight and buffer that belongs to one member."""
        raise NotImplementedError


def unwritten(task: Task, signature: str) -> TrainingError:
    return TrainingError(f"{type(task).__name__} needs a method {signature} for this call.")


@contextmanager
def staged(task: Task, stage: Stage) -> Iterator[Stage]:
    before, task._stage = task._stage, stage
    try:
        yield stage
    finally:
        task._stage = before
