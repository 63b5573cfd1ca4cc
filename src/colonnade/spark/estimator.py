"""`Estimator`: any config, fitted on a DataFrame."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import pyarrow as pa
from pyspark import ml
from pyspark.ml.param import TypeConverters
from pyspark.sql import DataFrame

from colonnade.config.config import Config
from colonnade.config.files import read_config
from colonnade.config.load import resolve, with_roles
from colonnade.config.roles import Roles
from colonnade.errors import ConfigError, TrainingError
from colonnade.features.windows import views, windowed
from colonnade.predict.predictor import Compute
from colonnade.spark.barrier import run_barrier
from colonnade.spark.columns import check_frame, locate
from colonnade.spark.model import SparkModel
from colonnade.spark.params import (
    HasEvaluatorCols,
    HasNumTrainWorkers,
    HasReading,
    HasUseGpu,
    param,
    to_json,
    to_text,
)
from colonnade.spark.persistence import Saved
from colonnade.spark.training_rows import TrainingTable, spread
from colonnade.spark.wording import naming_params, warn
from colonnade.storage.load import from_files
from colonnade.storage.run_folder import RunFolder
from colonnade.storage.save import to_files
from colonnade.tables.options import ReadOptions, read_options
from colonnade.training.fit import TrainingOptions
from colonnade.training.run import Statistics, TrainingRun
from colonnade.training.splitting import Tables


def _to_config(value: Any) -> dict[str, Any]:
    """Convert the `config` Param to a dict.

    A file is read at once, so that the stage can be saved. It is checked when it is used.
    """
    return to_json(read_config(value) if isinstance(value, str | os.PathLike) else dict(value))


class Estimator(ml.Estimator, HasNumTrainWorkers, HasUseGpu, HasReading, HasEvaluatorCols, Saved):
    """Trains a config's model in barrier tasks, on the batches that one local process would see.

    `fit` takes a Spark DataFrame, and returns a `SparkModel`. Each argument is a Param with a getter and a
    setter, and None leaves its default.

    Args:
        config: A dict, or the path of a YAML or JSON file.
        group: A column such as the customer. Validation rows are of groups that never train.
        time: A column of dates or numbers. The latest rows validate, and the model then learns them too.
        numTrainWorkers: The barrier tasks that train together. The default is 1.
        seed: The same seed gives the same model. The default is 42.
        useGpu: Train on each task's GPU.
        reading: How text cells are read, such as `{"decimal": ","}`.
        outputDirectory: The folder for checkpoints, which every executor must see.
        resume: Go on with the run in `outputDirectory`.
        evaluatorCols: Have the model add `prediction`, `rawPrediction` and `label`, which MLlib's evaluators
            read. The default is True.
    """

    __module__ = "colonnade.spark"  # Spark saves the class's path.

    config = param("config", "A dict, or the path of a YAML or JSON file.", _to_config)
    group = param("group", "Validate on unseen values of this column.", to_text)
    time = param("time", "Validate on the rows that are latest by this column.", to_text)
    seed = param("seed", "The same seed gives the same model.", TypeConverters.toInt)
    outputDirectory = param(
        "outputDirectory", "For checkpoints: a folder that every executor sees.", os.fspath
    )
    resume = param("resume", "Go on with the run in outputDirectory.", TypeConverters.toBoolean)

    def __init__(
        self,
        *,
        config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
        group: str | None = None,
        time: str | None = None,
        numTrainWorkers: int | None = None,
        seed: int | None = None,
        useGpu: bool | None = None,
        reading: Mapping[str, Any] | None = None,
        outputDirectory: str | os.PathLike[str] | None = None,
        resume: bool | None = None,
        evaluatorCols: bool | None = None,
    ) -> None:
        super().__init__()
        self._setDefault(seed=42, resume=False, evaluatorCols=True)
        self.setParams(evaluatorCols=evaluatorCols)
        self.setParams(config=config, numTrainWorkers=numTrainWorkers, seed=seed, useGpu=useGpu)
        self.setParams(
            reading=reading, outputDirectory=outputDirectory, resume=resume, group=group, time=time
        )

    def getConfig(self) -> dict[str, Any]:
        """Return a copy of the config, as a dict."""
        if not self.isSet(self.config):
            raise ConfigError("The Estimator has no config. Give config=, a dict or the path of a YAML file.")
        return to_json(self.getOrDefault(self.config))

    def setConfig(self, value: Mapping[str, Any] | str | os.PathLike[str]) -> Self:
        """Set `config`, and return this stage.

        Args:
            value: A dict, or the path of a YAML or JSON file, which is read at once.
        """
        return self.setParams(config=value)

    def getGroup(self) -> str | None:
        """Return the column whose groups are held out whole, or None if none is set."""
        return self.getOrDefault(self.group) if self.isSet(self.group) else None

    def setGroup(self, value: str) -> Self:
        """Set `group`, and return this stage.

        Args:
            value: The column whose groups are held out whole.
        """
        return self.setParams(group=value)

    def getTime(self) -> str | None:
        """Return the column by which the latest rows are held out, or None if none is set."""
        return self.getOrDefault(self.time) if self.isSet(self.time) else None

    def setTime(self, value: str) -> Self:
        """Set `time`, and return this stage.

        Args:
            value: The column by which the latest rows are held out.
        """
        return self.setParams(time=value)

    def getSeed(self) -> int:
        """Return the seed of the training."""
        return self.getOrDefault(self.seed)

    def setSeed(self, value: int) -> Self:
        """Set `seed`, and return this stage.

        Args:
            value: The seed of the training.
        """
        return self.setParams(seed=value)

    def getOutputDirectory(self) -> str | None:
        """Return the folder for checkpoints, or None if none is set."""
        return self.getOrDefault(self.outputDirectory) if self.isSet(self.outputDirectory) else None

    def setOutputDirectory(self, value: str | os.PathLike[str]) -> Self:
        """Set `outputDirectory`, and return this stage.

        Args:
            value: The folder for checkpoints, which every executor must see.
        """
        return self.setParams(outputDirectory=value)

    def getResume(self) -> bool:
        """Return whether `fit` goes on with the run in `outputDirectory`."""
        return self.getOrDefault(self.resume)

    def setResume(self, value: bool) -> Self:
        """Set `resume`, and return this stage.

        Args:
            value: Whether `fit` goes on with the run in `outputDirectory`.
        """
        return self.setParams(resume=value)

    @naming_params()
    def _fit(self, dataset: DataFrame) -> SparkModel:
        config = with_roles(resolve(self.getConfig()), Roles(self.getGroup(), self.getTime()))
        options = read_options(self.getReading())
        views(config)  # Raises if the config's windows are invalid.
        check_frame(dataset, "Estimator.fit")
        names = locate(dataset, _columns(config))
        workers, path = self.getNumTrainWorkers(), self.getOutputDirectory()
        folder = None if path is None else RunFolder(os.path.abspath(os.path.expanduser(path)))
        training = TrainingOptions(Compute("cpu"), self.getSeed(), folder, resume=self.getResume())
        job = partial(_train, config, training, names, options)
        files, statistics = run_barrier(spread(dataset, names, workers), workers, job, self.getUseGpu())
        warn(statistics["notices"])
        model = SparkModel._of(from_files(files, "the fitted model"), statistics)
        return self._copyValues(model)


def _columns(config: Config) -> list[str]:
    preprocessing = config.preprocessing
    others = (
        config.trainer.weight_column,
        *(getattr(config.trainer, key, None) for key in ("rejected_column", "label_column")),  # An LLM's.
        preprocessing.series_column,
        preprocessing.group,
        preprocessing.time,
        preprocessing.split and preprocessing.split.column,
    )
    return config.columns + [each for each in others if each]


def _train(
    config: Config,
    training: TrainingOptions,
    names: list[str],
    reading: ReadOptions,
    batches: Iterator[pa.RecordBatch],
    compute: Compute,
) -> tuple[dict[str, bytes], Statistics]:
    folder, group = training.folder, compute.group
    if folder and not training.resume and group.first(lambda: folder.holds_run):
        raise TrainingError(
            f"{folder.path} holds an earlier run. Go on with it by resume=True, remove it, or choose another "
            "outputDirectory."
        )
    with tempfile.TemporaryFile(prefix="colonnade-") as file:
        table = windowed(TrainingTable(batches, names, reading, group, file), config)
        run = TrainingRun(config, Tables(table), replace(training, compute=compute))
        statistics = run(group)
    return to_files(run.model) if run.model and group.leads else {}, statistics
