"""A search's output folder. It needs no torch, so it is claimed at once."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from colonnade.errors import ColonnadeError, ConfigError, DataError, TrainingError
from colonnade.model.run_folder import RunFolder


class SearchFolder(RunFolder):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        self.database = self.path / "hyperopt.db"
        self.statistics = self.path / "hyperopt_statistics.json"
        self.best_config = self.path / "best_config.yaml"
        self.lock = self.path / ".hyperopt.lock"  # It stays, and marks the folder as a search's.

    @contextlib.contextmanager
    def searched(self, resume: bool, overwrite: bool) -> Iterator[None]:
        """One search at a time holds the folder, so a trial that it finds running is dead."""
        if resume and overwrite:
            raise ConfigError("--resume goes on with a search and --overwrite starts anew. Give one of them.")
        marked = self.lock.exists() or self.statistics.exists()
        if resume and not marked:
            raise TrainingError(
                f"There is no search to resume in {self.path}. Give the --output_directory of the search "
                "that was stopped, or leave out --resume to start anew."
            )
        if not (resume or overwrite) and (self.statistics.exists() or self.holds_run):
            kind, way = ("search", "Go on with --resume, replace") if marked else ("training run", "Replace")
            raise TrainingError(
                f"{self.path} holds a {kind}. {way} it with --overwrite, or choose another "
                "--output_directory."
            )
        new = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            file = self.lock.open("a")
        except OSError as error:
            raise DataError(
                f"{self.path} can't be written: {error.strerror}. Choose another folder."
            ) from None
        with file:
            self._hold(file.fileno())
            try:
                yield
            except ColonnadeError:
                if not (marked or self.statistics.exists()):  # A refusal leaves the folder as it was.
                    with contextlib.suppress(OSError):
                        self.lock.unlink()
                        for folder in new:
                            folder.rmdir()
                raise

    def _hold(self, descriptor: int) -> None:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise TrainingError(
                f"Another search is running in {self.path}. Wait for it, or choose another "
                "--output_directory. For trials side by side, give one search --workers."
            ) from None

    def store(self, storage: str | None) -> Path:
        return Path(storage.removeprefix("sqlite:///")).expanduser() if storage else self.database

    def forget_training(self) -> None:
        """Remove what describes a model that is being replaced."""
        for path in (self.training_statistics, self.test_statistics, self.report, self.importance):
            path.unlink(missing_ok=True)
        self.drop_checkpoints()
