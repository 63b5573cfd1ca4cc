"""LogisticRegression on pandas frames, which needs no Spark session."""

import logging

import numpy as np
import pandas as pd
import pytest
import torch
from pyspark.ml.linalg import DenseVector, SparseVector
from sklearn import datasets, linear_model

from colonnade.errors import ConfigError, DataError, ModelError, TrainingError
from colonnade.spark import LogisticRegression, LogisticRegressionModel

ROWS = 401


def sample(classes=2, width=6, filled=1.0):
    """Correlated features of unlike scales, of which the last two say nothing, with labels and weights."""
    draw = np.random.default_rng(classes)
    x = draw.normal(size=(ROWS, width))
    x[:, 1] += x[:, 0]
    x *= draw.random(x.shape) < filled
    effects = draw.normal(size=(width, classes)) * (np.arange(width) < width - 2)[:, None]
    y = (x @ effects + draw.gumbel(size=(ROWS, classes))).argmax(1)
    return x * draw.uniform(0.5, 2, width), y, draw.integers(0, 4, ROWS) * 0.7


def frame(x, y, w=1.0, sparse=False):
    rows = [SparseVector(len(row), np.flatnonzero(row), row[row != 0]) for row in x] if sparse else list(x)
    return pd.DataFrame({"features": rows, "label": y, "w": w})


def numbers(model):
    return np.column_stack([model.coefficientMatrix.toArray(), model.interceptVector.toArray()])


def chances(model, rows):
    return np.stack(model.transform(rows)["probability"])


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardization", [True, False])
@pytest.mark.parametrize(("strength", "mix"), [(0, 0), (0.05, 0), (0.03, 1), (0.05, 0.5)])
def test_coefficients_are_those_of_scikit_learn(classes, intercept, standardization, strength, mix):
    x, y, w = sample(classes)
    x += 0.5
    ours = LogisticRegression(
        weightCol="w", regParam=strength, elasticNetParam=mix, standardization=standardization
    ).setFitIntercept(intercept)
    found = numbers(ours.fit(frame(x, y, w)))
    scales = np.cov(x.T, aweights=w).diagonal() ** 0.5 if standardization else 1
    theirs = linear_model.LogisticRegression(
        C=1 / (strength * w.sum()) if strength else 1e12,
        l1_ratio=mix,
        solver="saga" if mix else "lbfgs",
        fit_intercept=intercept,
        tol=1e-8,
        max_iter=10_000,
        random_state=0,
    ).fit(x / scales, y, sample_weight=w)
    np.testing.assert_allclose(found[:, :-1], theirs.coef_ / scales, atol=1e-3)
    np.testing.assert_allclose(found[:, -1], theirs.intercept_, atol=1e-3)
    assert ((found[:, :-1] == 0) == (theirs.coef_ == 0)).all()
    assert mix < 1 or (theirs.coef_ == 0).any()


@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_wine, datasets.load_digits])
def test_it_converges_with_no_settings(load, caplog):
    rows = frame(*load(return_X_y=True))
    with caplog.at_level(logging.INFO, "colonnade"):
        scored = LogisticRegression().fit(rows).transform(rows)
    assert "Fitting with lbfgs" in caplog.text and "lbfgs converged" in caplog.text
    assert (scored["prediction"] == scored["label"]).mean() > 0.99


def test_scales_offsets_constants_and_copies_change_no_probability():
    x, y, _ = sample(3)
    awkward = x * [1e-9, 1, 1e3, 1e12, 1, 1] + [0, 5, 0, 0, 1.7e9, 0]
    rows = frame(np.column_stack([awkward, x[:, 1], np.full(ROWS, 0.1)]), y)
    model = LogisticRegression().fit(rows)
    expected = chances(LogisticRegression().fit(frame(x, y)), frame(x, y))
    np.testing.assert_allclose(chances(model, rows), expected, atol=1e-4)
    assert not numbers(model)[:, -2].any()


@pytest.mark.parametrize("width", [40, 300])
@pytest.mark.parametrize(
    "settings",
    [
        {"elasticNetParam": 0.5},
        {"fitIntercept": False},
        {"batchSize": 100, "learningRate": 0.1, "maxIter": 2},
    ],
)
def test_sparse_vectors_give_what_arrays_give(width, settings):
    x, y, w = sample(3, width, filled=0.1)
    x[:, 5], x[:, 6] = 0.3, x[:, 6] + 20
    estimator = LogisticRegression(weightCol="w", regParam=0.02, tol=1e-9, **settings)
    dense, sparse = frame(x, y, w), frame(x, y, w, sparse=True)
    sparse.loc[::50, "features"] = pd.Series([DenseVector(row) for row in x[::50]], sparse.index[::50])
    model = estimator.fit(sparse)
    np.testing.assert_allclose(numbers(model), numbers(estimator.fit(dense)), atol=1e-4)
    np.testing.assert_allclose(chances(model, sparse), chances(model, dense), atol=1e-12)


def test_vectors_too_wide_to_fill_in_stay_sparse():
    width, y = 200_000, np.arange(20_000) % 2
    vectors = [SparseVector(width, [label, 2 + at], [1.0, 1.0]) for at, label in enumerate(y)]
    rows = pd.DataFrame({"features": vectors, "label": y})
    model = LogisticRegression(regParam=0.1, elasticNetParam=1, maxIter=8).fit(rows)
    assert np.flatnonzero(model.coefficients.toArray()).tolist() == [0, 1]
    assert (model.transform(rows)["prediction"] == y).all()


@pytest.mark.parametrize("classes", [2, 3])
def test_sgd_nears_the_optimum(classes):
    x, y, w = sample(classes)
    rows, shared = frame(x * 100, y, w), {"weightCol": "w", "regParam": 0.05, "elasticNetParam": 0.5}
    found = LogisticRegression(batchSize=ROWS, learningRate=0.1, maxIter=300, tol=0, **shared).fit(rows)
    np.testing.assert_allclose(
        chances(found, rows), chances(LogisticRegression(**shared).fit(rows), rows), atol=0.01
    )


@pytest.mark.parametrize(
    "change",
    [{"batchSize": 7}, {"learningRate": 0.1}, {"momentum": 0.0}, {"seed": -1}, {"maxIter": 2}, {"tol": 0.9}],
)
@pytest.mark.parametrize("standardization", [None, True])
def test_each_param_of_sgd_has_an_effect(change, standardization):
    rows = frame(*sample())
    base = {"solver": "sgd", "maxIter": 12, "batchSize": 64, "standardization": standardization}
    first, again, other = (
        numbers(LogisticRegression(**own).fit(rows)) for own in (base, base, base | change)
    )
    assert (first == again).all() and not np.allclose(first, other, atol=1e-6, rtol=0)


def test_lbfgs_ends_at_max_iter_or_tol(caplog):
    rows = frame(*sample())
    best, loose = (numbers(LogisticRegression(tol=tol).fit(rows)) for tol in (0, 0.05))
    assert "maxIter" not in caplog.text and not np.allclose(best, loose, atol=1e-2)
    assert not np.allclose(best, numbers(LogisticRegression(maxIter=1).fit(rows)), atol=1e-2)
    assert "reached maxIter=1" in caplog.text


@pytest.mark.parametrize("given", [{"batchSize": 32}, {"learningRate": 0.1}, {"momentum": 0.5}, {"seed": 0}])
def test_a_param_of_sgd_chooses_it_and_lbfgs_refuses_it(given, caplog):
    rows, (name,) = frame(*sample()), given
    with caplog.at_level(logging.INFO, "colonnade"):
        LogisticRegression(maxIter=1, **given).fit(rows)
    assert f"Fitting with sgd, since {name} is set" in caplog.text
    with pytest.raises(ConfigError, match=f"no use for {name}"):
        LogisticRegression(solver="lbfgs", **given).fit(rows)


def test_divergence_names_the_learning_rate():
    with pytest.raises(TrainingError, match="learningRate=1e"):
        LogisticRegression(learningRate=1e308).fit(frame(*sample()))


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"elasticNetParam": 0.5}, {"batchSize": 5, "maxIter": 1}])
def test_three_local_workers_give_the_answer_of_one(settings):
    rows, estimator = frame(*sample(3)), LogisticRegression(weightCol="w", regParam=0.01, **settings)
    many = estimator.fit(rows, {estimator.numTrainWorkers: 3})
    np.testing.assert_allclose(numbers(many), numbers(estimator.fit(rows)), atol=1e-8)


def test_transform_adds_columns_to_a_copy():
    x, y, _ = sample()
    rows = frame(x, y == 1).rename(columns={"features": "x"}).set_axis([7] * ROWS)
    model = LogisticRegression(featuresCol="x", predictionCol="guess").fit(rows)
    scored = model.transform(rows)
    assert list(scored) == [*rows, "guess", "probability"] and list(rows) == ["x", "label", "w"]
    odds = np.exp(x @ model.coefficients.toArray() + model.intercept)
    np.testing.assert_allclose(np.stack(scored["probability"])[:, 1], odds / (1 + odds))
    assert scored["guess"].dtype == np.int64 and (scored["guess"] == (odds > 1)).all()
    assert (chances(model, rows[5:6]) == chances(model, rows)[5]).all()
    assert list(model.transform(rows[:0])) == list(scored)
    assert list(model.transform(rows, {model.probabilityCol: ""})) == [*rows, "guess"]
    margins = np.stack(model.transform(rows, {model.rawPredictionCol: "raw"})["raw"])
    np.testing.assert_allclose(margins, np.log(odds)[:, None] * [-1, 1])
    with pytest.raises(DataError, match="'guess' already"):
        model.transform(scored)
    with pytest.raises(ConfigError, match="both 'guess'"):
        model.transform(rows, {model.probabilityCol: "guess"})
    with pytest.raises(DataError, match="length 2 in row 1, but the model has 6"):
        model.transform(pd.DataFrame({"x": [[1, 2]]}))


@pytest.mark.parametrize("classes", [2, 3])
def test_the_torch_module_gives_the_probabilities(classes):
    x, y, _ = sample(classes)
    model = LogisticRegression().fit(frame(x, y))
    assert (model.numFeatures, model.numClasses) == (6, classes)
    expected = torch.tensor(chances(model, frame(x, y)))
    torch.testing.assert_close(model.toTorch(torch.float64)(torch.tensor(x)), expected)
    torch.testing.assert_close(model.toTorch()(torch.tensor(x).float()), expected.float())


def test_a_model_says_what_it_lacks(caplog):
    x, y, _ = sample()
    model = LogisticRegression(fitIntercept=False).fit(frame(np.column_stack([x, np.ones(ROWS)]), y + 1))
    assert "no rows of the classes [0]" in caplog.text and "constant at the indices [6]" in caplog.text
    with pytest.raises(ModelError, match="Use coefficientMatrix"):
        _ = model.coefficients
    with pytest.raises(ModelError, match="is empty"):
        LogisticRegressionModel().transform(frame(x, y))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": [1, 1, 1]}, "'label' holds only the class 1"),
        ({"w": [1, 0, 1]}, "only the class 0 in the rows that have weight"),
        ({"w": [0, 0, 0]}, "'w' is 0 in every row"),
        ({"w": [1, -1, 1]}, "'w' holds -1 in row 2"),
        ({"w": [1, 1, None]}, "'w' is null or NaN in row 3"),
        ({"label": pd.array([0, None, 1], "Int64")}, "'label' is null or NaN in row 2"),
        ({"label": [True, None, False]}, "'label' is null or NaN in row 2"),
        ({"label": [0, 1, 0.5]}, "'label' holds 0.5 in row 3"),
        ({"label": [0, 1, -1]}, "'label' holds -1 in row 3"),
        ({"label": [0, 1, 10**9]}, "from 0 to 9,999"),
        ({"label": ["a", "b", "a"]}, "'label' holds 'a' in row 1"),
        (
            {"features": [[1, 2], [1, 2], [1]]},
            "'features' has a vector of length 1 in row 3, but row 1 has 2",
        ),
        ({"features": [[1], SparseVector(4, {}), [1]]}, "length 4 in row 2"),
        ({"features": [[1], None, [1]]}, "'features' is null in row 2"),
        ({"features": [[1, 2], [1, 2], [None, 1]]}, "NaN or infinity in row 3"),
        ({"features": [[1, 2], [1, np.inf], [0, 1]]}, "NaN or infinity in row 2"),
        ({"features": [[1, 2], [1, 1e200], [0, 1]]}, "too large to square at index 1"),
        ({"features": [[], [], []]}, "empty vector"),
        ({"features": [1.0, 2.0, 3.0]}, "'features' holds 1.0 in row 1"),
        ({"features": [[1], ["a"], [1]]}, r"holds \['a'\] in row 2"),
        ({"features": [SparseVector(2**30, {})] * 3}, "more than 100,000,000 coefficients"),
    ],
)
def test_bad_rows_are_named(change, message):
    rows = pd.DataFrame({"features": [[1.0], [2.0], [3.0]], "label": [0, 1, 0], "w": 1} | change)
    with pytest.raises(DataError, match=message):
        LogisticRegression(weightCol="w").fit(rows)


def test_bad_frames_are_refused():
    rows = frame(*sample())
    with pytest.raises(DataError, match="no rows"):
        LogisticRegression().fit(rows[:0])
    with pytest.raises(DataError, match=r"labelCol: .* 'lable'. Did you mean 'label'"):
        LogisticRegression(labelCol="lable").fit(rows)
    with pytest.raises(DataError, match="not a list"):
        LogisticRegression().fit([])


@pytest.mark.skipif(torch.cuda.is_available(), reason="It needs a machine without a GPU.")
def test_use_gpu_is_refused_without_one():
    with pytest.raises(ConfigError, match="useGpu"):
        LogisticRegression(useGpu=True).fit(frame(*sample()))


def test_every_param_has_a_getter_and_a_setter():
    estimator = LogisticRegression()
    for each in estimator.params:
        stem, default = each.name[0].upper() + each.name[1:], estimator.getOrDefault(each)
        assert not estimator.isSet(each) and getattr(estimator, f"get{stem}")() == default
        assert getattr(estimator, f"set{stem}")(default) is estimator and estimator.isSet(each)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("maxIter", 0),
        ("maxIter", 1.5),
        ("regParam", -1),
        ("tol", np.nan),
        ("elasticNetParam", 2),
        ("momentum", 1),
        ("learningRate", 0),
        ("solver", "adam"),
        ("fitIntercept", "no"),
        ("predictionCol", ""),
    ],
)
def test_bad_values_are_refused_in_a_param_map_too(name, value):
    with pytest.raises(ConfigError, match=f"{name} can't be"):
        LogisticRegression(**{name: value})
    estimator = LogisticRegression()
    with pytest.raises(ConfigError, match=f"{name} can't be"):
        estimator.copy({estimator.getParam(name): value})
