"""Cross-validation scores each row with a model that never saw it, and survives a kill."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import customers, features
from sklearn.metrics import roc_auc_score

import colonnade
from colonnade.training import cross_validation

CONFIG = {
    "input_features": features({"age": "number", "income": "number", "job": "category"}),
    "output_features": features({"churn": "binary"}),
    "learners": ["linear"],
}


def run(data, folder, config=CONFIG, **settings):
    model = colonnade.Model(config, progress=False, threads=1)
    found = model.cross_validate(data, output_directory=folder, **{"report": False} | settings)
    return found, pq.read_table(folder / "predictions.parquet").to_pydict()


def test_the_predictions_are_each_folds_own_in_the_tables_order(tmp_path):
    table = customers(300)
    table["churn"][5] = None
    found, answers = run(table, tmp_path, folds=3, keep="id", report=True)
    assert answers["id"] == table["id"] and [each["rows"] for each in found["folds"]] == [100] * 3
    for fold in (1, 2, 3):
        rows, model = (
            np.flatnonzero(np.equal(answers["fold"], fold)),
            colonnade.Model.load(tmp_path / f"folds/fold_{fold}"),
        )
        own = model.predict(pa.table(table).take(rows))["churn_probabilities_Yes"]
        np.testing.assert_allclose(own, np.take(answers["churn_probabilities_Yes"], rows), atol=1e-6)
        assert model.fitted.profile["rows"] <= 200
    known = np.arange(300) != 5
    expected = roc_auc_score(
        np.equal(table["churn"], "Yes")[known], np.array(answers["churn_probabilities_Yes"])[known]
    )
    assert found["out_of_fold"]["churn"]["roc_auc"] == pytest.approx(expected) and expected > 0.85
    each = [own["scores"]["churn"]["roc_auc"] for own in found["folds"]]
    assert json.loads((tmp_path / "cross_validation.json").read_text())["mean"]["churn"][
        "roc_auc"
    ] == np.mean(each)
    assert f"{each[2]:.4f}" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_groups_and_copies_share_a_fold(tmp_path):
    table = customers(200) | {"shop": np.arange(200) % 20}
    folds = run(table, tmp_path / "groups", group="shop")[1]["fold"]
    assert folds[:20] * 10 == folds and len(set(folds)) == 5
    folds = run({name: [*own, *own] for name, own in table.items()}, tmp_path / "copies")[1]["fold"]
    assert folds[:200] == folds[200:]


def test_under_time_each_fold_trains_on_the_rows_before_it(tmp_path):
    day = np.random.default_rng(0).permutation(400)
    found, answers = run(customers(400) | {"day": day}, tmp_path, time="day", folds=3)
    assert answers["fold"] == [each // 100 or None for each in day]
    assert [each is None for each in answers["churn_predictions"]] == list(day < 100)
    assert (
        colonnade.Model.load(tmp_path / "folds/fold_2").fitted.profile["rows"] == 200
        and found["time"] == "day"
    )


def test_a_total_keeps_its_place_and_a_rare_class_its_column(tmp_path):
    table = customers(100)
    table["tier"][7] = "once"
    lines = [
        ",".join(str(table[name][row]) for name in ("job", "age", "spend", "tier")) for row in range(100)
    ]
    total = f"Total,{sum(table['age'])},{sum(table['spend']):.2f},"
    (path := tmp_path / "rows.csv").write_text("\n".join(["job,age,spend,tier", *lines, total]))
    config = CONFIG | {
        "input_features": features({"age": "number"}),
        "output_features": features({"tier": "category"}),
    }
    answers = run(path, tmp_path / "out", config, folds=2, keep="job")[1]
    assert answers["job"][-1] == "Total" and answers["tier_predictions"][-1] is None
    assert None not in answers["tier_probabilities_once"][:-1]


@pytest.mark.slow
def test_a_stopped_run_keeps_its_finished_folds(tmp_path, monkeypatch):
    table, real = customers(150), cross_validation.CrossValidation._run
    expected = run(table, tmp_path / "whole", folds=3)

    def stop(self, fold, *arguments):
        if fold == 3:
            raise KeyboardInterrupt
        return real(self, fold, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cross_validation.CrossValidation, "_run", stop)
        run(table, tmp_path / "cut", folds=3)
    first = (tmp_path / "cut/folds/fold_1/model/manifest.json").stat().st_mtime_ns
    with pytest.raises(colonnade.ColonnadeError, match="--resume"):
        run(table, tmp_path / "cut", folds=3)
    with pytest.raises(colonnade.ColonnadeError, match="data"):
        run(table, tmp_path / "cut", folds=4, resume=True)
    found, answers = run(table, tmp_path / "cut", folds=3, resume=True)
    assert (found["folds"], answers) == (expected[0]["folds"], expected[1])
    assert (tmp_path / "cut/folds/fold_1/model/manifest.json").stat().st_mtime_ns == first
    assert len(run(table, tmp_path / "cut", folds=2, overwrite=True)[0]["folds"]) == 2


def test_a_refused_run_removes_nothing(tmp_path):
    run(customers(100), tmp_path, folds=2, keep=["age", "income", "job", "churn"])
    before = sorted(tmp_path.rglob("*"))
    for data, settings in [(tmp_path / "predictions.parquet", {}), (customers(100), {"group": "owner"})]:
        with pytest.raises(colonnade.ColonnadeError):
            run(data, tmp_path, overwrite=True, **settings)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"folds": 1}, "from 2 to 100"),
        ({"folds": 60}, "too few rows"),
        ({"group": "job"}, "4 groups .* fewer than the 5 folds"),
        ({"time": "owner"}, "needs a date or a number"),
        (
            {"config": CONFIG | {"preprocessing": {"split": {"type": "random"}}}},
            "deals the rows into folds itself",
        ),
    ],
)
def test_what_cant_be_dealt_is_refused(settings, message, tmp_path):
    with pytest.raises(colonnade.ColonnadeError, match=message):
        run(customers(100), tmp_path, **settings)
