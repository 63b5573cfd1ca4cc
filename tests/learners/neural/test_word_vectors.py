"""`pretrained_embeddings` starts an encoder from a file of word vectors."""

import numpy as np
import pytest
from helpers import LINEAR, assert_same, trained

import colonnade

DATA = {"x": ["red", "blue", "green"] * 20, "y": [0, 1, 1] * 20}
VECTORS = "red 0.25 0.5 0.75\nsky 9 9 9\nblue -1 -2 -3\n"


def fitted(path, kind="text", encoder="embed"):
    own = {"type": encoder, "pretrained_embeddings": str(path), "embeddings_trainable": False}
    return trained(DATA, {"x": {"type": kind, "encoder": own}}, {"y": "binary"}, LINEAR)


@pytest.mark.parametrize(("kind", "encoder"), [("text", "rnn"), ("category", "dense"), ("set", "embed")])
def test_the_vectors_become_weights_and_the_model_needs_no_file(tmp_path, kind, encoder):
    (path := tmp_path / "vectors.txt").write_text("3 3\r\n" + VECTORS.replace("\n", "\r\n"), "utf-8-sig")
    model = fitted(path, kind, encoder)
    tables = [each for each in model.collect_weights().values() if each.ndim == 2 and each.shape[1] == 3]
    rows = np.concatenate(tables).tolist()
    assert [0.25, 0.5, 0.75] in rows and [-1, -2, -3] in rows and [9, 9, 9] not in rows
    model.save(tmp_path / "model")
    path.unlink()
    assert_same(colonnade.Model.load(tmp_path / "model").predict(DATA), model.predict(DATA))


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "can't be opened"), ("sky 1 2\n", "has no word of"), (VECTORS + "green 1 x 3\n", "line 4 of")],
)
def test_a_file_that_is_of_no_use_is_refused(tmp_path, text, message):
    if text:
        (tmp_path / "vectors.txt").write_text(text)
    with pytest.raises(colonnade.ConfigError, match=message):
        fitted(tmp_path / "vectors.txt")
