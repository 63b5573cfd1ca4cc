"""The encoder in which steps attend to each other."""

from typing import Annotated, Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from colonnade.features.base import FeatureType
from colonnade.learners.neural.combiners.transformers import Block
from colonnade.learners.neural.encoders.convolutions import SlidingWindows
from colonnade.learners.neural.encoders.sequences import FAMILIES, ReduceOutput, StepEncoder
from colonnade.learners.neural.layers.dense import Linear
from colonnade.learners.neural.layers.steps import padding_bias, waves
from colonnade.registry import register_encoder

POSITION_SCALE = 0.2


@register_encoder("transformer", FAMILIES)
class Transformer(StepEncoder):
    """Transformer layers. Positions are fixed waves, so a row may be longer than any in training."""

    def __init__(
        self,
        feature: FeatureType,
        input_size: int,
        hidden_size: Annotated[PositiveInt, Field(description="The width of a step.")] = 64,
        num_layers: PositiveInt = 2,
        num_heads: PositiveInt = 4,
        transformer_output_size: Annotated[
            PositiveInt, Field(description="The width between the two dense layers that follow attention.")
        ] = 128,
        reduce_output: ReduceOutput = "mean",
        **options: Any,
    ) -> None:
        super().__init__(feature, input_size, reduce_output=reduce_output, **options)
        # Each step starts out knowing its neighbors, which attention alone needs many rows to learn.
        self.windows, self.nearby = SlidingWindows(3, 1, "same"), Linear(1, 3 * self.width, hidden_size)
        self.blocks = nn.ModuleList(
            Block(
                hidden_size,
                num_heads,
                transformer_output_size,
                self.dropout.p,
                self.use_bias,
                self.initializer,
            )
            for _ in range(num_layers)
        )
        self.norm = nn.LayerNorm(hidden_size)
        self.finish(hidden_size)

    def read(self, steps: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        steps = self.nearby(torch.cat(self.windows.places(steps), 2))
        places = torch.arange(steps.shape[1], device=steps.device)
        steps = steps + POSITION_SCALE * waves(places, steps.shape[2])
        bias = padding_bias(mask)
        for block in self.blocks:
            steps = block(steps, bias=bias)
        return self.norm(steps), mask
