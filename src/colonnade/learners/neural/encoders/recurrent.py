"""The encoder that carries a state from step to step."""

from typing import Annotated, Any, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from colonnade.features.base import FeatureType
from colonnade.learners.neural.encoders.sequences import FAMILIES, StepEncoder
from colonnade.learners.neural.layers.dense import Dropout
from colonnade.learners.neural.layers.recurrent import Cell, recurrent
from colonnade.learners.neural.layers.steps import StepDropout, flipped
from colonnade.registry import register_encoder


class Recurring(StepEncoder):
    """A base for encoders that end in recurrent layers."""

    def __init__(
        self,
        feature: FeatureType,
        input_size: int,
        cell_type: Cell = "lstm",
        state_size: Annotated[PositiveInt, Field(description="Of each direction.")] = 64,
        bidirectional: bool = True,
        recurrent_dropout: Annotated[Dropout, Field(description="Between the recurrent layers.")] = 0.0,
        unit_forget_bias: Annotated[bool, Field(description="An LSTM starts out remembering.")] = True,
        activation: Literal["tanh"] = "tanh",
        recurrent_activation: Literal["sigmoid"] = "sigmoid",
        **options: Any,
    ) -> None:
        super().__init__(feature, input_size, **options)
        self.cell, self.state_size, self.directions = cell_type, state_size, 1 + bidirectional
        self.recurrent_dropout, self.unit_forget_bias = recurrent_dropout, unit_forget_bias

    def add_recurrent(self, inputs: int, depth: int) -> int:
        """Build the layers for steps of the width `inputs`, and return the width of those that they give."""
        width = self.state_size * self.directions
        self.forwards, self.backwards = nn.ModuleList(), nn.ModuleList()
        for own in [inputs] + [width] * (depth - 1):
            for layers in (self.forwards, self.backwards)[: self.directions]:
                layers.append(recurrent(self.cell, own, self.state_size, 1, self.unit_forget_bias))
        self.between = StepDropout(self.recurrent_dropout)
        return width

    def read(self, steps: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        for depth, layer in enumerate(self.forwards):
            given = self.between(steps) if depth else steps
            steps = layer(given)[0]
            if self.backwards:
                back = self.backwards[depth](flipped(given, mask))[0]
                # The reduction "last" is to get each direction's state after the whole row.
                stays = self.reduction == "last" and depth == len(self.forwards) - 1
                steps = torch.cat([steps, back if stays else flipped(back, mask)], 2)
        return self.dropout(steps), mask


@register_encoder("rnn", FAMILIES)
class Rnn(Recurring):
    """Recurrent layers: plain, GRU or LSTM, in one direction or both."""

    def __init__(
        self, feature: FeatureType, input_size: int, num_layers: PositiveInt = 1, **options: Any
    ) -> None:
        super().__init__(feature, input_size, **options)
        self.finish(self.add_recurrent(self.width, num_layers))
