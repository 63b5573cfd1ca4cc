"""Losses that a component adds from inside its `forward`, such as a penalty on its activations."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from colonnade.errors import ComponentError


class AddedLosses:
    """What the components added in one forward pass over `rows` rows for each member."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.member = 0  # The one that is running.
        self.terms: list[tuple[int, Tensor]] = []
        self.logits: dict[str, list[tuple[Tensor, Tensor]]] = {}  # By output.

    def total(self, weights: NDArray[Any] | None) -> Tensor:
        """Return the weighted sum over rows and members. The members may share one run of `weights`."""
        values = torch.stack([term.float() for _, term in self.terms])
        if weights is None:
            return values.sum()
        runs = values.new_tensor(weights).view(-1, self.rows)
        return (values * runs[[member % len(runs) for member, _ in self.terms]]).sum()


_current: ContextVar[AddedLosses | None] = ContextVar("added_losses", default=None)


def add_loss(values: Tensor) -> None:
    """From a component's `forward`, add a term of your own to the training loss.

    Outside training this does nothing.

    Args:
        values: One value for each row, of shape `[batch]`. They are weighted and averaged as the rows' own
            losses are.
    """
    if (added := _current.get()) is None:
        return
    if not isinstance(values, Tensor) or values.shape != (added.rows,):
        raise ComponentError(
            f"add_loss takes one value for each row, of shape [{added.rows}], but was given "
            f"{list(getattr(values, 'shape', ()))}. For one value in all, give value.expand(len(x))."
        )
    added.terms.append((added.member, values))


def add_logits(output: str, logits: Tensor, counts: Tensor) -> None:
    """Train further logits for an output by that output's loss.

    `logits` is `[members, batch, n, size]`, and each of a row's n answers is trained where `counts`, of
    `[members, batch, n]`, is 1.
    """
    if (added := _current.get()) is not None:
        added.logits.setdefault(output, []).append((logits, counts))


def running_member(member: int) -> None:
    """Say which member is running, so that the losses that it adds get its own rows' weights."""
    if (added := _current.get()) is not None:
        added.member = member


@contextmanager
def added_losses(rows: int) -> Iterator[AddedLosses]:
    """Yield what collects the losses that components add inside the block, for a batch of `rows` rows."""
    token = _current.set(added := AddedLosses(rows))
    try:
        yield added
    finally:
        _current.reset(token)
