"""Puts compressed weights into a MIL program, in the exact form that was measured.

This happens before coremltools optimizes the program. Otherwise it would fold a batch norm into a weight,
or sum two tables, and the result would have many values.
"""

from typing import Any

import numpy as np
from coremltools.converters.mil.mil import Builder, types
from coremltools.converters.mil.mil.passes.graph_pass import AbstractGraphPass
from coremltools.converters.mil.mil.passes.pass_registry import register_pass
from coremltools.optimize._utils import pack_elements_into_bits

from colonnade.export.compression import MIN_VALUES, Compressed, Stored
from colonnade.export.compression.blockwise import Blockwise
from colonnade.export.compression.trained import Form
from colonnade.export.coreml import blockwise
from colonnade.export.coreml.blockwise import narrow
from colonnade.export.coreml.package import operations
from colonnade.learners.neural.compression.forms import recover

PASS = "colonnade::store_weights"


@register_pass(namespace="colonnade")
class store_weights(AbstractGraphPass):
    """The graph pass that replaces each large constant with the ops that decode its stored form.

    coremltools names a pass by its class, keeps one instance, and sets the options below on it.
    """

    compressed: Compressed | None = None
    release = 18

    def apply(self, program: Any) -> None:
        """Rewrite the program in place, and let go of the weights, since this instance lives on."""
        compressed, self.compressed = self.compressed, None
        if compressed is None or not compressed.tensors:
            return
        main = program.functions["main"]
        known = {(form.shape, form.values().tobytes()): form for form in compressed.tensors.values()}
        for op in operations(main):
            for var in _constant_arguments(op):
                with var.op.enclosing_block:
                    _replace(var, Builder.const(val=var.val, before_op=var.op))
        stored = set()
        for op in operations(main):
            var = op.outputs[0]
            if op.op_type != "const" or var.dtype != types.fp32 or var.val is None:
                continue
            form = known.get((var.shape, np.asarray(var.val).tobytes()))
            # The converter may have rearranged a weight, as it does the gates of an LSTM.
            if form is None and np.size(var.val) >= MIN_VALUES:
                form = recover(var.val, compressed.method)
            if form is not None and (form.kind != "fp32" or form.mask is not None):
                with op.enclosing_block:
                    stored.add(_replace(var, _built(form, self.release, var.name, op)))
        _forget_values(main, stored)


def _constant_arguments(op: Any) -> list[Any]:
    """Inputs that are computed from constants, and that Core ML takes only as constants."""
    if op.op_type == "linear":  # coremltools turns this into a product where it must.
        return []
    fixed = [
        op.inputs[name]
        for name, kind in op.input_spec.input_types.items()
        if kind.const and name in op.inputs
    ]
    return [
        var for var in fixed if getattr(var, "op", None) and var.op.op_type != "const" and var.val is not None
    ]


def _replace(old: Any, new: Any) -> Any:
    old.op.enclosing_block.replace_uses_of_var_after_op(old.op, old, new, force_replace=True)
    return new


def _forget_values(main: Any, stored: set[Any]) -> None:
    """Keeps later passes from folding what is computed from a stored weight into a constant."""
    for op in operations(main):
        if op.op_type != "shape" and stored.intersection(op.get_flattened_inputs()):
            for var in op.outputs:
                var._sym_val = None
                var._set_nonreplaceable_vars_upstream()
            stored.update(op.outputs)


def _built(form: Form, release: int, name: str, before: Any) -> Any:
    """The ops that Core ML decodes when it loads the model."""
    if isinstance(form, Blockwise):
        return blockwise.built(form, release, f"{name}_{form.kind}", before_op=before)
    build = _from_ios18 if release >= 18 else _before_ios18
    if form.kind == "fp16" and form.mask is None:
        return Builder.constexpr_cast(
            source_val=form.data, output_dtype="fp32", name=f"{name}_fp16", before_op=before
        )
    var = build(form, name=f"{name}_{form.kind}", before_op=before)
    return Builder.cast(x=var, dtype="fp32", before_op=before) if var.dtype == types.fp16 else var


def _from_ios18(form: Stored, name: str, **place: Any) -> Any:
    data = form.data
    if form.table is not None:
        data, table = narrow(data, form.bits), form.table.reshape(*[1] * data.ndim, -1, 1)
    if form.mask is None and form.table is not None:
        return Builder.constexpr_lut_to_dense(indices=data, lut=table, name=name, **place)
    if form.mask is None:
        return Builder.constexpr_blockwise_shift_scale(data=data, scale=form.spread_scale, name=name, **place)
    mask, kept = narrow(form.mask, 1), data[form.mask]
    if form.table is not None:
        mask, kept = Builder.constexpr_lut_to_sparse(
            indices_mask=mask, indices_nonzero_data=kept, lut=table, **place
        )
    elif form.scale is not None:
        mask, kept = Builder.constexpr_sparse_blockwise_shift_scale(
            data_mask=mask, nonzero_data=kept, scale=form.spread_scale, **place
        )
    return Builder.constexpr_sparse_to_dense(nonzero_data=kept, mask=mask, name=name, **place)


def _before_ios18(form: Stored, **place: Any) -> Any:
    shape = np.array(form.data.shape, np.uint32)
    if form.table is not None:
        indices = pack_elements_into_bits(form.data, form.bits)
        return Builder.constexpr_lut_to_dense(indices=indices, lut=form.table, shape=shape, **place)
    if form.scale is not None:
        zeros = np.zeros(len(form.scale), np.int8)
        return Builder.constexpr_affine_dequantize(
            quantized_data=form.data, zero_point=zeros, scale=form.scale, axis=form.axis, **place
        )
    assert form.mask is not None
    mask = np.packbits(form.mask, bitorder="little")
    return Builder.constexpr_sparse_to_dense(
        nonzero_data=form.data[form.mask], mask=mask, shape=shape, **place
    )
