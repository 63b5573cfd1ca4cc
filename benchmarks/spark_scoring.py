"""Measure scoring on Spark against local prediction plus Spark's own cost of passing rows through Python.

Usage: python benchmarks/spark_scoring.py [--rows 1000000] [--repeats 3] [--data DATASET_FOLDER]

With `--data`, a folder as for side_by_side.py, it also trains that dataset locally and on two Spark workers.
"""

import argparse
import json
import logging
import os
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
from common import compare, config, write_table
from pyspark.sql import SparkSession

from colonnade import Model
from colonnade.spark import Estimator, SparkModel


def session() -> SparkSession:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    settings |= {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    return spark


def scoring(spark: SparkSession, folder: Path, rows: int, repeats: int) -> None:
    table, path = pyarrow.csv.read_csv(write_table(folder / "table.csv", rows)), folder / "table.parquet"
    pyarrow.parquet.write_table(table, path, row_group_size=50_000)
    local = Model(config() | {"trainer": {"train_steps": 50}}, device="cpu", progress=False)
    local.train(table.slice(0, 100_000))
    local.save(folder / "model")
    model, frame = SparkModel.loadFromLocal(folder / "model"), spark.read.parquet(str(path))

    def on_spark() -> None:
        model.transform(frame).write.mode("overwrite").format("noop").save()

    def locally_and_through_python() -> None:
        local.predict(path, output=folder / "out.parquet")
        frame.mapInArrow(lambda batches: batches, frame.schema).write.mode("overwrite").format("noop").save()

    jobs = {
        "SparkModel.transform": on_spark,
        "predict, and a pass-through mapInArrow": locally_and_through_python,
    }
    compare(f"Scoring {rows:,} rows (CPU: the driver's alone)", "at most 1.5", repeats, jobs)


def training(spark: SparkSession, data: Path) -> None:
    task = json.loads((data / "task.json").read_text(encoding="utf-8"))
    train, test = (spark.read.csv(str(data / name), header=True) for name in ("train.csv", "test.csv"))
    start, local = time.perf_counter(), Model(data / "config.yaml", progress=False)
    local.train(data / "train.csv")
    middle = time.perf_counter()
    model = Estimator(config=data / "config.yaml", numTrainWorkers=2).fit(train)
    seconds = {"local": middle - start, "Spark, 2 workers": time.perf_counter() - middle}
    for name, statistics in zip(
        seconds, (local.evaluate(data / "test.csv"), model.evaluate(test)), strict=True
    ):
        print(
            f"{data.name}, {name}: {task['metric']} {statistics[task['target']][task['metric']]:.4f}", end=""
        )
        print(f", trained in {seconds[name]:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    with session() as spark, tempfile.TemporaryDirectory() as folder:
        scoring(spark, Path(folder), arguments.rows, arguments.repeats)
        if arguments.data:
            training(spark, arguments.data)


if __name__ == "__main__":
    main()
