"""A threshold that is given after training decides everywhere, and leaves the model as it was."""

import numpy as np
import pytest
from helpers import INPUTS, as_blend, column, customers, rows_of, trained

import colonnade
from colonnade import ConfigError

ROWS = customers(120, seed=1)
TRUTH = np.array(ROWS["churn"]) == "Yes"


@pytest.fixture(scope="module", params=["graph", "torch", "blend"])
def churn(request):
    if request.param == "blend":
        with as_blend():
            return trained(customers(), INPUTS, {"churn": "binary"})
    model = trained(customers(), INPUTS, {"churn": "binary"})
    if request.param == "torch":
        model.network  # noqa: B018 - the model predicts through torch from here on
    return model


def labels(answers):
    return list(column(answers, "churn_predictions"))


def chances(model):
    """Each row's probability, and a threshold that flags the top quarter."""
    found = np.array(column(model.predict(ROWS), "churn_probabilities_Yes"))
    return found, float(np.sort(found)[89:91].mean())


def test_predictions_and_scores_follow_it(churn, tmp_path):
    before = labels(churn.predict(ROWS))
    found, threshold = chances(churn)
    expected = ["Yes" if each >= threshold else "No" for each in found]
    assert expected != before and expected.count("Yes") == 30
    assert labels(churn.predict(ROWS, threshold=threshold)) == expected
    alone = [churn.predict_one(row, threshold={"churn": threshold}) for row in rows_of(ROWS)]
    assert [each["churn_predictions"] for each in alone] == expected

    scores = churn.evaluate(ROWS, threshold=threshold, output_directory=tmp_path)["churn"]
    assert scores["recall"] == pytest.approx((found >= threshold)[TRUTH].mean())
    assert scores["overall_stats"]["threshold"] == threshold
    assert f"a probability of {threshold:.3g} up" in (tmp_path / "report.html").read_text(encoding="utf-8")

    assert labels(churn.predict(ROWS)) == before
    assert [churn.predict_one(row)["churn_predictions"] for row in rows_of(ROWS)] == before
    assert churn.config["output_features"][0]["threshold"] == 0.5


@pytest.mark.slow
def test_an_export_follows_it(churn, tmp_path):
    _, threshold = chances(churn)
    report = colonnade.export.export(churn, tmp_path / "model.onnx", ROWS, threshold=threshold)
    assert report["thresholds"]["churn"]["threshold"] == threshold and report["check"]["passed"]


@pytest.mark.slow
def test_workers_follow_it(churn, tmp_path):
    _, threshold = chances(churn)
    churn.save(tmp_path / "model")
    shared = colonnade.Model.load(tmp_path / "model", workers=2).predict(ROWS, threshold=threshold)
    assert labels(shared).count("Yes") == 30


@pytest.mark.parametrize("threshold", [30, -0.1, float("nan"), True, "0.3"])
def test_only_a_probability_is_taken(model, threshold):
    with pytest.raises(ConfigError, match="isn't a probability"):
        model.predict(ROWS, threshold=threshold)


def test_it_must_be_clear_which_output_is_meant(model):
    with pytest.raises(ConfigError, match="no binary output is named 'spend'"):
        model.predict(ROWS, threshold={"spend": 0.3})
    with pytest.raises(ConfigError, match="has no binary output"):
        trained(ROWS, INPUTS, {"spend": "number"}).predict(ROWS, threshold=0.3)
    both = trained(ROWS, {"age": "number"}, {"churn": "binary", "owner": "binary"})
    with pytest.raises(ConfigError, match="binary outputs 'churn', 'owner'"):
        both.predict(ROWS, threshold=0.3)
    answers = both.predict(ROWS, threshold={"owner": 0})
    assert set(column(answers, "owner_predictions")) == {"yes"}
    assert labels(answers) == labels(both.predict(ROWS))
