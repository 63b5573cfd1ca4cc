import numpy as np
import pytest

from colonnade import DataError
from colonnade.config.preprocessing import resolve_preprocessing
from colonnade.tables.hashing import hash_rows, hash_texts
from colonnade.tables.open import open_source
from colonnade.tables.splits import assign


def parts(cells, seed=0, **section):
    return assign(open_source({"c": cells}), resolve_preprocessing(section), seed)


def test_the_hashes_are_fixed():
    assert hash_texts(["a"]).tolist() == [3405396810240292928]
    assert hash_rows(np.arange(2), 42, "split").tolist() == [17458371704177201933, 12239383883562476039]


def test_a_random_split_meets_its_shares_and_follows_the_seed():
    first, again, other = (parts(range(100), seed, split="random") for seed in (0, 0, 1))
    assert np.bincount(first).tolist() == [70, 10, 20]
    assert first.tolist() == again.tolist() != other.tolist()


def test_a_fixed_split_reads_numbers_and_words():
    split = {"type": "fixed", "column": "c"}
    assert parts(["0", "1.0", "Test", "train"], split=split).tolist() == [0, 1, 2, 0]
    with pytest.raises(DataError, match=r"row 2, column 'c'.*has 3"):
        parts([0, 3], split=split)


def test_a_stratified_split_keeps_each_classs_shares():
    cells = np.array(["a"] * 100 + ["b"] * 10 + ["c"])
    found = parts(cells, split={"type": "stratify", "column": "c"})
    counts = [np.bincount(found[cells == label], minlength=3).tolist() for label in "abc"]
    assert counts == [[70, 10, 20], [7, 1, 2], [1, 0, 0]]


def test_a_datetime_split_trains_on_the_past():
    days = np.random.default_rng(0).permutation(np.repeat(np.arange(20), 3))
    found = parts((np.datetime64("2020-01-01") + days).astype(str), split={"type": "datetime", "column": "c"})
    assert [(days[found == part].min(), days[found == part].max()) for part in range(3)] == [
        (0, 13),
        (14, 15),
        (16, 19),
    ]


def test_a_hash_split_depends_on_the_value_alone():
    split = {"type": "hash", "column": "c"}
    found = parts(range(1000), split=split)
    assert (
        parts([str(value) for value in range(500, 600)], 9, split=split).tolist() == found[500:600].tolist()
    )
    assert np.bincount(found) / 1000 == pytest.approx([0.7, 0.1, 0.2], abs=0.05)


def test_a_sample_leaves_the_other_rows_unused():
    assert np.bincount(parts(range(100), sample_ratio=0.25)).tolist() == [25, 0, 0, 75]
