"""A batch of encoded rows, as a model type's steps get it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from colonnade.features.layout import Layout
from colonnade.tables.ragged import Array, Ragged


@dataclass
class TableBatch:
    """A batch of encoded rows as tensors. In training and validation it has their targets too."""

    inputs: dict[str, Tensor]  # By the layout's group: [rows, columns, ...]. Ragged ones are padded.
    num_rows: int  # The number of rows that each member sees.
    # If true, the tensors hold one run of `num_rows` rows for each member, one after another.
    dealt: bool = False
    targets: dict[str, Tensor] = field(default_factory=dict)
    # What each row's loss counts for: row weight times class weight, and 0 where there is no target.
    shares: dict[str, Tensor] = field(default_factory=dict)
    weights: NDArray[Any] | None = None  # Row weights, where there are any.
    truths: dict[str, Any] = field(default_factory=dict)  # In validation, for the metrics.
    groups: NDArray[Any] | None = None  # In validation, the keys of the rows' groups, where there are any.

    def to(self, device: torch.device) -> Self:
        """Return the batch with its tensors on a device."""
        inputs, targets, shares = (
            {key: tensor.to(device) for key, tensor in tensors.items()}
            for tensors in (self.inputs, self.targets, self.shares)
        )
        return replace(self, inputs=inputs, targets=targets, shares=shares)


def to_tensor(array: Array) -> Tensor:
    """Return an array as a tensor, padding it if it is ragged."""
    return torch.from_numpy(array.padded() if isinstance(array, Ragged) else array)


def to_inputs(arrays: Mapping[str, Array]) -> dict[str, Tensor]:
    """Return encoded arrays as tensors of `[rows, columns, ...]`. A ragged array is a group of one column."""
    return {
        key: to_tensor(array)[:, None] if isinstance(array, Ragged) else torch.from_numpy(array)
        for key, array in arrays.items()
    }


def blank_batch(layout: Layout, rows: int) -> TableBatch:
    """Return made-up rows, to measure a network's parts with.

    They hold zeros, except that ragged inputs hold ones, and are longer when there are more rows.
    """
    inputs = {}
    for key, (dtype, shape) in layout.forms.items():
        ragged = layout.is_ragged(key)
        size = (rows, len(layout.groups[key]), *((2 * rows + 1, *shape[1:]) if ragged else shape))
        inputs[key] = torch.full(size, int(ragged), dtype=getattr(torch, dtype))
    return TableBatch(inputs, rows)
