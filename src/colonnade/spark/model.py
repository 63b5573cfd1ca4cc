"""`SparkModel`: a trained model as a Spark stage."""

import logging
import os
import pickle
from collections.abc import Iterator
from typing import Any, Self

import pyarrow as pa
from pyspark import ml
from pyspark.sql import DataFrame, functions, types

from colonnade.data.ipc import to_bytes
from colonnade.engine.runtime import Runtime
from colonnade.errors import DataError, ModelError, quote
from colonnade.features.base import FeatureType
from colonnade.features.reader import sample_rows
from colonnade.features.windows import views
from colonnade.metrics.snapshots import merged
from colonnade.model import saved
from colonnade.model.model import Model, read_options
from colonnade.model.scores import summarize
from colonnade.spark import columns
from colonnade.spark.params import HasReading, HasUseGpu
from colonnade.spark.parcels import Sender
from colonnade.spark.persistence import Files, Saved
from colonnade.spark.scoring import Scorer

logger = logging.getLogger("colonnade")

# The Spark types whose cells have no spelling to settle, by the family of the feature that reads them.
UNSPELLED: dict[str, Any] = {
    "number": types.NumericType | types.BooleanType,
    "date": types.DateType | types.TimestampType | types.TimestampNTZType,
}


class SparkModel(ml.Model, HasUseGpu, HasReading, Saved):
    """From `Estimator.fit`, `load` or `loadFromLocal`."""

    __module__ = "colonnade.spark"  # Spark saves the class's path.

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

    def _transform(self, dataset: DataFrame) -> DataFrame:
        columns.check_frame(dataset, "SparkModel.transform")
        names = self._names(dataset, truths=False)
        scorer = self._scorer(dataset, names)
        step, _ = scorer.step(self._trained, Runtime.choose("cpu"), truths=False)
        added, fields = columns.for_spark(step.schema)
        for name in set(dataset.columns) & set(added.names):
            raise DataError(f"{columns.NAME} has a column {quote(name)} already. Drop or rename it.")

        def predict(cells: Iterator[pa.Array]) -> Iterator[pa.Array]:
            return scorer.predict(added, cells)

        # A function of the model's columns alone, so that the others never leave the JVM.
        function = functions.arrow_udf(predict, types.StructType(fields))
        if self._slides(dataset):  # Or Spark might filter rows out before their neighbours have read them.
            function, dataset = function.asNondeterministic(), dataset.coalesce(1)
        answers = f"answers of {self.uid}"
        scored = dataset.withColumn(answers, function(functions.struct(*columns.plainly(dataset, names))))
        own = (columns.column(answers).getField(name).alias(name) for name in added.names)
        return scored.select("*", *own).drop(answers)

    def evaluate(self, dataset: DataFrame) -> dict[str, dict[str, Any]]:
        """The statistics that `Model.evaluate` gives, over all rows."""
        columns.check_frame(dataset, "SparkModel.evaluate")
        names, network = self._names(dataset, truths=True), self._trained.network
        scorer = self._scorer(dataset, names)
        step, _ = scorer.step(self._trained, Runtime.choose("cpu"), truths=True)
        frame = columns.select(dataset, names)
        rows = (frame.coalesce(1) if self._slides(dataset) else frame).mapInArrow(
            scorer.evaluate, "state binary"
        )
        parts = sorted((pickle.loads(row[0]) for row in rows.collect()), key=lambda part: part[0])
        if not parts:
            raise DataError(f"{columns.NAME} has no rows to evaluate on.")
        notes, start = [], 0
        for _, count, own, _ in parts:  # Each partition has numbered its rows from 1.
            notes.append(
                {
                    name: (counts, {kind: (start + row, cell) for kind, (row, cell) in examples.items()})
                    for name, (counts, examples) in own.items()
                }
            )
            start += count
        step.load_notes(notes)
        scores = [
            merged([part[-1][at] for part in parts], each.fresh)
            for at, each in enumerate(network.scores(overall=True))
        ]
        for notice in step.notices() + [text for each in scores for text in each.notices()]:
            logger.warning(notice)
        return summarize(scores, network.config.total_name)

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

    def _scorer(self, dataset: DataFrame, names: list[str]) -> Scorer:
        assert self._sender is not None
        parcel, options = self._sender.parcel(dataset.sparkSession), read_options(self.getReading())
        return Scorer(parcel, to_bytes(self._sample(dataset, names)), options, self.getUseGpu())

    def _sample(self, dataset: DataFrame, names: list[str]) -> pa.RecordBatch:
        """The first rows of the columns whose spelling must be settled. The others' cells are null."""
        network = self._trained.network
        specs = (*network.config.input_features, *network.config.output_features)
        source, spelled = columns.empty_source(names), set()
        for spec, feature in zip(specs, network.layout.features, strict=True):
            parses = type(feature).parser is not FeatureType.parser
            if (name := source.find(spec.column)) and (parses or getattr(feature, "view", None)):
                unspelled = UNSPELLED.get(feature.family, types.NumericType | types.ArrayType)
                spelled |= set() if isinstance(dataset.schema[name].dataType, unspelled) else {name}
        read = [name for name in names if name in spelled and not dataset.isStreaming]
        head = _head(columns.select(dataset, read), sample_rows(len(names))) if read else pa.table({})
        empty = dataset.sparkSession.createDataFrame([], columns.select(dataset, names).schema)
        kinds = empty.limit(0).toArrow().schema.types
        arrays = [
            head.column(read.index(name)).combine_chunks() if name in read else pa.nulls(len(head), kind)
            for name, kind in zip(names, kinds, strict=True)
        ]
        return pa.RecordBatch.from_arrays(arrays, names=names)


def _head(frame: DataFrame, count: int) -> pa.Table:
    """As in a file, a column of text that starts out empty is judged by its first cells that aren't."""
    head = frame.limit(count).toArrow()
    for at, field in enumerate(frame.schema if len(head) == count else ()):
        if isinstance(field.dataType, types.StringType) and not any(
            text and text.strip() for text in head.column(at).to_pylist()
        ):
            filled = frame.select(field.name).where(functions.col(field.name).rlike(r"\S"))
            later = filled.limit(count).toArrow().column(0)
            padded = pa.chunked_array([*later.chunks, pa.nulls(count - len(later), later.type)])
            head = head.set_column(at, field.name, padded)
    return head
