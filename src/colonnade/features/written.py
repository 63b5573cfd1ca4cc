"""What a network gives for an output of tokens. Its logits are too large to leave their batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.tables.ragged import Ragged, concatenate


@dataclass(frozen=True)
class Written:
    """The tokens that a network wrote for a batch. Rows are picked as from a numpy array."""

    codes: Ragged
    logs: Ragged  # The log probability of each of the codes.
    total: NDArray[np.float32]  # The log probability of the row, with its end where the network chose that.
    # Where the truth was given: the log probability of each of its steps, and each row's loss.
    likelihoods: Ragged | None = None
    losses: NDArray[np.float32] | None = None

    @classmethod
    def nothing(cls) -> Self:
        """Return one with no rows."""
        logs = np.zeros(0, np.float32)
        return cls(Ragged.of_lengths(np.zeros(0, np.int32), []), Ragged.of_lengths(logs, []), logs)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of several batches, one after another."""
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        joined: list[Any] = [None if own[0] is None else concatenate(own) for own in fields]
        return type(parts[0])(*joined)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        picked: list[Any] = [None if own is None else own[rows] for own in vars(self).values()]
        return type(self)(*picked)
