"""The parts of an ONNX graph around the network: raw columns in, and the columns of `predict` out."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from colonnade.features.notes import Notes
from colonnade.features.types.labelled import MAX_PROBABILITY_COLUMNS, Labelled
from colonnade.features.types.number import Number
from colonnade.learners.onnx_graph import ML_DOMAIN, GraphBuilder
from colonnade.tables import strings
from colonnade.tables.parse.labels import MISSING_WORDS, truth

PREFIX = "colonnade/"  # Starts every inner name, so that none clashes with a column's.
MAX_RESPELLED = 1_000  # A larger vocabulary gets no other spellings, which would multiply its size.
TRUTHS = ("yes", "no", "y", "n", "true", "false", "t", "f", "1", "0", "on", "off")
NO_LABEL = "\x7f"


def raw_number(graph: GraphBuilder, name: str, feature: Number) -> str:
    """Add a float64 input and the ops that do `Number.encode`, and return the name of their result.

    Infinity and the column's codes for missing count as missing, as they do in a table.
    """
    scale, x = feature.scale, graph.input(name, np.float64, [None])
    finite = graph.op("Less", graph.op("Abs", x), np.inf)
    if feature.missing_codes:
        gaps = graph.op("Sub", graph.op("Unsqueeze", x, np.array([1])), np.array(feature.missing_codes))
        nearest = graph.op("ReduceMin", graph.op("Abs", gaps), np.array([1]), keepdims=0)
        finite = graph.op("And", finite, graph.op("Greater", nearest, 0.0))
    if (outliers := feature.outliers) and outliers.fill is not None:
        beyond = graph.op("Or", graph.op("Less", x, outliers.low), graph.op("Greater", x, outliers.high))
        x = graph.op("Where", beyond, float(outliers.fill), x)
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


def raw_label(graph: GraphBuilder, name: str, feature: Labelled, written: Iterable[str]) -> str:
    """Add a string input and a lookup table that does the feature's `encode`, and return the result's name.

    `written` holds the spellings that the user's data has, which the table then covers too.
    """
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


def label_columns(
    graph: GraphBuilder, probabilities: str, chosen: str, feature: Any, classes: list[Any]
) -> None:
    """Declare the columns of an output that has classes, given its probabilities and its choice."""
    name, shape = feature.name, (None, len(classes))
    if feature.family == "set":  # ONNX has no lists of differing lengths.
        graph.output(f"{name}_predictions", chosen, np.bool_, shape)
        graph.output(f"{name}_probabilities", probabilities, np.float32, shape)
        return
    chosen = graph.op("Cast", chosen, to=TensorProto.INT64)
    labels, axis = _labels(classes), np.array([1], np.int64)
    graph.output(f"{name}_predictions", graph.op("Gather", labels, chosen), labels.dtype)
    own = graph.op("GatherElements", probabilities, graph.op("Unsqueeze", chosen, axis), axis=1)
    graph.output(f"{name}_probability", graph.op("Squeeze", own, axis), np.float32)
    graph.output(f"{name}_probabilities", probabilities, np.float32, shape)
    for at, label in enumerate(feature.classes if len(classes) <= MAX_PROBABILITY_COLUMNS else ()):
        own = graph.op("Gather", probabilities, np.int64(at), axis=1)
        graph.output(f"{name}_probabilities_{label}", own, np.float32)


def tag_columns(graph: GraphBuilder, probabilities: str, chosen: str, name: str, classes: list[Any]) -> None:
    """Declare the columns of a tagger's output, given its probabilities and its tag for each step.

    At the padding the probabilities are 0, and the tags mean nothing.
    """
    labels = _labels(classes)
    graph.output(f"{name}_predictions", graph.op("Gather", labels, chosen), labels.dtype, (None, None))
    best = graph.op("ReduceMax", probabilities, np.array([2], np.int64), keepdims=0)
    best = graph.op("Where", graph.op("Greater", best, np.float32(0)), best, np.float32(1))
    whole = graph.op("ReduceProd", best, np.array([1], np.int64), keepdims=0)
    graph.output(f"{name}_probability", whole, np.float32)
    graph.output(f"{name}_probabilities", probabilities, np.float32, (None, None, len(classes)))


def quantity_columns(graph: GraphBuilder, values: str, feature: Any) -> None:
    """Declare the columns of an output of numbers, given its values."""
    single = isinstance(feature, Number)
    graph.output(
        f"{feature.name}_predictions", values, np.float64, (None,) if single else (None, feature.output_size)
    )
    for level in feature.levels if single else ():  # At most one, which is the prediction.
        graph.output(f"{feature.name}_quantile_{level}", values, np.float64)
