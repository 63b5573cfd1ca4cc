"""LogisticRegression on Spark, classic and Connect."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline, classification, connect
from pyspark.ml.evaluation import BinaryClassificationEvaluator, MulticlassClassificationEvaluator
from pyspark.ml.feature import SQLTransformer
from pyspark.ml.linalg import DenseVector, SparseVector, VectorUDT
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel
from pyspark.sql import types
from sklearn import metrics

from colonnade.errors import ConfigError, DataError
from colonnade.spark import LogisticRegression, LogisticRegressionModel, barrier

ROWS = 1201


def table(classes=2):
    """Dense and sparse vectors, as VectorAssembler mixes them, and the same as arrays."""
    draw = np.random.default_rng(0)
    x = (draw.normal(size=(ROWS, 5)) + 1) * (draw.random((ROWS, 5)) < 0.6)
    y = (x @ draw.normal(size=(5, classes)) + draw.gumbel(size=(ROWS, classes))).argmax(1)
    x *= [1, 10, 0.1, 3, 1]
    vectors = [
        DenseVector(row) if row[0] else SparseVector(5, np.flatnonzero(row), row[row != 0]) for row in x
    ]
    columns = {"features": vectors, "an.array": x.tolist(), "label": y, "w": draw.integers(0, 4, ROWS) / 2}
    return pd.DataFrame(columns)


def on(spark, rows):
    schema = (
        types.StructType().add("features", VectorUDT()).add("an.array", types.ArrayType(types.DoubleType()))
    )
    return spark.createDataFrame(
        list(rows.itertuples(False, None)), schema.add("label", "long").add("w", "double")
    )


def numbers(model):
    return np.column_stack([model.coefficientMatrix.toArray(), model.interceptVector.toArray()])


@pytest.mark.parametrize(
    "settings",
    [
        {"featuresCol": "an.array"},
        {"numTrainWorkers": 2, "regParam": 0.02, "elasticNetParam": 0.5},
        {"numTrainWorkers": 2, "batchSize": 50, "learningRate": 0.01, "maxIter": 2, "standardization": True},
    ],
)
def test_a_fit_is_that_on_pandas(spark, settings, monkeypatch, tmp_path):
    rows, estimator = table(3), LogisticRegression(weightCol="w", **settings)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    found = numbers(estimator.fit(on(spark, rows)))
    np.testing.assert_allclose(found, numbers(estimator.setNumTrainWorkers(1).fit(rows)), atol=1e-8)
    assert not list(tmp_path.glob("colonnade*"))


@pytest.mark.parametrize("settings", [{}, {"batchSize": 3, "maxIter": 2}])
def test_workers_that_meet_as_on_a_cluster_may_have_no_rows(classic, monkeypatch, settings):
    monkeypatch.setattr(barrier, "is_local", lambda spark: False)
    rows, estimator = table()[:23], LogisticRegression(regParam=0.1, **settings)
    found = estimator.fit(on(classic, rows).coalesce(1), {estimator.numTrainWorkers: 2})
    np.testing.assert_allclose(numbers(found), numbers(estimator.fit(rows)), atol=1e-8)


@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (2, {"regParam": 0.05, "elasticNetParam": 0.5}),
        (3, {"regParam": 0.05, "standardization": False, "fitIntercept": False}),
        (3, {}),
    ],
)
def test_coefficients_are_those_of_mllib(classic, classes, settings):
    rows = table(classes)[:200]
    theirs = classification.LogisticRegression(weightCol="w", **settings).fit(on(classic, rows).coalesce(1))
    ours = LogisticRegression(weightCol="w", **settings).fit(rows)
    np.testing.assert_allclose(numbers(ours), numbers(theirs), atol=1e-3)


def test_transform_gives_what_it_gives_on_pandas(spark):
    rows = table(3)
    model, frame = LogisticRegression().fit(rows), on(spark, rows)
    scored, expected = model.transform(frame), model.transform(rows)
    added = [("prediction", "double"), ("probability", "array<double>"), ("rawPrediction", "vector")]
    assert scored.dtypes == frame.dtypes + added
    found = scored.collect()
    margins = np.stack(rows["an.array"]) @ numbers(model)[:, :-1].T + numbers(model)[:, -1]
    np.testing.assert_allclose([row["rawPrediction"].toArray() for row in found], margins, atol=1e-12)
    assert [row["features"] for row in found] == rows["features"].tolist()
    assert [row["prediction"] for row in found] == expected["prediction"].tolist()
    np.testing.assert_allclose(
        [row["probability"] for row in found], np.stack(expected["probability"]), atol=1e-14
    )
    plain = model.setFeaturesCol("an.array").setProbabilityCol("").transform(frame)
    assert plain.columns == [*frame.columns, "prediction"]
    assert [row["prediction"] for row in plain.collect()] == expected["prediction"].tolist()
    with pytest.raises(Exception, match=r"'an\.array' has a vector of length 1 .* the model has 5"):
        model.transform(spark.sql("SELECT array(1) AS `an.array`")).collect()


def test_bad_input_is_named_and_the_session_lives_on(spark):
    for features, label, message in [
        ("array(id)", "1", "'label' holds only the class 1"),
        ("array(id)", "if(id = 7, null, id % 2)", "'label' is null or NaN in row 3 of partition 1"),
        ("array_repeat(id, if(id < 5, 1, 2))", "id % 2", "'features' has a vector of length"),
        ("if(id = 0, null, array(id))", "id % 2", "'features' is null in row 1 of partition 0"),
        ("id", "id % 2", "'features' holds bigint"),
        ("array(id)", "'a'", "'label' holds string"),
    ]:
        frame = spark.range(0, 10, 1, 2).selectExpr(f"{features} AS features", f"{label} AS label")
        with pytest.raises(DataError, match=message):
            LogisticRegression(numTrainWorkers=2).fit(frame)
    frame = spark.range(10).selectExpr("array(id) AS features", "id > 4 AS label")
    for empty in (frame.limit(0), frame.where("features[0] < 0")):
        with pytest.raises(DataError, match="no rows"):
            LogisticRegression(numTrainWorkers=2).fit(empty)
    with pytest.raises(ConfigError, match="numTrainWorkers is 3"):
        LogisticRegression(numTrainWorkers=3).fit(frame)
    assert LogisticRegression(numTrainWorkers=2).fit(frame).coefficients[0] > 0
    assert LogisticRegression().fit(frame.coalesce(1)).coefficients[0] > 0


def test_spark_saves_and_loads_both(spark, tmp_path):
    estimator = LogisticRegression(regParam=0.1, predictionCol="guess")
    model = estimator.fit(table())
    estimator.save(tmp_path / "stage")
    loaded = LogisticRegression.load(str(tmp_path / "stage"))
    assert loaded.extractParamMap() == estimator.extractParamMap() and not loaded.isSet("seed")
    model.save(tmp_path / "stage", overwrite=True)
    loaded = LogisticRegressionModel.load(str(tmp_path / "stage"))
    assert loaded.getPredictionCol() == "guess" and (numbers(loaded) == numbers(model)).all()


def test_a_cross_validator_tunes_it_with_a_stock_evaluator_and_is_saved(spark, tmp_path):
    estimator = LogisticRegression(elasticNetParam=1)
    tuner = CrossValidator(
        estimator=estimator,
        estimatorParamMaps=[{estimator.regParam: 10.0}, {estimator.regParam: 0.01}],
        evaluator=BinaryClassificationEvaluator(),
        numFolds=2,
    )
    tuned = tuner.fit(on(spark, table()[:300]))
    assert tuned.avgMetrics[0] == 0.5 and tuned.avgMetrics[1] > 0.7
    tuned.save(str(tmp_path / "tuned"))
    best = CrossValidatorModel.load(str(tmp_path / "tuned")).bestModel
    assert best.getRegParam() == 0.01 and (numbers(best) == numbers(tuned.bestModel)).all()


def test_stock_evaluators_give_scikit_learns_figures(classic, caplog):
    rows = table()[:90]
    model, frame = LogisticRegression().fit(rows), on(classic, rows)
    local, scored = model.transform(rows), model.transform(frame)
    area = metrics.roc_auc_score(rows["label"], np.stack(local["probability"])[:, 1])
    assert BinaryClassificationEvaluator().evaluate(scored) == pytest.approx(area)
    f1 = metrics.f1_score(rows["label"], local["prediction"], average="weighted")
    assert MulticlassClassificationEvaluator().evaluate(scored) == pytest.approx(f1)

    names = {model.predictionCol: "p", model.probabilityCol: "q"}
    assert model.transform(scored, names).columns == [*scored.columns, "p", "q"]
    assert "'rawPrediction' already" in caplog.text
    assert model.transform(scored, names | {model.rawPredictionCol: "r"}).columns[-1] == "r"


def test_a_later_stage_may_add_a_raw_prediction_of_its_own(spark):
    own = SQLTransformer(statement="SELECT *, probability[0] AS rawPrediction FROM __THIS__")
    model, frame = LogisticRegression().fit(table()), on(spark, table()[:90])
    scored = Pipeline(stages=[model, own]).fit(frame).transform(frame)
    assert BinaryClassificationEvaluator().evaluate(scored) < 0.3


def test_a_model_of_the_first_format_gives_the_columns_that_it_gave(classic, tmp_path):
    old = LogisticRegressionModel.loadFromLocal(Path(__file__).parent / "saved_logistic/format-1")
    old.saveToLocal(tmp_path / "again")
    frame = classic.range(2).selectExpr(f"array_repeat(id, {old.numFeatures}) AS x")
    for model in (old, LogisticRegressionModel.loadFromLocal(tmp_path / "again")):
        assert model.transform(frame).dtypes[1:] == [
            ("prediction", "bigint"),
            ("probability", "array<double>"),
        ]


def test_the_deprecated_pipeline_takes_it():
    rows = table()
    scored = connect.Pipeline(stages=[LogisticRegression()]).fit(rows).transform(rows)
    assert (scored["prediction"] == scored["label"]).mean() > 0.7
