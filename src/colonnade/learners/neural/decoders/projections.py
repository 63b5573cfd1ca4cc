"""Decoders: from `[batch, input_size]` to an output's logits, `[batch, feature.output_size]`."""

from typing import Any

from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from colonnade.features.base import FeatureType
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
from colonnade.registry import register_decoder


@register_decoder("regressor", ["number", "binary"])
@register_decoder("projector", ["number", "vector"])
@register_decoder("classifier", ["category", "binary", "set"])
class Projection(nn.Module):
    """Optional dense layers, then a linear map to the logits."""

    def __init__(
        self,
        input_size: int,
        feature: FeatureType,
        members: int,
        num_fc_layers: NonNegativeInt = 0,
        fc_output_size: PositiveInt = 256,
        fc_layers: Layers = None,
        fc_activation: Activation = "relu",
        fc_norm: Norm = None,
        fc_dropout: Dropout = 0.0,
        fc_use_bias: bool = True,
        output_size: PositiveInt | None = None,
        activation: Activation = None,
        norm: Norm = None,
        dropout: Dropout | None = None,
        use_bias: bool = True,
        weights_initializer: Initializer = "zeros",
        bias_initializer: BiasInitializer = "zeros",
    ) -> None:
        super().__init__()
        # Ludwig's decoders write the stack's keys with the prefix fc_. Its other stacks' names work too.
        self.hidden = DenseStack(
            input_size,
            members,
            num_fc_layers,
            output_size or fc_output_size,
            fc_layers,
            activation or fc_activation,
            norm or fc_norm,
            fc_dropout if dropout is None else dropout,
            fc_use_bias,
        )
        self.projection = Linear(
            members, self.hidden.width, feature.output_size, use_bias, weights_initializer
        )
        start_biases(self.projection, bias_initializer)

    def forward(self, x: Tensor) -> Tensor:
        return self.projection(self.hidden(x))


@register_decoder("mlp_classifier", ["category", "binary", "set"])
class MlpClassifier(Projection):
    """A classifier with one hidden layer by default."""

    def __init__(
        self,
        input_size: int,
        feature: FeatureType,
        members: int,
        num_fc_layers: NonNegativeInt = 1,
        **options: Any,
    ) -> None:
        super().__init__(input_size, feature, members, num_fc_layers, **options)
