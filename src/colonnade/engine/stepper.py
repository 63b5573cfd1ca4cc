"""One optimizer step: accumulation, penalties, clipping and schedules."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain
from typing import Any

import torch
from torch.optim import LBFGS, Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from colonnade.engine.batches import count_rows, leaves
from colonnade.engine.distributed.replicas import add_gradients, lone_row
from colonnade.engine.distributed.shares import Filler
from colonnade.engine.logs import Log
from colonnade.engine.runtime import Runtime
from colonnade.engine.schedules import Schedule, load_scheduler_state, optimizers_of, scheduler_state
from colonnade.engine.settings import Settings
from colonnade.engine.task import Stage, Task
from colonnade.engine.weights import all_finite, dense_parameters
from colonnade.errors import TrainingError, quote, suggest


class DivergedError(TrainingError):
    """The loss or the weights are not finite. Resuming would end the same way."""


def gradient_values(weights: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Return the weights' gradients as dense tensors that can be changed in place."""
    values = []
    for weight in weights:
        if weight.grad is not None and weight.grad.is_sparse:
            weight.grad = weight.grad.coalesce()
            values.append(weight.grad.values())
        elif weight.grad is not None:
            values.append(weight.grad)
    return values


class Stepper:
    """Takes a task's optimizer steps. All its optimizers step together, on one loss."""

    steps_per_call = 1  # What a call of `step` adds to the Trainer's `global_step`.

    def __init__(self, task: Task, stage: Stage, runtime: Runtime, settings: Settings) -> None:
        self.task, self.stage, self.runtime, self.settings = task, stage, runtime, settings
        self.optimizers, self.schedules = self._configure()
        # Frozen weights too, since a hook may thaw them later.
        groups = [group["params"] for each in self.optimizers for group in each.param_groups]
        self.weights = list({id(each): each for each in chain(task.parameters(), *groups)}.values())
        self.dense = dense_parameters(task)
        self.clips = any((settings.clip_global_norm, settings.clip_norm, settings.clip_value))
        self.uses_lbfgs = any(isinstance(each, LBFGS) for each in self.optimizers)
        self.rows = 0  # In the last step, on all ranks.

    def _configure(self) -> tuple[list[Optimizer], list[Schedule]]:
        return optimizers_of(self.task.configure_optimizers())

    def step(self, batches: Sequence[tuple[int, Any]], step: int) -> list[Any]:
        """Take one step on the numbered batches, and return what `training_step` gave for each."""
        start = self.runtime.random_state() if self.uses_lbfgs else {}
        loss, outputs = self._gradients(batches, step)
        if loss is not None:
            for optimizer in self.optimizers:
                tries_points = isinstance(optimizer, LBFGS)
                self._update(optimizer, self._closure(batches, start, loss) if tries_points else None)
            self.advance("step", step, {})
        return outputs

    def _update(self, optimizer: Optimizer, closure: Any) -> None:
        if closure is None:
            optimizer.step()
        else:
            optimizer.step(closure)

    def _closure(self, batches: Sequence[tuple[int, Any]], start: Mapping[str, Any], first: float) -> Any:
        """Return the closure with which L-BFGS tries points. Each sees the same dropout, and logs nothing."""
        known = [first]

        def closure() -> float:
            if known:
                return known.pop()
            self.runtime.set_random_state(start)
            with self._unlogged():
                return self._gradients(batches, None)[0] or 0.0

        return closure

    def _gradients(
        self, batches: Sequence[tuple[int, Any]], step: int | None
    ) -> tuple[float | None, list[Any]]:
        """Compute the gradients, and return the loss (None if no batch counts) and each batch's output.

        With no `step`, L-BFGS is only trying the point, so the loss may overflow.
        """
        for weight in self.weights:
            weight.grad = None
        group, failure = self.runtime.group, None
        total, total_weight, outputs, self.rows = 0.0, 0.0, [], 0
        whole = not self._weighs(len(batches))
        for index, batch in batches:
            if isinstance(batch, Filler):
                with self._unlogged():
                    outputs.append(self._run(batch.batch, index))
                continue
            outputs.append(self._run(batch, index))
            self.rows += self.stage.rows
            loss, share = self._loss_of(outputs[-1])
            if loss is None:
                continue
            value = loss.item()
            if step is not None and not math.isfinite(value):
                failure = failure or self.diverged(f"The loss is {value}", step, batch)
                continue
            self._backward(loss if whole else loss * share)
            total, total_weight = total + value * share, total_weight + share
            self.stage.losses.add("loss", value, "mean", share)
        if group.size > 1:
            sums = [total, total_weight, self.rows, failure is not None]
            total, total_weight, rows, failures = add_gradients(self.weights, sums, group)
            self.rows = int(rows)
            failure = next(filter(None, group.gather(failure))) if failures else None
        if failure is not None:
            raise failure
        if not total_weight:
            return None, outputs
        if not whole and (gradients := gradient_values(self.weights)):
            torch._foreach_div_(gradients, total_weight)
        return total / total_weight + self._finish_gradients(), outputs

    def _weighs(self, batches: int) -> bool:
        """Return whether each loss is weighted by its rows. One whole batch's mean needs no weighing."""
        return batches > 1 or self.runtime.group.size > 1

    def _backward(self, loss: torch.Tensor) -> None:
        loss.backward()

    def _finish_gradients(self) -> float:
        """Add the penalty's gradients, clip the sum, and return the penalty."""
        penalty = self._penalise() if (self.settings.l1 or self.settings.l2) and self.dense else 0.0
        if self.clips and (gradients := gradient_values(self._clipped())):
            self._clip(gradients)
        return penalty

    def _clipped(self) -> list[torch.Tensor]:
        return self.weights

    def _run(self, batch: Any, index: int) -> Any:
        self.stage.rows = count_rows(batch) or 1
        lone = self.stage.rows == 1 and self.runtime.group.size > 1
        with self.runtime.autocast(), lone_row(self.task) if lone else nullcontext():
            return self._training_step(batch, index)

    def _training_step(self, batch: Any, index: int) -> Any:
        return self.task.training_step(self.runtime.move(batch), index)

    @contextmanager
    def _unlogged(self) -> Iterator[None]:
        stage = self.stage
        logs, (stage.log, stage.losses) = (stage.log, stage.losses), (Log(), Log())
        try:
            yield
        finally:
            stage.log, stage.losses = logs

    def _loss_of(self, output: Any) -> tuple[torch.Tensor | None, float]:
        loss, share = output, float(self.stage.rows)
        if isinstance(output, Mapping):
            loss, share = output.get("loss"), float(output.get("weight", share))
        if output is None or not share:  # A mean over nothing is often NaN, and counts for nothing.
            return None, 0.0
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1 or not loss.requires_grad:
            problem = (
                f"gave {quote(output)}. Return the mean loss: a tensor of one number that depends on "
                "trainable weights, or a dict with it under 'loss'."
            )
        elif not 0 < share < math.inf:
            problem = f"gave the weight {share}. Give the denominator of the loss's mean: 0 or more."
        else:
            return loss, share
        raise TrainingError(f"{type(self.task).__name__}.training_step {problem}")

    def _penalise(self) -> float:
        terms = ((self.settings.l1, torch.abs), (self.settings.l2, torch.square))
        penalty = torch.stack(
            [scale * size(each).sum() for scale, size in terms if scale for each in self.dense]
        ).sum()
        penalty.backward()
        return penalty.item()

    def _clip(self, gradients: list[torch.Tensor]) -> None:
        settings = self.settings
        if settings.clip_global_norm:
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
            scale = (settings.clip_global_norm / (norm + 1e-6)).clamp(max=1)
            # Reading the scale is free on the CPU, and saves a pass over the gradients. A GPU would stall.
            if not scale.is_cpu or scale.item() != 1:
                torch._foreach_mul_(gradients, scale)
        if settings.clip_norm:
            for gradient in gradients:
                gradient.mul_((settings.clip_norm / (gradient.norm() + 1e-6)).clamp(max=1))
        if settings.clip_value:
            for gradient in gradients:
                gradient.clamp_(-settings.clip_value, settings.clip_value)

    def advance(self, interval: str, count: int, values: Mapping[str, float]) -> None:
        """Step the schedulers that are due after `count` steps or epochs."""
        for scheduler, own_interval, frequency, monitor in self.schedules:
            if own_interval != interval or count % frequency:
                continue
            if not isinstance(scheduler, ReduceLROnPlateau):
                scheduler.step()
            elif (name := monitor or self.settings.monitor) is not None and name in values:
                scheduler.step(values[name])
            else:
                raise TrainingError(
                    f"ReduceLROnPlateau follows a logged value at each epoch's end, and {quote(name)} isn't "
                    f"one. Give it the interval 'epoch' and a 'monitor'. {suggest(name, values)}"
                )

    @property
    def learning_rate(self) -> float:
        """The current rate of the first optimizer's first group of weights."""
        return float(self.optimizers[0].param_groups[0]["lr"])

    def diverged(self, what: str, step: int, batch: Any = None) -> DivergedError:
        """Return the error that says `what` is not finite at this step, with the likeliest cause."""
        if not all_finite(each for each in leaves(batch) if isinstance(each, torch.Tensor)):
            cause = "The likely cause is the NaN or infinity in this batch: replace it, or drop its row."
        elif step <= 1 and all_finite(self.dense):
            cause = "No weight has changed yet, so look for a division by 0 or a log of 0 in a custom part."
        else:
            cause = (
                f"The likely cause is too high a learning rate (now {self.learning_rate:.3g}): lower it, "
                "or clip the gradients. Unscaled inputs or targets can cause it too."
            )
        return DivergedError(f"{what} at step {step}. {cause}")

    def identity(self) -> list[Any]:
        """List the classes of the optimizers and schedulers, and the optimizers' numeric options.

        A resumed run compares these, since loading a checkpoint would replace them in silence.
        """
        kinds = [type(each).__name__ for each in (*self.optimizers, *(s.scheduler for s in self.schedules))]
        options = (item for each in self.optimizers for item in each.defaults.items())
        return [*kinds, *(f"{key}={value}" for key, value in options if isinstance(value, float | tuple))]

    def state_dict(self) -> dict[str, Any]:
        """Return the states of the optimizers and schedulers, for a checkpoint."""
        return {
            "optimizers": [each.state_dict() for each in self.optimizers],
            "schedulers": [scheduler_state(each.scheduler) for each in self.schedules],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
            vars(optimizer)["_opt_called"] = True  # Or its schedulers may warn that it has never stepped.
        for schedule, saved in zip(self.schedules, state["schedulers"], strict=True):
            load_scheduler_state(schedule.scheduler, saved)
