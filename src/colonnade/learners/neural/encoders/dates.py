"""The date encoder."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from colonnade.features.types.date import CYCLES, NUMBERS, Date
from colonnade.learners.neural.encoders.categories import OneHot
from colonnade.learners.neural.encoders.numbers import PiecewiseLinear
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
