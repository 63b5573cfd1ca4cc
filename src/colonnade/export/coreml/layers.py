"""The MIL ops of a network's layers. They follow MIL's definitions, and use torch for the arithmetic."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from colonnade.export.coreml.arrays import OPS, Array, op


def _torch(function: Callable[..., torch.Tensor], *arrays: Array, **options: Any) -> Array:
    return function(*(torch.from_numpy(np.array(each)) for each in arrays), **options).numpy()


def _channels(values: Array, x: Array) -> Array:
    return values.reshape(-1, *[1] * (x.ndim - 2))


OPS |= {
    "elu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    "erf": lambda x: _torch(torch.erf, x),
    "leaky_relu": lambda x, alpha: np.where(x >= 0, x, alpha * x),
    "linear": lambda x, weight, bias=0: x @ weight.T + bias,
    "pixel_shuffle": lambda x, upscale_factor: _torch(torch.pixel_shuffle, x, upscale_factor=upscale_factor),
    "prelu": lambda x, alpha: np.where(x >= 0, x, _channels(alpha, x) * x),
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: x.clip(0, 6),
    "sigmoid": lambda x: _torch(torch.sigmoid, x),
    "sigmoid_hard": lambda x, alpha, beta: (alpha * x + beta).clip(0, 1),
    "silu": lambda x: _torch(functional.silu, x),
    "softmax": lambda x, axis: _torch(torch.softmax, x, dim=int(axis)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "softsign": lambda x: x / (1 + np.abs(x)),
}


@op
def gelu(x: Array, mode: str) -> Array:
    """Apply GELU exactly, or by the tanh or sigmoid approximation that `mode` names."""
    if mode == "SIGMOID_APPROXIMATION":
        return x * OPS["sigmoid"](1.702 * x)
    return _torch(functional.gelu, x, approximate="none" if mode == "EXACT" else "tanh")


@op
def matmul(x: Array, y: Array, transpose_x: bool, transpose_y: bool) -> Array:
    """Multiply two matrices, or batches of them, after transposing those that ask for it."""
    x, y = (
        each.mT if turn and each.ndim > 1 else each for each, turn in [(x, transpose_x), (y, transpose_y)]
    )
    return _torch(torch.matmul, x, y)


@op
def scaled_dot_product_attention(
    query: Array, key: Array, value: Array, attn_mask: Array | None = None
) -> Array:
    """Attend to the keys. A boolean mask hides some of them, and any other is added to the scores."""
    scores = matmul(query, key, False, True) / math.sqrt(query.shape[-1])
    if attn_mask is not None:
        scores = np.where(attn_mask, scores, -np.inf) if attn_mask.dtype == bool else scores + attn_mask
    return matmul(OPS["softmax"](scores, -1), value, False, False)


def _standardized(x: Array, axes: tuple[int, ...], epsilon: float) -> Array:
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def _by_channel(x: Array, gamma: Array | None, beta: Array | None) -> Array:
    x = x if gamma is None else x * _channels(gamma, x)
    return x if beta is None else x + _channels(beta, x)


@op
def batch_norm(
    x: Array, mean: Array, variance: Array, epsilon: float, gamma: Any = None, beta: Any = None
) -> Array:
    """Normalize each channel by its stored mean and variance, then scale and shift it."""
    return _by_channel((x - _channels(mean, x)) / np.sqrt(_channels(variance, x) + epsilon), gamma, beta)


@op
def instance_norm(x: Array, epsilon: float, gamma: Any = None, beta: Any = None) -> Array:
    """Normalize each channel of each row over its spatial axes, then scale and shift it."""
    return _by_channel(_standardized(x, tuple(range(2, x.ndim)), epsilon), gamma, beta)


@op
def layer_norm(x: Array, epsilon: float, axes: Any = None, gamma: Any = None, beta: Any = None) -> Array:
    """Normalize over `axes`, by default all of them, then scale and shift."""
    axes = tuple(range(x.ndim)) if axes is None else tuple((axes % x.ndim).tolist())
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    x = _standardized(x, axes, epsilon)
    x = x if gamma is None else x * gamma.reshape(shape)
    return x if beta is None else x + beta.reshape(shape)


def _padding(x: Array, spans: Array, strides: Array, pad_type: str, pad: Array | None) -> Array:
    """Return the padding before and after each spatial axis, as `[spatial axes, 2]`."""
    if pad_type == "custom" and pad is not None:
        return pad.reshape(-1, 2)
    sizes = np.array(x.shape[2:])
    total = np.maximum((-(-sizes // strides) - 1) * strides + spans - sizes, 0) * pad_type.startswith("same")
    halves = np.stack([total // 2, total - total // 2], 1)
    return halves[:, ::-1] if pad_type == "same_lower" else halves


def _padded(x: Array, widths: Array, value: float = 0.0) -> Array:
    return np.pad(x, [[0, 0], [0, 0], *widths.tolist()], constant_values=value)


@op
def conv(
    x: Array,
    weight: Array,
    strides: Array,
    pad_type: str,
    dilations: Array,
    groups: int,
    pad: Array | None = None,
    bias: Array | None = None,
) -> Array:
    """Convolve `[batch, channels, ...]` over one, two or three spatial axes."""
    x = _padded(x, _padding(x, (np.array(weight.shape[2:]) - 1) * dilations + 1, strides, pad_type, pad))
    options = {"stride": strides.tolist(), "dilation": dilations.tolist(), "groups": int(groups)}
    return _by_channel(_torch(getattr(functional, f"conv{x.ndim - 2}d"), x, weight, **options), None, bias)


@op
def conv_transpose(
    x: Array, weight: Array, strides: Array, pad_type: str, dilations: Array, groups: int, **given: Array
) -> Array:
    """Apply a transposed convolution. Only valid and custom padding are supported."""
    if pad_type not in ("valid", "custom"):
        raise NotImplementedError(f"pad_type {pad_type}")
    options = {"stride": strides.tolist(), "dilation": dilations.tolist(), "groups": int(groups)}
    full = _torch(getattr(functional, f"conv_transpose{x.ndim - 2}d"), x, weight, **options)
    cuts = zip(full.shape[2:], _padding(x, strides, strides, pad_type, given.get("pad")), strict=True)
    kept = full[:, :, *(slice(before, size - after) for size, (before, after) in cuts)]
    return _by_channel(kept, None, given.get("bias"))


def _windows(
    x: Array,
    fills: tuple[float, float],
    kernel_sizes: Array,
    strides: Array,
    pad_type: str,
    pad: Array | None = None,
    ceil_mode: bool = False,
) -> Array:
    """Each window's values along a last axis. `fills` are for the padding, and for `ceil_mode`'s overhang."""
    widths, sizes = _padding(x, kernel_sizes, strides, pad_type, pad), np.array(x.shape[2:])
    x = _padded(x, widths, fills[0])
    if ceil_mode:
        last = -(-(sizes + widths.sum(1) - kernel_sizes) // strides) * strides
        overhang = np.where(last < sizes + widths[:, 0], last + kernel_sizes - x.shape[2:], 0)
        x = _padded(x, np.stack([0 * overhang, overhang], 1), fills[1])
    windows = np.lib.stride_tricks.sliding_window_view(x, kernel_sizes.tolist(), tuple(range(2, x.ndim)))
    windows = windows[:, :, *(slice(None, None, stride) for stride in strides)]
    return windows.reshape(*windows.shape[: x.ndim], -1)


@op
def max_pool(x: Array, **window: Any) -> Array:
    """Return the largest value of each window."""
    return _windows(x, (-np.inf, -np.inf), **window).max(-1)


@op
def avg_pool(x: Array, exclude_padding_from_average: bool = False, **window: Any) -> Array:
    """Return the mean of each window, with or without the padding."""
    counts = _windows(np.ones_like(x[:1, :1]), (float(not exclude_padding_from_average), 0), **window)
    return _windows(x, (0, 0), **window).sum(-1) / counts.sum(-1)


def _resized(x: Array, scales: tuple[float, float], **options: Any) -> Array:
    size = [int(own * scale) for own, scale in zip(x.shape[-2:], scales, strict=True)]
    planes = _torch(functional.interpolate, x.reshape(-1, 1, *x.shape[-2:]), size=size, **options)
    return planes.reshape(*x.shape[:-2], *size)


@op
def upsample_nearest_neighbor(x: Array, scale_factor_height: float, scale_factor_width: float) -> Array:
    """Enlarge the last two axes by repeating the nearest value."""
    return _resized(x, (scale_factor_height, scale_factor_width), mode="nearest")


@op
def upsample_bilinear(
    x: Array,
    scale_factor_height: float,
    scale_factor_width: float,
    align_corners: bool,
    half_pixel_centers: bool | None = None,
) -> Array:
    """Enlarge the last two axes by linear interpolation."""
    if half_pixel_centers is not None and half_pixel_centers == align_corners:
        raise NotImplementedError("its way of sampling")
    scales = scale_factor_height, scale_factor_width
    return _resized(x, scales, mode="bilinear", align_corners=bool(align_corners))


def _lstm_pass(x: Array, h: Array, c: Array, given: dict[str, Any], suffix: str) -> list[Array]:
    gate, cell, output = (OPS[given[f"{role}activation"]] for role in ("recurrent_", "cell_", ""))
    states = []
    for step in x @ given[f"weight_ih{suffix}"].T + given.get(f"bias{suffix}", 0):
        i, f, o, z = np.split(step + h @ given[f"weight_hh{suffix}"].T, 4, -1)
        c = gate(f) * c + gate(i) * cell(z)
        h = gate(o) * output(c)
        states.append(h)
    return [np.stack(states), h, c]


@op
def lstm(x: Array, initial_h: Array, initial_c: Array, direction: str, **given: Any) -> list[Array]:
    """Run an LSTM over `[steps, batch, inputs]`. Return its outputs, its last state and its last cell."""
    if unknown := given.keys() & {"peephole", "peephole_back", "clip"}:
        raise NotImplementedError(", ".join(sorted(unknown)))
    orders = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}[direction]
    starts = zip(np.split(initial_h, len(orders), -1), np.split(initial_c, len(orders), -1), strict=True)
    passes = []
    for order, suffix, (h, c) in zip(orders, ("", "_back"), starts, strict=False):
        states, h, c = _lstm_pass(x[::order], h, c, given, suffix)
        passes.append([states[::order] if given["output_sequence"] else h[None], h, c])
    return [np.concatenate(parts, -1) for parts in zip(*passes, strict=True)]


@op
def rnn(x: Array, initial_h: Array, weight_ih: Array, weight_hh: Array, **given: Any) -> list[Array]:
    """Run a plain recurrent layer over `[steps, batch, inputs]`. Return its outputs and its last state."""
    order, h, states = -1 if given["direction"] == "reverse" else 1, initial_h, []
    for step in x[::order] @ weight_ih.T + given.get("bias", 0):
        h = OPS[given["activation"]](step + h @ weight_hh.T)
        states.append(h)
    return [np.stack(states[::order]) if given["output_sequence"] else h[None], h]
