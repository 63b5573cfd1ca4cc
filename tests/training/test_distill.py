"""A small network learns a model's answers, says what that cost, and is then an ordinary model."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from helpers import INPUTS, OUTPUTS, assert_same, column, customers, trained
from learners.llm import small

import colonnade
from colonnade.cli import main
from colonnade.export import OnnxModel, export
from colonnade.training import distill

pytestmark = pytest.mark.slow

DATA, NEW = customers(400), customers(300, seed=1)


@pytest.fixture(scope="module", autouse=True)
def few_copies():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distill, "WANTED_ROWS", 4000)
        yield


@pytest.fixture(scope="module")
def teacher():
    return trained(DATA, combiner={"num_members": 2, "output_size": 128}, epochs=12)


@pytest.fixture(scope="module")
def taught(teacher, tmp_path_factory):
    folder = tmp_path_factory.mktemp("distilled")
    return *teacher.distill(DATA, test_set=NEW, output_directory=folder), folder


def test_the_report_has_both_models_scores_on_the_test_rows(teacher, taught):
    student, report, folder = taught
    assert json.loads((folder / "distillation.json").read_text()) == report
    assert report["rows"] == {"given": 400, "with_copies": 4000, "compared": 300}
    for side, model in (("before", teacher), ("after", student)):
        scores = model.evaluate(NEW)
        for name, own in report["metrics"].items():
            assert own[side] == pytest.approx(scores[name][own["metric"]], rel=1e-5)
    assert report["metrics"]["churn"]["after"] > 0.95 and report["metrics"]["spend"]["drop"] < 0.3
    before, after = (column(each.predict(NEW), "tier_predictions") for each in (teacher, student))
    assert report["agreement"]["tier"]["changed_share"] == pytest.approx((before != after).mean())
    assert report["weights"]["after"] < report["weights"]["before"] / 3


def test_the_student_is_an_ordinary_model_with_the_teachers_columns(teacher, taught):
    student, _, folder = taught
    answers = colonnade.Model.load(folder).predict(NEW, interval=0.8)
    assert_same(answers, student.predict(NEW, interval=0.8))
    assert answers.schema == teacher.predict(NEW, interval=0.8).schema
    held = (column(answers, "spend_lower") <= NEW["spend"]) & (NEW["spend"] <= column(answers, "spend_upper"))
    assert 0.7 < held.mean() < 0.95


@pytest.mark.parametrize("name", ["small.onnx", "small.pt2", "small.mlpackage"])
def test_the_student_exports(taught, tmp_path, name):
    export(taught[0], tmp_path / name, NEW)  # It keeps only a file that answers as the model does.
    assert (tmp_path / name).exists()
    if name.endswith(".onnx"):
        assert_same(OnnxModel(tmp_path / name).predict(NEW), taught[0].predict(NEW))


def test_rows_need_no_true_answers_but_for_max_drop(teacher):
    unlabelled = {name: DATA[name] for name in INPUTS}
    _, report = teacher.distill(unlabelled)
    assert report["metrics"] == {} and report["agreement"].keys() == OUTPUTS.keys()
    assert report["rows"]["given"] + report["rows"]["compared"] == 400
    assert report["agreement"]["churn"]["changed_share"] < 0.1
    with pytest.raises(colonnade.DataError, match="must hold the true answers"):
        teacher.distill(unlabelled, max_drop=0.1)


def test_max_drop_takes_the_fastest_network_within_it(teacher):
    _, report = teacher.distill(DATA, test_set=NEW, max_drop=5)
    assert (report["layers"], report["width"]) == distill.SIZES[0] and len(report["tried"]) == 1


def test_max_drop_refuses_and_writes_nothing(teacher, tmp_path, monkeypatch):
    monkeypatch.setattr(distill, "SIZES", ((1, 1), (1, 2)))
    with pytest.raises(colonnade.TrainingError, match=r"max_drop of 0\.001.*smallest drop was"):
        teacher.distill(DATA, test_set=NEW, max_drop=0.001, output_directory=tmp_path / "small")
    assert not (tmp_path / "small" / "model").exists()


def test_texts_sets_and_a_teacher_without_a_graph():
    random = np.random.default_rng(0)
    words = [random.choice(["good", "late", "the", "a", "parcel", "came"], 4).tolist() for _ in range(300)]
    data = {"note": [" ".join(each) for each in words], "basket": [" ".join(each[:2]) for each in words]}
    data["tags"] = [" ".join(sorted({"good", "late"} & set(each))) for each in words]
    model = trained(data, {"note": "text", "basket": "set"}, {"tags": "set"}, "transformer", epochs=30)
    student, report = model.distill(data)
    assert model.fitted.graph() is None and student.fitted.graph() is not None
    assert report["agreement"]["tags"]["changed_share"] < 0.2


def test_a_text_is_read_as_the_teacher_reads_it():
    data = {"note": ["GO on", "go on"] * 50, "loud": [True, False] * 50}
    inputs = {"note": {"type": "text", "preprocessing": {"lowercase": False}}}
    _, report = trained(data, inputs, {"loud": "binary"}, epochs=20).distill(data)
    assert report["metrics"]["loud"]["after"] == 1


def test_max_drop_refuses_an_output_that_it_cannot_score(teacher):
    with pytest.raises(colonnade.DataError, match="none of the output 'spend' is defined"):
        teacher.distill(DATA, test_set=NEW | {"spend": [None] * 300}, max_drop=5)


def test_windows_of_a_series():
    data = {"sales": (10 + np.sin(np.arange(400) / 3)).tolist()}
    inputs = {"sales": {"type": "timeseries", "preprocessing": {"window_size": 12}}}
    outputs = {"next": {"column": "sales", "type": "timeseries", "preprocessing": {"horizon": 2}}}
    student, _ = trained(data, inputs, outputs, epochs=30).distill(data)
    forecast = student.forecast(pa.table(data)).columns[-1].to_pylist()
    assert forecast == pytest.approx(10 + np.sin(np.array([400, 401]) / 3), abs=0.3)


def test_an_llm_teaches_its_labels_but_not_its_texts():
    model = small.trained(output=small.LABEL)
    student, report = model.distill(small.rows(60))
    assert student.classes("label") == model.classes("label") and student.fitted.graph() is not None
    assert report["agreement"]["label"]["changed_share"] < 0.5
    with pytest.raises(colonnade.ConfigError, match="'answer' is written token by token"):
        small.trained().distill(small.rows())


def test_the_command_prints_the_comparison_and_never_replaces_the_teacher(teacher, tmp_path, capsys):
    teacher.save(tmp_path / "run" / "model")
    pyarrow.csv.write_csv(pa.table(DATA), tmp_path / "rows.csv")
    given = ["distill", "--model_path", str(tmp_path / "run"), "--dataset", str(tmp_path / "rows.csv")]
    for folder, status in (("small", 0), ("run", 2)):
        with pytest.raises(SystemExit) as ended:
            main([*given, "--output_directory", str(tmp_path / folder), "--overwrite"])
        assert ended.value.code == status
    printed = capsys.readouterr()
    assert "churn roc_auc" in printed.out and "is the model to learn from" in printed.err
    assert_same(colonnade.Model.load(tmp_path / "run").predict(NEW), teacher.predict(NEW))
