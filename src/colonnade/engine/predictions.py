"""The per-row values that a Task's steps write, gathered batch by batch for each file."""

import logging
import os
import pickle
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from colonnade.engine.prediction_formats import Cells, Chunk, as_list, cells_of, common_length, format_of
from colonnade.errors import DataError, TrainingError, quote
from colonnade.system.atomic import StrPath

logger = logging.getLogger("colonnade")


class PredictionFile:
    """Collects the columns of one predictions file.

    Batches wait on disk until the run ends, since only then are all columns and their types known.
    """

    def __init__(self, path: Path, cleanup: ExitStack) -> None:
        self.path, self.format = path, format_of(path)
        self.names: dict[str, None] = {}  # In order of first appearance.
        self.pending: Chunk = {}
        self.chunks = 0
        if path.is_dir():
            raise DataError(f"Can't write predictions to {path}: it is a folder. Give the name of a file.")
        with self._disk():
            path.parent.mkdir(parents=True, exist_ok=True)
            # Beside the target, as the system's temporary folder may be in memory. The file has no name.
            self.spool: IO[bytes] = cleanup.enter_context(
                tempfile.TemporaryFile(dir=path.parent, buffering=0)  # noqa: SIM115
            )

    def add(self, name: str, cells: Cells) -> None:
        """Append cells to a column of the current batch."""
        self.names[name] = None
        earlier = self.pending.get(name)
        self.pending[name] = cells if earlier is None else as_list(earlier) + as_list(cells)

    def end_batch(self, index: int) -> None:
        """Check that the batch's columns are equally long, and move them to disk."""
        chunk, self.pending = self.pending, {}
        # A column is empty before its first batch. From there on, one that is left out has too few rows.
        lengths = {name: len(chunk.get(name, ())) for name in self.names}
        if chunk and common_length(lengths, f"In batch {index} for {self.path.name}"):
            self.format.note(chunk)
            with self._disk():
                data = memoryview(pickle.dumps(chunk, pickle.HIGHEST_PROTOCOL))
                while data:  # A disk that fills up takes a part first, and fails on the rest.
                    data = data[self.spool.write(data) :]
            self.chunks += 1

    def write(self, outputs: ExitStack) -> None:
        """Write the file, which appears when `outputs` closes."""
        self.spool.seek(0)
        with open(self.spool.fileno(), "rb", closefd=False) as spool:
            chunks = (pickle.load(spool) for _ in range(self.chunks))
            self.format.write(list(self.names), map(self._widened, chunks), outputs)

    def _widened(self, chunk: Chunk) -> Chunk:
        rows = len(next(iter(chunk.values())))
        return {name: chunk[name] if name in chunk else [None] * rows for name in self.names}

    @contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DataError(
                f"Can't write {self.path}: {error.strerror}. Check the folder, its permissions and the free "
                "space."
            ) from error


class PredictionFiles:
    """The files of one pass over the data. They appear when the pass has ended well, and not otherwise.

    Args:
        path: The file for values that name none, if there is one.
        shuffled: Whether the loader shuffles, in which case any file is refused.
        warn: Whether to warn, once, of values that are dropped for want of a file.
    """

    def __init__(self, path: StrPath | None, shuffled: bool, warn: bool) -> None:
        self.path, self.shuffled, self.warn = path, shuffled, warn
        self.files: dict[Path, PredictionFile] = {}
        self.by_name: dict[StrPath, PredictionFile] = {}  # Two names can mean one file.
        self.cleanup = ExitStack()
        self.batch = 0

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Collect predictions within the block, and write the files if it ends without an error."""
        with self.cleanup:
            if self.path is not None:
                self._file(self.path)  # A wrong path shouldn't wait for the end of the run.
            yield
            self.end_batch()
            with ExitStack() as outputs:
                for file in self.files.values():
                    if not file.names:
                        logger.warning(f"{file.path} is empty: no step called self.write_prediction for it.")
                    file.write(outputs)

    def write(self, name: str, values: Any, filename: StrPath | None) -> None:
        """Check and convert what a task gave to `write_prediction`, and add it to its file."""
        if not isinstance(name, str):
            raise TrainingError(f"write_prediction takes a column's name first, not {quote(name)}.")
        if (path := self.path if filename is None else filename) is not None:
            self.add(path, name, cells_of(name, values))
        elif self.warn:
            self.warn = False
            logger.warning(
                f"write_prediction({quote(name)}) has no file, so its values are dropped. To keep them, give "
                "the Trainer's call predictions=PATH."
            )

    def add(self, path: StrPath, name: str, cells: Cells) -> None:
        """Append converted cells to the column `name` of a file."""
        self._file(path).add(name, cells)

    def is_written(self, path: StrPath) -> bool:
        """Return whether the current batch has written anything to this file."""
        return bool(self._file(path).pending)

    def take_result(self, result: Any) -> bool:
        """Write what `predict_step` returned, unless it wrote columns itself.

        Return False if there is no file.
        """
        if self.path is None:
            return False
        if not self.is_written(self.path):
            if isinstance(result, tuple):
                raise TrainingError(
                    "predict_step gave a tuple, whose parts have no names for the predictions file. "
                    "Return a dict of columns."
                )
            for name, values in (result if isinstance(result, Mapping) else {"predictions": result}).items():
                self.write(str(name), values, None)
        return True

    def end_batch(self) -> None:
        """End the current batch in every file."""
        for file in self.files.values():
            file.end_batch(self.batch)
        self.batch += 1

    def _file(self, name: StrPath) -> PredictionFile:
        if not isinstance(name, str | os.PathLike) or "://" in str(name):
            raise DataError(f"Predictions go to a local file, and {quote(name)} is not the path of one.")
        if name not in self.by_name:
            if self.shuffled:
                raise TrainingError(
                    f"The predictions in {name} would not be in dataset order, since the DataLoader "
                    "shuffles. Give one with shuffle=False, or the Dataset itself."
                )
            path = Path(name).expanduser().absolute()
            if (real := path.resolve()) not in self.files:
                self.files[real] = PredictionFile(path, self.cleanup)
            self.by_name[name] = self.files[real]
        return self.by_name[name]
