"""The general form of a compressed tensor, with a table or a scale for each block, as coremltools makes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.learners.neural.compression.forms import Floats


def spread(blocks: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Repeat each value over its block of a tensor of this shape. An axis of size 1 is left to broadcast."""
    for axis, (count, size) in enumerate(zip(blocks.shape, shape, strict=True)):
        blocks = blocks if count == 1 else blocks.repeat(size // count, axis)
    return blocks


@dataclass(frozen=True, eq=False)
class Blockwise:
    """A tensor as codes of a few bits. A value is `table[code] * scale`, or `(code - offset) * scale`.

    Args:
        shape: The tensor's shape.
        codes: A uint8 for each value, or if the table holds vectors, for each run of them along `axis`.
        bits: The bits of a code.
        table: For a palette, `[*blocks, 2 ** bits, vector size]`, where `blocks` counts them on each axis.
        axis: The axis that the table's vectors lie along.
        scale: A factor for each block. A palette may have none.
        offset: Without a table, the code that stands for zero in each block of `scale`.
        mask: True where a value was kept. It is None if the tensor isn't pruned.
    """

    shape: tuple[int, ...]
    codes: NDArray[np.uint8]
    bits: int
    table: Floats | None = None
    axis: int = 0
    scale: Floats | None = None
    offset: NDArray[np.uint8] | None = None
    mask: NDArray[np.bool_] | None = None

    @property
    def kind(self) -> str:
        """The name of the precision, such as `int4` or `palette2`."""
        return f"{'int' if self.table is None else 'palette'}{self.bits}"

    @property
    def starts(self) -> NDArray[np.int64]:
        """For each block of a palette, where its table starts among the rows of all tables."""
        assert self.table is not None
        blocks = self.table.shape[:-2]
        return np.arange(math.prod(blocks)).reshape(blocks) * 2**self.bits

    def values(self) -> Floats:
        """Return the float32 values that the tensor holds once it is read."""
        if self.table is None:
            assert self.offset is not None
            values = self.codes.astype(np.float32) - spread(self.offset, self.shape)
        else:
            rows = self.codes + spread(self.starts, self.codes.shape)
            vectors = self.table.reshape(-1, self.table.shape[-1])[rows]
            values = np.moveaxis(vectors, -1, self.axis + 1).reshape(self.shape)
        values = values if self.scale is None else values * spread(self.scale, self.shape)
        return np.ascontiguousarray(
            values if self.mask is None else np.where(self.mask, values, 0), np.float32
        )


def quantized(values: Floats, bits: int, scale: Floats, zero: NDArray[Any]) -> Blockwise:
    """Return the form of values that are whole multiples of `scale` from `zero`, signed or not."""
    bits = 4 if bits <= 4 else 8  # Core ML has no integers of other sizes.
    whole = np.rint(values / spread(np.where(scale, scale, 1), values.shape) + spread(zero, values.shape))
    is_signed = max(whole.max(), zero.max()) < 2 ** (bits - 1)
    shift = 2 ** (bits - 1) if is_signed else 0
    codes, offset = ((each.astype(np.int64) + shift).clip(0, 2**bits - 1) for each in (whole, zero))
    return Blockwise(values.shape, codes.astype(np.uint8), bits, scale=scale, offset=offset.astype(np.uint8))


def palettized(values: Floats, table: Floats, axis: int, scale: Floats | None) -> Blockwise:
    """Return the form whose codes point to the entries of `table` that are nearest to the values."""
    shape, (entries, size) = values.shape, table.shape[-2:]
    axis %= values.ndim
    if scale is not None:
        values = values / spread(np.where(scale, scale, 1), shape)
    vectors = np.moveaxis(values.reshape(*shape[:axis], -1, size, *shape[axis + 1 :]), axis + 1, -1)
    codes, least = np.zeros(vectors.shape[:-1], np.uint8), np.full(vectors.shape[:-1], np.inf)
    for code in range(entries):
        distance = np.abs(vectors - spread(table[..., code, :], vectors.shape)).sum(-1)
        codes[distance < least] = code
        least = np.minimum(least, distance)
    return Blockwise(shape, codes, entries.bit_length() - 1, table, axis, scale)
