"""Compressed weights as small buffers and the operations that unpack them, for ONNX and torch.export."""

import copy
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from colonnade.export.compression import Stored
from colonnade.export.compression.blockwise import Blockwise
from colonnade.export.compression.trained import Form

WORD_BITS = 24  # Holds whole codes of 1, 2, 3, 4, 6 or 8 bits, and is exact in float32.


class Codes(nn.Module):
    """Stores whole numbers of a few bits each, end to end in bytes. Calling it unpacks them."""

    bytes: Tensor
    places: Tensor
    shifts: Tensor

    def __init__(self, codes: NDArray[Any], bits: int) -> None:
        super().__init__()
        self.count, self.base = codes.size, 2.0**bits
        stream = np.unpackbits(codes.astype(np.uint8).reshape(-1, 1), axis=1, count=bits, bitorder="little")
        stream = np.pad(stream.ravel(), (0, -stream.size % WORD_BITS))
        self.register_buffer("bytes", torch.from_numpy(np.packbits(stream, bitorder="little").reshape(-1, 3)))
        self.register_buffer("places", torch.tensor([1.0, 2.0**8, 2.0**16]))
        self.register_buffer("shifts", torch.tensor([2.0**-at for at in range(0, WORD_BITS, bits)]))

    def forward(self) -> Tensor:
        # Not every runtime shifts integers, and powers of two are as exact.
        shifted = ((self.bytes.float() * self.places).sum(1, keepdim=True) * self.shifts).floor()
        return (shifted - (shifted / self.base).floor() * self.base).flatten()[: self.count].long()


class Packed(nn.Module):
    """Stores one compressed weight.

    Calling it gives the weight in float32. A pruned one stores its kept values and a bit for each place,
    where that is smaller.
    """

    data: Tensor
    table: Tensor | None
    scale: Tensor | None

    def __init__(self, stored: Stored) -> None:
        super().__init__()
        self.shape, data, mask = stored.data.shape, stored.data.ravel(), stored.mask
        self.mask = None
        if mask is not None and np.count_nonzero(~mask) * stored.bits > mask.size:
            self.mask, data = Codes(mask, 1), data[mask.ravel()]
        self.codes = None if stored.table is None else Codes(data, stored.bits)
        if self.codes is None:
            self.register_buffer("data", torch.tensor(data))
        self.register_buffer("table", None if stored.table is None else torch.tensor(stored.table[:, None]))
        self.register_buffer("scale", None if stored.scale is None else torch.tensor(stored.spread_scale))

    def forward(self) -> Tensor:
        if self.codes is None or self.table is None:
            values = self.data.float().view(-1, 1)
        else:
            values = functional.embedding(self.codes(), self.table)
        if self.mask is not None:
            kept = self.mask()
            values = functional.embedding(kept.cumsum(0) * kept, functional.pad(values, (0, 0, 1, 0)))
        return values.view(self.shape) if self.scale is None else values.view(self.shape) * self.scale


class PackedBlocks(nn.Module):
    """Stores one weight that has a table or a scale for each block. Calling it gives it in float32."""

    table: Tensor | None
    starts: Tensor | None
    scale: Tensor | None
    offset: Tensor | None

    def __init__(self, form: Blockwise) -> None:
        super().__init__()
        self.shape, self.codes_shape, self.axis = form.shape, form.codes.shape, form.axis
        self.mask = None if form.mask is None else Codes(form.mask, 1)
        self.codes = Codes(form.codes if form.mask is None else form.codes[form.mask], form.bits)
        arrays: dict[str, Any] = {"table": None, "starts": None, "scale": form.scale, "offset": form.offset}
        if form.table is not None:
            arrays |= {"table": form.table.reshape(-1, form.table.shape[-1]), "starts": form.starts}
        for name, array in arrays.items():
            self.register_buffer(name, None if array is None else torch.tensor(array))

    def forward(self) -> Tensor:
        codes, kept = self.codes(), None if self.mask is None else self.mask()
        if kept is not None:
            codes = functional.pad(codes, (1, 0)).index_select(0, kept.cumsum(0) * kept)
        codes = codes.view(self.codes_shape)
        if self.table is None or self.starts is None:
            assert self.offset is not None
            values = _by_block(torch.sub, codes.float(), self.offset.float())
        else:
            vectors = functional.embedding(_by_block(torch.add, codes, self.starts), self.table)
            values = vectors.movedim(-1, self.axis + 1).reshape(self.shape)
        values = values if self.scale is None else _by_block(torch.mul, values, self.scale)
        return values if kept is None else values * kept.view(self.shape).float()


def _by_block(operation: Callable[[Tensor, Tensor], Tensor], x: Tensor, blocks: Tensor) -> Tensor:
    """Combine each block of `x` with its value. Repeating those first, ONNX would store them repeated."""
    split = [
        size for count, whole in zip(blocks.shape, x.shape, strict=True) for size in (count, whole // count)
    ]
    each = blocks.view([size for count in blocks.shape for size in (count, 1)])
    return operation(x.reshape(split), each).reshape(x.shape)


class Unpacking(nn.Module):
    """Wraps a module whose compressed weights are held in stored form, and unpacks them for each call."""

    def __init__(self, module: nn.Module, tensors: Mapping[str, Form]) -> None:
        super().__init__()
        weights = dict(module.named_parameters())
        memo: dict[int, Any] = {id(each): each for each in chain(weights.values(), module.buffers())}
        memo |= {id(weights[name]): nn.Parameter(torch.zeros(1)) for name in tensors}
        self.module, self.names = copy.deepcopy(module, memo), list(tensors)
        self.dtypes = [weights[name].dtype for name in tensors]
        self.packed = nn.ModuleList(
            Packed(form) if isinstance(form, Stored) else PackedBlocks(form) for form in tensors.values()
        )

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        unpacked = zip(self.names, self.packed, self.dtypes, strict=True)
        weights = {
            name: own() if dtype == torch.float32 else own().to(dtype) for name, own, dtype in unpacked
        }
        return torch.func.functional_call(self.module, weights, tensors)


def packed(module: nn.Module, tensors: Mapping[str, Form]) -> nn.Module:
    """Return the module with `tensors` held in their stored forms, or as it is if there are none."""
    return Unpacking(module, tensors) if tensors else module
