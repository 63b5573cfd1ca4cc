"""The engine's training loop, with Lightning's hooks, times of validation and checkpoints."""

import copy
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from colonnade.engine.distributed.replicas import follow_first
from colonnade.engine.loaders import start_workers
from colonnade.engine.logs import Log
from colonnade.engine.loop import Fit
from colonnade.engine.settings import Stop
from colonnade.errors import ConfigError, TrainingError
from colonnade.lightning.arguments import batches_in
from colonnade.lightning.callbacks import ModelCheckpoint
from colonnade.lightning.evaluating import HookedEvaluation
from colonnade.lightning.loaders import Limited
from colonnade.lightning.logged import LoggingStage, Route, load_metric_states, metric_states
from colonnade.lightning.stepping import HookedStepper, ManualStepper
from colonnade.system.progress import Progress

logger = logging.getLogger("colonnade")


class HookedFit(Fit):
    """One call of Lightning's `Trainer.fit`.

    A checkpoint resumes exactly only if it is taken when a step or an epoch is wholly over, hooks and
    validation included. `_settle` marks those moments, and `ModelCheckpoint` writes at them.

    Args:
        trainer: Gives the module, the settings and the callbacks.
        stage: Where the module's training steps log their values.
        training: The training loader.
        validation: The validation loaders, if there are any.
        checkpoint: What `read_checkpoint` gave for the run to resume, if there is one.
    """

    trainer: Any
    stage: LoggingStage
    stepper: HookedStepper

    def __init__(
        self,
        trainer: Any,
        stage: LoggingStage,
        training: Limited,
        validation: list[Limited],
        checkpoint: dict[str, Any] | None,
    ) -> None:
        module = trainer.lightning_module
        self.stepper_class = HookedStepper if module.automatic_optimization else ManualStepper
        first = validation[0].loader if validation else None
        super().__init__(trainer, module, stage, training.loader, first, {}, training.batches)
        self.validation, self.resumed_from = validation, checkpoint
        self.stateful = []  # A resumed run may have other callbacks, so their states are kept by name.
        self.identity = self._identity()
        self.epochs.mark()  # For a checkpoint of a fit that has no step left to take.
        self.interval = self._validation_interval() if validation else None
        self.batches = 0  # Trained on in all epochs.
        self.validated_at: int | None = None  # The value of `batches` at the latest validation.
        self.validation_values: dict[str, float] = {}
        self.settled = False
        self.cut_short = False
        self.state_at_cut: dict[str, Any] | None = None
        self.unsettled_files: list[tuple[Path, int]] = []  # Written within a hook, each at some step.

    def _validation_interval(self) -> int | None:
        """Return the batches between validations. None is once, at the end of a stream."""
        wanted, count = self.trainer.val_check_interval, self.epochs.count
        if isinstance(wanted, float):
            if count is not None:
                return max(int(wanted * count), 1)
            return batches_in("val_check_interval", wanted, None)
        if count is not None and wanted > count and self.trainer.check_val_every_n_epoch is not None:
            raise ConfigError(
                f"Trainer: val_check_interval={wanted} is more than an epoch's {count} batches. Lower it, or "
                "set check_val_every_n_epoch=None to count across epochs."
            )
        return wanted

    def _announce_fit(self, resumed: bool) -> None:
        trainer = self.trainer
        trainer.call("on_fit_start")
        if self.validation and trainer.num_sanity_val_steps and not resumed:
            self._sanity_check()
        with self.stage.accepting():
            trainer.call("on_train_start")
        trainer.report(self.stage.epoch_values(self.task, self.group), self.stage.routes)

    def _sanity_check(self) -> None:
        """Validate on a few batches, and leave no trace in the random state or the logged values."""
        trainer = self.trainer
        wanted = trainer.num_sanity_val_steps * self.group.size
        loaders = [
            each if wanted < 0 else Limited(each.loader, batches_in("", wanted, each.batches))
            for each in self.validation
        ]
        logged = [
            dict(trainer.callback_metrics),
            dict(trainer.logged_metrics),
            dict(trainer.progress_bar_metrics),
        ]
        trainer.sanity_checking = True
        try:
            with trainer.runtime.session():
                trainer.call("on_sanity_check_start")
                HookedEvaluation(trainer, "validation", loaders).scores()
                trainer.call("on_sanity_check_end")
        finally:
            trainer.sanity_checking = False
        trainer.callback_metrics, trainer.logged_metrics, trainer.progress_bar_metrics = logged

    def _announce_epoch(self) -> None:
        self.validation_values = {}
        with self.stage.accepting():
            self.trainer.call("on_train_epoch_start")

    def _steps(self, bar: Progress) -> Stop | None:
        stop = super()._steps(bar)
        self.cut_short = stop is not None and self.position != self.epochs.count
        return stop

    def _after_step(self, step: list[tuple[int, Any]], outputs: list[Any], bar: Progress) -> None:
        trainer = self.trainer
        self.batches += len(step)
        self.stepper.close_batch()
        trainer.logged_steps += 1
        if trainer.logged_steps % trainer.log_every_n_steps == 0:
            trainer.record(self.stepper.last_values, trainer.logged_steps - 1)
        done = self.batches if trainer.check_val_every_n_epoch is None else self.position
        # An accumulated step may pass over the batch at which validation is due.
        validated = bool(self.interval and done % self.interval < len(step)) and self._validate()
        self.stepper.step_schedulers("step", self.position, plateau=True)
        self._show(bar)
        self._settle(trainer.current_epoch, "step", validated)

    def _validate(self) -> bool:
        """Validate, unless this epoch has no validation or this step has had it. Return whether it ran."""
        every = self.trainer.check_val_every_n_epoch or 1
        if (
            not self.validation
            or (self.trainer.current_epoch + 1) % every
            or self.validated_at == self.batches
        ):
            return False
        self.validated_at = self.batches
        follow_first(self.task, self.group)
        scores = HookedEvaluation(self.trainer, "validation", self.validation).scores()
        self.validation_values = {name: value for own in scores for name, value in own.items()}
        return True

    def _show(self, bar: Progress) -> None:
        shown = (f"{name} {value:.4g}" for name, value in self.trainer.progress_bar_metrics.items())
        bar.note = ", ".join([f"epoch {self.trainer.current_epoch}", *shown])

    def _may_stop(self) -> bool:
        trainer = self.trainer
        return trainer.current_epoch >= (trainer.min_epochs or 0) and trainer.global_step >= (
            trainer.min_steps or 0
        )

    def _asked_to_stop(self) -> bool:
        return bool(self.trainer.should_stop) and self._may_stop()

    def _end_epoch(self, bar: Progress) -> None:
        trainer, stage, epoch = self.trainer, self.stage, self.trainer.current_epoch
        if self.cut_short:  # A resumed run goes on from here, and never sees this early end of the epoch.
            self.state_at_cut = self._gathered_state()
            validated = not self._out_of_steps() and not self.interrupts.seen and self._validate()
        else:
            # A stream's last batch is known only now.
            validated = isinstance(trainer.val_check_interval, float) and self.position != self.epochs.count
            validated = validated and self._validate()
            self.stepper.step_schedulers("epoch", epoch + 1, plateau=False)
        follow_first(self.task, self.group)
        trainer.report(stage.epoch_values(self.task, self.group), stage.routes)
        with stage.accepting():
            trainer.call("on_train_epoch_end", monitors=False)
        values = stage.epoch_values(self.task, self.group)
        trainer.record(trainer.report(values, stage.routes), trainer.logged_steps - 1)
        self._record_epoch(stage.losses.over(self.group).result() | values, self.validation_values)
        trainer.call("on_train_epoch_end", monitors=True)
        stage.reset_metrics(self.task)
        if not self.cut_short:
            self.stepper.step_schedulers("epoch", epoch + 1, plateau=True)
        self._show(bar)
        trainer.current_epoch, self.position = epoch + 1, 0
        stage.log, stage.losses = Log(), Log()
        self.epochs.mark()
        self._settle(epoch, "epoch", validated)
        trainer.save_loggers()

    def _settle(self, epoch: int, ended: str, validated: bool) -> None:
        """Write the checkpoints that are due, now that a "step" or an "epoch" has `ended`."""
        trainer, self.settled = self.trainer, True
        trainer.checkpoint_epoch = epoch
        try:
            files, self.unsettled_files = self.unsettled_files, []
            for path, step in files:
                if step == trainer.global_step and self.group.broadcast(path.exists()):
                    trainer.save_checkpoint(path)
            for callback in trainer.checkpoint_callbacks:
                callback.save_if_due(trainer, ended, validated)
        finally:
            self.settled, trainer.checkpoint_epoch = False, None

    def loop_state(self) -> dict[str, Any] | None:
        """Return the state from which this fit can resume, on rank 0. Every rank must call this."""
        return self.state_at_cut if self.cut_short else self._gathered_state()

    def _gathered_state(self) -> dict[str, Any] | None:
        trainer, stage = self.trainer, self.stage
        counted = self.group.gather(metric_states(self.task))
        if (state := super()._gathered_state()) is None:
            return None
        # Copies, since the state at a cut is written after the epoch's closing hooks have run.
        own = {
            "history": trainer.history,
            "metrics": trainer.callback_metrics,
            "callbacks": {key: each.state_dict() for key, each in trainer.callbacks_by_key().items()},
            "counts": [self.batches, self.validated_at, trainer.logged_steps, trainer.evaluated_batches],
            "validation": self.validation_values,
            "logged": [stage.routes, stage.objects, stage.step_objects],
            "stop_awaits_minimum": bool(trainer.should_stop) and not self._may_stop(),
        }
        return state | copy.deepcopy(own) | {"torchmetrics": counted}

    def _checkpoint(self) -> dict[str, Any] | None:
        assert self.resumed_from is not None
        state = self.resumed_from["loop"]
        saved = state["identity"]
        # The optimizers' options follow their classes, each as name=value.
        kinds = [
            [each for each in own["optimizer or scheduler"] if "=" not in each]
            for own in (saved, self.identity)
        ]
        if kinds[0] != kinds[1]:
            raise TrainingError(
                f"The checkpoint is from a run with {', '.join(kinds[0])}, not {', '.join(kinds[1])}. "
                "To start anew from its weights, use load_from_checkpoint."
            )
        if changed := [name for name, value in saved.items() if value != self.identity.get(name)]:
            logger.warning(
                f"The checkpoint is from a run with another {' and another '.join(changed)}, so this won't "
                "equal an unbroken run. The optimizers keep the checkpoint's options."
            )
        return state

    def _resume(self, state: Mapping[str, Any]) -> None:
        trainer, stage = self.trainer, self.stage
        self.batches, self.validated_at, trainer.logged_steps, trainer.evaluated_batches = state["counts"]
        if self.group.size == 1 and (trainer.num_sanity_val_steps or self.validated_at is not None):
            for each in self.validation:
                start_workers(each.loader)
        self.held_out = None  # Its workers are started, if the stopped run had started them.
        weights = copy.deepcopy(self.task.state_dict())  # The Trainer has loaded them for the opening hooks.
        super()._resume({**state, "task": weights, "callbacks": []})
        for key, callback in trainer.callbacks_by_key().items():
            # One that is new gets its own state, since a tracker opens its run in this call.
            callback.load_state_dict(state["callbacks"].get(key, callback.state_dict()))
        routes, stage.objects, stage.step_objects = state["logged"]
        stage.routes = {name: Route(*route) for name, route in routes.items()}
        self.validation_values, trainer.should_stop = state["validation"], state["stop_awaits_minimum"]
        if self.group.rank < len(state["torchmetrics"]):
            load_metric_states(self.task, state["torchmetrics"][self.group.rank], trainer.runtime.device)
        self.resumed_from = None  # It holds a copy of the weights.


def with_latest_checkpoints(loop: Mapping[str, Any], callbacks: Mapping[str, Any]) -> dict[str, Any]:
    """Return a loop's state in which each `ModelCheckpoint` knows of the files that were written since."""
    latest = {key: each.state_dict() for key, each in callbacks.items() if isinstance(each, ModelCheckpoint)}
    return {**loop, "callbacks": loop["callbacks"] | latest}
