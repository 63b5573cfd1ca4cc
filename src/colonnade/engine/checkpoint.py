"""A run's state in one safetensors file, and when to write it."""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from colonnade.errors import DataError, TrainingError
from colonnade.system.atomic import atomic_file

FORMAT_VERSION = 1
COST_SHARE = 0.02  # The share of the training time that checkpoints may take.
SHORTEST_GAP, LONGEST_GAP = 0.5, 180.0  # Seconds.


def save_tensors(
    tensors: Mapping[str, torch.Tensor], path: Path, metadata: dict[str, str] | None = None
) -> None:
    """Write a safetensors file. Tensors that share memory, such as tied weights, are each stored whole."""
    own: dict[str, torch.Tensor] = {}
    seen: set[int] = set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        own[name] = tensor.clone() if storage in seen else tensor
        seen.add(storage)
    try:
        save_file(own, path, metadata)
    except SafetensorError as error:
        raise DataError(f"{path} could not be written: {error}. Check the disk's free space.") from error


def _pack(value: Any, tensors: dict[str, torch.Tensor]) -> Any:
    """Turn a tree of containers into JSON values, and move its tensors to `tensors`."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, torch.Tensor) and value.is_sparse:  # Such as the momentum of a sparse table.
        return {"sparse": _pack((value._indices(), value._values(), list(value.shape)), tensors)}
    if isinstance(value, torch.Tensor | np.ndarray):
        name = str(len(tensors))
        tensors[name] = torch.as_tensor(value)
        return {"tensor" if isinstance(value, torch.Tensor) else "array": name}
    if isinstance(value, Mapping):
        return {"dict": [[_pack(key, tensors), _pack(item, tensors)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [_pack(item, tensors) for item in value]}
    raise TrainingError(
        f"A checkpoint can't hold a {type(value).__name__}. Keep only numbers, strings, tensors, lists and "
        "dicts in the state_dict of your task, optimizer, scheduler and callbacks."
    )


def _unpack(value: Any, tensor: Callable[[str], torch.Tensor]) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind in ("tensor", "array"):
        loaded = tensor(content).clone()  # Not a view of the file, which the next checkpoint replaces.
        return loaded if kind == "tensor" else loaded.numpy()
    if kind == "sparse":
        return torch.sparse_coo_tensor(*_unpack(content, tensor), check_invariants=True)
    if kind == "dict":
        return {_unpack(key, tensor): _unpack(item, tensor) for key, item in content}
    return (list if kind == "list" else tuple)(_unpack(item, tensor) for item in content)


def write_state(state: Mapping[str, Any], path: Path) -> None:
    """Write a tree of plain values and tensors to a safetensors file, whole or not at all."""
    tensors: dict[str, torch.Tensor] = {}
    metadata = {"format_version": str(FORMAT_VERSION), "state": json.dumps(_pack(state, tensors))}
    with atomic_file(path) as temporary:
        save_tensors(tensors, temporary, metadata)


def read_state(path: Path) -> dict[str, Any]:
    """Return what `write_state` wrote."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if int(metadata["format_version"]) > FORMAT_VERSION:
                raise TrainingError(f"{path} was written by a newer Colonnade. Upgrade to resume it.")
            # A tensor may be a view of the mapped file, which Windows wouldn't let the next one replace.
            return _unpack(json.loads(metadata["state"]), lambda name: file.get_tensor(name).clone())
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise TrainingError(f"The checkpoint {path} is damaged ({error}). Start the run anew.") from error


class Checkpoints:
    """Writes and reads the one checkpoint that the run in the folder `root` keeps.

    One is due after each `every_steps` steps. Without that, they are spaced by how long the last one took.
    """

    def __init__(self, root: Path, every_steps: int | None = None) -> None:
        self.path = root.expanduser() / "checkpoints" / "latest.safetensors"
        self.every_steps = every_steps
        self.next_time = time.monotonic() + SHORTEST_GAP

    def reset(self) -> None:
        """Mark the folder as a run that has no checkpoint yet."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.unlink(missing_ok=True)
            self._drop_leftovers()
        except OSError as error:
            raise DataError(
                f"{self.path.parent} can't be written: {error.strerror}. Use another folder."
            ) from error

    def _drop_leftovers(self) -> None:
        """Remove the checkpoints that a killed run left half written."""
        for pattern in (f".{self.path.name}.*.tmp", ".tmp??????"):  # Ours, and safetensors' own.
            for path in self.path.parent.glob(pattern):
                with suppress(OSError):
                    path.unlink()

    def due(self, step: int) -> bool:
        """Return whether to write a checkpoint after this optimizer step."""
        return step % self.every_steps == 0 if self.every_steps else time.monotonic() >= self.next_time

    def save(self, state: Mapping[str, Any]) -> None:
        """Replace the checkpoint, whole or not at all, and set the time of the next."""
        start = time.monotonic()
        write_state(state, self.path)
        now = time.monotonic()
        self.next_time = now + min(max((now - start) / COST_SHARE, SHORTEST_GAP), LONGEST_GAP)

    def load(self) -> dict[str, Any] | None:
        """Return the saved state, or None if the run ended before its first checkpoint."""
        if not self.path.parent.is_dir():
            raise TrainingError(
                f"There is no run to resume in {self.path.parent.parent}. Give the folder of the run that "
                "was stopped, or start anew without resume."
            )
        self._drop_leftovers()
        return read_state(self.path) if self.path.exists() else None
