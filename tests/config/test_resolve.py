import copy
import json
import logging
import re

import pytest
from config.samples import ACCEPTED, FULL, dotted, edited, misspelled, places, small, typos

import colonnade
from colonnade.config.files import to_yaml
from colonnade.config.load import resolve
from colonnade.errors import ConfigError


def rendered():
    return FULL | resolve(FULL).to_dict()


def refusal(config):
    with pytest.raises(ConfigError) as raised:
        resolve(config)
    return str(raised.value)


@pytest.mark.slow
@pytest.mark.parametrize("make", [lambda: FULL, rendered], ids=["as written", "rendered"])
def test_a_typo_in_any_key_is_named_by_its_path_with_the_nearest_name(make):
    cases = list(typos(make()))
    assert len(cases) > 50
    for trail, config in cases:
        path = dotted([*trail[:-1], misspelled(trail[-1])])
        lines = [line for line in refusal(config).splitlines() if line.startswith(f"{path}: ")]
        assert lines and f"Did you mean {trail[-1]!r}?" in lines[0], path


def test_a_typo_fails_before_data_is_read(tmp_path):
    with pytest.raises(ConfigError, match=r"trainer\.epocs"):
        colonnade.Model(small(trainer={"epocs": 1})).train(tmp_path / "absent.csv")


@pytest.mark.parametrize("wrong", [None, True, -7, "odd", [[]], {7: {}}])
def test_a_wrong_value_anywhere_is_a_config_error_or_resolves_to_plain_values(wrong):
    for config in (FULL, small(trainer=resolve(FULL).to_dict()["trainer"])):
        for trail in places(config):
            try:
                plain = resolve(edited(config, trail, lambda at, key: at.__setitem__(key, wrong))).to_dict()
            except ConfigError as error:
                assert re.search(r"^\w+[.:\[ ]", str(error)), trail
            else:
                assert json.loads(json.dumps(plain)) == plain, trail


@pytest.mark.parametrize("config", ACCEPTED)
def test_a_rendered_config_resolves_to_itself_and_the_original_is_untouched(config, tmp_path):
    before = copy.deepcopy(config)
    plain = resolve(config).to_dict()
    (tmp_path / "c.yaml").write_text(to_yaml(plain))
    assert resolve(tmp_path / "c.yaml").to_dict() == plain
    assert config == before


@pytest.mark.parametrize(
    ("short", "long"),
    [
        (small({"encoder": "dense"}), small({"encoder": {"type": "dense"}})),
        (small(combiner="concat"), small(combiner={"type": "concat"})),
        (small(output={"loss": "focal_loss"}), small(output={"loss": {"type": "focal_loss"}})),
        (small(trainer={"optimizer": "Adam"}), small(trainer={"optimizer": {"type": "adam"}})),
        (small(trainer={"optimizer": {"lr": 0.5}}), small(trainer={"learning_rate": 0.5})),
        (
            small(trainer={"gradient_clipping": 2}),
            small(trainer={"gradient_clipping": {"clipglobalnorm": 2}}),
        ),
        (
            small(preprocessing={"split": "fixed"}),
            small(preprocessing={"split": {"type": "fixed", "column": "split"}}),
        ),
    ],
)
def test_short_forms(short, long):
    assert resolve(short).to_dict() == resolve(long).to_dict() != resolve(small()).to_dict()


def test_a_feature_overrules_defaults_and_another_type_drops_their_options():
    defaults = {"number": {"encoder": {"type": "dense", "output_size": 7, "dropout": 0.2}}}
    own = resolve(small({"encoder": {"dropout": 0.1}}, defaults=defaults)).input_features[0].encoder
    assert (own["type"], own["output_size"], own["dropout"]) == ("dense", 7, 0.1)
    other = resolve(small({"encoder": "passthrough"}, defaults=defaults)).input_features[0].encoder
    assert other == {"type": "passthrough"}


@pytest.mark.parametrize(
    ("config", "path"),
    [
        (small(backend={"type": "local", "cache_dir": "x"}), "backend"),
        (small(ludwig_version="0.10.3"), "ludwig_version"),
        (small({"preprocessing": {"num_processes": 4}}), "input_features[0].preprocessing.num_processes"),
        (small({"proc_column": "age_x"}), "input_features[0].proc_column"),
        (small(trainer={"enable_profiling": True}), "trainer.enable_profiling"),
        (
            small(defaults={"number": {"preprocessing": {"in_memory": True}}}),
            "defaults.number.preprocessing.in_memory",
        ),
    ],
)
def test_a_machinery_key_gets_one_notice_and_changes_nothing(config, path, caplog):
    with caplog.at_level(logging.WARNING, "colonnade"):
        assert resolve(config).to_dict() == resolve(small()).to_dict()
    assert [message.split()[0] for message in caplog.messages] == [path]


def with_outputs(*outputs, **sections):
    return small(output_features=[{"type": "binary"} | each for each in outputs], **sections)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (small(input_features=[]), "input_features: list at least one"),
        (small(input_features=["age"]), "input_features[0]: expected keys and values"),
        (small({"type": "numbr"}), "input_features[0].type: there is no feature type 'numbr'. Did you mean"),
        (small({"encoder": "onehot"}), "no encoder 'onehot' for number features"),
        (small({"name": "job"}), "input_features[1].name: 'job' already names input_features[0]"),
        (small({"column": "churn"}), "would give the answer away"),
        (small({"tied": "jobb"}), "Did you mean 'job'?"),
        (small({"tied": "job"}), "Tied inputs have one type"),
        (small({"type": "date", "preprocessing": {"fill_value": "soon"}}), "'soon' is not a date"),
        (small({"preprocessing": {"normalization": "zscor"}}), "normalization: should be 'zscore', "),
        (small(output={"type": "date"}), "can be an input, but not an output"),
        (small(output={"top_k": 2}), "output_features[0].top_k: a binary output has no top_k"),
        (small(output={"type": "number", "clip": [2, 1]}), "lowest value first"),
        (small(output={"type": "number", "loss": {"class_weights": [1]}}), "has no classes"),
        (small(output={"loss": {"class_weights": [1, 2, 3]}}), "two classes"),
        (small(output={"loss": {"class_weights": {"a": -1}}}), "loss.class_weights.a: should be greater"),
        (small(output={"loss": {"weight": 0}}), "nothing would be learned"),
        (small(output={"dependencies": ["churn"]}), "circle"),
        (small(output={"dependencies": ["age"]}), "no output is named 'age'"),
        (small(combiner={"fc_layers": [{"dropout": 1}]}), "combiner.fc_layers[0].dropout: should be less"),
        (small(combiner={"fc_layers": [{"output_size": True}]}), "output_size: should be a number"),
        (small(trainer={"epochs": 0}), "trainer.epochs: should be greater than 0, or 'auto', but is 0."),
        (small(trainer={"epochs": True}), "trainer.epochs: should be a number, but is true"),
        (small(trainer={"early_stop": -2}), "trainer.early_stop: should be greater than or equal to -1"),
        (small(trainer={"learning_rate": float("nan")}), "trainer.learning_rate: should be a finite"),
        (small(trainer={"learning_rate": 0.1, "optimizer": {"lr": 0.2}}), "differ"),
        (small(trainer={"optimizer": "adamm"}), "trainer.optimizer.type: 'adamm' is unknown. Did you"),
        (small(trainer={"optimizer": {"type": "sgd", "nesterov": True}}), "needs a momentum"),
        (small(trainer={"batch_size": 64, "max_batch_size": 32}), "above trainer.max_batch_size"),
        (small(trainer={"regularization_type": None, "regularization_lambda": 1}), "regularization_type"),
        (small(trainer={"validation_metric": "r2"}), "no metric 'r2' for binary features"),
        (
            small(output={"type": "number", "loss": "huber"}, trainer={"validation_metric": "huber"}),
            "no metric",
        ),
        (small(trainer={"validation_field": "chrun"}), "Did you mean 'churn'?"),
        (with_outputs({"name": "a"}, {"name": "b"}, trainer={"validation_metric": "f1"}), "name the output"),
        (small(preprocessing={"split": {"probabilities": [0.5, 0.2, 0.2]}}), "add up to 1"),
        (small(preprocessing={"split": "hash"}), "preprocessing.split: a hash split needs a `column`"),
        (small(output={"type": "number"}, preprocessing={"oversample_minority": 0.5}), "of type binary"),
        (small(defaults={"date": {"loss": "huber"}}), "defaults.date.loss: unknown key"),
        (small(defaults={"binary": {"encoder": {"sise": 1}}}), "defaults.binary.encoder.sise: unknown key"),
        (small(backend="dask"), "backend.type: 'dask' is not supported"),
    ],
)
def test_refusals_name_the_place(config, words):
    assert words in refusal(config)


def test_the_validation_metric_finds_its_output_and_is_measured():
    outputs = {"name": "a", "type": "number"}, {"name": "b", "type": "category"}
    config = resolve(with_outputs(*outputs, trainer={"validation_metric": "roc_auc"}))
    assert config.trainer.validation_field == "b"
    assert {"type": "roc_auc"} in config.output_features[1].metrics


def test_a_tied_input_takes_its_leaders_settings_and_none_of_its_own():
    leader = {"name": "a", "type": "number", "encoder": {"type": "dense", "output_size": 4}}
    tied = {"name": "b", "type": "number", "tied": "a"}
    config = resolve(small(input_features=[leader, tied | {"encoder": "dense"}]))
    assert config.input_features[1].encoder["output_size"] == 4
    differing = small(input_features=[leader, tied | {"encoder": {"type": "dense", "output_size": 5}}])
    assert refusal(differing).startswith("input_features[1].encoder.output_size: a tied input")


def test_an_output_may_be_named_combined():
    assert resolve(small(output={"name": "combined"})).trainer.validation_field == "combined_"


def test_outputs_follow_those_they_depend_on():
    config = resolve(with_outputs({"name": "a", "dependencies": ["b"]}, {"name": "b"}))
    assert config.output_order() == ["b", "a"]
