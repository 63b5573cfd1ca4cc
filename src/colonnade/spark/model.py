"""`SparkModel`: a trained model as a Spark stage."""

import os
from collections.abc import Iterator
from typing import Any, Self

import pyarrow as pa
from pyspark import ml
from pyspark.ml.param import TypeConverters
from pyspark.sql import DataFrame, functions, types

from colonnade.data.ipc import to_bytes
from colonnade.data.options import read_options
from colonnade.engine.runtime import Runtime
from colonnade.errors import DataError, ModelError, quote
from colonnade.features.windows import views
from colonnade.model import saved
from colonnade.model.model import Model
from colonnade.spark import columns
from colonnade.spark.params import HasReading, HasUseGpu, param
from colonnade.spark.parcels import Sender
from colonnade.spark.persistence import Files, Saved
from colonnade.spark.sampling import first_rows
from colonnade.spark.scoring import Scorer, merged_statistics
from colonnade.spark.wording import naming_params


class SparkModel(ml.Model, HasUseGpu, HasReading, Saved):
    """From `Estimator.fit`, `load` or `loadFromLocal`."""

    __module__ = "colonnade.spark"  # Spark saves the class's path.

    interval = param(
        "interval", "Add bounds that hold this share of numbers, as 0.9.", TypeConverters.toFloat
    )

    _sender: Sender | None = None
    statistics: dict[str, Any] | None = None  # Of the training, where it comes from `fit`.

    @classmethod
    def _of(cls, trained: saved.Trained, statistics: dict[str, Any] | None = None) -> Self:
        model = cls()
        model._sender, model.statistics = Sender(trained), statistics
        return model

    @classmethod
    def loadFromLocal(cls, path: str | os.PathLike[str]) -> Self:
        """From an ordinary model folder on the driver's disk."""
        return cls._of(saved.load(path))

    def saveToLocal(self, path: str | os.PathLike[str]) -> None:
        """As an ordinary model folder, which `colonnade.Model.load` and the commands open."""
        saved.save(self._trained, path)

    def toLocal(self) -> Model:
        """A copy, for use without Spark."""
        model = Model(self._trained.network.config)
        model._adopt(saved.from_files(self._files(), "the model"))
        return model

    def getInterval(self) -> float | None:
        return self.getOrDefault(self.interval) if self.isSet(self.interval) else None

    def setInterval(self, value: float) -> Self:
        return self.setParams(interval=value)

    def _files(self) -> Files:
        return saved.to_files(self._trained)

    @classmethod
    def _from_files(cls, files: Files, path: str) -> Self:
        return cls._of(saved.from_files(files, path))

    @property
    def _trained(self) -> saved.Trained:
        if self._sender is None:
            raise ModelError("This SparkModel is empty. Get one from Estimator.fit, load or loadFromLocal.")
        return self._sender.value

    @naming_params()
    def _transform(self, dataset: DataFrame) -> DataFrame:
        columns.check_frame(dataset, "SparkModel.transform")
        names = self._names(dataset, truths=False)
        scorer = self._scorer(dataset, names, self.getInterval())
        step, _ = scorer.step(self._trained, Runtime.choose("cpu"), truths=False)
        added, fields = columns.for_spark(step.schema)
        for name in set(dataset.columns) & set(step.schema.names):
            raise DataError(f"{columns.NAME} has a column {quote(name)} already. Drop or rename it.")

        def predict(cells: Iterator[pa.Array]) -> Iterator[pa.Array]:
            return scorer.predict(added, cells)

        # A function of the model's columns alone, so that the others never leave the JVM.
        function = functions.arrow_udf(predict, types.StructType(fields))
        if self._slides(dataset):  # Or Spark might filter rows out before their neighbours have read them.
            function, dataset = function.asNondeterministic(), dataset.coalesce(1)
        answers = f"answers of {self.uid}"
        scored = dataset.withColumn(answers, function(functions.struct(*columns.plainly(dataset, names))))
        named = zip(added.names, step.schema.names, strict=True)
        own = (columns.column(answers)[plain].alias(name) for plain, name in named)
        return scored.select("*", *own).drop(answers)

    @naming_params()
    def evaluate(self, dataset: DataFrame) -> dict[str, dict[str, Any]]:
        """The statistics that `Model.evaluate` gives, over all rows."""
        columns.check_frame(dataset, "SparkModel.evaluate")
        names = self._names(dataset, truths=True)
        scorer = self._scorer(dataset, names)
        step, _ = scorer.step(self._trained, Runtime.choose("cpu"), truths=True)
        frame = columns.select(dataset, names)
        rows = (frame.coalesce(1) if self._slides(dataset) else frame).mapInArrow(
            scorer.evaluate, "state binary"
        )
        return merged_statistics(step, [row[0] for row in rows.collect()])

    def _names(self, dataset: DataFrame, truths: bool) -> list[str]:
        config = self._trained.network.config
        wanted = [
            each.column for each in (*config.input_features, *(config.output_features if truths else ()))
        ]
        series = config.preprocessing.series_column
        return columns.locate(dataset, [*wanted, series] if series and self._slides(dataset) else wanted)

    def _slides(self, dataset: DataFrame) -> bool:
        """Whether a row's window comes from the rows before it."""
        config = self._trained.network.config
        read = {each.column for each in config.input_features}
        names = columns.locate(
            dataset, [each.column for each in views(config).values() if each.column in read]
        )
        return any(not isinstance(dataset.schema[name].dataType, types.ArrayType) for name in names)

    def _scorer(self, dataset: DataFrame, names: list[str], interval: float | None = None) -> Scorer:
        assert self._sender is not None
        parcel, options = self._sender.parcel(dataset.sparkSession), read_options(self.getReading())
        sample = to_bytes(first_rows(self._trained.network, dataset, names))
        return Scorer(parcel, sample, options, self.getUseGpu(), interval)
