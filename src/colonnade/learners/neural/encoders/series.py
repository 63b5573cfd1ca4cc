"""Encoders of a series that read each step by how long ago it was."""

from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from colonnade.features.types.timeseries import Timeseries
from colonnade.learners.neural.encoders.plain import Dense
from colonnade.learners.neural.layers.dense import Linear
from colonnade.learners.neural.layers.levels import Level
from colonnade.learners.neural.layers.steps import Reduce, masked, mean
from colonnade.registry import register_encoder

FILTERS = 16


def latest(x: Tensor, mask: Tensor, length: int) -> Tensor:
    """Return each row's last steps, `[..., length, channels]`. A shorter row's first step is repeated."""
    x = x.reshape(*mask.shape, -1)
    places = (mask.sum(-1, keepdim=True) + torch.arange(-length, 0, device=x.device)).clamp(min=0)
    return x.gather(-2, places[..., None].expand(*places.shape, x.shape[-1]))


@register_encoder("passthrough", "timeseries")
class Latest(nn.Module):
    """The last steps as they are."""

    def __init__(self, feature: Timeseries, members: int) -> None:
        super().__init__()
        self.length = feature.length

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return latest(x, mask, self.length).flatten(2)


@register_encoder("dense", "timeseries")
class DenseLatest(Dense):
    """Dense layers over the last steps."""

    def __init__(self, feature: Timeseries, input_size: int, members: int, **stack: Any) -> None:
        super().__init__(feature.length * input_size, members, **stack)
        self.length = feature.length

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(latest(x, mask, self.length))


@register_encoder("lags", "timeseries")
class Lags(nn.Module):
    """The last steps, their level and spread, and how strongly some short patterns occur anywhere.

    A window's steps are measured from its own level and spread.
    """

    bounds: Tensor

    def __init__(
        self,
        feature: Timeseries,
        input_size: int,
        members: int,
        num_filters: Annotated[
            NonNegativeInt | Literal["auto"], Field(description="Patterns. auto: 16, or none for a window.")
        ] = "auto",
        filter_size: Annotated[PositiveInt, Field(description="The steps in a pattern.")] = 5,
    ) -> None:
        super().__init__()
        self.length, self.relative, self.filter_size = feature.length, bool(feature.window_size), filter_size
        self.level = Level(feature)
        self.register_buffer("bounds", torch.tensor([feature.lowest, feature.highest]), persistent=False)
        filters = num_filters if num_filters != "auto" else 0 if self.relative else FILTERS
        self.patterns = Linear(members, filter_size * input_size, filters) if filters else None
        self.strongest = Reduce("max", filters)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = x.reshape(*mask.shape, -1)
        level, spread = self.level(x, mask)
        shape = masked((x - level[..., None, :]) / spread[..., None, :], mask)
        low, high = self.bounds
        # Past the training range these stay at its edge, where the network knows what they mean.
        summary = [level.clamp(low, high), spread.clamp(max=(high - low) / 2)]
        steps = shape if self.relative else x
        parts = [latest(steps, mask, self.length).flatten(2), *summary]
        parts.append((mask.sum(-1, keepdim=True) / self.length).clamp(max=1) - 1)
        if self.patterns is None:
            return torch.cat(parts, -1)
        pieces = functional.pad(shape, (0, 0, self.filter_size - 1, 0)).unfold(2, self.filter_size, 1)
        found = functional.gelu(self.patterns(pieces.flatten(3).flatten(1, 2))).unflatten(1, mask.shape[1:])
        pooled = [mean(masked(found, mask), mask), self.strongest(found, mask)]
        return torch.cat([torch.cat(parts, -1).expand(len(found), -1, -1), *pooled], -1)
