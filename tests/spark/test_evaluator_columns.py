"""MLlib's stock evaluators read a SparkModel's output with their defaults."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import LINEAR, customers, trained
from pyspark.ml import evaluation
from spark.frames import to_frame

from colonnade.spark import SparkModel

DATA = customers(90)
CHURNED = np.array(DATA["churn"]) == "Yes"
TIERS = np.unique(DATA["tier"], return_inverse=True)[1]
AREA = evaluation.BinaryClassificationEvaluator, {}, "roc_auc"
ACCURACY = evaluation.MulticlassClassificationEvaluator, {"metricName": "accuracy"}, "accuracy"
ERROR = evaluation.RegressionEvaluator, {}, "root_mean_squared_error"


def stage(name, kind, cells, **more):
    table = pa.table({"age": DATA["age"], "job": DATA["job"], name: cells, **more})
    model = trained(table, {"age": "number", "job": "category"}, {name: kind}, LINEAR)
    return SparkModel._of(model.fitted).setEvaluatorCols(True), table, model


@pytest.mark.parametrize(
    ("name", "kind", "cells", "measure"),
    [
        ("y", "binary", DATA["churn"], AREA),
        ("y", "binary", np.where(CHURNED, 1, 2), AREA),
        ("label", "binary", np.where(CHURNED, -1, 1), AREA),
        ("y", "category", DATA["tier"], ACCURACY),
        ("label", "category", 3 * TIERS, ACCURACY),
        ("y", "number", [f"${each:,.2f}" for each in DATA["spend"]], ERROR),
    ],
    ids=["words", "1 and 2", "a label of -1 and 1", "classes", "numbered classes", "spelled numbers"],
)
def test_an_evaluator_gives_the_models_own_metric(classic, name, kind, cells, measure):
    evaluator, settings, metric = measure
    scoring, table, model = stage(name, kind, cells)
    found = evaluator(**settings).evaluate(scoring.transform(to_frame(classic, table)))
    assert found == pytest.approx(model.evaluate(table)[name][metric], rel=1e-3)


def test_a_label_of_1_and_2_fails_the_binary_evaluator_and_serves_the_other(classic, caplog):
    scoring, table, model = stage("label", "binary", np.where(CHURNED, 1, 2))
    frame = to_frame(classic, table)
    scored = scoring.transform(frame)
    assert "classes 1 and 2" in caplog.text
    with pytest.raises(Exception, match="rawPrediction"):
        evaluation.BinaryClassificationEvaluator().evaluate(scored)
    found = evaluation.MulticlassClassificationEvaluator(metricName="accuracy").evaluate(scored)
    assert found == pytest.approx(model.evaluate(table)["label"]["accuracy"])
    unlabelled = scoring.transform(frame.drop("label"))
    assert unlabelled.select("prediction").collect() == scored.select("prediction").collect()


def test_a_label_of_words_is_indexed_with_a_warning(classic, caplog):
    scoring, table, _ = stage("label", "binary", DATA["churn"])
    frame = to_frame(classic, table)
    assert scoring.transform(frame).columns[-1] == "indexedLabel"
    assert "labelCol='indexedLabel'" in caplog.text
    scoring.transform(frame.withColumn("indexedLabel", frame["age"]))
    assert "'indexedLabel' already" in caplog.text


def test_the_frames_own_columns_stay_and_odd_labels_are_marked(classic, caplog):
    scoring, table, model = stage("y", "category", DATA["tier"], label=TIERS, prediction=TIERS)
    frame = to_frame(classic, table[:3].set_column(2, "y", [["new", None, DATA["tier"][0].upper()]]))
    scored = scoring.transform(frame)
    classes = model.fitted.layout.outputs[0].classes
    assert [row.indexedLabel for row in scored.collect()] == [3, None, classes.index(DATA["tier"][0])]
    assert "'prediction' already" in caplog.text and "labelCol='indexedLabel'" in caplog.text
    assert scoring.setEvaluatorCols(False).transform(frame).columns == scored.columns[:-1]
