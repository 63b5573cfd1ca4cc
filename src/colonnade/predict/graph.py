"""A model's saved graph, run by ONNX Runtime on the CPU."""

import hashlib
import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from colonnade.errors import ModelError
from colonnade.features.layout import Layout
from colonnade.predict.losses import row_losses
from colonnade.predict.predictor import MAX_LANES, Compute, Inputs, Logits, Predictor
from colonnade.predict.scores import Scores
from colonnade.tables.ragged import Ragged

# The key, in a graph's metadata, of how many values its widest step holds for one row.
ROW_VALUES = "row_values"
BATCH_VALUES, FEWEST_ROWS, MOST_ROWS = 2**18, 16, 1024  # A batch of that size stays in the CPU's cache.


def open_session(source: bytes | str | os.PathLike[str], threads: int | None, name: object) -> Any:
    """Return ONNX Runtime's session of a graph, given as bytes or a path. Errors call it `name`."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads or 0, 4  # Errors are raised anyway.
    given = source if isinstance(source, bytes) else os.path.expanduser(source)
    try:
        return onnxruntime.InferenceSession(given, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no other base.
        raise ModelError(f"ONNX Runtime can't open {name}: {error}") from error


class Graph:
    """An ONNX model with an input for each of a layout's groups, and an output of logits for each output."""

    def __init__(self, content: bytes, name: str = "the model's graph") -> None:
        self.content, self.name = content, name

    @cached_property
    def session(self) -> Any:
        """The session, opened on first use. A batch gets one thread, as its steps are too small to share."""
        return open_session(self.content, 1, self.name)

    def run(self, inputs: Inputs) -> list[Any]:
        """Return the graph's outputs for one batch."""
        feed = {key: array.padded() if isinstance(array, Ragged) else array for key, array in inputs.items()}
        return self.session.run(self._outputs, feed)

    @cached_property
    def _outputs(self) -> list[str]:
        return [each.name for each in self.session.get_outputs()]


class GraphPredictor(Predictor):
    """Answers from a graph. It keeps no state, so several batches run at once, each on its own thread."""

    def __init__(self, graph: Graph, layout: Layout, compute: Compute, batch_size: int | None) -> None:
        self.graph, self.layout = graph, layout
        self._names = [feature.name for feature in layout.outputs]
        row_values = int(graph.session.get_modelmeta().custom_metadata_map[ROW_VALUES])
        self.batch_size = batch_size or min(max(BATCH_VALUES // row_values, FEWEST_ROWS), MOST_ROWS)
        self.lanes = compute.threads or min(compute.group.cores, MAX_LANES)

    def logits(self, inputs: Inputs, truths: Mapping[str, Any]) -> Logits:
        return dict(zip(self._names, self.graph.run(inputs), strict=True))

    def scores(self, overall: bool = False) -> list[Scores]:
        return [Scores(feature, row_losses, overall) for feature in self.layout.outputs]

    def fingerprint(self) -> str:
        return hashlib.sha256(self.graph.content).hexdigest()
