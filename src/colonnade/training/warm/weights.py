"""A warm start of a network that has no graph: its weights train on, and are then drawn back to the old."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from colonnade.config.compression import parse
from colonnade.errors import ConfigError, quote
from colonnade.learners.neural.compression.training import Compressing
from colonnade.predict.fitted import FittedModel


def draw_towards(network: nn.Module, earlier: FittedModel, share: float) -> None:
    """Move a network's weights by that share of the way to the earlier model's.

    A weight that has grown for new classes is moved where the earlier one has values.
    """
    own, old = network.state_dict(), earlier.learned.module.state_dict()
    for name, tensor in own.items():
        before: Any = old.get(name)
        if not isinstance(tensor, torch.Tensor):
            continue
        if before is None or before.ndim != tensor.ndim or any(map(int.__gt__, before.shape, tensor.shape)):
            raise ConfigError(
                f"The weight {quote(name)} has no like in the model that a warm start begins with. Leave the "
                "config out, or train anew."
            )
        own[name] = tensor.clone()
        part, before = own[name][tuple(map(slice, before.shape))], before.to(tensor.device)
        part.copy_(
            part.lerp(before.to(part.dtype), share) if part.is_floating_point() and share < 1 else before
        )
    network.load_state_dict(own)


def averaged(earlier: FittedModel, new: FittedModel, shares: Mapping[str, float]) -> FittedModel:
    """Return `new` with only its share of what it has learned, so that a few rows can't undo many."""
    share = min(shares.values())
    if share < 1:
        draw_towards(network := new.learned.module, earlier, 1 - share)
        if method := new.config.trainer.compression:  # A mean of two rounded weights isn't a rounded one.
            Compressing(network, parse(method)).round()
    profile = earlier.profile if share < 0.5 and earlier.profile else new.profile
    return replace(new, profile=profile, _graph=None, _graph_is_tried=False)
