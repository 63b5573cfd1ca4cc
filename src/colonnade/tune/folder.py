"""A search's output folder. It needs no torch, so it is claimed at once."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from colonnade.errors import ColonnadeError, ConfigError, TrainingError
from colonnade.storage.run_folder import RunFolder
from colonnade.system.locks import hold_folder


class SearchFolder(RunFolder):
    """A run's folder that also holds a search's study, statistics and best config."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        self.database = self.path / "hyperopt.db"
        self.statistics = self.path / "hyperopt_statistics.json"
        self.best_config = self.path / "best_config.yaml"
        self.mark = self.path / ".hyperopt.lock"  # Marks the folder as a search's from its first moment.

    @contextlib.contextmanager
    def searched(self, resume: bool, overwrite: bool) -> Iterator[None]:
        """Hold the folder for one search within the block, or refuse if what it has would be lost.

        One search at a time holds the folder, so a trial that it finds running is dead.
        """
        if resume and overwrite:
            raise ConfigError("--resume goes on with a search and --overwrite starts anew. Give one of them.")
        with hold_folder(self.path):
            marked = self.mark.exists() or self.statistics.exists()
            self._check(marked, resume, overwrite)
            self.mark.touch()
            try:
                yield
            except ColonnadeError:
                if not (marked or self.statistics.exists()):  # A refusal leaves the folder as it was.
                    self.mark.unlink(missing_ok=True)
                raise

    def _check(self, marked: bool, resume: bool, overwrite: bool) -> None:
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
        if not overwrite:
            self.check_report_is_ours()

    def store(self, storage: str | None) -> Path:
        """Return the study's SQLite file: the one that the config's `storage` names, or the folder's own."""
        return Path(storage.removeprefix("sqlite:///")).expanduser() if storage else self.database

    def forget_training(self) -> None:
        """Remove what describes a model that is being replaced."""
        for path in (self.training_statistics, self.test_statistics, self.report, self.importance):
            path.unlink(missing_ok=True)
        self.drop_checkpoints()
