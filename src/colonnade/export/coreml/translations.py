"""Torch ops that coremltools lacks or converts wrongly, written in MIL."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from coremltools.converters.mil.frontend.torch import ops
from coremltools.converters.mil.frontend.torch.torch_op_registry import _TORCH_OPS_REGISTRY as REGISTRY
from coremltools.converters.mil.mil import Builder, Var, types
from coremltools.converters.mil.mil.ops.defs._utils import promote_input_dtypes

Translation = Callable[[Any, Any], None]
_OURS: dict[str, Translation] = {}


@contextmanager
def translations() -> Iterator[None]:
    """Ours replace coremltools' own inside the block only, so the caller's other conversions don't change."""
    theirs = REGISTRY.name_to_func_mapping
    REGISTRY.name_to_func_mapping = {kind: _typed(each) for kind, each in (theirs | _OURS).items()}
    try:
        yield
    finally:
        REGISTRY.name_to_func_mapping = theirs


def _typed(translate: Translation) -> Translation:
    """Gives each result the type that torch gave it.

    coremltools often doesn't: it clamps integers to floats, and ignores the dtype of `zeros_like`, which
    turns a transformer's padding mask into one that hides nothing.
    """

    def typed(context: Any, node: Any) -> None:
        translate(context, node)
        expected = (node.meta or {}).get("val")
        if not isinstance(expected, torch.Tensor) or expected.is_complex() or node.name not in context:
            return
        wanted = (
            "fp32" if expected.is_floating_point() else "bool" if expected.dtype == torch.bool else "int32"
        )
        found = context[node.name]
        if isinstance(found, Var) and types.builtin_to_string(found.dtype) != wanted:
            context.add(Builder.cast(x=found, dtype=wanted), node.name, override=True)

    return typed


def _translates(*kinds: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers a function from the op's arguments to its result. None leaves the op to coremltools."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        def translate(context: Any, node: Any) -> None:
            result = function(*ops._get_inputs(context, node))
            if result is None:
                theirs[node.kind.rstrip("_")](context, node)
            else:
                context.add(result, node.name)

        theirs = {kind: REGISTRY.get_func(kind) for kind in kinds}
        _OURS.update(dict.fromkeys(kinds, translate))
        return function

    return register


@_translates("matmul", "bmm", "mm")
def _matmul(x: Any, y: Any) -> Any:
    """coremltools copies a weight that is computed from others into a constant, which isn't compressed."""
    x, y = promote_input_dtypes([x, y])
    return Builder.matmul(x=x, y=y)


@_translates("clone", "alias")
def _copy(x: Any, *layout: Any) -> Any:
    """An output needs an op of its own to be named, even if it is an input or another output."""
    return Builder.identity(x=x)


@_translates("reciprocal")
def _reciprocal(x: Any) -> Any:
    """MIL's `inverse` adds 1e-4 to the divisor."""
    return Builder.real_div(x=1.0, y=Builder.cast(x=x, dtype="fp32"))


@_translates("floor_divide", "floordiv")
def _floor_divide(x: Any, y: Any) -> Any:
    """coremltools gives floats for integers."""
    x, y = promote_input_dtypes([x, y])
    return Builder.floor_div(x=x, y=y)


@_translates("bitwise_or", "or")
def _or(x: Any, y: Any) -> Any:
    if not (types.is_bool(x.dtype) and types.is_bool(y.dtype)):
        raise NotImplementedError("Core ML has no bitwise or of integers")
    return Builder.logical_or(x=x, y=y)


@_translates("int")
def _int(x: Any) -> Any:
    """coremltools calls int() on an array of one number, which numpy refuses."""
    return None if x.val is None else Builder.const(val=int(np.asarray(x.val).item()))


@_translates("expand", "expand_copy")
def _expand(x: Any, sizes: Any, *implicit: Any) -> Any:
    """coremltools divides the shapes when the program runs, and so forgets every size that was fixed."""
    sizes = sizes if isinstance(sizes, list) else sizes.val
    if sizes is None:
        return None
    wanted = [size if getattr(size, "val", None) is None else size.val for size in sizes]
    if len(wanted) > x.rank:
        x = Builder.expand_dims(x=x, axes=list(range(len(wanted) - x.rank)))
    repeats = [
        1 if own != 1 or (np.isscalar(size) and size == -1) else size
        for own, size in zip(x.shape, wanted, strict=True)
    ]
    if all(map(np.isscalar, repeats)):
        return Builder.tile(x=x, reps=repeats) if max(repeats, default=1) != 1 else Builder.identity(x=x)
    if x.dtype == types.bool:
        return Builder.cast(x=_expand(Builder.cast(x=x, dtype="int32"), sizes), dtype="bool")
    ones = Builder.fill(
        shape=Builder.concat(values=repeats, axis=0), value=types.nptype_from_builtin(x.dtype)(1)
    )
    return Builder.mul(x=x, y=ones)
