"""The default model is a blend, and all that works on a model works on it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import (
    INPUTS,
    OUTPUTS,
    assert_close,
    assert_same,
    column,
    config,
    customers,
    every_learner_kept,
    rows_of,
    trained,
)

import colonnade
from colonnade.config.load import resolve
from colonnade.export import OnnxModel, export
from colonnade.learners import sample
from colonnade.testing import check_component, temporary_registrations

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_learner.py"
PROBE = """
import sys
from colonnade.learners.trees import boosting

def grow(job):
    grown = boosting.grow(job)
    assert "torch" not in sys.modules
    return grown
"""
ALL = ["network", "trees", "linear"]


def table(rows, seed):
    data, random = customers(rows, seed), np.random.default_rng(seed)
    shop, maker, word = (random.integers(size, size=rows) for size in (40, 36, 6))
    data |= {"shop": [f"s{each}" for each in shop], "maker": [f"m{each}" for each in maker]}
    data["note"] = [
        f"the parcel was {['late', 'good', 'lost', 'fine', 'wet', 'here'][each]}" for each in word
    ]
    data["basket"] = [" ".join(["egg", "fig", "nut"][: each % 4]) for each in shop]
    data["place"] = random.normal(size=(rows, 2)).tolist()
    data["offers"] = [
        " ".join(["gift"] * (age > 40) + ["call"] * int(own < 2))
        for age, own in zip(data["age"], word, strict=True)
    ]
    data["claim"] = np.exp(np.array(data["age"]) / 15 + shop % 2 + random.normal(0, 0.3, rows)).tolist()
    for at, name in enumerate(
        ["age", "job", "owner", "since", "shop", "note", "basket", "place", "churn", "spend"]
    ):
        data[name][at] = None
    return data


DATA, NEW = table(400, 0), table(150, 1)
EVERY_INPUT = INPUTS | {
    "shop": "category",
    "maker": "category",
    "note": "text",
    "basket": "set",
    "place": "vector",
}
EVERY_OUTPUT = OUTPUTS | {"offers": "set", "claim": "number"}


def blend(data=DATA, inputs=INPUTS, outputs=OUTPUTS, learners=None, run=None, **trainer):
    given = config(inputs, outputs, None, **trainer) | {"learners": learners}
    model = colonnade.Model(given, device="cpu", threads=1, progress=False)
    model.statistics = model.train(data, **run or {})
    return model


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A blend of every type, in which every learner has a part in every output."""
    with every_learner_kept():
        folder = tmp_path_factory.mktemp("blend")
        learners = ["network", {"type": "trees", "max_rounds": 30}, "linear"]  # More only slow the exports.
        model = blend(DATA, EVERY_INPUT, EVERY_OUTPUT, learners, run={"output_directory": folder})
    model.folder = folder
    return model


@pytest.mark.parametrize(
    ("change", "learners"),
    [
        ({}, ALL),
        ({"trainer": {"epochs": 3}, "preset": "fast"}, ALL),
        ({"combiner": {"dropout": 0.1}}, ["network"]),
        ({"defaults": {"number": {"encoder": "dense"}}}, ["network"]),
        ({"input_features": [{"name": "age", "type": "number", "encoder": "dense"}]}, ["network"]),
        ({"input_features": [{"name": "clicks", "type": "sequence"}]}, ["network"]),
        ({"output_features": [{"name": "churn", "type": "binary", "loss": "focal"}]}, ["network"]),
        ({"combiner": "transformer", "learners": ["network", "trees"]}, ["network", "trees"]),
        ({"learners": [{"type": "trees", "num_leaves": 4}]}, [{"type": "trees", "num_leaves": 4}]),
    ],
)
def test_a_config_that_describes_no_network_gets_the_blend(change, learners):
    resolved = resolve(config(combiner=None) | change).to_dict()
    assert resolved["learners"] == learners and resolve(resolved).to_dict() == resolved


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"learners": ["tree"]}, r"learners\[0\].*Did you mean 'trees'"),
        ({"learners": []}, "list at least one"),
        ({"learners": ["trees", "trees"]}, "listed twice"),
        ({"learners": [{"type": "trees", "depth": 3}]}, r"learners\[0\]\.depth"),
        ({"learners": ALL, "input_features": [{"name": "a", "type": "image"}]}, "'a' is of the type image"),
    ],
)
def test_wrong_learners_are_named(change, said):
    with pytest.raises(colonnade.ConfigError, match=said):
        resolve(config(combiner=None) | change)


def test_a_row_has_one_answer_alone_in_any_batch_and_after_loading(whole):
    answers = whole.predict(NEW)
    assert_same(answers, whole.predict(NEW, batch_size=7))
    loaded = colonnade.Model.load(whole.folder, threads=2)
    assert_same(answers, loaded.predict(NEW))
    for row, answer in zip(rows_of(NEW)[:20], answers.to_pylist(), strict=False):
        assert_close(loaded.predict_one(row), answer)
    assert loaded.network is not None
    assert_same(answers, loaded.predict(NEW))


def test_the_report_and_the_statistics_show_each_learner(whole):
    figures = whole.statistics["learners"]["churn"]
    assert [(each["learner"], each["metric"]) for each in figures] == [
        (name, "roc_auc") for name in ("network", "linear", "trees")
    ]
    assert [each["weight"] for each in figures] == pytest.approx([0.2, 0.4, 0.4])
    assert min(each["score"] for each in figures[1:]) > 0.9
    page = (whole.folder / "report.html").read_text(encoding="utf-8")
    assert "Learners" in page and "40%" in page


def test_it_explains_and_gives_activations_and_weights(whole):
    assert next(iter(whole.explain(NEW)["churn"]["columns"])) in ("age", "job")
    assert len(whole.collect_activations(NEW, "last_hidden")) == 150 and whole.collect_weights()


@pytest.mark.parametrize("learner", ["trees", "linear"])
def test_one_learner_alone_reads_every_type_and_its_held_out_score_holds(learner, tmp_path):
    model = blend(DATA, EVERY_INPUT, {"offers": "set", "claim": "number"}, [learner])
    model.save(tmp_path / "model")
    scores, held_out = (
        colonnade.Model.load(tmp_path / "model").evaluate(NEW),
        model.statistics["final_validation"],
    )
    assert (
        scores["offers"]["f1"] > 0.95 and scores["claim"]["r2"] > 0.75
    )  # They need the text, and the set or the shop.
    assert scores["claim"]["r2"] == pytest.approx(held_out["claim"]["r2"], abs=0.08)
    with pytest.raises(colonnade.ConfigError, match="has no network"):
        model.collect_activations(NEW, "last_hidden")


def test_trees_find_a_ratio_and_a_pair_of_labels():
    random = np.random.default_rng(0)
    a, b, left, right = *random.uniform(1, 9, (2, 4000)), *random.integers(12, size=(2, 4000))
    data = pa.table(
        {
            "a": a,
            "b": b,
            "left": left,
            "right": right,
            "y": (a / b > 1.3) ^ random.integers(2, size=(12, 12)).astype(bool)[left, right],
        }
    )
    inputs = {"a": "number", "b": "number", "left": "category", "right": "category"}
    data = data.append_column("ratio", pa.array(a / b > 1.3)).append_column(
        "pair", pa.array(np.array(data["y"]) ^ (a / b > 1.3))
    )
    scores = blend(data[:3000], inputs, {"ratio": "binary", "pair": "binary"}, ["trees"]).evaluate(
        data[3000:]
    )
    assert scores["ratio"]["accuracy"] > 0.99 and scores["pair"]["accuracy"] > 0.99


def test_a_learner_that_adds_nothing_is_dropped():
    x = np.random.default_rng(0).normal(size=(3, 3000))
    data = {"a": x[0], "b": x[1], "y": x[0] - x[1] + x[2] > 0}
    model = blend(data, {"a": "number", "b": "number"}, {"y": "binary"})
    assert [part.name for part in model.fitted.blend.parts["y"]] == ["linear"]
    assert model.collect_weights()


def test_row_and_class_weights_reach_every_learner():
    random = np.random.default_rng(0)
    data = {"x": random.normal(size=600), "y": np.arange(600) % 2 == 0, "z": (np.arange(600) % 2) * 10.0}
    data["weight"] = np.where(data["y"], 3.0, 1.0)
    outputs = {"y": {"type": "binary", "loss": {"positive_class_weight": 3}}, "z": "number"}
    for learner in ("trees", "linear"):
        answers = blend(data, {"x": "number"}, outputs, [learner], weight_column="weight").predict(data)
        assert column(answers, "y_probabilities")[:, 1].mean() == pytest.approx(0.9, abs=0.02)
        assert column(answers, "z_predictions").mean() == pytest.approx(2.5, abs=0.2)


def test_a_validation_set_is_scored_and_never_learned_from():
    flipped = NEW | {"churn": [{"Yes": "No", "No": "Yes"}.get(each) for each in NEW["churn"]]}
    model = blend(outputs={"churn": "binary"}, learners=["trees"], run={"validation_set": flipped})
    assert model.statistics["final_validation"]["churn"]["roc_auc"] == pytest.approx(
        model.evaluate(flipped)["churn"]["roc_auc"]
    )
    assert model.evaluate(NEW)["churn"]["roc_auc"] > 0.9


def test_a_wild_value_in_the_validation_set_reaches_no_learner():
    x = np.random.default_rng(0).uniform(0, 6, 200)
    data, held = {"x": x[:150], "y": np.sin(x[:150])}, {"x": x[150:], "y": np.append(np.sin(x[150:-1]), 1e5)}
    model = blend(data, {"x": "number"}, {"y": "number"}, ["trees"], run={"validation_set": held})
    assert np.abs(column(model.predict(data), "y_predictions")).max() < 1.5


def test_trees_on_two_columns_learn_how_they_interact():
    x, group = np.random.default_rng(0).uniform(0, 9, 400), np.arange(400) % 2
    data = {"x": x, "group": group, "y": 10 * x * group - 1}
    model = blend(data, {"x": "number", "group": "category"}, {"y": "number"}, ["trees"])
    assert model.statistics["final_validation"]["y"]["r2"] > 0.98


def test_rows_that_undersampling_leaves_out_are_scored():
    data = {"x": np.arange(400) % 37, "y": np.arange(400) % 10 == 0}
    given = config({"x": "number"}, {"y": "binary"}, None, {"undersample_majority": 1.0})
    statistics = colonnade.Model(given, threads=1, progress=False).train(data)
    assert statistics["final_validation"]["y"]["overall_stats"]["rows"] == 400


def test_outputs_with_hardly_a_value_train():
    rare = {"claim": [500.0 * (row == 3) for row in range(100)], "few": [1.0, 2.0, 3.0] + [None] * 97}
    data, outputs = customers(100) | rare, {"claim": "number", "few": "number"}
    for run in ({}, {"validation_set": data | {"few": [None] * 100}}):
        answers = blend(data, outputs=outputs, run=run).predict(data)
        assert np.isfinite([column(answers, f"{name}_predictions") for name in outputs]).all()


def test_a_large_table_has_one_fold_of_a_sample(monkeypatch):
    monkeypatch.setitem(sample.ONE_FOLD_ROWS, "balanced", 500)
    monkeypatch.setattr(sample, "SAMPLE_ROWS", 600)
    statistics = blend(customers(1500), outputs={"churn": "binary"}).statistics
    assert statistics["rows"]["training"] == 1500 and statistics["rows"]["held_out_by_each_member"] == 60
    assert statistics["final_validation"]["churn"]["roc_auc"] > 0.9


def test_a_few_rows_train_the_network_alone():
    assert trained(customers(12), combiner=None).config["learners"] == ["network"]


def test_one_seed_gives_one_model_on_any_number_of_threads_and_workers():
    given, answers = config(outputs={"churn": "binary"}, combiner=None, optimizer="sgd"), []
    for settings in ({"threads": 1}, {"threads": 2}, {"workers": 2}):
        model = colonnade.Model(given, device="cpu", progress=False, **settings)
        model.train(DATA)
        answers.append(column(model.predict(NEW), "churn_probabilities"))
    np.testing.assert_allclose(answers[1:], [answers[0]] * 2, atol=2e-4)


def test_a_run_that_is_out_of_time_gives_a_model_and_resumes_to_the_whole_one(tmp_path):
    outputs = {"churn": "binary"}
    stopped = blend(outputs=outputs, run={"output_directory": tmp_path, "time_limit": 1e-9, "report": False})
    assert stopped.statistics["stopped"] == "time_limit" and len(stopped.predict(NEW)) == 150
    resumed = blend(outputs=outputs, run={"output_directory": tmp_path, "resume": True, "report": False})
    assert_same(resumed.predict(NEW), blend(outputs=outputs).predict(NEW))


def test_ctrl_c_while_the_trees_grow_leaves_the_linear_model(monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("colonnade.learners.trees.learner.call_apart", interrupt)
    model = blend(outputs={"churn": "binary"}, run={"output_directory": tmp_path})
    assert model.statistics["stopped"] == "interrupted"
    assert colonnade.Model.load(tmp_path).evaluate(NEW)["churn"]["roc_auc"] > 0.9


def test_the_trees_grow_where_torch_is_not_imported(tmp_path):
    """On macOS, one process with both LightGBM and torch crashes."""
    (tmp_path / "probe.py").write_text(PROBE)
    script = (
        "import sys, json, colonnade, probe\n"
        "from colonnade.learners.trees import learner\n"
        "learner.grow = probe.grow\n"
        "colonnade.Model(json.loads(sys.argv[1]), threads=2).train(json.loads(sys.argv[2]))\n"
        "print('lightgbm' in sys.modules)"
    )
    arguments = json.dumps(config(outputs={"churn": "binary"}, combiner=None)), json.dumps(customers(60))
    assert (
        subprocess.check_output([sys.executable, "-c", script, *arguments], cwd=tmp_path, text=True)
        == "False\n"
    )


@pytest.mark.parametrize("name", ["blend.onnx", "blend.pt2", "blend.mlpackage"])
def test_every_format_holds_the_whole_blend(whole, tmp_path, name):
    report = export(whole, tmp_path / name, NEW)
    assert any(each["against"] == "predict" and each["rows"] >= 150 for each in report["check"]["findings"])
    if name.endswith(".onnx"):
        assert_same(OnnxModel(tmp_path / name).predict(NEW), whole.predict(NEW))


def test_a_blend_without_a_network_exports_and_distills(tmp_path):
    model = blend(outputs={"churn": "binary"}, learners=["trees", "linear"])
    export(model, tmp_path / "blend.onnx", NEW, compress="int8")
    assert_same(OnnxModel(tmp_path / "blend.onnx").predict(NEW), model.predict(NEW))
    assert (
        model.distill({name: cells[:100] for name, cells in DATA.items()}, test_set=NEW)[1]["metrics"][
            "churn"
        ]["drop"]
        < 0.03
    )


@pytest.fixture
def example():
    with temporary_registrations():
        scope = {"__name__": "own_learner"}
        exec(EXAMPLE.read_text(), scope)
        yield scope["Waves"]


def test_the_examples_learner_passes_the_check_joins_a_blend_and_is_saved(example, tmp_path):
    check_component(example)
    x = np.random.default_rng(0).normal(size=(2, 300))
    data = {"a": x[0], "b": x[1], "y": np.sin(2 * x[0]) * np.cos(x[1])}
    model = blend(
        data, {"a": "number", "b": "number"}, {"y": "number"}, ["linear", {"type": "waves", "count": 200}]
    )
    assert model.statistics["learners"]["y"][1]["weight"] > 0.9 and model.evaluate(data)["y"]["r2"] > 0.8
    model.save(tmp_path / "model")
    assert_close(
        colonnade.Model.load(tmp_path / "model").predict_one({"a": 1, "b": 0}),
        model.predict_one({"a": 1, "b": 0}),
    )
    with pytest.raises(colonnade.ColonnadeError, match="'waves' is Python code"):
        export(model, tmp_path / "model.pt2", data)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({"logits": lambda self, state, x, output: x}, "finite logits of shape"),
        ({"fit": lambda self, x, y, weights, output: {"model": object()}}, "without pickles"),
        ({"waves": lambda self, state, x: np.cos((x - x.mean(0)) @ state["rates"])}, "batch"),
        ({"logits": lambda self, state, x, output: np.zeros((len(x), output.output_size))}, "same answer"),
    ],
)
def test_the_check_finds_a_learners_faults(example, fault, said):
    faulty = colonnade.register_learner("faulty")(type("Faulty", (example,), fault))
    with pytest.raises(colonnade.ComponentError, match=said):
        check_component(faulty, feature_type="binary")
