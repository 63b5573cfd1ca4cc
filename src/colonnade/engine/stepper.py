"""One optimizer step: accumulation, penalties, clipping and schedules."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.optim import LBFGS, Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from colonnade.engine.logs import Log, count_rows
from colonnade.engine.runtime import Runtime
from colonnade.engine.settings import Settings
from colonnade.engine.task import Stage, Task
from colonnade.engine.weights import dense_parameters
from colonnade.errors import TrainingError, quote


class DivergedError(TrainingError):
    """The loss or the weights are not finite. Resuming would end the same way."""


class Schedule(NamedTuple):
    scheduler: Any
    interval: str = "epoch"
    monitor: str | None = None


def _schedule(given: Any) -> Schedule:
    if not isinstance(given, Mapping):
        return Schedule(given)
    known = "scheduler" in given and set(given) <= set(Schedule._fields)
    if not known or given.get("interval", "epoch") not in ("step", "epoch"):
        raise TrainingError(
            f"configure_optimizers gave the schedule {quote(given)}. Its keys are scheduler, and optionally "
            "interval ('step' or 'epoch') and monitor."
        )
    return Schedule(**given)


def _optimizers(given: Any) -> tuple[list[Optimizer], list[Schedule]]:
    optimizers, schedules = given, []
    if isinstance(given, Mapping):
        optimizers, schedule = given.get("optimizer"), given.get("lr_scheduler")
        if "monitor" in given and not isinstance(schedule, Mapping):
            schedule = {"scheduler": schedule, "monitor": given["monitor"]}
        schedules = [schedule] if "lr_scheduler" in given else []
    elif isinstance(given, Sequence) and len(given) == 2 and isinstance(given[0], Sequence):
        optimizers, schedules = given
    optimizers = list(optimizers) if isinstance(optimizers, Sequence) else [optimizers]
    if not optimizers or not all(isinstance(each, Optimizer) for each in optimizers):
        raise TrainingError(
            f"configure_optimizers gave {quote(given)}. Return an optimizer, a list of them, "
            "([optimizers], [schedulers]), or {'optimizer': ..., 'lr_scheduler': ...}."
        )
    return optimizers, [_schedule(each) for each in schedules]


class Stepper:
    """All of a task's optimizers step together, on one loss."""

    def __init__(self, task: Task, stage: Stage, runtime: Runtime, settings: Settings) -> None:
        self.task, self.stage, self.runtime, self.settings = task, stage, runtime, settings
        self.optimizers, self.schedules = _optimizers(task.configure_optimizers())
        self.weights = [weight for weight in task.parameters() if weight.requires_grad]
        self.dense = dense_parameters(task)
        self.clips = any((settings.clip_global_norm, settings.clip_norm, settings.clip_value))

    def step(self, batches: Sequence[tuple[int, Any]], step: int) -> list[Any]:
        """Take one step on the numbered batches, and return what `training_step` gave for each."""
        start = self.runtime.random_state() if isinstance(self.optimizers[0], LBFGS) else None
        loss, outputs = self._gradients(batches, step)
        if loss is not None:
            for optimizer in self.optimizers:
                if start is not None and isinstance(optimizer, LBFGS):
                    optimizer.step(self._closure(batches, start, loss))
                else:
                    optimizer.step()
            self.advance("step", {})
        return outputs

    def _closure(self, batches: Sequence[tuple[int, Any]], start: Mapping[str, Any], first: float) -> Any:
        """For L-BFGS, which tries several points: each sees the same dropout, and logs nothing."""
        known = [first]

        def closure() -> float:
            if known:
                return known.pop()
            self.runtime.set_random_state(start)
            log, self.stage.log = self.stage.log, Log()
            try:
                return self._gradients(batches, None)[0] or 0.0
            finally:
                self.stage.log = log

        return closure

    def _gradients(
        self, batches: Sequence[tuple[int, Any]], step: int | None
    ) -> tuple[float | None, list[Any]]:
        for weight in self.weights:
            weight.grad = None
        total, total_weight, outputs = 0.0, 0.0, []
        for index, batch in batches:
            self.stage.rows = count_rows(batch) or 1
            with self.runtime.autocast():
                output = self.task.training_step(self.runtime.move(batch), index)
            outputs.append(output)
            if output is None:
                continue
            loss, share = self._loss_of(output)
            value = loss.item()
            if step is not None and not math.isfinite(value):
                raise self.diverged(f"The loss is {value}", step)
            if share:
                (loss if len(batches) == 1 else loss * share).backward()
                total, total_weight = total + value * share, total_weight + share
                self.stage.losses.add("loss", value, "mean", share)
        if not total_weight:
            return None, outputs
        if len(batches) > 1:
            torch._foreach_div_(self._gradient_values(), total_weight)
        penalty = self._penalise() if self.settings.l1 or self.settings.l2 else 0.0
        if self.clips:
            self._clip()
        return total / total_weight + penalty, outputs

    def _loss_of(self, output: Any) -> tuple[torch.Tensor, float]:
        loss, share = output, self.stage.rows
        if isinstance(output, Mapping):
            loss, share = output.get("loss"), output.get("weight", share)
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1 or not loss.requires_grad:
            raise TrainingError(
                f"{type(self.task).__name__}.training_step gave {quote(output)}. Return the mean loss: a tensor "
                "of one number that depends on trainable weights, or a dict with it under 'loss'."
            )
        return loss, float(share)

    def _gradient_values(self) -> list[torch.Tensor]:
        """The gradients as dense tensors that can be changed in place."""
        values = []
        for weight in self.weights:
            if weight.grad is not None and weight.grad.is_sparse:
                weight.grad = weight.grad.coalesce()
                values.append(weight.grad.values())
            elif weight.grad is not None:
                values.append(weight.grad)
        return values

    def _penalise(self) -> float:
        l1, l2 = self.settings.l1, self.settings.l2
        penalty = torch.stack([l1 * each.abs().sum() + l2 * each.square().sum() for each in self.dense]).sum()
        penalty.backward()
        return penalty.item()

    def _clip(self) -> None:
        gradients, settings = self._gradient_values(), self.settings
        if settings.clip_global_norm:
            norm = torch.nn.utils.get_total_norm(gradients)
            torch._foreach_mul_(gradients, (settings.clip_global_norm / (norm + 1e-6)).clamp(max=1))
        for gradient in gradients:
            if settings.clip_norm:
                gradient.mul_((settings.clip_norm / (gradient.norm() + 1e-6)).clamp(max=1))
            if settings.clip_value:
                gradient.clamp_(-settings.clip_value, settings.clip_value)

    def advance(self, interval: str, values: Mapping[str, float]) -> None:
        for scheduler, own_interval, monitor in self.schedules:
            if own_interval != interval:
                continue
            if not isinstance(scheduler, ReduceLROnPlateau):
                scheduler.step()
            elif (name := monitor or self.settings.monitor) in values:
                scheduler.step(values[name or ""])
            else:
                raise TrainingError(
                    f"ReduceLROnPlateau follows a logged value at each epoch's end, and {quote(name)} isn't one. "
                    f"Set its 'monitor' to one of {sorted(values)}."
                )

    @property
    def learning_rate(self) -> float:
        return float(self.optimizers[0].param_groups[0]["lr"])

    def diverged(self, what: str, step: int) -> DivergedError:
        if step <= 1 and all(weight.isfinite().all() for weight in self.weights):
            cause = (
                "No weight has changed yet, so look for NaN or infinity in the batch, or in a custom part."
            )
        else:
            cause = (
                f"The likely cause is too high a learning rate (now {self.learning_rate:.3g}): lower it, or clip "
                "the gradients. Unscaled inputs or targets can cause it too."
            )
        return DivergedError(f"{what} at step {step}. {cause}")

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizers": [each.state_dict() for each in self.optimizers],
            "schedulers": [each.scheduler.state_dict() for each in self.schedules],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        for schedule, saved in zip(self.schedules, state["schedulers"], strict=True):
            schedule.scheduler.load_state_dict(saved)
