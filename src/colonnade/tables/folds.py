"""Which fold each training row is in. Every learner holds out the same rows, so their answers compare."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.errors import DataError, quote
from colonnade.tables.hashing import GOLDEN, hash_rows, mix
from colonnade.tables.ragged import Array, Ragged

Mask = NDArray[np.bool_]

# Equal rows are copies only if chance would give so few of them, and if they are at most this share of all.
CHANCE_COPIES, MOST_COPIES = 0.5, 0.05
MOST_DIFFERING = 0.2  # As a share of how often the targets of any two rows differ.
JUDGED_COLUMNS = 64


@dataclass(frozen=True)
class Folds:
    """The rows in numbered parts, of which some are held out in turn.

    Args:
        parts: Each row's part, from 0.
        held: The parts that are held out. That is every part, or else one, as for a validation set.
    """

    parts: NDArray[np.int64]
    held: tuple[int, ...]

    @property
    def scored(self) -> Mask:
        """The rows that some fold holds out."""
        return np.isin(self.parts, self.held)

    @property
    def trains(self) -> Mask:
        """The rows that some fold trains on."""
        return self.parts != (self.held[0] if len(self.held) == 1 else -1)

    def __iter__(self) -> Iterator[tuple[Mask, Mask]]:
        """Yield each fold's training rows and its held-out rows."""
        return ((self.parts != part, self.parts == part) for part in self.held)

    def where(self, kept: Mask) -> "Folds":
        """Return the folds of some of the rows. A part that is left with none is no longer held out."""
        parts = self.parts[kept]
        return Folds(parts, tuple(part for part in self.held if (parts == part).any()))


def deal(strata: NDArray[Any], groups: NDArray[np.int64], count: int, seed: int) -> NDArray[np.int64]:
    """Deal rows into `count` parts that are alike, and return each row's part.

    Args:
        strata: A class or a number for each row. Every part gets its share of each class, or of each range.
        groups: Rows with one number here go into one part.
        count: How many parts there are.
        seed: The same seed gives the same parts.
    """
    _, first, owners = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((hash_rows(first, seed, "folds"), strata[first]))
    rounds = -(-len(first) // count)
    turns = hash_rows(np.arange(rounds * count), seed, "turns").reshape(rounds, count).argsort(axis=1)
    parts = np.empty(len(first), np.int64)
    parts[order] = turns.ravel()[: len(first)]
    return parts[owners]


def deal_groups(strata: NDArray[Any], groups: NDArray[np.int64], count: int, seed: int) -> NDArray[np.int64]:
    """Deal as `deal` does, for groups of any sizes. The parts get alike sizes first, and then alike means."""
    _, owners, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    means = np.unique(np.bincount(owners, strata) / sizes, return_inverse=True)[1]
    return deal((means - np.log2(sizes).astype(np.int64) * len(sizes))[owners], groups, count, seed)


def count_groups(groups: NDArray[np.int64], folds: int, column: str | None) -> int:
    """Return how many groups there are, or raise a `DataError` if they are too few for so many folds."""
    if (count := len(np.unique(groups))) < folds:
        raise DataError(
            f"The group column {quote(column)} has {count:,} group{'s' * (count != 1)} in the rows to train "
            f"on, which is fewer than the {folds} folds. Name a column with more, or give a validation set."
        )
    return count


def likeness(owners: NDArray[np.int64], values: NDArray[Any]) -> tuple[float, float]:
    """Return how much the `[rows, n]` values of two rows of one group go together, and its standard error."""
    sizes = np.bincount(owners)
    if not (pairs := float(sizes @ (sizes - 1))):
        return 0.0, 1.0
    values = (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-12)
    products = [np.square(np.bincount(owners, own)).sum() - own @ own for own in values.T]
    return float(np.mean(products)) / pairs, (2 / pairs) ** 0.5


def copies(inputs: Sequence[Array], targets: Sequence[Array]) -> NDArray[np.int64]:
    """Return a number for each row, which the copies of a row share.

    A copy in another fold would give a held-out row away. But rows of a few labels are often equal by chance,
    and holding all of those out together would hide what new rows will surely bring. So equal rows count as
    copies only where their cells are too rare to meet by chance, and where rows with equal inputs hardly ever
    differ in their targets, as different cases would.
    """
    rows, cells = len(targets[0]), np.concatenate([_cells(each) for each in inputs], axis=1)
    answers = _keys(np.concatenate([_cells(each) for each in targets], axis=1))
    _, first, owners, sizes = np.unique(
        _keys(cells), return_index=True, return_inverse=True, return_counts=True
    )
    if len(first) == rows or (cells.shape[1] == 1 and not isinstance(inputs[0], Ragged)):
        return np.arange(rows)
    expected = np.full(len(first), float(rows))
    for column in cells[first][:, :: -(-cells.shape[1] // JUDGED_COLUMNS)].T:
        _, values, counts = np.unique(column, return_inverse=True, return_counts=True)
        expected *= (counts[values] - 0.99) / len(first)  # The share of the other rows that have the value.
    rare = ((expected < CHANCE_COPIES) & (sizes <= max(MOST_COPIES * rows, 2)))[owners]
    later = rare & (first[owners] != np.arange(rows))
    differing = np.count_nonzero(later & (answers != answers[first[owners]]))
    strangers_differ = 1 - np.square(np.unique(answers, return_counts=True)[1] / rows).sum()
    if differing > MOST_DIFFERING * strangers_differ * np.count_nonzero(later) + 1:
        return np.arange(rows)
    return np.where(rare, first[owners], np.arange(rows))


def _keys(cells: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return mix(mix(cells.copy()) + np.arange(cells.shape[1], dtype=np.uint64) * np.uint64(GOLDEN)).sum(axis=1)


def _cells(array: Array) -> NDArray[np.uint64]:
    """Return `[rows, columns]` of integers that are equal where the cells are."""
    if isinstance(array, Ragged):
        sums = np.concatenate([np.zeros(1, np.uint64), mix(array.values.astype(np.uint64)).cumsum()])
        return np.diff(sums[array.offsets])[:, None]
    return array.reshape(len(array), -1).astype(np.float64).view(np.uint64)
