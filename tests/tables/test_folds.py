"""Folds are alike, and keep the copies of a row together."""

import numpy as np

from colonnade.tables.folds import Folds, copies, deal
from colonnade.tables.ragged import Ragged

RANDOM = np.random.default_rng(0)


def test_every_fold_gets_its_share_of_a_rare_class():
    classes = RANDOM.permutation([1] * 10 + [0] * 493)
    parts = deal(classes, np.arange(503), 5, seed=1)
    assert np.ptp(np.bincount(parts)) <= 1 and set(np.bincount(parts[classes == 1])) <= {1, 2, 3}
    assert (parts == deal(classes, np.arange(503), 5, seed=1)).all()
    assert (parts != deal(classes, np.arange(503), 5, seed=2)).any()


def test_copies_of_a_row_share_a_fold():
    x, y = RANDOM.normal(size=(100, 3)), RANDOM.integers(2, size=100)
    x[::7, 0] = np.nan
    words = Ragged.of_lengths(RANDOM.integers(1, 999, 300), [3] * 100)
    rows = np.concatenate([np.arange(100), RANDOM.integers(30, size=150)])
    for inputs in (x, words):
        parts = deal(y[rows], copies([inputs[rows]], [y[rows]]), 5, seed=0)
        assert (parts == parts[rows]).all()


def test_rows_that_are_equal_by_chance_are_no_copies():
    few = RANDOM.integers(4, size=(1000, 3))
    assert len(set(copies([few], [few.sum(axis=1) % 2]))) == 1000
    # Columns that go together meet more often than chance has it, but their targets then differ.
    shop = RANDOM.integers(300, size=1000)
    assert len(set(copies([np.stack([shop, shop, shop], 1)], [RANDOM.integers(2, size=1000)]))) == 1000


def test_a_validation_set_never_trains():
    folds = Folds(np.array([0, 1, 2, 2]), (2,))
    [(trains, held)] = folds
    assert trains.tolist() == folds.trains.tolist() == (~held).tolist() == [True, True, False, False]
