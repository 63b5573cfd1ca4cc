"""Whether a barrier job can start. One that Spark itself rejects can take the user's session down with it."""

import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession, functions

from colonnade.errors import ConfigError

ADAPTIVE = "spark.sql.adaptive.enabled"
STARTING_SECONDS = 30.0  # How long a cluster's executors get to register.
_LOCAL = re.compile(r"local(?:\[\s*(\d+)\s*(?:,\s*\d+\s*)?\])?")
_LOCAL_CLUSTER = re.compile(r"local-cluster\[\s*(\d+)\s*,\s*(\d+)\s*,\s*\d+\s*\]")

_lock = threading.Lock()
_users: Counter[int] = Counter()  # By session: a CrossValidator fits on several threads.
_before: dict[int, str] = {}


def _setting(spark: SparkSession, key: str) -> str:
    return spark.conf.get(key, None) or ""


def is_local(spark: SparkSession) -> bool:
    """Return whether all tasks run in the driver's own JVM."""
    return re.fullmatch(r"local(\[.*\])?", _setting(spark, "spark.master")) is not None


def _slots(spark: SparkSession) -> int | None:
    """Return how many tasks can run at once, or None where Spark's public settings don't tell."""
    master, each = _setting(spark, "spark.master"), float(_setting(spark, "spark.task.cpus") or 1)
    if found := _LOCAL.fullmatch(master):
        return int(int(found[1] or 1) / each)
    if found := _LOCAL_CLUSTER.fullmatch(master):
        return int(found[1]) * int(int(found[2]) / each)
    if any(
        _setting(spark, key) for key in ("spark.default.parallelism", "spark.sql.leafNodeDefaultParallelism")
    ):
        executors, cores = (_setting(spark, f"spark.executor.{key}") for key in ("instances", "cores"))
        return int(executors) * int(int(cores) / each) if executors and cores else None
    # A range has one partition for each core of the cluster.
    last = spark.range(100_000).select(functions.max(functions.spark_partition_id())).first()[0]
    return int((last + 1) / each)


def check_slots(spark: SparkSession, workers: int) -> None:
    """Refuse a barrier job that Spark can't run, once a cluster's executors have had time to start."""
    if _setting(spark, "spark.dynamicAllocation.enabled").lower() == "true":
        raise ConfigError(
            "Training runs in barrier tasks, which Spark refuses under dynamic allocation. Start the session "
            "with spark.dynamicAllocation.enabled=false."
        )
    waits = not _setting(spark, "spark.master").startswith("local")
    deadline = time.monotonic() + STARTING_SECONDS * waits
    while workers > 1 and (slots := _slots(spark)) is not None and slots < workers:
        if time.monotonic() >= deadline:
            raise ConfigError(
                f"numTrainWorkers is {workers}, but Spark can run only {slots} task{'s' * (slots != 1)} at "
                f"once, and all workers must run together. Lower it to {slots}, or give Spark more cores."
            )
        time.sleep(1)


@contextmanager
def without_adaptive_execution(spark: SparkSession) -> Iterator[None]:
    """Turn Spark's adaptive execution off within the block.

    With it, a barrier job that Spark rejects stops the whole SparkContext. Without it, that is an error.
    """
    key = id(spark)
    with _lock:
        if not _users[key]:
            _before[key] = spark.conf.get(ADAPTIVE)
            spark.conf.set(ADAPTIVE, "false")
        _users[key] += 1
    try:
        yield
    finally:
        with _lock:
            _users[key] -= 1
            if not _users[key]:
                spark.conf.set(ADAPTIVE, _before.pop(key))
