"""A DataFrame's cells as Arrow arrays, on the driver and in a UDF, on each release of pyspark.

`DataFrame.toArrow` is new in 4.0 and `arrow_udf` in 4.1. The older ways lead through Python's objects or
pandas, which would make a float of an integer beside a null, and move a timestamp to a local clock. So such
cells travel as text.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, functions, types
from pyspark.sql.pandas.types import to_arrow_type

from colonnade.spark.columns import column

if TYPE_CHECKING:
    import pandas as pd

# Takes the batches of a partition, each as its columns, and yields a struct for each row.
Function = Callable[[Iterator[list[pa.Array]]], Iterator[pa.StructArray]]


def arrow_types(frame: DataFrame) -> list[pa.DataType]:
    """Return the Arrow type of each of the frame's columns."""
    return [_arrow_type(field.dataType) for field in frame.schema]


def _arrow_type(kind: types.DataType) -> pa.DataType:
    """Do as `to_arrow_type` does, whose releases disagree on how it is told a timestamp's zone."""
    if isinstance(kind, types.ArrayType):
        return pa.list_(_arrow_type(kind.elementType))
    if isinstance(kind, types.MapType):
        return pa.map_(_arrow_type(kind.keyType), _arrow_type(kind.valueType))
    if isinstance(kind, types.StructType):
        return pa.struct([(field.name, _arrow_type(field.dataType)) for field in kind])
    return pa.timestamp("us", "UTC") if isinstance(kind, types.TimestampType) else to_arrow_type(kind)


def collect(frame: DataFrame) -> pa.Table:
    """Bring a small frame, whose columns have distinct names, to the driver."""
    sent = frame.select(*(_as_sent(column(field.name), field.dataType) for field in frame.schema))
    rows = sent.collect()
    arrays = [
        _restored(pa.array([row[at] for row in rows], sent_kind), kind)
        for at, (sent_kind, kind) in enumerate(zip(arrow_types(sent), arrow_types(frame), strict=True))
    ]
    return pa.table(arrays, names=frame.columns)


def apply(
    function: Function,
    frame: DataFrame,
    cells: list[Column],
    returns: types.StructType,
    ordered: bool = False,
) -> Column:
    """Return the column of structs that a function gives for these cells. No other column leaves the JVM.

    With `ordered`, a row's answer depends on its neighbours, so Spark may not filter rows out first.
    """
    if hasattr(functions, "arrow_udf"):

        def on_arrow(structs: Iterator[pa.Array]) -> Iterator[pa.Array]:
            return function(each.flatten() for each in structs)

        udf = functions.arrow_udf(on_arrow, returns)
    else:
        given = frame.select(*cells)
        cells = [_as_sent(cell, field.dataType) for cell, field in zip(cells, given.schema, strict=True)]
        on_pandas = _through_pandas(function, arrow_types(frame.select(*cells)), arrow_types(given))
        udf = functions.pandas_udf(on_pandas, returns)
    struct = functions.struct(*(cell.alias(f"c{at}") for at, cell in enumerate(cells)))
    return (udf.asNondeterministic() if ordered else udf)(struct)


def _through_pandas(function: Function, sent: list[pa.DataType], kinds: list[pa.DataType]) -> Any:
    import pandas as pd

    def arrays(rows: "pd.DataFrame") -> list[pa.Array]:
        return [
            _restored(_from_pandas(rows[name], sent_kind), kind)
            for name, sent_kind, kind in zip(rows.columns, sent, kinds, strict=True)
        ]

    def on_pandas(batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        for answers in function(map(arrays, batches)):
            yield pa.RecordBatch.from_struct_array(answers).to_pandas(integer_object_nulls=True)

    return on_pandas


def _from_pandas(cells: "pd.Series", kind: pa.DataType) -> pa.Array:
    found = pa.array(cells, kind, from_pandas=True)
    return found.combine_chunks() if isinstance(found, pa.ChunkedArray) else found


def _as_sent(cell: Column, kind: types.DataType) -> Column:
    """Return the cell in a form that Python's objects and pandas keep exactly, and `_restored` undoes."""
    if isinstance(kind, types.ArrayType) and _travels_as_text(kind):
        return functions.transform(cell, lambda each: _as_sent(each, kind.elementType))
    if isinstance(kind, types.TimestampType):
        return functions.unix_micros(cell).cast("string")
    return cell.cast("string") if _travels_as_text(kind) else cell


def _travels_as_text(kind: types.DataType) -> bool:
    if isinstance(kind, types.ArrayType):
        return _travels_as_text(kind.elementType)
    return isinstance(kind, types.IntegralType | types.TimestampType | types.TimestampNTZType)


def _restored(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    return cells.cast(_counted(kind)).cast(kind)


def _counted(kind: pa.DataType) -> pa.DataType:
    """Return the type with microseconds in place of instants, which is how `_as_sent` spells them."""
    if pa.types.is_list(kind):
        return pa.list_(_counted(kind.value_type))
    return pa.int64() if pa.types.is_timestamp(kind) and kind.tz else kind
