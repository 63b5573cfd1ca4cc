"""Labels and tokens as numbers that trees can split: the mean target of the rows that have them.

A row's own target must not reach its encoding. So while a fold trains, each part of the rows is encoded from
the parts that are neither its own nor held out. New rows are encoded from all training rows.
"""

from dataclasses import dataclass
from itertools import combinations
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.tables.folds import Folds
from colonnade.tables.ragged import Ragged

Floats = NDArray[np.float32]

SMOOTHING, CROSS_SMOOTHING = 10.0, 3.0  # A mean is shrunk as if so many average rows had the label too.
FEW_CODES, MANY_CODES = 4, 34  # Up to the first a column needs no encoding. Past the second it has only that.
CROSSED_COLUMNS, MOST_TRIPLES = 8, 28
LEAST_CROSS_ROWS = 2  # A model keeps no combination of labels that stands in one row.
MOST_KEYS = 2**31 - 1  # Of all combinations, since Core ML has no larger integers.
CROSS_KEYS, SCATTERS, MOST_CROSSED_CODES = 2**24, (1.0, 0.618034, 0.414214), 50_000
TOKEN_STEPS = 256  # A token's mean is rounded to such steps, so that a row's sum is exact in any order.


def crosses(sizes: list[int], logits: int) -> list[tuple[int, ...]]:
    """Return the columns, and the pairs and triples of columns, whose labels get an encoding."""
    found: list[tuple[int, ...]] = [(at,) for at, size in enumerate(sizes) if size > FEW_CODES]
    if logits == 1:
        largest = sorted(range(len(sizes)), key=lambda at: -sizes[at])[:CROSSED_COLUMNS]
        triples = list(combinations([at for at in largest if sizes[at] > MANY_CODES], 3))
        found += [*combinations(largest, 2), *triples[:: max(-(-len(triples) // MOST_TRIPLES), 1)]]
    found = [each for each in found if len(each) == 1 or max(sizes[at] for at in each) <= MOST_CROSSED_CODES]
    totals = np.cumsum([span(each, sizes) for each in found])
    return [each for each, total in zip(found, totals, strict=True) if total < MOST_KEYS]


def factors(columns: tuple[int, ...], sizes: list[int]) -> list[int]:
    """Return what each column's code is multiplied by, for the sum to be the key of their combination.

    Where there could be too many combinations for a key each, the few that occur are scattered over a range.
    """
    if len(columns) == 1 or prod(sizes[at] for at in columns) <= CROSS_KEYS:
        return [prod(sizes[at] for at in columns[place + 1 :]) for place in range(len(columns))]
    return [int(CROSS_KEYS * share / sizes[at]) | 1 for at, share in zip(columns, SCATTERS, strict=False)]


def span(columns: tuple[int, ...], sizes: list[int]) -> int:
    """Return one more than the largest key that a combination of these columns can have."""
    return 1 + sum(own * (sizes[at] - 1) for at, own in zip(columns, factors(columns, sizes), strict=True))


class Means:
    """For each part of the rows and each key, the summed weights and targets, from which means are taken."""

    def __init__(
        self, keys: NDArray[Any], rows: Any, size: int, y: Floats, weights: Floats, folds: Folds
    ) -> None:
        count = int(folds.parts.max()) + 1
        slots, centered = (
            folds.parts[rows] * size + keys,
            y - np.average(y, axis=0, weights=weights * folds.trains),
        )
        columns: Any = (np.ones(len(y)), weights, *(centered.T * weights))
        sums = np.stack([np.bincount(slots, own[rows], count * size) for own in columns], axis=1)
        self.sums = sums.reshape(count, size, -1).astype(np.float32)
        self.held = folds.held

    def table(self, left_out: set[int] | None = None, smoothing: float = SMOOTHING) -> tuple[Floats, Floats]:
        """Return each key's number of rows and its mean, without some parts. By default those never train."""
        left_out = set(self.held if len(self.held) == 1 else ()) if left_out is None else left_out
        # Taking parts away from a total would leave rounding errors that give their targets away.
        sums = np.delete(self.sums, list(left_out), axis=0).sum(axis=0)
        return sums[:, :1], sums[:, 2:] / (sums[:, 1:2] + np.float32(smoothing))


@dataclass
class CrossTable:
    """What new rows are encoded by: the keys of one combination of columns, and `[keys, n]` of values."""

    columns: tuple[int, ...]
    keys: NDArray[np.int64]
    values: Floats


class Cross:
    """Encodes a column or a combination of them by the mean target and, with many keys, by the count."""

    def __init__(
        self,
        columns: tuple[int, ...],
        codes: NDArray[Any],
        sizes: list[int],
        y: Floats,
        weights: Floats,
        folds: Folds,
    ) -> None:
        self.columns, self.folds = columns, folds
        self.keys, self.places = np.unique(codes[:, columns] @ factors(columns, sizes), return_inverse=True)
        self.means = Means(self.places, slice(None), len(self.keys), y, weights, folds)
        self.counted = all(sizes[at] > MANY_CODES for at in columns)
        self.least = LEAST_CROSS_ROWS if len(columns) > 1 else 1
        self.width = y.shape[1] + self.counted

    def _values(self, left_out: set[int] | None, counts: Floats) -> Floats:
        rows, means = self.means.table(
            left_out, CROSS_SMOOTHING if self.counted and self.least > 1 else SMOOTHING
        )
        values = [means * (rows >= self.least), counts * (counts >= self.least)]
        return np.hstack(values[: 1 + self.counted])

    def in_fold(self, held: int) -> Floats:
        """Return every row's encoding while the part `held` is held out."""
        encoded, trains = np.empty((len(self.places), self.width), np.float32), self.folds.trains
        counts = self.means.table()[0]
        for part in range(len(self.means.sums)):
            rows = self.folds.parts == part
            # A row doesn't count itself, as a new row won't.
            encoded[rows] = self._values({held, part}, counts - np.float32(trains[rows].any()))[
                self.places[rows]
            ]
        return encoded

    def final(self) -> CrossTable:
        """Return the table for new rows."""
        counts = self.means.table()[0]
        kept = counts[:, 0] >= self.least
        return CrossTable(self.columns, self.keys[kept], self._values(None, counts)[kept])


class TokenMeans:
    """Encodes a text or a set by the mean of its tokens' mean targets, and by its number of tokens."""

    def __init__(self, tokens: Ragged, size: int, y: Floats, weights: Floats, folds: Folds) -> None:
        self.tokens, self.folds, self.width = tokens, folds, y.shape[1] + 1
        self.means = Means(tokens.values, tokens.owners, size, y, weights, folds)

    def _values(self, left_out: set[int] | None) -> Floats:
        return np.rint(self.means.table(left_out)[1].clip(-4, 4) * TOKEN_STEPS)

    def in_fold(self, held: int) -> Floats:
        """Return every row's encoding while the part `held` is held out."""
        encoded = np.empty((len(self.tokens), self.width), np.float32)
        for part in range(len(self.means.sums)):
            own = self.tokens[rows := self.folds.parts == part]
            owners, lengths = own.owners, own.lengths.astype(np.float32)
            for at, values in enumerate(self._values({held, part}).T):
                sums = np.bincount(owners, values[own.values], len(own)).astype(np.float32)
                encoded[rows, at] = sums / np.maximum(lengths, 1)
            encoded[rows, -1] = lengths
        return encoded

    def final(self) -> Floats:
        """Return `[codes, n]` for new rows. Code 0 pads, and has zeros."""
        return self._values(None)
