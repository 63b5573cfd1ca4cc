"""The Params of the estimator and of its model."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from pyspark.ml.param import TypeConverters

from colonnade.errors import ConfigError, quote
from colonnade.spark.params import HasNumTrainWorkers, HasUseGpu, param, to_text

SOLVERS = ("auto", "lbfgs", "sgd")
SGD_PARAMS = ("batchSize", "learningRate", "momentum", "seed")

# How a value is converted, what it must then satisfy, and the words for that.
Rule = tuple[Callable[[Any], Any], Callable[[Any], bool], str]
_NAME: Rule = to_text, bool, "a column's name"
_NAME_OR_EMPTY: Rule = to_text, lambda _: True, "a column's name, or empty"
_FLAG: Rule = TypeConverters.toBoolean, lambda _: True, "True or False"
_COUNT: Rule = TypeConverters.toInt, lambda own: own >= 1, "a whole number, 1 or more"
_WHOLE: Rule = TypeConverters.toInt, lambda own: -(2**63) <= own < 2**63, "a whole number of 64 bits"
_AMOUNT: Rule = TypeConverters.toFloat, lambda own: 0 <= own < math.inf, "a number, 0 or more"
_RATE: Rule = TypeConverters.toFloat, lambda own: 0 < own < math.inf, "a number above 0"
_SHARE: Rule = TypeConverters.toFloat, lambda own: 0 <= own <= 1, "a number from 0 to 1"
_DECAY: Rule = TypeConverters.toFloat, lambda own: 0 <= own < 1, "a number, 0 or more and below 1"
_SOLVER: Rule = to_text, lambda own: own in SOLVERS, "'auto', 'lbfgs' or 'sgd'"
_TYPE: Rule = to_text, lambda own: own in ("double", "bigint"), "'double' or 'bigint'"


def _declare(name: str, rule: Rule, text: str) -> tuple[Any, Any, Any]:
    """Return a Param, its getter and its setter. The Param checks values, as a grid calls no setter."""
    convert, holds, wanted = rule

    def checked(value: Any) -> Any:
        try:
            if holds(own := convert(value.item() if isinstance(value, np.generic) else value)):
                return own
        except (TypeError, ValueError, OverflowError):
            pass
        raise ConfigError(f"LogisticRegression: {name} can't be {quote(value)}. It must be {wanted}.")

    def getter(self: "LogisticParams") -> Any:
        return self.getOrDefault(name)

    def setter(self: "LogisticParams", value: Any) -> "LogisticParams":
        self.set(self.getParam(name), value)
        return self

    getter.__doc__ = setter.__doc__ = text
    return param(name, text, checked), getter, setter


class LogisticParams(HasNumTrainWorkers, HasUseGpu):
    """The Params that `LogisticRegression` and its model share, with their getters, setters and defaults."""

    featuresCol, getFeaturesCol, setFeaturesCol = _declare(
        "featuresCol", _NAME, "The column of arrays, or of dense or sparse vectors."
    )
    labelCol, getLabelCol, setLabelCol = _declare("labelCol", _NAME, "The column of classes: 0, 1, 2...")
    weightCol, getWeightCol, setWeightCol = _declare(
        "weightCol", _NAME_OR_EMPTY, "The column of the rows' weights. Empty weighs all alike."
    )
    predictionCol, getPredictionCol, setPredictionCol = _declare(
        "predictionCol", _NAME, "The column to add for the likeliest class."
    )
    predictionType, getPredictionType, setPredictionType = _declare(
        "predictionType", _TYPE, "The type of predictionCol on Spark: double or bigint."
    )
    probabilityCol, getProbabilityCol, setProbabilityCol = _declare(
        "probabilityCol", _NAME_OR_EMPTY, "The column to add for the probabilities. Empty leaves it out."
    )
    rawPredictionCol, getRawPredictionCol, setRawPredictionCol = _declare(
        "rawPredictionCol", _NAME_OR_EMPTY, "The column to add for a vector of margins. Empty leaves it out."
    )
    fitIntercept, getFitIntercept, setFitIntercept = _declare(
        "fitIntercept", _FLAG, "Fit an intercept, which is never penalized."
    )
    regParam, getRegParam, setRegParam = _declare("regParam", _AMOUNT, "The strength of the penalty.")
    elasticNetParam, getElasticNetParam, setElasticNetParam = _declare(
        "elasticNetParam", _SHARE, "The penalty's mix: 0 is L2, and 1 is L1."
    )
    standardization, getStandardization, setStandardization = _declare(
        "standardization", _FLAG, "Penalize standardized features. Set to True, it has sgd step on them too."
    )
    solver, getSolver, setSolver = _declare(
        "solver", _SOLVER, "lbfgs, sgd, or auto, which takes sgd when one of its Params is set."
    )
    maxIter, getMaxIter, setMaxIter = _declare(
        "maxIter", _COUNT, "The most iterations of lbfgs, or epochs of sgd."
    )
    tol, getTol, setTol = _declare("tol", _AMOUNT, "The tolerance for convergence.")
    batchSize, getBatchSize, setBatchSize = _declare("batchSize", _COUNT, "For sgd: the rows in a step.")
    learningRate, getLearningRate, setLearningRate = _declare(
        "learningRate", _RATE, "For sgd: the size of a step."
    )
    momentum, getMomentum, setMomentum = _declare("momentum", _DECAY, "For sgd: the momentum.")
    seed, getSeed, setSeed = _declare("seed", _WHOLE, "For sgd: decides the first point, or the rows' order.")

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(featuresCol="features", labelCol="label", weightCol="")
        self._setDefault(
            predictionCol="prediction", probabilityCol="probability", rawPredictionCol="rawPrediction"
        )
        self._setDefault(predictionType="double")
        self._setDefault(fitIntercept=True, regParam=0.0, elasticNetParam=0.0, standardization=True)
        self._setDefault(solver="auto", maxIter=100, tol=1e-6)
        self._setDefault(batchSize=32, learningRate=0.001, momentum=0.9, seed=0)

    def _sgd_params(self) -> list[str]:
        """Return the names of the Params that are set and that only sgd reads."""
        return [name for name in SGD_PARAMS if self.isSet(name)]

    def _like_connect(self) -> bool:
        """Whether these Params ask for sgd, and for nothing that `pyspark.ml.connect`'s sgd lacks."""
        sgd = self.getSolver() == "sgd" or (self.getSolver() == "auto" and bool(self._sgd_params()))
        standardizes = self.isSet("standardization") and self.getStandardization()
        return sgd and not standardizes and not self.getRegParam()
