"""A Spark whose driver and workers can't import torch scores a default model."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import assert_close, without_torch

import colonnade

SAVED = Path(__file__).parents[1] / "saved" / "v2_blend"
JOB = """
import json, sys
from pyspark.sql import SparkSession
from colonnade.spark import SparkModel

settings = {f"spark.driver.{key}": "127.0.0.1" for key in ("host", "bindAddress")}
settings["spark.ui.enabled"] = "false"
spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
model, frame = SparkModel.loadFromLocal(sys.argv[1]), spark.createDataFrame(json.loads(sys.argv[2]))
answers = [row.churn_probability for row in model.transform(frame).collect()]
print(json.dumps([answers, model.evaluate(frame)["combined"]["loss"]]))
"""


@pytest.mark.slow
def test_scoring_gives_the_local_answers(tmp_path):
    rows = json.loads((SAVED / "expected.json").read_text())["table"]
    own = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable} | without_torch(
        tmp_path / "blocked"
    )
    job = [sys.executable, "-c", JOB, SAVED / "model", json.dumps(rows)]
    printed = subprocess.check_output(job, cwd=tmp_path, env=os.environ | own, text=True)
    local = colonnade.Model.load(SAVED / "model")
    expected = [
        local.predict(rows)["churn_probability"].to_pylist(),
        local.evaluate(rows)["combined"]["loss"],
    ]
    assert_close(json.loads(printed.splitlines()[-1]), expected)
