"""The MIL ops that decode a tensor which coremltools compressed."""

from typing import Any

import numpy as np
from coremltools.converters.mil.mil import Builder, types
from coremltools.optimize._utils import pack_elements_into_bits

from colonnade.export.compression.blockwise import Blockwise


def narrow(values: Any, bits: int, signed: bool = False) -> Any:
    """Return whole numbers in the numpy type that coremltools writes with so many bits."""
    kind = types.string_to_builtin(f"{'int' if signed else 'uint'}{bits}")
    return values.astype(types.nptype_from_builtin(kind))


def _integers(form: Blockwise) -> tuple[Any, Any]:
    """Return the codes and the offsets. Symmetric ones become signed, and so need no offsets."""
    middle = 2 ** (form.bits - 1)
    if np.all(form.offset == middle):
        return narrow(form.codes.astype(np.int16) - middle, form.bits, signed=True), None
    return narrow(form.codes, form.bits), narrow(form.offset, form.bits)


def built(form: Blockwise, release: int, name: str, **place: Any) -> Any:
    """Add the ops for a target of this iOS release, and return their result."""
    if release < 18:
        return _before_ios18(form, name=name, **place)
    mask = None if form.mask is None else narrow(form.mask, 1)
    if form.table is None:
        data, offset = _integers(form)
        given = {"scale": form.scale, "offset": offset, **place}
        if mask is None:
            return Builder.constexpr_blockwise_shift_scale(data=data, name=name, **given)
        mask, kept = Builder.constexpr_sparse_blockwise_shift_scale(
            data_mask=mask, nonzero_data=data[form.mask], **given
        )
        return Builder.constexpr_sparse_to_dense(nonzero_data=kept, mask=mask, name=name, **place)
    codes, axis = narrow(form.codes, form.bits), form.axis if form.table.shape[-1] > 1 else None
    if mask is None:
        var = Builder.constexpr_lut_to_dense(
            indices=codes, lut=form.table, vector_axis=axis, name=name, **place
        )
    else:
        mask, kept = Builder.constexpr_lut_to_sparse(
            indices_mask=mask, indices_nonzero_data=codes[form.mask], lut=form.table, **place
        )
        var = Builder.constexpr_sparse_to_dense(nonzero_data=kept, mask=mask, name=name, **place)
    if form.scale is None:
        return var
    return Builder.constexpr_blockwise_shift_scale(data=var, scale=form.scale, name=f"{name}_scaled", **place)


def _before_ios18(form: Blockwise, **place: Any) -> Any:
    if form.table is not None:
        indices, shape = pack_elements_into_bits(form.codes, form.bits), np.array(form.shape, np.uint32)
        return Builder.constexpr_lut_to_dense(indices=indices, lut=form.table.ravel(), shape=shape, **place)
    assert form.scale is not None
    data, offset = _integers(form)
    zero = np.zeros(form.scale.shape, np.int8) if offset is None else offset
    return Builder.constexpr_affine_dequantize(
        quantized_data=data,
        zero_point=zero.squeeze()[()],
        scale=form.scale.squeeze()[()],
        axis=int(np.argmax(form.scale.shape)),
        **place,
    )
