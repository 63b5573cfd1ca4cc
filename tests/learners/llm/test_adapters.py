"""Adapters beyond a new LoRA: trained ones, merged ones, and those that learn a prompt or prune ranks."""

import json
import shutil
import subprocess
import sys
import warnings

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

import colonnade
from colonnade.errors import ConfigError, DataError
from colonnade.export import export
from colonnade.learners.llm.adapters import library

pytestmark = pytest.mark.slow

DATA = rows(12)
MERGED = {"postprocessor": {"merge_adapter_into_base_model": True}}


def their_loss(model):
    """The mean loss of the answers' tokens by peft's own `forward`, a row at a time."""
    tokenizer, total, count = plain(base())[1], 0.0, 0
    for question, answer in zip(DATA["question"], DATA["answer"], strict=True):
        prompt, own = chat_ids(tokenizer, question), [*tokenizer(answer).input_ids, tokenizer.eos_token_id]
        ids = torch.tensor([prompt + own])
        with torch.no_grad():
            logits = model.eval()(input_ids=ids, attention_mask=torch.ones_like(ids)).logits
        total += torch.nn.functional.cross_entropy(logits[0, -len(own) - 1 : -1], ids[0, -len(own) :]) * len(
            own
        )
        count += len(own)
    return float(total / count)


def our_loss(model):
    return model.evaluate(DATA)["answer"]["loss"]


def published(folder, kind="lora", seed=0, **options):
    """Save an adapter with random weights as peft does, and return peft's model."""
    peft = library()
    with torch.random.fork_rng(), warnings.catch_warnings(action="ignore"):
        torch.manual_seed(seed)
        settings = peft.PEFT_TYPE_TO_CONFIG_MAPPING[kind.upper()](task_type="CAUSAL_LM", **options)
        model = peft.get_peft_model(plain(base())[0], settings)
        for weight in (each for each in model.parameters() if each.requires_grad):
            torch.nn.init.normal_(weight, std=0.2)
        model.save_pretrained(folder)
    return model


def loading(folder, kind="lora", **keys):
    return {"type": kind, "pretrained_adapter_weights": str(folder)} | keys


def reopened(model, folder):
    model.save(folder)
    return colonnade.Model.load(folder, progress=False)


PUBLISHED = {
    "lora": {"r": 2, "modules_to_save": ["norm"]},
    "prompt_tuning": {"num_virtual_tokens": 3},
    "p_tuning": {"num_virtual_tokens": 3},
    "prefix_tuning": {"num_virtual_tokens": 3, "prefix_projection": True},
    "adaption_prompt": {"adapter_len": 3, "adapter_layers": 2},
}


@pytest.mark.parametrize("kind", PUBLISHED)
def test_a_trained_adapter_answers_as_in_peft_and_is_saved_with_the_model(kind, tmp_path):
    theirs = published(tmp_path / "adapter", kind, **PUBLISHED[kind])
    model = colonnade.Model(config(adapter=loading(tmp_path / "adapter", kind)), progress=False)
    expected = their_loss(theirs)
    assert abs(expected - their_loss(plain(base())[0])) > 1e-3
    assert our_loss(model) == pytest.approx(expected, rel=1e-5)
    tokenizer, written = plain(base())[1], model.predict(DATA)["answer_predictions"].to_pylist()
    for question, found in zip(DATA["question"][:3], written, strict=False):
        ids = torch.tensor([chat_ids(tokenizer, question)])
        with warnings.catch_warnings(action="ignore"):
            own = theirs.generate(input_ids=ids, attention_mask=torch.ones_like(ids), max_new_tokens=6)
        assert found == tokenizer.decode(own[0, ids.shape[1] :], skip_special_tokens=True).strip()
    model.save(tmp_path / "model")
    shutil.rmtree(tmp_path / "adapter")
    assert our_loss(colonnade.Model.load(tmp_path / "model", progress=False)) == pytest.approx(
        expected, rel=1e-5
    )


def test_a_trained_adapter_trains_on(tmp_path):
    before = their_loss(published(tmp_path, r=2))
    trainer = SGD | {"batch_size": 12, "epochs": 2}
    model = trained(DATA, adapter=loading(tmp_path, r=2), trainer=trainer, preprocessing=ALL_TRAIN)
    assert model.statistics["training"]["answer"]["loss"][0] == pytest.approx(before, rel=1e-5)
    assert our_loss(model) < before - 0.01


@pytest.mark.parametrize(
    "keys, written, message",
    [
        ({"r": 4}, {}, "has r 2, and the config 4"),
        ({"type": "ia3"}, {}, "Set adapter.type to lora"),
        ({}, {"megatron_config": {"a": 1}}, "has the option 'megatron_config'"),
        ({}, {"init_lora_weights": "corda"}, "began as 'corda'"),
        ({}, {"target_modules": ["q_proj", "k_proj", "v_proj"]}, "doesn't fit the base model"),
        ({}, {"r": 3}, "can't be loaded into the base model"),
        ({"pretrained_adapter_weights": "."}, {}, "has no adapter_config.json"),
    ],
)
def test_a_trained_adapter_that_does_not_fit_is_refused(keys, written, message, tmp_path):
    published(tmp_path, r=2)
    path = tmp_path / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | written))
    with pytest.raises(ConfigError, match=message):
        trained(adapter=loading(tmp_path) | keys)


@pytest.mark.parametrize("combination", ["cat", "ties"])
def test_named_adapters_are_merged_as_in_peft(combination, tmp_path):
    theirs = published(tmp_path / "a", r=2)
    published(tmp_path / "b", seed=1, r=2, target_modules=["q_proj", "up_proj"])
    with warnings.catch_warnings(action="ignore"):
        theirs.load_adapter(tmp_path / "b", "b")
    theirs.add_weighted_adapter(["default", "b"], [0.7, 0.4], "both", combination, density=0.6)
    theirs.set_adapter("both")
    merge = {"sources": ["a", "b"], "weights": [0.7, 0.4], "combination_type": combination, "density": 0.6}
    named = {
        "adapters": {name: loading(tmp_path / name) for name in "ab"},
        "merge": merge,
        "active": "merged",
    }
    model = trained(adapters=named)
    for each in (model, reopened(model, tmp_path / "model")):
        assert our_loss(each) == pytest.approx(their_loss(theirs), rel=1e-5)


def test_a_model_that_is_merged_into_its_base_needs_it_no_more(tmp_path):
    folder = shutil.copytree(base(), tmp_path / "base")
    settings = {"base_model": str(folder), "trainer": SGD, "preprocessing": ALL_TRAIN}
    expected = our_loss(trained(DATA, adapter=LORA, **settings))
    model = trained(DATA, adapter=LORA | MERGED, **settings)
    assert our_loss(model) == pytest.approx(expected, rel=1e-5)
    assert not any("lora" in name for name in model.collect_weights())
    model.save(tmp_path / "model")
    shutil.rmtree(folder)
    model = colonnade.Model.load(tmp_path / "model", progress=False)
    assert our_loss(model) == pytest.approx(expected, rel=1e-5)
    assert export(model, tmp_path / "merged")["check"]["passed"]
    with pytest.raises(ConfigError, match="embeddings and head share their weights"):
        trained(adapter=LORA | MERGED | {"target_modules": ["lm_head"]})


def test_a_trained_adapter_is_merged_into_its_base_without_training(tmp_path):
    expected = their_loss(published(tmp_path / "adapter", r=2))
    model = reopened(trained(adapter=loading(tmp_path / "adapter") | MERGED), tmp_path / "model")
    assert our_loss(model) == pytest.approx(expected, rel=1e-5)
    assert not any("lora" in name for name in model.collect_weights())


@pytest.mark.parametrize("kind", ["prompt_tuning", "p_tuning", "prefix_tuning", "adaption_prompt"])
def test_a_learned_prompt_trains_and_scores_labels_whatever_the_batch(kind, tmp_path):
    trainer = {"epochs": 3, "learning_rate": 0.05, "batch_size": 12}
    settings = {"trainer": trainer, "preprocessing": ALL_TRAIN, "prompt": {"task": "red green blue cat dog"}}
    model = trained(DATA, LABEL, adapter=kind, **settings)
    first, *_, last = model.statistics["training"]["label"]["loss"]
    assert last < first
    assert all("prompt_encoder" in name or "adaption" in name for name in model.collect_weights())
    together, alone = (
        each.predict(DATA, batch_size=size)["label_probability"].to_numpy()
        for each, size in ((model, 12), (reopened(model, tmp_path / "model"), 1))
    )
    assert np.allclose(together, alone, atol=1e-4)
    with pytest.raises(ConfigError, match="changes no weight"):
        export(model, tmp_path / "merged")


def test_a_learned_prompt_starts_from_its_text_and_takes_room():
    adapter = {"type": "prompt_tuning", "num_virtual_tokens": 3, "prompt_tuning_init_text": "red cat"}
    model = trained(adapter=adapter, trainer=SGD | {"learning_rate": 1e-9})
    (theirs, tokenizer), [found] = plain(base()), model.collect_weights().values()
    ids = torch.tensor((tokenizer("red cat").input_ids * 2)[:3])
    assert np.allclose(found, theirs.get_input_embeddings()(ids).detach(), atol=1e-6)
    assert model.network.prompts.limit == 256 - 3


def test_adalora_prunes_to_its_budget_and_resumes_exactly(tmp_path):
    settings = {
        "adapter": {"type": "adalora", "init_r": 4, "target_r": 2, "tinit": 2, "tfinal": 2, "delta_t": 2},
        "trainer": {"epochs": 3, "batch_size": 6, "learning_rate": 0.02, "steps_per_checkpoint": 1},
        "preprocessing": ALL_TRAIN,
    }
    whole = trained(**settings)
    ranks = [np.count_nonzero(each) for name, each in whole.collect_weights().items() if "lora_E" in name]
    assert np.mean(ranks) == 2 and len(set(ranks)) > 1
    first, *_, last = whole.statistics["training"]["combined"]["added_loss"]
    assert last < 0.8 * first
    with pytest.raises(DataError, match="stopped"):
        trained(train={"output_directory": tmp_path, "callbacks": [Stop()]}, **settings)
    assert_same_weights(whole, trained(train={"output_directory": tmp_path, "resume": True}, **settings), 0)


def test_adalora_prunes_in_a_run_of_one_step():
    model = trained(DATA, adapter="adalora", trainer=SGD | {"batch_size": 12}, preprocessing=ALL_TRAIN)
    assert (
        np.mean([np.count_nonzero(own) for key, own in model.collect_weights().items() if "lora_E" in key])
        == 8
    )


def test_eva_deals_out_the_ranks_by_the_training_rows():
    model = trained(adapter=LORA | {"init_lora_weights": "eva"}, trainer=SGD | {"learning_rate": 1e-9})
    found = [each for name, each in model.collect_weights().items() if "lora_A" in name]
    assert len({len(each) for each in found}) > 1
    assert all(np.allclose(each @ each.T, np.eye(len(each)), atol=1e-3) for each in found)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_corda_starts_as_the_base_with_a_part_that_depends_on_the_rows(kind):
    settings = {"adapter": LORA | {"init_lora_weights": "corda"}, "trainer": SGD | {"learning_rate": 1e-9}}
    one, other = (trained(rows(24, seed), base_model=base(kind), **settings) for seed in (0, 1))
    assert our_loss(one) == pytest.approx(our_loss(trained(base_model=base(kind))), rel=1e-4)
    one, other = one.collect_weights(), other.collect_weights()
    assert not any(np.allclose(one[key], other[key], atol=1e-3) for key in one if "lora_" in key)


def test_lora_plus_gives_b_a_higher_rate():
    settings = {"trainer": SGD | {"batch_size": 12}, "preprocessing": ALL_TRAIN}
    usual, faster = (
        trained(DATA, adapter=LORA | more, **settings).collect_weights()
        for more in ({}, {"loraplus_lr_ratio": 4})
    )
    assert all(
        np.allclose(faster[key], usual[key] * (4 if "lora_B" in key else 1), atol=1e-6) for key in usual
    )


def test_no_library_is_heard_while_lora_trains():
    code = f"""
import logging, colonnade
logging.getLogger("colonnade").disabled = True
for bits in (None, 4, 8):
    given = {config(adapter=LORA, trainer=SGD | {"enable_gradient_checkpointing": True})}
    model = colonnade.Model(given | {{"quantization": bits and {{"bits": bits}}}}, progress=False, threads=1)
    model.train({rows(3)}, validation_set={rows(2)})
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
