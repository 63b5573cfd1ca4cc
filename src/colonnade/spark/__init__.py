"""Training and scoring on Spark, classic or Connect. It needs the `spark` extra."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from colonnade.errors import missing_extra
from colonnade.lazy import on_first_use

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
__getattr__ = on_first_use(__name__, _HOMES)


def __dir__() -> list[str]:
    return list(__all__)
