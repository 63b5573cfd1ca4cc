"""The date encoders."""

import math
from typing import Any

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from colonnade.features.types.date import CYCLES, NUMBERS, Date
from colonnade.learners.neural.encoders.categories import OneHot
from colonnade.learners.neural.encoders.numbers import PiecewiseLinear
from colonnade.learners.neural.layers.dense import DenseStack
from colonnade.learners.neural.layers.members import join
from colonnade.registry import register_encoder


@register_encoder("embed", "date")
class DateParts(nn.Module):
    """Learned curves over the calendar and the hour, and one-hot months and weekdays."""

    reads_missing = True
    order: Tensor  # Puts each column's parts side by side.

    def __init__(self, features: list[Date], members: int, embedding_size: PositiveInt = 4) -> None:
        super().__init__()
        self.curves = PiecewiseLinear(
            [scale for each in features for scale in each.scales], members, embedding_size
        )
        # Code 0 is a missing date.
        self.cycles = OneHot([[0, *counts] for each in features for counts in each.cycle_counts])
        columns = torch.arange(len(features))
        cycle_owners = columns.repeat_interleave(len(CYCLES))[self.cycles.owners]
        owners = torch.cat([columns.repeat_interleave(len(NUMBERS) * embedding_size), cycle_owners])
        self.widths = dict(zip((each.name for each in features), owners.bincount().tolist(), strict=True))
        self.register_buffer("order", owners.argsort(stable=True), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        codes = (x[..., len(NUMBERS) :].flatten(2) + 1).nan_to_num(0).long()
        encoded = join([self.curves(x[..., : len(NUMBERS)].flatten(2)), self.cycles(codes)])
        return encoded.index_select(2, self.order) if len(self.widths) > 1 else encoded


@register_encoder("wave", "date")
class DateWaves(DenseStack):
    """The day itself, and a sine and a cosine for each of the date's cycles, then dense layers."""

    # Of the day of the year, the day, the hour, the month and the weekday.
    PERIODS = (365.25, 31, 24, *CYCLES)
    reads_missing = True
    slopes: Tensor
    starts: Tensor

    def __init__(
        self,
        feature: Date,
        members: int,
        num_fc_layers: NonNegativeInt = 1,
        output_size: PositiveInt = 10,
        **stack: Any,
    ) -> None:
        super().__init__(1 + 2 * len(self.PERIODS), members, num_fc_layers, output_size, **stack)
        scales = [(each.spread, each.center) for each in feature.scales[1:]] + [(1.0, 0.0)] * len(CYCLES)
        slopes, starts = (
            torch.tensor(scales, dtype=torch.float32).T * 2 * math.pi / torch.tensor(self.PERIODS)
        )
        self.register_buffer("slopes", slopes.clone(), persistent=False)
        self.register_buffer("starts", starts.clone(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        angles = x[..., 1:] * self.slopes + self.starts
        waves = torch.cat([x[..., :1], angles.sin(), angles.cos()], -1)
        return super().forward(torch.where(waves.isnan(), 0.0, waves))
