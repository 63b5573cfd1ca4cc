"""What the trackers share: which values are recorded, by which rank, and once only."""

import logging
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from colonnade.engine.callbacks import Callback
from colonnade.errors import ColonnadeError, TrainingError
from colonnade.metrics.metric import positive_classes

if TYPE_CHECKING:
    from colonnade.engine.task import Task
    from colonnade.engine.trainer import Trainer

logger = logging.getLogger("colonnade")


class Point(NamedTuple):
    """One recorded value of one chart, at an optimizer step."""

    key: str
    step: int
    value: float


def positives_of(task: "Task") -> dict[str, str]:
    """Return the positive class of each binary output of a declared model. A user's own task has none."""
    from colonnade.learners.neural.model_type import ModelType

    return positive_classes(task.layout.outputs) if isinstance(task, ModelType) else {}


class Tracker(Callback):
    """The base class of callbacks that record each epoch's values in a store.

    Each fit is a run in the store, and a resumed fit goes on with the run that its checkpoint names.

    It holds no open file or connection, so it can be sent to workers, and a failed fit leaves none behind.
    """

    def __init__(self) -> None:
        self.run: str | None = None
        self._latest: dict[str, int] = {}  # The step of each key's last point in the store.
        self._epochs = 0  # Those of the history that the store has.
        self._fit: tuple[Trainer, Task] | None = None

    def _create(self, trainer: "Trainer", task: "Task") -> str:
        """Start a run in the store, and return its name."""
        raise NotImplementedError

    def _reopen(self, run: str) -> dict[str, int] | None:
        """Reopen a run, and return the step of each key's last point, or None if there is no such run."""
        raise NotImplementedError

    def _write(self, run: str, points: list[Point]) -> None:
        """Append points to a run."""
        raise NotImplementedError

    def _close(self, run: str, stopped: str | None) -> None:
        """Mark a run as ended, for the reason `stopped`."""

    def _key(self, name: str) -> str:
        return name.encode(errors="backslashreplace").decode()

    def on_fit_start(self, trainer: "Trainer", task: "Task") -> None:
        self.run = None
        if trainer.is_global_zero and trainer.global_step:  # The checkpoint's state is loaded next.
            self._fit = trainer, task
        elif trainer.is_global_zero:
            self._open(None, trainer, task)

    def state_dict(self) -> dict[str, Any]:
        return {"run": self.run}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        fit, self._fit = self._fit, None
        if fit is not None:
            self._open(state["run"], *fit)

    def _open(self, run: str | None, trainer: "Trainer", task: "Task") -> None:
        try:
            latest = None if run is None else self._reopen(run)
            self.run = self._create(trainer, task) if latest is None else run
        except ColonnadeError:
            raise
        except Exception as error:
            raise TrainingError(
                f"{type(self).__name__} can't record this run: {error}. Give it a place that it can write to."
            ) from error
        self._latest, self._epochs = latest or {}, 0

    def on_train_epoch_end(self, trainer: "Trainer", task: "Task") -> None:
        epochs = trainer.history[self._epochs :]
        if self._record(trainer, [point for epoch in epochs for point in self._points(epoch)]):
            self._epochs = len(trainer.history)

    def on_fit_end(self, trainer: "Trainer", task: "Task") -> None:
        self.on_train_epoch_end(trainer, task)
        self._end(trainer.state.stopped)

    def on_exception(self, trainer: "Trainer", task: "Task", exception: BaseException) -> None:
        self._end("interrupted" if isinstance(exception, KeyboardInterrupt) else "failed")

    def _end(self, stopped: str | None) -> None:
        if self.run is not None:
            try:
                self._close(self.run, stopped)
            except Exception as error:
                logger.warning(f"{type(self).__name__} couldn't mark the run as ended: {error}")

    def _points(self, epoch: Mapping[str, Any]) -> Iterator[Point]:
        values = {name: epoch[name] for name in ("epoch", "learning_rate")}
        for part in ("training", "validation"):
            values |= {f"{part}/{name}": value for name, value in epoch[part].items()}
        for name, value in values.items():
            if value is not None:
                yield Point(self._key(name), epoch["step"], float(value))

    def _record(self, trainer: "Trainer", points: list[Point]) -> bool:
        """Write the points that the store lacks, and return whether that worked.

        A store that fails doesn't end the training. It gets what it missed after the next epoch.
        """
        if self.run is None or not trainer.is_global_zero:
            return False
        try:
            if new := [point for point in points if point.step > self._latest.get(point.key, -1)]:
                self._write(self.run, new)
        except Exception as error:
            logger.warning(f"{type(self).__name__} couldn't record an epoch, and training goes on: {error}")
            return False
        self._latest |= {point.key: point.step for point in new}
        return True
