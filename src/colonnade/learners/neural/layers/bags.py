"""Weighted sums of table rows, for bags of codes that are many and mostly rare."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from colonnade.features.types.tokens import Tokenized
from colonnade.learners.neural.layers.members import taken, tune

SGD_RATE = 10.0  # A table's multiple of the learning rate under plain SGD.


def rarities(feature: Tokenized) -> Tensor:
    """Return the inverse document frequency of each code, and 0 for one that no training row has."""
    shares = torch.from_numpy(feature.frequencies)
    return torch.where(shares > 0, 1 - shares.log(), 0).float()


def _sums(table: Tensor, rows: Tensor, counts: Tensor, weights: Tensor) -> Tensor:
    starts = counts.cumsum(0, dtype=rows.dtype) - counts.to(rows.dtype)
    return functional.embedding_bag(rows, table, starts, mode="sum", per_sample_weights=weights)


class _Sums(torch.autograd.Function):
    """As a sparse `EmbeddingBag`, whose own gradient would hold a table row once for each time it is used."""

    @staticmethod
    def forward(context: Any, table: Tensor, rows: Tensor, counts: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(rows, counts, weights)
        context.shape = table.shape
        return _sums(table.detach(), rows, counts, weights)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, counts, weights = context.saved_tensors
        rows, order = rows.sort(stable=True)
        used, uses = rows.unique_consecutive(return_counts=True)
        bags = torch.repeat_interleave(counts.int(), output_size=len(order))
        values = _sums(gradient.float().contiguous(), bags[order], uses, weights[order])
        own = torch.sparse_coo_tensor(
            used[None].long(), values, context.shape, is_coalesced=True, check_invariants=False
        )
        return own, None, None, None


class BagTable(nn.EmbeddingBag):
    """Codes and weights of `[1 or members, batch, length]` to `[members, batch, width]`.

    A code's rows for all members lie side by side, so one pass over the codes serves them all. It starts
    small beside what is learned, so that a rare code adds no noise. `pace` and `growth` are for `TableSteps`.
    """

    def __init__(
        self,
        size: int,
        members: int,
        width: int,
        dropout: float,
        pace: float = 100.0,
        start: float = 0.01,
        growth: float = 0.0,
    ) -> None:
        weight = torch.randn(size * members, width) * start
        super().__init__(size * members, width, sparse=True, _weight=weight)
        self.members, self.dropout, self.pace, self.growth = members, dropout, pace, growth
        tune(self.weight, SGD_RATE)

    def forward(self, codes: Tensor, weights: Tensor) -> Tensor:  # type: ignore[override]
        members, rows, width = self.members, codes.shape[1], self.embedding_dim
        if self.training and self.dropout:
            weights = weights * (torch.rand_like(weights) >= self.dropout) / (1 - self.dropout)
        learns = torch.is_grad_enabled() and self.weight.requires_grad
        shared = len(codes) == 1 and not learns
        if not shared:
            codes = codes * members + torch.arange(members, device=codes.device, dtype=codes.dtype).view(
                -1, 1, 1
            )
            weights = weights.expand_as(codes)
        used = weights != 0
        places = used.flatten().nonzero().squeeze(1)
        bags = taken(codes, places), used.sum(-1).flatten(), taken(weights, places)
        if shared:
            return (
                _sums(self.weight.view(-1, members * width), *bags).view(rows, members, width).transpose(0, 1)
            )
        return (_Sums.apply if learns else _sums)(self.weight, *bags).view(members, rows, width)

    def member_tensors(self, member: int) -> Iterator[Tensor]:
        """Yield a view of the rows of the table that belong to one member."""
        yield self.weight.detach()[member :: self.members]
