"""Tests of how closely two columns go together. `x` is an input and `y` a target, and NaN is missing."""

import math

import numpy as np
from numpy.typing import NDArray

Cells = NDArray[np.float64]  # Quantities, or numbers that stand for labels.

LITTLE = 0.03  # The least share of a target's variance that counts as telling something of it.
RANK_CORRELATION = 0.995
ERROR_SHARE = 0.02  # The errors that are let pass, as a share of those that guessing would make.
EVIDENCE = 10  # A finding needs so many rows that chance would have got wrong.
MAX_PARTS = 100  # The most columns among which the parts of a total are looked for.


def off_mode(values: Cells) -> int:
    """Return the number of rows that don't have the commonest value."""
    return len(values) - int(np.unique(values, return_counts=True)[1].max(initial=0))


def distinct(values: Cells) -> int:
    """Return the number of different values. All NaNs count as one."""
    return len(np.unique(values))


def _codes(values: Cells) -> NDArray[np.intp]:
    """Dense ranks from 0, with the missing together at the end."""
    return np.unique(values, return_inverse=True)[1]


def _ranks(values: Cells) -> Cells:
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[codes]


def _order(values: Cells) -> NDArray[np.intp]:
    """Return the order of the values, with ties shuffled.

    Else a file that is sorted by its target would make every column look perfect.
    """
    return np.lexsort((np.random.default_rng(0).random(len(values)), _codes(values)))


def is_copy(x: Cells, y: Cells) -> bool:
    """Return whether the numbers are equal wherever `x` has one, but for a few slips."""
    x, y = x[both := ~np.isnan(x)], y[both]
    surprises = off_mode(y)
    enough = surprises >= (3 if both.all() else EVIDENCE)
    return enough and int(np.count_nonzero(x != y)) <= ERROR_SHARE * surprises


def rank_correlation(x: Cells, y: Cells) -> float:
    """Return Spearman's correlation without its sign, or 0 where too few rows show it."""
    x, y = x[both := ~np.isnan(x)], y[both]
    if min(off_mode(x), off_mode(y)) < (EVIDENCE if both.mean() >= 0.5 else 3 * EVIDENCE):
        return 0.0
    return float(abs(np.corrcoef(_ranks(x), _ranks(y))[0, 1]))


def pairs_off(x: Cells, y: Cells) -> bool:
    """Return whether each value of one goes with one value of the other, but for a few slips and gaps."""
    if np.isnan(x).mean() < 0.5 and distinct(x) > distinct(y):  # Then a gap is no label of its own.
        x, y = x[both := ~np.isnan(x)], y[both]
    surprises = off_mode(y)
    if surprises < EVIDENCE / 2 or len(y) < max(2 * EVIDENCE, 2 * distinct(y)):
        return False
    first, second = _codes(x), _codes(y)
    width = second.max() + 1
    pairs, counts = np.unique(first * width + second, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:width]
    one_to_one = len(set(pairs[commonest] // width)) == len(set(pairs[commonest] % width)) == width
    return bool(one_to_one and len(y) - counts[commonest].sum() <= ERROR_SHARE * surprises)


def marks_a_class(marked: NDArray[np.bool_], y: Cells, coverage: float) -> bool:
    """Return whether the marked rows are of one class, and are at least that share of it."""
    classes, rows = _codes(y), np.count_nonzero(marked)
    if not 0 < rows < len(y):
        return False
    own = classes == np.bincount(classes[marked]).argmax()
    inside, by_chance = np.count_nonzero(own & marked), rows * (1 - own.mean())
    if inside < coverage * own.sum():
        return False
    return bool(by_chance >= 0.8 * EVIDENCE and rows - inside <= ERROR_SHARE * by_chance)


def are_bands(labels: Cells, quantity: Cells) -> bool:
    """Return whether the labels were made by cutting the quantity into ranges, or by rounding it.

    Groups that lie apart by nature, as species do by size, thin out towards each other. A cut goes through
    rows that are as dense as those beside them.
    """
    both = ~np.isnan(labels) & ~np.isnan(quantity)
    labels, quantity = labels[both], quantity[both]
    bands = distinct(labels)
    if off_mode(labels) < EVIDENCE or distinct(quantity) < max(2 * EVIDENCE, 3 * bands):
        return False
    order = _order(quantity)
    cuts = np.flatnonzero(np.diff(labels[order])) + 1
    if len(cuts) != bands - 1:
        return False
    reach = max(len(order) // (10 * bands), 5)
    places = (cuts[:, None] + reach * np.array([-3, -1, 1, 3])).clip(0, len(order) - 1)
    below, across, above = np.diff(quantity[order][places]).T
    return bool((across <= 2 * np.maximum(below, above)).mean() > 0.5)


def predicts(x: Cells, y: Cells, x_ordered: bool, y_ordered: bool) -> bool:
    """Return whether `x` predicts `y` almost perfectly. An `ordered` column holds quantities, not labels.

    Each row's target is guessed from a row with the same input, or the next lower, and the errors are
    compared with chance. No row is guessed from itself, so a column with many rare labels earns nothing by
    memorising.
    """
    if off_mode(y) < EVIDENCE:
        return False
    order = _order(x)
    codes, y = _codes(x)[order], y[order]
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


def parts_of_total(columns: list[Cells], y: Cells) -> list[int]:
    """Return the positions of the columns that give `y` when they are added or subtracted.

    A gap counts as 0.
    """
    if not 2 <= len(columns) <= min(MAX_PARTS, len(y) / 4) or off_mode(y) < EVIDENCE:
        return []
    table = np.nan_to_num(np.column_stack(columns))
    sizes = np.abs(table).max(axis=0).clip(min=1e-12)
    if max(sizes.max(), np.abs(y).max()) > 1e100:
        return []
    some = slice(None, None, max(len(y) // 1000, 1))
    signs = (np.linalg.lstsq(table[some] / sizes, y[some], rcond=None)[0] / sizes).round()
    if np.abs(signs).max() != 1 or np.count_nonzero(signs) < 2:
        return []
    misses = np.count_nonzero(np.abs(table @ signs - y) > 1e-3 * y.std())
    return np.flatnonzero(signs).tolist() if misses <= ERROR_SHARE * off_mode(y) else []


def tells(x: Cells, y: Cells, x_ordered: bool, y_ordered: bool, tries: int, share: float) -> bool:
    """Return whether `x` explains at least that `share` of `y`.

    It is a chi-squared test, which allows for `tries` columns being tested.
    """
    first, second = _groups(x, x_ordered), _groups(y, y_ordered)
    seen = np.zeros((first.max() + 1, second.max() + 1))
    np.add.at(seen, (first, second), 1)
    expected = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / len(y)
    freedom, surprise = (seen.shape[0] - 1) * (seen.shape[1] - 1), math.log(1000 * tries)
    excess = ((seen - expected) ** 2 / expected).sum() - freedom
    # The first is Laurent and Massart's bound on chance, and the second asks for the share.
    return bool(excess > max(2 * math.sqrt(freedom * surprise) + 2 * surprise, share * len(y)))


def _groups(values: Cells, ordered: bool) -> NDArray[np.intp]:
    """Quantiles, or the common labels and then the rest, so that no group has only a few rows."""
    if ordered:
        return _codes(np.floor(_ranks(values) / len(values) * (2 if len(values) < 100 else 4)))
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return _codes(np.where(counts[codes] >= max(EVIDENCE, len(values) / 50), codes, -1.0))
