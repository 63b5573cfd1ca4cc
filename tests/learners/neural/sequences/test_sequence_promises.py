"""The promises, for models that read and write steps."""

import json

import numpy as np
import pyarrow as pa
import pytest
from helpers import rows_of, same_weights, trained
from learners.neural.sequences.words import (
    BACK,
    SMALL_GENERATOR,
    SMALL_RNN,
    TAGS,
    WORDS,
    assert_same_tokens,
    sentences,
)

from colonnade import Callback, ConfigError, Model
from colonnade.learners.neural import sequence_outputs

DATA = sentences()
DATA["tags"][3] = DATA["back"][5] = None
STEPS = {"type": "sequence_concat"}
INPUTS = WORDS | {"size": "number", "other": {"type": "text", "column": "words", "encoder": "stacked_cnn"}}
INPUTS["other"]["preprocessing"] = {"tokenizer": "characters"}
OUTPUTS = {
    "tags": {"type": "sequence", "source": "words", "decoder": {"type": "tagger", "use_attention": True}},
    "back": BACK["back"] | {"decoder": SMALL_GENERATOR | {"beam_width": 3}, "dependencies": ["first"]},
    "first": {"type": "category", "dependencies": ["tags"], "reduce_dependencies": "attention"},
}
ODD = {
    "words": [*sentences(9, 1)["words"], "", None, "new", "a b " * 150],
    "size": [1.0] * 13,
}


@pytest.fixture(
    scope="module", params=[{"num_members": 2, "output_size": 16}, STEPS], ids=["members", "steps"]
)
def model(request):
    return trained(DATA, INPUTS, OUTPUTS, combiner=request.param, epochs=4)


def test_a_row_has_one_answer(model):
    together = model.predict(ODD, logits=True)
    alone = [model.predict_one(row, logits=True) for row in rows_of(ODD)]
    assert_same_tokens(together, pa.Table.from_pylist(alone, together.schema))
    assert np.isfinite(together["back_probability"]).all() and np.isfinite(together["tags_probability"]).all()


def test_metrics_depend_neither_on_batches_nor_on_the_room_for_logits(model, monkeypatch):
    whole = model.evaluate(DATA)
    monkeypatch.setattr(sequence_outputs, "MAX_LOGITS", 700)
    pieces = model.evaluate(DATA, batch_size=23)
    for name in ("tags", "back"):
        assert pieces[name].pop("overall_stats") == whole[name].pop("overall_stats")
        assert pieces[name] == pytest.approx(whole[name], rel=1e-5)
        assert np.isfinite(model.statistics["validation"][name]["perplexity"]).all()


@pytest.mark.slow
def test_a_saved_model_writes_every_format(model, tmp_path):
    model.save(tmp_path / "model")
    loaded, expected = Model.load(tmp_path / "model", progress=False), model.predict(ODD)
    assert loaded.predict(ODD) == expected
    for name in ("out.jsonl", "out.csv", "out.parquet"):
        assert loaded.predict(ODD, output=tmp_path / name) == len(expected)
    written = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [row["tags_predictions"] for row in written] == expected["tags_predictions"].to_pylist()


def test_activations_are_of_layers_with_one_vector_for_a_row(model):
    found = model.collect_activations(ODD, ["last_hidden", "words_encoder_output"])
    assert found.column_names == ["first_last_hidden", "words_encoder_output"]


def test_accumulation_equals_the_large_batch():
    inputs = {"words": {"type": "sequence", "encoder": SMALL_RNN | {"dropout": 0, "token_dropout": 0}}}
    data = DATA | {"weight": np.linspace(0.5, 2, len(DATA["words"]))}
    settings = {"optimizer": "sgd", "learning_rate": 0.1, "weight_column": "weight", "epochs": 1}
    large = trained(data, inputs, TAGS | BACK, batch_size=18, **settings)
    small = trained(data, inputs, TAGS | BACK, batch_size=6, gradient_accumulation_steps=3, **settings)
    assert same_weights(large, small, atol=1e-5)


class Stop(Callback):
    def on_train_batch_end(self, trainer, task, outputs, batch, batch_idx):
        if trainer.global_step == 3:
            raise SystemExit


@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    def run(**options):
        return trained(DATA, WORDS, TAGS | BACK, run=options, epochs=3, steps_per_checkpoint=1)

    with pytest.raises(SystemExit):
        run(output_directory=tmp_path, callbacks=[Stop()])
    assert same_weights(run(output_directory=tmp_path, resume=True), run())


def test_reduce_input_chooses_the_step():
    inputs = {"words": {"type": "sequence", "encoder": {"type": "embed", "embedding_size": 8}}}
    outputs = {"first": {"type": "category", "reduce_input": "last"}}
    model = trained(DATA, inputs, outputs, combiner=STEPS)
    answers = model.predict({"words": ["a b", "c d e b", "b a"]})["first_probabilities"].to_pylist()
    assert answers[0] == pytest.approx(answers[1]) and answers[0] != pytest.approx(answers[2])


@pytest.mark.parametrize(
    ("inputs", "output", "combiner", "message"),
    [
        ({"size": "number"}, {}, {}, "needs an input to be a sequence"),
        (WORDS, {}, {"main_sequence_feature": "word"}, "Did you mean 'words'"),
        (WORDS | {"size": "number"}, {}, {"main_sequence_feature": "size"}, "needs 'size' to be a sequence"),
        (WORDS, {"reduce_input": None}, {}, "needs one vector"),
        (WORDS, {"reduce_input": "concat"}, {}, "rows differ in length"),
    ],
)
def test_sequence_concat_refuses_what_it_cannot_do(inputs, output, combiner, message):
    with pytest.raises(ConfigError, match=message):
        trained(DATA, inputs, {"first": {"type": "category"} | output}, combiner=STEPS | combiner)


def test_mixed_precision_trains():
    inputs = WORDS | {"other": {"type": "sequence", "column": "words", "encoder": "transformer"}}
    model = trained(DATA, inputs, OUTPUTS, use_mixed_precision=True, epochs=1)
    assert np.isfinite(model.evaluate(DATA)["combined"]["loss"])
