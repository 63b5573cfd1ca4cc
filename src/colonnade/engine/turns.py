"""Threads take turns with the state that belongs to the whole process, such as the random generators.

Dropout, a module's first weights and users' own code all draw from those generators, and torch has none for
a single thread. So one thread at a time has them. When it lets another in, its state is set aside, and is
put back when its turn comes again. Each thread thus draws the numbers that it would draw alone.
"""

import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch

from colonnade.engine.batches import leaves

BLOCKED_SECONDS = 1.0


class Globals(Protocol):
    """Reads and writes the state that a call must have to itself."""

    def global_state(self) -> dict[str, Any]:
        """Return a copy of the state."""

    def set_global_state(self, state: dict[str, Any]) -> None:
        """Restore what `global_state` returned."""


@dataclass(eq=False)
class _Thread:
    """A thread that has the turn or wants it."""

    # Its open calls, outermost first, each with the state to give back when it ends.
    calls: list[tuple[Globals, dict[str, Any]]] = field(default_factory=list)
    set_aside: list[tuple[Globals, dict[str, Any]]] = field(default_factory=list)
    callback: object | None = None  # Stands for the user's callback that it is in.


_local = threading.local()
_changed = threading.Condition()
_queue: deque[_Thread] = deque()  # The first has the turn.


@contextmanager
def turn(restored: Globals | None = None) -> Iterator[None]:
    """Wait until the process's state is this thread's. With `restored`, give that state back at the end."""
    outer = getattr(_local, "thread", None)
    thread = _local.thread = outer or _Thread()
    depth, callback = len(thread.calls), thread.callback
    try:
        _take(thread)
        if restored is not None:
            thread.calls.append((restored, restored.global_state()))
        yield
    finally:
        with _changed:
            for owner, state in thread.calls[depth:]:
                if _queue and _queue[0] is thread:
                    owner.set_global_state(state)
                else:  # Ctrl-C came while it waited, so the state in place is another thread's.
                    thread.set_aside.append((owner, state))
            del thread.calls[depth:]
            thread.callback = callback
            if outer is None:
                _local.thread = None
                if thread in _queue:
                    _queue.remove(thread)
                    _changed.notify_all()


def let_others_in() -> None:
    """Give each waiting thread its turn, and then go on. A long call does this between its steps."""
    if len(_queue) > 1 and (thread := getattr(_local, "thread", None)):
        with _changed:
            if _queue[0] is thread:
                _pass_on()
            _take(thread)


@contextmanager
def in_callback() -> Iterator[None]:
    """Mark the block as a user's callback, from which another thread may take the turn.

    The callback may be waiting for a thread that wants the turn, and the two would otherwise deadlock.
    """
    if thread := getattr(_local, "thread", None):
        thread.callback = object()
    try:
        yield
    finally:
        if thread:
            _take(thread)


def _take(thread: _Thread) -> None:
    with _changed:
        thread.callback = None
        if thread not in _queue:
            _queue.append(thread)
        while (first := _queue[0]) is not thread:
            callback, before = first.callback, _random_values(first) if first.callback else []
            if not _changed.wait(BLOCKED_SECONDS) and callback and _is_blocked(first, callback, before):
                _pass_on()
        for owner, state in thread.set_aside:
            owner.set_global_state(state)
        thread.set_aside = []


def _is_blocked(thread: _Thread, callback: object, before: list[Any]) -> bool:
    """Return whether the thread still has the turn, is still in that callback, and has drawn nothing."""
    same = _queue[0] is thread and thread.callback is callback
    return same and all(map(np.array_equal, before, _random_values(thread)))


def _random_values(thread: _Thread) -> list[Any]:
    values = leaves([owner.global_state() for owner, _ in thread.calls])
    return [each.numpy() if isinstance(each, torch.Tensor) else each for each in values]


def _pass_on() -> None:
    """Set the first thread's state aside, and put back what was there before its calls."""
    thread = _queue.popleft()
    thread.set_aside = [(owner, owner.global_state()) for owner, _ in thread.calls]
    for owner, state in reversed(thread.calls):
        owner.set_global_state(state)
    _changed.notify_all()


def _forget_other_threads() -> None:
    """A forked process has only the thread that forked, and would wait for the others for ever."""
    global _changed
    _changed = threading.Condition()
    _queue.clear()
    if thread := getattr(_local, "thread", None):
        _queue.append(thread)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
