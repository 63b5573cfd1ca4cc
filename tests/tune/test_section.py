import subprocess
import sys

import pytest
from helpers import config

from colonnade import ConfigError
from colonnade.config.load import resolve
from colonnade.config.search.section import resolve_search
from colonnade.config.search.spaces import resolve_space

INPUTS = {
    "a": "number",
    "a.encoder": "number",
    "trainer": "category",
    "note": {"type": "text", "encoder": "rnn"},
}
BASE = config(INPUTS, {"y": "binary"}, {"type": "concat", "num_fc_layers": 1})
RATE = {"space": "loguniform", "lower": 1e-4, "upper": 0.1}


def choice(*values):
    return {"space": "choice", "categories": list(values)}


def searched(parameters=None, base=BASE, **section):
    return resolve_search(base | {"hyperopt": {"parameters": parameters, **section}})


def test_paths_reach_sections_features_and_defaults():
    values = {
        "trainer.learning_rate": 0.5,
        "trainer.optimizer.type": "sgd",
        "trainer.encoder.type": "onehot",
        "a.encoder.preprocessing.normalization": "minmax",
        "input_features.a.preprocessing.normalization": "log1p",
        "note.encoder.cell_type": "gru",
        "y.decoder.num_fc_layers": 2,
        "defaults.category.preprocessing.most_common": 7,
        "combiner.fc_layers": [{"output_size": 3}, {"output_size": 5}],
        "combiner.fc_layers.1.dropout": 0.25,
    }
    before = repr(BASE)
    found = searched({name: choice(value) for name, value in values.items()}).variant(values).config
    a, dotted, trainer, note = found.input_features
    assert (found.trainer.learning_rate, found.trainer.optimizer["type"]) == (0.5, "sgd")
    assert (a.preprocessing["normalization"], dotted.preprocessing["normalization"]) == ("log1p", "minmax")
    assert (trainer.encoder["type"], trainer.preprocessing["most_common"]) == ("onehot", 7)
    assert (note.encoder["type"], note.encoder["cell_type"]) == ("rnn", "gru")
    assert found.output_features[0].decoder["num_fc_layers"] == 2
    assert [layer["dropout"] for layer in found.combiner["fc_layers"]] == [None, 0.25]
    assert repr(BASE) == before


def test_a_key_applies_to_the_searched_types_that_have_it():
    search = searched({"combiner.type": choice("concat", "tabnet"), "combiner.num_steps": choice(2, 7)})
    tabnet, concat = (
        search.variant({"combiner.type": kind, "combiner.num_steps": 7}) for kind in ("tabnet", "concat")
    )
    assert tabnet.raw["combiner"] == {"type": "tabnet", "num_steps": 7}
    assert concat.raw["combiner"] == BASE["combiner"] and concat.values == {"combiner.type": "concat"}


def test_a_dot_lays_parts_over_the_whole_config():
    part = {"combiner": {"type": "tabnet"}, "trainer": {"batch_size": 8}}
    found = searched({".": choice(part, {})}).variant({".": part}).config
    assert (found.combiner["type"], found.trainer.batch_size, found.trainer.epochs) == ("tabnet", 8, 2)


@pytest.mark.parametrize(
    ("space", "ends"),
    [
        ({"space": "randint", "lower": 1, "upper": 4}, [1, 3]),
        ({"space": "lograndint", "lower": 1, "upper": 9}, [1, 8]),
        ({"space": "int", "lower": 1, "upper": 4}, [1, 4]),
        ({"space": "qrandint", "lower": 3, "upper": 20, "q": 5}, [5, 20]),
        ({"space": "qlograndint", "lower": 1, "upper": 23, "q": 4, "base": 2}, [4, 20]),
        ({"space": "quniform", "lower": 0, "upper": 0.3, "q": 0.1}, [0.0, 0.3]),
        ({"space": "qloguniform", "lower": 1e-4, "upper": 0.1, "q": 5e-4}, [5e-4, 0.1]),
        ({"space": "qrandn", "mean": 10, "sd": 2, "q": 1}, [4, 16]),
    ],
)
def test_spaces_end_where_ray_tunes_do(space, ends):
    assert repr(resolve_space(space, "x").probes()[:2]) == repr(ends)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"gaol": "minimize"}, r"hyperopt\.gaol: unknown key\. Did you mean 'goal'"),
        ({"split": "test"}, r"hyperopt\.split: test rows never steer"),
        ({"split": "training"}, r"hyperopt\.split: the training rows"),
        ({"metric": "acuracy"}, r"hyperopt\.metric.*Did you mean 'accuracy'"),
        ({"metric": "accuracy", "goal": "minimize"}, r"hyperopt\.goal: to minimize accuracy"),
        ({"metric": "accuracy", "output_feature": "combined"}, r"hyperopt\.metric: combined has only a loss"),
        ({"output_feature": "z"}, r"hyperopt\.output_feature: no output is named 'z'"),
        ({"executor": {"num_sample": 3}}, r"hyperopt\.executor\.num_sample: unknown key"),
        ({"executor": {"storage": "postgresql:///db"}}, r"hyperopt\.executor\.storage: only SQLite"),
        ({"executor": {"scheduler": {"type": "pbt"}}}, r"hyperopt\.executor\.scheduler\.type: 'pbt'"),
        ({"executor": {"scheduler": {"max_tt": 1}}}, r"hyperopt\.executor\.scheduler\.max_tt: unknown"),
        ({"executor": {"scheduler": "fifo", "pruner": "median"}}, "Keep one"),
        ({"search_alg": {"type": "nevergrad"}}, r"hyperopt\.search_alg\.type: 'nevergrad'"),
        ({"search_alg": "random", "executor": {"sampler": "tpe"}}, "different samplers"),
        ({"parameters": {"traner.epochs": RATE}}, r"parameters\.traner\.epochs: .*Did you mean 'trainer'"),
        (
            {"parameters": {"trainer.learnig_rate": RATE}},
            r"parameters\.trainer\.learnig_rate: .*'learning_rate'",
        ),
        ({"parameters": {"note.cell_type": choice("gru")}}, r"as in 'note\.encoder\.cell_type'"),
        (
            {"parameters": {"trainer.epochs": RATE | {"lower": 1, "upper": 9}}},
            r"the value 3\.5.* can't be used",
        ),
        ({"parameters": {"combiner.dropout": choice(0.1, 1.5)}}, r"the value 1\.5 can't be used"),
        ({"parameters": {"combiner.type": choice("concat"), "combiner.sise": choice(1)}}, r"combiner\.sise"),
        (
            {"parameters": {"trainer.learning_rate": RATE | {"uppper": 1}}},
            r"learning_rate\.uppper: unknown key",
        ),
        ({"parameters": {"trainer.learning_rate": RATE | {"lower": 0}}}, r"learning_rate\.lower: .* above 0"),
        ({"parameters": {"trainer.learning_rate": RATE | {"space": "log"}}}, r"learning_rate\.space: 'log'"),
        ({"parameters": {"trainer.epochs": {"space": "randint", "lower": 2, "upper": 2}}}, "never draws it"),
        ({"parameters": {"trainer.epochs": choice()}}, r"epochs\.categories: should be a list"),
        ({"parameters": {"trainer.epochs": [1, 2]}}, r"trainer\.epochs: expected keys and values"),
        ({"parameters": {"preprocessing.sample_ratio": choice(0.5, 1)}}, "changes the rows"),
        (
            {"parameters": {"y.loss.positive_class_weight": choice(1, 4)}, "metric": "loss"},
            "can't be compared",
        ),
    ],
)
def test_a_mistake_is_named_whenever_the_config_is_read(section, message):
    with pytest.raises(ConfigError, match=message):
        resolve(BASE | {"hyperopt": section})


def test_a_searched_loss_gives_way_to_a_metric(caplog):
    assert searched({"y.loss.positive_class_weight": choice(1, 4)}).objective.metric == "roc_auc"
    assert "compared by roc_auc" in caplog.text
    assert searched({"y.loss.robust_lambda": choice(0, 0.1)}).objective.metric == "loss"
    number = config(INPUTS, {"y": "number"})
    scaled = searched({"y.preprocessing.normalization": choice("zscore", "minmax")}, number)
    assert (scaled.objective.metric, scaled.objective.goal) == ("root_mean_squared_error", "minimize")


def test_what_has_no_effect_gets_a_notice(caplog):
    executor = {"type": "ray", "cpu_resources_per_trial": 2, "scheduler": {"type": "async_hyperband"}}
    parameters = {"defaults.set.preprocessing.most_common": choice(5, 9)}
    resolve(BASE | {"hyperopt": {"executor": executor, "parameters": parameters}})
    for text in (
        "executor.cpu_resources_per_trial only steers",
        "give the same model",
        "Training doesn't search",
    ):
        assert text in caplog.text


@pytest.mark.slow
def test_the_section_is_checked_without_optuna_and_a_missing_extra_is_named():
    script = f"""
import sys
sys.modules["optuna"] = sys.modules["sklearn"] = None
import colonnade
from colonnade.config.load import resolve
resolve({BASE | {"hyperopt": {"parameters": {"trainer.learning_rate": RATE}}}})
for name in ("tune", "sklearn"):
    try:
        getattr(colonnade, name)
    except colonnade.ColonnadeError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install ".[tune]"' in done.stdout and 'pip install ".[sklearn]"' in done.stdout, done.stderr
