"""Training and scoring on Spark, classic or Connect. It needs the `spark` extra."""

from importlib.util import find_spec

from colonnade.errors import missing_extra

if find_spec("pyspark") is None:
    raise missing_extra("spark", "colonnade.spark")

from colonnade.spark.estimator import Estimator
from colonnade.spark.model import SparkModel

__all__ = ["Estimator", "SparkModel"]
