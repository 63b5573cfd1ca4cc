"""Modules that `coremltools.optimize.torch` has quantized, palettized or pruned.

Its `finalize` leaves float weights, and buffers named `_COREML_/<parameter>/<key>` that say how they were
compressed. This file alone knows those names, and doesn't need coremltools to read them.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from colonnade.errors import ConfigError, ModelError, quote
from colonnade.export import portable
from colonnade.export.compression.activations import rounded
from colonnade.export.compression.blockwise import Blockwise, palettized, quantized
from colonnade.export.compression.tuning import assign
from colonnade.learners.neural.compression.forms import Floats, Stored, floats

Form = Stored | Blockwise

PREFIX = "_COREML_/"
PRUNED, PALETTIZED, QUANTIZED = 1, 2, 3  # The values of the key `compression_type`.
TOLERANCE = 2e-3  # Of a weight's largest value. Tables and scales may have been rounded to float16.


def unmarked(model: nn.Module) -> tuple[nn.Module, dict[str, Form]]:
    """Return a copy of the module in ordinary layers, and the form of each compressed parameter, by name."""
    _check_finalized(model)
    model = _copied(model)
    found: dict[int, Form] = {}
    for path, module in list(model.named_modules()):
        marks: dict[str, dict[str, Tensor]] = {}
        for key in [key for key in module._buffers if key.startswith(PREFIX)]:
            name, _, field = key.removeprefix(PREFIX).partition("/")
            marks.setdefault(name, {})[field] = module.get_buffer(key)
            delattr(module, key)
        if marks and type(module).__module__.startswith("torch.ao.nn.quantized.reference"):
            _make_ordinary(module)
        if isinstance(module, fx.GraphModule):
            _round_in_float(module)
        for name, own in marks.items():
            if "compression_type" in own:
                weight = module.get_parameter(name)
                form = found[id(weight)] = _form(f"{path}.{name}".lstrip("."), floats(weight), own)
                assign(weight, form.values())
    return model, {name: found[id(each)] for name, each in model.named_parameters() if id(each) in found}


def rounds_activations(model: nn.Module) -> bool:
    """Return whether a module from `unmarked` rounds values between its layers to 8 bits."""
    graphs = [each.graph for each in model.modules() if isinstance(each, fx.GraphModule)]
    return any(node.target is rounded for own in graphs for node in own.nodes)


def _is_theirs(thing: Any) -> bool:
    return getattr(thing, "__module__", "").startswith("coremltools.")


def _copied(model: nn.Module) -> nn.Module:
    """Copy the module without the `__getstate__` that a pruner leaves on a layer, which breaks copying."""
    layers = [vars(each) for each in model.modules() if _is_theirs(vars(each).get("__getstate__"))]
    hooks = [each.pop("__getstate__") for each in layers]
    try:
        return portable.copied(model)
    finally:
        for layer, hook in zip(layers, hooks, strict=True):
            layer["__getstate__"] = hook


def _check_finalized(model: nn.Module) -> None:
    for path, module in model.named_modules():
        if _is_theirs(getattr(module, "pruning_method", None)) or hasattr(module, "weight_fake_quant"):
            raise ConfigError(
                f"The layer {quote(path or type(module).__name__)} is still prepared for compression in "
                "training. Export what the quantizer's, palettizer's or pruner's finalize() returns."
            )


def _make_ordinary(module: Any) -> None:
    """Turn a layer that rounds its weight on every call into torch's plain one, with the rounded weight."""
    with warnings.catch_warnings(action="ignore"):  # torch has deprecated the tensors that this goes through.
        assign(module.weight, floats(module.get_weight()))
    module.__class__ = next(
        kind
        for kind in type(module).__mro__
        if kind.__module__.startswith("torch.nn.") and not kind.__name__.startswith("_")
    )
    for key in [key for key in module._buffers if key.startswith("weight_")]:
        delattr(module, key)


def _round_in_float(module: fx.GraphModule) -> None:
    """Replace each round trip through torch's quantized tensors, which no format holds, by `rounded`."""
    trips = [
        node
        for node in module.graph.nodes
        if node.target is torch.quantize_per_tensor
        and node.args[3] in (torch.quint8, torch.qint8)
        and all(user.target == "dequantize" for user in node.users)
    ]
    for node in trips:
        x, scale, zero, dtype = node.args
        scale, zero = (module.get_buffer(each.target).item() for each in (scale, zero))
        node.target, node.args = rounded, (x, scale, int(zero), dtype == torch.qint8)
        for user in list(node.users):
            user.replace_all_uses_with(node)
            module.graph.erase_node(user)
    if trips:
        module.recompile()


def _form(name: str, values: Floats, marks: Mapping[str, Tensor]) -> Form:
    def blocks(key: str) -> Any:
        own = floats(marks[key]) if key in marks else None
        return None if own is None else own.reshape(own.shape + (1,) * (values.ndim - own.ndim))

    kinds = marks["compression_type"].tolist()
    mask = values != 0 if PRUNED in kinds and 0 < np.count_nonzero(values) < values.size else None
    if PALETTIZED in kinds:
        axis = int(marks.get("vector_axis", 0))
        form = palettized(values, floats(marks["lut"]), axis, blocks("palettization_scale"))
    elif QUANTIZED in kinds:
        scale, zero = blocks("quantization_scale"), blocks("zero_point")
        zero = np.zeros_like(scale) if zero is None else zero
        form = quantized(values, int(marks["quantization_n_bits"]), scale, zero)
    else:
        return Stored("fp32", values.copy(), mask=mask)
    if form.codes.shape == values.shape:  # A mask can't drop a part of a table's vector.
        form = replace(form, mask=mask)
    if not np.abs(form.values() - values).max() <= TOLERANCE * np.abs(values).max():
        raise ModelError(
            f"The weight {quote(name, 200)} is marked as {form.kind}, but no longer has such values. Don't "
            "train a module after finalize(), or compress it again."
        )
    return form
