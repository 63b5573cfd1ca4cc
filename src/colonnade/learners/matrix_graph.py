"""The start of a learner's ONNX graph: the encoded inputs, read as `InputMatrix` reads them."""

from functools import cached_property
from typing import Any

import numpy as np
from onnx import TensorProto

from colonnade.features.matrix import InputMatrix
from colonnade.learners.onnx_graph import GraphBuilder, ints
from colonnade.predict.blend import GRAPH, State
from colonnade.predict.graph import ROW_VALUES


class MatrixGraph(GraphBuilder):
    """A graph with an input for each of a layout's groups. `export/learned.py` runs its nodes in torch."""

    def __init__(self, matrix: InputMatrix) -> None:
        super().__init__()
        self.matrix = matrix
        self.take_groups(matrix.layout)

    def join(self, parts: list[str]) -> str:
        """Put values of `[rows, n]` side by side."""
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=1)

    def floats(self, value: str) -> str:
        """Cast a value to float32."""
        return self.op("Cast", value, to=TensorProto.FLOAT)

    def pick(self, value: str, columns: Any) -> str:
        """Take some columns of a value of `[rows, n]`."""
        return self.op("Gather", value, np.asarray(columns, np.int64), axis=1)

    def total(self, value: str) -> str:
        """Sum a value of `[rows, n, ...]` over its second axis."""
        return self.op("ReduceSum", value, ints(1), keepdims=0)

    @cached_property
    def numbers(self) -> str:
        """What `InputMatrix.numbers` gives."""
        return self.join([self.op("Flatten", key) for key in self.matrix.number_groups])

    @cached_property
    def missing(self) -> str:
        """Where `numbers` has no value."""
        return self.op("IsNaN", self.numbers)

    def filled(self, fills: Any) -> str:
        """Return `numbers` with each column's fill in the place of a missing value."""
        return self.op("Where", self.missing, np.asarray(fills, np.float32), self.numbers)

    def state(self, logits: str, size: int) -> State:
        """Finish the graph with its one output, and return it as a learner's state."""
        self.output("logits", logits, np.float32, (None, size))
        content = self.model({ROW_VALUES: "1"}).SerializeToString()
        return {GRAPH: np.frombuffer(content, np.uint8)}
