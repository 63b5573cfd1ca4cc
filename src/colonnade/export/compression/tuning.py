"""Fine-tuning under compression."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from colonnade.engine.callbacks import Callback
from colonnade.learners.neural.compression.forms import Floats, Stored, floats

if TYPE_CHECKING:
    from colonnade.engine.task import Task
    from colonnade.engine.trainer import Trainer


def assign(weight: torch.Tensor, values: Floats) -> None:
    """Overwrite a weight's values in place, unseen by autograd."""
    weight.detach().copy_(torch.from_numpy(values))


class _Weight:
    """A compressed parameter, and the unrounded values behind it."""

    def __init__(self, parameter: torch.Tensor, form: Stored, exact: Floats) -> None:
        self.parameter, self.form, self.exact, self.shown = parameter, form, exact, form.values()

    def follow(self) -> None:
        steps = floats(self.parameter) - self.shown
        # A step moves few rows of a large embedding table, and rounding the rest would cost the most.
        rows = np.flatnonzero(steps.reshape(len(steps), -1).any(1))
        exact = self.exact[rows] + steps[rows]
        if (table := self.form.table) is not None:  # Or a value could drift too far to ever come back.
            exact = exact.clip(table[0], table[-1])
        self.exact[rows], self.shown[rows] = exact, self.form.rows(rows).nearest(exact).values()
        assign(self.parameter, self.shown)


class StraightThrough(Callback):
    """Keeps the weights compressed, so that the loss and its gradients are those of the compressed model.

    A step is mostly too small to reach the next value that a weight may take, so the steps add up in an
    unrounded copy. This needs nothing of the module or of the optimizer. Masks, scales and tables stay fixed.
    """

    def __init__(
        self, weights: Mapping[str, torch.Tensor], forms: Mapping[str, Stored], exact: Mapping[str, Floats]
    ) -> None:
        self.weights = [_Weight(weights[name], form, exact[name]) for name, form in forms.items()]

    def on_train_batch_end(
        self, trainer: "Trainer", task: "Task", outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        for weight in self.weights:
            weight.follow()
