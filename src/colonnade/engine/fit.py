"""The training loop."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any

from colonnade.engine.checkpoint import Checkpoints
from colonnade.engine.loaders import Epochs, length
from colonnade.engine.logs import Log, count_rows
from colonnade.engine.progress import Progress
from colonnade.engine.settings import Stop
from colonnade.engine.stepper import Stepper
from colonnade.engine.task import Stage, Task
from colonnade.engine.weights import Average, Best
from colonnade.errors import TrainingError, quote, suggest

if TYPE_CHECKING:
    from colonnade.engine.trainer import Trainer

logger = logging.getLogger("colonnade")

# What may differ between a run and its resumption, since it doesn't change the steps that are taken.
FREE_SETTINGS = {
    "max_epochs",
    "max_steps",
    "time_limit",
    "default_root_dir",
    "steps_per_checkpoint",
    "progress",
}


class Fit:
    """One call of `Trainer.fit`. Checkpoints fall between optimizer steps, so a run resumes exactly."""

    def __init__(
        self,
        trainer: "Trainer",
        task: Task,
        stage: Stage,
        loader: Iterable[Any],
        validate: Callable[[], dict[str, float]] | None,
        identity: Mapping[str, Any],
    ) -> None:
        self.trainer, self.task, self.stage, self.validate = trainer, task, stage, validate
        self.settings = settings = trainer.settings
        self.epochs = Epochs(loader, trainer.runtime)
        self.stepper = Stepper(task, stage, trainer.runtime, settings)
        self.average = Average(task, settings.average_decay)
        self.best = Best(task, settings.mode == "max")
        root = settings.default_root_dir
        self.checkpoints = Checkpoints(root, settings.steps_per_checkpoint) if root else None
        self.identity = {
            **identity,
            "number of batches": length(loader),
            "network": {name: list(getattr(value, "shape", ())) for name, value in task.state_dict().items()},
            "set of trainer settings": settings.model_dump(exclude=FREE_SETTINGS),
            "set of callbacks": [type(each).__name__ for each in trainer.callbacks if each.state_dict()],
        }
        self.position = 0  # Batches done in the current epoch.
        self.seconds = 0.0  # Spent on steps in the current epoch.
        self.deadline = time.monotonic() + (settings.time_limit or math.inf)
        self.signalled = False

    def run(self, resume: bool) -> Stop:
        trainer = self.trainer
        if resume:
            self._resume()
        elif self.checkpoints:
            self.checkpoints.reset()
        trainer.notify("on_fit_start", self.task)
        total, stop = trainer.estimated_stepping_batches, None
        try:
            with (
                self._signals(),
                Progress("Training", total, self.settings.progress, trainer.global_step) as bar,
            ):
                while stop is None:
                    stop = self._epoch(bar)
        except KeyboardInterrupt:  # In the middle of a step, so the last checkpoint stays.
            stop = "interrupted"
        self.average.apply()
        self.best.restore()
        trainer.best_epochs = self.best.epochs
        if not all(weight.isfinite().all() for weight in self.stepper.dense):
            raise self.stepper.diverged("The weights are not finite", trainer.global_step + 1)
        return stop

    def _epoch(self, bar: Progress) -> Stop | None:
        trainer, settings = self.trainer, self.settings
        if not self.position:
            self.stage.log, self.stage.losses, self.seconds = Log(), Log(), 0.0
            self.task.on_train_epoch_start()
            trainer.notify("on_train_epoch_start", self.task)
        batches = enumerate(self.epochs.iterate(trainer.current_epoch, self.position), self.position)
        stop: Stop | None = None
        start = time.monotonic() - self.seconds
        while not self._out_of_steps() and (group := list(islice(batches, settings.accumulate_grad_batches))):
            outputs = self.stepper.step(group, trainer.global_step + 1)
            trainer.global_step += 1
            self.position += len(group)
            self.average.update(trainer.global_step)
            for (index, batch), output in zip(group, outputs, strict=True):
                trainer.notify("on_train_batch_end", self.task, output, batch, index)
            bar.advance(sum(count_rows(batch) or 0 for _, batch in group), 1)
            self.seconds = time.monotonic() - start
            stop = self._asked_to_stop()
            last = self._out_of_steps() or (
                self.position == length(self.epochs.loader) and self._last_epoch()
            )
            if self.checkpoints and (stop or last or self.checkpoints.due(trainer.global_step)):
                self.checkpoints.save(self._state())
            if stop:
                break
        if not self.position:
            raise TrainingError(
                f"The training data gave no batch in epoch {trainer.current_epoch + 1}. It is empty, has too few "
                "rows for drop_last, or is a generator that can be read only once: give a DataLoader or a list."
            )
        finished = self._out_of_steps() or self._last_epoch()
        self._end_epoch(bar)
        if stop or finished:
            return stop or "completed"
        if settings.patience and self.best.epochs:
            if trainer.current_epoch - max(self.best.epochs) >= settings.patience:
                return "early_stop"
        return "callback" if trainer.should_stop else None

    def _out_of_steps(self) -> bool:
        return self.trainer.global_step >= (self.settings.max_steps or math.inf)

    def _last_epoch(self) -> bool:
        return self.trainer.current_epoch + 1 >= (self.settings.max_epochs or math.inf)

    def _asked_to_stop(self) -> Stop | None:
        if self.signalled:
            return "interrupted"
        if time.monotonic() >= self.deadline:
            return "time_limit"
        return "callback" if self.trainer.should_stop else None

    def _end_epoch(self, bar: Progress) -> None:
        trainer, monitor = self.trainer, self.settings.monitor
        epoch = trainer.current_epoch + 1
        self.task.on_train_epoch_end()
        training = self.stage.losses.result() | self.stage.log.result()
        trainer.callback_metrics.update(training)
        with self.average.applied():
            validation = self.validate() if self.validate else {}
            values = training | validation
            bar.note = f"epoch {epoch}, loss {training.get('loss', math.nan):.4g}"
            if monitor is not None:
                if monitor not in values:
                    raise TrainingError(f"monitor: nothing logs {quote(monitor)}. {suggest(monitor, values)}")
                self.best.update(values[monitor], epoch)
                bar.note += f", validation {values[monitor]:.4g}"
        trainer.history.append(
            {
                "epoch": epoch,
                "step": trainer.global_step,
                "seconds": self.seconds,
                "learning_rate": self.stepper.learning_rate,
                "training": training,
                "validation": validation,
            }
        )
        self.stepper.advance("epoch", values)
        trainer.notify("on_train_epoch_end", self.task)
        trainer.current_epoch, self.position = epoch, 0

    @contextmanager
    def _signals(self) -> Iterator[None]:
        """The first Ctrl-C or SIGTERM ends the run after the current step; a second ends it at once."""

        def handle(number: int, frame: object) -> None:
            if self.signalled:
                raise KeyboardInterrupt
            self.signalled = True

        defaults = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
        # A handler that the caller installed is theirs, and only the main thread may set one.
        main = threading.current_thread() is threading.main_thread()
        taken = {number: old for number, old in defaults.items() if main and signal.getsignal(number) == old}
        for number in taken:
            signal.signal(number, handle)
        try:
            yield
        finally:
            for number, old in taken.items():
                signal.signal(number, old)  # type: ignore[arg-type]

    def _state(self) -> dict[str, Any]:
        trainer = self.trainer
        return {
            "identity": self.identity,
            "position": [trainer.current_epoch, trainer.global_step, self.position, self.seconds],
            "task": self.task.state_dict(),
            "stepper": self.stepper.state_dict(),
            "average": self.average.mean,
            "best": self.best.state_dict(),
            "history": trainer.history,
            "logs": [self.stage.log.entries, self.stage.losses.entries],
            "random": trainer.runtime.random_state(),
            "epoch_random": self.epochs.start_state,
            "callbacks": [state for each in trainer.callbacks if (state := each.state_dict())],
        }

    def _resume(self) -> None:
        trainer = self.trainer
        if self.checkpoints is None:
            raise TrainingError("Resuming needs the folder of the run: give default_root_dir.")
        state = self.checkpoints.load()
        if state is None:
            logger.info("The run ended before its first checkpoint, so it starts from the beginning.")
            return
        check_same_run(state["identity"], self.identity, self.checkpoints.path)
        trainer.current_epoch, trainer.global_step, self.position, self.seconds = state["position"]
        self.task.load_state_dict(state["task"])
        self.stepper.load_state_dict(state["stepper"])
        self.average.load(state["average"])
        self.best.load_state_dict(state["best"])
        trainer.history = state["history"]
        self.stage.log, self.stage.losses = map(Log, state["logs"])
        self.epochs.start_state = state["epoch_random"]
        stateful = [each for each in trainer.callbacks if each.state_dict()]
        for callback, saved in zip(stateful, state["callbacks"], strict=True):
            callback.load_state_dict(saved)
        trainer.runtime.set_random_state(state["random"])
        logger.info(f"Resuming at step {trainer.global_step:,}, in epoch {trainer.current_epoch + 1}.")


def check_same_run(saved: Mapping[str, Any], now: Mapping[str, Any], place: object) -> None:
    for name, value in now.items():
        if saved.get(name) != value:
            raise TrainingError(
                f"{place} is from a run with another {name}. Resume with the same data, config and seed, "
                "or start anew without resume."
            )
