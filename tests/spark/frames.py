"""Arrow tables to Spark's frames and back, which pyspark does by itself only from 4.0 on."""

from pyspark.sql.pandas.types import from_arrow_schema

from colonnade.spark import arrow
from colonnade.spark.versions import RELEASE


def to_frame(spark, table):
    if RELEASE >= (4, 0):
        return spark.createDataFrame(table)
    rows = list(zip(*(column.to_pylist() for column in table.columns), strict=True))
    return spark.createDataFrame(rows, from_arrow_schema(table.schema, prefer_timestamp_ntz=True))


def to_table(frame):
    if RELEASE >= (4, 0):
        return frame.toArrow()
    plain = frame.toDF(*(f"c{at}" for at in range(len(frame.columns))))
    return arrow.collect(plain).rename_columns(frame.columns)
