"""The saved model folder: JSON and safetensors, with no code and no training rows."""

import hashlib
import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from colonnade.config.resolve import Config, resolve
from colonnade.data.atomic import atomic_folder
from colonnade.data.temporary import temporary_folder
from colonnade.engine.checkpoint import save_tensors
from colonnade.engine.runtime import Runtime
from colonnade.errors import ComponentError, ConfigError, ModelError, quote
from colonnade.features.base import FORMAT_VERSION
from colonnade.features.layout import Layout
from colonnade.model.model_type import ModelType
from colonnade.model.step import output_schema
from colonnade.registry import find, lookup
from colonnade.version import __version__

MANIFEST, CONFIG, FEATURES, WEIGHTS = "manifest.json", "config.json", "features.json", "weights.safetensors"
FILES = (CONFIG, FEATURES, WEIGHTS)


@dataclass
class Trained:
    """A network, which holds its config and features, and what identifies the run that made it."""

    network: ModelType
    run: dict[str, str] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets what a saved folder holds, and so gives the same answers."""
        return from_files, (to_files(self), "the model that was sent")


def build_network(config: Config, layout: Layout) -> ModelType:
    component = lookup("model_type", config.model_type)
    if not issubclass(component.cls, ModelType):
        raise ComponentError(f"The {component} must be a subclass of colonnade.ModelType.")
    return component.build(config.model_options, config=config, layout=layout).eval()


def check_replaceable(folder: Path) -> None:
    """Saving replaces the folder whole, so it may hold nothing but a model."""
    others = (
        [path.name for path in folder.iterdir() if path.name not in (MANIFEST, *FILES, ".DS_Store")]
        if folder.is_dir()
        else []
    )
    if others or (folder.is_dir() and not (folder / WEIGHTS).exists() and (folder / CONFIG).exists()):
        raise ModelError(
            f"{folder} holds files that are not a model's, such as {quote(min(others, default=CONFIG))}, and "
            "saving would remove them. Choose a new or empty folder."
        )


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write(path: Path, value: Any, indent: int | None = 1) -> None:
    path.write_text(json.dumps(value, indent=indent, allow_nan=False) + "\n", encoding="ascii", newline="\n")


def save(trained: Trained, path: str | os.PathLike[str]) -> None:
    folder, network = Path(path).expanduser(), trained.network
    check_replaceable(folder)
    with atomic_folder(folder) as temporary:
        _write(temporary / CONFIG, network.config.to_dict())
        try:
            _write(temporary / FEATURES, network.layout.state(), indent=None)
        except (TypeError, ValueError) as error:
            raise ComponentError(
                f"A feature type's state() must be plain, finite JSON values: {error}."
            ) from None
        save_tensors(network.state_dict(), temporary / WEIGHTS)
        shutil.copymode(temporary / CONFIG, temporary / WEIGHTS)  # safetensors makes its files private.
        _write(
            temporary / MANIFEST, _manifest(trained, {name: _checksum(temporary / name) for name in FILES})
        )


def _manifest(trained: Trained, checksums: dict[str, str]) -> dict[str, Any]:
    config, layout = trained.network.config, trained.network.layout
    plugins = {
        (each.kind, each.name): each.cls.__module__ for each in config.components() if not each.built_in
    }
    return {
        "format": "colonnade",
        "format_version": FORMAT_VERSION,
        "colonnade_version": __version__,
        "sha256": checksums,
        "inputs": [each.model_dump(include={"name", "column", "type"}) for each in config.input_features],
        "outputs": [each.model_dump(include={"name", "column", "type"}) for each in config.output_features],
        "output_columns": {each.name: str(each.type) for each in output_schema(layout, logits=False)},
        "plugins": [
            {"kind": kind, "name": name, "module": module} for (kind, name), module in plugins.items()
        ],
        "run": trained.run,
    }


def locate(path: str | os.PathLike[str]) -> Path:
    """The model's folder, given that or the output folder of its run."""
    folder = Path(path).expanduser()
    if not (folder / MANIFEST).exists() and (folder / "model" / MANIFEST).exists():
        return folder / "model"
    if not folder.is_dir():
        raise ModelError(f"There is no model folder at {folder}. Give the folder that train or save wrote.")
    if not (folder / MANIFEST).is_file():
        if any((folder / name).exists() for name in (FEATURES, WEIGHTS)):
            raise ModelError(
                f"The model in {folder} is incomplete: {MANIFEST} is missing. Copy the whole folder."
            )
        unfinished = (
            " Its training is unfinished: go on with --resume." if (folder / "checkpoints").is_dir() else ""
        )
        raise ModelError(f"{folder} is not a Colonnade model: it has no {MANIFEST}.{unfinished}")
    return folder


def _damaged(folder: Path, reason: object) -> ModelError:
    return ModelError(
        f"The model in {folder} is damaged: {reason}. Restore it from a copy, or train it again."
    )


def _read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version = manifest["format_version"]
        if version > FORMAT_VERSION:
            raise ModelError(
                f"The model in {folder} is newer than this Colonnade: it has format version {version}, and "
                f"Colonnade {__version__} reads up to {FORMAT_VERSION}. Upgrade Colonnade."
            )
        checksums = {name: manifest["sha256"][name] for name in FILES}
        missing = [each for each in manifest["plugins"] if not find(each["kind"], each["name"])]
        needs = [
            f"the {each['kind'].replace('_', ' ')} {quote(each['name'])} from {quote(each['module'])}"
            for each in missing
        ]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise _damaged(folder, f"{MANIFEST} can't be read") from None
    for name, checksum in checksums.items():
        if not (folder / name).is_file():
            raise ModelError(
                f"The model in {folder} is incomplete: {name} is missing. Copy the whole folder."
            )
        if _checksum(folder / name) != checksum:
            raise _damaged(folder, f"{name} has changed since it was saved")
    if needs:  # The manifest only names the modules. Importing one is the user's choice, since it runs code.
        raise ModelError(
            f"The model in {folder} needs plugins that are not loaded: {', '.join(needs)}. "
            "Import them first, or give --plugin MODULE_OR_FILE."
        )
    return manifest


def untrained(config: Config) -> Trained:
    """The model of a config that has nothing to learn from a table."""
    own = getattr(lookup("model_type", config.model_type).cls, "_sections", None)
    if reason := own.needs_table(config) if own else "Call train first, or open a saved one with Model.load.":
        raise ModelError(f"This model isn't trained. {reason}")
    layout = Layout(config)
    for feature in layout.features:
        feature.fit(feature.statistics(), from_text=True)
    with Runtime(torch.device("cpu")).session():
        return Trained(build_network(config, layout))


def load(path: str | os.PathLike[str]) -> Trained:
    """`path` may also be the config file of a model that needs no training."""
    if Path(path).suffix.lower() in (".yaml", ".yml") and Path(path).expanduser().is_file():
        return untrained(resolve(path))
    folder = locate(path)
    try:
        manifest = _read_manifest(folder)
        config = resolve(dict(json.loads((folder / CONFIG).read_bytes())))
        layout = Layout(config)
        layout.load_state(json.loads((folder / FEATURES).read_bytes()))
        with Runtime(torch.device("cpu")).session():
            network = build_network(config, layout)
        network.load_state_dict(load_file(folder / WEIGHTS))
    except OSError as error:
        raise ModelError(f"The model in {folder} can't be read: {error}.") from error
    except (ConfigError, SafetensorError, RuntimeError, ValueError, KeyError, TypeError) as error:
        if any(json.loads((folder / MANIFEST).read_bytes())["plugins"]):
            raise ModelError(
                f"The model in {folder} doesn't fit its plugins as they are now: {error}"
            ) from error
        raise _damaged(folder, error) from error
    return Trained(network, manifest.get("run", {}))


def to_files(trained: Trained) -> dict[str, bytes]:
    """The contents of the model's folder, by name."""
    with temporary_folder() as folder:
        save(trained, Path(folder, "model"))
        return {name: Path(folder, "model", name).read_bytes() for name in (MANIFEST, *FILES)}


def from_files(files: dict[str, bytes], origin: str) -> Trained:
    """`origin` stands for the folder in an error."""
    with temporary_folder() as folder:
        for name in files.keys() & {MANIFEST, *FILES}:
            Path(folder, name).write_bytes(files[name])
        try:
            return load(folder)
        except ModelError as error:
            raise ModelError(str(error).replace(str(folder), origin)) from error
