"""Tokens and n-grams in bulk equal those of a plain loop."""

import json
import random
import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from colonnade.features import ngrams
from colonnade.learners.neural.loaders import bucketed
from colonnade.tables.cache import Cache
from colonnade.tables.parse.tokens import members, tokenize
from colonnade.tables.ragged import Ragged, concatenate


def rows_of(ragged):
    return [each.tolist() for each in np.split(ragged.values, ragged.offsets[1:-1])]


def words(tokens):
    known = tokens.words.to_pylist()
    return [[known[code] for code in row] for row in rows_of(tokens.codes)]


def texts(seed, count=60):
    draw = random.Random(seed)
    return ["".join(draw.choices("abé_1ж  \n.,'", k=draw.randrange(30))) for _ in range(count)]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())])
def test_tokens_are_those_of_a_loop(seed, kind):
    cells = texts(seed)
    array = pa.array([None, *cells], kind)[1:]
    loops = {
        "space": str.split,
        "space_punct": re.compile(r"\w+|[^\w\s]").findall,
        "characters": list,
        "comma": lambda text: [each.strip() for each in text.split(",") if each.strip()],
        "stripped": lambda text: [text.strip()] * bool(text.strip()),
    }
    for tokenizer, loop in loops.items():
        assert words(tokenize(array, tokenizer)) == [loop(text) for text in cells], tokenizer


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("我爱NLP。", ["我", "爱", "nlp", "。"]),
        ("กินข้าว", ["กิ", "น", "ข้", "า", "ว"]),
        ("नमस्ते दुनिया!", ["नमस्ते", "दुनिया", "!"]),
        ("Cafe\u0301\u00a0CAFÉ", ["café", "café"]),
        ("good👍🏽ok", ["good", "👍🏽", "ok"]),
        (None, []),
    ],
)
def test_any_script(text, expected):
    assert words(tokenize(pa.array([text], pa.string()), "space_punct", lowercase=True)) == [expected]


@pytest.mark.parametrize("write", [json.dumps, repr, lambda items: str(np.array(items)), lambda items: items])
def test_a_list_is_read_however_it_was_written(write):
    lists = [["new york", "it's", 'a "b"', "é"], [], ["x"]]
    assert words(tokenize(pa.array([write(each) for each in lists]), "space")) == lists


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("set()", []),
        ("frozenset({'a b'})", ["a b"]),
        (' ["a", "b"]', ["a", "b"]),
        ('["a", null, "null"]', ["a", "null"]),
        ("['a' None nan 'b']", ["a", "b"]),
        ("[np.str_('new york'), np.int64(7), np.float64(nan)]", ["new york", "7"]),
    ],
)
def test_a_list_is_read_as_pandas_and_json_write_it(text, expected):
    assert words(tokenize(pa.array([text, "", None, "x"]), "space")) == [expected, [], [], ["x"]]


@pytest.mark.parametrize("text", ["[CLS] a [SEP]", "set() a", "(nanny)", "[nullnull]", " set"])
def test_brackets_around_words_are_not_a_list(text):
    assert words(tokenize(pa.array([text]), "space")) == [text.split()]


@pytest.mark.parametrize("cells", [["7.0 8"], ["[7, 8.0]"], [[7, 8]], [[7.0, None, 8.0]], [[" 7", "8"]]])
def test_a_member_has_one_identity(cells):
    assert words(members(pa.array(cells), "space")) == [["7", "8"]]


def documented_keys(tokens):
    """The specification at the top of features/ngrams.py, in Python's integers."""
    size, golden = 2**64, 0x9E3779B97F4A7C15

    def mix(x):
        x %= size
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % size
        x = (x ^ x >> 27) * 0x94D049BB133111EB % size
        return x ^ x >> 31

    hashes = [sum(mix(ord(c) + (i + 1) * golden) for i, c in enumerate(word)) for word in tokens]
    hashes += [mix(first) + second for first, second in pairwise(hashes)]
    keys = {mix(each) >> 41 for each in hashes}
    for word in (f" {word[:40]} " for word in tokens):
        for run in (word[at : at + n] for n in (3, 4) for at in range(len(word) - n + 1)):
            h = 0
            for c in run:
                h = (h + ord(c)) * golden
            keys.add((mix(h) >> 41) + 2**23)
    return sorted(keys)


@pytest.mark.parametrize("seed", range(3))
def test_ngrams_follow_their_specification(seed, monkeypatch):
    monkeypatch.setattr(ngrams, "PIECE_TOKENS", 17)
    tokens = tokenize(pa.array([*texts(seed), "x" * 99, ""]), "space_punct")
    assert rows_of(concatenate(ngrams.ngrams(tokens))) == [documented_keys(row) for row in words(tokens)]


def test_ngram_counts_merge_exactly():
    cells = texts(0)
    first, second = (ngrams.NgramCounts(lambda own: tokenize(own, "space"), 99) for _ in range(2))
    for counts, part in ((first, cells[:7]), (second, cells[7:8]), (second, cells[8:])):
        counts.update(pa.array(part))
    first.merge(second)
    expected = Counter(key for text in cells for key in documented_keys(text.split()))
    assert dict(zip(first.keys.tolist(), first.counts.tolist(), strict=True)) == expected


def test_the_cache_gives_ragged_rows_back():
    rows = [[1, 2], [], [3], [], [4, 5, 6]]
    whole = Ragged.of_lengths(np.arange(1, 7), [len(row) for row in rows])
    with Cache() as cache:
        for part in (slice(2), slice(2, 5)):
            cache.append({"x": whole[part], "none": whole[part].head(0)})
        taken = cache.take(np.array([4, 1, 0, 4]))
    assert rows_of(taken["x"]) == [rows[4], [], rows[0], rows[4]] and rows_of(taken["none"]) == [[]] * 4


def test_bucketing_keeps_every_row_and_saves_padding():
    draw = np.random.default_rng(0)
    sizes, order = draw.integers(1, 100, 1003), np.stack([draw.permutation(1003) for _ in range(2)])
    sorted_order = bucketed(order, sizes, 10, draw)
    assert (np.sort(sorted_order) == np.arange(1003)).all()
    longest = sizes[sorted_order[:, :1000]].reshape(2, 100, 10).max(axis=(0, 2))
    assert longest.mean() < 1.25 * sizes.mean() and (np.diff(longest) < 0).sum() > 30
