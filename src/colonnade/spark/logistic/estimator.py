"""`LogisticRegression`: its Params become a fit, on Spark or on a pandas frame."""

import logging
from contextlib import suppress
from functools import partial
from typing import Any

from pyspark import ml

from colonnade.errors import ConfigError
from colonnade.spark.barrier import run_barrier
from colonnade.spark.logistic import frames
from colonnade.spark.logistic.fitting import fit_in_task, fit_locally
from colonnade.spark.logistic.model import LogisticRegressionModel
from colonnade.spark.logistic.options import Names, Options
from colonnade.spark.logistic.saved import SavedLogistic

logger = logging.getLogger("colonnade")


class LogisticRegression(ml.Estimator, SavedLogistic):
    """Binary or multinomial logistic regression, with an elastic-net penalty.

    `fit` takes a Spark or pandas DataFrame, and returns a `LogisticRegressionModel`. Each argument is a Param
    with a getter and a setter. None leaves its default, which `explainParams()` shows.

    Args:
        featuresCol: The column of arrays, or of dense or sparse vectors.
        labelCol: The column of classes, which are numbered from 0.
        predictionCol: The column to add for the likeliest class.
        predictionType: The type of that column on Spark: double, which MLlib's evaluators read, or bigint.
        probabilityCol: The column to add for the probabilities. Empty leaves it out.
        rawPredictionCol: The column to add for a vector of margins, which MLlib's binary evaluator reads.
        weightCol: The column of the rows' weights. Empty weighs all alike.
        fitIntercept: Fit an intercept, which is never penalized.
        regParam: The strength of the penalty.
        elasticNetParam: The penalty's mix: 0 is L2, and 1 is L1.
        standardization: Penalize the coefficients that the standardized features would have. Set to True,
            it also has sgd step on standardized features.
        solver: lbfgs, sgd, or auto, which takes sgd when one of its Params is set. Without a penalty or
            `standardization=True`, sgd takes the steps of `pyspark.ml.connect`.
        maxIter: The most iterations of lbfgs, or epochs of sgd.
        tol: The tolerance for convergence.
        numTrainWorkers: The barrier tasks that fit together, or for a pandas frame, the local processes.
        useGpu: Fit on each worker's GPU.
        batchSize: For sgd, the rows in a step: on each worker, or where it standardizes, on all together.
        learningRate: For sgd, the size of a step.
        momentum: For sgd, the share of the last step that carries over to the next.
        seed: For sgd, the seed of the first point, or where it standardizes, of the rows' order.
    """

    __module__ = "colonnade.spark"  # Spark saves the class's path.

    _kind = "LogisticRegression"

    def __init__(
        self,
        *,
        featuresCol: str | None = None,
        labelCol: str | None = None,
        predictionCol: str | None = None,
        predictionType: str | None = None,
        probabilityCol: str | None = None,
        rawPredictionCol: str | None = None,
        weightCol: str | None = None,
        fitIntercept: bool | None = None,
        regParam: float | None = None,
        elasticNetParam: float | None = None,
        standardization: bool | None = None,
        solver: str | None = None,
        maxIter: int | None = None,
        tol: float | None = None,
        numTrainWorkers: int | None = None,
        useGpu: bool | None = None,
        batchSize: int | None = None,
        learningRate: float | None = None,
        momentum: float | None = None,
        seed: int | None = None,
    ) -> None:
        arguments = locals()
        super().__init__()
        self.setParams(**{each.name: arguments[each.name] for each in self.params})

    def _chosen_solver(self) -> str:
        solver, given = self.getSolver(), ", ".join(self._sgd_params())
        if solver == "lbfgs" and given:
            raise ConfigError(
                f"LogisticRegression: solver='lbfgs' has no use for {given}. Unset it, or use solver='sgd'."
            )
        if solver != "auto":
            return solver
        logger.info(f"Fitting with sgd, since {given} is set." if given else "Fitting with lbfgs.")
        return "sgd" if given else "lbfgs"

    def _options(self, on_spark: bool) -> Options:
        like_connect, workers = self._like_connect(), self.getNumTrainWorkers()
        dealt_to = workers if like_connect and workers > 1 else 0
        return Options(
            Names(self.getFeaturesCol(), self.getLabelCol(), self.getWeightCol(), on_spark, dealt_to),
            solver=self._chosen_solver(),
            intercept=self.getFitIntercept(),
            l1=self.getRegParam() * self.getElasticNetParam(),
            l2=self.getRegParam() * (1 - self.getElasticNetParam()),
            standardization=self.getStandardization(),
            max_iter=self.getMaxIter(),
            tol=self.getTol(),
            batch_size=self.getBatchSize(),
            learning_rate=self.getLearningRate(),
            momentum=self.getMomentum(),
            seed=self.getSeed(),
            like_connect=like_connect,
            stops_early=not like_connect or self.isSet("tol"),
        )

    def _fit(self, dataset: Any) -> LogisticRegressionModel:
        local = frames.is_pandas(dataset, "LogisticRegression.fit")
        options, workers, use_gpu = self._options(not local), self.getNumTrainWorkers(), self.getUseGpu()
        if local:
            fitted = fit_locally(options, frames.pandas_examples(dataset, options.names), workers, use_gpu)
        else:
            rows = frames.spark_examples(dataset, options.names, workers)
            fitted = run_barrier(rows, workers, partial(fit_in_task, options), use_gpu)
        for notice in fitted.notices:
            logger.warning(notice)
        if fitted.converged:
            logger.info(f"{options.solver} converged after {fitted.iterations} iterations.")
        elif options.like_connect:
            logger.warning(
                f"sgd reached maxIter={options.max_iter} before it converged. It takes pyspark.ml.connect's "
                "steps, on unscaled features. To converge, raise maxIter, set standardization=True, or use "
                "lbfgs."
            )
        else:
            logger.warning(
                f"{options.solver} reached maxIter={options.max_iter} before it converged. Raise maxIter, "
                "regParam or tol."
            )
        # With one uid, the estimator's Params also name the model's in a param map.
        return self._copyValues(LogisticRegressionModel._of(fitted.linear)._resetUid(self.uid))


with suppress(ImportError):  # The deprecated package's own Pipeline takes only stages of its own classes.
    from pyspark.ml import connect

    connect.Estimator.register(LogisticRegression)
    connect.Model.register(LogisticRegressionModel)
