"""The training loop."""

import logging
import math
import time
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from torch.nn.parameter import is_lazy

from colonnade.engine import turns
from colonnade.engine.callbacks import Callback, notify
from colonnade.engine.checkpoint import Checkpoints
from colonnade.engine.distributed.replicas import follow_first, start_equal
from colonnade.engine.distributed.shares import Filler
from colonnade.engine.evaluation import Evaluation
from colonnade.engine.interrupts import Interrupts
from colonnade.engine.loaders import Epochs, fingerprint, no_batches, start_workers
from colonnade.engine.logs import Log
from colonnade.engine.settings import FREE_SETTINGS, Stop
from colonnade.engine.stepper import Stepper
from colonnade.engine.task import Stage, Task
from colonnade.engine.trainer_protocol import TrainerProtocol
from colonnade.engine.weights import Average, Best, all_finite
from colonnade.errors import TrainingError, quote, suggest
from colonnade.system.progress import Progress

logger = logging.getLogger("colonnade")


class Fit:
    """One call of `Trainer.fit`. Checkpoints fall between optimizer steps, so a run resumes exactly.

    Args:
        trainer: Gives the settings and the callbacks. Its counters and history are updated as training goes.
        task: The task to train, already on its device.
        stage: Where the task's steps log their values.
        loader: The training batches.
        held_out: The validation batches, if there are any.
        identity: What a resumed run must share with its checkpoint, besides what is compared anyway.
        limit: The most batches that an epoch takes from the loader. None is all.
    """

    stepper_class = Stepper

    def __init__(
        self,
        trainer: TrainerProtocol,
        task: Task,
        stage: Stage,
        loader: Iterable[Any],
        held_out: Iterable[Any] | None,
        identity: Mapping[str, Any],
        limit: int | None = None,
    ) -> None:
        self.trainer, self.task, self.stage, self.held_out = trainer, task, stage, held_out
        self.settings = settings = trainer.settings
        self.group = trainer.runtime.group
        start_equal(task, trainer.runtime)
        self.deadline = time.monotonic() + (settings.time_limit or math.inf)
        self.epochs = Epochs(loader, trainer.runtime, limit)
        self.stepper = self.stepper_class(task, stage, trainer.runtime, settings)
        self.average = Average(task, settings.average_decay)
        self.best = Best(task, settings.mode == "max")
        self.interrupts = Interrupts()
        self.stateful = [
            each for each in trainer.callbacks if type(each).state_dict is not Callback.state_dict
        ]
        root = settings.default_root_dir
        self.checkpoints = Checkpoints(root, settings.steps_per_checkpoint) if root else None
        self.identity = {**identity, **self._identity()} if root and self.group.leads else {}
        self.position = 0  # Batches done in the current epoch.
        self.seconds = 0.0  # Spent on steps in the current epoch.

    def run(self, resume: bool) -> Stop:
        """Train until something ends the run, leave the best weights in the task, and return why it ended."""
        trainer = self.trainer
        state = self.group.first(self._checkpoint) if resume else None
        if state is not None:
            self._resume(state)
        else:
            if self.checkpoints:
                self.group.first(self.checkpoints.reset)
            self._announce_fit(resumed=False)
        del state  # It holds a copy of the weights.
        total, show = trainer.estimated_stepping_batches, self.settings.progress and self.group.leads
        stop = None if self.position else self._ended()
        try:
            with self.interrupts.caught(), Progress("Training", total, show, trainer.global_step) as bar:
                while stop is None:
                    stop = self._epoch(bar)
        except KeyboardInterrupt:  # In the middle of a step, so the last checkpoint stays.
            if self.group.size > 1:  # The others can't be brought to the same place.
                raise
            stop = "interrupted"
        self.average.apply()
        self.best.restore()
        trainer.best_epochs = self.best.epochs
        if not all_finite(self.stepper.dense):
            raise self.stepper.diverged("The weights are not finite", trainer.global_step)
        return stop

    def _epoch(self, bar: Progress) -> Stop | None:
        if not self.position:
            self.stage.log, self.stage.losses, self.seconds = Log(), Log(), 0.0
            self._announce_epoch()
        stop = self._steps(bar)
        if not self.position:
            raise no_batches("training", self.trainer.current_epoch + 1)
        # An epoch that was cut short is validated too, after its checkpoint: a resumed run never sees that.
        self._end_epoch(bar)
        if stop is None and (stop := self._ended() or self._signals()[0]) and self.checkpoints:
            self.epochs.mark()
            self._save(self.checkpoints)
        return stop

    def _announce_fit(self, resumed: bool) -> None:
        notify(self.trainer, "on_fit_start", self.task)

    def _announce_epoch(self) -> None:
        self.task.on_train_epoch_start()
        notify(self.trainer, "on_train_epoch_start", self.task)

    def _steps(self, bar: Progress) -> Stop | None:
        """Train to the end of the epoch, or give the reason for stopping short of it."""
        trainer, settings, checkpoints = self.trainer, self.settings, self.checkpoints
        if self._out_of_steps():
            return "completed"
        batches = enumerate(self.epochs.iterate(trainer.current_epoch, self.position), self.position)
        start = time.monotonic() - self.seconds
        while step := list(islice(batches, settings.accumulate_grad_batches)):
            turns.let_others_in()
            outputs = self.stepper.step(step, trainer.global_step + 1)
            trainer.global_step += self.stepper.steps_per_call
            self.position += len(step)
            self.average.update(trainer.global_step)
            self._after_step(step, outputs, bar)
            bar.advance(self.stepper.rows, 1)
            self.seconds = time.monotonic() - start
            stop, due = self._signals()
            stop = "completed" if self._out_of_steps() else stop
            if checkpoints and (stop or due):
                self._save(checkpoints)
            if stop and (stop == "completed" or self.position != self.epochs.count):
                return stop
        return None

    def _after_step(self, step: list[tuple[int, Any]], outputs: list[Any], bar: Progress) -> None:
        if self.trainer.callbacks:
            for (index, batch), output in zip(step, outputs, strict=True):
                shown = batch.batch if isinstance(batch, Filler) else batch
                notify(self.trainer, "on_train_batch_end", self.task, output, shown, index)

    def _asked_to_stop(self) -> bool:
        return bool(self.trainer.should_stop)

    def _out_of_steps(self) -> bool:
        trainer, settings = self.trainer, self.settings
        return trainer.global_step >= (settings.max_steps or math.inf) or trainer.current_epoch >= (
            settings.max_epochs or math.inf
        )

    def _ended(self) -> Stop | None:
        """Between epochs, return why the run would not go on even if it were resumed, or None."""
        if self._out_of_steps():
            return "completed"
        waited = self.trainer.current_epoch - max(self.best.epochs, default=self.trainer.current_epoch)
        return "early_stop" if waited >= (self.settings.patience or math.inf) else None

    def _signals(self) -> tuple[Stop | None, bool]:
        """Return why any rank was asked to stop, if one was, and whether a checkpoint is due."""
        trainer, checkpoints = self.trainer, self.checkpoints
        due = bool(checkpoints and self.group.leads and checkpoints.due(trainer.global_step))
        late = time.monotonic() >= self.deadline
        interrupted, late, asked, due = self.group.any(
            [self.interrupts.seen, late, self._asked_to_stop(), due]
        )
        return "interrupted" if interrupted else "time_limit" if late else "callback" if asked else None, due

    def _end_epoch(self, bar: Progress) -> None:
        trainer, monitor = self.trainer, self.settings.monitor
        epoch, self.stage.rows = trainer.current_epoch + 1, 1
        self.task.on_train_epoch_end()
        follow_first(self.task, self.group)
        training = self.stage.losses.over(self.group).result() | self.stage.log.over(self.group).result()
        validation: dict[str, float] = {}
        trainer.callback_metrics.update(training)
        with self.average.applied():
            if self.held_out is not None:
                validation = Evaluation(trainer, self.task, self.held_out, in_fit=True).score("validation")
            values = training | validation
            bar.note = f"epoch {epoch}, loss {training.get('loss', math.nan):.4g}"
            if monitor is not None:
                if monitor not in values:
                    raise TrainingError(f"monitor: nothing logs {quote(monitor)}. {suggest(monitor, values)}")
                self.best.update(values[monitor], epoch)
                bar.note += f", {'validation' if monitor in validation else monitor} {values[monitor]:.4g}"
        self._record_epoch(training, validation)
        self.stepper.advance("epoch", epoch, values)
        notify(trainer, "on_train_epoch_end", self.task)
        trainer.current_epoch, self.position = epoch, 0

    def _record_epoch(self, training: dict[str, float], validation: dict[str, float]) -> None:
        trainer = self.trainer
        trainer.history.append(
            {
                "epoch": trainer.current_epoch + 1,
                "step": trainer.global_step,
                "seconds": self.seconds,
                "learning_rate": self.stepper.learning_rate,
                "training": training,
                "validation": validation,
            }
        )

    def _identity(self) -> dict[str, Any]:
        """Return what a resumed run must share with its checkpoint, by the name that the error gives it."""
        runtime, settings = self.trainer.runtime, self.settings.model_dump(exclude=FREE_SETTINGS)
        return {
            **{f"value of {name}": value for name, value in settings.items()},
            "number of batches": self.epochs.count,
            "set of training data": fingerprint(self.epochs.loader, runtime),
            "set of validation data": fingerprint(self.held_out, runtime),
            "network": {
                name: None if is_lazy(value) else list(getattr(value, "shape", ()))
                for name, value in self.task.state_dict().items()
            },
            "optimizer or scheduler": self.stepper.identity(),
            "set of callbacks": [type(each).__name__ for each in self.stateful],
        }

    def _save(self, checkpoints: Checkpoints) -> None:
        if (state := self._gathered_state()) is not None:
            checkpoints.save(state)

    def _gathered_state(self) -> dict[str, Any] | None:
        """Return all that a resumed run needs on rank 0, and None elsewhere. Every rank must call this."""
        trainer = self.trainer
        logs = [each.over(self.group).entries for each in (self.stage.log, self.stage.losses)]
        randoms = self.group.gather([trainer.runtime.random_state(), self.epochs.start_state])
        return self._state() | {"logs": logs, "random": randoms} if self.group.leads else None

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
            "metrics": trainer.callback_metrics,
            "callbacks": [each.state_dict() for each in self.stateful],
        }

    def _checkpoint(self) -> dict[str, Any] | None:
        if self.checkpoints is None:
            raise TrainingError("Resuming needs the folder of the run: give default_root_dir.")
        state = self.checkpoints.load()
        if state is None:
            logger.info("The run ended before its first checkpoint, so it starts from the beginning.")
        else:
            check_same_run(state["identity"], self.identity, self.checkpoints.path)
        return state

    def _resume(self, state: Mapping[str, Any]) -> None:
        trainer = self.trainer
        trainer.current_epoch, trainer.global_step, self.position, self.seconds = state["position"]
        trainer.history, trainer.callback_metrics = state["history"], state["metrics"]
        # The opening hooks set up what no checkpoint holds. Whatever else they change is loaded over.
        self._announce_fit(resumed=True)
        if self.position:
            self._announce_epoch()
        if trainer.current_epoch:
            start_workers(self.epochs.own)
            start_workers(self.held_out if self.group.size == 1 else None)
        self.task.load_state_dict(state["task"])
        self.stepper.load_state_dict(state["stepper"])
        self.average.load(state["average"])
        self.best.load_state_dict(state["best"])
        if self.group.leads:
            self.stage.log, self.stage.losses = map(Log, state["logs"])
        # A rank that the stopped run didn't have keeps its fresh random stream.
        known = self.group.rank < len(state["random"])
        random, epoch_random = state["random"][self.group.rank if known else 0]
        self.epochs.load(epoch_random)
        for callback, saved in zip(self.stateful, state["callbacks"], strict=True):
            callback.load_state_dict(saved)
        if known:
            trainer.runtime.set_random_state(random)
        logger.info(f"Resuming after step {trainer.global_step:,}.")


def check_same_run(saved: Mapping[str, Any], now: Mapping[str, Any], place: object) -> None:
    """Refuse to resume the run saved at `place` if its identity differs from the present one.

    A key that the saved run lacks came with a later version, and is not compared.
    """
    for name, value in saved.items():
        if value != now.get(name):
            raise TrainingError(
                f"{place} is from a run with another {name}. Resume with the same data, config and seed, "
                "or start anew without resume."
            )
