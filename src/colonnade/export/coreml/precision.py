"""Has a MIL program compute its learned layers in float16, and all that is before and after them in float32.

float16 ends at 65,504 and has three digits. That is too little for raw inputs, for a comparison with a knot
or with a tree's threshold, and for an answer in its column's own units.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from coremltools.converters.mil.mil import Builder
from coremltools.converters.mil.mil.passes.defs.quantization import FP16ComputePrecision
from coremltools.converters.mil.mil.passes.graph_pass import AbstractGraphPass
from coremltools.converters.mil.mil.passes.pass_registry import register_pass

from colonnade.learners.neural.compression.forms import Floats

PASS = "colonnade::half_precision"
PRODUCTS = ("linear", "matmul", "einsum", "conv", "conv_transpose")
RECURRENT = ("lstm", "rnn")  # Their weights were rearranged, and so aren't found by their values.


@register_pass(namespace="colonnade")
class half_precision(AbstractGraphPass):
    """The graph pass that casts the ops from the first products with learned weights to the last ones.

    coremltools names a pass by its class, keeps one instance, and sets `weights` on it.
    """

    weights: Sequence[Floats] = ()

    def apply(self, program: Any) -> None:
        """Rewrite the program in place, and let go of the weights, since this instance lives on."""
        weights, self.weights = self.weights, ()
        main = program.functions["main"]
        chosen = _learned_layers(list(main.operations), weights)
        FP16ComputePrecision(op_selector=chosen.__contains__)(program)
        for op in list(main.operations):  # A weight that is stored in float16 needs no trip through float32.
            if op.op_type == "cast" and getattr(op.x.op, "op_type", None) == "constexpr_cast":
                with main:
                    direct = Builder.const(val=op.x.op.source_val.val, before_op=op)
                    if direct.dtype == op.outputs[0].dtype:
                        main.replace_uses_of_var_after_op(op, op.outputs[0], direct, force_replace=True)


def _sources(op: Any) -> Iterable[Any]:
    """The ops whose values this one reads. Taking a shape reads none."""
    return () if op.op_type == "shape" else (var.op for var in op.get_flattened_inputs())


def _readers(op: Any) -> Iterable[Any]:
    return (each for var in op.outputs for each in var.child_ops if each.op_type != "shape")


def _reached(ops: Iterable[Any], starts: set[Any], links: Callable[[Any], Iterable[Any]]) -> set[Any]:
    """Go through the ops in order, and return the starts and each op that links to one already reached."""
    found = set(starts)
    for op in ops:
        if not found.isdisjoint(links(op)):
            found.add(op)
    return found


def _learned_layers(ops: list[Any], weights: Sequence[Floats]) -> set[Any]:
    known = {(each.shape, each.tobytes()) for each in weights}
    shapes = {shape for shape, _ in known}
    stored = {op for op in ops if op.op_type.startswith("constexpr_")}
    plain = {
        op
        for op in ops
        if op.op_type == "const"
        and (var := op.outputs[0]).shape in shapes
        and (var.shape, var.val.tobytes()) in known
    }
    learned = _reached(ops, stored | plain, _sources)
    products = {op for op in ops if op.op_type in RECURRENT or (op.op_type in PRODUCTS and op in learned)}
    chosen = _reached(ops, products, _sources) & _reached(reversed(ops), products, _readers)
    # A compressed weight is decoded straight to float16, which the Neural Engine needs to keep it compressed.
    varying = _reached(ops, {None}, _sources)  # An input has no op.
    fixed = [op for op in reversed(ops) if op in learned and op not in varying]
    return {op for op in _reached(fixed, chosen, _readers) if op.op_type not in ("const", "constexpr_cast")}
