"""Seeded rows of tokens, with rules that only their order tells."""

import numpy as np

LETTERS = list("abcdef")
SMALL_RNN = {"type": "rnn", "embedding_size": 16, "state_size": 16}
SMALL_GENERATOR = {"type": "generator", "embedding_size": 16, "state_size": 32}
WORDS = {"words": {"type": "sequence", "encoder": SMALL_RNN}}
TAGS = {"tags": {"type": "sequence", "decoder": "tagger"}}
BACK = {"back": {"type": "sequence", "decoder": SMALL_GENERATOR, "preprocessing": {"max_sequence_length": 9}}}


def tags_of(row):
    """What follows an a, and what comes before a b."""
    before, after = ["", *row[:-1]], [*row[1:], ""]
    return [
        "B-next" if a == "a" else "B-last" if b == "b" else "O" for a, b in zip(before, after, strict=True)
    ]


def sentences(rows=60, seed=0):
    random = np.random.default_rng(seed)
    words = [random.choice(LETTERS, random.integers(1, 8)).tolist() for _ in range(rows)]
    return {
        "words": [" ".join(row) for row in words],
        "tags": [" ".join(tags_of(row)) for row in words],
        "back": [" ".join(row[::-1]) for row in words],
        "first": [row[0] for row in words],
        "size": [float(len(row)) for row in words],
    }


def unseen(data, training):
    """The rows whose words are in no training row."""
    known = set(training["words"])
    kept = [row for row, words in enumerate(data["words"]) if words not in known]
    return {name: [cells[row] for row in kept] for name, cells in data.items()}


def assert_same_tokens(first, second):
    for name in first.column_names:
        one, other = first[name].to_pylist(), second[name].to_pylist()
        if name.endswith("_predictions"):
            assert one == other
        else:
            np.testing.assert_allclose(np.hstack(one), np.hstack(other), rtol=0, atol=1e-5, err_msg=name)
