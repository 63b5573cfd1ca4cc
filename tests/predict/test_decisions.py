"""Scores by segment, the table of thresholds, two models compared, and partial dependence."""

import numpy as np
import pytest
from helpers import column, customers, features

import colonnade


def test_each_threshold_flags_the_rows_that_predict_would(model):
    rows = customers(400, 1)
    truth = np.equal(rows["churn"], "Yes")
    stats = model.evaluate(rows, costs={"false_positive": 1, "false_negative": 8})["churn"]["overall_stats"]
    assert len(stats["threshold_table"]) > 8
    for own in [*stats["threshold_table"], stats["cheapest_threshold"]]:
        flagged = column(model.predict(rows, threshold=own["threshold"]), "churn_predictions") == "Yes"
        precision = truth[flagged].mean()
        assert [own[key] for key in ("flagged", "precision", "recall", "lift")] == pytest.approx(
            [flagged.sum(), precision, flagged[truth].mean(), precision / truth.mean()]
        )
    chances = column(model.predict(rows), "churn_probabilities_Yes")
    lowest = min(
        ((chances >= each) & ~truth).sum() + 8 * ((chances < each) & truth).sum() for each in chances
    )
    assert stats["cheapest_threshold"]["cost"] == lowest < stats["cheapest_threshold"]["cost_as_used"]


@pytest.mark.parametrize("costs", [{"false_positive": 1}, {"false_positive": 0, "false_negative": 1}, (1, 5)])
def test_odd_costs_are_refused(model, costs):
    with pytest.raises(colonnade.ConfigError, match="false_positive=1 false_negative=5"):
        model.evaluate(customers(20), costs=costs)


def test_segments_have_the_scores_of_their_rows_and_the_worst_is_named(model, tmp_path):
    rows = customers(900, 1) | {"region": ["north", "<south>", None] * 300}
    rows["spend"][1::3] = [each + 50 for each in rows["spend"][1::3]]
    found = model.evaluate(rows, by=["region", "income", "since"], output_directory=tmp_path)["spend"][
        "overall_stats"
    ]["segments"]
    assert [each["segment"] for each in found["region"] if each["worse"]] == ["<south>"]
    alone = model.evaluate({name: own[1::3] for name, own in rows.items()})["spend"]
    assert found["region"][0]["r2"] == pytest.approx(alone["r2"])
    assert {each["segment"] for each in found["region"]} == {"north", "<south>", "(empty)"}
    for name in ("income", "since"):
        assert len(found[name]) == 5 and sum(each["rows"] for each in found[name]) == 900
    assert (
        "is worst where &#x27;region&#x27; is &#x27;&lt;south&gt;&#x27;."
        in (tmp_path / "report.html").read_text()
    )


def test_a_weaker_model_is_told_from_a_better_one(model, tmp_path):
    config = {"input_features": features({"age": "number"}), "output_features": features({"churn": "binary"})}
    weak, rows = colonnade.Model(config | {"learners": "linear"}, progress=False), customers(500, 1)
    weak.train(customers(200))
    found = weak.compare(model, rows, output_directory=tmp_path)
    assert list(found) == ["churn"] and found["churn"]["better"] == "second"
    assert found["churn"]["values"] == pytest.approx(
        [each.evaluate(rows)["churn"]["roc_auc"] for each in (weak, model)]
    )
    assert "the second model is better by more than noise" in (tmp_path / "report.html").read_text()
    assert {each["better"] for each in model.compare(model, rows, group="since").values()} == {None}


@pytest.mark.slow
def test_partial_dependence_is_the_mean_answer_with_one_value_in_every_row(model, tmp_path):
    rows = customers(100, 1)
    found = model.explain(rows, output_directory=tmp_path)
    for output, name, answer in [
        ("spend", "spend", "spend_predictions"),
        ("churn", "Yes", "churn_probabilities_Yes"),
        ("tier", "top", "tier_probabilities_top"),
    ]:
        curves = found[output]["partial_dependence"]
        assert list(curves) == list(found[output]["columns"])
        for moved, curve in curves.items():
            answers = model.predict(rows | {moved: [curve["values"][-1]] * 100}, allow_mismatch=True)
            assert curve["answers"][name][-1] == pytest.approx(column(answers, answer).mean(), rel=1e-4)
    assert "Dependence on age" in (tmp_path / "report.html").read_text()
