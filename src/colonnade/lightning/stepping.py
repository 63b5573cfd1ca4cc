"""The engine's optimizer step with Lightning's hooks, and manual optimization."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from colonnade.engine.distributed.replicas import add_gradients
from colonnade.engine.distributed.shares import Filler
from colonnade.engine.logs import Log
from colonnade.engine.schedules import Schedule, optimizers_of
from colonnade.engine.stepper import Stepper, gradient_values
from colonnade.errors import ConfigError, TrainingError, quote, suggest
from colonnade.lightning.logged import LoggingStage
from colonnade.lightning.module import LightningModule


def fitted_to(step: Callable[..., Any]) -> Callable[..., Any]:
    """Return a step method that takes `batch_idx`, which the user's may leave out."""
    parameters = inspect.signature(step).parameters
    if any(each.kind is each.VAR_POSITIONAL for each in parameters.values()):
        return step
    if "dataloader_iter" in parameters:
        raise TrainingError(
            f"{step.__name__} takes dataloader_iter, but the Trainer must count the batches itself in order "
            "to resume. Take a batch."
        )
    if list(parameters)[1:] in ([], ["dataloader_idx"]):
        return lambda batch, index, *loader: step(batch, *loader)
    return step


def _without_checked_keys(given: Any) -> Any:
    """Drop the keys of a scheduler's dict that say what the engine does anyway."""
    if isinstance(given, Mapping):
        if "scheduler" not in given:
            return {key: _without_checked_keys(value) for key, value in given.items()}
        implied = {"strict": True, "reduce_on_plateau": isinstance(given["scheduler"], ReduceLROnPlateau)}
        return {key: value for key, value in given.items() if key not in implied or implied[key] != value}
    return [_without_checked_keys(each) for each in given] if isinstance(given, list | tuple) else given


class HookedStepper(Stepper):
    """Calls Lightning's hooks around each batch and step, and accumulates gradients as Lightning does."""

    task: LightningModule
    stage: LoggingStage

    def _configure(self) -> tuple[list[Optimizer], list[Schedule]]:
        self.trainer = trainer = self.task.trainer
        self.training_step = fitted_to(self.task.training_step)
        self.open_batch: tuple[Any, Any, int] | None = None  # It still awaits `on_train_batch_end`.
        self.last_values: dict[str, float] = {}  # What the latest batch logged.
        self.batches, self.batch_idx, self.loss = 1, 0, 0.0
        self.tries_point = False  # Whether L-BFGS is running the batches again.
        found = optimizers_of(_without_checked_keys(self.task.configure_optimizers()))
        trainer.optimizers, trainer.lr_scheduler_configs = found
        return found

    def step(self, batches: Sequence[tuple[int, Any]], step: int) -> list[Any]:
        self.batches, self.tries_point = len(batches), False
        with self.stage.accepting(in_batch=True):
            return self._optimize(batches, step)

    def _optimize(self, batches: Sequence[tuple[int, Any]], step: int) -> list[Any]:
        for optimizer in self.optimizers:
            self.trainer.call("on_before_zero_grad", optimizer)
        return super().step(batches, step)

    def _training_step(self, batch: Any, index: int) -> Any:
        batch, self.batch_idx = self.trainer.to_device(batch, 0), index
        if self.tries_point:
            return self.training_step(batch, index)
        if self.trainer.call("on_train_batch_start", batch, index) == -1:
            raise TrainingError(
                "on_train_batch_start returned -1, but an epoch can't be ended early. Return None from "
                "training_step to skip a batch, or set trainer.should_stop."
            )
        output = self.training_step(batch, index)
        self.open_batch = output, batch, index
        return output

    def _run(self, batch: Any, index: int) -> Any:
        self.close_batch()
        return super()._run(batch, index)

    def close_batch(self) -> None:
        """End the latest batch, and report what it logged."""
        if self.open_batch is None or self.tries_point:
            return
        (output, batch, index), self.open_batch = self.open_batch, None
        if isinstance(output, torch.Tensor):
            output = {"loss": output}
        if isinstance(output, Mapping) and isinstance(output.get("loss"), torch.Tensor):
            output = {**output, "loss": output["loss"].detach() / self.settings.accumulate_grad_batches}
        self.last_values = {}
        self._report()  # Before the hook too, which may read `callback_metrics`.
        with self.stage.accepting(in_batch=True):
            self.trainer.call("on_train_batch_end", output, batch, index)
        self._report()

    def _report(self) -> None:
        values = self.stage.step_values(self.runtime.group)
        self.last_values |= self.trainer.report(values, self.stage.routes)

    @contextmanager
    def _unlogged(self) -> Iterator[None]:
        self.close_batch()
        kept, self.stage.step_log = self.stage.step_log, Log()
        try:
            with super()._unlogged():
                yield
        finally:
            self.stage.step_log = kept

    def _loss_of(self, output: Any) -> tuple[torch.Tensor | None, float]:
        # To Lightning, every key but "loss" is the user's own, so none is a weight.
        return super()._loss_of(output.get("loss", output) if isinstance(output, Mapping) else output)

    def _weighs(self, batches: int) -> bool:
        return self.runtime.group.size > 1

    def _backward(self, loss: torch.Tensor) -> None:
        # Each batch counts alike, also in an epoch's last, shorter step. Several workers' gradients are
        # later divided by the rows of all the step's batches, which has the batches' number in it.
        share = self.batches if self.runtime.group.size > 1 else 1
        if share != self.settings.accumulate_grad_batches:
            loss = loss * share / self.settings.accumulate_grad_batches
        self._hooked_backward(loss)

    def _hooked_backward(self, loss: torch.Tensor, *args: Any, **kwargs: Any) -> None:
        self.trainer.call("on_before_backward", loss)
        self.task.backward(loss, *args, **kwargs)
        self.trainer.call("on_after_backward")

    def _gradients(
        self, batches: Sequence[tuple[int, Any]], step: int | None
    ) -> tuple[float | None, list[Any]]:
        loss, outputs = super()._gradients(batches, step)
        self.loss, self.tries_point = loss or 0.0, loss is not None
        return loss, outputs

    def _finish_gradients(self) -> float:
        for optimizer in self.optimizers:
            self.trainer.call("on_before_optimizer_step", optimizer)
        return super()._finish_gradients()

    def _clipped(self) -> list[torch.Tensor]:
        # Lightning passes over a weight that no optimizer holds, even if it has a gradient.
        return [
            weight for each in self.optimizers for group in each.param_groups for weight in group["params"]
        ]

    def _update(self, optimizer: Optimizer, closure: Any) -> None:
        known = closure or (lambda: torch.tensor(self.loss))
        self.task.optimizer_step(self.trainer.current_epoch, self.batch_idx, optimizer, known)

    def advance(self, interval: str, count: int, values: Mapping[str, float]) -> None:
        self.tries_point = False
        self.step_schedulers(interval, self.batch_idx + 1, plateau=False)

    def step_schedulers(self, interval: str, count: int, plateau: bool) -> None:
        """Step the schedulers that are due: those that follow a logged value, or else the others."""
        logged = self.trainer.callback_metrics
        for scheduler, own_interval, frequency, monitor in self.schedules:
            if own_interval != interval or count % frequency:
                continue
            if isinstance(scheduler, ReduceLROnPlateau) != plateau:
                continue
            if plateau and monitor not in logged:
                raise TrainingError(
                    f"ReduceLROnPlateau follows the 'monitor' that configure_optimizers gives, and nothing "
                    f"has logged {quote(monitor)}. {suggest(monitor, logged)}"
                )
            self.task.lr_scheduler_step(scheduler, logged[monitor] if plateau else None)


class ManualStepper(HookedStepper):
    """Leaves the gradients, optimizers and schedulers to `training_step`, and counts the steps it takes."""

    steps_per_call = 0

    def _configure(self) -> tuple[list[Optimizer], list[Schedule]]:
        settings = self.settings
        if settings.clip_global_norm or settings.clip_value or settings.accumulate_grad_batches > 1:
            raise ConfigError(
                "Under manual optimization, gradient_clip_val and accumulate_grad_batches would do nothing. "
                "Call self.clip_gradients, and step the optimizer when you choose."
            )
        optimizers, schedules = super()._configure()
        self.counts = True  # False while this worker runs a row that only keeps it in step with the others.
        for optimizer in optimizers:
            optimizer.register_step_pre_hook(self._before_step)
            optimizer.register_step_post_hook(self._after_step)
        return optimizers, schedules

    def _before_step(self, optimizer: Optimizer, *_: Any) -> None:
        self.trainer.call("on_before_optimizer_step", optimizer)

    def _after_step(self, *_: Any) -> None:
        self.trainer.global_step += 1
        torch.clear_autocast_cache()  # It holds bfloat16 copies of the weights from before the step.

    def _optimize(self, batches: Sequence[tuple[int, Any]], step: int) -> list[Any]:
        ((index, batch),) = batches
        self.counts = not isinstance(batch, Filler)
        if self.counts:
            output = self._run(batch, index)
        else:
            with self._unlogged():
                output = self._run(batch.batch, index)
        self.rows = self.stage.rows * self.runtime.group.size
        return [output]

    def manual_backward(self, loss: torch.Tensor, *args: Any, **kwargs: Any) -> None:
        """Add a loss's gradients, and take the mean of all workers' gradients, weighted by their rows."""
        self._hooked_backward(loss, *args, **kwargs)
        if self.runtime.group.size > 1:
            # Gradients from an earlier call are equal on all workers, so this mean leaves them as they are.
            rows = self.stage.rows * self.counts
            for gradient in gradient_values(self.weights):
                gradient.mul_(rows)
            (total,) = add_gradients(self.weights, [rows], self.runtime.group)
            for gradient in gradient_values(self.weights):
                gradient.div_(total)

    def step_schedulers(self, interval: str, count: int, plateau: bool) -> None:
        """Step none, since `training_step` and the hooks do that."""
