import json
import math

import numpy as np
import pytest
import torch
from learners.llm.small import (
    ALL_TRAIN,
    LABEL,
    LORA,
    SGD,
    Stop,
    assert_same_weights,
    base,
    chat_ids,
    config,
    plain,
    rows,
    trained,
)
from safetensors.torch import load_file

import colonnade
from colonnade.errors import ConfigError, DataError
from colonnade.export import export
from colonnade.learners.llm.adapters import MERGEABLE

pytestmark = pytest.mark.slow

DATA = rows(12)


def their_loss(model, tokenizer, data):
    """transformers' mean loss of the answers and their end tokens, and its token accuracy."""
    pairs = [
        (chat_ids(tokenizer, question), [*tokenizer(answer).input_ids, tokenizer.eos_token_id])
        for question, answer in zip(data["question"], data["answer"], strict=True)
    ]
    width = max(len(prompt + answer) for prompt, answer in pairs)
    ids = torch.tensor([(prompt + answer + [0] * width)[:width] for prompt, answer in pairs])
    labels = torch.tensor(
        [([-100] * len(prompt) + answer + [-100] * width)[:width] for prompt, answer in pairs]
    )
    result = model(ids, labels=labels)
    right = (result.logits[:, :-1].argmax(2) == labels[:, 1:]).sum() / (labels != -100).sum()
    return result.loss, right.item()


def logs(model):
    return np.log(model.predict(DATA)["answer_probability"].to_numpy())


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_the_loss_and_its_gradients_equal_those_of_transformers(kind):
    theirs, tokenizer = plain(base(kind))
    assert tokenizer.pad_token_id == tokenizer.eos_token_id
    loss, accuracy = their_loss(theirs, tokenizer, DATA)
    for size in (1, 5):
        found = trained(base_model=base(kind)).evaluate(DATA, batch_size=size)["answer"]
        expected = {"loss": loss.item(), "perplexity": math.exp(loss.item()), "token_accuracy": accuracy}
        assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    one_step = SGD | {"batch_size": 12, "gradient_clipping": {"clipglobalnorm": None}}
    model = trained(DATA, base_model=base(kind), trainer=one_step, preprocessing=ALL_TRAIN)
    assert model.statistics["training"]["answer"]["loss"] == pytest.approx([loss.item()], rel=1e-5)
    loss.backward()
    ours = model.collect_weights()
    for name, weight in theirs.named_parameters():
        assert np.allclose(ours[f"model.{name}"], (weight - 0.2 * weight.grad).detach(), atol=1e-5), name


def test_rows_without_an_answer_are_predicted_and_not_scored():
    model, holed = trained(), DATA | {"answer": [None, " ", *DATA["answer"][2:]]}
    expected = model.evaluate({name: cells[2:] for name, cells in DATA.items()})["answer"]
    details = expected.pop("overall_stats")
    for size in (1, 5):
        statistics, table = model.evaluate(holed, batch_size=size, collect_predictions=True)
        assert statistics["answer"].pop("overall_stats") == details
        assert statistics["answer"] == pytest.approx(expected, rel=1e-4)
        assert table["answer_predictions"] == model.predict(DATA)["answer_predictions"]


def test_accumulated_and_recomputed_gradients_equal_those_of_one_batch():
    data = DATA | {"weight": [1 + at % 4 for at in range(12)]}
    settings = {"adapter": LORA, "preprocessing": ALL_TRAIN, "prompt": {"task": "red green blue cat dog"}}
    trainer = SGD | {"weight_column": "weight"}
    whole = trained(data, trainer=trainer, **settings)
    assert any(each.any() for name, each in whole.collect_weights().items() if "lora_B" in name)
    for more in (
        {"batch_size": 2, "gradient_accumulation_steps": 3},
        {"enable_gradient_checkpointing": True},
    ):
        assert_same_weights(whole, trained(data, trainer=trainer | more, **settings))
    with pytest.raises(AssertionError):
        assert_same_weights(whole, trained(data, trainer=SGD, **settings))


def test_it_learns_a_mapping_stops_by_itself_and_logs_samples(caplog):
    caplog.set_level("INFO", "colonnade")
    pairs = {"red": "cat sleeps", "green": "dog runs", "blue": "bird sings one two"}
    data = {"question": list(pairs) * 4, "answer": list(pairs.values()) * 4}
    trainer = {"epochs": 60, "learning_rate": 0.02, "batch_size": 3, "early_stop": 5}
    model = colonnade.Model(config(trainer=trainer | {"validation_metric": "exact_match"}), threads=1)
    statistics = model.train(data, validation_set=data)
    assert statistics["stopped"] == "early_stop"
    found = model.evaluate(data)["answer"]
    assert [
        found[name] for name in ("exact_match", "token_accuracy", "rougeL_fmeasure", "bleu")
    ] == pytest.approx([1] * 4)
    assert "Epoch 1: input 'red', target 'cat sleeps', output " in caplog.text


def test_labels_are_learned_too():
    data = {"question": ["red", "green", "blue"] * 4, "label": [7, 1, 20] * 4}
    trainer = {"epochs": 8, "learning_rate": 0.02, "batch_size": 3}
    model = trained(data, LABEL | {"calibration": True}, {"validation_set": data}, trainer=trainer)
    assert model.predict(data)["label_predictions"].to_pylist() == data["label"]
    assert model.statistics["final_validation"]["label"]["accuracy"] == 1


def test_an_epoch_judged_by_its_loss_generates_nothing():
    statistics = trained(adapter=LORA, trainer=SGD).statistics
    assert set(statistics["validation"]["answer"]) == {
        "loss",
        "token_accuracy",
        "sequence_accuracy",
        "perplexity",
    }
    assert {"exact_match", "bleu"} < set(statistics["final_validation"]["answer"])


def test_a_checkpoint_holds_only_the_adapter_and_resumes_exactly(tmp_path):
    settings = {
        "adapter": LORA | {"dropout": 0.2},
        "trainer": {"epochs": 3, "batch_size": 6, "steps_per_checkpoint": 1},
    }
    with pytest.raises(DataError, match="stopped"):
        trained(train={"output_directory": tmp_path, "callbacks": [Stop()]}, **settings)
    whole = trained(**settings)
    size = sum(each.size for each in whole.collect_weights().values())
    held = load_file(tmp_path / "checkpoints/latest.safetensors").values()
    # The weights, the best epoch's copy, and Adam's two moments.
    assert 4 * size <= sum(each.numel() for each in held if each.is_floating_point()) < 4.1 * size
    assert_same_weights(whole, trained(train={"output_directory": tmp_path, "resume": True}, **settings), 0)
    assert all("lora_" in name for name in load_file(tmp_path / "model/weights.safetensors"))


SIZED = {  # The defaults of these are too large for a tiny model.
    "oft": {"r": 4},
    "miss": {"r": 4},
    "vera": {"r": 8},
    "fourierft": {"n_frequency": 20},
    "waveft": {"n_frequency": 20},
    "c3a": {"block_size": 8},
    "vblora": {"num_vectors": 8, "vector_length": 8},
}
ADAPTERS = [
    *({"type": kind} | SIZED.get(kind, {}) for kind in MERGEABLE),
    LORA | {"use_dora": True, "use_rslora": True, "target_modules": ["q_proj"], "modules_to_save": ["norm"]},
    LORA | {"init_lora_weights": "pissa"},
    LORA | {"init_lora_weights": "loftq"},
    LORA | {"init_lora_weights": "eva"},
    LORA | {"init_lora_weights": "corda"},
]


@pytest.mark.parametrize("adapter", ADAPTERS, ids=lambda each: "-".join(map(str, each.values())))
def test_a_saved_or_merged_adapter_gives_the_same_answers(adapter, tmp_path):
    trainer = {"epochs": 1, "learning_rate": 0.02, "batch_size": 6}
    model = trained(DATA, adapter=adapter, trainer=trainer, preprocessing=ALL_TRAIN)
    expected = logs(model)
    assert not np.allclose(expected, logs(trained()), atol=1e-3)
    model.save(tmp_path / "model")
    assert np.allclose(logs(colonnade.Model.load(tmp_path / "model", progress=False)), expected, atol=1e-4)
    report = export(model, tmp_path / "merged", DATA, format="transformers")
    assert (
        report == json.loads((tmp_path / "merged.report.json").read_text()) and report["check"]["rows"] == 8
    )
    assert np.allclose(logs(trained(base_model=str(tmp_path / "merged"))), expected, atol=2e-3)
    assert np.array_equal(logs(model), expected)


def test_plain_transformers_has_the_loss_of_the_adapter_and_other_exports_are_refused(tmp_path):
    model = trained(adapter=LORA, trainer=SGD)
    for _ in range(2):
        export(model, tmp_path / "merged")
    loss, _ = their_loss(*plain(tmp_path / "merged"), DATA)
    assert loss.item() == pytest.approx(model.evaluate(DATA)["answer"]["loss"], rel=1e-4)
    with pytest.raises(DataError, match="holds other files"):
        export(model, base())
    with pytest.raises(ConfigError, match=r"'llm' can't be exported as '\.onnx'"):
        export(model, tmp_path / "model.onnx", DATA)
    with pytest.raises(ConfigError, match="compress is not for the format transformers"):
        export(model, tmp_path / "small", compress="int8")
    with pytest.raises(ConfigError, match="collect_activations is not for the model type 'llm'"):
        model.collect_activations(DATA, "model.lm_head")


@pytest.mark.parametrize("bits", [4, 8])
def test_an_adapter_trains_on_quantized_weights(bits, tmp_path, monkeypatch):
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)  # On any CPU.
    trainer = {"epochs": 2, "learning_rate": 0.02, "batch_size": 6}
    model = trained(DATA, adapter=LORA, quantization={"bits": bits}, trainer=trainer, preprocessing=ALL_TRAIN)
    assert any(f"{bits}bit" in type(each).__name__.lower() for each in model.network.modules())
    loss = model.evaluate(DATA)["answer"]["loss"]
    assert loss < trained().evaluate(DATA)["answer"]["loss"] - 0.5
    model.save(tmp_path / "model")
    assert colonnade.Model.load(tmp_path / "model").evaluate(DATA)["answer"]["loss"] == pytest.approx(
        loss, rel=1e-3
    )
    assert export(model, tmp_path / "merged")["check"]["passed"]
