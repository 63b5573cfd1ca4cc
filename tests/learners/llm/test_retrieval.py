import re
import shutil

import numpy as np
import pytest
import torch
from learners.llm.small import (
    ALL_TRAIN,
    LABEL,
    LORA,
    SGD,
    base,
    config,
    plain,
    prompt_texts,
    prompts,
    rows,
    trained,
)

import colonnade
from colonnade.config.load import resolve
from colonnade.errors import DataError, ModelError
from colonnade.features.layout import Layout

pytestmark = pytest.mark.slow

DATA, NEW = rows(12), rows(4, seed=1)
RANDOM = {"retrieval": {"type": "random", "k": 3}}


def turns(text):
    return re.findall(r"<\|start\|>\w+\n(.*?)<\|end\|>", text, re.DOTALL)


def test_random_examples_are_other_training_rows_and_depend_on_the_row_alone(tmp_path):
    model = trained(DATA, prompt=RANDOM, preprocessing=ALL_TRAIN)
    answers, texts = dict(zip(DATA["question"], DATA["answer"], strict=True)), prompt_texts(model, DATA)
    for question, (*shots, asked) in zip(DATA["question"], map(turns, texts), strict=True):
        assert asked == question and question not in shots[::2] and len(set(shots[::2])) == 3
        assert [answers[each] for each in shots[::2]] == shots[1::2]
    assert len({turns(text)[0] for text in texts}) > 3
    backwards = {name: cells[::-1] for name, cells in DATA.items()}
    trained(backwards, prompt=RANDOM, preprocessing=ALL_TRAIN).save(tmp_path / "model")
    assert prompt_texts(colonnade.Model.load(tmp_path / "model"), backwards) == texts[::-1]


def test_semantic_examples_are_the_nearest_rows_and_fill_the_context(tmp_path):
    encoder = shutil.copytree(base("gpt2"), tmp_path / "encoder")
    prompt = {
        "template": "{__context__}|{question}",
        "chat_template": False,
        "retrieval": {"type": "semantic", "k": 2, "model_name": str(encoder)},
    }
    words = {"cat": "yes", "cat dog": "no", "bird one two": "maybe"}
    model = trained(DATA, LABEL | {"decoder": {"match": words}}, prompt=prompt, preprocessing=ALL_TRAIN)
    network, tokenizer = plain(encoder)

    def vector(text):
        with torch.no_grad():
            mean = network.transformer(torch.tensor([tokenizer(text).input_ids])).last_hidden_state[0].mean(0)
        return (mean / mean.norm()).numpy()

    known, expected = np.stack([vector(text) for text in DATA["question"]]), []
    for question in NEW["question"]:
        nearest = [at for at in np.argsort(known @ vector(question)) if DATA["question"][at] != question][-2:]
        shots = [f"{DATA['question'][at]}\n{words[DATA['label'][at]]}" for at in nearest]
        expected.append("\n\n".join(shots) + f"|{question}")
    model.save(tmp_path / "model")
    for each in (model, colonnade.Model.load(tmp_path / "model")):
        assert prompt_texts(each, NEW) == expected
    shutil.rmtree(encoder)
    with pytest.raises(ModelError, match=r"prompt\.retrieval\.model_name: .* is no longer at"):
        colonnade.Model.load(tmp_path / "model").predict(NEW)


def test_long_examples_are_cut_and_the_log_shows_only_the_row(caplog):
    caplog.set_level("INFO", "colonnade")
    data = DATA | {"question": [*DATA["question"][:-1], "red " * 500]}
    given = config(
        prompt=RANDOM, adapter=LORA, trainer=SGD, preprocessing={"global_max_sequence_length": 128}
    )
    model = colonnade.Model(given, threads=1)
    model.train(data, validation_set=data)
    assert max(map(len, prompts(model, data))) <= 128 - 6
    assert "retrieved examples that had to be cut" in caplog.text
    shown = re.findall(r"Epoch 1: input '(.*?)', target", caplog.text)
    assert shown and set(shown) <= set(DATA["question"])


def test_a_warm_start_keeps_the_earlier_rows_and_takes_the_newer_answer():
    model = trained(DATA, prompt=RANDOM)
    before = dict(model.network.prompts.retriever.rows)
    new = {"question": [min(before), *(f"cat {at}" for at in range(11))], "answer": ["one two one"] * 12}
    model.train(new, warm_start=True)
    assert dict(model.network.prompts.retriever.rows) == before | dict.fromkeys(
        new["question"], "one two one"
    )


def test_a_warm_start_keeps_the_commit_of_a_base_on_the_hub():
    own = resolve(config(base_model="owner/name", adapter=LORA))
    earlier, new = Layout.of(own), Layout.of(own)
    earlier.joint.base.saved = {"folder": None, "revision": "a" * 40}
    new.go_on_from(earlier)
    assert new.under(own).joint.base.revision == "a" * 40


def test_retrieval_needs_enough_rows():
    with pytest.raises(ModelError, match="Retrieval takes its examples from a table"):
        colonnade.Model(config(prompt=RANDOM)).predict(DATA)
    with pytest.raises(DataError, match="takes 4 training rows with different inputs"):
        trained(
            {"question": ["a", "b", "c"] * 4, "answer": ["d"] * 12}, prompt=RANDOM, preprocessing=ALL_TRAIN
        )
