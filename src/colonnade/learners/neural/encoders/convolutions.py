"""Encoders that slide filters along the steps."""

from collections.abc import Iterable
from itertools import islice
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from colonnade.features.base import FeatureType
from colonnade.learners.neural.encoders.recurrent import Recurring
from colonnade.learners.neural.encoders.sequences import FAMILIES, StepEncoder
from colonnade.learners.neural.layers.dense import (
    Activation,
    DenseStack,
    Dropout,
    Initializer,
    Norm,
    NormOptions,
    Overrides,
)
from colonnade.learners.neural.layers.steps import masked, on_real_steps
from colonnade.registry import register_encoder

Padding = Literal["same", "valid", "causal"]
Pooling = Literal["max", "mean", "avg", "average"]


class ConvLayer(Overrides):
    """An entry of `conv_layers`. What it leaves out comes from the encoder."""

    filter_size: PositiveInt | None = None
    num_filters: PositiveInt | None = None
    strides: PositiveInt | None = None
    padding: Padding | None = None
    dilation_rate: PositiveInt | None = None
    pool_function: Pooling | None = None
    pool_size: PositiveInt | Literal["inherit"] | None = "inherit"
    pool_strides: PositiveInt | None = None
    pool_padding: Padding | None = None
    activation: Activation | Literal["inherit"] = "inherit"
    norm: Norm | Literal["inherit"] = "inherit"
    dropout: Dropout | None = None
    use_bias: bool | None = None


ConvLayers = Annotated[
    Annotated[list[ConvLayer], Field(min_length=1)] | None,
    Field(description="Settings for each layer. Overrules their number."),
]


class SlidingWindows:
    """Cuts padded sequences into windows.

    Where a window starts depends on the row's start alone, so padding changes nothing.
    """

    def __init__(self, size: int, stride: int, padding: Padding, dilation: int = 1) -> None:
        self.stride, self.valid = stride, padding == "valid"
        self.starts = range(0, size * dilation, dilation)
        before = {"same": self.starts[-1] // 2, "valid": 0, "causal": self.starts[-1]}[padding]
        self.margins = before, self.starts[-1] - before

    def places(self, steps: Tensor, fill: float = 0.0) -> list[Tensor]:
        """Return one tensor for each place in a window, with the step that each window has there."""
        padded = functional.pad(steps, (0, 0, *self.margins), value=fill)
        return [padded[:, start : start + steps.shape[1] : self.stride] for start in self.starts]

    def mask(self, mask: Tensor) -> Tensor:
        """Return the mask of the real windows. Under `valid`, a row shorter than a window still keeps one."""
        if self.valid:
            whole = functional.pad(mask, self.margins)[:, self.starts[-1] + 1 :]
            mask = torch.cat([mask[:, :1], whole], 1)
        return mask[:, :: self.stride]


class Convolution(nn.Module):
    """A dense layer over each window of steps, then optional pooling."""

    def __init__(self, inputs: int, own: dict[str, Any], initializer: Initializer) -> None:
        super().__init__()
        self.width = own["num_filters"]
        self.windows = SlidingWindows(
            own["filter_size"], own["strides"], own["padding"], own["dilation_rate"]
        )
        self.filters = DenseStack(
            inputs * own["filter_size"],
            num_fc_layers=1,
            output_size=self.width,
            weights_initializer=initializer,
            **{key: own[key] for key in ("activation", "norm", "dropout", "use_bias")},
        )
        self.counts_rows = bool(own["norm"]) and NormOptions.of(own["norm"]).type != "layer"
        self.takes_max = own["pool_function"] == "max"
        size = own["pool_size"]
        self.pools = SlidingWindows(size, own["pool_strides"] or size, own["pool_padding"]) if size else None

    def forward(self, steps: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        steps, mask = torch.cat(self.windows.places(steps), 2), self.windows.mask(mask)
        steps = on_real_steps(self.filters, steps, mask) if self.counts_rows else self.filters(steps)
        if self.pools is None:
            return masked(steps, mask), mask
        if self.takes_max:
            places = self.pools.places(torch.where(mask[..., None], steps, -torch.inf), -torch.inf)
            steps = torch.stack(places).amax(0)
        else:
            counts = torch.stack(self.pools.places(mask[..., None].to(steps.dtype))).sum(0)
            steps = torch.stack(self.pools.places(masked(steps, mask))).sum(0) / counts.clamp(min=1)
        mask = self.pools.mask(mask)
        return masked(steps, mask), mask


class _Convolving(StepEncoder):
    def __init__(
        self,
        feature: FeatureType,
        input_size: int,
        filter_size: PositiveInt = 3,
        num_filters: PositiveInt = 64,
        strides: PositiveInt = 1,
        padding: Padding = "same",
        dilation_rate: PositiveInt = 1,
        pool_function: Pooling = "max",
        pool_size: PositiveInt | None = None,
        pool_strides: Annotated[PositiveInt | None, Field(description="null: pool_size.")] = None,
        pool_padding: Padding = "same",
        activation: Activation = "relu",
        **options: Any,
    ) -> None:
        super().__init__(feature, input_size, **options)
        self.layers = nn.ModuleList()
        self.shared = {
            "filter_size": filter_size,
            "num_filters": num_filters,
            "strides": strides,
            "padding": padding,
            "dilation_rate": dilation_rate,
            "pool_function": pool_function,
            "pool_size": pool_size,
            "pool_strides": pool_strides,
            "pool_padding": pool_padding,
            "activation": activation,
            "norm": self.norm_kind,
            "dropout": self.dropout.p,
            "use_bias": self.use_bias,
        }

    def add(self, inputs: int, own: ConvLayer) -> int:
        layer = Convolution(inputs, own.over(self.shared), self.initializer)
        self.layers.append(layer)
        return layer.width

    def add_parallel(self, inputs: int, layers: list[ConvLayer], filter_size: int | None) -> int:
        width = 0
        for position, own in enumerate(layers):
            self.shared["filter_size"] = filter_size or position + 2
            width += self.add(inputs, own)
        return width


@register_encoder("parallel_cnn", FAMILIES)
class ParallelCnn(_Convolving):
    """Filters of several sizes, side by side (Kim, 2014)."""

    def __init__(
        self,
        feature: FeatureType,
        input_size: int,
        conv_layers: ConvLayers = None,
        num_conv_layers: PositiveInt = 4,
        filter_size: Annotated[PositiveInt | None, Field(description="null: 2, 3, 4 and so on.")] = None,
        **options: Any,
    ) -> None:
        super().__init__(feature, input_size, **options)
        self.finish(
            self.add_parallel(self.width, conv_layers or [ConvLayer()] * num_conv_layers, filter_size)
        )

    def read(self, steps: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return _in_parallel(self.layers, steps, mask)


def _in_parallel(layers: Iterable[nn.Module], steps: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    parts, masks = zip(*(layer(steps, mask) for layer in layers), strict=True)
    # Layers with other strides give fewer steps, and are filled up with zeros.
    length = max(part.shape[1] for part in parts)
    steps = torch.cat([functional.pad(part, (0, 0, 0, length - part.shape[1])) for part in parts], 2)
    return steps, torch.stack([functional.pad(own, (0, length - own.shape[1])) for own in masks]).any(0)


@register_encoder("stacked_parallel_cnn", FAMILIES)
class StackedParallelCnn(_Convolving):
    """Levels of filters of several sizes, each level over the one before."""

    def __init__(
        self,
        feature: FeatureType,
        input_size: int,
        stacked_layers: Annotated[
            list[Annotated[list[ConvLayer], Field(min_length=1)]] | None,
            Field(min_length=1, description="Each level's layers. Overrules their number."),
        ] = None,
        num_stacked_layers: Annotated[PositiveInt | None, Field(description="null: 3.")] = None,
        filter_size: Annotated[PositiveInt | None, Field(description="null: 2, 3, 4 and 5.")] = None,
        num_filters: PositiveInt = 32,
        **options: Any,
    ) -> None:
        super().__init__(feature, input_size, num_filters=num_filters, **options)
        levels = stacked_layers or [[ConvLayer()] * 4] * (num_stacked_layers or 3)
        self.sizes, width = [len(level) for level in levels], self.width
        for level in levels:
            width = self.add_parallel(width, level, filter_size)
        self.finish(width)

    def read(self, steps: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        layers = iter(self.layers)
        for size in self.sizes:
            steps, mask = _in_parallel(islice(layers, size), steps, mask)
        return steps, mask


@register_encoder("stacked_cnn", FAMILIES)
class StackedCnn(_Convolving):
    """Layers of filters, each over the one before."""

    def __init__(
        self,
        feature: FeatureType,
        input_size: int,
        conv_layers: ConvLayers = None,
        num_conv_layers: PositiveInt = 3,
        filter_size: PositiveInt = 5,
        **options: Any,
    ) -> None:
        super().__init__(feature, input_size, filter_size, **options)
        width = self.width
        for own in conv_layers or [ConvLayer()] * num_conv_layers:
            width = self.add(width, own)
        self.finish(width)

    def read(self, steps: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        for layer in self.layers:
            steps, mask = layer(steps, mask)
        return steps, mask


@register_encoder("cnnrnn", FAMILIES)
class CnnRnn(Recurring, _Convolving):  # In this order, `activation` is the recurrent layers' key.
    """Layers of filters that shorten the row, then recurrent layers."""

    def __init__(
        self,
        feature: FeatureType,
        input_size: int,
        conv_layers: ConvLayers = None,
        num_conv_layers: PositiveInt = 1,
        filter_size: PositiveInt = 5,
        pool_size: PositiveInt | None = 2,
        conv_activation: Activation = "relu",
        conv_dropout: Dropout = 0.0,
        num_rec_layers: PositiveInt = 1,
        **options: Any,
    ) -> None:
        super().__init__(feature, input_size, filter_size=filter_size, pool_size=pool_size, **options)
        self.shared |= {"activation": conv_activation, "dropout": conv_dropout}
        width = self.width
        for own in conv_layers or [ConvLayer()] * num_conv_layers:
            width = self.add(width, own)
        self.finish(self.add_recurrent(width, num_rec_layers))

    def read(self, steps: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        for layer in self.layers:
            steps, mask = layer(steps, mask)
        return super().read(steps, mask)
