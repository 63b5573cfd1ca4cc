"""Decoders of tokens. Each has `feature.output_size` logits for a step.

A tagger maps `forward(x, mask)`, of `[batch, length, input_size]`, to logits for each step. A generator has
`start(x, sequences)`, which gives a state, and `forward(tokens, state)`, which gives the logits of the token
after each of `tokens`, and the next state. A state is a tuple of tensors of `[batch, ...]`.
The token 0 comes before a row's first, and ends the row.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from colonnade.features.base import FeatureType
from colonnade.learners.neural.combiners.transformers import Block
from colonnade.learners.neural.layers.dense import (
    Activation,
    DenseStack,
    Dropout,
    Initializer,
    Layers,
    Linear,
    Norm,
)
from colonnade.learners.neural.layers.members import Steps, tune
from colonnade.learners.neural.layers.recurrent import Cell, recurrent
from colonnade.learners.neural.layers.steps import (
    IGNORED,
    StepDropout,
    masked,
    on_real_steps,
    padding_bias,
    stepwise_plan,
    waves,
)
from colonnade.registry import register_decoder

State = tuple[Tensor, ...]
PLACE_WIDTH = 32  # Of the vector that tells a position.
RATE = 0.5  # Of the learning rate, which suits a single layer better than a stack.


class _StepDecoder(nn.Module):
    """Ends in optional dense layers, and a linear map to the logits."""

    adjust_plan = staticmethod(stepwise_plan)

    def __init__(
        self,
        input_size: int,
        feature: FeatureType,
        num_fc_layers: NonNegativeInt = 0,
        fc_output_size: PositiveInt = 256,
        fc_layers: Layers = None,
        fc_activation: Activation = "relu",
        fc_norm: Norm = None,
        fc_dropout: Dropout = 0.0,
        fc_use_bias: bool = True,
        use_bias: bool = True,
        weights_initializer: Initializer = None,
        bias_initializer: Literal["zeros"] = "zeros",
    ) -> None:
        super().__init__()
        self.hidden = DenseStack(
            input_size,
            1,
            num_fc_layers,
            fc_output_size,
            fc_layers,
            fc_activation,
            fc_norm,
            fc_dropout,
            fc_use_bias,
        )
        self.projection = Linear(1, self.hidden.width, feature.output_size, use_bias, weights_initializer)

    def logits(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.projection(on_real_steps(self.hidden, x, mask) if self.hidden.layers else x)


@register_decoder("tagger", "sequence")
class Tagger(_StepDecoder):
    """One tag for each token of an input."""

    def __init__(
        self,
        input_size: int,
        feature: FeatureType,
        use_attention: Annotated[
            bool, Field(description="First let the steps attend to each other.")
        ] = False,
        attention_embedding_size: PositiveInt = 128,
        attention_num_heads: PositiveInt = 4,
        **options: Any,
    ) -> None:
        size = attention_embedding_size if use_attention else input_size
        super().__init__(size, feature, **options)
        self.narrow = Linear(1, input_size, size) if use_attention else nn.Identity()
        self.block = Block(size, attention_num_heads, size, 0.0, True, None) if use_attention else None

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        if self.block is not None:
            x = self.block(self.narrow(x), bias=padding_bias(mask))
        return self.logits(x, mask)


@register_decoder("generator", "sequence")
class Generator(_StepDecoder):
    """Writes token after token, and attends to the inputs' steps where there are any (Luong, 2015)."""

    def __init__(
        self,
        input_size: int,
        input_sizes: dict[str, int],
        feature: FeatureType,
        cell_type: Cell = "lstm",
        state_size: PositiveInt = 128,
        embedding_size: PositiveInt = 64,
        num_layers: PositiveInt = 1,
        dropout: Dropout = 0.0,
        beam_width: Annotated[
            int, Field(ge=1, le=256, description="The candidates kept at each step. 1 is greedy.")
        ] = 1,
        **options: Any,
    ) -> None:
        super().__init__(state_size, feature, **options)
        self.beam_width, self.dropout = beam_width, StepDropout(dropout)
        self.embedding = nn.Embedding(feature.output_size, embedding_size)
        self.summary = Linear(1, input_size, embedding_size)
        self.rnn = recurrent(cell_type, 2 * embedding_size, state_size, num_layers)
        self.memories = nn.ModuleList(
            Linear(1, width + 2 * PLACE_WIDTH, 2 * state_size) for width in input_sizes.values()
        )
        self.query = Linear(1, state_size + PLACE_WIDTH, state_size) if input_sizes else None
        self.mix = Linear(1, state_size * (2 if input_sizes else 1), state_size)
        for layer in (*self.memories, self.query, self.mix, self.summary):
            if layer is not None:
                tune(layer.weight, RATE)

    def start(self, x: Tensor, sequences: Mapping[str, Steps]) -> State:
        """Return the state before the first token.

        It holds the inputs' summary, the position, the cells' states, and then the keys, values and mask of
        all the inputs' steps.
        """
        halves = 2 if isinstance(self.rnn, nn.LSTM) else 1
        cells = x.new_zeros(len(x), halves, self.rnn.num_layers, self.rnn.hidden_size)
        state = self.summary(x), torch.zeros(len(x), 1, dtype=torch.long, device=x.device), cells
        if not sequences:
            return state
        memories = []
        for layer, (steps, mask) in zip(self.memories, sequences.values(), strict=True):
            # A step is found by its distance from either end, as well as by what it holds.
            places = torch.arange(mask.shape[1], device=x.device).expand_as(mask)
            ends = (waves(own, PLACE_WIDTH) for own in (places, mask.sum(1, keepdim=True) - 1 - places))
            memories.append(masked(layer(torch.cat([steps, *ends], 2)), mask))
        real = torch.cat([each.mask for each in sequences.values()], 1)
        return *state, *torch.cat(memories, 1).chunk(2, 2), torch.where(real, 0.0, IGNORED)[:, None]

    def forward(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        summary, place, cells, *memory = state
        given = torch.cat([self.embedding(tokens), summary[:, None].expand(-1, tokens.shape[1], -1)], 2)
        before = tuple(own.contiguous() for own in cells.permute(1, 2, 0, 3))
        x, after = self.rnn(self.dropout(given), before if len(before) == 2 else before[0])
        cells = torch.stack(after if len(before) == 2 else [after]).permute(2, 0, 1, 3)
        places = place + torch.arange(tokens.shape[1], device=tokens.device)
        if self.query is not None:
            query = self.query(torch.cat([x, waves(places, PLACE_WIDTH)], 2))
            x = torch.cat(
                [x, functional.scaled_dot_product_attention(query, memory[0], memory[1], memory[2])], 2
            )
        logits = self.logits(self.dropout(self.mix(x).tanh()), (tokens != 0) | (places == 0))
        return logits, (summary, place + tokens.shape[1], cells, *memory)
