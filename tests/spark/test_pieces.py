"""A model that is larger than `spark.driver.maxResultSize` comes back from training and from a save."""

import numpy as np
import pytest
from pyspark.sql import functions

from colonnade.spark import LogisticRegressionModel, pieces
from colonnade.spark.barrier import run_barrier
from colonnade.spark.logistic.scoring import Coefficients

LIMIT, GUARD = "spark.driver.maxResultSize", "spark.sql.legacy.setCommandRejectsSparkCoreConfs"


@pytest.fixture
def limited(spark, classic):
    """The shared session as if it had started with a limit of 3 MB. The scheduler reads it for each job."""
    scheduler = classic.sparkContext._jsc.sc().conf()
    scheduler.set(LIMIT, "3m")
    spark.conf.set(GUARD, "false")
    spark.conf.set(LIMIT, "3m")
    yield spark
    scheduler.remove(LIMIT)
    spark.conf.unset(LIMIT)
    spark.conf.unset(GUARD)


def test_a_model_above_the_limit_is_made_once_and_comes_back(limited, tmp_path, monkeypatch):
    def weights():
        return np.random.default_rng(0).normal(size=(1, 600_000))

    def job(batches, compute):
        with (tmp_path / "runs").open("a") as file:
            file.write("x")
        return Coefficients(weights(), np.zeros(1))

    fitted = run_barrier(limited.range(4).repartition(1), 1, job)
    assert (fitted.weight == weights()).all() and (tmp_path / "runs").read_text() == "x"
    monkeypatch.setattr(pieces, "JOB_BYTES", pieces.PIECE_BYTES)  # So that it is written in several jobs.
    LogisticRegressionModel._of(fitted).save(tmp_path / "model")
    assert (LogisticRegressionModel.load(str(tmp_path / "model")).coefficients.array == weights()).all()
    with pytest.raises(Exception, match="maxResultSize"):
        limited.read.parquet(str(tmp_path / "model/data")).select(functions.col("content")).collect()
