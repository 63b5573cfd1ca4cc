"""The saved form: a JSON manifest with the Params, and a model's coefficients as safetensors."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, ClassVar, Self

from safetensors import SafetensorError

from colonnade.errors import ConfigError, ModelError, quote
from colonnade.spark.logistic.params import LogisticParams
from colonnade.spark.persistence import Files, Saved
from colonnade.system.atomic import atomic_folder
from colonnade.version import __version__

FORMAT, FORMAT_VERSION = "colonnade-logistic-regression", 2
MANIFEST, WEIGHTS = "logistic.json", "coefficients.safetensors"


class SavedLogistic(LogisticParams, Saved):
    """Saving and loading, for the estimator and its model.

    Spark's `save` keeps the same files that `saveToLocal` writes.
    """

    _kind: ClassVar[str]
    _has_weights: ClassVar[bool] = False

    def _weights(self) -> bytes:
        raise NotImplementedError

    def _load_weights(self, data: bytes) -> None:
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Save the stage through the active Spark session.

        Args:
            path: A folder on any file system that Spark can write.
            overwrite: Replace what is there.
        """
        (self.write().overwrite() if overwrite else self.write()).save(os.fspath(path))

    def saveToLocal(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Save the stage with no Spark session.

        Args:
            path: A folder on this machine.
            overwrite: Replace a stage that was saved there. A folder with other files is always refused.
        """
        folder, files = Path(path).expanduser(), self._files()
        held = {each.name for each in folder.iterdir()} - {".DS_Store"} if folder.is_dir() else set()
        if others := held - {MANIFEST, WEIGHTS}:
            raise ModelError(
                f"{folder} holds files that are not a logistic regression's, such as {quote(min(others))}, "
                "and saving would remove them. Choose a new or empty folder."
            )
        if held and not overwrite:
            raise ModelError(f"{folder} exists already. Give overwrite=True, or choose another folder.")
        with atomic_folder(folder) as temporary:
            for name, content in files.items():
                (temporary / name).write_bytes(content)

    @classmethod
    def loadFromLocal(cls, path: str | os.PathLike[str]) -> Self:
        """Open a saved stage with no Spark session. No code from the folder is run.

        Args:
            path: A folder that `saveToLocal` wrote.

        Returns:
            The estimator or the model, with its Params.
        """
        folder = Path(path).expanduser()
        try:
            files = {
                each: (folder / each).read_bytes() for each in (MANIFEST, WEIGHTS) if (folder / each).exists()
            }
        except OSError as error:
            raise ModelError(f"The {cls._kind} in {folder} can't be read: {error}.") from error
        if not files:
            raise ModelError(
                f"There is no {cls._kind} at {folder}. Give the folder that Colonnade's saveToLocal wrote."
            )
        return cls._from_files(files, str(folder))

    def _files(self) -> Files:
        files = {WEIGHTS: self._weights()} if self._has_weights else {}
        manifest = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "colonnade_version": __version__,
            "kind": self._kind,
            "uid": self.uid,
            # Not the defaults, since whether a Param is set decides the solver.
            "params": {each.name: self.getOrDefault(each) for each in self.params if self.isSet(each)},
            "sha256": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
        }
        return files | {MANIFEST: (json.dumps(manifest, indent=1) + "\n").encode()}

    @classmethod
    def _from_files(cls, files: Files, path: str) -> Self:
        def damaged(reason: object) -> ModelError:
            return ModelError(f"The {cls._kind} in {path} is damaged: {reason}. Restore it from a copy.")

        def content(name: str) -> bytes:
            if name not in files:
                raise ModelError(
                    f"The {cls._kind} in {path} is incomplete: {name} is missing. Copy the whole folder."
                )
            return files[name]

        stage = cls()
        try:
            manifest = json.loads(content(MANIFEST))
            cls._check(manifest, path)
            stage._resetUid(manifest["uid"])
            stage.setParams(**manifest["params"])
            if manifest["format_version"] == 1:
                stage._as_first_format()
            checksum = manifest["sha256"][WEIGHTS] if cls._has_weights else None
        except ConfigError as error:
            raise damaged(str(error).rstrip(".")) from None
        except (ValueError, KeyError, TypeError, RecursionError):
            raise damaged(f"{MANIFEST} can't be read") from None
        if cls._has_weights:
            if hashlib.sha256(content(WEIGHTS)).hexdigest() != checksum:
                raise damaged(f"{WEIGHTS} has changed since it was saved")
            try:
                stage._load_weights(content(WEIGHTS))
            except (SafetensorError, ValueError, KeyError):
                raise damaged(f"{WEIGHTS} doesn't hold a model's coefficients") from None
        return stage

    def _as_first_format(self) -> None:
        """Set the Params under which the stage does what it did in release 0.1. Saving again keeps them."""
        # A later stage of a saved Pipeline may add a rawPrediction itself, or count on whole numbers.
        self.setParams(predictionType="bigint")
        if not self.isSet("rawPredictionCol"):
            self.setParams(rawPredictionCol="")
        if self._like_connect():  # Its sgd always standardized.
            self.setParams(standardization=True)

    @classmethod
    def _check(cls, manifest: dict[str, Any], path: str) -> None:
        if manifest["format"] != FORMAT:
            raise ValueError(manifest["format"])
        if (version := manifest["format_version"]) > FORMAT_VERSION:
            raise ModelError(
                f"The {cls._kind} in {path} is newer than this Colonnade: it has format version {version}, "
                f"and Colonnade {__version__} reads up to {FORMAT_VERSION}. Upgrade Colonnade."
            )
        if manifest["kind"] != cls._kind:
            raise ModelError(
                f"{path} holds a {quote(manifest['kind'])}, not a {cls._kind}. Load it with that class."
            )
