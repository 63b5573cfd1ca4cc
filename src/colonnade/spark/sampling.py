"""The first rows of a DataFrame, from which all its partitions learn how numbers and dates are spelled."""

from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, functions, types

from colonnade.features.base import FeatureType
from colonnade.predict.fitted import FittedModel
from colonnade.spark import arrow, columns
from colonnade.tables.spelling import sample_rows

# The Spark types whose cells have no spelling to settle, by the family of the feature that reads them.
UNSPELLED: dict[str, Any] = {
    "number": types.NumericType | types.BooleanType,
    "date": types.DateType | types.TimestampType | types.TimestampNTZType,
}


def first_rows(model: FittedModel, dataset: DataFrame, names: list[str]) -> pa.RecordBatch:
    """Return the first rows of the columns whose spelling must be settled. The others' cells are null."""
    specs = (*model.config.input_features, *model.config.output_features)
    source, spelled = columns.empty_source(names), set()
    for spec, feature in zip(specs, model.layout.features, strict=True):
        parses = type(feature).parser is not FeatureType.parser
        if (name := source.find(spec.column)) and (parses or feature.view):
            unspelled = UNSPELLED.get(feature.family, types.NumericType | types.ArrayType)
            spelled |= set() if isinstance(dataset.schema[name].dataType, unspelled) else {name}
    read = [name for name in names if name in spelled and not dataset.isStreaming]
    head = _head(columns.select(dataset, read), sample_rows(len(names))) if read else pa.table({})
    kinds = arrow.arrow_types(columns.select(dataset, names))
    arrays = [
        head.column(read.index(name)).combine_chunks() if name in read else pa.nulls(len(head), kind)
        for name, kind in zip(names, kinds, strict=True)
    ]
    return pa.RecordBatch.from_arrays(arrays, names=names)


def _head(frame: DataFrame, count: int) -> pa.Table:
    """Fetch the first `count` rows.

    As in a file, a column of text that starts out empty is judged by its first cells that aren't.
    """
    head = arrow.collect(frame.limit(count))
    for at, field in enumerate(frame.schema if len(head) == count else ()):
        if isinstance(field.dataType, types.StringType) and not any(
            text and text.strip() for text in head.column(at).to_pylist()
        ):
            filled = frame.select(field.name).where(functions.col(field.name).rlike(r"\S"))
            later = arrow.collect(filled.limit(count)).column(0)
            padded = pa.chunked_array([*later.chunks, pa.nulls(count - len(later), later.type)])
            head = head.set_column(at, field.name, padded)
    return head
