"""The files of a saved model, and the check that they are all there and unchanged."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from colonnade.errors import ModelError
from colonnade.features.base import FORMAT_VERSION
from colonnade.version import __version__

MANIFEST, CONFIG, FEATURES, WEIGHTS = "manifest.json", "config.json", "features.json", "weights.safetensors"
REQUESTED, PROFILE, GRAPH = "requested_config.json", "profile.json", "graph.onnx"
FORECASTER = "forecaster"  # The `kind` in the manifest of a model that was trained with a horizon.
BLEND, LEARNERS = "blend.json", "learners.safetensors"
FILES = (
    CONFIG,
    FEATURES,
    WEIGHTS,
    REQUESTED,
    PROFILE,
    GRAPH,
    BLEND,
    LEARNERS,
)  # Every format has the first three.
HEADING = {"format": "colonnade", "format_version": FORMAT_VERSION, "colonnade_version": __version__}


@dataclass
class Contents:
    """What a model's folder holds. The weights and the graph stay on disk until they are needed."""

    folder: Path
    manifest: dict[str, Any]
    documents: dict[str, Any]  # The JSON files' values, by their names.

    @property
    def has_graph(self) -> bool:
        """Whether the network is saved as a graph too."""
        return GRAPH in self.manifest["sha256"]


def checksum(path: Path) -> str:
    """Return the SHA-256 of a file, as the manifest has it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def damaged(folder: Path, reason: object) -> ModelError:
    """Return the error for a model whose files don't hold what they should."""
    return ModelError(
        f"The model in {folder} is damaged: {reason}. Restore it from a copy, or train it again."
    )


def locate(path: str | os.PathLike[str]) -> Path:
    """Return the model's folder, given that or the output folder of its run."""
    folder = Path(path).expanduser()
    if not (folder / MANIFEST).exists() and (folder / "model" / MANIFEST).exists():
        return folder / "model"
    if not folder.is_dir():
        raise ModelError(f"There is no model folder at {folder}. Give the folder that train or save wrote.")
    if not (folder / MANIFEST).is_file():
        if any((folder / name).exists() for name in (FEATURES, WEIGHTS)):
            raise _incomplete(folder, MANIFEST)
        unfinished = " Its training is unfinished: go on with --resume." * (folder / "checkpoints").is_dir()
        raise ModelError(f"{folder} is not a Colonnade model: it has no {MANIFEST}.{unfinished}")
    return folder


def read_manifest(folder: Path) -> Any:
    """Return the value of a model's manifest, unchecked."""
    return json.loads((folder / MANIFEST).read_bytes())


def is_forecaster(path: str | os.PathLike[str]) -> bool:
    """Return whether this is the folder of a forecaster or of its run. Opening it reports any damage."""
    try:
        return read_manifest(locate(path)).get("kind") == FORECASTER
    except (ModelError, OSError, ValueError, AttributeError, RecursionError):
        return False


def read_contents(folder: Path) -> Contents:
    """Read a model's JSON files, once every file is known to be as it was saved."""
    try:
        manifest = read_manifest(folder)
        if (version := manifest["format_version"]) > FORMAT_VERSION:
            raise ModelError(
                f"The model in {folder} is newer than this Colonnade: it has format version {version}, and "
                f"Colonnade {__version__} reads up to {FORMAT_VERSION}. Upgrade Colonnade."
            )
        names = [name for at, name in enumerate(FILES) if at < 3 or name in manifest["sha256"]]
        checksums = {name: manifest["sha256"][name] for name in names}
        manifest["plugins"] = [
            {key: each[key] for key in ("kind", "name", "module")} for each in manifest["plugins"]
        ]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise damaged(folder, f"{MANIFEST} can't be read") from None
    for name, expected in checksums.items():
        if not (folder / name).is_file():
            raise _incomplete(folder, name)
        if checksum(folder / name) != expected:
            raise damaged(folder, f"{name} has changed since it was saved")
    try:
        documents = {
            name: json.loads((folder / name).read_bytes()) for name in names if name.endswith(".json")
        }
    except (ValueError, RecursionError) as error:
        raise damaged(folder, error) from None
    return Contents(folder, manifest, documents)


def _incomplete(folder: Path, name: str) -> ModelError:
    return ModelError(f"The model in {folder} is incomplete: {name} is missing. Copy the whole folder.")
