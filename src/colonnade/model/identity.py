"""What a resumed run must share with the run that was stopped."""

import base64
import hashlib
import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from colonnade.config.resolve import Config
from colonnade.engine.checkpoint import Checkpoints
from colonnade.features.base import HELD_OUT
from colonnade.features.layout import Layout
from colonnade.model import saved
from colonnade.model.run_folder import RunFolder
from colonnade.model.shared_cache import SharedCache

STATISTICS = "set of statistics"  # In a checkpoint's identity. A saved model has them in its features.


def identify(config: Config, layout: Layout, caches: Sequence[SharedCache], seed: int) -> dict[str, str]:
    """By the name that an error gives each part."""
    return {
        "seed": str(seed),
        "set of data": _digest([*(cache.digest() for cache in caches), _vocabularies(layout)]),
        **{f"config: {path}": _digest(value) for path, value in _settings(config).items()},
        STATISTICS: base64.b64encode(np.array(_floats(layout), "<f8").tobytes()).decode(),
    }


def earlier_statistics(folder: RunFolder) -> list[float]:
    if folder.finished:
        return _floats(saved.load(folder.model).network.layout)
    state = Checkpoints(folder.path).load()
    text = state["identity"].get(STATISTICS, "") if state else ""
    return np.frombuffer(base64.b64decode(text), "<f8").tolist()


def round_to(layout: Layout, earlier: list[float]) -> None:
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


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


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
        elif path not in (".trainer.time_limit", ".trainer.steps_per_checkpoint"):
            found.setdefault(path[1:], []).append(value)

    walk("", config.to_dict())
    return found
