"""Writing an ONNX graph node by node. That takes milliseconds, where torch's exporter takes seconds."""

from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import AttributeProto, helper, numpy_helper

from colonnade.features.decoding import LARGEST_LOG
from colonnade.features.layout import Layout
from colonnade.tables.ragged import ANY_LENGTH
from colonnade.version import __version__

OPSET, IR_VERSION = 20, 10
ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 3  # Of the operators for trees and lookups.
LISTS = {
    "i": ("ints", AttributeProto.INTS),
    "f": ("floats", AttributeProto.FLOATS),
    "S": ("strings", AttributeProto.STRINGS),
}
MAX_BYTES = 2**31 - 2**24  # Protobuf's limit, less room for the nodes.


class GraphBuilder:
    """Nodes in the order that they run, with their constants and the graph's ends.

    A value is known by its name. `prefix` keeps the names that are made here apart from any others.
    """

    def __init__(self, prefix: str = "/") -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self._names = (f"{prefix}{number}" for number in count())

    def op(self, kind: str, *given: Any, name: str | None = None, **attributes: Any) -> str:
        """Add a node, and return its output's name. An argument that is no name becomes a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in given]
        name = name or next(self._names)
        plain = {key: value for key, value in attributes.items() if not isinstance(value, np.ndarray)}
        self.nodes.append(node := helper.make_node(kind, names, [name], **plain))
        for key in sorted(attributes.keys() - plain.keys()):  # `make_node` is slow to check a long list.
            field, code = LISTS[attributes[key].dtype.kind]
            node.attribute.add(name=key, type=code, **{field: attributes[key].tolist()})
        return name

    def constant(self, value: Any) -> str:
        """Add an array, and return its name."""
        self.constants.append(numpy_helper.from_array(np.asarray(value), name := next(self._names)))
        return name

    def input(self, name: str, dtype: Any, shape: Iterable[int | None]) -> str:
        """Declare an input, and return its name. None in the shape stands for any size."""
        self.inputs.append(_end(name, dtype, shape))
        return name

    def take_groups(self, layout: Layout) -> None:
        """Declare an input for each of a layout's groups."""
        for key, (dtype, shape) in layout.forms.items():
            sizes = [None if size == ANY_LENGTH else size for size in shape]
            self.input(
                key, dtype, [None, *([] if layout.is_ragged(key) else [len(layout.groups[key])]), *sizes]
            )

    def output(self, name: str, value: str, dtype: Any, shape: Iterable[int | None] = (None,)) -> None:
        """Declare a value as the output `name`."""
        self.op("Identity", value, name=name)
        self.outputs.append(_end(name, dtype, shape))

    def model(self, metadata: Mapping[str, str], opsets: Mapping[str, int] | None = None) -> Any:
        """Return the whole ONNX model. `opsets` gives the version of each domain of its operators."""
        opsets = dict(opsets or {"": OPSET})
        if any(node.domain == ML_DOMAIN for node in self.nodes):
            opsets[ML_DOMAIN] = ML_OPSET
        whole = helper.make_model(
            helper.make_graph(self.nodes, "colonnade", self.inputs, self.outputs, self.constants),
            opset_imports=[helper.make_opsetid(*each) for each in opsets.items()],
            ir_version=IR_VERSION,
            producer_name="colonnade",
            producer_version=__version__,
        )
        helper.set_model_props(whole, dict(metadata))
        return whole


def ints(*values: int) -> NDArray[np.int64]:
    """Return the constant that an operator takes as its axes, its shape or the like."""
    return np.array(values, np.int64)


def from_log(graph: GraphBuilder, logs: str, mean: float, zero: float) -> str:
    """Add the nodes that do `decoding.from_log`, and return the name of their result."""
    values = graph.op("Exp", graph.op("Min", logs, np.float32(LARGEST_LOG)))
    return graph.op("Add", graph.op("Mul", values, np.float32(mean - zero)), np.float32(zero))


def _end(name: str, dtype: Any, shape: Iterable[int | None]) -> Any:
    sizes = [(f"{name}_length" if at else "batch") if size is None else size for at, size in enumerate(shape)]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), sizes)
