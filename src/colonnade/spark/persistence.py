"""Spark's `save` and `load`, on any file system that Spark can write: its metadata, and files as Parquet."""

from itertools import islice
from typing import Any, Self

from pyspark.ml.util import (
    DefaultParamsReader,
    DefaultParamsWriter,
    MLReadable,
    MLReader,
    MLWritable,
    MLWriter,
)
from pyspark.sql import SparkSession

from colonnade.errors import ModelError
from colonnade.spark import pieces
from colonnade.spark.versions import check_session, is_connect

Files = dict[str, bytes]


class Saved(MLReadable, MLWritable):
    """Gives a stage Spark's `save` and `load`, which keep its Params.

    A stage with more to keep overrides `_files` and `_from_files`.
    """

    def _files(self) -> Files:
        return {}

    @classmethod
    def _from_files(cls, files: Files, path: str) -> Self:
        return cls()

    def write(self) -> MLWriter:
        """Return the writer that Spark's `save` uses."""
        return _StageWriter(self)

    @classmethod
    def read(cls) -> MLReader:
        """Return the reader that Spark's `load` uses."""
        return _Reader(cls)


def _context(spark: SparkSession) -> Any:
    """Return what Spark reads and writes a stage's metadata through. Before 4.0, a session won't do."""
    return spark if is_connect(spark) else spark.sparkContext


class _StageWriter(MLWriter):
    def __init__(self, stage: Saved) -> None:
        super().__init__()
        self.stage = stage

    def save(self, path: str) -> None:
        check_session(self.sparkSession)
        if self.shouldOverwrite and is_connect(self.sparkSession):  # MLWriter's own way needs the JVM.
            self.sparkSession.createDataFrame([], "value string").write.mode("overwrite").text(str(path))
            self.saveImpl(str(path))
        else:
            super().save(str(path))

    def saveImpl(self, path: str) -> None:
        files = self.stage._files()
        rows, mode = pieces.cut(files), "error"
        # A few pieces at a time, since a task that carries them must fit in one of Spark's messages.
        while some := list(islice(rows, pieces.JOB_BYTES // pieces.PIECE_BYTES)):
            self.sparkSession.createDataFrame(some, pieces.SCHEMA).write.parquet(f"{path}/data", mode)
            mode = "append"
        # Last, since it is what makes the folder a saved stage.
        DefaultParamsWriter.saveMetadata(
            self.stage, path, _context(self.sparkSession), {"files": list(files)}
        )


class _Reader(MLReader):
    def __init__(self, kind: type[Saved]) -> None:
        super().__init__()
        self.kind = kind

    def load(self, path: str) -> Any:
        check_session(self.sparkSession)
        metadata = DefaultParamsReader.loadMetadata(str(path), _context(self.sparkSession))
        if metadata["class"] != f"{self.kind.__module__}.{self.kind.__name__}":
            raise ModelError(
                f"{path} holds a {metadata['class']}, not a {self.kind.__name__}. Load it with that class."
            )
        found = pieces.fetch(self.sparkSession.read.parquet(f"{path}/data")) if metadata["files"] else {}
        files = {name: found.get(name, b"") for name in metadata["files"]}
        stage = self.kind._from_files(files, str(path))
        stage._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(stage, metadata)
        return stage
