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

from colonnade.config.files import read_config
from colonnade.config.resolve import Config, resolve
from colonnade.data.options import ReadOptions, read_options
from colonnade.engine.runtime import Runtime
from colonnade.errors import ConfigError, TrainingError
from colonnade.features.windows import views, windowed
from colonnade.model import saved
from colonnade.model.run_folder import RunFolder
from colonnade.model.runs import Run, Statistics
from colonnade.model.splitting import Tables
from colonnade.spark.barrier import run_barrier
from colonnade.spark.columns import check_frame, locate
from colonnade.spark.model import SparkModel
from colonnade.spark.params import HasNumTrainWorkers, HasReading, HasUseGpu, param, to_json
from colonnade.spark.persistence import Saved
from colonnade.spark.training_rows import TrainingTable, spread
from colonnade.spark.wording import naming_params, warn


def _to_config(value: Any) -> dict[str, Any]:
    """A file is read at once, so that the stage can be saved. It is checked when it is used."""
    return to_json(read_config(value) if isinstance(value, str | os.PathLike) else dict(value))


class Estimator(ml.Estimator, HasNumTrainWorkers, HasUseGpu, HasReading, Saved):
    """Trains a config's model in barrier tasks. It sees the batches that one local process would."""

    __module__ = "colonnade.spark"  # Spark saves the class's path.

    config = param("config", "A dict, or the path of a YAML or JSON file.", _to_config)
    seed = param("seed", "The same seed gives the same model.", TypeConverters.toInt)
    outputDirectory = param(
        "outputDirectory", "For checkpoints: a folder that every executor sees.", os.fspath
    )
    resume = param("resume", "Go on with the run in outputDirectory.", TypeConverters.toBoolean)

    def __init__(
        self,
        *,
        config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
        numTrainWorkers: int | None = None,
        seed: int | None = None,
        useGpu: bool | None = None,
        reading: Mapping[str, Any] | None = None,
        outputDirectory: str | os.PathLike[str] | None = None,
        resume: bool | None = None,
    ) -> None:
        super().__init__()
        self._setDefault(seed=42, resume=False)
        self.setParams(config=config, numTrainWorkers=numTrainWorkers, seed=seed, useGpu=useGpu)
        self.setParams(reading=reading, outputDirectory=outputDirectory, resume=resume)

    def getConfig(self) -> dict[str, Any]:
        if not self.isSet(self.config):
            raise ConfigError("The Estimator has no config. Give config=, a dict or the path of a YAML file.")
        return to_json(self.getOrDefault(self.config))

    def setConfig(self, value: Mapping[str, Any] | str | os.PathLike[str]) -> Self:
        return self.setParams(config=value)

    def getSeed(self) -> int:
        return self.getOrDefault(self.seed)

    def setSeed(self, value: int) -> Self:
        return self.setParams(seed=value)

    def getOutputDirectory(self) -> str | None:
        return self.getOrDefault(self.outputDirectory) if self.isSet(self.outputDirectory) else None

    def setOutputDirectory(self, value: str | os.PathLike[str]) -> Self:
        return self.setParams(outputDirectory=value)

    def getResume(self) -> bool:
        return self.getOrDefault(self.resume)

    def setResume(self, value: bool) -> Self:
        return self.setParams(resume=value)

    @naming_params()
    def _fit(self, dataset: DataFrame) -> SparkModel:
        config, options = resolve(self.getConfig()), read_options(self.getReading())
        views(config)  # Checks them.
        check_frame(dataset, "Estimator.fit")
        names = locate(dataset, _columns(config))
        workers, path = self.getNumTrainWorkers(), self.getOutputDirectory()
        folder = None if path is None else RunFolder(os.path.abspath(os.path.expanduser(path)))
        run = Run(config, Runtime.choose("cpu"), False, self.getSeed(), folder, resume=self.getResume())
        job = partial(_train, run, names, options)
        files, statistics = run_barrier(spread(dataset, names, workers), workers, job, self.getUseGpu())
        warn(statistics["notices"])
        model = SparkModel._of(saved.from_files(files, "the fitted model"), statistics)
        return self._copyValues(model)


def _columns(config: Config) -> list[str]:
    preprocessing = config.preprocessing
    others = (
        config.trainer.weight_column,
        preprocessing.series_column,
        preprocessing.split and preprocessing.split.column,
    )
    return [each.column for each in (*config.input_features, *config.output_features)] + [
        each for each in others if each
    ]


def _train(
    run: Run, names: list[str], options: ReadOptions, batches: Iterator[pa.RecordBatch], runtime: Runtime
) -> tuple[dict[str, bytes], Statistics]:
    kept: list[saved.Trained] = []
    folder = run.folder
    if folder and not run.resume and runtime.group.first(lambda: folder.holds_run):
        raise TrainingError(
            f"{folder.path} holds an earlier run. Go on with it by resume=True, remove it, or choose another "
            "outputDirectory."
        )
    with tempfile.TemporaryFile(prefix="colonnade-") as file:
        table = windowed(TrainingTable(batches, names, options, runtime.group, file), run.config)
        statistics = replace(run, runtime=runtime)(Tables(table), kept.append, runtime.group)
    return saved.to_files(kept[0]) if runtime.group.leads else {}, statistics
