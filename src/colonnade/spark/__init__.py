"""Training and scoring on Spark, classic or Connect. It needs the `spark` extra."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from colonnade.errors import missing_extra

if find_spec("pyspark") is None:
    raise missing_extra("spark", "colonnade.spark")

if TYPE_CHECKING:
    from colonnade.spark.estimator import Estimator
    from colonnade.spark.logistic.estimator import LogisticRegression
    from colonnade.spark.logistic.model import LogisticRegressionModel
    from colonnade.spark.model import SparkModel

__all__ = ["Estimator", "LogisticRegression", "LogisticRegressionModel", "SparkModel"]

# Imported on first use, so that a fresh Python worker loads only what its task needs.
_HOMES = {
    "Estimator": "estimator",
    "LogisticRegression": "logistic.estimator",
    "LogisticRegressionModel": "logistic.model",
    "SparkModel": "model",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'colonnade.spark' has no attribute {name!r}")
    return getattr(import_module(f"colonnade.spark.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
