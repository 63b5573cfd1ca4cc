"""predict, evaluate and inspect."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import colonnade


@pytest.fixture
def using(model, data):
    return ["--model_path", model, "--dataset", data]


def test_predict_writes_what_python_gives(run, using, model, data):
    out = run("predict", *using, "--output_directory", "out", "--keep", "job", "age", "--logits").out
    expected = colonnade.Model.load(model).predict(data, keep=["job", "age"], logits=True)
    assert pq.read_table("out/predictions.parquet").equals(expected)
    assert out == f"Wrote 200 rows to {Path('out/predictions.parquet')}\n"
    assert list(data.parent.iterdir()) == [data]


def test_several_files_are_one_table(run, using, data):
    shutil.copy(data, "more.csv")
    run("predict", *using, "more.csv", "--output", "p.jsonl", "--batch_size", 64)
    assert len(Path("p.jsonl").read_text().splitlines()) == 400


def test_formulas_are_guarded_unless_turned_off(run, model):
    Path("t.csv").write_text("age,job,note\n30,class_1,=1+1\n")
    flags = ["predict", "--model_path", model, "--dataset", "t.csv", "--keep", "note", "--output", "p.csv"]
    assert "Notice: p.csv: 1 cell" in run(*flags, "--quiet").err
    assert Path("p.csv").read_text().splitlines()[1].startswith("'=1+1,")
    assert run(*flags, "--no-guard-formulas").err == ""
    assert Path("p.csv").read_text().splitlines()[1].startswith("=1+1,")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["predict", "--dataset", "in/t.csv", "--output", "in/../in/t.csv"], "is the input file"),
        (["predict", "--dataset", "in/*.csv", "--output", "in/t.csv"], "is the input file"),
        (["predict", "--dataset", "in", "--output_directory", "in"], "inside the input folder"),
        (["predict", "--dataset", "in"], "Say where the result goes"),
        (["predict", "--dataset", "in", "--output", "p.txt"], "End its name in"),
        (["evaluate", "--dataset", "in", "--output_directory", "in/out"], "inside the input folder"),
        (["evaluate", "--dataset", "in", "--save_predictions"], "needs an --output_directory"),
    ],
)
def test_the_input_is_never_written_to(refused, model, data, arguments, words):
    Path("in").mkdir()
    shutil.copy(data, "in/t.csv")
    assert words in refused(*arguments, "--model_path", model)
    assert sorted(Path().rglob("*")) == [Path("in"), Path("in/t.csv")]
    assert Path("in/t.csv").read_bytes() == data.read_bytes()


def test_evaluate_prints_what_it_writes(run, using):
    out = run("evaluate", *using, "--output_directory", "out", "--save_predictions").out
    written = json.loads(Path("out/test_statistics.json").read_text())
    rows = [line.split() for line in out.splitlines()]
    assert ["churn", "accuracy", f"{written['churn']['accuracy']:.4f}"] in [row[:3] for row in rows]
    assert ["churn", "rows", "precision", "recall", "f1"] in rows
    assert written["churn"]["accuracy"] > 0.8 and pq.read_table("out/predictions.parquet").num_rows == 200


def test_evaluate_alone_writes_nothing_and_can_stop_early(run, using):
    out = run("evaluate", *using, "--batch_size", 10, "--max_batches", 3).out
    classes, baseline = out.split("\n\n")[-2:]
    assert sum(int(line.split()[1]) for line in classes.splitlines()[1:]) == 30
    assert "always answering the commonest class" in baseline
    assert list(Path().iterdir()) == []


def test_inspect_a_model(run, model):
    found = json.loads(run("inspect", "--model_path", model.parent, "--json").out)
    weights = sum(weight.numel() for weight in colonnade.Model.load(model).network.parameters())
    assert found["parameters"] == sum(layer["parameters"] for layer in found["layers"]) == weights
    assert found["bytes"] == sum(path.stat().st_size for path in model.iterdir())
    text = run("inspect", "--model_path", model).out
    assert f"{weights:,} parameters" in text and all(layer["name"] in text for layer in found["layers"])


def test_inspect_a_table(run):
    Path("t.csv").write_text("Sales\nprice;year\n1,5;2024\n;2024\n7,25;2024\n")
    result = run("inspect", "--dataset", "t.csv", "--json")
    found = json.loads(result.out)
    price, year = found["columns"]
    assert (found["rows"], price["type"], price["missing"], year["left_out"]) == (3, "number", 1, "constant")
    assert "title row" in result.err
    text = run("inspect", "--dataset", "t.csv", "--skip_rows", 2, "--no_header", "--delimiter", ";").out
    assert "3 rows, 2 columns" in text and "delimiter semicolon, no header" in text and "constant" in text


def test_inspect_takes_one_thing(refused, using):
    assert "either --dataset or --model_path" in refused("inspect", *using)
