"""Random changes to the pictures of a training batch. Each picture gets each change with an even chance."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from colonnade.engine.runtime import without_autocast
from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout

Options = Mapping[str, Any]
GREY_SHARES = (0.299, 0.587, 0.114)


def changes_of(feature: FeatureType) -> list[Options]:
    """Return the entries of an input's `augmentation`."""
    return getattr(feature.spec, "augmentation", None) or []


def augmented(layout: Layout, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return a batch's inputs with the pictures changed, as bytes of `[rows, 1, channels, height, width]`."""
    changed = dict(inputs)
    for feature in filter(changes_of, layout.inputs):
        group = layout.places[feature.name][0]
        x = inputs[group][:, 0].float()
        with without_autocast(x):
            for options in changes_of(feature):
                x = torch.where(_drawn(x, 0, 1) < 0.5, CHANGES[options["type"]](x, options).clamp(0, 255), x)
        changed[group] = x.round().to(inputs[group].dtype)[:, None]
    return changed


def _drawn(x: Tensor, low: float, high: float) -> Tensor:
    return low + (high - low) * torch.rand(len(x), 1, 1, 1, device=x.device)


def _rotated(x: Tensor, options: Options) -> Tensor:
    angles = _drawn(x, -1, 1).flatten() * math.radians(options["degree"])
    cos, sin, zero, tall = angles.cos(), angles.sin(), torch.zeros_like(angles), x.shape[2] / x.shape[3]
    # The grid runs from -1 to 1 along both sides, so a picture that isn't square would be sheared.
    turns = torch.stack([cos, -sin * tall, zero, sin / tall, cos, zero], 1).view(-1, 2, 3)
    grid = functional.affine_grid(turns, list(x.shape), align_corners=False)
    return functional.grid_sample(x, grid, align_corners=False)


def _blurred(x: Tensor, options: Options) -> Tensor:
    reach = options["kernel_size"] // 2
    bell = (-((torch.arange(-reach, reach + 1, device=x.device) / (0.3 * reach + 0.5)) ** 2) / 2).exp()
    kernel = torch.outer(bell, bell) / bell.sum() ** 2
    padded = functional.pad(x.flatten(0, 1)[:, None], (reach,) * 4, "replicate")
    return functional.conv2d(padded, kernel[None, None]).view_as(x)


def _contrasted(x: Tensor, options: Options) -> Tensor:
    shares = x.new_tensor(GREY_SHARES if x.shape[1] == 3 else [1.0])
    middle = (x.mean((2, 3)) @ shares).view(-1, 1, 1, 1)
    return middle + (x - middle) * _drawn(x, options["min"], options["max"])


CHANGES: dict[str, Callable[[Tensor, Options], Tensor]] = {
    "random_horizontal_flip": lambda x, _: x.flip(3),
    "random_vertical_flip": lambda x, _: x.flip(2),
    "random_rotate": _rotated,
    "random_blur": _blurred,
    "random_brightness": lambda x, options: x * _drawn(x, options["min"], options["max"]),
    "random_contrast": _contrasted,
}
