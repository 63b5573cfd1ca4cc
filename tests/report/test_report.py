import json
import shutil

import matplotlib
import numpy as np
import pyarrow as pa
import pytest
from helpers import config, customers, untrained
from report.samples import HOSTILE, LABELS, Page, as_csv

import colonnade
from colonnade.config.load import resolve
from colonnade.features.synthesize import synthesize
from colonnade.report import markup
from colonnade.report.canvas import Plot
from colonnade.report.findings import Findings
from colonnade.report.page import write_report

CHURN = {"churn": "binary"}
BINARY_PLOTS = [
    "confusion_matrix",
    "roc_curve",
    "precision_recall_curve",
    "calibration",
    "thresholds",
    "gains",
]
LEARNING = ["learning_curve", "learning_curve_metric"]


@pytest.mark.slow
def test_the_page_shows_the_test_beside_a_baseline_and_what_was_read(folder):
    page, test = Page(folder / "report.html"), json.loads((folder / "test_statistics.json").read_text())
    assert page.plots[:9] == [*BINARY_PLOTS, *LEARNING, "importance"]
    assert {"predicted_against_actual", "residuals"} <= set(page.plots)
    churn = customers(100, seed=1)["churn"]
    commonest = max(map(churn.count, set(churn))) / 100
    low, high = test["churn"]["overall_stats"]["confidence_intervals"]["accuracy"]
    shown = [f"{test['churn']['accuracy']:.4f}", f"{low:.4f} to {high:.4f}", f"{commonest:.4f}"]
    assert page.row("accuracy") == shown
    [columns] = [at for at, row in enumerate(page.rows) if row[:2] == ["column", "type"]]
    counts = {row[0]: row[2:] for row in page.rows[columns:]}
    assert (counts["age"], counts["job"], counts["income"]) == (["1", "0"], ["0", "2"], ["0", "0"])
    assert "100 rows of" in page.text and "learning_rate: 0.03" in page.text and "Why: row 3" in page.text
    assert all(label in page.text for label in LABELS.values()) and not page.tags & {"img", "script"}


@pytest.mark.slow
def test_without_a_test_it_says_so_and_evaluate_keeps_the_curves_of_its_own_model(tmp_path):
    model, other = untrained(outputs=CHURN), untrained(outputs=CHURN)
    held_out = model.train(customers(), output_directory=tmp_path)["final_validation"]["churn"]
    page = Page(tmp_path / "report.html")
    assert "There was no test set" in page.text and page.row("roc_auc")[0] == f"{held_out['roc_auc']:.4f}"
    assert page.plots == BINARY_PLOTS + LEARNING
    colonnade.Model.load(tmp_path).evaluate(customers(50, seed=1), output_directory=tmp_path)
    page = Page(tmp_path / "report.html")
    assert page.plots == BINARY_PLOTS + LEARNING and "no test set" not in page.text
    other.train(customers(seed=2))
    other.evaluate(customers(50, seed=1), output_directory=tmp_path)
    assert Page(tmp_path / "report.html").plots == BINARY_PLOTS


def test_a_report_that_fails_loses_nothing_and_leaves_no_older_one(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(Plot, "render", lambda *_: 1 / 0)
    model = untrained(outputs=CHURN)
    model.experiment(customers(), output_directory=tmp_path)
    assert "report.html was not written" in caplog.text
    (tmp_path / "report.html").write_text(markup.page("older"))
    model.evaluate(customers(), output_directory=tmp_path)
    written = {path.name for path in tmp_path.iterdir()}
    assert written == {"model", "training_statistics.json", "test_statistics.json"}


def test_a_page_that_is_the_users_own_is_not_lost(tmp_path):
    model = untrained(outputs=CHURN)
    model.train(customers())
    (tmp_path / "report.html").write_text("mine")
    for job in (untrained(outputs=CHURN).train, model.evaluate):
        with pytest.raises(colonnade.DataError, match="wasn't written by Colonnade"):
            job(customers(), output_directory=tmp_path)
    (tmp_path / "drift.html").write_text("mine")
    with pytest.raises(colonnade.DataError, match=r"drift\.html wasn't written"):
        model.drift(customers(), output_directory=tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.glob("*.html")} == dict.fromkeys(
        ("report.html", "drift.html"), "mine"
    )


def test_it_can_be_turned_off_and_an_overwritten_run_keeps_none(tmp_path):
    (tmp_path / "report.html").write_text(markup.page("of an older model"))
    model = untrained(outputs=CHURN)
    assert "test" in model.experiment(customers(), output_directory=tmp_path, report=False)
    model.evaluate(customers(), output_directory=tmp_path, report=False)
    assert not (tmp_path / "report.html").exists() and "test" not in model.train(
        customers(), warm_start=False
    )
    with pytest.raises(colonnade.ConfigError, match="explain adds to the report"):
        model.evaluate(customers(), explain=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_every_output_type_gets_its_metrics(tmp_path, caplog):
    outputs = {
        "members": "set",
        "ahead": "timeseries",
        "tags": {"type": "sequence", "source": "words", "decoder": {"type": "tagger"}},
        "spread": {"type": "number", "loss": "quantile"},
        "place": "vector",
        "reply": {"type": "text", "preprocessing": {"max_sequence_length": 3}},
    }
    inputs = {"x": "number", "words": "sequence"}
    table = pa.Table.from_batches(synthesize(resolve(config(inputs, outputs)), 60))
    test = untrained(inputs, outputs, epochs=1).experiment(table, output_directory=tmp_path, explain=True)[
        "test"
    ]
    page = Page(tmp_path / "report.html")
    shown = {cell for row in page.rows for cell in row}
    for name in outputs:
        assert f"{test[name]['loss']:.4f}" in shown, name
    assert {"error_by_place", "residuals", "importance"} <= set(page.plots)
    assert page.row("token_accuracy")[-1] == f"{test['tags']['overall_stats']['commonest_token_share']:.4f}"
    assert "report" not in caplog.text


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_one_row_without_some_targets_still_has_a_page(folder, tmp_path, caplog):
    row = {name: cells[:1] for name, cells in customers().items()} | {"spend": [None]}
    colonnade.Model.load(folder).evaluate(row, output_directory=tmp_path)
    assert Page(tmp_path / "report.html").row("roc_auc")[0] == "undefined" and "report" not in caplog.text


@pytest.mark.slow
def test_many_classes_outputs_and_columns_keep_the_page_small(tmp_path):
    random = np.random.default_rng(0)
    table = {"x": random.normal(size=600), "y": [f"class {each}" for each in np.arange(600) % 150]}
    model = untrained({"x": "number"}, {"y": "category"}, epochs=1)
    model.train(table)
    test, own = model.evaluate(table), model.config
    own["input_features"] = [own["input_features"][0] | {"name": f"x{at}"} for at in range(2000)]
    test = {"y": test["y"]} | {f"z{at}": {"loss": 0.5} for at in range(300)} | {"combined": {}}
    write_report(Findings("wide", own, test=test), tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert page.plots == ["confusion_matrix", "calibration", "class_scores"]
    assert page.row("class 149")[0] == "4" and page.row("z299") == ["loss", "0.5000", ""]
    assert "of 2,001 are shown" in page.text and (tmp_path / "report.html").stat().st_size < 200_000


@pytest.mark.filterwarnings("error")
def test_the_users_settings_neither_count_nor_change():
    plot = Plot("one", "One", "", lambda axes: axes.set_xlabel(f"$x^2$ 训练 {HOSTILE}"))
    plain = plot.render("svg")
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "red"}):
        before = dict(matplotlib.rcParams.copy())
        assert plot.render("svg") == plain and dict(matplotlib.rcParams.copy()) == before
    assert "$x^2$ 训练 &lt;img" in plain.decode()


@pytest.mark.slow
def test_visualize_compares_runs_and_saves_plots(folder, run, tmp_path):
    shutil.copytree(folder, "a/run")
    untrained(outputs=CHURN, epochs=1).experiment(customers(), output_directory="b/run", report=False)
    run("visualize", "a/run", "b/run")
    page, auc = Page(tmp_path / "runs.html"), []
    for name in "ab":
        auc.append(json.loads((tmp_path / name / "run/test_statistics.json").read_text())["churn"]["roc_auc"])
    assert page.row("metric") == ["a/run", "b/run"] and page.row("roc_auc") == [f"{own:.4f}" for own in auc]
    assert page.row("trainer.epochs") == ["4", "1"] and "not measured on the same rows" in page.text
    assert page.plots[:5] == ["roc_curve", "precision_recall_curve", "calibration", *LEARNING]
    for kind, start in (("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")):
        flags = ["--plot", "confusion_matrix", "--output_feature", "tier", "--output", f"one.{kind}"]
        run("visualize", "a/run", *flags)
        assert (tmp_path / f"one.{kind}").read_bytes().startswith(start)
    assert "&lt;b&gt;low" in (tmp_path / "one.svg").read_text()


@pytest.mark.slow
def test_visualize_names_each_mistake(folder, refused, tmp_path):
    assert "Did you mean 'roc_curve'" in refused("visualize", folder, "--plot", "roc", "--output", "a.png")
    assert "must end in .html" in refused("visualize", folder, "--output", "a.csv")
    assert "for one picture" in refused("visualize", folder, "--plot", "roc_curve")
    assert "nowhere has no training_statistics.json" in refused("visualize", folder, "nowhere")
    (tmp_path / "test_statistics.json").write_text('{"y": ')
    assert "test_statistics.json is damaged" in refused("visualize", ".")
    (tmp_path / "test_statistics.json").write_text('{"y": 1, "combined": 2}')
    assert "not as Colonnade writes them" in refused("visualize", ".")
    assert [path.name for path in tmp_path.iterdir()] == ["test_statistics.json"]


@pytest.mark.slow
def test_the_commands_name_the_report_and_take_its_flags(run, tmp_path):
    data = as_csv(customers(), tmp_path / "a.csv")
    (tmp_path / "c.json").write_text(json.dumps(config(outputs={"spend": "number"})))
    train = ["train", "--config", "c.json", "--dataset", data, "--overwrite", "--threads", 1]
    assert "report.html" in run(*train, "--explain").out
    assert "explanations are from the training rows" in Page(tmp_path / "results/report.html").text
    assert "report.html" not in run(*train, "--no_report").out
    evaluate = ["evaluate", "--model_path", "results", "--dataset", data, "--output_directory", "results"]
    run(*evaluate, "--no_report")
    assert not list(tmp_path.glob("results/[ri]*"))
    assert "importance.json" in run(*evaluate, "--explain").out
    plots = Page(tmp_path / "results/report.html").plots
    assert [plot for plot in plots if not plot.startswith("dependence")][-1] == "importance"
    assert plots[-1] == "dependence_5"
