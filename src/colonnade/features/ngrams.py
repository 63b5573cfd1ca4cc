"""A text as the set of its word and character n-grams, found without a loop over rows.

Saved models depend on these hashes. With `mix` as in `tables/hashing.py`, and all sums modulo 2^64:

- A word's hash is the sum of mix(c + (i + 1) * GOLDEN) over its code points c, at positions i from 0.
- A pair of neighbouring words has mix(first) + second.
- A run of characters, within a word that has a space added at each end, starts from h = 0, and each code
  point makes it (h + c) * GOLDEN.
- An n-gram's key is the top 23 bits of mix(hash), plus 2^23 for a run of characters.
"""

from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.features.notes import Notes
from colonnade.features.token_codes import Split, limited
from colonnade.metrics.accumulator import Accumulator
from colonnade.tables.hashing import GOLDEN, mix
from colonnade.tables.parse.tokens import Tokens, code_points
from colonnade.tables.ragged import Ragged, concatenate, runs

KEY_BITS = 23
FIRST_CHARACTER_KEY = 1 << KEY_BITS
CHARACTER_RUNS = (3, 4)
LONGEST_WORD = 40  # Characters past this give no runs.
PIECE_TOKENS = 50_000  # A batch is worked in pieces, which bounds memory and stays in the CPU's cache.
Keys = NDArray[np.int32]


def _keys(hashes: NDArray[np.uint64]) -> Keys:
    return (mix(hashes) >> np.uint64(64 - KEY_BITS)).astype(np.int32)


def _word_hashes(points: Ragged) -> NDArray[np.uint64]:
    positions = runs(np.ones(len(points), np.int64), points.lengths).astype(np.uint64)
    sums = np.zeros(len(positions) + 1, np.uint64)
    np.cumsum(mix(positions * np.uint64(GOLDEN) + points.values), out=sums[1:])
    return np.diff(sums[points.offsets])


def _character_keys(points: Ragged) -> tuple[NDArray[np.int64], Keys]:
    """The word and the key of each run."""
    points = points.head(LONGEST_WORD)
    lengths = points.lengths + 2
    spaced = Ragged.of_lengths(np.full(lengths.sum(), ord(" "), np.uint64), lengths)
    spaced.values[runs(spaced.offsets[:-1] + 1, points.lengths)] = points.values
    owners, hashes = spaced.owners, np.zeros(len(spaced.values) + 1, np.uint64)
    words, keys = [], []
    for size in range(1, max(CHARACTER_RUNS) + 1):
        hashes = (hashes[:-1] + spaced.values[size - 1 :]) * np.uint64(GOLDEN)
        if size in CHARACTER_RUNS:
            inside = owners[: len(hashes)] == owners[size - 1 :]
            words.append(owners[: len(hashes)][inside])
            keys.append(_keys(hashes[inside]) + FIRST_CHARACTER_KEY)
    return np.concatenate(words), np.concatenate(keys)


def ngrams(tokens: Tokens, known: Keys | None = None) -> list[Ragged]:
    """Return each row's distinct n-gram keys, in pieces of consecutive rows.

    With a sorted array of `known` keys, each key is replaced by its position there, counted from 1, and the
    unknown ones are left out.
    """
    words, codes = tokens

    def coded(owners: NDArray[np.int64], keys: Keys) -> tuple[NDArray[np.int64], Keys]:
        if known is None or not len(known):
            return (owners, keys) if known is None else (owners[:0], keys[:0])
        places = np.searchsorted(known, keys).clip(max=len(known) - 1)
        found = known[places] == keys
        return owners[found], places[found].astype(np.int32) + 1

    if not len(codes.values):
        return [codes.with_values(np.empty(0, np.int32))]
    points = code_points(words)
    hashes = _word_hashes(points)
    owners, keys = _character_keys(points)
    owners, keys = coded(np.append(owners, np.arange(len(words))), np.append(keys, _keys(hashes.copy())))
    of_word, firsts = Ragged.of_pairs(owners, keys, len(words)), mix(hashes.copy())
    cuts = np.unique(np.searchsorted(codes.offsets, np.arange(1, len(codes.values), PIECE_TOKENS)[1:]))
    pieces = []
    for rows in np.split(np.arange(len(codes)), cuts):
        piece = codes.take(rows)
        owners, singles = piece.owners, piece.flat_map(of_word)
        follows = owners[1:] == owners[:-1]
        pairs = _keys(firsts[piece.values[:-1][follows]] + hashes[piece.values[1:][follows]])
        owners, pairs = coded(owners[1:][follows], pairs)
        pieces.append(
            Ragged.of_pairs(np.append(singles.owners, owners), np.append(singles.values, pairs), len(piece))
        )
    return pieces


class NgramCounts(Accumulator):
    """Counts the rows in which each n-gram key occurs. There are only 2^24 keys, so its memory is bounded."""

    def __init__(self, split: Split, limit: int) -> None:
        self.split, self.limit = split, limit
        self.keys, self.counts, self.rows = np.empty(0, np.int32), np.empty(0, np.int64), 0

    def update(self, cells: pa.Array) -> None:
        words, codes = self.split(cells)
        pieces = ngrams(Tokens(words, codes.head(self.limit)))
        self._add(*np.unique(np.concatenate([piece.values for piece in pieces]), return_counts=True))
        self.rows += len(codes)

    def _add(self, keys: Keys, counts: NDArray[np.int64]) -> None:
        places = np.searchsorted(self.keys, keys)
        old = np.append(self.keys, -1)[places] == keys
        self.counts[places[old]] += counts[old]
        self.keys = np.insert(self.keys, places[~old], keys[~old])
        self.counts = np.insert(self.counts, places[~old], counts[~old])

    def merge(self, other: Self) -> None:
        self._add(other.keys, other.counts)
        self.rows += other.rows

    def result(self) -> Self:
        return self


class Ngrams:
    """A `Coder` with a code for each n-gram that two training rows share. Other n-grams are left out.

    Args:
        split: Turns cells into tokens.
        limit: The most tokens that are read from a cell.
        most_common: The most n-grams that get a code.
    """

    def __init__(self, split: Split, limit: int, most_common: int) -> None:
        self.split, self.limit, self.most_common = split, limit, most_common
        self.keys, self.counts, self.rows = np.empty(0, np.int32), np.empty(0, np.int64), 0

    @property
    def size(self) -> int:
        return 1 + max(len(self.keys), 1)  # The code 1 always exists, since networks are measured with it.

    @property
    def frequencies(self) -> NDArray[np.float64]:
        return np.pad(self.counts, (1, self.size - 1 - len(self.keys))) / max(self.rows, 1)

    def statistics(self, column: str) -> NgramCounts:
        return NgramCounts(self.split, self.limit)

    def fit(self, statistics: NgramCounts) -> None:
        counts = statistics.counts
        kept = np.sort(np.argsort(-counts, kind="stable")[: min(self.most_common, (counts > 1).sum())])
        self.keys, self.counts, self.rows = statistics.keys[kept], counts[kept], statistics.rows

    def state(self) -> dict[str, Any]:
        return {"keys": self.keys.tolist(), "counts": self.counts.tolist(), "rows": self.rows}

    def load_state(self, state: dict[str, Any]) -> None:
        self.keys, self.counts = np.array(state["keys"], np.int32), np.array(state["counts"], np.int64)
        self.rows = state["rows"]

    def encode(self, cells: pa.Array, notes: Notes) -> Ragged:
        words, codes = self.split(cells)
        found: Ragged = concatenate(ngrams(Tokens(words, limited(codes, self.limit, notes)), self.keys))
        notes.add("with nothing that training saw", (found.lengths == 0) & (codes.lengths > 0))
        return found
