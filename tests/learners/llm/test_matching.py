import re

import pytest
from learners.llm.small import LABEL, LORA, SGD, rows, trained

from colonnade.errors import ConfigError

pytestmark = pytest.mark.slow

DATA = rows(12)
PATTERNS = {"cat dog": "^[a-m]", "cat": "[a-z]{2}"}  # The first that is found wins.
MATCH = {label: {"type": "regex", "value": value} for label, value in PATTERNS.items()} | {
    "bird one two": "zzz"
}


def labels(**decoder):
    generation = {"generation": {"max_new_tokens": 6}} if decoder["match"] is MATCH else {}
    return (
        trained(DATA, LABEL | {"decoder": decoder}, **generation)
        .predict(DATA)["label_predictions"]
        .to_pylist()
    )


def test_a_regex_finds_the_label_in_the_generated_text_and_other_rows_fall_back():
    texts = trained().predict(DATA)["answer_predictions"].to_pylist()
    found = [next((label for label, own in PATTERNS.items() if re.search(own, text)), None) for text in texts]
    assert set(found) == {*PATTERNS, None}
    assert labels(match=MATCH, fallback_label="bird one two") == [own or "bird one two" for own in found]
    scored = labels(match={"cat dog": "cat dog", "cat": "cat", "bird one two": "zzz"})
    assert labels(match=MATCH) == [own or likeliest for own, likeliest in zip(found, scored, strict=True)]


def test_a_label_that_would_be_read_as_another_is_not_taught():
    with pytest.raises(ConfigError, match="taught to say 'cat', which would be read as the label 'cat dog'"):
        trained(DATA, LABEL | {"decoder": {"match": MATCH}}, adapter=LORA, trainer=SGD)
