"""Each stage is fitted, saved, loaded and applied once, which is what `scripts/check-spark` has time for.

The other files cover all this on the newest Spark, so this one's name keeps it out of the main suite.
"""

import numpy as np
import pyarrow as pa
from helpers import LINEAR, assert_close, assert_same, config, customers
from pyspark.ml.feature import VectorAssembler
from spark.frames import to_frame, to_table

from colonnade.spark import Estimator, LogisticRegression, LogisticRegressionModel, SparkModel

TABLE = pa.table(customers(60))


def test_an_estimators_model_is_saved_and_gives_the_local_answers(spark, tmp_path):
    frame = to_frame(spark, TABLE)
    own = config({"age": "number", "job": "category", "since": "date"}, {"churn": "binary"}, LINEAR)
    fitted = Estimator(config=own).fit(frame)
    fitted.save(str(tmp_path / "stage"))
    model, local = SparkModel.load(str(tmp_path / "stage")), fitted.toLocal()
    found, expected = to_table(model.transform(frame)).sort_by("id"), local.predict(TABLE)
    assert_same(found.select(expected.column_names).cast(expected.schema), expected)
    assert found["label"].to_pylist() == [each == "Yes" for each in TABLE["churn"].to_pylist()]
    assert_close(model.evaluate(frame), local.evaluate(TABLE))


def test_two_workers_logistic_regression_is_saved_and_gives_the_local_answers(spark, tmp_path):
    rows = spark.range(40).selectExpr("id % 7 AS a", "id % 5 AS b", "int(id % 7 + id % 3 > 4) AS label")
    frame = VectorAssembler(inputCols=["a", "b"], outputCol="features").transform(rows)
    LogisticRegression(regParam=0.1, numTrainWorkers=2).fit(frame).save(tmp_path / "stage")
    found = LogisticRegressionModel.load(str(tmp_path / "stage")).transform(frame).collect()
    local = pa.table({"features": [[row.a, row.b] for row in found], "label": [row.label for row in found]})
    expected = LogisticRegression(regParam=0.1).fit(local.to_pandas()).transform(local.to_pandas())
    np.testing.assert_allclose(
        [row.probability for row in found], np.stack(expected["probability"]), atol=1e-6
    )
    assert [row.rawPrediction[1] > 0 for row in found] == expected["prediction"].tolist()
