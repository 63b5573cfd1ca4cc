"""Opening a saved model. No code from its folder is run."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.numpy import load_file

from colonnade.config.config import Config
from colonnade.config.load import resolve
from colonnade.config.protocols import own_sections
from colonnade.errors import ConfigError, ModelError, quote, require_torch
from colonnade.features.layout import Layout
from colonnade.predict.blend import Blend
from colonnade.predict.fitted import FittedModel, restore
from colonnade.predict.graph import Graph
from colonnade.registry import find
from colonnade.storage.folder import (
    BLEND,
    CONFIG,
    FEATURES,
    FILES,
    GRAPH,
    LEARNERS,
    MANIFEST,
    PROFILE,
    REQUESTED,
    WEIGHTS,
    Contents,
    damaged,
    is_forecaster,
    locate,
    read_contents,
    read_manifest,
)
from colonnade.storage.migrate import migrate
from colonnade.system.temporary import temporary_folder

ONLY_FORECASTS = (
    "forecasts whole series, and has no answer for a single row. Use forecast, evaluate or serve."
)


def load(path: str | os.PathLike[str]) -> FittedModel:
    """Open the model in a folder or in its run's folder, or that of a config file which needs no training."""
    if Path(path).suffix.lower() in (".yaml", ".yml") and Path(path).expanduser().is_file():
        return untrained(resolve(path))
    folder, has_plugins = locate(path), False
    if is_forecaster(folder):
        raise ModelError(f"The model in {folder} {ONLY_FORECASTS}")
    try:
        contents = read_contents(folder)
        has_plugins = bool(contents.manifest["plugins"])
        migrate(contents)
        model = _model_of(contents)
        # The files were opened by name after their check, and a save in between would have mixed two models.
        if read_manifest(folder)["sha256"] != contents.manifest["sha256"]:
            raise ModelError(f"The model in {folder} was replaced while it was loading. Load it again.")
        return model
    except OSError as error:
        raise ModelError(f"The model in {folder} can't be read: {error}.") from error
    except (ConfigError, SafetensorError, RuntimeError, ValueError, LookupError, TypeError) as error:
        if has_plugins:
            raise ModelError(
                f"The model in {folder} doesn't fit its plugins as they are now: {error}"
            ) from error
        raise damaged(folder, error) from error


def _model_of(contents: Contents) -> FittedModel:
    folder, manifest, documents = contents.folder, contents.manifest, contents.documents
    blend = Blend.of_saved(documents[BLEND], load_file(folder / LEARNERS)) if BLEND in documents else None
    needs_torch = not contents.has_graph and (blend is None or blend.uses_network)
    if needs_torch:
        require_torch(_why_torch(contents))
    _check_plugins(contents)
    # Resolving checks the config against the torch components as they are now, which a graph has no need of.
    config = resolve(dict(documents[CONFIG])) if needs_torch else Config.of_dict(documents[CONFIG])
    layout = Layout.of(config)
    layout.load_state(documents[FEATURES])
    about = (
        config,
        layout,
        documents[REQUESTED],
        documents[PROFILE],
        manifest["plugins"],
        manifest.get("run", {}),
        blend,
    )
    if needs_torch:
        return FittedModel(*about, _learned=restore(config, layout, folder / WEIGHTS, _why_torch(contents)))
    # Both are read now, since the folder may be replaced or gone by the time that they are used.
    graph = Graph((folder / GRAPH).read_bytes(), str(folder / GRAPH)) if contents.has_graph else None
    return FittedModel(*about, _graph=graph, _weights=(folder / WEIGHTS).read_bytes(), _graph_is_tried=True)


def _why_torch(contents: Contents) -> str:
    if contents.manifest["format_version"] == 1:
        return (
            f"The model in {contents.folder} is from Colonnade 0.1. Load and save it once where torch is "
            "installed, and a default model then opens anywhere. Until then it"
        )
    return f"The model in {contents.folder} has parts that only torch can run, so it"


def _check_plugins(contents: Contents) -> None:
    """The manifest only names the modules. Importing one is the user's choice, since that runs code."""
    needs = [
        f"the {each['kind'].replace('_', ' ')} {quote(each['name'])} from {quote(each['module'])}"
        for each in contents.manifest["plugins"]
        if not find(each["kind"], each["name"])
    ]
    if needs:
        raise ModelError(
            f"The model in {contents.folder} needs plugins that are not loaded: {', '.join(needs)}. "
            "Import them first, or give --plugin MODULE_OR_FILE."
        )


def untrained(config: Config) -> FittedModel:
    """Return the model of a config that has nothing to learn from a table, such as a prompted LLM's."""
    own = own_sections(config.model_type)
    if reason := own.needs_table(config) if own else "Call train first, or open a saved one with Model.load.":
        raise ModelError(f"This model isn't trained. {reason}")
    layout = Layout.of(config)
    for feature in layout.features:
        feature.fit(feature.statistics(), from_text=True)
    learned = restore(config, layout, None, "A language model")
    return FittedModel(config, layout, config.to_dict(), plugins=config.plugins(), _learned=learned)


def from_files(files: dict[str, bytes], origin: str, read: Callable[[Path], Any] = load) -> Any:
    """Open a model from the contents of its files, by name. Errors call their folder `origin`."""
    with temporary_folder() as folder:
        for name in files.keys() & {MANIFEST, *FILES}:
            Path(folder, name).write_bytes(files[name])
        try:
            return read(Path(folder))
        except ModelError as error:
            raise ModelError(str(error).replace(str(folder), origin)) from error
