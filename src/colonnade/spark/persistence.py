"""Spark's `save` and `load`, on any file system that Spark can write: its metadata, and files as Parquet."""

from typing import Any, Self

import pyarrow as pa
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

PIECE_BYTES = 2**22
Files = dict[str, bytes]


def is_connect(spark: SparkSession) -> bool:
    """Return whether this is a Spark Connect session, which has no SparkContext and no JVM at hand."""
    return type(spark).__module__.startswith("pyspark.sql.connect")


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


class _StageWriter(MLWriter):
    def __init__(self, stage: Saved) -> None:
        super().__init__()
        self.stage = stage

    def save(self, path: str) -> None:
        if self.shouldOverwrite and is_connect(self.sparkSession):  # MLWriter's own way needs the JVM.
            self.sparkSession.createDataFrame([], "value string").write.mode("overwrite").text(str(path))
            self.saveImpl(str(path))
        else:
            super().save(str(path))

    def saveImpl(self, path: str) -> None:
        files = self.stage._files()
        pieces = [
            {"name": name, "start": start, "content": content[start : start + PIECE_BYTES]}
            for name, content in files.items()
            for start in range(0, len(content), PIECE_BYTES)
        ]
        if pieces:
            self.sparkSession.createDataFrame(pa.Table.from_pylist(pieces)).write.parquet(f"{path}/data")
        # Last, since it is what makes the folder a saved stage.
        DefaultParamsWriter.saveMetadata(self.stage, path, self.sparkSession, {"files": list(files)})


class _Reader(MLReader):
    def __init__(self, kind: type[Saved]) -> None:
        super().__init__()
        self.kind = kind

    def load(self, path: str) -> Any:
        metadata = DefaultParamsReader.loadMetadata(str(path), self.sparkSession)
        if metadata["class"] != f"{self.kind.__module__}.{self.kind.__name__}":
            raise ModelError(
                f"{path} holds a {metadata['class']}, not a {self.kind.__name__}. Load it with that class."
            )
        rows = self.sparkSession.read.parquet(f"{path}/data").collect() if metadata["files"] else []
        rows.sort(key=lambda row: row["start"])
        files = {
            name: b"".join(row["content"] for row in rows if row["name"] == name)
            for name in metadata["files"]
        }
        stage = self.kind._from_files(files, str(path))
        stage._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(stage, metadata)
        return stage
