"""Logistic regression with pyspark.ml.connect, and tuning with MLlib. spark_ours.py is the same on Colonnade.

In an environment of its own, with Java 17: pip install torch "pyspark[connect]" torcheval scikit-learn

pyspark.ml.connect listens on every interface, so give it a network of its own:
unshare -rn sh -c 'ip link set lo up; python benchmarks/pairs/spark_peer.py'
"""

import json
import os
import sys
import time

import numpy as np
from pyspark.ml.classification import LogisticRegression as MLlibLogisticRegression
from pyspark.ml.connect.classification import LogisticRegression
from pyspark.ml.evaluation import BinaryClassificationEvaluator, MulticlassClassificationEvaluator
from pyspark.ml.functions import array_to_vector
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from pyspark.sql import DataFrame, SparkSession
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import train_test_split

os.environ.update(SPARK_LOCAL_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo", PYSPARK_PYTHON=sys.executable)
spark = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate()
spark.sparkContext.setLogLevel("OFF")


def frames(x: np.ndarray, y: np.ndarray) -> list[DataFrame]:
    rows = list(zip(x.tolist(), y.tolist(), strict=True))
    parts = train_test_split(rows, test_size=0.3, random_state=0)
    return [spark.createDataFrame(part, "features array<double>, label long") for part in parts]


x, y = load_breast_cancer(return_X_y=True)
cancer, iris = frames(np.log1p(x), y), frames(*load_iris(return_X_y=True))
figures = {}

for name, (training, test), workers in [("binary", cancer, 1), ("multinomial", iris, 2)]:
    start = time.perf_counter()
    model = LogisticRegression(maxIter=200, learningRate=0.001, numTrainWorkers=workers).fit(training)
    seconds = time.perf_counter() - start
    scored = model.transform(test).collect()
    labels = [row.label for row in scored]
    figures[name] = {
        "accuracy": round(accuracy_score(labels, [row.prediction for row in scored]), 4),
        "log_loss": round(log_loss(labels, np.float32([row.probability for row in scored])), 5),
        "first_row": np.round(scored[0].probability, 5).tolist(),
        "fit_seconds": round(seconds, 1),
    }

training, test = (frame.withColumn("features", array_to_vector("features")) for frame in cancer)
logistic = MLlibLogisticRegression()
tuned = CrossValidator(
    estimator=logistic,
    estimatorParamMaps=ParamGridBuilder().addGrid(logistic.regParam, [0.01, 1.0]).build(),
    evaluator=BinaryClassificationEvaluator(),
    seed=0,
).fit(training)
figures["tuned"] = {
    "areas_under_roc": np.round(tuned.avgMetrics, 5).tolist(),
    "best_regParam": tuned.bestModel.getRegParam(),
    "test_f1": round(MulticlassClassificationEvaluator().evaluate(tuned.transform(test)), 5),
}

spark.stop()
print(json.dumps(figures))
