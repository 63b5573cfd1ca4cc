"""Padded sequences of `[..., length, width]`, with a mask of `[..., length]`, and ways to one vector."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from colonnade.learners.neural.layers.dense import Linear
from colonnade.learners.neural.layers.members import Steps, join

Reduction = Literal["sum", "mean", "avg", "max", "last", "attention"]
NO_TARGET = -100  # In a padded target. torch's cross_entropy skips it.
IGNORED = -1e4  # A score that softmax gives no weight. It is finite, since a row may be all padding.


def unpadded(x: Tensor, leading: int) -> tuple[Tensor, Tensor]:
    """Return a padded input with zeros as its padding, and its mask, of the first `leading` dimensions."""
    first = x if x.ndim == leading else x.flatten(leading)[..., 0]
    if not x.is_floating_point():
        return x, first != 0
    return x.nan_to_num(0.0), ~first.isnan()


def masked(values: Tensor, mask: Tensor) -> Tensor:
    """Return the values with zeros at the padding."""
    return torch.where(mask[..., None], values, 0.0)


def padding_bias(mask: Tensor) -> Tensor:
    """Return what attention adds to its scores to ignore the padding.

    It is a product, since a `where` between two numbers would lose its shape in Core ML.
    """
    return ((~mask).float() * IGNORED)[:, None, None]


def mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean over each row's real steps. The values must be zero at the padding."""
    return values.sum(-2) / mask.sum(-1, keepdim=True).clamp(min=1)


def flipped(values: Tensor, mask: Tensor) -> Tensor:
    """Reverse the real steps in each row of `[batch, length, width]`. The padding stays last."""
    places = torch.arange(mask.shape[1], device=mask.device)
    order = torch.where(mask, mask.sum(1, keepdim=True) - 1 - places, places)
    return values.gather(1, order.long()[..., None].expand_as(values))  # Core ML sums a mask as floats.


def waves(places: Tensor, width: int) -> Tensor:
    """Return a vector of fast to slow sines and cosines for each position (Vaswani and others, 2017)."""
    rates = 1e-3 ** torch.linspace(0, 1, (width + 1) // 2, device=places.device)
    angles = places[..., None] * rates
    return torch.cat([angles.sin(), angles.cos()], -1)[..., :width]


def side_by_side(parts: Sequence[Steps | Tensor]) -> Steps:
    """Join sequences and vectors step by step.

    A row has the steps of its longest sequence. Shorter ones go on as zeros, and vectors are repeated.
    """
    masks = [part.mask for part in parts if isinstance(part, Steps)]
    length = max(own.shape[-1] for own in masks)
    values = join(
        [
            functional.pad(masked(*part), (0, 0, 0, length - part.mask.shape[-1]))
            if isinstance(part, Steps)
            else part[:, :, None].expand(-1, -1, length, -1)
            for part in parts
        ]
    )
    mask = reduce(torch.logical_or, [functional.pad(own, (0, length - own.shape[-1])) for own in masks])
    return Steps(masked(values, mask), mask.expand(values.shape[:-1]))


def on_real_steps(layer: nn.Module, steps: Tensor, mask: Tensor) -> Tensor:
    """Apply a layer to each step. In training it doesn't see the padding, which would count in batch norm."""
    if not layer.training:
        return layer(steps)
    real = layer(steps[mask])
    return real.new_zeros(*mask.shape, real.shape[-1]).index_put((mask,), real)


class StepDropout(nn.Dropout):
    """Drops the same values at each step of a row, which costs far fewer random numbers."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or not self.p:
            return input
        return input * super().forward(torch.ones_like(input[:, :1]))


class Reduce(nn.Module):
    """A sequence to one vector, which is zero for a row with no steps.

    With one member it takes any leading shape, and else `[members, batch, length, width]`.
    """

    def __init__(self, kind: Reduction, width: int, members: int = 1) -> None:
        super().__init__()
        self.kind = kind
        self.relevance = Linear(members, width, 1, bias=False) if kind == "attention" else None

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        values = masked(values, mask)
        if self.relevance is not None:
            scores = self.relevance(values.flatten(-3, -2)).unflatten(-2, values.shape[-3:-1])
            return (values * torch.where(mask[..., None], scores, IGNORED).softmax(-2)).sum(-2)
        if self.kind == "max":
            return masked(torch.where(mask[..., None], values, -torch.inf).amax(-2), mask[..., 0])
        if self.kind == "last":
            last = (mask.sum(-1) - 1).clamp(min=0).long()[..., None, None]
            return values.gather(-2, last.expand(*values.shape[:-2], 1, values.shape[-1])).squeeze(-2)
        return values.sum(-2) if self.kind == "sum" else mean(values, mask)


ROW_BUDGET, MAX_EPOCHS, MIN_STEPS = 105_000, 20, 400


def stepwise_plan(plan: dict[str, Any], section: dict[str, Any], rows: int) -> dict[str, Any]:
    """Fit a training plan to a model that reads or writes steps.

    It gets one member, since a row costs as much as its steps, and more updates than a table's columns need.
    """
    batch_size = min(plan["batch_size"], 32 if rows < 4_000 else 64 if rows < 100_000 else 128)
    shown = max(min(ROW_BUDGET, MAX_EPOCHS * rows), plan["steps"] * plan["batch_size"] / 2)
    steps = max(shown / batch_size, plan["steps"], MIN_STEPS)
    combiner = plan.get("combiner", {}) | {"num_members": 1}
    return plan | {"combiner": combiner, "batch_size": batch_size, "steps": steps}
