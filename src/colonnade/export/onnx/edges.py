"""The parts of an ONNX graph around the network: raw columns in, and the columns of `predict` out."""

from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from colonnade.data import strings
from colonnade.data.cells.labels import MISSING_WORDS, truth
from colonnade.features.labelled import MAX_PROBABILITY_COLUMNS, Labelled
from colonnade.features.notes import Notes
from colonnade.features.number import Number

ML_DOMAIN = "ai.onnx.ml"
PREFIX = "colonnade/"  # Of every name but the columns', which may be anything.
MAX_RESPELLED = 1_000  # A larger vocabulary gets no other spellings, which would multiply its size.
TRUTHS = ("yes", "no", "y", "n", "true", "false", "t", "f", "1", "0", "on", "off")
NO_LABEL = "\x7f"


class Graph:
    """Nodes in the order that they run, with their constants and the graph's ends."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self._numbers = count()

    def _name(self) -> str:
        return f"{PREFIX}edge/{next(self._numbers)}"

    def op(self, kind: str, *given: Any, name: str | None = None, **attributes: Any) -> str:
        """Add a node, and return its output's name. An argument that is no name becomes a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in given]
        name = name or self._name()
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def _constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), name := self._name()))
        return name

    def input(self, name: str, dtype: Any, shape: Iterable[int | None]) -> str:
        self.inputs.append(_end(name, dtype, shape))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: Iterable[int | None] = (None,)) -> None:
        self.op("Identity", value, name=name)
        self.outputs.append(_end(name, dtype, shape))


def _end(name: str, dtype: Any, shape: Iterable[int | None]) -> Any:
    sizes = [(f"{name}_length" if at else "batch") if size is None else size for at, size in enumerate(shape)]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), sizes)


def raw_number(graph: Graph, name: str, feature: Number) -> str:
    """As `Number.encode`. Infinity and the codes for missing are missing, as they are in a table."""
    scale, x = feature.scale, graph.input(name, np.float64, [None])
    finite = graph.op("Less", graph.op("Abs", x), np.inf)
    if feature.missing_codes:
        gaps = graph.op("Sub", graph.op("Unsqueeze", x, np.array([1])), np.array(feature.missing_codes))
        nearest = graph.op("ReduceMin", graph.op("Abs", gaps), np.array([1]), keepdims=0)
        finite = graph.op("And", finite, graph.op("Greater", nearest, 0.0))
    if scale.log:
        x = graph.op("Log", graph.op("Add", graph.op("Max", x, -1 + 1e-15), 1.0))
    center, reach = float(scale.center), min(scale.limit * scale.spread, 8e307)
    x = graph.op("Sub", graph.op("Min", graph.op("Max", x, center - reach), center + reach), center)
    x = graph.op("Cast", graph.op("Div", x, float(scale.spread)), to=TensorProto.FLOAT)
    return graph.op("Where", finite, x, feature.encode(np.array([np.nan]), Notes()))


def _spellings(feature: Labelled) -> list[str]:
    """Other ways in which a caller may write the labels, or a missing one."""
    words = list(feature.keys) if len(feature.keys) <= MAX_RESPELLED else []
    words += [f"{key}.0" for key in words if key.removeprefix("-").isdigit()]
    if any(truth(key) is not None for key in words):
        words += TRUTHS
    if feature.family == "binary":
        words += sorted(MISSING_WORDS)
    cased = [each for word in words for each in (word, word.lower(), word.upper(), word.title())]
    return [*cased, *(f" {word}" for word in words), " "]


def raw_label(graph: Graph, name: str, feature: Labelled, written: Iterable[str]) -> str:
    """The feature's own `encode`, as a table. `written` are spellings that the user's data has."""
    texts = list(
        dict.fromkeys([NO_LABEL, "", *feature.keys, *feature.spellings, *_spellings(feature), *written])
    )
    cells, notes = strings.array(texts), Notes()
    notes.begin(cells, np.arange(len(texts)))
    codes = feature.encode(cells, notes)
    assert isinstance(codes, np.ndarray)
    values, places = np.unique(codes, return_inverse=True)
    kept = places != places[0]
    kept[1] = True  # The table may not be empty.
    place = graph.op(
        "LabelEncoder",
        graph.input(name, object, [None]),
        domain=ML_DOMAIN,
        keys_strings=[text for text, keeps in zip(texts, kept, strict=True) if keeps],
        values_int64s=places[kept].tolist(),
        default_int64=int(places[0]),
    )
    return graph.op("Gather", values.astype(np.float32 if values.dtype.kind == "f" else np.int32), place)


def _labels(classes: list[Any]) -> NDArray[Any]:
    return np.array(classes, object if isinstance(classes[0], str) else None)


def label_columns(graph: Graph, probabilities: str, feature: Any, classes: list[Any]) -> None:
    name, shape = feature.name, (None, len(classes))
    if feature.family == "set":  # ONNX has no lists of differing lengths.
        chosen = graph.op("GreaterOrEqual", probabilities, np.array(feature.thresholds, np.float32))
        graph.output(f"{name}_predictions", chosen, np.bool_, shape)
        graph.output(f"{name}_probabilities", probabilities, np.float32, shape)
        return
    if feature.family == "binary":
        positive = graph.op("Gather", probabilities, np.int64(1), axis=1)
        above = graph.op("GreaterOrEqual", positive, np.float32(feature.threshold))
        chosen = graph.op("Cast", above, to=TensorProto.INT64)
    else:
        chosen = graph.op("ArgMax", probabilities, axis=1, keepdims=0)
    labels, axis = _labels(classes), np.array([1], np.int64)
    graph.output(f"{name}_predictions", graph.op("Gather", labels, chosen), labels.dtype)
    own = graph.op("GatherElements", probabilities, graph.op("Unsqueeze", chosen, axis), axis=1)
    graph.output(f"{name}_probability", graph.op("Squeeze", own, axis), np.float32)
    graph.output(f"{name}_probabilities", probabilities, np.float32, shape)
    for at, label in enumerate(feature.classes if len(classes) <= MAX_PROBABILITY_COLUMNS else ()):
        own = graph.op("Gather", probabilities, np.int64(at), axis=1)
        graph.output(f"{name}_probabilities_{label}", own, np.float32)


def tag_columns(graph: Graph, probabilities: str, name: str, classes: list[Any]) -> None:
    """A tag for each step. The padding's probabilities are 0, and its tags mean nothing."""
    labels = _labels(classes)
    chosen = graph.op("ArgMax", probabilities, axis=2, keepdims=0)
    graph.output(f"{name}_predictions", graph.op("Gather", labels, chosen), labels.dtype, (None, None))
    best = graph.op("ReduceMax", probabilities, np.array([2], np.int64), keepdims=0)
    best = graph.op("Where", graph.op("Greater", best, np.float32(0)), best, np.float32(1))
    whole = graph.op("ReduceProd", best, np.array([1], np.int64), keepdims=0)
    graph.output(f"{name}_probability", whole, np.float32)
    graph.output(f"{name}_probabilities", probabilities, np.float32, (None, None, len(classes)))


def quantity_column(graph: Graph, logits: str, feature: Any) -> None:
    """As the feature's `answer`, in float64."""
    single = isinstance(feature, Number)
    scale, x = feature.scale if single else feature, graph.op("Cast", logits, to=TensorProto.DOUBLE)
    x = graph.op("Add", graph.op("Mul", x, np.float64(scale.spread)), np.float64(scale.center))
    if single:
        x = graph.op("Squeeze", x, np.array([1], np.int64))
        if scale.log:
            x = graph.op("Sub", graph.op("Exp", graph.op("Min", x, 700.0)), 1.0)
    for kind, bound in zip(("Max", "Min"), feature.output.clip or (), strict=False):
        if bound is not None:
            x = graph.op(kind, x, float(bound))
    shape = (None,) if single else (None, feature.output_size)
    graph.output(f"{feature.name}_predictions", x, np.float64, shape)
    for level in feature.levels if single else ():  # At most one, which is the prediction.
        graph.output(f"{feature.name}_quantile_{level}", x, np.float64)
