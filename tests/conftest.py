import gc
import os
import signal
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

pytest.register_assert_rewrite("helpers")

# Two threads on a busy machine are many times slower than one. Child processes inherit this.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Containers often turn off Python's cache of compiled files. Each process would then compile it all anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# Spark's JVMs end before their optimizing compiler would pay off.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")


# The guarantees' tests in these files train models of their own, and do so a second time as blends.
ON_BLENDS = (
    "predict/test_rows.py",
    "predict/test_values.py",
    "training/test_training.py",
    "distributed/test_models.py",
)
GUARANTEES = {
    line.split()[-1]
    for line in Path(__file__).with_name("guarantees.txt").read_text().splitlines()
    if "::" in line
}
# These count a network's steps, or try many settings of it.
NETWORK_ONLY = ("accumulation", "any_row_count", "not_finite")


def pytest_generate_tests(metafunc):
    path, _, name = metafunc.definition.nodeid.partition("::")
    trains = path.endswith(ON_BLENDS) and "model" not in metafunc.fixturenames
    if trains and f"{path}::{name}" in GUARANTEES and not any(each in name for each in NETWORK_ONLY):
        metafunc.fixturenames.append("learned_as")
        metafunc.parametrize(
            "learned_as", ["network", pytest.param("blend", marks=pytest.mark.slow)], indirect=True
        )


def pytest_collection_finish():
    """Spare the collector the million objects of the libraries that the tests have imported."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def ctrl_c_as_in_a_terminal():
    """A shell's background job starts with Ctrl-C ignored, and a Spark session sets a handler of its own."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def learned_as(request):
    from helpers import as_blend

    with as_blend() if request.param == "blend" else nullcontext():
        yield


@pytest.fixture(scope="session")
def model():
    """A blend with all input and output types. Tests must leave it as it is."""
    from helpers import as_blend, customers, trained

    with as_blend():
        return trained(customers(400), epochs=8)


@pytest.fixture
def notices(caplog):
    return lambda: [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
