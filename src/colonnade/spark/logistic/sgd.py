"""Minibatch SGD with momentum, as a Task for the Trainer."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from colonnade.engine.distributed.shares import Filler, Shared
from colonnade.engine.runtime import Runtime
from colonnade.engine.stepper import DivergedError
from colonnade.engine.task import Task
from colonnade.engine.trainer import Trainer
from colonnade.errors import TrainingError
from colonnade.spark.logistic import like_connect
from colonnade.spark.logistic.objective import LogisticObjective, losses
from colonnade.spark.logistic.options import PLACE_BITS
from colonnade.spark.logistic.vectors import Positions
from colonnade.system.group import Group

PATIENCE = 5  # Epochs that may pass without a gain of `tol`, and spans of the momentum's memory.


def _numbered(places: Positions, group: Group) -> tuple[Positions, int]:
    """Return each row's number in the whole frame, and how many numbers there are."""
    partitions, rows = np.divmod(places, 2**PLACE_BITS)
    counts = np.zeros(max(group.gather(int(partitions.max(initial=0)))) + 1, np.int64)
    np.maximum.at(counts, partitions, rows + 1)
    counts = np.max(group.gather(counts), axis=0)
    return (counts.cumsum() - counts)[partitions] + rows, int(counts.sum())


@dataclass
class Batches(Shared):
    """This worker's row numbers in each of the batches that one process would draw."""

    numbers: Positions
    total: int
    size: int
    seed: int

    def __len__(self) -> int:
        return math.ceil(self.total / self.size)

    def __iter__(self) -> Iterator[Any]:
        return self.iterate(0, 0)

    def iterate(self, epoch: int, start: int) -> Iterator[Any]:
        turns = np.random.default_rng([self.seed % 2**64, epoch]).permutation(self.total)[self.numbers]
        order = turns.argsort()
        ends = turns[order].searchsorted(np.arange(len(self) + 1) * min(self.size, self.total))
        for step in range(start, len(self)):
            rows = torch.from_numpy(order[ends[step] : ends[step + 1]])
            yield rows if len(rows) else Filler(rows)


class Descent(Task):
    """Trains the coefficients, and stops the Trainer once the objective no longer falls.

    `rows` is the number of rows on all workers, and `steps` the number of steps in an epoch.
    """

    def __init__(self, objective: LogisticObjective, rows: int, steps: int) -> None:
        super().__init__()
        self.objective, self.rows, options = objective, rows, objective.options
        start, self.rate = objective.start(), options.learning_rate
        if options.like_connect:
            start, self.rate = like_connect.start(objective), like_connect.learning_rate(objective)
        self.point = torch.nn.Parameter(start)
        # Momentum overshoots, so epochs of few steps get worse for a while on the way down.
        self.patience = PATIENCE * max(1, 1 / (1 - options.momentum) / steps)
        self.best, self.waited = math.inf, 0

    def training_step(self, batch: Tensor, batch_idx: int) -> Tensor | None:
        if not len(batch):
            return None
        examples = self.objective.examples
        logits = examples.matrix.take(batch).times(self.point[:, :-1]) + self.objective.biases(self.point)
        # Over the mean weight of all rows: dividing by the batch's own would shift the optimum.
        return losses(logits, examples.labels[batch]) @ examples.weights[batch] * (self.rows / len(batch))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        options = self.objective.options
        optimizer = torch.optim.SGD([self.point], self.rate, options.momentum)
        if options.l1 or options.l2:
            optimizer.register_step_post_hook(self._shrink)
        return optimizer

    @torch.no_grad()
    def _shrink(self, *_: Any) -> None:
        """Take the penalties' proximal step, which is stable however strong they are for one feature."""
        objective, point = self.objective, self.point
        rate = self.rate / (1 - objective.options.momentum)
        point.copy_(
            point.sign() * (point.abs() - rate * objective.l1).clamp(min=0) / (1 + rate * objective.l2)
        )

    @torch.no_grad()
    def on_train_epoch_end(self) -> None:
        objective = self.objective
        value = objective(self.point)[0] + objective.l1_penalty(self.point)
        self.waited = 0 if value < self.best * (1 - objective.options.tol) else self.waited + 1
        self.best = min(self.best, value)
        self.trainer.should_stop = objective.options.stops_early and self.waited >= self.patience


def solve(objective: LogisticObjective, runtime: Runtime) -> tuple[Tensor, int, bool]:
    """Minimize the objective, and return the last point, the epochs, and whether they converged."""
    options, examples, group = objective.options, objective.examples, runtime.group
    rows = sum(group.gather(len(examples)))
    batches: Batches | like_connect.BatchesInOrder
    if options.like_connect:
        batches = like_connect.BatchesInOrder(examples.places, rows, group.size, options.batch_size)
    else:
        batches = Batches(*_numbered(examples.places, group), options.batch_size, options.seed)
    task = Descent(objective, rows, len(batches))
    trainer = Trainer(max_epochs=options.max_iter, device=runtime.device, workers=1, progress=False)
    trainer.runtime = replace(trainer.runtime, group=group)  # The workers are there already.
    try:
        trainer.fit(task, batches)
    except DivergedError:
        raise TrainingError(
            f"sgd diverged with learningRate={options.learning_rate:g}. Lower it, or use solver='lbfgs'."
        ) from None
    if trainer.state.stopped == "interrupted":
        raise KeyboardInterrupt
    return task.point.detach(), trainer.current_epoch, task.waited >= task.patience
