"""The MIL ops that work on elements, shapes and indices, in numpy.

MIL is the language of a Core ML program. `replay` looks an op up in `OPS`, and passes its inputs by MIL's
names.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
OPS: dict[str, Callable[..., Any]] = {}

_UNARY = {
    **{name: name for name in "abs ceil cos cosh exp exp2 floor sign sin sinh sqrt square tan tanh".split()},  # noqa: SIM905
    **{f"a{name}": f"arc{name}" for name in ("cos", "sin", "tan", "tanh")},
    "identity": "asarray",
    "logical_not": "logical_not",
}
_BINARY = {
    **{name: name for name in ("add", "equal", "not_equal", "maximum", "minimum")},
    **{name: name for name in ("greater", "greater_equal", "less", "less_equal")},
    **{name: name for name in ("logical_and", "logical_or", "logical_xor", "mod")},
    "sub": "subtract",
    "mul": "multiply",
    "real_div": "divide",
    "floor_div": "floor_divide",
    "pow": "power",
}
_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "sum": np.sum,
    "mean": np.mean,
    "max": np.max,
    "min": np.min,
    "prod": np.prod,
    "l1_norm": lambda x, **over: np.abs(x).sum(**over),
    "l2_norm": lambda x, **over: np.sqrt(np.square(x).sum(**over)),
    "sum_square": lambda x, **over: np.square(x).sum(**over),
    "log_sum_exp": lambda x, axis, keepdims: _log_sum_exp(x, axis, keepdims),
}


def op(function: Callable[..., Any]) -> Callable[..., Any]:
    """Register a function in `OPS`, as the MIL op of the same name."""
    OPS[function.__name__.rstrip("_")] = function
    return function


def _axes(axes: Array | None) -> tuple[int, ...] | None:
    return None if axes is None else tuple(np.ravel(axes).tolist())


def _unary(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda x: function(x)


def _binary(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda x, y: function(x, y)


def _reduction(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda x, axes=None, keep_dims=False: function(x, axis=_axes(axes), keepdims=bool(keep_dims))


def _log_sum_exp(x: Array, axis: tuple[int, ...] | None, keepdims: bool) -> Array:
    peak = np.nan_to_num(x.max(axis, keepdims=True), posinf=0, neginf=0)
    total = np.log(np.exp(x - peak).sum(axis, keepdims=True)) + peak
    return total if keepdims else total.squeeze(axis)


OPS |= {name: _unary(getattr(np, own)) for name, own in _UNARY.items()}
OPS |= {name: _binary(getattr(np, own)) for name, own in _BINARY.items()}
OPS |= {f"reduce_{name}": _reduction(function) for name, function in _REDUCTIONS.items()}
OPS |= {
    "band_part": lambda x, lower, upper: np.tril(
        np.triu(x, -lower) if lower >= 0 else x, upper if upper >= 0 else x.shape[-1]
    ),
    "cast": lambda x, dtype: x,  # Every result is cast to the type that the program declares for it.
    "clip": lambda x, alpha, beta: np.minimum(np.maximum(x, alpha), beta),
    "expand_dims": lambda x, axes: np.expand_dims(x, _axes(axes) or ()),
    "fill": lambda shape, value: np.full(shape, value),
    "fill_like": lambda ref_tensor, value: np.full(ref_tensor.shape, value),
    "inverse": lambda x, epsilon: 1 / (x + epsilon),
    "log": lambda x, epsilon: np.log(x + epsilon),
    "non_zero": lambda x: np.argwhere(x),
    "range_1d": lambda start, end, step: np.arange(start, end, step),
    "reverse": lambda x, axes=None: np.flip(x, _axes(axes)),
    "round": lambda x: np.rint(x),
    "rsqrt": lambda x, epsilon: 1 / np.sqrt(x + epsilon),
    "select": lambda cond, a, b: np.where(cond, a, b),
    "shape": lambda x: np.array(x.shape),
    "stack": lambda values, axis: np.stack(values, int(axis)),
    "threshold": lambda x, alpha: np.maximum(x, alpha),
    "tile": lambda x, reps: np.tile(x, reps),
    "transpose": lambda x, perm: x.transpose(perm),
}


@op
def reshape(x: Array, shape: Array) -> Array:
    """Give `x` another shape."""
    # A 0 repeats the input's size, counting the axes from the right.
    sizes = [x.shape[axis - len(shape)] if size == 0 and x.size else size for axis, size in enumerate(shape)]
    return x.reshape(sizes)


@op
def squeeze(x: Array, axes: Array | None = None) -> Array:
    """Drop the axes of size 1, or only those of them that `axes` lists."""
    chosen = _axes(axes)
    return x.squeeze(None if chosen is None else tuple(axis for axis in chosen if x.shape[axis] == 1))


@op
def concat(values: Sequence[Array], axis: int, interleave: bool = False) -> Array:
    """Join arrays along an axis. With `interleave`, their slices take turns."""
    parts = [np.atleast_1d(each) for each in values]
    joined = np.concatenate(parts, axis)
    return np.stack(parts, axis % joined.ndim + 1).reshape(joined.shape) if interleave else joined


@op
def split(x: Array, axis: int, num_splits: int | None = None, split_sizes: Array | None = None) -> Any:
    """Cut `x` along an axis, into `num_splits` equal parts or into parts of `split_sizes`."""
    return np.split(x, int(num_splits or 0) if split_sizes is None else split_sizes.cumsum()[:-1], axis)


def _slices(begin: Array, end: Array, stride: Array | None = None, **masks: Array) -> tuple[Any, ...]:
    no = np.zeros(len(begin), bool)
    from_start, to_end, dropped = (masks.get(f"{name}_mask", no) for name in ("begin", "end", "squeeze"))
    starts = [None if whole else first for whole, first in zip(from_start, begin, strict=True)]
    return tuple(
        (start or 0)
        if dropped[axis]
        else slice(start, None if to_end[axis] else end[axis], None if stride is None else stride[axis])
        for axis, start in enumerate(starts)
    )


@op
def slice_by_index(x: Array, **where: Array) -> Array:
    """Slice `x` by a begin, an end and a stride for each axis, and the masks that overrule them."""
    return x[_slices(**where)]


@op
def slice_by_size(x: Array, begin: Array, size: Array) -> Array:
    """Slice `x` by a start and a size for each axis. A negative size runs to the end."""
    starts = np.where(begin < 0, begin + x.shape, begin)
    return x[tuple(slice(at, None if n < 0 else at + n) for at, n in zip(starts, size, strict=True))]


@op
def slice_update(x: Array, update: Array, **where: Array) -> Array:
    """Return a copy of `x` with `update` in the place of a slice."""
    x = x.copy()
    x[_slices(**where)] = update
    return x


@op
def gather(x: Array, indices: Array, axis: int, batch_dims: int = 0, validate_indices: bool = False) -> Array:
    """Take slices along an axis. The first `batch_dims` axes of `x` and `indices` are paired."""
    if not batch_dims:
        return x.take(indices, axis)
    pairs = zip(x, indices, strict=True)
    return np.stack([gather(own, chosen, axis % x.ndim - 1, batch_dims - 1) for own, chosen in pairs])


@op
def gather_along_axis(x: Array, indices: Array, axis: int, validate_indices: bool = False) -> Array:
    """Take one element along the axis for each index, as `torch.gather` does."""
    return np.take_along_axis(x, indices, axis)


@op
def gather_nd(x: Array, indices: Array, batch_dims: int = 0, validate_indices: bool = False) -> Array:
    """Take the slices whose coordinates are in the last axis of `indices`."""
    leading = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return x[(*leading, *np.moveaxis(indices, -1, 0))]


def _scattered(data: Array, places: tuple[Any, ...], updates: Array, mode: str) -> Array:
    data = data.copy()
    if mode == "update":
        data[places] = updates
    else:
        getattr(np, {"max": "maximum", "min": "minimum", "div": "divide", **_BINARY}[mode]).at(
            data, places, updates
        )
    return data


@op
def scatter(data: Array, indices: Array, updates: Array, axis: int, mode: str, **checks: bool) -> Array:
    """Return a copy of `data` whose slices at `indices` are replaced by, or combined with, `updates`."""
    return _scattered(data, (*[slice(None)] * (axis % data.ndim), indices), updates, mode)


@op
def scatter_along_axis(
    data: Array, indices: Array, updates: Array, axis: int, mode: str, **checks: bool
) -> Array:
    """Do as `scatter` does, with one index for each element of `updates`."""
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    return _scattered(data, tuple(places), updates, mode)


@op
def scatter_nd(data: Array, indices: Array, updates: Array, mode: str, **checks: bool) -> Array:
    """Do as `scatter` does, at the coordinates that are in the last axis of `indices`."""
    return _scattered(data, tuple(np.moveaxis(indices, -1, 0)), updates, mode)


@op
def one_hot(indices: Array, one_hot_vector_size: int, axis: int, on_value: Array, off_value: Array) -> Array:
    """Add an axis that holds `on_value` at each index, and `off_value` elsewhere."""
    hot = np.where(indices[..., None] == np.arange(one_hot_vector_size), on_value, off_value)
    return np.moveaxis(hot, -1, axis)


@op
def cumsum(x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    """Return the running sums along an axis. With `exclusive`, each leaves out its own element."""
    sums = np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)
    return sums - x if exclusive else sums


@op
def reduce_argmax(x: Array, axis: int, keep_dims: bool, output_dtype: str = "") -> Array:
    """Return the position of the largest value along an axis."""
    return np.argmax(x, axis, keepdims=bool(keep_dims))


@op
def reduce_argmin(x: Array, axis: int, keep_dims: bool, output_dtype: str = "") -> Array:
    """Return the position of the smallest value along an axis."""
    return np.argmin(x, axis, keepdims=bool(keep_dims))


@op
def argsort(x: Array, axis: int, ascending: bool) -> Array:
    """Return the positions that sort an axis. Equal values keep their order."""
    return np.argsort(x if ascending else -x, axis, kind="stable")


@op
def topk(x: Array, k: int, axis: int, ascending: bool, return_indices: bool = True, **order: Any) -> Any:
    """Return the `k` largest values along an axis, or the smallest if `ascending`, and their positions."""
    indices = argsort(x, axis, ascending).take(np.arange(k), axis)
    return [np.take_along_axis(x, indices, axis), indices][: 2 if return_indices else 1]


@op
def quantize(input: Array, scale: Array, output_dtype: str, zero_point: Array | int = 0) -> Array:
    """Round to whole multiples of one scale, within the range of an 8-bit type."""
    limits = np.iinfo(str(output_dtype))
    return (np.rint(input / scale) + zero_point).clip(limits.min, limits.max)


@op
def dequantize(input: Array, scale: Array, zero_point: Array | int = 0) -> Array:
    """Return the values that `quantize` rounded to."""
    return (input.astype(np.float32) - zero_point) * scale


@op
def pad(x: Array, pad: Array, mode: str, constant_val: float = 0.0) -> Array:
    """Pad the last axes. `pad` holds the widths before and after each of them."""
    widths = [[0, 0]] * (x.ndim - len(pad) // 2) + pad.reshape(-1, 2).tolist()
    if mode == "constant":
        return np.pad(x, widths, constant_values=constant_val)
    return np.pad(x, widths, "reflect" if mode == "reflect" else "edge")
