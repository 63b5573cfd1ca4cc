"""The default model's number encoder: a learned curve for each column."""

import math
from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from colonnade.features.scale import Scale
from colonnade.features.types.number import Number
from colonnade.learners.neural.layers.members import taken, tuned
from colonnade.registry import register_encoder

WAVES = 8
# Multiples of the learning rate. The steps add up along a curve, so each must move little.
RATE, STEP_RATE, SPIKE_RATE = 3.0, 0.5, 6.0
WIDE_TABLE = 20  # From this many columns on, each gets a narrower embedding.
REACH = 3.0  # How far past its training range a curve goes on, in scaled units, before it stays level.


def _squash(x: Tensor) -> Tensor:
    """Nearly the identity around 0, and never beyond 3, so that outliers have little pull."""
    return x / (1 + (x / 3) ** 2).sqrt()


def _knots(scale: Scale) -> list[float]:
    inner = sorted({*scale.knots, *scale.spikes}) or [0.0]
    reach = max(REACH, 1e-3 * max(-inner[0], inner[-1]))  # Large enough to show in float32.
    return [inner[0] - reach, *inner, inner[-1] + reach]


class PiecewiseLinear(nn.Module):
    """`[1 or members, batch, columns]` to `[members, batch, columns * width]`, linear between knots.

    A curve's value at a knot is a sum of parts that learn at different scales: a line, slow waves, a step
    for each gap between knots, and a vector of its own for a frequent value. They are summed once into a
    table, so a cell costs one lookup however many parts there are.
    """

    knots: Tensor
    starts: Tensor
    slopes: Tensor
    levels: Tensor
    inside: Tensor
    is_gap: Tensor
    is_spike: Tensor
    bounds: Tensor
    medians: Tensor
    offsets: Tensor

    def __init__(self, scales: list[Scale], members: int, width: int) -> None:
        super().__init__()
        own = [_knots(scale) for scale in scales]
        columns, size = len(own), max(map(len, own))
        knots = torch.tensor(np.array([np.pad(each, (0, size - len(each)), "edge") for each in own])).float()
        first, last = torch.tensor([[each[1], each[-2]] for each in own]).T[..., None]
        gaps = knots.diff(append=knots[:, -1:])
        is_spike = np.array(
            [np.isin(row, scale.spikes) for row, scale in zip(knots.numpy(), scales, strict=True)]
        )
        buffers = {
            "knots": knots[:, 1:].contiguous(),
            "starts": knots.flatten(),
            "slopes": torch.where(gaps > 0, 1 / gaps.clamp(min=1e-30), 0).flatten(),
            "levels": _squash(knots)[..., None],
            "inside": _squash(knots.clamp(first, last))[..., None],
            "is_gap": ((knots > first) & (knots <= last)).float()[..., None],
            "is_spike": torch.tensor(is_spike).float()[..., None],
            "bounds": knots[:, [0, -1]].T.contiguous(),
            "medians": torch.tensor([scale.median for scale in scales]),
            "offsets": torch.arange(members * columns).view(members, 1, columns) * size,
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

        self.line = tuned(torch.randn(members, columns, 1, width) / math.sqrt(width), RATE)
        self.frequencies = tuned(torch.randn(members, columns, 1, WAVES), decay=False)
        self.phases = tuned(torch.rand(members, columns, 1, WAVES), decay=False)
        self.amplitudes = tuned(torch.randn(members, columns, WAVES, width) * 0.05, RATE)
        self.steps = tuned(torch.zeros(members, columns, size, width), STEP_RATE)
        self.spikes = (
            tuned(torch.zeros(members, columns, size, width), SPIKE_RATE) if is_spike.any() else None
        )
        has_missing = any(scale.has_missing for scale in scales)
        self.missing = tuned(torch.zeros(members, 1, columns, width), RATE) if has_missing else None
        self._kept: tuple[Any, Tensor] | None = None

    def table(self) -> Tensor:
        """Return each knot's value and the rise to the next, as `[members * columns * knots, 2 * width]`."""
        waves = torch.cos(2 * math.pi * torch.addcmul(self.phases, self.inside, self.frequencies))
        steps = (self.steps * self.is_gap).cumsum(2)
        values = torch.addcmul(waves @ self.amplitudes, self.levels, self.line) + steps - steps[:, :, -1:] / 2
        if self.spikes is not None:
            values = torch.addcmul(values, self.spikes, self.is_spike)
        return torch.cat([values, values.roll(-1, 2) - values], -1).flatten(0, 2).float()

    def _current_table(self) -> Tensor:
        if self.training or torch.is_grad_enabled() or torch.compiler.is_compiling():
            self._kept = None
            return self.table()
        key = [(each._version, each.data_ptr()) for each in self._parameters.values() if each is not None]
        kept = self._kept
        if kept is None or kept[0] != key:
            kept = self._kept = key, self.table()
        return kept[1]

    def forward(self, x: Tensor) -> Tensor:
        missing = x.isnan()
        x = torch.where(missing, self.medians, x).clamp(self.bounds[0], self.bounds[1])
        gap = torch.searchsorted(self.knots, x.flatten(0, 1).T.contiguous()).T.reshape(x.shape)
        own = gap + self.offsets[0]
        along = ((x - taken(self.starts, own)) * taken(self.slopes, own))[..., None]
        rows = gap + self.offsets
        value, rise = self._current_table().index_select(0, rows.flatten()).view(*rows.shape, 2, -1).unbind(3)
        embedded = torch.addcmul(value, along, rise)
        if self.missing is not None:
            embedded = torch.addcmul(embedded, missing[..., None].float(), self.missing)
        return embedded.flatten(2)


@register_encoder("curve", "number")
class NumberCurves(PiecewiseLinear):
    """A learned curve through the column's quantiles and frequent values."""

    reads_missing = True

    def __init__(
        self, features: list[Number], members: int, embedding_size: PositiveInt | None = None
    ) -> None:
        width = embedding_size or (8 if len(features) < WIDE_TABLE else 4)
        super().__init__([feature.scale for feature in features], members, width)
