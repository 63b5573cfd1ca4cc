"""A training run's output folder. It needs no torch, so the command can claim it at once."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from colonnade.errors import ColonnadeError, ConfigError, DataError, TrainingError, WorkerError
from colonnade.system.locks import hold_folder

FOOTER = b"<footer>Colonnade "  # Every page has had it, since the first release.


class RunFolder:
    """The paths in a run's output folder. While `checkpoints/` is there, the run can be resumed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.model = self.path / "model"
        self.checkpoints = self.path / "checkpoints"
        self.training_statistics = self.path / "training_statistics.json"
        self.test_statistics = self.path / "test_statistics.json"
        self.importance = self.path / "importance.json"
        self.distillation = self.path / "distillation.json"
        self.report = self.path / "report.html"

    def page_for(self, job: str) -> Path:
        """Return where a job such as "drift" writes its page. It replaces no report but its own."""
        is_free = not self.report.is_file() or self.report.read_bytes().endswith(self.signature(job))
        return self.report if is_free and not self.model.exists() else self.path / f"{job}.html"

    @staticmethod
    def signature(job: str) -> bytes:
        """Return the comment that ends a job's page."""
        return f"<!-- colonnade {job} -->\n".encode()

    def check_report_is_ours(self, page: Path | None = None) -> None:
        """Refuse to replace or remove a page, by default report.html, that Colonnade didn't write."""
        page = page or self.report
        with contextlib.suppress(OSError):
            if FOOTER not in page.read_bytes():
                raise DataError(
                    f"{page} wasn't written by Colonnade, and would be lost. Move it, or choose "
                    "another --output_directory."
                )

    def check_apart_from(self, model: Path) -> None:
        """Refuse to write a run where it would change the folder of the model that it starts from."""
        own = model.resolve()
        if self.model.resolve() == own or self.path.resolve().is_relative_to(own):
            raise ConfigError(
                f"{self.path} holds the model that the warm start begins with, which stays as it is. Choose "
                "another --output_directory."
            )

    @property
    def finished(self) -> bool:
        """Whether the folder holds a model whose training ran to its end."""
        return self.model.exists() and not self.checkpoints.exists()

    @property
    def holds_run(self) -> bool:
        """Whether the folder holds a model or a checkpoint, which a new run would replace."""
        return self.model.exists() or bool(self._saved())

    @contextlib.contextmanager
    def claimed(self, resume: bool, overwrite: bool) -> Iterator[None]:
        """Keep other runs out, check that this one may write here, and mark the folder as unfinished.

        The mark lets the run be resumed after a kill at any later time.
        """
        _check_one(resume, overwrite)
        with hold_folder(self.path), self._marked(resume, overwrite):
            yield

    @contextlib.contextmanager
    def _marked(self, resume: bool, overwrite: bool) -> Iterator[None]:
        if not overwrite:
            self.check_report_is_ours()
        if resume:
            if not (self.checkpoints.is_dir() or self.model.is_dir()):
                raise TrainingError(
                    f"There is no run to resume in {self.path}. Give the --output_directory of the run that "
                    "was stopped, or leave out --resume to start anew."
                )
            yield
            return
        if not overwrite and self._saved():
            raise TrainingError(
                f"{self.path} holds an unfinished run. Go on with --resume, replace it with --overwrite, "
                "or choose another --output_directory."
            )
        if not overwrite and self.model.exists():
            raise TrainingError(
                f"{self.model} holds a finished model. Replace it with --overwrite, or choose another "
                "--output_directory."
            )
        new = not self.checkpoints.exists()
        try:
            self.checkpoints.mkdir(exist_ok=True)
            replaced = {path.replace(path.with_name(".replaced.tmp")): path for path in self._saved()}
        except OSError as error:
            raise DataError(
                f"{self.path} can't be written: {error.strerror}. Choose another folder."
            ) from None
        try:
            yield
        except WorkerError:  # The run wasn't refused, and can be resumed.
            raise
        except ColonnadeError:
            for aside, path in replaced.items():  # A run that is refused leaves the folder as it was.
                if aside.exists() and not path.exists():
                    aside.replace(path)
            if new:
                with contextlib.suppress(OSError):
                    self.checkpoints.rmdir()
            raise

    def read(self, path: Path) -> dict[str, Any]:
        """Return the value of one of the folder's JSON files, or nothing where it isn't there."""
        try:
            found = json.loads(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (ValueError, RecursionError):
            found = None
        if not isinstance(found, dict):
            raise DataError(f"{path} is damaged. Restore it from a copy, or run train or evaluate again.")
        return found

    def training_of(self, run: dict[str, str]) -> dict[str, Any]:
        """Return the training statistics here, if they are those of the model that this run made."""
        with contextlib.suppress(ColonnadeError, OSError):
            if run and self.read(self.model / "manifest.json").get("run") == run:
                return self.read(self.training_statistics)
        return {}

    def clear_statistics(self) -> None:
        """Remove the files that are about an earlier model, which would pass for the next one's."""
        for path in (
            self.training_statistics,
            self.test_statistics,
            self.importance,
            self.distillation,
            self.report,
        ):
            if path.is_file():
                path.unlink()

    def _saved(self) -> list[Path]:
        return list(self.checkpoints.glob("latest.safetensors"))

    def drop_checkpoints(self) -> None:
        """Remove the checkpoint, and what a killed run left half written. Other files stay."""
        for path in [*self._saved(), *self.checkpoints.glob(".*tmp*")]:
            path.unlink()
        for path in self.path.glob(".model.*.tmp"):
            shutil.rmtree(path, ignore_errors=True)
        with contextlib.suppress(OSError):
            self.checkpoints.rmdir()


class FoldsFolder:
    """The paths in a cross-validation's output folder. Each fold has a run's folder within it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.statistics = self.path / "cross_validation.json"
        self.predictions = self.path / "predictions.parquet"
        self.report = self.path / "report.html"
        self.files = self.statistics, self.predictions, self.report

    def fold(self, number: int) -> RunFolder:
        """Return the folder of a fold, counted from 1."""
        return RunFolder(self.path / "folds" / f"fold_{number}")

    @contextlib.contextmanager
    def claimed(self, resume: bool, overwrite: bool) -> Iterator[None]:
        """Keep other runs out, and check that this one may write here."""
        _check_one(resume, overwrite)
        with hold_folder(self.path):
            runs = self._runs()
            files = [path for path in self.files if path.exists()]
            if not overwrite and (files or runs) and not (resume and runs):
                go_on = "Go on with it with --resume, replace" if runs else "Replace"
                raise TrainingError(
                    f"{self.path} holds an earlier run. {go_on} it with --overwrite, or choose another "
                    "--output_directory."
                )
            yield

    def clear(self) -> None:
        """Remove an earlier cross-validation, whose files would pass for the next one's."""
        for run in self._runs():
            shutil.rmtree(run.path)
        for path in self.files:
            path.unlink(missing_ok=True)

    def _runs(self) -> list[RunFolder]:
        return [own for path in self.path.glob("folds/fold_*") if (own := RunFolder(path)).holds_run]


def _check_one(resume: bool, overwrite: bool) -> None:
    if resume and overwrite:
        raise ConfigError("--resume goes on with a run and --overwrite starts anew. Give one of them.")
