"""Configs, which are checked without the model or its libraries."""

import re
import subprocess
import sys

import pytest
import yaml
from jsonschema import Draft202012Validator

from colonnade.config.load import resolve
from colonnade.config.schema import config_schema
from colonnade.errors import ConfigError

# In the forms that Ludwig's users write.
FINE_TUNE = """
model_type: llm
base_model: some/model
input_features: [{name: prompt, type: text}]
output_features:
  - name: reply
    type: text
    loss: {type: next_token_softmax_cross_entropy}
    preprocessing: {max_sequence_length: 64}
prompt: {template: "### Do: {instruction}\\n### With: {context}\\n### Reply:"}
generation: {temperature: 0.1, max_new_tokens: 64}
adapter: {type: lora, r: 16, postprocessor: {merge_adapter_into_base_model: false}}
quantization: {bits: 4}
preprocessing: {global_max_sequence_length: 512, split: {type: random, probabilities: [0.9, 0.1, 0]}}
trainer:
  type: finetune
  batch_size: auto
  gradient_accumulation_steps: 16
  enable_gradient_checkpointing: true
  learning_rate_scheduler: {warmup_fraction: 0.01}
backend: {type: local}
"""
ZERO_SHOT = """
model_type: llm
base_model: some/model
input_features: [{name: review, type: text}]
output_features:
  - name: stars
    type: category
    preprocessing: {vocab: [low, high], fallback_label: low}
    decoder:
      type: category_extractor
      match: {low: {type: contains, value: bad}, high: {type: contains, value: good}}
prompt: {task: Is the review good or bad}
generation: {temperature: 0.1, top_p: 0.75, top_k: 40, num_beams: 4, max_new_tokens: 5}
trainer: {type: none}
"""
PLAIN = {
    "model_type": "llm",
    "base_model": "some/model",
    "input_features": [{"name": "x", "type": "text"}],
    "output_features": [{"name": "y", "type": "text"}],
}
MERGED = {"postprocessor": {"merge_adapter_into_base_model": True}}
REGEX = {"type": "regex", "value": "a+"}
ALIGNED = PLAIN | {
    "base_model": "llama-2-7b-chat",
    "prompt": {"retrieval": {"type": "semantic", "k": 3, "model_name": "paraphrase-MiniLM-L3-v2"}},
    "adapter": MERGED,
    "model_parameters": {"rope_scaling": {"type": "linear", "factor": 2}, "neftune_noise_alpha": 5},
    "defaults": {"text": {"preprocessing": {"lowercase": True}, "loss": {"weight": 2}}},
    "trainer": {"type": "dpo", "beta": 0.3},
}


def output(kind="text", **keys):
    return {"output_features": [{"name": "y", "type": kind} | keys]}


@pytest.fixture(scope="module")
def validator():
    return Draft202012Validator(config_schema())


@pytest.mark.parametrize("given", [yaml.safe_load(FINE_TUNE), yaml.safe_load(ZERO_SHOT), PLAIN, ALIGNED])
def test_a_config_renders_to_itself_and_fits_the_schema(given, validator, caplog):
    rendered = resolve(given).to_dict()
    caplog.clear()
    assert resolve(rendered).to_dict() == rendered and not caplog.text
    assert [error.message for form in (given, rendered) for error in validator.iter_errors(form)] == []


def test_ludwigs_keys_are_honoured_or_get_a_notice(caplog):
    tuned, shot = (resolve(yaml.safe_load(text)).to_dict() for text in (FINE_TUNE, ZERO_SHOT))
    assert [each["column"] for each in tuned["input_features"]] == ["instruction", "context"]
    assert tuned["generation"]["do_sample"] and tuned["trainer"]["enable_gradient_checkpointing"]
    assert tuned["adapter"] == {"type": "lora", "r": 16, "alpha": 16, "dropout": 0.05}
    decoder = shot["output_features"][0]["decoder"]
    assert (decoder["labels"], decoder["match"]) == (["low", "high"], {"low": "bad", "high": "good"})
    assert "fallback_label is never needed" in caplog.text and "generation has no effect" in caplog.text


@pytest.mark.parametrize(
    "change, kind",
    [
        ({}, "none"),
        ({"adapter": {"pretrained_adapter_weights": "some/adapter"}}, "none"),
        ({"adapter": "lora"}, "finetune"),
        ({"trainer": {"epochs": 1}}, "finetune"),
    ],
)
def test_the_trainer_type_follows_from_what_is_asked(change, kind):
    assert resolve(PLAIN | change).trainer.type == kind


def test_short_names_are_written_out_unless_they_are_folders(tmp_path, monkeypatch):
    options = resolve(ALIGNED).model_options
    assert options["base_model"] == "meta-llama/Llama-2-7b-chat-hf"
    assert options["prompt"]["retrieval"]["model_name"] == "sentence-transformers/paraphrase-MiniLM-L3-v2"
    monkeypatch.chdir(tmp_path)
    (tmp_path / "llama-2-7b-chat").mkdir()
    (tmp_path / "llama-2-7b-chat/config.json").touch()
    assert resolve(ALIGNED).model_options["base_model"] == "llama-2-7b-chat"


def test_defaults_reach_the_features_of_their_type_and_yield_to_a_features_own_keys():
    shared = {"preprocessing": {"lowercase": True, "max_sequence_length": 9}, "decoder": {"regex": "a+"}}
    config = resolve(
        PLAIN
        | {
            "input_features": [
                {"name": "x", "preprocessing": {"lowercase": False}},
                {"name": "n", "type": "number"},
            ],
            "prompt": {"template": "{x} {n} {other}"},
            "defaults": {"text": shared | {"loss": {"weight": 2}}},
        }
    )
    [answer] = config.output_features
    found = [
        (each.preprocessing["lowercase"], each.preprocessing["max_sequence_length"])
        for each in (*config.input_features, answer)
    ]
    assert found == [(False, 9), (False, None), (True, 9), (False, None)]
    assert (answer.decoder["regex"], answer.loss["weight"]) == ("a+", 2)


def test_kto_reads_pairs_beside_a_chosen_answer_and_labels_beside_any_other():
    plain, paired = (
        resolve(PLAIN | output(column=column) | {"trainer": {"type": "kto", "kto_beta": 0.5}}).trainer
        for column in ("response", "chosen")
    )
    assert (plain.label_column, plain.rejected_column, plain.beta) == ("label", None, 0.5)
    assert (paired.label_column, paired.rejected_column) == (None, "rejected")


def test_of_named_adapters_the_active_one_is_the_adapter(caplog):
    named = {"adapters": {"small": {"r": 2}, "large": {"r": 32}}, "active": "large"}
    assert resolve(PLAIN | {"adapters": named}).model_options["adapter"]["r"] == 32
    assert "'small' will have no effect" in caplog.text


TYPOS = [
    (
        {"generation": {"max_new_token": 5}},
        "generation.max_new_token: unknown key. Did you mean 'max_new_tokens'",
    ),
    ({"prompt": {"retrieval": {"type": "nearest"}}}, "prompt.retrieval.type: should be"),
    ({"model_parameters": {"rope_scale": {}}}, "model_parameters.rope_scale: unknown key"),
    ({"quantization": {"bits": 3}}, "quantization.bits: should be 4 or 8"),
    ({"trainer": {"type": "grpo"}}, "trainer.type: grpo needs a function that rewards"),
    ({"preprocessing": {"global_max_length": 5}}, "preprocessing.global_max_length: unknown key"),
    ({"input_features": [{"name": "x", "type": "image"}]}, "input_features[0].type: should be"),
    (output("number"), "output_features[0].type: an LLM's output is text, category or binary"),
    (output(decoder={"regexp": "a"}), "output_features[0].decoder.regexp: unknown key"),
    (
        output("category", decoder={"match": {"a": {"type": "json_schema", "value": "a"}}}),
        "decoder.match.a.type",
    ),
]
CLASHES = [
    ({"base_model": None}, "base_model: should be"),
    ({"combiner": "concat"}, "combiner: the model type 'llm' has no combiner"),
    (
        {"defaults": {"text": {"preprocessing": {"lower": True}}}},
        "defaults.text.preprocessing.lower: unknown",
    ),
    ({"adapter": "tinylora", "quantization": {}}, "the adapter tinylora needs unquantized weights"),
    ({"adapter": "p_tuning", "generation": {"num_beams": 2}}, "beams can't follow a learned prompt"),
    ({"is_multimodal": True}, "is_multimodal: a prompt is text"),
    ({"adapter": "boft"}, "adapter.type: 'boft' is not supported. peft compiles"),
    ({"adapter": {"init_lora_weights": "pissa_niter_4"}}, "adapter.init_lora_weights: should be"),
    ({"adapter": {"eva_config": {"rho": 2}}}, "adapter.eva_config is for init_lora_weights: eva"),
    ({"adapter": MERGED, "quantization": {}}, "export --format transformers"),
    ({"adapter": MERGED | {"type": "p_tuning"}}, "p_tuning changes no weight"),
    ({"adapter": {"type": "ia3", "loraplus_lr_ratio": 4}}, "loraplus_lr_ratio is for the type lora"),
    ({"adapter": {"pretrained_adapter_weights": "a", "merge": {}}}, "adapter.merge: list two or more"),
    (
        {"adapter": {"pretrained_adapter_weights": ["a", "b"], "merge": {"weights": [1]}}},
        "one for each of the 2",
    ),
    ({"adapter": "lora", "adapters": {"adapters": {"a": {}}}}, "adapters: give this section or adapter"),
    ({"adapters": {"adapters": {"a": {}}, "active": "b"}}, "adapters.active: there is no 'b'"),
    (
        {"adapters": {"adapters": {"a": {}, "b": {}}, "merge": {"sources": ["a", "b"]}, "active": "merged"}},
        "adapters.adapters.a: to be merged, it must be a trained LoRA",
    ),
    ({"prompt": {"retrieval": {"k": 2}}}, "prompt.retrieval.type: this key is required"),
    (
        {"prompt": {"retrieval": {"type": "random", "index_name": "a"}}},
        "prompt.retrieval.index_name: the index",
    ),
    ({"prompt": {"retrieval": {"type": "random", "model_name": "a"}}}, "model_name is for the type semantic"),
    ({"model_parameters": {"rope_scaling": {"factor": 2}}}, "rope_scaling.rope_type: this key is required"),
    ({"model_parameters": {"neftune_noise_alpha": 5}}, "neftune_noise_alpha is for training"),
    ({"trainer": {"epochs": 1, "beta": 0.2}}, "trainer.beta is for trainer.type dpo or orpo or kto"),
    ({"trainer": {"type": "dpo", "kto_beta": 0.2}}, "trainer.kto_beta: unknown key"),
    ({"trainer": {"type": "dpo", "dpo_beta": 0.2, "beta": 0.3}}, "trainer.beta and trainer.dpo_beta differ"),
    ({"trainer": {"type": "orpo", "rejected_column": "X"}}, "trainer.rejected_column: 'X' is a feature"),
    ({"trainer": {"type": "kto", "batch_size": 1}}, "trainer.batch_size: kto compares"),
    (output("binary") | {"trainer": {"type": "dpo"}}, "it needs a text output"),
    (
        output("binary", decoder={"match": {"a": REGEX | {"value": "("}, "b": "b"}}),
        "match.a.value is not a regex",
    ),
    (
        output("binary", decoder={"match": {"a": REGEX, "b": "b"}, "fallback_label": "c"}),
        "decoder.fallback_label: 'c' is not a label",
    ),
    ({"adapter": "lora", "trainer": {"type": "none"}}, "adapter: with trainer.type none"),
    ({"trainer": {"type": "none", "epochs": 9}}, "trainer.epochs: with trainer.type none"),
    (
        {"quantization": {}, "trainer": {"type": "finetune"}},
        "quantization: quantized weights can't be trained",
    ),
    ({"generation": {"num_beams": 2, "do_sample": True}}, "generation.do_sample: beams"),
    ({"generation": {"length_penalty": 2}}, "generation.length_penalty is for beams"),
    ({"prompt": {"template": '{x} as {"a": 1}'}}, "Write {{ and }}"),
    ({"prompt": {"template": "{x} {y}"}}, "'y' is the output"),
    ({"prompt": {"template": "Hello"}}, "input_features[0]: prompt.template has no {x}"),
    ({"prompt": {"template": "{__task__} {x}"}}, "give a prompt.task"),
    ({"prompt": {"examples": [{"x": "a"}]}}, "prompt.examples[0].y: this key is required"),
    (
        {"prompt": {"examples": [{"xx": "a", "y": "b"}]}},
        "prompt.examples[0].xx: the prompt has no such column",
    ),
    ({"output_features": PLAIN["output_features"] * 2}, "output_features: an LLM has one output"),
    (output(loss={"label_smoothing": 0.1}), "output_features[0].loss.label_smoothing"),
    (output(decoder={"regex": "(a"}), "output_features[0].decoder.regex can't be used"),
    (
        output(decoder={"json_schema": {"type": "strng"}}),
        "output_features[0].decoder.json_schema can't be used",
    ),
    (output(decoder={"regex": "a"}) | {"generation": {"num_beams": 2}}, "generation.num_beams can't go with"),
    (output("category", decoder={"labels": [7, "7.0"]}), "decoder.labels: give two or more labels"),
    (
        output("category", decoder={"labels": ["a", "b"], "match": {"c": "d"}}),
        "decoder.match: 'c' is not a label",
    ),
]


@pytest.mark.parametrize("change, message", TYPOS + CLASHES, ids=lambda each: str(each)[:40])
def test_a_mistake_is_refused_by_its_key(change, message, validator):
    with pytest.raises(ConfigError, match=re.escape(message)):
        resolve(PLAIN | change)
    assert (change, message) not in TYPOS or not validator.is_valid(PLAIN | change)


@pytest.mark.slow
@pytest.mark.parametrize("key", ["use_dorra", "megatron_core", "megatron_config", "revision"])
def test_an_adapter_takes_only_pefts_plain_options(key):
    with pytest.raises(ConfigError, match=f"adapter.{key}: unknown key"):
        resolve(PLAIN | {"adapter": {key: "os"}})


@pytest.mark.slow
def test_checking_a_config_imports_no_library_and_a_missing_one_is_named():
    code = f"""
import sys, colonnade
sys.modules.update(transformers=None, peft=None)
colonnade.Model({PLAIN | {"adapter": "lora"}}).train({{"x": ["a"] * 20, "y": ["b"] * 20}})
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr.strip().endswith('pip install ".[llm]"')


def test_a_base_model_without_a_model_type_is_told_to_name_it():
    with pytest.raises(ConfigError, match="Add model_type: llm"):
        resolve({"base_model": "some/model", "output_features": [{"name": "answer", "type": "text"}]})
