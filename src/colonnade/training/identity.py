"""What a resumed run must share with the run that was stopped."""

import base64
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from colonnade.config.config import Config
from colonnade.engine.checkpoint import Checkpoints
from colonnade.features.base import FORMAT_VERSION, HELD_OUT
from colonnade.features.layout import Layout
from colonnade.learners.shared_cache import SharedCache
from colonnade.registry import lookup
from colonnade.storage.load import load
from colonnade.storage.run_folder import RunFolder
from colonnade.tables.hashing import digest

STATISTICS = "set of statistics"  # In a checkpoint's identity. A saved model has them in its features.
FREE_TO_CHANGE = (".trainer.time_limit", ".trainer.steps_per_checkpoint", ".trainer.checkpoints_per_epoch")
FORMAT = "format version"  # The identity of a run of format 1 has no such part.


def identify(config: Config, layout: Layout, caches: Sequence[SharedCache], seed: int) -> dict[str, str]:
    """Return a digest of each thing that decides a run's result, by the name that an error gives it."""
    return {
        FORMAT: str(layout.outputs[0].format_version),
        "seed": str(seed),
        "set of data": digest([*(cache.digest() for cache in caches), _vocabularies(layout)]),
        **{f"config: {path}": digest(value) for path, value in _settings(config).items()},
        STATISTICS: base64.b64encode(np.array(_floats(layout), "<f8").tobytes()).decode(),
    }


class EarlierRun(NamedTuple):
    """What it takes to fit the features as the run that is resumed did. By default there is no such run."""

    format_version: int = FORMAT_VERSION
    statistics: Sequence[float] = ()


def earlier_run(folder: RunFolder) -> EarlierRun:
    """Describe the run in the folder, whether it was stopped or has finished."""
    if folder.finished:
        model = load(folder.model)
        identity, statistics = model.run, _floats(model.layout)
    elif state := Checkpoints(folder.path).load():
        identity = state["identity"]
        statistics = np.frombuffer(base64.b64decode(identity.get(STATISTICS, "")), "<f8").tolist()
    else:
        return EarlierRun()
    # The rules of a later format are unknown here, so its run is refused for having another identity.
    return EarlierRun(min(int(identity.get(FORMAT, 1)), FORMAT_VERSION), statistics)


def round_to(layout: Layout, earlier: Sequence[float]) -> None:
    """Take the stopped run's statistics where ours are nearly those.

    Another number of workers adds in another order, and so ends a few bits apart. Other data still shows in
    the encoded rows.
    """
    if len(earlier) != len(_floats(layout)):
        return
    values = iter(earlier)

    def nearest(own: float) -> float:
        return old if math.isclose(own, old := next(values), rel_tol=1e-6, abs_tol=1e-9) else own

    for feature in layout.features:
        if (state := _with_floats(own := feature.state(), nearest)) != own:
            feature.load_state(state)


def _floats(layout: Layout) -> list[float]:
    found: list[float] = []
    _with_floats([feature.state() for feature in layout.features], found.append)
    return found


def _with_floats(value: Any, change: Callable[[float], Any]) -> Any:
    if isinstance(value, dict):
        return {key: item if key == HELD_OUT else _with_floats(item, change) for key, item in value.items()}
    if isinstance(value, list) and value and not isinstance(value[0], str | int):  # A vocabulary is long.
        return [_with_floats(item, change) for item in value]
    return change(value) if isinstance(value, float) else value


def _vocabularies(layout: Layout) -> list[Any]:
    """What the encoded rows don't tell apart: other labels, or other units."""
    states = (feature.state() for feature in layout.features)
    return [[state.get(key) for key in ("keys", "tokens", "scale")] for state in states]


def _settings(config: Config) -> dict[str, Any]:
    """The config by key, so that a key which a later version adds doesn't stop a run from resuming."""
    found: dict[str, Any] = {}

    def walk(path: str, value: Any) -> None:
        if isinstance(value, dict) and value and not path.endswith("class_weights"):
            for key, item in value.items():
                walk(f"{path}.{key}", item)
        elif isinstance(value, list) and path.endswith(("_features", ".metrics")):
            for item in value:
                walk(path, item)
        elif path not in FREE_TO_CHANGE:
            found.setdefault(path[1:], []).append(value)

    whole = config.to_dict()
    # A path's digest covers all the inputs that have it. In format 1, only other types had this one.
    for feature in (each for each in whole["input_features"] if each["type"] in ("set", "bag")):
        encoder = feature["encoder"]
        if (
            encoder.get("embeddings_trainable")
            and lookup("encoder", encoder["type"], feature["type"]).built_in
        ):
            del encoder["embeddings_trainable"]
    walk("", whole)
    return found
