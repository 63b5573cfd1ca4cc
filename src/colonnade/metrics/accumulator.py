"""A running summary that can be merged with others and saved as JSON."""

import base64
import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from typing import Any, Self

import numpy as np

from colonnade.errors import ComponentError

_CONTAINERS = {"list": list, "tuple": tuple, "set": set}


class Accumulator(ABC):
    """A summary of data that is built a batch at a time, and can be merged and saved.

    Metrics and the statistics of columns are accumulators. A subclass writes `update`, `merge` and `result`.
    Workers merge their accumulators, and never their results, so the answer doesn't depend on how the rows
    were shared out.
    """

    @abstractmethod
    def update(self, *args: Any, **kwargs: Any) -> None:
        """Add a batch to the summary.

        Args:
            *args: The batch, in the form that the subclass defines. A column's statistics get its cells, and
                a metric gets predictions and targets.
            **kwargs: Any further arguments that the subclass defines.
        """

    @abstractmethod
    def merge(self, other: Self) -> None:
        """Add everything that another accumulator has seen to this one.

        Args:
            other: An accumulator of the same class, built with the same arguments.
        """

    @abstractmethod
    def result(self) -> Any:
        """Compute the summary.

        Returns:
            The summary of all batches so far, in the form that the subclass defines.
        """

    def state(self) -> dict[str, Any]:
        """Copy the attributes that hold data, for `load_state`.

        Those are numbers, text, numpy arrays, accumulators, and lists, tuples, sets and dicts of them. Any
        other attribute is taken for a setting, which the constructor makes again.

        Returns:
            The attributes by name, as strict JSON values.
        """
        state = {}
        for name, value in vars(self).items():
            try:
                state[name] = _encode(value)
            except _NotDataError:
                continue
        return state

    def load_state(self, state: dict[str, Any]) -> None:
        """Replace this accumulator's data with another's.

        Args:
            state: What `state` returned for an accumulator that was built with the same arguments.
        """
        for name, value in state.items():
            setattr(self, name, _decode(value, getattr(self, name, None)))


class _NotDataError(Exception):
    pass


def _encode(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        data = base64.b64encode(value.tobytes()).decode()
        return {"array": data, "dtype": value.dtype.str, "shape": list(value.shape)}
    if isinstance(value, Accumulator):
        return {"accumulator": value.state()}
    if isinstance(value, dict):
        return {"dict": [[_encode(key), _encode(item)] for key, item in value.items()]}
    for name, container in _CONTAINERS.items():
        if isinstance(value, container):
            return {name: [_encode(item) for item in value]}
    raise _NotDataError


def _decode(saved: Any, current: Any) -> Any:
    """Undo `_encode`. A state names no classes, so they come from the attribute's `current` value."""
    if not isinstance(saved, dict):
        return saved
    if "float" in saved:
        return float(saved["float"])
    if "array" in saved:
        return np.frombuffer(base64.b64decode(saved["array"]), saved["dtype"]).reshape(saved["shape"]).copy()
    if "accumulator" in saved:
        if not isinstance(current, Accumulator):
            raise ComponentError(
                "An accumulator's state holds another accumulator that its constructor doesn't make. "
                "Make it there, or write state() and load_state()."
            )
        current.load_state(saved["accumulator"])
        return current
    if "dict" in saved:
        old = current if isinstance(current, dict) else {}
        new: dict[Any, Any] = old.copy() if isinstance(old, Counter | defaultdict) else {}
        new.clear()
        for saved_key, item in saved["dict"]:
            key = _decode(saved_key, None)
            new[key] = _decode(item, old[key] if isinstance(old, defaultdict) else old.get(key))
        return new
    [(name, items)] = saved.items()
    olds = iter(current if isinstance(current, list | tuple) else ())
    return _CONTAINERS[name](_decode(item, next(olds, None)) for item in items)
