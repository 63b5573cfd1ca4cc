"""Training goes on from a saved model, without its rows."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import column, every_learner_kept, features

import colonnade
from colonnade.export import OnnxModel, export
from colonnade.training.warm import start

SAVED = Path(__file__).parents[1] / "saved"
QUIET = {"device": "cpu", "threads": 1, "progress": False}
INPUTS = {
    "a": "number",
    "b": "number",
    "shop": "category",
    "card": "binary",
    "day": "date",
    "note": "text",
    "cart": "set",
}
OUTPUTS = {"y": "binary", "amount": "number", "tier": "category", "tags": "set"}


def world(rows, seed, changed=False):
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, rows))
    shop, word = (
        random.integers(3, 9, rows) if changed else random.integers(6, size=rows),
        random.integers(3, size=rows),
    )
    score = (b - a + 2 * (shop == 8) if changed else a + b / 2 + shop % 2) + word / 2 - 1
    return {
        "a": a,
        "b": b + 5 * changed,
        "shop": [f"s{each}" for each in shop],
        "card": random.choice(["yes", "no", "lost"][: 2 + changed], rows),
        "day": (np.datetime64("2023-01-01") + random.integers(300, size=rows) + 300 * changed).astype(str),
        "note": [f"it was {['bad', 'fine', 'superb' if changed else 'good'][each]}" for each in word],
        "cart": [" ".join(["egg", "kiwi" if changed else "fig", "nut"][: each + 1]) for each in word],
        "y": np.where(score + random.logistic(0, 0.5, rows) > 0, "yes", "no"),
        "amount": 50 + 10 * score + 100 * changed + random.normal(0, 1, rows),
        "tier": np.where(changed & (shop == 8), "gold", np.where(score > 0, "high", "low")),
        "tags": [
            " ".join(["up"] * (each > 0) + ["even"] * (own % 2 == 0) + ["far"] * (own == 8))
            for each, own in zip(score.tolist(), shop.tolist(), strict=True)
        ],
    }


def config(outputs, inputs=INPUTS, **keys):
    return {"input_features": features(inputs), "output_features": features(outputs)} | keys


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    colonnade.Model(config({"y": "binary"}), **QUIET).train(
        world(2000, 0), output_directory=folder, report=False
    )
    return folder


def auc(model, rows):
    return model.evaluate(rows, allow_mismatch=True)["y"]["roc_auc"]


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "changed"), [(12, False), (48, False), (48, True)])
def test_a_few_new_rows_cost_little_on_the_old_task(folder, rows, changed):
    model, test = colonnade.Model.load(folder, **QUIET), world(3000, 1)
    before = auc(model, test)
    model.train(world(rows, 2, changed), warm_start=True, allow_mismatch=True)
    assert before > 0.85 and auc(model, test) > before - 0.02


@pytest.mark.slow
def test_thousands_from_a_changed_world_come_close_to_a_model_of_those_alone(folder, tmp_path):
    before, rows, test = contents(folder), world(3000, 3, True), world(3000, 4, True)
    model, alone = (
        colonnade.Model.load(folder, **QUIET),
        colonnade.Model(config({"y": "binary"}, INPUTS | {"card": "category"}), **QUIET),
    )
    statistics = model.train(rows, warm_start=True, output_directory=tmp_path)
    alone.train(rows, report=False)
    assert auc(colonnade.Model.load(tmp_path), test) > auc(alone, test) - 0.01
    found = statistics["warm_start"]["y"]
    assert found["better"] == "second" and found["values"][0] < 0.6 and found["rows"] == 750
    assert "the new model is better by more than noise" in (tmp_path / "report.html").read_text()
    for place in (folder, folder / "model", folder / "model" / "inner"):
        with pytest.raises(colonnade.ConfigError, match="stays as it is"):
            colonnade.Model.load(folder).train(rows, warm_start=True, output_directory=place, overwrite=True)
    assert contents(folder) == before


@pytest.mark.slow
def test_the_joined_model_holds_the_earlier_answers_and_takes_in_what_is_new(tmp_path, monkeypatch):
    earlier, old_rows, new_rows = (
        colonnade.Model(config(OUTPUTS, preset="fast"), **QUIET),
        world(300, 5),
        world(400, 6, True),
    )
    with every_learner_kept():
        earlier.train(world(800, 0), output_directory=tmp_path / "earlier", report=False)
    monkeypatch.setattr(start, "_best_shares", lambda *_: dict.fromkeys(OUTPUTS, 1e-7))
    model = colonnade.Model.load(tmp_path / "earlier", **QUIET)
    model.train(world(900, 7, True), warm_start=True, output_directory=tmp_path / "new", report=False)
    model = colonnade.Model.load(tmp_path / "new")
    assert model.classes("tier") == [*earlier.classes("tier"), "gold"] and model.classes("tags")[-1] == "far"
    for rows in (old_rows, new_rows):
        before, now = (each.predict(rows, allow_mismatch=True) for each in (earlier, model))
        for name in ("y_probabilities", "amount_predictions"):
            np.testing.assert_allclose(column(now, name), column(before, name), rtol=1e-4, atol=1e-4)
        known = column(now, "tier_probabilities")[:, :2]
        np.testing.assert_allclose(
            known / known.sum(1, keepdims=True), column(before, "tier_probabilities"), atol=1e-4
        )
    assert np.mean((column(now, "tier_predictions") == "gold") == (new_rows["tier"] == "gold")) > 0.97
    export(model, tmp_path / "model.onnx", new_rows)
    exported = OnnxModel(tmp_path / "model.onnx").predict(new_rows, allow_mismatch=True)
    np.testing.assert_allclose(
        column(exported, "tier_probabilities"), column(now, "tier_probabilities"), atol=1e-4
    )
    model.train(world(100, 8, True), warm_start=True)
    assert column(model.predict(new_rows), "tier_predictions").tolist().count("gold") > 30


@pytest.mark.slow
def test_a_binary_output_that_gains_a_label_becomes_a_category(folder):
    def with_third(rows):
        return rows | {"y": np.where(rows["a"] > 1, "maybe", rows["y"])}

    model = colonnade.Model.load(folder, **QUIET)
    model.train(with_third(world(300, 2)), warm_start=True)
    assert model.classes("y") == ["no", "yes", "maybe"]
    assert (
        model.evaluate(with_third(world(1000, 3)))["y"]["overall_stats"]["per_class_stats"]["maybe"]["f1"]
        > 0.85
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["v1", "v1_graph"])
def test_a_model_of_format_1_goes_on(name, tmp_path):
    model = colonnade.Model.load(SAVED / name / "model", **QUIET)
    rows = json.loads((SAVED / name / "expected.json").read_text())["table"]
    statistics = model.train(
        rows,
        warm_start=True,
        output_directory=tmp_path,
    )
    assert statistics["warm_start"] and colonnade.Model.load(tmp_path).predict(rows) == model.predict(rows)


@pytest.mark.slow
def test_a_few_rows_that_are_mostly_of_a_new_class_leave_the_old_classes_their_answers():
    def rows(count, seed, classes):
        random = np.random.default_rng(seed)
        kinds = random.choice(classes, count)
        return {
            "a": np.cos(kinds) * 3 + random.normal(size=count),
            "b": np.sin(kinds) * 3 + random.normal(size=count),
            "y": kinds,
        }

    model = colonnade.Model(config({"y": "category"}, {"a": "number", "b": "number"}), **QUIET)
    model.train(rows(1000, 0, range(5)))
    before = model.evaluate(rows(1000, 1, range(5)))["y"]["accuracy"]
    model.train(rows(40, 2, [*range(5), *[5] * 15]), warm_start=True)
    assert model.evaluate(rows(1000, 1, range(5)))["y"]["accuracy"] > before - 0.12
    assert model.evaluate(rows(200, 3, [5]))["y"]["accuracy"] > 0.4


@pytest.mark.slow
def test_a_model_of_some_months_goes_on_with_one_more_and_sees_no_drift_in_it():
    inputs = {name: INPUTS[name] for name in ("a", "b", "card", "shop")}
    model = colonnade.Model(config({"y": "binary"}, inputs, learners="linear"), **QUIET)
    model.train(world(300, 0) | {"month": [f"0{1 + each % 6}/2024" for each in range(300)]}, time="month")
    july = world(900, 1) | {"month": ["07/2024"] * 900}
    model.train(july, warm_start=True)
    assert model.drift(july)["drifted"] == [] and model.fitted.profile["rows_in_all"] == 1200


@pytest.mark.slow
def test_a_joined_model_exports_to_core_ml(tmp_path):
    model = colonnade.Model(
        config({"tier": "category"}, learners=["network"], combiner={"num_members": 2}), **QUIET
    )
    model.train(world(100, 0))
    model.train(world(100, 1, True), warm_start=True)
    export(model, tmp_path / "model.mlpackage", world(100, 2, True))  # It checks the file's answers.
    assert "earlier model" in repr(model) and (tmp_path / "model.mlpackage").is_dir()


@pytest.mark.slow
def test_a_network_with_no_graph_trains_on_from_its_weights():
    inputs = {
        "a": "number",
        "b": "number",
        "shop": "category",
        "note": {"type": "text", "encoder": "parallel_cnn"},
    }
    model = colonnade.Model(
        config({"y": "binary", "tier": "category"}, inputs, combiner="concat", trainer={"epochs": 15}),
        **QUIET,
    )
    model.train(world(1500, 0))
    before = auc(model, world(2000, 1))
    model.train(world(40, 2), warm_start=True)
    assert model.fitted.blend is None and auc(model, world(2000, 1)) > before - 0.02 > 0.8
    model.train(world(1500, 3, True), warm_start=True)
    assert "gold" in model.classes("tier") and auc(model, world(2000, 4, True)) > 0.8


@pytest.mark.slow
def test_a_compressed_network_stays_compressed():
    own = config({"y": "binary"}, {"a": "number"}, trainer={"compression": "palette2", "epochs": 1})
    model = colonnade.Model(own, **QUIET)
    model.train(world(100, 0))
    model.train(world(60, 1), warm_start=True)
    assert model.fitted.blend is None and model.fitted.config.trainer.compression == "palette2"
    assert len(np.unique(max(model.collect_weights().values(), key=np.size))) <= 4


@pytest.mark.slow
def test_what_cant_go_on_is_refused(folder):
    rows = world(100, 1)
    for model, table, settings, message in [
        (colonnade.Model(config({"y": "binary"})), rows, {"warm_start": True}, "isn't trained"),
        (colonnade.Model.load(folder), rows, {}, "warm_start=True"),
        (colonnade.Model.load(folder), rows, {"warm_start": True, "rising": "a"}, "doesn't obey"),
        (colonnade.Model.load(folder), rows | {"y": ["p", "q"] * 50}, {"warm_start": True}, "doesn't know"),
        (colonnade.Model.load(folder), rows | {"a": rows["a"] * 1e4}, {"warm_start": True}, "allow_mismatch"),
        (
            colonnade.Model.load(folder),
            rows | {"y": ["yes"] * 100},
            {"warm_start": True},
            "in all 100 new rows",
        ),
        (colonnade.Model.load(folder), rows | {"y": ["yse", *rows["y"][1:]]}, {"warm_start": True}, "a typo"),
        (colonnade.Model(target="tier"), rows, {"model_load_path": folder}, "keeps the model's targets"),
        (colonnade.Model(config({"tier": "category"})), rows, {"model_load_path": folder}, "output_features"),
    ]:
        with pytest.raises(colonnade.ColonnadeError, match=message):
            model.train(table, **settings)
