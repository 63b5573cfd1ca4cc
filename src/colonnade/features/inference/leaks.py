"""Finding an input that gives the target away.

The bars are high, since a strong honest predictor is what every user hopes to have.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.data.cells import arrays
from colonnade.data.cells.labels import label_key, loose_key
from colonnade.features.inference.columns import Column

RANK_CORRELATION = 0.995
ERROR_SHARE = 0.02  # Of the errors that guessing would make.
EVIDENCE = 10  # Rows that chance would have got wrong.


class Values(NamedTuple):
    """A column's sampled cells: quantities, or numbers that stand for labels. NaN is missing."""

    cells: NDArray[np.float64]
    type: str

    @property
    def ordered(self) -> bool:
        return self.type in ("number", "date")


def sampled(column: Column, type: str) -> Values:
    if type in ("number", "date") and column.reading:
        return Values(column.reading.parser.parse(column.census.sample).values, type)
    codes: dict[str, int] = {}

    def code(text: str | None) -> float:
        key = label_key(text)
        if key is None:
            return np.nan
        return codes.setdefault(loose_key(key) if type == "binary" else key, len(codes))

    return Values(arrays.by_distinct(column.census.sample, lambda texts: list(map(code, texts)), float), type)


def giveaway(given: Values, target: Values) -> str | None:
    """How the input gives the target away, as words that go between their names, or None."""
    known = ~np.isnan(target.cells)
    x, y = given.cells[known], target.cells[known]
    surprises = _off_mode(y)
    if given.ordered and target.ordered:
        if surprises >= 3 and np.array_equal(x, y):
            return "is a copy of"
        # A total that grows with time is a trend, not a leak.
        if given.type == "number" and _moves_with(x, y):
            return "moves almost exactly with"
        return None
    if surprises >= EVIDENCE / 2 and _pairs_off(x, y):
        return "is a copy or relabelling of"
    return "almost perfectly predicts" if _predicts(x, y, given.ordered, target.ordered) else None


def _off_mode(values: NDArray[np.float64]) -> int:
    return len(values) - int(np.unique(values, return_counts=True)[1].max(initial=0))


def _codes(values: NDArray[np.float64]) -> NDArray[np.intp]:
    """Dense ranks from 0, with the missing together at the end."""
    return np.unique(values, return_inverse=True)[1]


def _ranks(values: NDArray[np.float64]) -> NDArray[np.float64]:
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[codes]


def _moves_with(x: NDArray[np.float64], y: NDArray[np.float64]) -> bool:
    both = ~np.isnan(x)
    x, y = x[both], y[both]
    if both.sum() < len(both) / 2 or min(_off_mode(x), _off_mode(y)) < EVIDENCE:
        return False
    return bool(abs(np.corrcoef(_ranks(x), _ranks(y))[0, 1]) >= RANK_CORRELATION)


def _pairs_off(x: NDArray[np.float64], y: NDArray[np.float64]) -> bool:
    """Whether each value of one goes with one value of the other, and they repeat enough to show it."""
    first, second = _codes(x), _codes(y)
    count = second.max() + 1
    return bool(first.max() + 1 == count == len(np.unique(first * count + second)) <= len(x) / 2)


def _predicts(x: NDArray[np.float64], y: NDArray[np.float64], x_ordered: bool, y_ordered: bool) -> bool:
    """Guess each row's target from a row with the same input, or the next lower, and compare with chance.

    No row is guessed from itself, so a column with many rare labels earns nothing by memorising.
    """
    if _off_mode(y) < EVIDENCE:
        return False
    codes = _codes(x)
    # Ties are shuffled, or a file sorted by its target would make every column look perfect.
    order = np.lexsort((np.random.default_rng(0).random(len(x)), codes))
    codes, y = codes[order], y[order]
    paired = np.ones(len(y) - 1, np.bool_) if x_ordered else codes[1:] == codes[:-1]
    if paired.sum() < len(y) / 2:
        return False
    if y_ordered:
        ranks = _ranks(y)
        error = np.mean(np.diff(ranks)[paired] ** 2)
        return bool(error <= 2 * (1 - RANK_CORRELATION) * 2 * ranks[1:][paired].var() != 0)
    counts = np.unique(y[1:][paired], return_counts=True)[1]
    chance = counts.sum() - (counts**2).sum() / counts.sum()
    # Along a number, even a perfect threshold is crossed once for each class.
    crossings = len(counts) - 1 if x_ordered else 0
    errors = np.count_nonzero(np.diff(y)[paired]) - crossings
    return bool(chance - crossings >= EVIDENCE and errors <= ERROR_SHARE * (chance - crossings))
