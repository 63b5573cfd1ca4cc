"""Combiners in which the inputs attend to each other."""

import math
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from colonnade.features.layout import Layout
from colonnade.learners.neural.combiners.ensemble import Ensemble
from colonnade.learners.neural.layers.dense import (
    Activation,
    BiasInitializer,
    DenseStack,
    Dropout,
    Initializer,
    Layers,
    Linear,
    Norm,
    start_biases,
)
from colonnade.learners.neural.layers.members import tuned
from colonnade.registry import register_combiner

Reduction = Literal["mean", "avg", "sum", "max", "last", "concat", "attention"]


class Block(nn.Module):
    """Self-attention, then two dense layers. Each reads normalized tokens and is added to them."""

    def __init__(
        self, size: int, heads: int, inner_size: int, dropout: float, bias: bool, initializer: Initializer
    ) -> None:
        super().__init__()
        self.heads = heads
        width = heads * math.ceil(size / heads)

        def linear(inputs: int, outputs: int) -> Linear:
            return Linear(1, inputs, outputs, bias, initializer)

        self.norm = nn.LayerNorm(size)
        self.queries, self.keys_and_values = linear(size, width), linear(size, 2 * width)
        self.attended = nn.Sequential(linear(width, size), nn.Dropout(dropout))
        self.dense = nn.Sequential(
            nn.LayerNorm(size),
            linear(size, inner_size),
            nn.ReLU(),
            linear(inner_size, size),
            nn.Dropout(dropout),
        )

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)

    def forward(self, tokens: Tensor, kept: int | None = None, bias: Tensor | None = None) -> Tensor:
        """Transform `[batch, tokens, size]`. With `kept`, only that many of the first tokens are worked out.

        `bias` is added to the scores of attention, `[batch, heads, tokens, tokens]`.
        """
        normal = self.norm(tokens)
        keys, values = self._by_head(self.keys_and_values(normal)).chunk(2, 3)
        queries = self._by_head(self.queries(normal[:, :kept]))
        attended = functional.scaled_dot_product_attention(queries, keys, values, bias)
        tokens = tokens[:, :kept] + self.attended(attended.transpose(1, 2).flatten(2))
        return tokens + self.dense(tokens)


class _Attending(nn.Module):
    """A token for each input, transformer layers, a summary of the tokens, then optional dense layers."""

    defaults: ClassVar[dict[str, Any]] = {
        "features": Ensemble.defaults["features"],
        "trainer": {"learning_rate": 6e-3, "average_decay": "auto", "early_stop": 3},
    }

    def __init__(
        self,
        input_sizes: dict[str, int],
        hidden_size: Annotated[PositiveInt, Field(description="The width of a token.")] = 32,
        num_layers: PositiveInt = 1,
        num_heads: PositiveInt = 4,
        transformer_output_size: Annotated[
            PositiveInt, Field(description="The width between the two dense layers that follow attention.")
        ] = 64,
        dropout: Annotated[Dropout, Field(description="In the transformer layers.")] = 0.0,
        num_fc_layers: Annotated[NonNegativeInt, Field(description="Dense layers over the summary.")] = 0,
        output_size: Annotated[PositiveInt, Field(description="The width of those dense layers.")] = 256,
        fc_layers: Layers = None,
        fc_activation: Activation = "relu",
        fc_dropout: Dropout = 0.0,
        fc_residual: bool = False,
        norm: Annotated[Norm, Field(description="In the dense layers over the summary.")] = None,
        use_bias: bool = True,
        weights_initializer: Initializer = None,
        bias_initializer: BiasInitializer = "zeros",
    ) -> None:
        super().__init__()
        self.size = hidden_size
        self.tokens = InputTokens(list(input_sizes.values()), hidden_size)
        self.blocks = nn.ModuleList(
            Block(hidden_size, num_heads, transformer_output_size, dropout, use_bias, weights_initializer)
            for _ in range(num_layers)
        )
        self.norm = nn.LayerNorm(hidden_size)
        self.dense = DenseStack(
            self.summary_width(len(input_sizes)),
            num_fc_layers=num_fc_layers,
            output_size=output_size,
            fc_layers=fc_layers,
            activation=fc_activation,
            norm=norm,
            dropout=fc_dropout,
            use_bias=use_bias,
            residual=fc_residual,
            weights_initializer=weights_initializer,
        )
        start_biases(self, bias_initializer)

    def summary_width(self, inputs: int) -> int:
        """Return the width of the summary, for that many inputs."""
        return self.size


@register_combiner("transformer")
class TransformerCombiner(_Attending):
    """Transformer layers over one token for each input, which are then reduced to one vector."""

    def __init__(
        self,
        input_sizes: dict[str, int],
        reduce_output: Annotated[Reduction, Field(description="How the tokens become one vector.")] = "mean",
        **options: Any,
    ) -> None:
        self.reduction = reduce_output
        super().__init__(input_sizes, **options)
        self.relevance = Linear(1, self.size, 1, bias=False) if reduce_output == "attention" else None

    def summary_width(self, inputs: int) -> int:
        return self.size * (inputs if self.reduction == "concat" else 1)

    def _reduce(self, tokens: Tensor) -> Tensor:
        if self.relevance is not None:
            return (tokens * self.relevance(tokens).softmax(1)).sum(1)
        match self.reduction:
            case "concat":
                return tokens.flatten(1)
            case "last":
                return tokens[:, -1]
            case "max":
                return tokens.amax(1)
            case "sum":
                return tokens.sum(1)
        return tokens.mean(1)

    def summarize(self, x: Tensor) -> Tensor:
        """Return the one vector that the dense layers read."""
        tokens = self.tokens(x)
        for block in self.blocks:
            tokens = block(tokens)
        return self._reduce(self.norm(tokens))

    def forward(self, x: Tensor) -> Tensor:
        return self.dense(self.summarize(x))


class Picker(nn.Module):
    """Takes the encodings of some inputs out of those of all, which lie side by side."""

    positions: Tensor

    def __init__(self, input_sizes: dict[str, int], names: list[str]) -> None:
        super().__init__()
        spans = torch.arange(sum(input_sizes.values())).split(list(input_sizes.values()))
        by_name = dict(zip(input_sizes, spans, strict=True))
        self.register_buffer(
            "positions", torch.cat([spans[0][:0], *map(by_name.__getitem__, names)]), persistent=False
        )
        self.width = len(self.positions)

    def forward(self, x: Tensor) -> Tensor:
        return x.index_select(1, self.positions)


@register_combiner("tabtransformer")
class TabTransformer(TransformerCombiner):
    """A transformer over all inputs but numbers and binaries, which go past it (Huang and others, 2020)."""

    def __init__(
        self,
        input_sizes: dict[str, int],
        layout: Layout,
        reduce_output: Reduction = "concat",
        num_fc_layers: NonNegativeInt = 1,
        embed_input_feature_name: Annotated[
            Literal["add"] | None, Field(description="A token always has a vector for its input added.")
        ] = None,
        **options: Any,
    ) -> None:
        attending = [each.name for each in layout.inputs if each.family not in ("number", "binary")] or list(
            input_sizes
        )
        passing = Picker(input_sizes, [name for name in input_sizes if name not in attending])
        self.passing_width = passing.width
        own = {name: input_sizes[name] for name in attending}
        super().__init__(own, reduce_output, num_fc_layers=num_fc_layers, **options)
        self.attending, self.passing = Picker(input_sizes, attending), passing

    def summary_width(self, inputs: int) -> int:
        return super().summary_width(inputs) + self.passing_width

    def summarize(self, x: Tensor) -> Tensor:
        summary = super().summarize(self.attending(x))
        return torch.cat([summary, self.passing(x)], 1) if self.passing_width else summary


@register_combiner("ft_transformer")
class FtTransformer(_Attending):
    """A transformer whose answer is one extra, learned token (Gorishniy and others, 2021)."""

    def __init__(self, input_sizes: dict[str, int], num_layers: PositiveInt = 2, **options: Any) -> None:
        super().__init__(input_sizes, num_layers=num_layers, **options)
        self.summary = tuned(torch.randn(1, 1, self.size) * 0.1, decay=False)

    def forward(self, x: Tensor) -> Tensor:
        tokens = torch.cat([self.summary.expand(x.shape[0], -1, -1), self.tokens(x)], 1)
        *blocks, last = self.blocks
        for block in blocks:
            tokens = block(tokens)
        return self.dense(self.norm(last(tokens, kept=1)[:, 0]))


class InputTokens(nn.Module):
    """`[batch, sum of widths]` to `[batch, inputs, size]`, by a linear map of its own for each input.

    Inputs whose widths round up to the same power of two share one batched product, so a wide table costs
    few calls, and one very wide encoding doesn't pad the others. The tokens come narrowest first.
    """

    slots: Tensor

    def __init__(self, widths: list[int], size: int) -> None:
        super().__init__()
        groups: dict[int, list[range]] = {}
        end = 0
        for width in widths:
            groups.setdefault(max(width - 1, 0).bit_length(), []).append(range(end, end + width))
            end += width
        slots: list[int] = []  # Positions in the input. The one past its end is a zero, for padding.
        self.weights = nn.ParameterList()
        for _, spans in sorted(groups.items()):
            widest = max(1, *map(len, spans))
            slots += [span[at] if at < len(span) else end for span in spans for at in range(widest)]
            self.weights.append(torch.empty(len(spans), widest, size).uniform_(-1, 1) / widest**0.5)
        self.sizes = [weight.shape[0] * weight.shape[1] for weight in self.weights]
        self.register_buffer("slots", torch.tensor(slots), persistent=False)
        # Attention has no order, so this is all that tells one input from another.
        self.identity = tuned(torch.randn(len(widths), size) * 0.1, decay=False)

    def forward(self, x: Tensor) -> Tensor:
        groups = functional.pad(x, (0, 1)).index_select(1, self.slots).split(self.sizes, 1)
        tokens = [
            torch.einsum("biw,iws->bis", group.unflatten(1, weight.shape[:2]), weight)
            for group, weight in zip(groups, self.weights, strict=True)
        ]
        return torch.cat(tokens, 1) + self.identity
