"""Outputs that are sequences of tokens: from what a decoder gives to the chosen tokens and their scores."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from colonnade.errors import ComponentError
from colonnade.features.token_codes import PADDING, RESERVED
from colonnade.features.written import Written
from colonnade.learners.neural.layers.beam_search import search
from colonnade.learners.neural.layers.members import Copies, Steps
from colonnade.learners.neural.layers.steps import NO_TARGET
from colonnade.tables.ragged import Ragged, concatenate

MAX_LOGITS = 2**23  # The most logits that are held at once outside training.
ALL = slice(None)


class SequenceOutput(Protocol):
    """What the members have made of a batch, before any token is chosen."""

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of members, rows and classes."""

    @property
    def load(self) -> int:
        """For how many steps or beams of a row `chosen` holds logits at once, which bounds its memory."""

    def part(self, members: slice, rows: slice) -> Self:
        """Return the output of some members for some rows."""

    def forced(self, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return each step's logits and target, given the true codes of `[members, batch, length]`."""

    def chosen(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the ensemble's codes, padded with 0, the log probability of each, and that of each row."""


def pooled(logits: Sequence[Tensor] | Tensor) -> Tensor:
    """Return the log of the members' mean probabilities."""
    logs = [own.float().log_softmax(-1) for own in logits]
    return logs[0] if len(logs) == 1 else torch.stack(logs).logsumexp(0) - math.log(len(logs))


@dataclass(frozen=True)
class Tags:
    """The `SequenceOutput` of a tagger, which has logits for every step of its input at once."""

    logits: Tensor  # [members, batch, length, classes]
    mask: Tensor

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.logits.shape[0], self.logits.shape[1], self.logits.shape[3]

    @property
    def load(self) -> int:
        return self.logits.shape[2]

    def part(self, members: slice, rows: slice) -> Self:
        return replace(self, logits=self.logits[members, rows], mask=self.mask[members, rows])

    def forced(self, target: Tensor) -> tuple[Tensor, Tensor]:
        target = functional.pad(target.long(), (0, self.logits.shape[2] - target.shape[2]))
        return self.logits, torch.where(target == PADDING, NO_TARGET, target)

    def chosen(self) -> tuple[Tensor, Tensor, Tensor]:
        logs, codes = pooled(self.logits)[..., RESERVED:].max(-1)
        logs = torch.where(self.mask[0], logs, 0.0)
        return (codes + RESERVED) * self.mask[0], logs, logs.sum(1)


@dataclass(frozen=True)
class Generation:
    """The `SequenceOutput` of a generator: each member's starting state, from which tokens are decoded."""

    decoder: Copies
    states: list[tuple[int, tuple[Tensor, ...]]]  # Each member's number and state.
    rows: int
    classes: int
    limit: int

    @classmethod
    def start(cls, decoder: Copies, x: Tensor, sequences: dict[str, Steps], classes: int, limit: int) -> Self:
        """Start each member's decoder on the vector `x` and the inputs' steps, for up to `limit` tokens."""
        states = []
        for member, copy in enumerate(decoder):
            own = {
                name: Steps(*(each[member % len(each)] for each in steps))
                for name, steps in sequences.items()
            }
            state = decoder.call(member, copy.start, x[member % len(x)], own)  # type: ignore[arg-type]
            states.append((member, _checked(decoder, state, x.shape[1])))
        return cls(decoder, states, x.shape[1], classes, limit)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.states), self.rows, self.classes

    @property
    def load(self) -> int:
        return getattr(self.decoder[0], "beam_width", 1)

    def part(self, members: slice, rows: slice) -> Self:
        states = [(member, tuple(each[rows] for each in state)) for member, state in self.states[members]]
        return replace(self, states=states, rows=len(range(self.rows)[rows]))

    def _run(
        self, member: int, tokens: Tensor, state: tuple[Tensor, ...]
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        output = self.decoder.call(member, self.decoder[member], tokens, state)
        shape = (*tokens.shape, self.classes)
        if not isinstance(output, tuple) or len(output) != 2 or getattr(output[0], "shape", None) != shape:
            raise ComponentError(
                f"The {self.decoder.component} must give, from forward(tokens, state), logits of shape "
                f"{list(shape)} ([batch, length, feature.output_size]) and the next state."
            )
        return output[0], _checked(self.decoder, output[1], len(tokens))

    def forced(self, target: Tensor) -> tuple[Tensor, Tensor]:
        before, after = functional.pad(target.long(), (1, 0)), functional.pad(target.long(), (0, 1))
        logits = [
            self._run(member, own, state)[0] for (member, state), own in zip(self.states, before, strict=True)
        ]
        # The first padding is the row's end, which is learned as its tokens are.
        after = torch.where((before != PADDING) | (after != PADDING), after, NO_TARGET)
        return logits[0][None] if len(logits) == 1 else torch.stack(logits), after

    def chosen(self) -> tuple[Tensor, Tensor, Tensor]:
        bounds = list(pairwise(accumulate((len(state) for _, state in self.states), initial=0)))

        def advance(tokens: Tensor, flat: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            results = [
                self._run(member, tokens, tuple(flat[start:end]))
                for (member, _), (start, end) in zip(self.states, bounds, strict=True)
            ]
            return pooled([own[:, 0] for own, _ in results]), [each for _, state in results for each in state]

        flat = [each for _, state in self.states for each in state]
        return search(advance, flat, self.rows, self.load, self.limit, flat[0].device)


def _checked(decoder: Copies, state: Any, rows: int) -> tuple[Tensor, ...]:
    fits = isinstance(state, tuple) and all(getattr(each, "shape", ())[:1] == (rows,) for each in state)
    if not fits or not state:
        raise ComponentError(
            f"The state of the {decoder.component} must be a tuple of tensors of [batch, ...]."
        )
    return state


def _pieces(output: SequenceOutput, steps: int) -> list[slice]:
    members, rows, classes = output.shape
    size = max(MAX_LOGITS // (members * steps * classes), 1)
    return [slice(start, start + size) for start in range(0, rows, size)]


def _ragged(values: Tensor, mask: Tensor, dtype: type) -> Ragged:
    return Ragged.of_padded(values.cpu().numpy().astype(dtype), mask.cpu().numpy())


def write(
    output: SequenceOutput, target: Tensor | None, loss: Callable[[Tensor, Tensor], Tensor], dealt: bool
) -> Written:
    """Choose an output's tokens and, given a `target`, score it by `loss` too.

    If the batch is `dealt`, each member writes its own rows alone.
    """
    members, rows, _ = output.shape
    if dealt:
        targets = [None] * members if target is None else target.split(rows)
        alone = (output.part(slice(member, member + 1), ALL) for member in range(members))
        return Written.joined([write(*each, loss, False) for each in zip(alone, targets, strict=True)])
    parts = []
    for piece in _pieces(output, output.load):
        codes, logs, total = output.part(ALL, piece).chosen()
        real = codes != PADDING
        parts.append(
            Written(_ragged(codes, real, np.int32), _ragged(logs, real, np.float32), total.cpu().numpy())
        )
    if target is None:
        return Written.joined(parts)
    likelihoods, losses = [], []
    for piece in _pieces(output, max(output.load, target.shape[1] + 1)):
        logits, wanted = output.part(ALL, piece).forced(target[piece].expand(members, -1, -1))
        logs, wanted = pooled(logits), wanted[0]
        true = logs.gather(2, wanted.clamp(min=0)[..., None])[..., 0]
        likelihoods.append(_ragged(true, wanted != NO_TARGET, np.float32))
        losses.append(loss(logits[0] if members == 1 else logs, wanted).cpu().numpy())
    return replace(Written.joined(parts), likelihoods=concatenate(likelihoods), losses=concatenate(losses))
