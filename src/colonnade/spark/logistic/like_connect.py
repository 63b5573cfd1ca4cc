"""What makes sgd take the steps of `pyspark.ml.connect`: its first point, its rate and its batches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from colonnade.engine.distributed.shares import Filler, Shared
from colonnade.spark.logistic.objective import LogisticObjective
from colonnade.spark.logistic.vectors import Positions


def start(objective: LogisticObjective) -> Tensor:
    """Return the point of a new `torch.nn.Linear` with an output for each class, under the fit's seed."""
    examples, options = objective.examples, objective.options
    generator, bound = torch.Generator().manual_seed(options.seed), examples.width**-0.5
    weight, bias = (
        torch.empty(len(examples.priors), width, dtype=torch.float32).uniform_(
            -bound, bound, generator=generator
        )
        for width in (examples.width, 1)
    )
    point = torch.cat([weight, bias * options.intercept], 1).to(examples.weights)
    return point[1:] - point[:1] if examples.outputs == 1 else point


def learning_rate(objective: LogisticObjective) -> float:
    """Return the size of a step.

    For two classes, `pyspark.ml.connect` has two outputs, which move equally in opposite directions. Our one
    output is their difference, so it moves twice as far.
    """
    return objective.options.learning_rate * (2 if objective.examples.outputs == 1 else 1)


@dataclass
class BatchesInOrder(Shared):
    """This worker's rows in their own order, `size` at a time. The last batch is filled from the first rows.

    `total` is the number of rows on all the `workers`.
    """

    places: Positions
    total: int
    workers: int
    size: int

    def __len__(self) -> int:
        return math.ceil(self.total / (self.workers * self.size))

    def __iter__(self) -> Iterator[Any]:
        return self.iterate(0, 0)

    def iterate(self, epoch: int, start: int) -> Iterator[Any]:
        order = torch.from_numpy(self.places.argsort())
        for step in range(start, len(self)):
            turns = torch.arange(step * self.size, (step + 1) * self.size)
            yield order[turns % len(order)] if len(order) else Filler(order)
