"""A tiny model on each device of this machine, compared with the CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from colonnade.config.load import resolve
from colonnade.config.search.variants import silenced
from colonnade.features.synthesize import synthesize
from colonnade.model import Model
from colonnade.system.temporary import temporary_folder

ROWS = 300
FEATURES = {
    "input_features": [{"name": name, "type": name} for name in ("number", "category", "date", "set")],
    "output_features": [{"name": "y", "type": "binary"}],
}
NETWORK = FEATURES | {"combiner": {"num_members": 2, "output_size": 32}, "trainer": {"epochs": 8}}
TREES = FEATURES | {"learners": [{"type": "trees", "max_rounds": 30}]}
MOST_DIFFERENCE = 1e-4  # Of a probability, between two devices that have the same weights.
LEAST_AUC = 0.8  # The made-up rows follow a rule, which a sound run learns.


def check_devices() -> dict[str, dict[str, Any]]:
    """Train a network on each device, and trees. Return whether each check `passed`, and its `result`."""
    table = pa.Table.from_batches(list(synthesize(resolve(NETWORK), ROWS)))
    devices = {"cpu": "cpu"} | ({"mps": "mps"} if torch.backends.mps.is_available() else {})
    for index in range(torch.cuda.device_count()):
        devices[f"cuda:{index} ({torch.cuda.get_device_name(index)})"] = f"cuda:{index}"
    checks = {f"network on {name}": partial(_check, NETWORK, own, table) for name, own in devices.items()}
    checks["trees on cpu"] = partial(_check, TREES, "cpu", table)
    with silenced():  # The notices are about the made-up rows.
        return {name: _outcome(check) for name, check in checks.items()}


def _outcome(check: Callable[[], tuple[bool, str]]) -> dict[str, Any]:
    try:
        passed, result = check()
    except Exception as error:  # Whatever a driver or a library raises is the finding.
        passed, result = False, f"{type(error).__name__}: {error}"
    return {"passed": passed, "result": result}


def _check(config: dict[str, Any], device: str, table: pa.Table) -> tuple[bool, str]:
    model = Model(config, device=device, workers=1, threads=1, progress=False)
    model.train(table)
    auc = model.evaluate(table)["y"]["roc_auc"]
    with temporary_folder() as folder:
        model.save(folder / "model")
        saved = Model.load(folder / "model", device="cpu", workers=1, threads=1, progress=False)
        own, expected = (each.predict(table)["y_probability"].to_numpy() for each in (model, saved))
    difference = float(np.abs(own - expected).max())
    result = f"AUC {auc:.3f}. Its saved copy, on the CPU, differs from it by {difference:.1g}."
    return auc >= LEAST_AUC and difference <= MOST_DIFFERENCE, result
