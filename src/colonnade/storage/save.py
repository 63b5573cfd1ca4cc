"""Writing a model's folder, whole or not at all."""

import copyreg
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.numpy

from colonnade.errors import ComponentError, ModelError, quote
from colonnade.predict.decoder import Predictions
from colonnade.predict.fitted import FittedModel
from colonnade.storage.folder import (
    BLEND,
    CONFIG,
    FEATURES,
    FILES,
    GRAPH,
    HEADING,
    LEARNERS,
    MANIFEST,
    PROFILE,
    REQUESTED,
    WEIGHTS,
    checksum,
    read_manifest,
)
from colonnade.storage.load import from_files
from colonnade.system.atomic import atomic_folder
from colonnade.system.temporary import temporary_folder


def check_replaceable(folder: Path) -> None:
    """Refuse a folder that holds anything but a model, since saving replaces it whole."""
    found = [path.name for path in folder.iterdir()] if folder.is_dir() else []
    own = {MANIFEST, FEATURES, ".DS_Store"}
    if WEIGHTS in found:  # Without weights, a config.json is the user's own.
        try:
            own |= read_manifest(folder)["sha256"].keys() & set(FILES)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):  # A damaged model may be replaced.
            own |= set(FILES)
    others = set(found) - own
    if others:
        raise ModelError(
            f"{folder} holds files that are not a model's, such as {quote(min(others))}, and "
            "saving would remove them. Choose a new or empty folder."
        )


def save(model: FittedModel, path: str | os.PathLike[str]) -> None:
    """Write the model to a folder in the current format. It replaces a model that is there."""
    folder = Path(path).expanduser()
    check_replaceable(folder)
    with atomic_folder(folder) as temporary:
        write_document(temporary / CONFIG, model.config.to_dict())
        write_document(temporary / REQUESTED, model.requested)
        try:
            write_document(temporary / FEATURES, model.layout.state(), indent=None)
            write_document(temporary / PROFILE, model.profile, indent=None)
        except (TypeError, ValueError) as error:
            raise ComponentError(
                f"A feature type's state() must be plain, finite JSON values: {error}."
            ) from None
        model.write_weights(temporary / WEIGHTS)
        shutil.copymode(temporary / CONFIG, temporary / WEIGHTS)  # safetensors makes its files private.
        if graph := model.graph():
            (temporary / GRAPH).write_bytes(graph.content)
        if model.blend:
            document, arrays = model.blend.to_saved()
            write_document(temporary / BLEND, document)
            (temporary / LEARNERS).write_bytes(safetensors.numpy.save(arrays))
        checksums = {name: checksum(temporary / name) for name in FILES if (temporary / name).exists()}
        write_document(temporary / MANIFEST, _manifest(model, checksums))


def to_files(model: Any, write: Callable[[Any, Path], None] = save) -> dict[str, bytes]:
    """Return the contents of the model's files, by name."""
    with temporary_folder() as folder:
        write(model, Path(folder, "model"))
        return {path.name: path.read_bytes() for path in Path(folder, "model").iterdir()}


# Another process gets what a saved folder holds, and so gives the same answers.
copyreg.pickle(FittedModel, lambda model: (from_files, (to_files(model), "the model that was sent")))


def write_document(path: Path, value: Any, indent: int | None = 1) -> None:
    """Write one of a model's JSON files, with the same bytes on every system."""
    path.write_text(json.dumps(value, indent=indent, allow_nan=False) + "\n", encoding="ascii", newline="\n")


def _manifest(model: FittedModel, checksums: dict[str, str]) -> dict[str, Any]:
    config, shown = model.config, {"name", "column", "type"}
    return HEADING | {
        "sha256": checksums,
        "inputs": [each.model_dump(include=shown) for each in config.input_features],
        "outputs": [each.model_dump(include=shown) for each in config.output_features],
        "output_columns": {each.name: str(each.type) for each in Predictions(model.layout).schema},
        "plugins": model.plugins,
        "run": model.run,
    }
