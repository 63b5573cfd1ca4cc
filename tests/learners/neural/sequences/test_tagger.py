import numpy as np
import pytest
from helpers import LINEAR, assert_close, trained, untrained
from learners.neural.sequences.words import SMALL_RNN, TAGS, WORDS, sentences, unseen
from sklearn.metrics import accuracy_score, f1_score

from colonnade import ConfigError, DataError

DATA = sentences()


@pytest.fixture(scope="module")
def model():
    return trained(DATA, WORDS, TAGS, combiner=LINEAR, epochs=6, batch_size=8, learning_rate=0.03)


@pytest.mark.slow
def test_it_learns_a_context_rule_beside_a_label_with_no_settings():
    training = sentences(500)
    model = trained(training, {"words": "sequence"}, TAGS | {"first": "category"}, combiner=None, epochs=8)
    scores = model.evaluate(unseen(sentences(200, 1), training))
    assert scores["tags"]["token_f1"] > 0.98 and scores["first"]["accuracy"] > 0.95


def test_tags_may_depend_on_other_columns():
    data = DATA | {"tags": [" ".join([row[0]] * len(row.split())) for row in DATA["back"]]}
    data["last"] = [row[0] for row in DATA["back"]]
    model = trained(
        data, WORDS | {"last": "category"}, TAGS, combiner=LINEAR, epochs=10, batch_size=8, learning_rate=0.03
    )
    assert model.predict_one({"words": "a b c", "last": "e"})["tags_predictions"] == ["e"] * 3


def test_each_token_has_one_tag(model):
    words = ["a b", "", None, "never seen before", "a b c " * 1000]
    tags = model.predict({"words": words})["tags_predictions"].to_pylist()
    assert [len(row) for row in tags] == [2, 0, 0, 3, 3000]
    assert set(np.hstack(tags)) <= {"O", "B-next", "B-last"}


def test_metrics_equal_scikit_learns(model):
    test = sentences(80, 1)
    test["tags"][0] = " ".join(["B-new"] * len(test["words"][0].split()))
    scores, predicted = model.evaluate(test, collect_predictions=True, batch_size=7)
    truth, guess = [row.split() for row in test["tags"]], predicted["tags_predictions"].to_pylist()
    flat = np.hstack(truth), np.hstack(guess)
    f1 = f1_score(*flat, labels=["B-next", "B-last", "B-new"], average="micro")
    assert 0 < f1 < 1 and scores["tags"]["token_f1"] == pytest.approx(f1)
    assert scores["tags"]["token_accuracy"] == pytest.approx(accuracy_score(*flat))
    assert scores["tags"]["sequence_accuracy"] == np.mean([a == b for a, b in zip(truth, guess, strict=True)])


def test_text_is_tagged_word_by_word():
    data = {"words": ["Don't go, Ann!", "go"] * 5, "tags": ["O O B-name", "O"] * 5}
    model = trained(data, {"words": "text"}, {"tags": {"type": "text", "decoder": "tagger"}}, epochs=15)
    assert model.predict_one({"words": "Don't go, Ann!"})["tags_predictions"] == "O O B-name"


def test_rows_with_the_wrong_number_of_tags_are_counted_and_named(caplog):
    data = DATA | {"tags": [*DATA["tags"][:4], "O " * 20, *DATA["tags"][5:]]}
    model = trained(data, WORDS, TAGS, epochs=1)
    note = "1 left out for not having one tag for each token of 'words' (first in row 5"
    assert any(note in each for each in model.statistics["notices"])
    caplog.clear()
    without = {name: cells[:4] + cells[5:] for name, cells in data.items()}
    assert_close(model.evaluate(data)["tags"], model.evaluate(without)["tags"])
    assert note in caplog.text


def test_tags_that_seldom_match_are_an_error():
    with pytest.raises(
        DataError, match=r"column 'tags'.* one tag for each token of 'words' \(first in row 1"
    ):
        trained(DATA | {"tags": [f"{row} O" for row in DATA["tags"]]}, WORDS, TAGS)


def test_a_limit_on_the_source_cuts_the_tags_alike():
    model = trained(DATA, {"words": WORDS["words"] | {"preprocessing": {"max_sequence_length": 3}}}, TAGS)
    notices = " ".join(model.statistics["notices"])
    assert "cut to max_sequence_length" in notices and "left out" not in notices


def test_only_the_source_gets_an_encoder_of_steps():
    outputs = {"tags": TAGS["tags"] | {"source": "b"}}
    inputs = {"a": "text", "b": {"type": "text", "tied": "c"}, "c": "text"}
    config = untrained(inputs, outputs).config
    assert [each["encoder"]["type"] for each in config["input_features"]] == ["ngrams", "rnn", "rnn"]
    assert type(untrained())(config).config == config


@pytest.mark.parametrize(
    ("inputs", "output", "message"),
    [
        ({"size": "number"}, {}, "needs a sequence or text input"),
        ({"words": "text", "back": "text"}, {}, r"source: name the input .* 'words', 'back'"),
        (WORDS, {"source": "word"}, "Did you mean 'words'"),
        (WORDS, {"source": "words", "decoder": "generator"}, "source is for a tagger"),
        (WORDS, {"preprocessing": {"max_sequence_length": 4}}, "has the limit of 'words'"),
        (
            {"words": {"type": "text", "encoder": SMALL_RNN | {"reduce_output": "sum"}}},
            {},
            "its reduce_output",
        ),
        ({"words": {"type": "text", "encoder": {"type": "stacked_cnn", "strides": 2}}}, {}, "no strides"),
        ({"words": {"type": "text", "encoder": "ngrams"}}, {}, "doesn't read word by word"),
        ({"words": {"type": "text", "encoder": "tf_idf"}}, {}, "one vector for each token"),
    ],
)
def test_what_cannot_tag_is_refused(inputs, output, message):
    with pytest.raises(ConfigError, match=message):
        trained(DATA, inputs, {"tags": TAGS["tags"] | output})


def weighted(weights, **loss):
    return {"tags": TAGS["tags"] | {"loss": {"class_weights": weights, **loss}}}


@pytest.mark.slow
def test_class_weights_raise_a_tag():
    data = {"words": ["a a"] * 40, "tags": ["O O", "O 7"] * 10 + ["O O"] * 20}
    plain, raised = (
        trained(data, WORDS, weighted(own, label_smoothing=0.01), epochs=15, batch_size=8)
        for own in (None, {7: 20})
    )
    assert plain.predict_one({"words": "a a"})["tags_predictions"] == ["O", "O"]
    assert raised.predict_one({"words": "a a"})["tags_predictions"] == ["O", "7"]


@pytest.mark.parametrize(
    ("weights", "message"),
    [({"B-nxt": 2}, "Did you mean 'B-next'"), ("balanced", "name each token"), ([1, 2], "name each token")],
)
def test_class_weights_must_name_tags(weights, message):
    with pytest.raises(ConfigError, match=message):
        trained(DATA, WORDS, weighted(weights))
