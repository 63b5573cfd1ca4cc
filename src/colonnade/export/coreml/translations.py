"""Torch ops that coremltools lacks or converts wrongly, written in MIL."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from coremltools.converters.mil.frontend.torch import ops
from coremltools.converters.mil.frontend.torch.torch_op_registry import _TORCH_OPS_REGISTRY as REGISTRY
from coremltools.converters.mil.mil import Builder, Var, types
from coremltools.converters.mil.mil.ops.defs._utils import broadcast_shapes, promote_input_dtypes

from colonnade.export.coreml import quantizing, recurrence

Translation = Callable[[Any, Any], None]
_OURS: dict[str, Translation] = {}


@contextmanager
def translations() -> Iterator[None]:
    """Use our translations in the place of coremltools' own, inside the block only.

    So the caller's other conversions don't change.
    """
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
            keywords = inspect.signature(function).parameters.keys() & (node.kwinputs or {})
            named = {name: ops._get_kwinputs(context, node, name)[0] for name in keywords}
            result = function(*ops._get_inputs(context, node), **named)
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
    """Multiply directly. coremltools would fold a computed weight into a constant that isn't compressed."""
    x, y = promote_input_dtypes([x, y])
    return Builder.matmul(x=x, y=y)


@_translates("clone", "alias")
def _copy(x: Any, *layout: Any) -> Any:
    """Add an identity op. An output needs its own op to be named, even if it is an input or a repeat."""
    return Builder.identity(x=x)


@_translates("reciprocal")
def _reciprocal(x: Any) -> Any:
    """Divide 1 by `x`, since MIL's `inverse` adds 1e-4 to the divisor."""
    return Builder.real_div(x=1.0, y=Builder.cast(x=x, dtype="fp32"))


@_translates("floor_divide", "floordiv")
def _floor_divide(x: Any, y: Any) -> Any:
    """Divide and keep integers as integers, where coremltools would give floats."""
    x, y = promote_input_dtypes([x, y])
    return Builder.floor_div(x=x, y=y)


@_translates("bitwise_or", "or")
def _or(x: Any, y: Any) -> Any:
    if not (types.is_bool(x.dtype) and types.is_bool(y.dtype)):
        raise NotImplementedError("Core ML has no bitwise or of integers")
    return Builder.logical_or(x=x, y=y)


@_translates("where", "where.self", "where.scalarself", "where.scalarother")
def _where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """Broadcast the choices to the condition, since MIL's `select` gives its result their shape alone."""
    if x is None:
        return None
    x, y = promote_input_dtypes([x, y])
    if x.dtype == types.bool:
        return Builder.cast(x=_where(condition, Builder.cast(x=x, dtype="int32"), y), dtype="bool")
    shape = broadcast_shapes(x.shape, y.shape)
    sizes = zip(shape[::-1], condition.shape[::-1], strict=False)
    if len(shape) < condition.rank or any(own == 1 and wanted != 1 for own, wanted in sizes):
        numbers = Builder.cast(x=condition, dtype=types.builtin_to_string(x.dtype))
        x = Builder.add(x=x, y=Builder.sub(x=numbers, y=numbers))
    return Builder.select(cond=Builder.cast(x=condition, dtype="bool"), a=x, b=y)


@_translates(quantizing.KIND)
def _rounded(x: Any, scale: Any, zero: Any, signed: Any) -> Any:
    """Quantize and dequantize, which is how Core ML is told that it may compute with 8-bit activations."""
    kind = "int8" if signed.val else "uint8"
    given = {"scale": np.float32(scale.val), "zero_point": np.dtype(kind).type(zero.val)}
    return Builder.dequantize(input=Builder.quantize(input=x, output_dtype=kind, **given), **given)


@_translates("index_add")
def _index_add(x: Any, axis: Any, indices: Any, updates: Any, alpha: Any = None) -> Any:
    if alpha is not None:
        updates = Builder.mul(x=updates, y=Builder.cast(x=alpha, dtype=types.builtin_to_string(x.dtype)))
    return Builder.scatter(data=x, indices=indices, updates=updates, axis=axis, mode="add")


@_translates(recurrence.KIND)
def _recurrence(x: Any, h: Any, c: Any, weights: list[Any], cell: Any) -> Any:
    if any(each.val is None for each in weights):
        raise NotImplementedError("the weights of a recurrent layer can't depend on the input")
    values = [each.val for each in weights]
    if len(values) == 2:
        values += [np.zeros(len(values[0]), np.float32)] * 2
    if cell.val == recurrence.GRU:  # MIL's own gru has no place for one of torch's biases, so this is a loop.
        start = Builder.expand_dims(x=h, axes=[0])
        return ops._add_gru_layer(x, start, *values, f"{start.name}_states", f"{start.name}_last")[0], c
    if cell.val == recurrence.LSTM:  # MIL has the output gate before the cell's candidate.
        values = [np.concatenate([np.split(each, 4)[at] for at in (0, 1, 3, 2)]) for each in values]
    given = {"weight_ih": values[0], "weight_hh": values[1], "bias": values[2] + values[3]}
    if cell.val == recurrence.LSTM:
        states, _, last = Builder.lstm(x=x, initial_h=h, initial_c=c, output_sequence=True, **given)
        return states, last
    activation = "tanh" if cell.val == recurrence.TANH else "relu"
    return Builder.rnn(x=x, initial_h=h, output_sequence=True, activation=activation, **given)[0], c


@_translates("expand", "expand_copy")
def _expand(x: Any, sizes: Any, *implicit: Any) -> Any:
    """Broadcast so that fixed sizes stay known. coremltools loses them by dividing shapes at run time."""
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
