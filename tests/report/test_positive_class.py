"""Whatever shows a binary output's precision, recall or threshold names the class that they are about."""

import json
from pathlib import Path

import pytest
from helpers import LINEAR, config, customers
from report.samples import Page, as_csv

from colonnade.tracking import MLflow

pytestmark = pytest.mark.slow

SENTENCE = "The positive class is 'left'"


def given(positive="left"):
    output = {"type": "binary", "preprocessing": {"fallback_true_label": positive}}
    path = Path(f"{positive}.json")
    path.write_text(json.dumps(config({"age": "number"}, {"churn": output}, LINEAR)))
    rows = customers(100)
    rows["churn"] = ["left" if each == "Yes" else "stayed" for each in rows["churn"]]
    return ["--config", path, "--dataset", as_csv(rows, Path("rows.csv"))]


def read(path):
    return json.loads(Path(path).read_text())


def test_a_run_names_it_in_the_terminal_and_in_each_file(run):
    tracking = ["--tensorboard", "boards", "--mlflow", "sqlite:///mlflow.db"]
    assert SENTENCE in run("experiment", *given(), "--explain", *tracking).out
    assert read("results/test_statistics.json")["churn"]["overall_stats"]["positive_class"] == "left"
    held_out = read("results/training_statistics.json")["final_validation"]
    assert held_out["churn"]["overall_stats"]["positive_class"] == "left"
    assert read("results/importance.json")["churn"]["positive_class"] == "left"
    text = Page(Path("results/report.html")).text
    assert SENTENCE in text and "For the class left. On these rows F1" in text
    assert SENTENCE.encode() in next(Path("boards/run_1").iterdir()).read_bytes()
    client = MLflow("sqlite:///mlflow.db")._client()
    [tracked] = client.search_runs([client.get_experiment_by_name("colonnade").experiment_id])
    assert tracked.data.params["positive_class.churn"] == "left"

    model = ["--model_path", "results", "--dataset", "rows.csv"]
    assert SENTENCE in run("evaluate", *model).out
    assert SENTENCE in run("explain", *model, "--metric", "recall").out
    assert SENTENCE in run("export", *model, "--output", "model.pt2").out
    thresholds = read("model.pt2.report.json")["thresholds"]
    assert thresholds == {"churn": {"positive_class": "left", "threshold": 0.5}}
    run("visualize", "results", "--plot", "thresholds", "--output", "plot.svg")
    assert "Positive class: left" in Path("plot.svg").read_text()


def test_a_search_names_it(run):
    assert SENTENCE in run("hyperopt", *given(), "--num_samples", 1).out
    assert read("results/hyperopt_statistics.json")["positive_classes"] == {"churn": "left"}


def test_a_comparison_names_each_runs_own(run):
    for folder, positive in (("a", "left"), ("b", "stayed")):
        run("experiment", *given(positive), "--no_report", "--output_directory", folder)
    run("visualize", "a", "b", "--output", "runs.html")
    page = Page(Path("runs.html"))
    assert page.row("positive class")[:2] == ["left", "stayed"]
    assert all(text in page.text for text in ("a: left", "b: stayed", "positive classes differ"))
