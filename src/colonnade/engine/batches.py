"""Looking into a user's batch, whatever containers it is made of."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch


def _parts(value: Any) -> Iterable[Any] | None:
    """Return what a container holds, or None for any other value."""
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, Mapping):
        return value.values()
    return _fields(value).values() if dataclasses.is_dataclass(value) else None


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def leaves(batch: Any) -> Iterator[Any]:
    """Yield the values inside nested containers. An object that has `num_rows` is yielded whole."""
    parts = None if hasattr(batch, "num_rows") else _parts(batch)
    if parts is None:
        yield batch
    for part in parts or ():
        yield from leaves(part)


def count_rows(batch: Any) -> int | None:
    """Return the number of rows in a batch, or None if that can't be told.

    That is the batch's `num_rows`, or the length of the first tensor, array or list of strings in it.
    """
    if hasattr(batch, "num_rows"):
        return int(batch.num_rows)
    if hasattr(batch, "shape"):
        return int(batch.shape[0]) if len(batch.shape) else None
    for part in _parts(batch) or ():
        if (rows := count_rows(part)) is not None:
            return rows
    if isinstance(batch, tuple | list) and all(isinstance(item, str | int | float) for item in batch):
        return len(batch) or None
    return None


def moved(value: Any, device: torch.device) -> Any:
    """Return the value with all its tensors on the device, however deep in containers they are."""
    if hasattr(value, "to"):
        return value.to(device)
    if isinstance(value, Mapping):
        return {key: moved(item, device) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [moved(item, device) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if dataclasses.is_dataclass(value):
        value = copy.copy(value)
        for name, item in _fields(value).items():
            object.__setattr__(value, name, moved(item, device))  # The class may be frozen.
    return value
