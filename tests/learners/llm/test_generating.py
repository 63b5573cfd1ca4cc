import json
import re

import jsonschema
import numpy as np
import pytest
import torch
from learners.llm.small import LABEL, base, chat_ids, plain, rows, trained

pytestmark = pytest.mark.slow  # Importing transformers takes seconds.

KINDS = ["llama", "gpt2", "gemma2", "bloom", "mamba"]
TASK = "red green blue cat dog bird one two three"
DATA = rows(12)


def column(model, name="answer_predictions", data=DATA, **settings):
    return model.predict(data, **settings)[name].to_pylist()


def generated(folder, texts, **settings):
    """By transformers, one by one."""
    model, tokenizer = plain(folder)
    for text in texts:
        ids = torch.tensor([chat_ids(tokenizer, text)])
        new = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **settings)[0]
        new = new[ids.shape[1] :]
        yield tokenizer.decode(new, skip_special_tokens=True).strip(), ids.shape[1], len(new)


@pytest.mark.parametrize("kind", KINDS)
def test_batched_generation_equals_transformers_one_by_one(kind):
    model = trained(base_model=base(kind), prompt={"task": TASK})
    ours = model.predict(DATA).select(["answer_predictions", "answer_prompt_tokens", "answer_output_tokens"])
    theirs = list(generated(base(kind), [f"{TASK}\n\n{each}" for each in DATA["question"]], max_new_tokens=6))
    assert [tuple(row.values()) for row in ours.to_pylist()] == theirs
    assert model.network.runner.is_plain == (kind in ("llama", "gpt2"))


def test_finished_rows_leave_the_batch_and_only_the_last_step_has_logits():
    model, shapes = trained(generation={"max_new_tokens": 20}), []
    head = model.network.model.get_output_embeddings()
    head.register_forward_hook(lambda module, given, logits: shapes.append(logits.shape[:-1].numel()))
    lengths = column(model, "answer_output_tokens")
    assert len(set(lengths)) > 2
    assert shapes[-max(lengths) :] == [sum(each > step for each in lengths) for step in range(max(lengths))]
    assert column(model) == column(model, batch_size=1)


@pytest.mark.parametrize(
    "settings",
    [{"num_beams": 3}, {"repetition_penalty": 1.8, "no_repeat_ngram_size": 1}, {"min_new_tokens": 5}],
    ids=str,
)
def test_beams_and_penalties_equal_transformers(settings):
    settings = settings | {"max_new_tokens": 6}
    theirs = [text for text, *_ in generated(base(), DATA["question"], **settings)]
    assert column(trained(generation=settings)) == theirs != column(trained())


def test_a_sample_depends_on_the_row_and_the_seed_alone():
    settings = {"max_new_tokens": 5, "temperature": 1.5, "top_k": 40, "top_p": 0.95}
    model = trained(generation=settings)
    sampled = column(model)
    assert sampled == column(model, data={"question": DATA["question"][::-1]}, batch_size=5)[::-1]
    assert sampled[3] == model.predict_one({"question": DATA["question"][3]})["answer_predictions"]
    assert sampled != column(trained(generation=settings | {"seed": 1}))
    greedy = column(trained(generation={"max_new_tokens": 5}))
    assert sampled != greedy == column(trained(generation=settings | {"top_k": 1}))


def test_an_answer_ends_before_a_stop_string(caplog):
    whole = trained(generation={"max_new_tokens": 12, "min_new_tokens": 12}).predict(DATA).to_pydict()
    assert "12 stopped unfinished" in caplog.text
    stop = next(
        found[0] for text in whole["answer_predictions"] if (found := re.search("[a-z]{2}", text[1:]))
    )
    cut = trained(generation={"max_new_tokens": 12, "min_new_tokens": 12, "stop_strings": stop}).predict(DATA)
    expected = [text.partition(stop)[0].rstrip() for text in whole["answer_predictions"]]
    assert cut["answer_predictions"].to_pylist() == expected != whole["answer_predictions"]
    assert min(cut["answer_output_tokens"].to_pylist()) < 12


@pytest.mark.parametrize("sampling", [{}, {"temperature": 2.0, "no_repeat_ngram_size": 1}], ids=str)
def test_answers_match_a_regex_or_a_schema(sampling):
    settings, regex = {"max_new_tokens": 80} | sampling, r"[A-C]{2}-[0-9]{1,3}"
    model = trained(output={"decoder": {"regex": regex}}, generation=settings)
    assert all(re.fullmatch(regex, text) for text in column(model))
    assert column(model) == column(model, batch_size=1)
    properties = {"pet": {"enum": ["cat", "dog"]}, "age": {"type": "integer", "minimum": 1, "maximum": 20}}
    schema = {
        "type": "object",
        "properties": properties,
        "required": ["pet", "age"],
        "additionalProperties": False,
    }
    for text in column(trained(output={"decoder": {"json_schema": schema}}, generation=settings)):
        jsonschema.validate(json.loads(text), schema)


def label_probabilities(folder, texts, labels):
    model, tokenizer = plain(folder)
    scores = []
    for text in texts:
        prompt = chat_ids(tokenizer, text)
        for label in labels:
            answer = [*tokenizer(label).input_ids, tokenizer.eos_token_id]
            with torch.no_grad():
                logs = model(torch.tensor([prompt + answer])).logits[0].log_softmax(1)
            scores.append(sum(logs[len(prompt) - 1 + at, token] for at, token in enumerate(answer)))
    return torch.stack(scores).view(len(texts), -1)


@pytest.mark.parametrize("kind", KINDS)
def test_labels_are_scored_by_their_likelihood(kind, monkeypatch):
    model, data = trained(output=LABEL, base_model=base(kind), prompt={"task": TASK}), rows(5)
    texts = [f"{TASK}\n\n{each}" for each in data["question"]]
    expected = label_probabilities(base(kind), texts, model.classes("label"))
    assert np.allclose(column(model, "label_logits", data, logits=True), expected, atol=2e-4)
    monkeypatch.setattr("colonnade.learners.llm.labels.MAX_LOGITS", 1)  # Each label in a call of its own.
    assert np.allclose(column(model, "label_probabilities", data), expected.softmax(1), atol=1e-5)
    assert column(model, "label_predictions", data) == [
        model.classes("label")[at] for at in expected.argmax(1)
    ]


def test_a_binary_label_comes_back_in_its_own_type_and_may_have_other_words():
    data = DATA | {"flag": [at % 2 == 0 for at in range(12)]}
    decoder = {"match": {True: "yes", False: {"type": "contains", "value": "no"}}}
    model = trained(data, {"name": "flag", "type": "binary", "decoder": decoder})
    expected = label_probabilities(base(), DATA["question"], ["no", "yes"]).softmax(1)
    assert np.allclose(column(model, "flag_probabilities"), expected, atol=1e-5)
    assert column(model, "flag_predictions") == (expected[:, 1] >= 0.5).tolist()
    assert 0 <= model.evaluate(data)["flag"]["roc_auc"] <= 1
