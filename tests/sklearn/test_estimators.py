import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import customers
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from colonnade import ConfigError, DataError
from colonnade.sklearn import Classifier, Regressor

TINY = {
    "combiner": {"num_members": 2, "num_fc_layers": 1, "output_size": 16},
    "trainer": {"epochs": 3, "batch_size": 32, "learning_rate": 0.05, "use_mixed_precision": False},
}
CANNOT_APPLY = {
    "check_sample_weight_equivalence_on_dense_data": "Repeated rows make other batches, so other steps."
}


def tiny(kind, **config):
    return kind(TINY | config, device="cpu", threads=1)


def frame(rows=200, seed=0):
    whole = pd.DataFrame(customers(rows, seed))
    return whole.drop(columns=["churn", "spend", "tier"]), whole


@pytest.mark.slow
@parametrize_with_checks([tiny(Classifier), tiny(Regressor)], expected_failed_checks=lambda _: CANNOT_APPLY)
def test_scikit_learns_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Or one check skips itself.
    check(estimator)


def test_a_frames_types_are_inferred_and_its_labels_come_back(caplog):
    x, whole = frame()
    words = {"low": "was slow and rude", "mid": "did the job", "top": "was a real delight"}
    x["note"] = [f"visit {row} to the shop {words[tier]}" for row, tier in enumerate(whole.tier)]
    x["branch"], x["target"] = pd.Categorical(np.arange(200) % 3 * 10), np.linspace(0, 1, 200) ** 2
    x.loc[::7, ["age", "job"]] = None
    model = tiny(Classifier).fit(x, whole.tier)
    assert {each["name"]: each["type"] for each in model.model_.config["input_features"]} == {
        "age": "number",
        "income": "number",
        "job": "category",
        "owner": "binary",
        "since": "date",
        "note": "text",
        "branch": "category",
        "target": "number",
    }
    assert "Left out 'id' (identifier)" in caplog.text
    assert model.classes_.tolist() == ["low", "mid", "top"] and model.score(x, whole.tier) > 0.9
    assert (model.classes_[model.predict_proba(x).argmax(1)] == model.predict(x)).all()
    assert (pickle.loads(pickle.dumps(model)).predict_proba(x) == model.predict_proba(x)).all()
    with pytest.raises(ValueError, match="feature names"):
        model.predict(x.rename(columns={"age": "years"}))


def test_polars_and_rows_of_mixed_cells_give_the_model_that_pandas_gives():
    x, whole = frame(80)
    x = x[["age", "job", "owner"]]
    expected = tiny(Regressor).fit(x, whole.spend).predict(x)
    for same in (pl.from_pandas(x), x.to_numpy(), x.to_numpy().tolist()):
        np.testing.assert_allclose(tiny(Regressor).fit(same, whole.spend).predict(same), expected, atol=1e-3)


def test_labels_that_a_table_would_join_or_drop_stay_apart():
    labels = np.array(["", "1", "1.0", "NA"]).repeat(30)
    x = np.eye(4).repeat(30, 0)
    assert tiny(Classifier).fit(x, labels).predict(np.eye(4)).tolist() == ["", "1", "1.0", "NA"]


def test_weights_decide_between_rows_that_disagree():
    x, y = np.random.default_rng(0).normal(size=(200, 1)), np.arange(200) % 2
    heavy = tiny(Regressor).fit(x, y, sample_weight=1 + 8 * y).predict(x).mean()
    assert heavy == pytest.approx(0.9, abs=0.06)
    named = tiny(Classifier, output_features=[{"loss": {"class_weights": {"b": 9}}}])
    assert named.fit(x, np.array(["z", "b"])[y]).predict_proba(x)[:, 0].mean() > 0.7


def test_a_class_that_has_no_weight_keeps_its_column():
    x, y = np.eye(3).repeat(30, 0), np.repeat([5, 6, 7], 30)
    probabilities = tiny(Classifier).fit(x, y, sample_weight=y != 5).predict_proba(np.eye(3))
    assert not probabilities[:, 0].any() and probabilities[1:].argmax(1).tolist() == [1, 2]


@pytest.mark.slow
def test_it_works_in_scikit_learns_tools():
    x, whole = frame(240)
    model = Classifier(threads=1)
    assert cross_val_score(model, x, whole.churn, cv=3, scoring="roc_auc").min() > 0.9
    grid = {"regressor__config__trainer__learning_rate": np.array([1e-6, 0.05])}
    numbers = pd.get_dummies(x[["age", "job", "owner"]])
    search = GridSearchCV(make_pipeline(StandardScaler(), tiny(Regressor)), grid, cv=2, error_score="raise")
    scores = search.fit(numbers, whole.spend).cv_results_["mean_test_score"]
    assert scores[0] < 0.3 and scores[1] > 0.6
    assert search.best_estimator_[-1].model_.config["trainer"]["learning_rate"] == 0.05


def test_setting_a_key_leaves_the_given_config_alone(tmp_path):
    given = {"combiner": "concat"}
    changed = clone(Regressor(given).set_params(config__combiner__dropout=0.5, threads=1))
    assert changed.config == {"combiner": {"type": "concat", "dropout": 0.5}} and given == {
        "combiner": "concat"
    }
    (path := tmp_path / "config.yaml").write_text(
        "input_features: [{name: age, type: number}]\noutput_features: [{name: spend, type: number}]"
    )
    x, whole = frame(40)
    model = Regressor(path, threads=1).set_params(config__trainer__epochs=1).fit(x, whole.spend).model_
    assert (
        list(model.predict_one({"age": 30})) == ["spend_predictions"]
        and model.config["trainer"]["epochs"] == 1
    )


@pytest.mark.parametrize(
    ("config", "arguments", "error", "message"),
    [
        ({"trainer": {"epoch": 1}}, {}, ConfigError, r"trainer\.epoch: unknown key"),
        ({"output_features": [{"type": "number"}]}, {}, ConfigError, "predicts binary or category"),
        ({"output_features": [{}, {}]}, {}, ConfigError, "list one entry"),
        ({"output_features": [{"loss": {"class_weights": {"c": 1}}}]}, {}, ConfigError, "'c' isn't a class"),
        ({}, {"sample_weight": [1, -1]}, ValueError, r"sample_weight\[1\] is negative"),
        ({}, {"y": ["a", None]}, ValueError, r"y\[1\] is None"),
    ],
)
def test_mistakes_are_named(config, arguments, error, message):
    with pytest.raises(error, match=message):
        Classifier(config).fit([[0.5], [1.5]], **{"y": ["a", "b"]} | arguments)


def test_a_key_of_a_listed_feature_is_set_by_its_position():
    model = Regressor({"output_features": [{"name": "y", "type": "number"}]})
    model.set_params(config__output_features__0__loss="huber")
    assert model.config == {"output_features": [{"name": "y", "type": "number", "loss": "huber"}]}


@pytest.mark.parametrize(
    ("preprocessing", "positive"), [(None, "fraud"), ({"fallback_true_label": "legit"}, "legit")]
)
def test_a_threshold_is_for_the_rarer_class_and_the_columns_stay_sorted(preprocessing, positive):
    x = np.random.default_rng(0).normal(size=(200, 1))
    y = np.where(x[:, 0] > 0.8, "fraud", "legit")
    output = {"threshold": 0.1, "preprocessing": preprocessing}
    model = tiny(Classifier, output_features=[output]).fit(x, y)
    assert model.classes_.tolist() == ["fraud", "legit"]
    probabilities = dict(zip(model.classes_, model.predict_proba(x).T, strict=True))
    assert probabilities["fraud"][y == "fraud"].mean() > 0.5 > probabilities["fraud"][y == "legit"].mean()
    assert ((model.predict(x) == positive) == (probabilities[positive] >= 0.1)).all()


def test_a_column_of_x_that_gives_y_away_stays_with_a_warning(caplog):
    x, whole = frame()
    model = tiny(Regressor).fit(x.assign(with_tax=whole.spend * 1.2), whole.spend)
    assert "with_tax" in [each["name"] for each in model.model_.config["input_features"]]
    assert "Column 'with_tax', warning" in caplog.text


def test_a_frame_in_another_unit_is_refused_unless_it_is_allowed():
    X, whole = frame()
    fitted, in_days = tiny(Regressor).fit(X, whole["spend"]), X.assign(age=X["age"] * 365)
    with pytest.raises(DataError, match="unlike the one that trained"):
        fitted.predict(in_days)
    assert len(fitted.set_params(allow_mismatch=True).predict(in_days)) == len(X)
