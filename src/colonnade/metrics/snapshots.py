"""An accumulator's contents, for another process of the same run to merge."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from colonnade.metrics.accumulator import Accumulator

Snapshot = tuple[dict[str, Any], list[dict[str, Any]]]


def snapshot(accumulator: Accumulator) -> Snapshot:
    """Return an accumulator's contents, to be pickled and sent to another process.

    They are its `state`, and the attributes of users' accumulators that `state` passes over, such as tensors.
    """
    others = []
    for own in _users(accumulator):
        saved = own.state()
        others.append(
            {name: value for name, value in vars(own).items() if name not in saved and not _is_setting(value)}
        )
    return accumulator.state(), others


def merged(snapshots: Iterable[Snapshot], new: Callable[[], Any]) -> Any:
    """Return one accumulator that holds all the snapshots. `new` makes an empty one of their kind."""
    total = new()
    for state, others in snapshots:
        part = new()
        part.load_state(state)
        for own, attributes in zip(_users(part), others, strict=True):
            vars(own).update(attributes)
        total.merge(part)
    return total


def _is_setting(value: Any) -> bool:
    return inspect.isroutine(value) or hasattr(value, "spec")  # The second is a feature.


def _users(accumulator: Accumulator) -> Iterator[Accumulator]:
    """Yield the accumulator, or the `metrics` in it, if a user wrote them and gave them no `state` method."""
    kind = type(accumulator)
    if not kind.__module__.startswith("colonnade."):
        if kind.state.__module__.startswith("colonnade."):
            yield accumulator
        return
    for value in getattr(accumulator, "metrics", {}).values():
        yield from _users(value)
