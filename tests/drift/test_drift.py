"""Drift names the columns that moved, and hardly ever another."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import features

import colonnade

INPUTS = {
    "a": "number", "b": "number", "skewed": "number", "count": "number", "flag": "binary", "job": "category",
    "shop": "category", "user": "category", "since": "date", "note": "text", "cart": "set",
}  # fmt: skip
WORDS = np.array([f"word{each}" for each in range(200)])


def table(rows, seed):
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, rows))
    return {
        "a": a,
        "b": b,
        "skewed": np.where(random.random(rows) < 0.1, np.nan, random.lognormal(size=rows)),
        "count": random.poisson(0.4, rows),
        "flag": random.random(rows) < 0.2,
        "job": random.choice(["clerk", "nurse", "pilot", None], rows, p=[0.5, 0.3, 0.15, 0.05]),
        "shop": random.integers(150, size=rows),
        "user": random.zipf(1.2, rows) % 5000,
        "since": (np.datetime64("2020-01-01") + random.integers(1000, size=rows)).astype(str),
        "note": [" ".join(each) for each in WORDS[random.zipf(1.5, (rows, 4)) % 200]],
        "cart": [" ".join(each) for each in WORDS[random.integers(30, size=(rows, 2))]],
        "y": 3 * a + random.logistic(size=rows) > 0,
    }


def trained(rows, **settings):
    config = {
        "input_features": features(INPUTS),
        "output_features": features({"y": "binary"}),
        "learners": "linear",
    }
    model = colonnade.Model(config, progress=False, threads=1)
    model.train(rows, report=False, **settings)
    return model


@pytest.fixture(scope="module")
def model():
    return trained(table(3000, 0))


@pytest.mark.slow
def test_false_alarms_are_rare():
    alarms = []
    for training in range(20):  # The training rows are a draw too.
        model = trained(table([300, 3000][training % 2], 1000 + training))
        found = [model.drift(table([100, 3000][draw % 2], 10 * training + draw)) for draw in range(10)]
        alarms += [bool(each["drifted"] or each["predictions"]["y"]["moved"]) for each in found]
    assert len(alarms) == 200 and np.mean(alarms) < 0.05


@pytest.mark.slow
def test_a_far_larger_sample_raises_no_alarm(model):
    assert model.drift(table(200_000, 1))["drifted"] == []


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("a", lambda own: own + 0.5),
        ("b", lambda own: own - 0.5),
        ("skewed", lambda own: own * 100),
        ("skewed", lambda own: np.where(np.arange(3000) % 4, own, np.nan)),
        ("count", lambda own: own + (np.arange(3000) % 3 == 0)),
        ("flag", lambda own: own | (np.arange(3000) % 5 == 0)),
        ("job", lambda own: np.where(own == "pilot", "driver", own)),
        ("shop", lambda own: own // 2),
        ("since", lambda own: (own.astype("datetime64[D]") + 200).astype(str)),
        ("note", lambda own: [each.replace("word1 ", "") for each in own]),
        ("cart", lambda own: [f"{each} word3" for each in own]),
    ],
)
def test_the_one_column_that_moved_is_named(model, name, change):
    rows = table(3000, 1)
    del rows["y"]
    found = model.drift(rows | {name: change(rows[name])})
    assert found["drifted"] == [name]
    assert found["predictions"]["y"]["moved"] == (name == "a") or name not in "ab"


def test_a_column_that_the_model_leans_on_comes_first_even_when_it_is_empty(model, tmp_path):
    rows = table(1000, 2)
    assert model.drift(rows | {"a": rows["a"] + 1, "b": rows["b"] + 1.1})["drifted"] == ["a", "b"]
    found = model.drift(rows | {"a": np.full(1000, np.nan), "job": ["<b>"] * 1000}, output_directory=tmp_path)
    assert found["drifted"] == ["a", "job"] and found["columns"]["a"]["leaning"] > 0.5
    assert json.loads((tmp_path / "drift.json").read_text())["drifted"] == found["drifted"]
    page = (tmp_path / "report.html").read_text()
    assert "(empty)" in page and "<svg" in page and "<b>" not in page


def test_the_time_column_is_not_compared_and_repeated_groups_count_as_one():
    def repeated(seed):
        rows = {name: np.repeat(own, 30) for name, own in table(100, seed).items()}
        return rows | {"customer": np.arange(3000) // 30}

    model = trained(repeated(0), group="customer", time="since")
    found = model.drift(repeated(1) | {"since": ["2030-01-01"] * 3000})
    assert found["drifted"] == [] and found["not_compared"] == ["since"]


def test_a_column_that_varies_within_large_groups_is_still_watched(tmp_path):
    model, rows = trained(table(3000, 0) | {"store": np.arange(3000) % 20}, group="store"), table(3000, 1)
    (tmp_path / "report.html").write_text("mine")
    assert model.drift(rows | {"b": rows["b"] + 0.5}, output_directory=tmp_path)["drifted"] == ["b"]
    assert (tmp_path / "report.html").read_text() == "mine" and (tmp_path / "drift.html").exists()


def test_one_row_is_enough_and_no_profile_is_refused(model):
    assert model.drift(table(1, 0))["drifted"] == []
    with pytest.raises(colonnade.ModelError, match="no profile"):
        colonnade.Model.load(Path(__file__).parents[1] / "saved/v1_graph/model").drift(
            json.loads((Path(__file__).parents[1] / "saved/v1_graph/expected.json").read_text())["table"]
        )
