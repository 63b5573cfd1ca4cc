"""Ludwig's old spellings, and its options that one of ours stands in for."""

import copy

import pytest
import yaml

from colonnade import ConfigError, Model
from colonnade.config.load import resolve
from colonnade.config.ludwig.spellings import upgraded

PLAIN = {
    "input_features": [{"name": "x", "type": "number"}],
    "output_features": [{"name": "y", "type": "binary"}],
}


def whole(text):
    return PLAIN | yaml.safe_load(f"{{{text}}}")


def one(entry):
    return f"input_features: [{{name: x, type: {entry}}}]"


def searched(text):
    return f"hyperopt: {{{text}}}"


OLD_AND_NEW = {
    "training: {epochs: 3}": "trainer: {epochs: 3}",
    "trainer: {decay: true, decay_rate: 0.5, learning_rate_warmup_epochs: 2}": (
        "trainer: {learning_rate_scheduler: {decay: exponential, decay_rate: 0.5, warmup_evaluations: 2}}"
    ),
    "trainer: {optimizer: {type: adam, beta1: 0.8, epsilon: 0.1}}": (
        "trainer: {optimizer: {type: adam, betas: [0.8, 0.999], eps: 0.1}}"
    ),
    "combiner: {type: concat, fc_size: 4, fc_layers: [{fc_size: 2}]}": (
        "combiner: {type: concat, output_size: 4, fc_layers: [{output_size: 2}]}"
    ),
    one("numerical, encoder: dense, fc_size: 3"): one("number, encoder: {type: dense, output_size: 3}"),
    one("text, preprocessing: {word_most_common: 9}"): one("text, preprocessing: {most_common: 9}"),
    one("number, preprocessing: {missing_value_strategy: pad}"): (
        one("number, preprocessing: {missing_value_strategy: ffill}")
    ),
    "output_features: [{name: y, type: binary, num_fc_layers: 2}]": (
        "output_features: [{name: y, type: binary, decoder: {num_fc_layers: 2}}]"
    ),
    "preprocessing: {stratify: y, split_probabilities: [0.8, 0.2, 0]}": (
        "preprocessing: {split: {type: stratify, column: y, probabilities: [0.8, 0.2, 0]}}"
    ),
    "preprocessing: {numerical: {normalization: minmax}}": (
        "defaults: {number: {preprocessing: {normalization: minmax}}}"
    ),
    searched("sampler: {type: grid}, parameters: {training.epochs: {type: int, low: 1, high: 3}}"): searched(
        "search_alg: {type: variant_generator}, "
        "parameters: {trainer.epochs: {space: grid_search, values: [1, 2, 3]}}"
    ),
    searched(
        "sampler: {type: ray, num_samples: 2}, "
        "parameters: {training.learning_rate: {type: float, low: 0.01, high: 0.1, scale: log}}"
    ): searched(
        "executor: {num_samples: 2}, "
        "parameters: {trainer.learning_rate: {space: loguniform, lower: 0.01, upper: 0.1}}"
    ),
}


@pytest.mark.parametrize(("old", "new"), OLD_AND_NEW.items())
def test_an_old_spelling_means_the_new_one(old, new):
    given = whole(old)
    before = copy.deepcopy(given)
    assert upgraded(given) == whole(new) == upgraded(whole(new))
    assert resolve(given) == resolve(whole(new))
    assert given == before


def test_an_old_and_a_new_spelling_that_disagree_are_refused():
    with pytest.raises(ConfigError, match=r"^training: it stands for trainer, which is set too"):
        resolve(whole("training: {epochs: 1}, trainer: {epochs: 2}"))


MODEL = "type: auto_transformer, pretrained_model_name_or_path"
THEIRS_AND_OURS = {
    "model_type: gbm, trainer: {num_boost_round: 7, max_depth: 2, early_stop: -1}": (
        "learners: [{type: trees, max_rounds: 7, max_depth: 2, early_stop: false}]"
    ),
    "trainer: {effective_batch_size: 64, batch_size: 16}": (
        "trainer: {batch_size: 16, gradient_accumulation_steps: 4}"
    ),
    "trainer: {optimizer: paged_adamw_8bit}": "trainer: {optimizer: adamw}",
    "output_features: [{name: y, type: number, loss: root_mean_squared_error}]": (
        "output_features: [{name: y, type: number, loss: mean_squared_error}]"
    ),
    "output_features: [{name: y, type: binary, decoder: {calibration: temperature_scaling}}]": (
        "output_features: [{name: y, type: binary, calibration: true}]"
    ),
    one("text, preprocessing: {tokenizer: french_tokenize}"): one(
        "text, preprocessing: {tokenizer: space_punct}"
    ),
    one("text, encoder: bert"): (
        one(f"text, encoder: {{{MODEL}: google-bert/bert-base-uncased, reduce_output: cls_pooled}}")
    ),
    one("image, encoder: {type: resnet, model_variant: 18}"): (
        one(f"image, encoder: {{{MODEL}: microsoft/resnet-18, trainable: true}}")
    ),
    "input_features: [{name: x, type: number}, {name: z, type: h3, active: false}]": one("number"),
}


@pytest.mark.parametrize(("theirs", "ours"), THEIRS_AND_OURS.items())
def test_one_of_our_options_stands_in(theirs, ours):
    assert resolve(whole(theirs)) == resolve(whole(ours))


def test_a_backend_asks_for_as_many_workers_as_fit(monkeypatch, notices):
    monkeypatch.setattr("colonnade.training.backend.available_cores", lambda: 3)
    config = whole("backend: {type: ray, trainer: {num_workers: 8}}")
    assert Model(config, device="cpu")._compute.workers == 3
    assert "this host has room for 3" in notices()[-1]
    assert Model(config, device="cpu", workers=1)._compute.workers == 1
    assert "backend" not in resolve(config).to_dict()
