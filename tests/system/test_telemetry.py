"""No library calls its maker. Each program runs in a network namespace that has nothing but loopback."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from colonnade.telemetry import SWITCHES

pytestmark = pytest.mark.slow

NO_NETWORK = ["unshare", "--map-root-user", "--net"]
# Python's audit hook sees Python's sockets. ONNX Runtime has its own, but leaves an identifier in HOME.
WATCHED = """
import atexit, sys

calls = []
EVENTS = ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto")
sys.addaudithook(lambda event, arguments: event in EVENTS and calls.append(arguments))
atexit.register(lambda: print("calls:", calls))
"""
EVERYTHING = """
import colonnade
from colonnade.export import OnnxModel, export
from colonnade.tracking import MLflow, TensorBoard
from learners.llm import small
from helpers import LINEAR, config, customers

rows, callbacks = customers(60), [MLflow("sqlite:///mlflow.db"), TensorBoard()]
given = config(combiner=LINEAR)
colonnade.tune.hyperopt(given, rows, output_directory="run", num_samples=1, callbacks=callbacks)
export(colonnade.Model.load("run"), "model.onnx", rows)
OnnxModel("model.onnx").predict(rows)
small.trained(adapter=small.LORA, quantization={"bits": 4}, trainer=small.SGD).predict(small.rows(2))

from mlflow.telemetry import get_telemetry_client

assert get_telemetry_client() is None
"""
IMPORTED_FIRST = """
import huggingface_hub.constants, onnxruntime

told = []
onnxruntime.disable_telemetry_events = lambda: told.append(True)
import colonnade

assert told and huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY
"""


@pytest.fixture
def offline(tmp_path):
    """Runs a program as on a user's machine, with no switch set and no sign of a test."""
    if not shutil.which("unshare") or subprocess.run([*NO_NETWORK, "true"]).returncode:
        pytest.skip("Only a network namespace makes it safe to leave the switches unset.")
    (home := tmp_path / "home").mkdir()
    environment = {name: os.environ[name] for name in ("PATH", "OMP_NUM_THREADS")}
    environment |= {"HOME": str(home), "PYTHONPATH": str(Path(__file__).parents[1])}

    def offline(program):
        command = [*NO_NETWORK, sys.executable, "-c", program]
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return offline


def test_searching_tracking_exporting_and_fine_tuning_call_nobody(offline, tmp_path):
    assert offline(WATCHED + EVERYTHING).splitlines()[-1] == "calls: []"
    left = [str(path).lower() for path in (tmp_path / "home").rglob("*")]
    assert not [path for path in left if "onnx" in path or "telemetry" in path]


def test_libraries_that_were_imported_first_are_told(offline):
    printed = offline(IMPORTED_FIRST + f"import os; print([os.environ[name] for name in {list(SWITCHES)}])")
    assert printed.strip() == str(list(SWITCHES.values()))
