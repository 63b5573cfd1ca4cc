"""The forms in which a file stores a tensor (fp16, int8, palette, pruned), and how values get into them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from colonnade.config.compression import Kind, Method
from colonnade.learners.neural.compression.kmeans import centres

Floats = NDArray[np.float32]

MIN_VALUES = 1024  # A smaller tensor saves next to nothing, and each of its values tends to matter more.
INT8_LIMIT = 127
FP16_LIMIT = float(np.finfo(np.float16).max)
MIN_CHANNEL = 32  # Values that share an int8 scale. With fewer, the scales would take much of the file.


@dataclass(frozen=True, eq=False)
class Stored:
    """The exact form of one tensor in a file.

    Args:
        kind: For fp32 and fp16, `data` holds the values. For int8, a value is `data * scale`, with no zero
            point. For a palette, a value is `table[data]`, and `data` is uint8.
        data: An array of the tensor's shape. It gives the values even without `mask`.
        scale: For int8, one factor for each position along `axis`.
        axis: The axis that `scale` runs along.
        table: For a palette, its `2 ** bits` ascending values. Spare places repeat the last value.
        mask: True where a value was kept. It is None if the tensor isn't pruned.
    """

    kind: Kind
    data: NDArray[Any]
    scale: Floats | None = None
    axis: int = 0
    table: Floats | None = None
    mask: NDArray[np.bool_] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The tensor's shape."""
        return self.data.shape

    @property
    def bits(self) -> int:
        """The number of bits that each stored value takes."""
        return 8 * self.data.itemsize if self.table is None else len(self.table).bit_length() - 1

    @property
    def spread_scale(self) -> Floats:
        """`scale`, shaped to broadcast against `data`."""
        assert self.scale is not None
        return self.scale.reshape([-1 if axis == self.axis else 1 for axis in range(self.data.ndim)])

    def values(self) -> Floats:
        """Return the float32 values that the tensor holds once it is read."""
        if self.table is not None:
            return self.table[self.data]
        return self.data.astype(np.float32) if self.scale is None else self.data * self.spread_scale

    def nearest(self, values: Floats) -> "Stored":
        """Round other values to this form's scales or table, and prune them by its mask.

        Args:
            values: An array of this tensor's shape.

        Returns:
            A form with the same scales, table and mask, and new data.
        """
        if self.mask is not None:
            values = np.where(self.mask, values, np.float32(0))
        data: NDArray[Any]
        if self.table is not None:
            table = self.table.astype(np.float64)
            data = np.searchsorted((table[1:] + table[:-1]) / 2, values).astype(np.uint8)
        elif self.scale is not None:
            data = np.rint(values / self.spread_scale).clip(-INT8_LIMIT, INT8_LIMIT).astype(np.int8)
        elif self.kind == "fp16":
            data = values.clip(-FP16_LIMIT, FP16_LIMIT).astype(np.float16)
        else:
            data = values.astype(np.float32)
        return replace(self, data=data)

    def rows(self, chosen: NDArray[np.intp]) -> "Stored":
        """Take a part of the tensor.

        Args:
            chosen: Positions along the first axis.

        Returns:
            The form of those rows alone.
        """
        scale = self.scale[chosen] if self.scale is not None and self.axis == 0 else self.scale
        mask = None if self.mask is None else self.mask[chosen]
        return replace(self, data=self.data[chosen], scale=scale, mask=mask)


def floats(weight: torch.Tensor) -> Floats:
    """Return a weight's values as a float32 array, which may share the weight's memory."""
    return weight.detach().cpu().float().numpy()


def is_compressible(name: str, weight: torch.Tensor) -> bool:
    """Return whether compression applies to the parameter of this name."""
    is_matrix = weight.ndim > 1 and not name.endswith("bias")  # An ensemble's biases have a row for a member.
    return is_matrix and weight.is_floating_point() and weight.numel() >= MIN_VALUES


def store(values: Floats, method: Method, kept: NDArray[np.bool_] | None = None) -> Stored:
    """Compress finite values by a method, and return their stored form.

    `kept` is the mask of values that were pruned before.
    """
    if method.pruned:
        kept = _largest(values, method.pruned) & (True if kept is None else kept)
    return _fitted(values, method, kept)


def recover(values: Floats, method: Method) -> Stored | None:
    """Find the stored form of values that were compressed and then rearranged, as by a converter.

    Returns None if no form of this method holds them exactly.
    """
    mask = values != 0 if method.pruned else None
    if not np.isfinite(values).all() or (mask is not None and mask.all()):
        return None
    if method.kind == "int8":
        forms = [_scaled(values, axis, mask) for axis in range(values.ndim)]
        forms.sort(key=lambda form: values.shape[form.axis])
        forms = [form for form in forms if 4 * values.shape[form.axis] < values.size]
    else:
        forms = [_fitted(values, method, mask)]
    return next((form for form in forms if np.array_equal(form.values(), values)), None)


def _largest(values: Floats, pruned: int) -> NDArray[np.bool_]:
    """The mask that drops so many per cent of the values, smallest magnitudes first."""
    dropped = min(-(-values.size * pruned // 100), values.size - 1)
    mask = np.ones(values.size, np.bool_)
    mask[np.argpartition(np.abs(values), dropped, axis=None)[:dropped]] = False
    return mask.reshape(values.shape)


def _fitted(values: Floats, method: Method, mask: NDArray[np.bool_] | None) -> Stored:
    if method.kind == "int8":
        # Layers keep their outputs on the first axis or on the last, and a tensor doesn't say which.
        ends = sorted({0, values.ndim - 1}, key=lambda axis: values.shape[axis])
        axes = [axis for axis in ends if values.size >= MIN_CHANNEL * values.shape[axis]] or ends[:1]
        forms = [_scaled(values, axis, mask) for axis in axes]
        return min(forms, key=lambda form: np.square(form.values() - values, dtype=np.float64).sum())
    table = None
    if method.kind == "palette":
        size = 2**method.bits
        # Zero takes one of the places, so that a pruned tensor too has no more values than its bits allow.
        kept = values if mask is None else values[mask & (values != 0)]
        table = centres(kept, size) if mask is None else np.union1d(centres(kept, size - 1), [0])
        table = np.pad(table, (0, size - len(table)), "edge").astype(np.float32)
    return Stored(method.kind, values, table=table, mask=mask).nearest(values)


def _scaled(values: Floats, axis: int, mask: NDArray[np.bool_] | None) -> Stored:
    peaks = np.abs(values).max(tuple(each for each in range(values.ndim) if each != axis))
    # A scale of 16 significant bits makes every product exact in float32, so all runtimes read the same.
    fractions, exponents = np.frexp(peaks.astype(np.float64) / INT8_LIMIT)
    scale = np.ldexp(np.rint(fractions * 2**16), exponents - 16).astype(np.float32)
    scale[scale < np.finfo(np.float32).tiny] = 1
    return Stored("int8", values, scale, axis, mask=mask).nearest(values)
