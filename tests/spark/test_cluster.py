"""A cluster whose executors are processes of their own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import contextlib, json, psutil, pyarrow as pa
from pyspark.sql import SparkSession
from helpers import assert_close, config, customers, same_weights, trained
from engine.distributed.parts import CUSTOM, register
from spark.conftest import LOOPBACK
from colonnade.spark import Estimator

register()
table, steps = pa.table(customers(211)), {"optimizer": "sgd", "learning_rate": 0.05}
local = trained(table, *CUSTOM, **steps)
with SparkSession.builder.master("local-cluster[2,1,1024]").config(map=LOOPBACK).getOrCreate() as spark:
    frame = spark.createDataFrame(table).repartitionByRange(4, "id").sortWithinPartitions("id")
    model = Estimator(config=config(*CUSTOM, **steps), numTrainWorkers=2).fit(frame)
    assert same_weights(model.toLocal(), local, atol=1e-4)
    assert_close(model.evaluate(frame), local.evaluate(table))
    executors, listening = 0, set()
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):  # Spark's Python workers end when they like.
            executors += "ExecutorBackend" in " ".join(process.cmdline())
            listening |= {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"}
print(json.dumps([executors, sorted(listening)]))
"""


@pytest.mark.slow
def test_separate_executors_reach_the_local_model(tmp_path):
    own = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    # The executors can't import the tests' modules, so the custom components must travel as code.
    script = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r})\n{SCRIPT}"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | own, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    executors, listening = json.loads(done.stdout.splitlines()[-1])
    assert executors == 2 and set(listening) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
