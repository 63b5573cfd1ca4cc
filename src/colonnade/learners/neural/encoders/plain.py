"""Encoders that need nothing but floats."""

from typing import Annotated, Any

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from colonnade.features.base import FeatureType
from colonnade.learners.neural.layers.dense import DenseStack
from colonnade.registry import register_encoder


@register_encoder("passthrough", ["number", "binary", "category", "date", "vector"])
class Passthrough(nn.Module):
    """The encoded values as they are."""

    def __init__(self, features: list[FeatureType], members: int) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(2).float()


@register_encoder("dense", ["number", "binary", "vector"])
class Dense(DenseStack):
    """Dense layers over one column."""

    def __init__(
        self,
        input_size: int,
        members: int,
        num_layers: PositiveInt = 1,
        num_fc_layers: Annotated[
            PositiveInt | None, Field(description="Another name for num_layers.")
        ] = None,
        **stack: Any,
    ) -> None:
        super().__init__(input_size, members, num_fc_layers or num_layers, **stack)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(2).float())


@register_encoder("squash", "number")
class Squash(nn.Module):
    """The scaled values, drawn in so that outliers have little pull. It costs little on a very wide table."""

    REACH = 3.0

    def __init__(self, features: list[FeatureType], members: int) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return (x / self.REACH).tanh() * self.REACH


@register_encoder("ignore", "category")
class Ignore(nn.Module):
    """A zero for each column. A blend gives it to junk labels, which a network would learn by heart."""

    def __init__(self, features: list[FeatureType], members: int) -> None:
        super().__init__()

    def forward(self, codes: Tensor) -> Tensor:
        return codes.float() * 0
