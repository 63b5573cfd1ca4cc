"""A batch of encoded rows, as a model type's steps get it."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from colonnade.features.layout import Layout


@dataclass
class TableBatch:
    inputs: dict[str, Tensor]  # By the layout's group: [rows, columns, ...].
    num_rows: int  # That each member sees.
    # Dealt: the tensors hold one run of `num_rows` rows for each member, one after another.
    dealt: bool = False
    targets: dict[str, Tensor] = field(default_factory=dict)
    # What each row's loss counts for: row weight times class weight, and 0 where there is no target.
    shares: dict[str, Tensor] = field(default_factory=dict)
    weights: NDArray[Any] | None = None  # Row weights, where there are any.
    truths: dict[str, NDArray[Any]] = field(default_factory=dict)  # In validation, for the metrics.

    def to(self, device: torch.device) -> Self:
        inputs, targets, shares = (
            {key: tensor.to(device) for key, tensor in tensors.items()}
            for tensors in (self.inputs, self.targets, self.shares)
        )
        return replace(self, inputs=inputs, targets=targets, shares=shares)


def blank_batch(layout: Layout, rows: int) -> TableBatch:
    """Rows of zeros, to measure a network's parts with."""
    inputs = {
        key: torch.zeros(rows, len(layout.groups[key]), *shape, dtype=getattr(torch, dtype))
        for key, (dtype, shape) in layout.forms.items()
    }
    return TableBatch(inputs, rows)
