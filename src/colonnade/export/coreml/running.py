"""Runs a saved package: with Core ML where the system has it, and else by replaying its program."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from colonnade.errors import DataError, quote
from colonnade.export.coreml.arrays import Array
from colonnade.export.coreml.library import coremltools
from colonnade.export.coreml.package import metadata, read_spec
from colonnade.export.coreml.replay import Replay
from colonnade.export.subject import label_name

CORE_ML = "Core ML"
REPLAY = "a replay of the package's program (not Apple's runtime)"

Run = Callable[[Mapping[str, Array]], dict[str, Array]]


def runner(path: str | os.PathLike[str]) -> tuple[str, Run]:
    """Open a Core ML package, to run it with Core ML on a Mac and with a replay in numpy elsewhere.

    Args:
        path: An `.mlpackage` folder that `export` wrote.

    Returns:
        The name of what runs it, and a function from input arrays to output arrays. Both dicts of arrays use
        the model's own names, not Core ML's. A batch above the package's limit is run in parts. For one
        row, a classifier also gives its label, as `<output>_predictions`.
    """
    about = metadata(path)
    name, call = _core_ml(path) or (REPLAY, Replay(Path(path)))

    def run(arrays: Mapping[str, Array]) -> dict[str, Array]:
        given = {port["coreml_name"]: _input(port, arrays, about["max_length"]) for port in about["inputs"]}
        rows, limit = {len(each) for each in given.values()}, about["max_batch_size"]
        if len(rows) > 1:
            raise DataError(f"The package's inputs must have as many rows each, but have {sorted(rows)}.")
        count = rows.pop()
        parts = [
            call({own: each[start : start + limit] for own, each in given.items()})
            for start in range(0, count, limit)
        ]
        found = {
            port["name"]: np.concatenate([part[port["coreml_name"]] for part in parts]).astype(port["dtype"])
            for port in about["outputs"]
        }
        if count == 1 and (own := about.get("classifier")):
            entry = next(each for each in about["outputs"] if each["name"] == own["output"])
            label = entry["classes"][own["labels"].index(parts[0][own["label"]])]
            found[label_name(entry)] = np.array([label], object)
        return found

    return name, run


def _core_ml(path: str | os.PathLike[str]) -> tuple[str, Run] | None:
    """Load the package in Core ML. Return None on other systems, and on a Mac older than its target."""
    if sys.platform != "darwin":
        return None
    with coremltools() as library:  # type: ignore[unreachable,unused-ignore]
        bridge, version = library.models.model._MLModelProxy, read_spec(path).specificationVersion
        if not bridge or version > bridge.maximum_supported_specification_version():
            return None
        # The GPU and the Neural Engine may round otherwise, and the check is about the file.
        model = library.models.MLModel(str(path), compute_units=library.ComputeUnit.CPU_ONLY)
    return CORE_ML, lambda arrays: model.predict(dict(arrays))


def _input(port: Mapping[str, Any], arrays: Mapping[str, Array], longest: int) -> Array:
    name, shape = port["name"], port["shape"]
    if name not in arrays:
        raise DataError(f"The package needs the input {quote(name)}, but was given {quote(list(arrays))}.")
    array = np.asarray(arrays[name])
    if not np.can_cast(array.dtype, port["dtype"], "same_kind"):
        raise DataError(
            f"The package's input {quote(name)} is {port['dtype']}, not {array.dtype}. Encode the column "
            "first, as the package's metadata says."
        )
    sizes = zip(array.shape[1:], shape[1:], strict=False)
    fits = all(size <= longest if own is None else size == own for size, own in sizes)
    if array.ndim != len(shape) or not fits or not array.size:
        raise DataError(
            f"The package's input {quote(name)} has the shape {shape}, not {list(array.shape)}. The first "
            f"None is 1 or more, and any other is from 1 to {longest}."
        )
    return np.ascontiguousarray(array, port["dtype"])
