"""How far one column has moved from its profile, and how likely chance alone is to move it so far.

Every chance here is an upper bound, so that small samples and many labels raise no false alarm.
"""

import datetime
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.features.base import FeatureType
from colonnade.features.ngrams import Ngrams
from colonnade.features.notes import Notes
from colonnade.features.token_codes import RESERVED, Vocabulary
from colonnade.features.types.binary import Binary
from colonnade.features.types.category import Category
from colonnade.features.types.date import Date
from colonnade.features.types.number import Number
from colonnade.features.types.tokens import Tokenized
from colonnade.tables.hashing import hash_texts
from colonnade.tables.parse.labels import MISSING

Floats = NDArray[np.float64]

LEAST_DISTANCE = 0.05  # A smaller share of the rows is no matter, however sure its move is.
FEW_LABELS, BUCKETS, COMMON_SHARE, COMMON_ROWS = 30, 32, 0.02, 50
SHOWN = 10
EMPTY, RARE, OTHERS = "(empty)", "(rare or new)", "(others)"


@dataclass(frozen=True)
class Bar:
    """What a column is shown by: a range or a label, and its share of the rows in training and now."""

    name: str
    before: float
    now: float


@dataclass(frozen=True)
class Move:
    """The share of the rows by which a column differs, whether that is more than chance, and what differs."""

    distance: float
    moved: bool
    bars: list[Bar]


class Tally(ABC):
    """Counts a column's cells in the same steps or labels as the profile has."""

    def __init__(self, feature: Any, before: Any, trained: int) -> None:
        self.feature, self.before, self.trained = feature, np.asarray(before, np.float64), trained
        self.now, self.rows = np.zeros(len(self.before)), 0

    def update(self, cells: Any) -> None:
        """Count a batch."""
        self.now += np.bincount(self.places(cells), minlength=len(self.now))
        self.rows += len(cells)

    @abstractmethod
    def places(self, cells: Any) -> NDArray[np.int64]:
        """Return where each cell, or each of its tokens, is counted."""

    @abstractmethod
    def move(self, chance: float, repeats: float) -> Move:
        """Compare the counts.

        Args:
            chance: How often a column that hasn't moved may be said to have.
            repeats: How many rows tell as much as one independent row does.
        """

    def _changes(
        self, before: Floats, now: Floats, chance: float, repeats: float
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """Return how each count's share of the rows changed, and whether chance can be ruled out."""
        seen = np.array([[before, self.trained - before], [now, self.rows - now]]).clip(0) / repeats
        expected = seen.sum(0, keepdims=True) * seen.sum(1, keepdims=True) / seen.sum((0, 1))
        surprise = (seen * np.log(np.maximum(seen, 1e-300) / np.maximum(expected, 1e-300))).sum((0, 1))
        # Chernoff's bound, with the chance shared out among the counts.
        return now / self.rows - before / self.trained, surprise > np.log(2 * len(before) / chance)

    def _bars(self, names: Sequence[str], before: Floats, now: Floats) -> list[Bar]:
        shares = zip(names, (before / self.trained).tolist(), (now / self.rows).tolist(), strict=True)
        return [Bar(*each) for each in shares if each[1] or each[2]]


class Steps(Tally):
    """Numbers or dates, by the steps of their profile. The last count is of the missing cells."""

    def __init__(self, feature: Any, profile: Mapping[str, Any], trained: int) -> None:
        super().__init__(feature, [*profile["counts"], trained - sum(profile["counts"])], trained)
        self.edges = np.array(profile["edges"], np.float64)

    def places(self, cells: Floats) -> NDArray[np.int64]:
        cells = self.feature.without_codes(cells) if isinstance(self.feature, Number) else cells
        return np.where(np.isnan(cells), len(self.now) - 1, np.searchsorted(self.edges, cells, "right"))

    def move(self, chance: float, repeats: float) -> Move:
        changes, sure = self._changes(self.before[-1:], self.now[-1:], chance / 2, repeats)
        distances = [(float(abs(changes[0])), bool(sure[0]))]
        if (old := self.before[:-1].sum()) and (new := self.now[:-1].sum()):
            # Kolmogorov and Smirnov's distance, which is the largest gap between the shares below an edge.
            gap = float(np.abs(self.before[:-1].cumsum() / old - self.now[:-1].cumsum() / new).max())
            distances.append((gap, bool(2 * gap**2 * old * new / (old + new) / repeats > np.log(4 / chance))))
        moved = [distance for distance, is_sure in distances if is_sure and distance >= LEAST_DISTANCE]
        return Move(max(moved or [distance for distance, _ in distances]), bool(moved), self.bars())

    def bars(self) -> list[Bar]:
        """Return the steps, joined in twos where there are many, and then the missing cells."""
        stride = -(-(len(self.edges) + 1) // SHOWN)
        edges, starts = (
            self.edges[stride - 1 :: stride],
            [*range(0, len(self.now) - 1, stride), len(self.now) - 1],
        )
        ends = _written(edges, isinstance(self.feature, Date))
        names = (
            [f"< {ends[0]}", *(f"{a} to {b}" for a, b in pairwise(ends)), f"≥ {ends[-1]}"]
            if ends
            else ["any"]
        )
        return self._bars(
            [*names, EMPTY], *(np.add.reduceat(each, starts) for each in (self.before, self.now))
        )


def _written(edges: Floats, as_dates: bool) -> list[str]:
    """Return the edges with as few digits as tell them apart."""
    if as_dates:
        moments = [datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=round(each)) for each in edges]
        forms = ([str(each)[:size] for each in moments] for size in (10, 16, 19))
    else:
        forms = (
            [f"{float(f'{each:.{size}g}'):,.{max(size, 9)}g}" for each in edges] for size in range(3, 17)
        )
    return next((own for own in forms if len(set(own)) == len(own)), [str(each) for each in edges])


class Labels(Tally):
    """Labels, then those that are rare or new, and then the missing cells."""

    def __init__(self, feature: Any, trained: int) -> None:
        rare, missing = getattr(feature, "reserved_counts", (0, max(trained - sum(feature.counts), 0)))
        super().__init__(feature, [*feature.counts, rare, missing], sum(feature.counts) + rare + missing)

    def places(self, cells: Any) -> NDArray[np.int64]:
        codes = self.feature.codes(cells, Notes(), fill=isinstance(self.feature, Category))
        size = len(self.feature.keys)
        return np.where(codes >= 0, codes, size + ((codes == MISSING) | isinstance(self.feature, Binary)))

    def move(self, chance: float, repeats: float) -> Move:
        keys, counts = self.feature.keys, self.before[:-2]
        # The commonest of many labels were partly lucky, so only plainly common ones count by themselves.
        alone = (counts >= max(COMMON_SHARE * self.trained, COMMON_ROWS)) | (len(keys) <= FEW_LABELS)
        cells = np.where(
            alone, BUCKETS + alone.cumsum() - 1, (hash_texts(keys) % np.uint64(BUCKETS)).astype(np.int64)
        )
        rare = BUCKETS + int(alone.sum())
        # A row's label is known if two other training rows have it. That is as likely for old rows as for
        # new.
        before, now = (
            np.bincount(np.append(np.where(counts >= least, cells, rare), [rare, rare + 1]), own).astype(
                np.float64
            )
            for least, own in ((2 * repeats + 1, self.before), (2 * repeats, self.now))
        )
        changes, sure = self._changes(before, now, chance, repeats)
        distance = float(max(changes[sure].clip(0).sum(), -changes[sure].clip(None, 0).sum()))
        names = [OTHERS, *(key for key, own in zip(keys, alone, strict=True) if own), RARE, EMPTY]
        bars = self._bars(names, *(np.append(each[:BUCKETS].sum(), each[BUCKETS:]) for each in (before, now)))
        return Move(
            max(distance, float(np.abs(changes).max())), distance >= LEAST_DISTANCE, _most_changed(bars)
        )


class Tokens(Tally):
    """The rows that have each token or n-gram."""

    def __init__(self, feature: Any) -> None:
        super().__init__(feature, feature.frequencies * feature.coder.rows, feature.coder.rows)

    def places(self, cells: Any) -> NDArray[np.int64]:
        return self.feature.encode(cells, Notes()).distinct().values

    def move(self, chance: float, repeats: float) -> Move:
        coder = self.feature.coder
        first = 1 if isinstance(coder, Ngrams) else RESERVED  # Training didn't count the unknown token.
        before, now = self.before[first:], self.now[first:]
        if not len(before):
            return Move(0.0, False, [])
        changes, sure = self._changes(before, now, chance, repeats)
        distance = float(np.abs(changes[sure]).max(initial=0))
        order = np.argsort(-np.abs(changes), kind="stable")[:SHOWN]
        # A model keeps only the hashes of its n-grams.
        names = [f"n-gram {at + 1}" if isinstance(coder, Ngrams) else coder.tokens[at] for at in order]
        bars = self._bars(names, before[order], now[order])
        return Move(distance or float(np.abs(changes).max()), distance >= LEAST_DISTANCE, bars)


def _most_changed(bars: list[Bar]) -> list[Bar]:
    kept = sorted(bars, key=lambda bar: -abs(bar.now - bar.before))[:SHOWN]
    return [bar for bar in bars if bar in kept]


def tally_of(feature: FeatureType, profile: Mapping[str, Any]) -> Tally | None:
    """Return an empty tally for an input, or None for a type whose training cells the model doesn't count."""
    own = profile["columns"].get(feature.name, {})
    if isinstance(feature, Number | Date) and "edges" in own:
        return Steps(feature, own, profile["rows"])
    if isinstance(feature, Binary | Category):
        return Labels(feature, profile["rows"])
    counted = isinstance(feature, Tokenized) and isinstance(feature.coder, Ngrams | Vocabulary)
    return Tokens(feature) if counted else None
