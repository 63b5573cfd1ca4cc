"""Padded sequences of `[..., length, width]`, with a mask of `[..., length]`, and ways to one vector."""

from typing import Literal

import torch
from torch import Tensor, nn

from colonnade.nn.dense import Linear

Reduction = Literal["sum", "mean", "avg", "max", "last", "attention"]


def unpadded(x: Tensor, leading: int) -> tuple[Tensor, Tensor]:
    """A padded input with zeros as its padding, and its mask, which has the first `leading` dimensions."""
    first = x if x.ndim == leading else x.flatten(leading)[..., 0]
    if not x.is_floating_point():
        return x, first != 0
    return x.nan_to_num(0.0), ~first.isnan()


def masked(values: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask[..., None], values, 0.0)


def mean(values: Tensor, mask: Tensor) -> Tensor:
    """Of values that are zero at the padding."""
    return values.sum(-2) / mask.sum(-1, keepdim=True).clamp(min=1)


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
            return (values * torch.where(mask[..., None], scores, -1e4).softmax(-2)).sum(-2)
        if self.kind == "max":
            return masked(torch.where(mask[..., None], values, -torch.inf).amax(-2), mask[..., 0])
        if self.kind == "last":
            last = (mask.sum(-1) - 1).clamp(min=0)[..., None, None]
            return values.gather(-2, last.expand(*values.shape[:-2], 1, values.shape[-1])).squeeze(-2)
        return values.sum(-2) if self.kind == "sum" else mean(values, mask)
