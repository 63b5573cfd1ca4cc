"""LogisticRegression against MLlib's and pyspark.ml.connect's, in one warm local[2] session.

Run: python benchmarks/logistic.py [--rows 20000 1000000] [--turns 3] [--connect]

--connect adds pyspark.ml.connect, which listens on every interface. Give it a network of its own:
unshare -n sh -c 'ip link set lo up; python benchmarks/logistic.py --connect'
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pyspark.ml import classification as mllib
from pyspark.ml.connect import classification as deprecated
from pyspark.ml.functions import array_to_vector, vector_to_array
from pyspark.sql import DataFrame, SparkSession, functions

from colonnade.spark import LogisticRegression

FEATURES = 20
SMALL = 20_000  # Above this, the deprecated estimator takes too long.
EPOCHS = 5  # For the deprecated estimator, whose default is 100.
SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "4g",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "2",
}


def table(spark: SparkSession, rows: int) -> DataFrame:
    """Arrays of normal numbers, with labels that follow a logistic model."""
    effects = np.random.default_rng(0).normal(0, 0.5, FEATURES).tolist()
    numbers = functions.array(*(functions.randn(10 * at) for at in range(FEATURES)))
    frame = spark.range(0, rows, 1, 2).select(numbers.alias("features"), functions.rand(999).alias("draw"))
    logit = sum(frame["features"][at] * effect for at, effect in enumerate(effects))
    return frame.select(
        "features", (frame["draw"] < 1 / (1 + functions.exp(-logit))).cast("int").alias("label")
    )


def quality(model: Any, frame: DataFrame) -> str:
    scored = model.transform(frame)
    own = scored["probability"]
    chances = vector_to_array(own) if isinstance(model, mllib.LogisticRegressionModel) else own
    right, loss = scored["prediction"] == scored["label"], -functions.log(chances[scored["label"]])
    accuracy, log_loss = scored.select(functions.mean(right.cast("double")), functions.mean(loss)).first()
    return f"{accuracy:>10.5f}{log_loss:>12.7f}"


def best_times(jobs: dict[str, Callable[[], Any]], turns: int) -> tuple[dict[str, float], dict[str, Any]]:
    """The jobs take turns, after one turn that warms them."""
    seconds, results = dict.fromkeys(jobs, np.inf), {name: job() for name, job in jobs.items()}
    for _ in range(turns):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    return seconds, results


def measure(spark: SparkSession, rows: int, turns: int, with_connect: bool) -> None:
    arrays = table(spark, rows).cache()
    vectors = arrays.select(array_to_vector("features").alias("features"), "label").cache()
    vectors.count()
    fits = {"MLlib": (mllib.LogisticRegression(), vectors)}
    for workers in (1, 2):
        fits[f"Colonnade, numTrainWorkers={workers}"] = LogisticRegression(numTrainWorkers=workers), vectors
    if with_connect and rows <= SMALL:  # It takes only arrays.
        for workers in (1, 2):
            peer = deprecated.LogisticRegression(maxIter=EPOCHS, numTrainWorkers=workers)
            fits[f"ml.connect, numTrainWorkers={workers}, {EPOCHS} epochs"] = peer, arrays
    jobs = {name: partial(estimator.fit, frame) for name, (estimator, frame) in fits.items()}
    seconds, models = best_times(jobs, turns)
    print(f"{f'{rows:,} x {FEATURES}':<44}{'fit':>8}{'/ MLlib':>9}{'accuracy':>10}{'log loss':>12}")
    for name, (_, frame) in fits.items():
        ratio = seconds[name] / seconds["MLlib"]
        print(f"  {name:<42}{seconds[name]:>7.2f}s{ratio:>9.2f}{quality(models[name], frame)}", flush=True)
    ours = [own for name, own in seconds.items() if name.startswith("Colonnade")]
    print(f"  our slower time over MLlib's (target: 1 or less): {max(ours) / seconds['MLlib']:.2f}")
    if theirs := [own for name, own in seconds.items() if name.startswith("ml.connect")]:
        print(
            f"  ml.connect's faster time over our slower (target: 5 or more): {min(theirs) / max(ours):.1f}"
        )
    spark.catalog.clearCache()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[SMALL, 1_000_000])
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--connect", action="store_true", help="also measure pyspark.ml.connect")
    given = parser.parse_args()
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo", PYSPARK_PYTHON=sys.executable)
    spark = SparkSession.builder.master("local[2]").config(map=SETTINGS).getOrCreate()
    spark.sparkContext.setLogLevel("OFF")
    try:
        for rows in given.rows:
            measure(spark, rows, given.turns, given.connect)
    finally:
        spark.stop()


if __name__ == "__main__":
    main()
