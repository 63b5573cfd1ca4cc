"""Each key that docs/ludwig.md says carries over changes the result, and each refused one is named."""

import copy
import re

import pyarrow as pa
import pytest
import yaml
from helpers import config, customers

import colonnade
from colonnade.config.load import resolve
from colonnade.features.synthesize import synthesize

DATA = customers(120)
DATA |= {name: [None] * 9 + DATA[name][9:] for name in ("age", "job", "owner")}
DATA["job"][9] = "PILOT"
DATA["since"] = [f"2020-{1 + row % 12:02}-{1 + row // 12:02}" for row in range(120)]
DATA["part"] = [0, 0, 0, 1] * 30
BASE = config(combiner={"type": "concat", "num_fc_layers": 2, "output_size": 8}, epochs=3, batch_size=16)
FEATURES = {each["name"] for key in ("input_features", "output_features") for each in BASE[key]}


def with_keys(*texts):
    """From `path: value` in YAML, where a path may start with a feature's name."""
    whole = copy.deepcopy(BASE) | {"preprocessing": {}}
    named = {each["name"]: each for each in whole["input_features"] + whole["output_features"]}
    for text in filter(None, texts):
        for path, value in yaml.safe_load(f"{{{text}}}").items():
            *parents, key = path.split(".")
            section = named if path.split(".")[0] in FEATURES else whole
            for parent in parents:
                section = section.setdefault(parent, {})
            section[key] = value
    whole["output_features"] = [each for each in whole["output_features"] if named[each["name"]]]
    return whole


@pytest.fixture(scope="module")
def outcome():
    known = {}

    def outcome(*texts):
        if texts not in known:
            model = colonnade.Model(with_keys(*texts), threads=1, progress=False)
            history = model.train(DATA)["validation"]
            predicted = model.predict(DATA)
            known[texts] = str(history), predicted.to_pydict()
        return known[texts]

    return outcome


SCHEDULER = "trainer.learning_rate_scheduler"
# Under the keys on the left, each entry on the right must make a difference.
HONOURED = {
    "": [
        "age.column: part",
        "income.tied: age",
        "age.preprocessing.missing_value_strategy: fill_with_const",
        "age.preprocessing.missing_value_strategy: fill_with_mean",
        "age.preprocessing.missing_value_strategy: fill_with_mode",
        "age.preprocessing.missing_value_strategy: drop_row",
        "age.preprocessing.fill_value: 3",
        "age.preprocessing.normalization: minmax",
        "age.preprocessing.normalization: log1p",
        "age.preprocessing.normalization: iq",
        "age.preprocessing.normalization: null",
        "owner.preprocessing.missing_value_strategy: fill_with_false",
        "owner.preprocessing.fallback_true_label: 'no'",
        "job.preprocessing.most_common: 2",
        "since.preprocessing.datetime_format: '%Y-%d-%m'",
        "defaults.number.preprocessing.normalization: minmax",
        "defaults.category.encoder: onehot",
        "age.encoder: dense",
        "owner.encoder: dense",
        "job.encoder: sparse",
        "job.encoder: passthrough",
        "job.encoder.embedding_size: 3",
        "job.encoder.dropout: 0.5",
        "job.encoder.trainable: false",
        "job.encoder.embeddings_trainable: false",
        "since.encoder.embedding_size: 2",
        "combiner.num_fc_layers: 1",
        "combiner.output_size: 4",
        "combiner.fc_layers: [{output_size: 3}]",
        "combiner.dropout: 0.5",
        "combiner.activation: tanh",
        "combiner.norm: batch",
        "combiner.norm: layer",
        "combiner.residual: true",
        "combiner.use_bias: false",
        "tier.decoder: mlp_classifier",
        "tier.decoder.num_fc_layers: 1",
        "spend.dependencies: [tier]",
        "spend.clip: [99, 100]",
        "spend.loss: mean_absolute_error",
        "spend.loss: huber",
        "churn.loss: focal_loss",
        "churn.loss.weight: 5",
        "churn.loss.positive_class_weight: 3",
        "churn.loss.confidence_penalty: 0.5",
        "tier.loss.class_weights: [1, 2, 3]",
        "tier.loss.robust_lambda: 0.5",
        "churn.threshold: 0.9",
        "churn.calibration: true",
        "tier.calibration: true",
        "tier.top_k: 1",
        "preprocessing.split: {type: random, probabilities: [0.5, 0.5, 0]}",
        "preprocessing.split: {type: fixed, column: part}",
        "preprocessing.split: {type: stratify, column: tier}",
        "preprocessing.split: {type: datetime, column: since}",
        "preprocessing.split: {type: hash, column: id}",
        "preprocessing.sample_ratio: 0.5",
        "trainer.epochs: 1",
        "trainer.train_steps: 2",
        "trainer.batch_size: 8",
        "trainer.learning_rate: 0.1",
        "trainer.should_shuffle: false",
        *(f"trainer.optimizer: {name}" for name in ("sgd", "radam", "adafactor", "rmsprop", "muon")),
        "trainer.optimizer: {type: lbfgs, max_iter: 2}",
        "trainer.optimizer.lr: 0.1",
        "trainer.optimizer.weight_decay: 0.5",
        "trainer.optimizer.betas: [0.5, 0.5]",
        "trainer.learning_rate_scheduler.decay: linear",
        "trainer.learning_rate_scheduler.decay_rate: 0.1",
        "trainer.learning_rate_scheduler.warmup_fraction: 0.5",
        "trainer.gradient_accumulation_steps: 2",
        "trainer.gradient_clipping.clipglobalnorm: 0.01",
        "trainer.gradient_clipping.clipnorm: 0.01",
        "trainer.gradient_clipping.clipvalue: 0.01",
        "trainer.regularization_lambda: 0.1",
        "age.active: false",
        "age.preprocessing.missing_value_strategy: bfill",
        "job.preprocessing.missing_value_strategy: bfill",
        "job.encoder: target",
        "since.encoder: wave",
        *(f"combiner: {name}" for name in ("tabtransformer", "project_aggregate", "hypernetwork")),
        "combiner.bias_initializer: ones",
        "spend.loss: mean_absolute_percentage_error",
        "tier.loss: {type: corn, order: [low, mid, top]}",
        "tier.loss: {type: entropic_open_set, background_class: low}",
        "tier.loss: {type: objectosphere, background_class: 0}",
        "tier.loss: {class_similarities: [[1,1,0], [1,1,0], [0,0,1]], class_similarities_temperature: 1}",
        *(f"trainer.optimizer: {name}" for name in ("adagrad", "adadelta", "adamax", "nadam")),
        "trainer.optimizer: schedule_free_adamw",
        "trainer.effective_batch_size: 32",
        *(f"trainer.loss_balancing: {name}" for name in ("log_transform", "uncertainty", "famo")),
        *(f"{SCHEDULER}.decay: {name}" for name in ("polynomial", "one_cycle", "wsd")),
        f"{SCHEDULER}.warmup_evaluations: 2",
        f"{SCHEDULER}.warmup_steps: 9",
    ],
    "income.preprocessing.outlier_threshold: 1": [
        "income.preprocessing.outlier_strategy: fill_with_mean",
        "income.preprocessing.outlier_strategy: drop_row",
    ],
    "age.preprocessing.missing_value_strategy: fill_with_mean": [
        "age.preprocessing.missing_value_strategy: fill_with_median"
    ],
    "job.encoder.type: hash": ["job.encoder.num_hash_buckets: 2"],
    "combiner.type: comparator": ["combiner.entity_1: [job, owner]"],
    "combiner.norm: ghost": [
        "combiner.norm_params: {virtual_batch_size: 4}",
        "combiner.norm_params: {momentum: 0.9}",
    ],
    f"{SCHEDULER}.decay: cosine": [f"{SCHEDULER}.t_0: 4"],
    f"{SCHEDULER}.decay: inverse_sqrt": [f"{SCHEDULER}.inverse_sqrt_warmup_steps: 2"],
    f"trainer.learning_rate: 1, trainer.epochs: 8, {SCHEDULER}.reduce_on_plateau_patience: 0": [
        f"{SCHEDULER}.reduce_on_plateau: 1",
        "trainer.increase_batch_size_on_plateau: 1, trainer.increase_batch_size_on_plateau_patience: 0",
    ],
    "job.preprocessing.letter_case: keep": ["job.preprocessing.lowercase: true"],
    "age.encoder.type: dense": ["age.encoder.output_size: 2", "age.encoder.num_layers: 2"],
    "tier.decoder.num_fc_layers: 1": ["tier.decoder.fc_output_size: 2", "tier.decoder.fc_dropout: 0.5"],
    "spend: null, tier: null": [
        "preprocessing.oversample_minority: 1",
        "preprocessing.undersample_majority: 1",
    ],
    "trainer.optimizer.type: sgd": ["trainer.optimizer.momentum: 0.9"],
    "trainer.optimizer.weight_decay: 0.5": ["trainer.optimizer.type: adam"],
    "trainer.batch_size: auto": ["trainer.max_batch_size: 8"],
    "trainer.eval_batch_size: 2": ["trainer.eval_steps: 1"],
    "trainer.regularization_lambda: 0.1": ["trainer.regularization_type: l1"],
    "trainer.use_mixed_precision: false": ["trainer.use_mixed_precision: true"],
    "trainer.learning_rate_scheduler.decay: exponential": [
        "trainer.learning_rate_scheduler.decay_steps: 2",
        "trainer.learning_rate_scheduler.staircase: true",
    ],
    "trainer.learning_rate: 1, trainer.epochs: 8": [
        "trainer.early_stop: 1",
        "trainer.validation_field: churn, trainer.validation_metric: specificity",
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize(("base", "key"), [(base, key) for base, keys in HONOURED.items() for key in keys])
def test_a_key_changes_the_result(outcome, base, key):
    assert outcome(base, key) != outcome(base)


@pytest.mark.slow
def test_keys_without_effect_leave_the_result(outcome):
    keys = "churn.reduce_input: mean, churn.reduce_dependencies: max, combiner.flatten_inputs: true"
    assert outcome(keys, "trainer.evaluate_training_set: true, backend.type: local") == outcome("")


REFUSED = {
    "backend.type: dask": "backend.type",
    "age.type: h3": "input_features[0].type",
    "age.active: never": "input_features[0].active",
    "job.encoder.embedding_initializer: normal": "input_features[2].encoder.embedding_initializer",
    "job.embeding_size: 4": "input_features[2].embeding_size",
    "since.encoder.num_fc_layers: 1": "input_features[4].encoder.num_fc_layers",
    "combiner: {type: transformer, reduce_output: null}": "combiner.reduce_output",
    "combiner: {type: comparator, entity_1: [agee]}": "combiner.entity_1",
    "combiner: {type: comparator, entity_1: [age], entity_2: [job]}": "combiner.entity_1",
    "combiner.norm_params: {momentum: 0.1}": "combiner.norm_params",
    "combiner.fc_size: 4": "combiner.fc_size",
    "model_type: gbm": "combiner",
    "model_type: gbm, combiner: null, trainer: null, job.encoder: hash": "input_features[2].encoder",
    "age.preprocessing.missing_value_strategy: ffill, preprocessing.time: since": (
        "input_features[0].preprocessing.missing_value_strategy"
    ),
    "age.augmentation: true": "input_features[0].augmentation",
    "spend.preprocessing.missing_value_strategy: ffill": (
        "output_features[1].preprocessing.missing_value_strategy"
    ),
    "trainer.loss_balancing: gradnorm": "trainer.loss_balancing",
    "trainer.layers_to_freeze_regex: a": "trainer.layers_to_freeze_regex",
    "trainer.effective_batch_size: 24": "trainer.effective_batch_size",
    "trainer.checkpoints_per_epoch: 2, trainer.steps_per_checkpoint: 2": "trainer.checkpoints_per_epoch",
    f"{SCHEDULER}.t_0: 2": SCHEDULER,
    f"{SCHEDULER}: {{reduce_on_plateau: 1, reduce_eval_metric: accuracy}}": f"{SCHEDULER}.reduce_eval_metric",
}


@pytest.mark.parametrize("key", REFUSED)
def test_a_key_is_refused_by_its_full_path(key):
    with pytest.raises(colonnade.ConfigError, match=f"^{re.escape(REFUSED[key])}: "):
        colonnade.Model(with_keys(key))


def one_input(entry):
    given = yaml.safe_load(f"{{type: {entry}}}")
    return config({"x": given}, {"y": "number"}, {"type": "concat"}, epochs=1, batch_size=16)


# For each of the other types, the keys that must change the result.
HONOURED_BY_TYPE = {
    "vector": ["encoder: dense", "preprocessing: {normalization: null}"],
    "timeseries": [
        "encoder: dense",
        "encoder: passthrough",
        "encoder: rnn",
        "preprocessing: {timeseries_length_limit: 3}",
        "preprocessing: {window_size: 3}",
    ],
    "sequence": [
        "encoder: parallel_cnn",
        "encoder: cnnrnn",
        "encoder: stacked_parallel_cnn",
        "preprocessing: {max_sequence_length: 1}",
    ],
    "text": ["encoder: tf_idf", "encoder: embed", "preprocessing: {tokenizer: characters}"],
    "set": ["encoder: {embedding_size: 3}", "preprocessing: {most_common: 2}"],
}


@pytest.mark.slow
@pytest.mark.parametrize("type", HONOURED_BY_TYPE)
def test_a_key_of_another_type_changes_the_result(type):
    data = pa.Table.from_batches(synthesize(resolve(one_input(type)), 40))

    def predictions(entry):
        model = colonnade.Model(one_input(entry), threads=1, progress=False)
        model.train(data)
        return model.predict(data).to_pydict()

    plain = predictions(type)
    for key in HONOURED_BY_TYPE[type]:
        assert predictions(f"{type}, {key}") != plain, key


REFUSED_BY_TYPE = {
    "text, encoder: mamba": "encoder.type",
    "text, preprocessing: {tokenizer: english_lemmatize}": "preprocessing.tokenizer",
    "sequence, preprocessing: {vocab_file: a.txt}": "preprocessing.vocab_file",
    "timeseries, preprocessing: {padding_value: -1}": "preprocessing.padding_value",
    "image, encoder: {type: resnet, model_variant: 7}": "encoder.model_variant",
    "image, augmentation: [auto_augmentation]": r"augmentation\[0\]\.type",
    "audio, preprocessing: {type: stft}": "preprocessing.type",
}


@pytest.mark.parametrize("entry", REFUSED_BY_TYPE)
def test_a_key_of_another_type_is_refused_by_its_full_path(entry):
    with pytest.raises(colonnade.ConfigError, match=rf"^input_features\[0\]\.{REFUSED_BY_TYPE[entry]}: "):
        colonnade.Model(one_input(entry))
