"""Rare labels, e-mail addresses and phone numbers stay out of the saved model and its exports."""

import numpy as np
import pytest
from helpers import trained

from colonnade.features.privacy import keepable

ROWS = 120
WORDS = {"type": "text", "encoder": {"type": "embed", "embedding_size": 4}}
INPUTS = {
    "category": "category",
    "mode": {"type": "category", "preprocessing": {"missing_value_strategy": "fill_with_mode"}},
    "binary": "binary",
    "set": "set",
    "bag": "bag",
    "sequence": "sequence",
    "words": WORDS,
    "ngrams": "text",
}
# A name in one row, and an address and a phone number in three.
PLANTED = ["Zebulon", *["quillfeather@example.com"] * 3, *["415-555-0173"] * 3]
SECRETS = [b"zebulon", b"quillfeather", b"555-0173", b'"0173"']


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    cells = PLANTED + [["red", "blue", "help@example.org"][row % 3] for row in range(ROWS - len(PLANTED))]
    data = dict.fromkeys(INPUTS, cells) | {"y": np.arange(ROWS) % 3 * 1.0}
    data["binary"] = ["Zebulon"] + ["nobody"] * (ROWS - 1)
    data["mode"] = [f"Zebulon{row}" for row in range(ROWS - 1)] + [None]
    data["words"] = [f"write to {cell}, please" for cell in cells]
    model = trained(data, INPUTS, {"y": "number"}, epochs=1)
    model.save(folder := tmp_path_factory.mktemp("privacy") / "model")
    return model, data, folder


def test_no_file_of_a_model_holds_a_rare_label(run):
    saved = b"".join(path.read_bytes() for path in run[2].iterdir()).lower()
    assert [secret for secret in SECRETS if secret in saved] == []
    assert b"help@example.org" in saved and b'"blue"' in saved and b'"please"' in saved


def test_a_rare_label_is_answered_as_an_unseen_one(run):
    model, data, _ = run
    row = {name: data[name][0] for name in INPUTS}
    stranger = {name: cell.replace("Zebulon", "Xiuvvq") for name, cell in row.items()} | {"ngrams": "Zebulon"}
    assert model.predict_one(row) == model.predict_one(stranger)


def test_an_output_of_addresses_keeps_all_its_classes():
    data = {"x": np.arange(40.0), "y": ["ann@example.com"] + ["b@example.com", "c@example.com", "c"] * 13}
    assert "ann@example.com" in trained(data, {"x": "number"}, {"y": "category"}, epochs=1).classes("y")


def test_a_tiny_table_keeps_its_words_but_no_address():
    assert keepable({"red": 1, "Ann <ann@example.com>": 2, "+49 30 1234567": 1}, 4, "c") == {"red": 1}


def test_bare_digits_are_a_phone_number_only_under_such_a_name():
    counts = {"4155550173": 3, "2024-03-01": 3, "02134-1234": 3}
    assert keepable(counts, 100, "product") == counts
    assert "4155550173" not in keepable(counts, 100, "phone")
