"""A DataFrame's columns, as a model reads them."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame, functions, types

from colonnade.errors import DataError, quote
from colonnade.spark.versions import check_session
from colonnade.tables.open import open_source
from colonnade.tables.source import Source

NAME = "the Spark DataFrame"
# Of two columns with one name, Spark reads the one without this mark. So a later stage can add a
# `rawPrediction` of its own, as with "SELECT *, probability[1] AS rawPrediction".
GIVES_WAY = {"__is_duplicate": "true"}


def is_spark(frame: Any) -> bool:
    """Return whether this is a Spark DataFrame. One of a session that Colonnade can't work on is refused."""
    # Before 4.0, Connect's DataFrame is no subclass of the classic one.
    if not isinstance(frame, DataFrame) and type(frame).__module__ != "pyspark.sql.connect.dataframe":
        return False
    check_session(frame.sparkSession)
    return True


def check_frame(frame: Any, method: str) -> None:
    """Refuse anything but a Spark DataFrame, with an error that names the `method` that was called."""
    if not is_spark(frame):
        raise DataError(
            f"{method} takes a Spark DataFrame, not a {type(frame).__name__}. For a file or a local table, "
            "use colonnade.Model."
        )


def empty_source(names: Sequence[str]) -> Source:
    """Return a source with these columns and no rows, by which names can be matched as a file's are."""
    source = open_source({name: [] for name in names})
    source.name, source.names = NAME, list(dict.fromkeys(names))
    return source


def locate(frame: DataFrame, wanted: Sequence[str]) -> list[str]:
    """Return the frame's own names for these columns, each once, matched as a file's are."""
    names = frame.columns
    found = list(dict.fromkeys(empty_source(names).locate(wanted)))
    for name in found:
        if names.count(name) != 1:
            raise DataError(
                f"{NAME} has {names.count(name)} columns named {quote(name)}. Rename or drop one."
            )
    return found


def column(name: str) -> Column:
    """Return the column of this name, even if the name holds dots or backticks."""
    return functions.col("`" + name.replace("`", "``") + "`")


def has_column(frame: DataFrame, name: str) -> bool:
    """Return whether the frame has a column of this name in any letter case, as Spark matches names."""
    return name.lower() in map(str.lower, frame.columns)


def is_vector(frame: DataFrame, name: str) -> bool:
    """Return whether the column holds MLlib's vectors."""
    return isinstance(frame.schema[name].dataType, VectorUDT)


def readable(frame: DataFrame, name: str) -> Column:
    """Return the column in a form that a model reads: MLlib's vectors become arrays."""
    own = column(name)
    return functions.when(own.isNotNull(), vector_to_array(own)) if is_vector(frame, name) else own


def plainly(frame: DataFrame, names: Sequence[str]) -> list[Column]:
    """Return these columns in readable form and in this order, renamed to c0, c1 and so on."""
    return [readable(frame, name).alias(f"c{at}") for at, name in enumerate(names)]


def select(frame: DataFrame, names: Sequence[str]) -> DataFrame:
    """Return a frame of these columns alone, as `plainly` gives them."""
    return frame.select(*plainly(frame, names))


def numbered(frame: DataFrame) -> DataFrame:
    """Add each row's `place`, which holds its partition and its position there."""
    return frame.withColumn("place", functions.monotonically_increasing_id())


def in_blocks(frame: DataFrame, workers: int, bits: int) -> DataFrame:
    """Repartition the frame to one partition for each worker, and add each row's `place` in it.

    Rows move in blocks of `2 ** bits` neighbours. Dealing them in turn would make Spark sort them first.
    """
    return numbered(frame).repartition(workers, functions.shiftright("place", bits))


_TYPES: Mapping[Any, types.DataType] = {
    pa.bool_(): types.BooleanType(),
    pa.int8(): types.ByteType(),
    pa.int16(): types.ShortType(),
    pa.int32(): types.IntegerType(),
    pa.int64(): types.LongType(),
    pa.float32(): types.FloatType(),
    pa.float64(): types.DoubleType(),
    pa.string(): types.StringType(),
    pa.binary(): types.BinaryType(),
    pa.date32(): types.DateType(),
}


def for_spark(schema: pa.Schema) -> tuple[pa.Schema, list[types.StructField]]:
    """Return the Arrow schema that prediction columns are cast to, and the same as Spark's fields.

    A float becomes a double, as MLlib's evaluators need. The names are c0, c1 and so on, since Spark can't
    tell apart the fields of two labels that differ only in case.
    """
    kinds = [(f"c{at}", _widened(each.type), each.name) for at, each in enumerate(schema)]
    fields = [types.StructField(plain, _spark_type(kind, name)) for plain, kind, name in kinds]
    return pa.schema([(plain, kind) for plain, kind, _ in kinds]), fields


def _widened(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_floating(kind):
        return pa.float64()
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    return pa.int64() if pa.types.is_unsigned_integer(kind) else kind


def _spark_type(kind: pa.DataType, name: str) -> types.DataType:
    if pa.types.is_list(kind):
        return types.ArrayType(_spark_type(kind.value_type, name))
    if pa.types.is_struct(kind):
        return types.StructType([types.StructField(each.name, _spark_type(each.type, name)) for each in kind])
    if pa.types.is_timestamp(kind):
        return types.TimestampType() if kind.tz else types.TimestampNTZType()
    if pa.types.is_decimal(kind):
        return types.DecimalType(kind.precision, kind.scale)
    if kind not in _TYPES:
        raise DataError(f"The prediction column {quote(name)} holds {kind}, which Spark has no type for.")
    return _TYPES[kind]
