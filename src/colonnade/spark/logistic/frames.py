"""The columns of a Spark or pandas frame, in the one Arrow layout that fitting and scoring read.

A training batch has the vectors' three columns, and then the label, the weight and the row's place.
"""

import numbers
import sys
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml.linalg import DenseVector, SparseVector
from pyspark.sql import Column, DataFrame, functions, types

from colonnade.errors import DataError, quote, suggest
from colonnade.spark.columns import column, in_blocks, is_spark, is_vector, numbered
from colonnade.spark.logistic.options import Names
from colonnade.spark.logistic.vectors import DENSE

FIELDS = ("values", "indices", "size", "label", "weight", "place")
BLOCK_BITS = 10  # So many neighbouring rows go to one worker.
_NUMERIC = types.NumericType | types.BooleanType
_MAKE_VECTORS = "Give arrays of numbers or vectors, such as VectorAssembler makes."
_MAKE_NUMBERS = "Cast it, or number its classes with StringIndexer."


def is_pandas(frame: Any, method: str) -> bool:
    """Return True for a pandas frame and False for a Spark one. Anything else is refused."""
    if is_spark(frame):
        return False
    if isinstance(frame, getattr(sys.modules.get("pandas"), "DataFrame", ())):
        return True
    raise DataError(f"{method} takes a Spark or pandas DataFrame, not a {type(frame).__name__}.")


def _find(frame: Any, name: str, setting: str) -> str:
    """Return the frame's own name for a column, which as in Spark may differ in case."""
    names = [each for each in frame.columns if isinstance(each, str)]
    found = [each for each in names if each == name] or [e for e in names if e.lower() == name.lower()]
    if not found:
        raise DataError(f"{setting}: the DataFrame has no column {quote(name)}. {suggest(name, names)}")
    if len(found) > 1:
        raise DataError(f"The DataFrame has {len(found)} columns named {quote(name)}. Rename or drop one.")
    return found[0]


def spark_vectors(frame: DataFrame, name: str) -> list[Column]:
    """Return a features column as three: the values, the indices and the size.

    They are flat, and have no null lists: Spark writes a dense vector's own struct to Arrow many times
    slower.
    """
    name = _find(frame, name, "featuresCol")
    kind, none = frame.schema[name].dataType, functions.array().cast("array<int>")
    if is_vector(frame, name):
        own = functions.unwrap_udt(column(name))
        size = functions.coalesce(own["size"], functions.lit(DENSE))
        return [own["values"], functions.coalesce(own["indices"], none), size]
    if isinstance(kind, types.ArrayType) and isinstance(kind.elementType, _NUMERIC):
        return [column(name).cast("array<double>"), none, functions.lit(DENSE)]
    raise DataError(f"The column {quote(name)} holds {kind.simpleString()}. {_MAKE_VECTORS}")


def _spark_numbers(frame: DataFrame, name: str, setting: str) -> Column:
    name = _find(frame, name, setting)
    if not isinstance(kind := frame.schema[name].dataType, _NUMERIC | types.NullType):
        raise DataError(f"The column {quote(name)} holds {kind.simpleString()}, not numbers. {_MAKE_NUMBERS}")
    return column(name).cast("double")


def spark_examples(frame: DataFrame, names: Names, workers: int) -> DataFrame:
    """Return a Spark frame's training rows in the layout of `FIELDS`, in one partition for each worker."""
    if names.dealt_to:
        # Spark deals rows by their bytes, so these columns alone give each worker pyspark.ml.connect's rows.
        settings = {"featuresCol": names.features, "labelCol": names.label, "weightCol": names.weight}
        read = dict.fromkeys(_find(frame, name, setting) for setting, name in settings.items() if name)
        frame = frame.select(*map(column, read)).repartition(workers)
    columns = [
        *spark_vectors(frame, names.features),
        _spark_numbers(frame, names.label, "labelCol"),
        _spark_numbers(frame, names.weight, "weightCol") if names.weight else functions.lit(1.0),
    ]
    plain = frame.select(*(each.alias(field) for each, field in zip(columns, FIELDS[:-1], strict=True)))
    return numbered(plain) if names.dealt_to else in_blocks(plain, workers, BLOCK_BITS)


def _lists(parts: list[Any], dtype: type, missing: Any = None) -> pa.Array:
    offsets = np.cumsum([0, *map(len, parts)])
    values: Any = np.concatenate([np.empty(0, dtype), *parts], dtype=dtype)
    return pa.LargeListArray.from_arrays(offsets, values, mask=missing)


def _is_missing(cell: Any) -> bool:
    return cell is None or cell is sys.modules["pandas"].NA or (isinstance(cell, float) and cell != cell)


def _numbers_of(cell: Any) -> Any:
    """Return the cell as an array, or None if it is no flat list of numbers."""
    try:
        own = np.asarray(cell)
        own = own.astype(np.float64) if own.dtype == object else own
    except (TypeError, ValueError):
        return None
    return own if own.ndim == 1 and own.dtype.kind in "biuf" else None


def pandas_vectors(frame: Any, names: Names) -> list[pa.Array]:
    """Return a pandas frame's features as three Arrow arrays: the values, the indices and the size."""
    cells = frame[_find(frame, names.features, "featuresCol")].tolist()
    none = np.empty(0, np.int32)
    values, indices = [none] * len(cells), [none] * len(cells)
    sizes, missing = np.full(len(cells), DENSE, np.int32), np.zeros(len(cells), bool)
    for at, cell in enumerate(cells):
        if isinstance(cell, SparseVector):
            values[at], indices[at], sizes[at] = cell.values, cell.indices, cell.size
        elif (own := _numbers_of(cell.array if isinstance(cell, DenseVector) else cell)) is not None:
            values[at] = own
        elif _is_missing(cell):
            missing[at] = True
        else:
            raise DataError(
                f"The column {quote(names.features)} holds {quote(cell)} in {names.row(at)}. {_MAKE_VECTORS}"
            )
    return [_lists(values, np.float64, pa.array(missing)), _lists(indices, np.int32), pa.array(sizes)]


def _pandas_numbers(frame: Any, name: str, setting: str, names: Names) -> Any:
    series = frame[_find(frame, name, setting)]
    if series.dtype.kind in "biuf":
        return series.to_numpy(np.float64, na_value=np.nan)
    cells = series.tolist()
    for at, cell in enumerate(cells):
        if not _is_missing(cell) and not isinstance(cell, numbers.Real | Decimal | np.bool_):
            raise DataError(
                f"The column {quote(name)} holds {quote(cell)} in {names.row(at)}, which is not a number. "
                "Convert it, or number its classes with pandas.factorize."
            )
    return np.array([np.nan if _is_missing(cell) else float(cell) for cell in cells])


def pandas_examples(frame: Any, names: Names) -> pa.RecordBatch:
    """Return a pandas frame's training rows in the layout of `FIELDS`."""
    columns = [
        *pandas_vectors(frame, names),
        _pandas_numbers(frame, names.label, "labelCol", names),
        _pandas_numbers(frame, names.weight, "weightCol", names) if names.weight else np.ones(len(frame)),
        np.arange(len(frame)),
    ]
    return pa.record_batch(columns, names=FIELDS)
