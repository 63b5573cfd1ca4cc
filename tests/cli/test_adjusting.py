"""Saying what a table is without a config, and choosing a threshold, from the command and from Python."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pytest
import yaml
from helpers import customers

import colonnade

TABLE = customers(60) | {"weight": ["3 kg", "7 lb", "5 kg"] * 20}  # Two units would be an error.
GIVEN = ["--dataset", "t.csv", "--target", "churn"]


@pytest.fixture(autouse=True)
def table(tmp_path):
    pyarrow.csv.write_csv(pa.table(TABLE), tmp_path / "t.csv")


def types(config):
    return {each["name"]: each["type"] for each in (*config["input_features"], *config["output_features"])}


@pytest.mark.slow
def test_exclude_and_type_adjust_what_is_inferred(run):
    flags = ["--exclude", "spend", "Tier", "weight", "--type", "age=category", "id=number", "churn=category"]
    written = run("init_config", *GIVEN, *flags).out
    expected = {"id": "number", "age": "category", "income": "number", "job": "category", "owner": "binary"}
    expected |= {"since": "date", "churn": "category"}
    assert types(yaml.safe_load(written)) == expected and "'tier': excluded" in written
    run("train", *GIVEN, *flags, "--preset", "fast", "--no_report")
    assert types(colonnade.Model.load("results").config) == expected


def test_a_column_with_a_type_stays_although_it_gives_the_target_away(run):
    pyarrow.csv.write_csv(pa.table(customers() | {"left": customers()["churn"]}), "t.csv")
    assert "left" not in types(yaml.safe_load(run("init_config", *GIVEN).out))
    kept = run("init_config", *GIVEN, "--type", "left=category")
    assert types(yaml.safe_load(kept.out))["left"] == "category" and "--exclude" in kept.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--exclude", "churn"], "'churn' is excluded, but is also a target"),
        (["--exclude", "age", "--type", "age=number"], "also given a type"),
        (["--exclude", "incom"], "no column 'incom'"),
        (["--type", "incom=number"], "no column 'incom'"),
        (["--type", "age=numbr"], "The type of 'age': there is no feature type 'numbr'"),
        (["--type", "age"], "as in zip=category"),
        (["--type", "age=number", "age=category"], "two values"),
    ],
)
def test_mistakes_are_named(refused, flags, message):
    assert message in refused("train", *GIVEN, *flags)
    assert not Path("results/model").exists()


def test_they_do_not_go_with_a_config(refused, config):
    assert "go with --target" in refused(
        "train", "--dataset", "t.csv", "--config", config, "--exclude", "age"
    )
    with pytest.raises(colonnade.ConfigError, match="go with target"):
        colonnade.Model(config, exclude=["age"])
    with pytest.raises(colonnade.ConfigError, match="either a config or target"):
        colonnade.Model(config, target="churn")


@pytest.mark.slow
def test_a_model_infers_its_config_when_it_trains():
    model = colonnade.Model(target="churn", exclude=["spend", "tier"], types={"weight": "category"})
    assert repr(model) == "An untrained Colonnade model of 'churn'."
    with pytest.raises(colonnade.ModelError, match="Call train first"):
        model.predict(TABLE)
    model.train(TABLE, validation_set=TABLE)
    assert list(types(model.config)) == ["age", "income", "job", "owner", "since", "weight", "churn"]
    assert "A trained Colonnade model. Predicting 'churn' (binary) from 6 inputs" in repr(model)
    assert "The blend for 'churn' is " in repr(model)
    assert model.evaluate(TABLE)["churn"]["roc_auc"] > 0.9


def test_the_commands_take_a_threshold(run, refused, model, data):
    given = ["--model_path", model, "--dataset", data]
    run("evaluate", *given, "--threshold", "churn=0", "--output_directory", "scores")
    assert json.loads(Path("scores/test_statistics.json").read_text())["churn"]["recall"] == 1
    run("predict", *given, "--threshold", "0", "--output", "all.csv")
    assert len(set(pyarrow.csv.read_csv("all.csv")["churn_predictions"].to_pylist())) == 1
    for word in ("30", "0,3", "30%", "-0.5"):
        assert "isn't a probability" in refused("predict", *given, "--threshold", word, "--output", "no.csv")
    assert "isn't a probability" in refused("export", *given, "--threshold", "2", "--output", "no.onnx")
