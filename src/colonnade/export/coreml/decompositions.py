"""Torch ops that coremltools lacks or converts wrongly, written in plainer torch ops."""

import math
from collections.abc import Callable
from typing import Any

import torch
from coremltools.converters.mil.frontend.torch.torch_op_registry import _TORCH_OPS_REGISTRY as REGISTRY
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from colonnade.export.portable import log_sigmoid

aten = torch.ops.aten


def decompositions() -> dict[Any, Callable[..., Any]]:
    """Return the table that rewrites torch ops in plainer ones.

    It has torch's own rule for each op that coremltools doesn't know, and ours for those that it gets wrong.
    """
    table = torch.export.default_decompositions()
    return {op: own for op, own in table.items() if REGISTRY.get_func(op.name()) is None} | {
        aten.clamp.Tensor: _clamp,
        aten.clip.Tensor: _clamp,
        aten.searchsorted.Tensor: _searchsorted,
        aten.bucketize.Tensor: lambda x, edges, **options: _searchsorted(edges, x, **options),
        aten.log_sigmoid.default: log_sigmoid,
        aten.adaptive_avg_pool1d.default: _adaptive_mean,
        aten.adaptive_avg_pool2d.default: _adaptive_mean,
        aten.pad.default: _pad,
        aten.constant_pad_nd.default: lambda x, widths, value=0: _pad(x, widths, "constant", value),
        aten.scatter_add.default: _scatter_add,
        aten.gelu.default: _gelu,
        aten.group_norm.default: _group_norm,
        aten.log_softmax.int: _log_softmax,
        aten._log_softmax.default: _log_softmax,
        aten.scaled_dot_product_attention.default: _attention,
    }


def _clamp(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    x = x if min is None else x.maximum(min)
    return x if max is None else x.minimum(max)


def _searchsorted(
    edges: Tensor,
    x: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    edges, x = edges.unsqueeze(-2), x.unsqueeze(-1)
    passed = x >= edges if right or side == "right" else x > edges
    return passed.float().sum(-1).to(torch.int32 if out_int32 else torch.int64)


def _adaptive_mean(x: Tensor, sizes: list[int]) -> Tensor:
    """Average over adaptive windows. coremltools' own version needs a fixed batch size."""
    for axis, size in enumerate(sizes, -len(sizes)):
        if size == 1:
            x = x.mean(axis, keepdim=True)
        elif size != (length := x.shape[axis]):
            spans = [(at * length // size, -(-(at + 1) * length // size)) for at in range(size)]
            x = torch.stack([x.narrow(axis, start, end - start).mean(axis) for start, end in spans], axis)
    return x.clone()


def _pad(x: Tensor, widths: list[int], mode: str = "constant", value: float | None = None) -> Any:
    """Pad with a constant where coremltools can't.

    It pads only floats, and only the last axis by a width that depends on the input.
    """
    is_fixed = all(isinstance(width, int) for width in widths)
    if mode != "constant" or (x.is_floating_point() and (is_fixed or len(widths) == 2)):
        return NotImplemented
    padded = x.float()
    for at in range(len(widths) // 2):
        own = widths[2 * at : 2 * at + 2]
        if not all(statically_known_true(width == 0) for width in own):
            padded = functional.pad(padded.transpose(-1 - at, -1), own, value=value).transpose(-1 - at, -1)
    return padded.to(x.dtype, copy=True)


def _scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Scatter on flat tensors. MIL's `scatter_along_axis` can't tell that two flexible sizes are equal."""
    x, index, source = (each.transpose(dim, -1) for each in (x, index, source))
    starts = torch.ones_like(x[..., :1], dtype=torch.int32).flatten().cumsum(0) - 1
    places = index + starts.view(*x.shape[:-1], 1) * x.shape[-1]
    return x.flatten().index_add(0, places.flatten(), source.flatten()).view(x.shape).transpose(dim, -1)


def _gelu(x: Tensor, *, approximate: str = "none") -> Any:
    """Write out the tanh approximation, since coremltools ignores the `approximate` keyword."""
    if approximate == "none":
        return NotImplemented
    return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)).tanh())


def _group_norm(
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    """Normalize groups of channels. coremltools' own version needs a fixed batch size."""
    grouped, channels = x.unflatten(1, (groups, -1)).flatten(2), [-1] + [1] * (x.ndim - 2)
    centred = grouped - grouped.mean(-1, keepdim=True)
    x = (centred / ((centred * centred).mean(-1, keepdim=True) + eps).sqrt()).reshape(x.shape)
    x = x if weight is None else x * weight.view(channels)
    return x if bias is None else x + bias.view(channels)


def _log_softmax(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """Avoid the log of a softmax, which is -inf wherever a probability is too small for float32."""
    x = x - x.amax(dim, keepdim=True)
    return x - x.exp().sum(dim, keepdim=True).log()


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Attend in plain ops, which every target has. As in torch, a query that may see no key gives zeros."""
    if enable_gqa:
        key, value = (each.repeat_interleave(query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    scores = query @ key.transpose(-1, -2) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = torch.arange(query.shape[-2])[:, None] >= torch.arange(key.shape[-2])
    if attn_mask is None:
        return scores.softmax(-1) @ value
    lowest = torch.finfo(torch.float32).min
    scores = torch.where(attn_mask, scores, lowest) if attn_mask.dtype == torch.bool else scores + attn_mask
    sees = (scores.amax(-1, keepdim=True) > lowest).float()
    return (scores.clamp(min=lowest).softmax(-1) * sees) @ value
