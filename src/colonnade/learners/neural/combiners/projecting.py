"""Combiners that bring their inputs to one width, and then compare, average or steer them."""

from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from colonnade.config.rules import comparator_sides
from colonnade.features.layout import Layout
from colonnade.learners.neural.combiners.concat import Concat
from colonnade.learners.neural.combiners.transformers import Picker
from colonnade.learners.neural.layers.dense import DenseStack, Dropout, Linear, Norm
from colonnade.registry import register_combiner


@register_combiner("comparator")
class Comparator(DenseStack):
    """Dense layers for each of two groups of inputs, then their products and their differences."""

    defaults: ClassVar[dict[str, Any]] = Concat.defaults

    def __init__(
        self,
        input_sizes: dict[str, int],
        layout: Layout,
        entity_1: Annotated[list[str] | None, Field(description="Default: the first input.")] = None,
        entity_2: Annotated[list[str] | None, Field(description="Default: the other inputs.")] = None,
        num_fc_layers: PositiveInt = 1,
        **stack: Any,
    ) -> None:
        sides = comparator_sides([each.name for each in layout.inputs], entity_1, entity_2)
        first, second = (Picker(input_sizes, side) for side in sides)
        super().__init__(first.width, 1, num_fc_layers, **stack)
        self.first, self.second = first, second
        self.other = DenseStack(second.width, 1, num_fc_layers, **stack)
        self.bilinear = Linear(1, self.width, self.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        one, other = super().forward(self.first(x)), self.other(self.second(x))
        scores = [(each * other).sum(1, keepdim=True) / self.width**0.5 for each in (one, self.bilinear(one))]
        return torch.cat([*scores, one * other, (one - other).abs()], 1)


@register_combiner("project_aggregate")
class ProjectAggregate(DenseStack):
    """The mean of a linear map of each input, then dense layers."""

    defaults: ClassVar[dict[str, Any]] = Concat.defaults

    def __init__(
        self,
        input_size: int,
        members: int,
        projection_size: PositiveInt = 128,
        num_fc_layers: NonNegativeInt = 2,
        output_size: PositiveInt = 128,
        norm: Norm = "layer",
        residual: bool = True,
        **stack: Any,
    ) -> None:
        super().__init__(
            projection_size, members, num_fc_layers, output_size, norm=norm, residual=residual, **stack
        )
        self.projection = Linear(members, input_size, projection_size)  # A mean of linear maps is one.

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(self.projection(x))


@register_combiner("hypernetwork")
class Hypernetwork(DenseStack):
    """The first input makes the weights of a layer that the others pass through (Ha and others, 2017)."""

    defaults: ClassVar[dict[str, Any]] = Concat.defaults

    def __init__(
        self,
        input_sizes: dict[str, int],
        layout: Layout,
        hidden_size: Annotated[
            PositiveInt, Field(description="The width that each input is brought to.")
        ] = 128,
        hyper_hidden_size: Annotated[
            PositiveInt, Field(description="Of the network that makes the weights.")
        ] = 64,
        num_fc_layers: NonNegativeInt = 1,
        output_size: PositiveInt = 128,
        dropout: Dropout = 0.1,
        **stack: Any,
    ) -> None:
        super().__init__(
            hidden_size * len(input_sizes), 1, num_fc_layers, output_size, dropout=dropout, **stack
        )
        pickers = [Picker(input_sizes, [each.name]) for each in layout.inputs]
        self.projections = nn.ModuleList(
            nn.Sequential(each, Linear(1, each.width, hidden_size)) for each in pickers
        )
        self.maker = nn.Sequential(
            Linear(1, hidden_size, hyper_hidden_size), nn.ReLU(), Linear(1, hyper_hidden_size, hidden_size**2)
        )

    def forward(self, x: Tensor) -> Tensor:
        tokens = torch.stack([project(x) for project in self.projections], 1)
        first, size = tokens[:, 0], tokens.shape[2]
        steered = tokens[:, 1:] @ self.maker(first).view(-1, size, size) / size**0.5
        return super().forward(torch.cat([first, steered.flatten(1)], 1))
