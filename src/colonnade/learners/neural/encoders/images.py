"""A convolutional network for images."""

import math
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from colonnade.errors import ConfigError, quote
from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout
from colonnade.learners.neural.layers.dense import (
    ACTIVATIONS,
    Activation,
    BiasInitializer,
    DenseStack,
    Dropout,
    Initializer,
    Layers,
    Norm,
    NormOptions,
    Overrides,
)
from colonnade.registry import register_encoder

Size = PositiveInt | tuple[PositiveInt, PositiveInt]
Margin = NonNegativeInt | tuple[NonNegativeInt, NonNegativeInt]
Padding = Margin | Literal["same", "valid"]
PaddingMode = Literal["zeros", "reflect", "replicate", "circular"]
Pool = Literal["max", "average", "avg", "mean"]

LAST_SIDE = 4  # By default, pooling halves an image until it is no larger.
SMALL_SIDE, MAX_CHANNELS, MAX_MEMBERS = 32, 128, 2


class ImageConvLayer(Overrides):
    """An entry of `conv_layers`. What it leaves out comes from the encoder."""

    out_channels: PositiveInt | None = None
    kernel_size: Size | None = None
    stride: Size | None = None
    padding: Padding | None = None
    dilation: Size | None = None
    groups: PositiveInt | None = None
    use_bias: bool | None = None
    padding_mode: PaddingMode | None = None
    norm: Norm | Literal["inherit"] = "inherit"
    activation: Activation | Literal["inherit"] = "inherit"
    dropout: Dropout | None = None
    pool_function: Pool | None = None
    pool_kernel_size: Size | Literal["inherit", "auto"] | None = "inherit"
    pool_stride: Size | None = None
    pool_padding: Margin | None = None
    pool_dilation: Size | None = None


class BatchNorm(nn.BatchNorm2d):
    """Batch norm that falls back on its running statistics when a channel has only one value."""

    def __init__(self, channels: int, options: NormOptions) -> None:
        super().__init__(channels, options.eps, options.momentum)
        self.options = options

    def forward(self, input: Tensor) -> Tensor:
        normalize = super().forward
        if self.training and (pieces := self.options.pieces(len(input))) > 1:
            return torch.cat([normalize(piece) for piece in input.tensor_split(pieces)])
        if input[:, 0].numel() > 1:
            return normalize(input)
        # One value has no spread of its own.
        return functional.batch_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


@register_encoder("stacked_cnn", "image")
class ImageCnn(nn.Module):
    """Layers of convolution, norm, activation and pooling, then dense layers."""

    def __init__(
        self,
        feature: FeatureType,
        layout: Layout,
        conv_layers: Annotated[
            list[ImageConvLayer] | None,
            Field(min_length=1, description="Settings for each layer. Overrules their number."),
        ] = None,
        num_conv_layers: Annotated[
            PositiveInt | None, Field(description="Default: more for larger images.")
        ] = None,
        out_channels: Annotated[
            PositiveInt | None, Field(description="Default: doubles with each layer.")
        ] = None,
        kernel_size: Size = 3,
        stride: Size = 1,
        padding: Padding = "same",
        dilation: Size = 1,
        groups: PositiveInt = 1,
        conv_use_bias: bool = True,
        padding_mode: PaddingMode = "zeros",
        conv_norm: Norm = "batch",
        conv_activation: Activation = "relu",
        conv_dropout: Dropout = 0.0,
        pool_function: Pool = "max",
        pool_kernel_size: Annotated[
            Size | Literal["auto"] | None, Field(description=f"auto: 2, along a side above {LAST_SIDE}.")
        ] = "auto",
        pool_stride: Size | None = None,
        pool_padding: Margin = 0,
        pool_dilation: Size = 1,
        num_fc_layers: NonNegativeInt = 1,
        output_size: PositiveInt = 128,
        fc_layers: Layers = None,
        fc_activation: Activation = "relu",
        fc_norm: Norm = "layer",
        fc_dropout: Dropout = 0.0,
        fc_use_bias: bool = True,
        fc_weights_initializer: Initializer = None,
        fc_bias_initializer: BiasInitializer = "zeros",
    ) -> None:
        given = locals()
        super().__init__()
        shared = {key: given.get(f"conv_{key}", given.get(key)) for key in ImageConvLayer.model_fields}
        shape = layout.forms[layout.places[feature.name][0]][1]
        x, side = torch.zeros(1, *shape), max(shape[1:])
        count = num_conv_layers or max(math.ceil(math.log2(side / LAST_SIDE)), 2)
        self.convolutions = nn.Sequential()
        for at, own in enumerate(conv_layers or [ImageConvLayer()] * count):
            usual = min((32 if side <= SMALL_SIDE else 16) * 2**at, MAX_CHANNELS)
            try:
                layer, x = _layer(x, own.over(shared | {"out_channels": out_channels or usual}))
            except (RuntimeError, ValueError) as error:
                raise ConfigError(
                    f"Layer {at + 1} of the encoder of {quote(feature.name)} doesn't fit its input of "
                    f"{list(x.shape[1:])} channels, height and width: {str(error).rstrip('. ')}. Change the "
                    "layer, use fewer of them, or set a larger preprocessing.height and width."
                ) from None
            self.convolutions.append(layer)
        self.dense = DenseStack(
            x.numel(), 1, num_fc_layers, output_size, fc_layers, fc_activation, fc_norm, fc_dropout,
            fc_use_bias, weights_initializer=fc_weights_initializer, bias_initializer=fc_bias_initializer,
        )  # fmt: skip

    def forward(self, x: Tensor) -> Tensor:
        centred = (2 * x - 1).contiguous(memory_format=torch.channels_last)  # The CPU's quicker layout.
        return self.dense(self.convolutions(centred).flatten(1))

    @staticmethod
    def adjust_plan(plan: dict[str, Any], section: dict[str, Any], rows: int) -> dict[str, Any]:
        """Limit the number of members, since each costs a whole pass over the image."""
        combiner = plan.get("combiner", {})
        if combiner.get("num_members", 0) > MAX_MEMBERS:
            return plan | {"combiner": combiner | {"num_members": MAX_MEMBERS}}
        return plan


def _pair(size: Any) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


@torch.no_grad()
def _layer(x: Tensor, own: dict[str, Any]) -> tuple[nn.Module, Tensor]:
    """A layer for inputs like `x`, and its output."""
    channels, padding = own["out_channels"], own["padding"]
    kernel, stride, dilation = (_pair(own[key]) for key in ("kernel_size", "stride", "dilation"))
    if padding == "same" and stride != (1, 1):  # torch has no such padding.
        padding = tuple(gap * (size - 1) // 2 for size, gap in zip(kernel, dilation, strict=True))
    layer = nn.Sequential(
        nn.Conv2d(
            x.shape[1],
            channels,
            kernel,
            stride,
            padding,
            dilation,
            own["groups"],
            own["use_bias"],
            own["padding_mode"],
        )
    )
    if own["norm"]:
        norm = NormOptions.of(own["norm"])
        layer.append(
            nn.GroupNorm(1, channels, norm.eps) if norm.type == "layer" else BatchNorm(channels, norm)
        )
    if own["activation"]:
        layer.append(ACTIVATIONS[own["activation"]]())
    if own["dropout"]:
        layer.append(nn.Dropout(own["dropout"]))
    if (window := own["pool_kernel_size"]) == "auto":
        window = tuple(2 if side > LAST_SIDE else 1 for side in layer.eval()(x).shape[2:])
        window = None if window == (1, 1) else window
    if window and own["pool_function"] == "max":
        layer.append(nn.MaxPool2d(window, own["pool_stride"], own["pool_padding"], own["pool_dilation"]))
    elif window:
        if _pair(own["pool_dilation"]) != (1, 1):
            raise ValueError("pool_dilation is for the pool_function max")
        layer.append(nn.AvgPool2d(window, own["pool_stride"], own["pool_padding"]))
    output = layer.eval()(x)
    return layer.train(), output
