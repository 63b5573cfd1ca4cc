"""A forecaster's folder. It has the files that every model has, and no pickle."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from colonnade.errors import ConfigError
from colonnade.forecasting.forecaster import Forecaster
from colonnade.forecasting.history import Form
from colonnade.forecasting.intervals import Intervals
from colonnade.forecasting.task import ForecastTask
from colonnade.predict.fitted import FittedModel
from colonnade.predict.graph import Graph
from colonnade.storage.folder import (
    CONFIG,
    FEATURES,
    FORECASTER,
    HEADING,
    MANIFEST,
    WEIGHTS,
    checksum,
    damaged,
    is_forecaster,
    locate,
    read_contents,
)
from colonnade.storage.load import load
from colonnade.storage.save import check_replaceable, save, write_document
from colonnade.system.atomic import atomic_folder
from colonnade.tables.clock import Clock

PLAIN = ("seasons", "never_negative", "trained_until", "weights")


def save_forecaster(model: Forecaster, path: str | os.PathLike[str]) -> None:
    """Write a forecaster to a folder, whole or not at all. It replaces a model that is there."""
    folder = Path(path).expanduser()
    check_replaceable(folder)
    with atomic_folder(folder) as temporary:
        write_document(temporary / CONFIG, asdict(model.task))
        state = {key: getattr(model, key) for key in PLAIN} | {"form": asdict(model.form)}
        write_document(
            temporary / FEATURES, state | {"intervals": model.intervals and asdict(model.intervals)}, None
        )
        graphs = {name: np.frombuffer(own.content, np.uint8) for name, own in model.graphs.items()}
        (temporary / WEIGHTS).write_bytes(safetensors.numpy.save(graphs))
        checksums = {name: checksum(temporary / name) for name in (CONFIG, FEATURES, WEIGHTS)}
        write_document(
            temporary / MANIFEST, HEADING | {"kind": FORECASTER, "sha256": checksums, "plugins": []}
        )


def load_forecaster(path: str | os.PathLike[str]) -> Forecaster:
    """Open the forecaster in a folder, or in its run's folder."""
    contents = read_contents(folder := locate(path))
    state: Any = contents.documents[FEATURES]
    try:
        form = Form(**state["form"] | {"clock": Clock(**state["form"]["clock"])})
        graphs = {
            name: Graph(own.tobytes()) for name, own in safetensors.numpy.load_file(folder / WEIGHTS).items()
        }
        intervals = state["intervals"] and Intervals(**state["intervals"])
        task = ForecastTask(**contents.documents[CONFIG])
        return Forecaster(
            task, form, graphs=graphs, intervals=intervals, **{key: state[key] for key in PLAIN}
        )
    except (ConfigError, SafetensorError, LookupError, TypeError) as error:
        raise damaged(folder, error) from error


def open_model(path: str | os.PathLike[str]) -> FittedModel | Forecaster:
    """Open a saved model of either kind."""
    return load_forecaster(path) if is_forecaster(path) else load(path)


def save_model(model: FittedModel | Forecaster, path: str | os.PathLike[str]) -> None:
    """Save a model of either kind."""
    if isinstance(model, Forecaster):
        save_forecaster(model, path)
    else:
        save(model, path)
