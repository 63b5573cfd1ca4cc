"""`evaluate`, against scikit-learn on the model's own predictions."""

import json

import cloudpickle
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import assert_close, customers
from sklearn import metrics

from colonnade import DataError
from colonnade.predict import batch_sizes, results

FRAME = pd.DataFrame(customers(150, seed=7))


def plain(statistics):
    return {
        (output, name): value
        for output, own in statistics.items()
        for name, value in own.items()
        if name != "overall_stats"
    }


def test_metrics_equal_scikit_learns(model):
    statistics, table = model.evaluate(FRAME, collect_predictions=True)
    churn, chance = FRAME["churn"] == "Yes", table["churn_probabilities_Yes"].astype(float)
    tiers = np.stack(table["tier_probabilities"])[
        np.arange(150), FRAME["tier"].map(model.classes("tier").index)
    ]
    expected = {
        ("churn", "roc_auc"): metrics.roc_auc_score(churn, chance),
        ("churn", "average_precision"): metrics.average_precision_score(churn, chance),
        ("churn", "f1"): metrics.f1_score(churn, table["churn_predictions"] == "Yes"),
        ("churn", "loss"): metrics.log_loss(churn, chance),
        ("tier", "accuracy"): metrics.accuracy_score(FRAME["tier"], table["tier_predictions"]),
        ("tier", "loss"): -np.log(tiers).mean(),
        ("spend", "r2"): metrics.r2_score(FRAME["spend"], table["spend_predictions"]),
        ("spend", "mean_absolute_error"): metrics.mean_absolute_error(
            FRAME["spend"], table["spend_predictions"]
        ),
        ("combined", "loss"): sum(statistics[name]["loss"] for name in ("churn", "tier", "spend")),
    }
    assert {key: plain(statistics)[key] for key in expected} == pytest.approx(expected, rel=1e-5)
    matrix = metrics.confusion_matrix(FRAME["tier"], table["tier_predictions"], labels=model.classes("tier"))
    assert statistics["tier"]["overall_stats"]["confusion_matrix"] == matrix.tolist()


@pytest.mark.parametrize("batch_size", [1, 37])
def test_metrics_do_not_depend_on_the_batch_size(model, batch_size, monkeypatch):
    whole = model.evaluate(FRAME)
    monkeypatch.setattr(batch_sizes, "READ_ROWS", 1)  # Or the metrics would get all rows at once.
    assert plain(model.evaluate(FRAME, batch_size=batch_size)) == pytest.approx(plain(whole), rel=1e-5)


@pytest.mark.slow
def test_what_the_metrics_hold_does_not_grow_with_the_rows(model, monkeypatch):
    """The rows repeat, since exact curves may grow with the distinct scores."""
    summarize, sizes = results.summarize, []

    def measured(scores):
        results = summarize(scores)
        sizes.append(len(cloudpickle.dumps([vars(each) | {"row_loss": None} for each in scores])))
        return results

    monkeypatch.setattr(results, "summarize", measured)
    monkeypatch.setattr(batch_sizes, "READ_ROWS", 750)
    for times in (10, 100):
        model.evaluate(pd.concat([FRAME] * times), batch_size=150)
    assert sizes[1] - sizes[0] < 90 * 150  # Less than a byte for each further row.


def test_max_batches_scores_the_first_rows(model):
    statistics, table = model.evaluate(FRAME, batch_size=20, max_batches=2, collect_predictions=True)
    assert len(table) == 40 and plain(statistics) == pytest.approx(
        plain(model.evaluate(FRAME[:40])), rel=1e-5
    )


def test_rows_without_a_target_are_left_out_of_that_output_alone(model):
    found = model.evaluate(FRAME.assign(spend=FRAME["spend"].where(FRAME.index < 50)))
    assert_close(found["spend"], model.evaluate(FRAME[:50])["spend"])
    assert found["churn"]["accuracy"] == model.evaluate(FRAME)["churn"]["accuracy"]


def test_the_files_hold_the_statistics_and_predictions(model, tmp_path):
    statistics = model.evaluate(
        FRAME, output_directory=tmp_path, predictions=tmp_path / "p.parquet", keep="id"
    )
    assert plain(json.loads((tmp_path / "test_statistics.json").read_text())) == plain(statistics)
    assert pq.read_table(tmp_path / "p.parquet")["id"].to_pylist() == FRAME["id"].tolist()


def test_a_table_without_targets_or_rows_is_refused(model):
    with pytest.raises(DataError, match="no column 'tier'"):
        model.evaluate(FRAME.drop(columns="tier"))
    with pytest.raises(DataError, match="no rows"):
        model.evaluate(FRAME[:0])
