"""The rows that a declared model's export is checked on: the table's own, and odd ones made from them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.errors import DataError
from colonnade.export.subject import Probe
from colonnade.features.column import Column
from colonnade.features.types.number import Number
from colonnade.predict.pipeline import EncodedRows, Pipeline
from colonnade.predict.recipe import RAW_TYPES, UNSEEN_LABEL, as_tensor, input_names
from colonnade.tables import strings
from colonnade.tables.parse.arrays import plain
from colonnade.tables.parse.labels import label_key
from colonnade.tables.ragged import Ragged
from colonnade.tables.source import Batch

BATCH_ROWS, BATCHES, ODD_ROWS = 128, 16, 6
LARGE = np.array([1e300, -1e300, 3e38, -1e15, 1e9, 250_000.0])
DISTANT = np.array([253_402_300_799.0, -62_135_596_800.0])  # The years 9999 and 1, in seconds.
LABELS_AND_TOKENS = ("binary", "category", "text", "sequence", "set", "bag")


def _odd(kind: str, column: Column, cells: Any, rows: int) -> Any:
    """Return the column's cells made missing, unseen or very large, where its type can have such cells."""
    feature = column.feature
    if kind == "missing" and column.parser:
        return np.full(rows, np.nan)
    if kind == "missing" or (kind == "unseen" and feature.type in LABELS_AND_TOKENS):
        array = pa.nulls(rows, pa.string()) if kind == "missing" else strings.array([UNSEEN_LABEL] * rows)
        column.notes.begin(array, np.arange(rows))
        return feature.cells(array, column.context, column.notes)
    if kind == "very large" and feature.type in ("number", "date"):
        return np.resize(np.roll(LARGE if feature.type == "number" else DISTANT, column.position), rows)
    if kind == "very large" and feature.type == "vector" and isinstance(cells, Ragged):
        return cells.with_values(np.resize(LARGE, len(cells.values)))
    return cells


def _written(cells: pa.Array) -> NDArray[Any]:
    texts = [each if isinstance(each, str) else label_key(each) or "" for each in plain(cells).to_pylist()]
    return np.array(texts, object)


def _numpy(column: pa.Array) -> NDArray[Any]:
    values = column.to_pylist()
    if pa.types.is_list(column.type) and not pa.types.is_floating(column.type.value_type):
        return np.fromiter(values, object, len(values))
    return np.array(values)


def _probe(pipeline: Pipeline, kind: str, batch: Batch) -> Probe:
    layout, columns = pipeline.layout, pipeline.reader.columns
    cells = {name: _odd(kind, own, own.cells(batch), len(batch)) for name, own in columns.items()}
    inputs, arrays, raw = pipeline.reader.inputs(layout, batch, cells), {}, {}
    for name, feature in zip(input_names(layout.inputs), layout.inputs, strict=True):
        key, position = layout.places[feature.name]
        group = inputs[key]
        arrays[name] = as_tensor(group if isinstance(group, Ragged) else group[:, position])
        if type(feature) in RAW_TYPES:
            own = cells[feature.name]
            raw[name] = np.array(own, np.float64) if isinstance(feature, Number) else _written(own)
    answered = pipeline.decode(pipeline.run(EncodedRows(batch, inputs, {})))
    predicted = dict(zip(answered.schema.names, map(_numpy, answered.columns), strict=True))
    return Probe(kind, arrays, raw, predicted)


def probes(pipeline: Pipeline) -> Iterator[Probe]:
    """Yield the table's first batches, and then small batches of missing, unseen and very large values."""
    source = pipeline.source
    assert source is not None
    batches = list(islice(source.batches(pipeline.reader.names, rows=BATCH_ROWS), BATCHES))
    if not batches:
        raise DataError(f"{source.name} has no rows to check the export on.")
    for batch in batches:
        yield _probe(pipeline, "data", batch)
    for rows in (1, ODD_ROWS):
        picked = np.arange(rows) % len(batches[0])
        few = Batch(batches[0].data.take(picked), batches[0].rows[picked])
        for kind in ("data", "missing", "unseen", "very large"):
            yield replace(_probe(pipeline, kind, few), repeats=True)
