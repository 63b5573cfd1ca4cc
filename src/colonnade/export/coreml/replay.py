"""Runs the program in a saved package without Core ML, which exists only on Apple's systems."""

import inspect
from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np

from colonnade.errors import ColonnadeError, DataError, quote
from colonnade.export.coreml import layers  # noqa: F401  It adds to OPS.
from colonnade.export.coreml.arrays import OPS, Array
from colonnade.export.coreml.library import coremltools
from colonnade.export.coreml.package import decoded, operations, read_program

_CONTROL = ("while_loop", "cond")


class ReplayError(ColonnadeError):
    """The package holds an op that only Core ML itself can run."""


class Replay:
    """A function from input arrays to output arrays, by the names that they have in the package."""

    def __init__(self, path: Path) -> None:
        self.main = read_program(path)
        self.constants: dict[Any, Any] = {}
        self.dtypes: dict[Any, Any] = {}
        with coremltools():
            from coremltools.converters.mil.mil import types

            for op in operations(self.main):
                if op.op_type == "const":
                    self.constants[op.outputs[0]] = _widened(op.outputs[0].val)
                elif op.op_type.startswith("constexpr_"):
                    found = decoded(op)
                    self.constants |= zip(op.outputs, map(_widened, _several(found)), strict=True)
                elif op.op_type == "classify":
                    continue
                elif op.op_type in OPS or op.op_type in _CONTROL or _infers_values(op):
                    self.dtypes |= {var: types.nptype_from_builtin(var.dtype) for var in op.outputs}
                else:
                    raise _unknown(op)
        # The last op that reads each value of the main block. Keeping all would hold every activation.
        self.last_use = {
            var: op
            for op in self.main.operations
            for part in (op, *(inner for block in op.blocks for inner in operations(block)))
            for var in [*part.get_flattened_inputs(), *(var for own in part.blocks for var in own.outputs)]
        } | dict.fromkeys(self.main.outputs)

    def __call__(self, inputs: Mapping[str, Array]) -> dict[str, Any]:
        values = self.constants | {var: inputs[name] for name, var in self.main.inputs.items()}
        with np.errstate(all="ignore"):
            found = self._block(self.main, values)
        return {var.name: copy(each) for var, each in zip(self.main.outputs, found, strict=True)}

    def _block(self, block: Any, values: dict[Any, Any], arguments: Sequence[Array] = ()) -> list[Array]:
        if arguments:
            values |= zip(block.inputs, arguments, strict=True)
        for op in block.operations:
            if op.outputs[0] in self.constants:
                continue
            if op.op_type == "classify":
                values |= zip(op.outputs, _classified(op, values[op.probabilities]), strict=True)
                continue
            for var, result in zip(op.outputs, _several(self._op(op, values)), strict=True):
                values[var] = _widened(_checked(op, var, np.asarray(result, self.dtypes[var])))
            for var in op.get_flattened_inputs():
                if block is self.main and self.last_use[var] is op:
                    values.pop(var, None)
        return [values[var] for var in block.outputs]

    def _op(self, op: Any, values: dict[Any, Any]) -> Any:
        given: dict[str, Any] = {
            name: [values[each] for each in var] if isinstance(var, list | tuple) else values[var]
            for name, var in op.inputs.items()
            if not name.startswith("_")
        }
        if op.op_type == "cond":
            return self._block(op.blocks[0 if given["pred"] else 1], values)
        if op.op_type == "while_loop":
            state = given["loop_vars"]
            while self._block(op.blocks[0], values, state)[0]:
                state = self._block(op.blocks[1], values, state)
            return state
        try:
            return OPS[op.op_type](**given) if op.op_type in OPS else self._inferred(op, given)
        except (NotImplementedError, TypeError) as error:
            raise _unknown(op, f" ({error})") from error
        except (IndexError, ValueError, RuntimeError) as error:
            raise DataError(
                f"The package's {op.op_type} op {quote(op.name)} fails on these inputs: {error}. Check that "
                "their shapes agree and that their codes are in range."
            ) from error

    def _inferred(self, op: Any, given: dict[str, Any]) -> list[Array]:
        """Evaluate an op that `OPS` lacks by coremltools' constant folding, which is slower."""
        with coremltools():
            from coremltools.converters.mil.mil import Builder, Function

            with Function({}, opset_version=self.main.opset_version):
                found = [var.val for var in _several(getattr(Builder, op.op_type)(**given))]
        if any(each is None for each in found):
            raise NotImplementedError("coremltools gives no value for it")
        return found


def _widened(value: Any) -> Any:
    """Hold a float16 value in float32. An op is then computed quickly, and its result is rounded once."""
    return value.astype(np.float32) if getattr(value, "dtype", None) == np.float16 else value


def _classified(op: Any, scores: Array) -> tuple[Any, dict[Any, float]]:
    """Return the label and the dictionary of scores, as Core ML's `predict` gives them."""
    by_label = dict(zip(np.asarray(op.classes.val).tolist(), scores.ravel().tolist(), strict=True))
    return max(by_label, key=by_label.__getitem__), by_label


def _several(found: Any) -> Sequence[Any]:
    return found if isinstance(found, list | tuple) else [found]


def _infers_values(op: Any) -> bool:
    owners = [each for each in inspect.getmro(type(op)) if "value_inference" in vars(each)]
    return len(owners) > 1 and not op.op_type.startswith("random_")  # The base class has one that refuses.


def _checked(op: Any, var: Any, result: Array) -> Array:
    """Core ML compiles for the declared shapes, so a program that breaks them must not pass here."""
    declared = var.shape
    if any("*" in str(size) for size in declared):  # Of unknown rank.
        return result
    sizes = zip(declared, result.shape, strict=False)
    if len(declared) != result.ndim or any(isinstance(a, int | np.integer) and a != b for a, b in sizes):
        raise ReplayError(
            f"The package's {op.op_type} op {quote(op.name)} declares the shape {list(declared)} but gives "
            f"{list(result.shape)}, so it was converted wrongly. Export this model as ONNX."
        )
    return result


def _unknown(op: Any, detail: str = "") -> ReplayError:
    return ReplayError(
        f"The package's {op.op_type} op {quote(op.name)} can't be evaluated without Core ML{detail}, so the "
        "package can't be checked on this system. Export it on macOS, where Core ML runs the check."
    )
