"""One Spark for all these tests, which classic and Connect sessions share. Everything listens on loopback."""

import os
import socket
import sys

import pytest

from colonnade.spark.versions import RELEASE

# pyspark ships Connect's server from 4.0 on, and Colonnade refuses older clients.
MODES = ["classic", "connect"] if RELEASE >= (4, 0) else ["classic"]

LOOPBACK = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.connect.grpc.binding.address": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.session.timeZone": "UTC",
}


def pytest_collection_modifyitems(items):
    for item in items:
        if {"spark", "classic"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def classic(tmp_path_factory):
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = LOOPBACK | {
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin" if "connect" in MODES else "",
        "spark.connect.grpc.binding.port": str(port),
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()


@pytest.fixture(scope="session")
def _connected(classic):
    from pyspark.sql.connect.session import SparkSession

    session = SparkSession(f"sc://127.0.0.1:{classic.conf.get('spark.connect.grpc.binding.port')}")
    yield session
    session.client.close()


@pytest.fixture(params=MODES)
def spark(request, classic, monkeypatch):
    """Each kind of session in turn, as the active one."""
    if request.param == "classic":
        return classic
    session = request.getfixturevalue("_connected")
    monkeypatch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")  # As `SparkSession.builder.remote` does.
    monkeypatch.setattr(type(session), "_default_session", session)
    monkeypatch.setattr(session._active_session, "session", session, raising=False)
    return session
