from itertools import product

import numpy as np
import pytest
import torch
from helpers import trained, untrained
from learners.neural.sequences.words import BACK, SMALL_GENERATOR, WORDS, sentences, unseen

from colonnade import ConfigError
from colonnade.learners.neural.layers.beam_search import search


@pytest.mark.slow
def test_it_reverses_a_sequence():
    training = sentences(800)
    outputs = {"back": BACK["back"] | {"decoder": SMALL_GENERATOR | {"state_size": 64}}}
    model = trained(training, WORDS, outputs, combiner=None, epochs=12)
    assert model.evaluate(unseen(sentences(200, 1), training))["back"]["sequence_accuracy"] > 0.9


@pytest.mark.slow
def test_it_writes_text_from_plain_columns_as_it_was_written():
    names, places = ["Ann", "Bo", "O'Neil", "Di", "Ed"], ["Oslo", "New York", "東京", "Rome (Italy)"]
    rows = list(product(names, places))
    held_out = rows[::7]
    rows = [row for row in rows if row not in held_out] * 10

    def table(rows):
        texts = [f"Hi, {name}! You're in {place}." for name, place in rows]
        return {"name": [row[0] for row in rows], "place": [row[1] for row in rows], "text": texts}

    inputs = {"name": "category", "place": "category"}
    model = trained(table(rows), inputs, {"text": "text"}, combiner={"type": "concat"}, epochs=25)
    assert model.predict(table(held_out))["text_predictions"].to_pylist() == table(held_out)["text"]


@pytest.mark.parametrize(
    ("tokenizer", "text"), [("characters", "a  b"), ("comma", "a b,c"), ("space", "A, b")]
)
def test_text_is_joined_as_it_was_split(tokenizer, text):
    output = {"type": "text", "decoder": SMALL_GENERATOR, "preprocessing": {"tokenizer": tokenizer}}
    model = trained({"x": [1, 2] * 4, "y": [text] * 8}, {"x": "number"}, {"y": output}, epochs=30)
    assert model.predict_one({"x": 1})["y_predictions"] == text


@pytest.mark.parametrize("seed", range(4))
def test_a_wide_beam_finds_the_likeliest_row(seed):
    rows, limit = 6, 4
    table = (2 * torch.randn(rows, limit, 5, 5, generator=torch.Generator().manual_seed(seed))).log_softmax(
        -1
    )

    def advance(tokens, state):
        return table[state[0], state[1], tokens[:, 0]], [state[0], state[1] + 1]

    def chance(row, codes):
        path = [0, *codes, 0][: limit + 1]
        return sum(table[row, step, path[step], path[step + 1]].item() for step in range(len(path) - 1))

    def found(width):
        state = [torch.arange(rows), torch.zeros(rows, dtype=torch.long)]
        codes, _, totals = search(advance, state, rows, width, limit, torch.device("cpu"))
        return [tuple(row[row > 0].tolist()) for row in codes], totals.tolist()

    every = [codes for length in range(1, limit + 1) for codes in product((2, 3, 4), repeat=length)]
    assert found(200)[0] == [max(every, key=lambda codes, row=row: chance(row, codes)) for row in range(rows)]
    for width in (1, 2, 200):
        codes, totals = found(width)
        assert totals == pytest.approx([chance(*each) for each in enumerate(codes)], abs=1e-5)


@pytest.mark.slow
def test_loss_and_perplexity_follow_from_the_probabilities():
    data = sentences()
    model = trained(data, WORDS, BACK, epochs=12)
    predicted = model.predict(data).to_pydict()
    ended = [row for row, tokens in enumerate(predicted["back_predictions"]) if len(tokens) < 9]
    own = {"words": data["words"], "back": predicted["back_predictions"]}
    scores = model.evaluate({name: [cells[row] for row in ended] for name, cells in own.items()})["back"]
    logs = np.log(predicted["back_probability"])[ended]
    steps = np.array([len(tokens) + 1 for tokens in predicted["back_predictions"]])[ended]
    assert scores["loss"] == pytest.approx(np.mean(-logs / steps), rel=1e-4)
    assert scores["perplexity"] == pytest.approx(np.exp(-logs.sum() / steps.sum()), rel=1e-4)
    assert scores["token_accuracy"] == scores["sequence_accuracy"] == 1


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (BACK | {"size": {"type": "number", "dependencies": ["back"]}}, "written by a generator"),
        ({"back": {"type": "text", "preprocessing": {"ngrams": True}}}, "are for inputs"),
        ({"back": {"type": "sequence", "loss": {"class_weights": [1]}}}, "name each token"),
        ({"size": {"type": "number", "source": "words"}}, "has no source"),
        ({"back": "bag"}, "not an output"),
    ],
)
def test_what_cannot_be_honoured_is_refused(outputs, message):
    with pytest.raises(ConfigError, match=message):
        untrained(WORDS, outputs)


def test_inputs_keep_their_steps_unless_told_otherwise():
    inputs = {
        "text": "text",
        "series": {"type": "timeseries", "encoder": "rnn"},
        "reduced": {"type": "sequence", "encoder": {"reduce_output": "sum"}},
    }
    encoders = [each["encoder"] for each in untrained(inputs, BACK).config["input_features"]]
    assert [each["reduce_output"] for each in encoders] == [None, None, "sum"]


@pytest.mark.slow
def test_rows_that_stop_at_the_length_limit_are_counted(caplog):
    data = {"x": ["short", "long"] * 20, "y": ["a", "b c d"] * 20}
    outputs = {"y": {"type": "sequence", "preprocessing": {"max_sequence_length": 2}}}
    model = trained(data, {"x": "category"}, outputs, epochs=30)
    model.predict({"x": ["short", "long", "long"]})
    assert "Output 'y': 2 stopped at max_sequence_length, 2 tokens." in caplog.text
    model.predict_one({"x": "long"})
    assert "Output 'y': 1 stopped" in caplog.text
