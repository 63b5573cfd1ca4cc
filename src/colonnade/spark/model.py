"""`SparkModel`: a trained model as a Spark stage."""

import os
from functools import partial
from typing import Any, Self

import pyarrow as pa
from pyspark import ml
from pyspark.ml.param import TypeConverters
from pyspark.sql import Column, DataFrame, types

from colonnade.errors import DataError, ModelError, quote
from colonnade.features.windows import views
from colonnade.forecasting.forecaster import Forecaster
from colonnade.forecasting.saved import open_model, save_model
from colonnade.model import Model
from colonnade.predict.fitted import FittedModel
from colonnade.predict.predictor import Compute
from colonnade.spark import arrow, columns
from colonnade.spark.broadcast import Sender
from colonnade.spark.evaluator_columns import LABEL, EvaluatorColumns
from colonnade.spark.forecasts import forecast
from colonnade.spark.params import HasEvaluatorCols, HasReading, HasUseGpu, param
from colonnade.spark.persistence import Files, Saved
from colonnade.spark.sampling import first_rows
from colonnade.spark.scoring import Scorer, merged_statistics
from colonnade.spark.wording import naming_params
from colonnade.storage.load import ONLY_FORECASTS, from_files
from colonnade.storage.save import to_files
from colonnade.tables.batches import to_bytes
from colonnade.tables.options import read_options


class SparkModel(ml.Model, HasUseGpu, HasReading, HasEvaluatorCols, Saved):
    """A trained model, whose `transform` adds the prediction columns to a Spark DataFrame.

    Get one from `Estimator.fit`, `load` or `loadFromLocal`. Its Params are `interval`, `useGpu`,
    `reading` and `evaluatorCols`.
    """

    __module__ = "colonnade.spark"  # Spark saves the class's path.

    interval = param(
        "interval", "Add bounds that hold this share of numbers, as 0.9.", TypeConverters.toFloat
    )

    _sender: Sender | None = None
    statistics: dict[str, Any] | None = None  # Of the training, where it comes from `fit`.

    @classmethod
    def _of(cls, fitted: FittedModel | Forecaster, statistics: dict[str, Any] | None = None) -> Self:
        model = cls()
        model._sender, model.statistics = Sender(fitted), statistics
        return model

    @classmethod
    def loadFromLocal(cls, path: str | os.PathLike[str]) -> Self:
        """Open a model that was saved without Spark, or by `saveToLocal`.

        Args:
            path: An ordinary model folder on the driver's disk.

        Returns:
            The model as a Spark stage.
        """
        return cls._of(open_model(path))

    def saveToLocal(self, path: str | os.PathLike[str]) -> None:
        """Write an ordinary model folder, which `colonnade.Model.load` and the commands open.

        Args:
            path: The folder, on the driver's disk.
        """
        save_model(self._held, path)

    def toLocal(self) -> Model:
        """Return a copy of the model as a `colonnade.Model`, for use without Spark."""
        return Model(self._from_files(self._files(), "the model")._held)

    def getInterval(self) -> float | None:
        """Return the share of true values that the bounds should hold, or None for no bounds."""
        return self.getOrDefault(self.interval) if self.isSet(self.interval) else None

    def setInterval(self, value: float) -> Self:
        """Have `transform` add bounds to its predictions of numbers, and return this stage.

        Args:
            value: The share of true values that the bounds should hold, such as 0.9.
        """
        return self.setParams(interval=value)

    def _files(self) -> Files:
        return to_files(self._held, save_model)

    @classmethod
    def _from_files(cls, files: Files, path: str) -> Self:
        return cls._of(from_files(files, path, open_model))

    @property
    def _fitted(self) -> FittedModel:
        if isinstance(held := self._held, Forecaster):
            raise ModelError(f"This model {ONLY_FORECASTS}")
        return held

    @property
    def _held(self) -> FittedModel | Forecaster:
        if self._sender is None:
            raise ModelError("This SparkModel is empty. Get one from Estimator.fit, load or loadFromLocal.")
        return self._sender.value

    @naming_params()
    def _transform(self, dataset: DataFrame) -> DataFrame:
        columns.check_frame(dataset, "SparkModel.transform")
        names = self._names(dataset, truths=False)
        scorer = self._scorer(dataset, names, self.getInterval())
        pipeline, _ = scorer.pipeline(self._fitted, Compute("cpu"), truths=False)
        extra = EvaluatorColumns.of(self._fitted, dataset) if self.getEvaluatorCols() else None
        doubles = extra.answers if extra else []
        schema = pa.schema([*pipeline.schema, *((name, pa.float64()) for name in doubles)])
        added, fields = columns.for_spark(schema)
        for name in set(dataset.columns) & set(pipeline.schema.names):
            raise DataError(f"{columns.NAME} has a column {quote(name)} already. Drop or rename it.")

        slides = self._slides(dataset)
        dataset = dataset.coalesce(1) if slides else dataset
        predict, cells = partial(scorer.predict, added, extra), columns.plainly(dataset, names)
        answers = f"answers of {self.uid}"
        scored = dataset.withColumn(
            answers, arrow.apply(predict, dataset, cells, types.StructType(fields), ordered=slides)
        )
        own = [
            columns.column(answers)[plain].alias(name, metadata=columns.GIVES_WAY if name in doubles else {})
            for plain, name in zip(added.names, schema.names, strict=True)
        ]
        return scored.select("*", *own, *self._label(dataset, extra)).drop(answers)

    def _label(self, dataset: DataFrame, extra: EvaluatorColumns | None) -> list[Column]:
        """Return the evaluators' label column, if one is added. Spark computes it only where it is read."""
        if extra is None or extra.target is None:
            return []
        labels = partial(self._scorer(dataset, [extra.target]).labels, extra)
        returns = types.StructType().add(LABEL, types.DoubleType())
        label = arrow.apply(labels, dataset, [columns.column(extra.target)], returns)[LABEL]
        return [label.alias(extra.label, metadata=columns.GIVES_WAY)]

    @naming_params()
    def evaluate(self, dataset: DataFrame) -> dict[str, dict[str, Any]]:
        """Score the model on all rows of a DataFrame.

        Args:
            dataset: A Spark DataFrame with the input and the output columns.

        Returns:
            The statistics that `Model.evaluate` gives.
        """
        columns.check_frame(dataset, "SparkModel.evaluate")
        names = self._names(dataset, truths=True)
        scorer = self._scorer(dataset, names)
        pipeline, _ = scorer.pipeline(self._fitted, Compute("cpu"), truths=True)
        frame = columns.select(dataset, names)
        rows = (frame.coalesce(1) if self._slides(dataset) else frame).mapInArrow(
            scorer.evaluate, "state binary"
        )
        return merged_statistics(pipeline, [row[0] for row in rows.collect()])

    @naming_params()
    def forecast(self, dataset: DataFrame, horizon: int | None = None) -> DataFrame:
        """Forecast each series of a DataFrame, on the executors, with a model trained with a horizon.

        Args:
            dataset: The history, in any order. Rows whose target is null give the known columns' future.
            horizon: How many steps. By default, as many as the model was trained for.

        Returns:
            The rows that `Model.forecast` gives, in no order.
        """
        columns.check_frame(dataset, "SparkModel.forecast")
        if not isinstance(model := self._held, Forecaster):
            raise ModelError(
                "This model wasn't trained with --time and --horizon. For its answer to each row, use "
                "transform."
            )
        assert self._sender is not None
        sent = self._sender.broadcast_model(dataset.sparkSession)
        return forecast(model, sent, dataset, horizon, self.getInterval(), read_options(self.getReading()))

    def _names(self, dataset: DataFrame, truths: bool) -> list[str]:
        config = self._fitted.config
        wanted = [
            each.column for each in (*config.input_features, *(config.output_features if truths else ()))
        ]
        series, group = config.preprocessing.series_column, config.preprocessing.group
        wanted += [group] if truths and group in dataset.columns else []
        return columns.locate(dataset, [*wanted, series] if series and self._slides(dataset) else wanted)

    def _slides(self, dataset: DataFrame) -> bool:
        """Return whether a row's window comes from the rows before it."""
        config = self._fitted.config
        read = {each.column for each in config.input_features}
        names = columns.locate(
            dataset, [each.column for each in views(config).values() if each.column in read]
        )
        return any(not isinstance(dataset.schema[name].dataType, types.ArrayType) for name in names)

    def _scorer(self, dataset: DataFrame, names: list[str], interval: float | None = None) -> Scorer:
        assert self._sender is not None
        broadcast_model = self._sender.broadcast_model(dataset.sparkSession)
        options = read_options(self.getReading())
        sample = to_bytes(first_rows(self._fitted, dataset, names))
        return Scorer(broadcast_model, sample, options, self.getUseGpu(), interval)
