"""The command as a process of its own."""

import json
import os
import signal
import subprocess
import sys

import pytest

import colonnade

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="POSIX signals and pipes")]

WEIGHTS = "weights.safetensors"

# Signals itself just before its nth file operation on a name, so that no test depends on timing.
SIGNALLER = """
import os, signal, sys

left = {nth}

def hook(event, arguments):
    global left
    if event == "{event}" and any(os.path.basename(str(each)) == "{name}" for each in arguments):
        left -= 1
        if left == 0:
            os.kill(os.getpid(), {number})

sys.addaudithook(hook)
"""


def start(*arguments, python=(), **settings):
    command = [sys.executable, *python, "-m", "colonnade", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | settings
    return subprocess.run(command, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"}, **pipes)


def signalled(folder, arguments, number, event, name, nth=1):
    plugin = folder / "signaller.py"
    plugin.write_text(SIGNALLER.format(number=int(number), event=event, name=name, nth=nth))
    return start("train", *arguments, "--plugin", plugin, python=["-B"], cwd=folder)


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        ("--help", {"torch", "pyarrow", "numpy", "pydantic"}),
        ("train --help", {"torch", "pyarrow", "numpy"}),
        ("inspect --dataset DATA", {"torch"}),
        ("init_config --dataset DATA --target churn", {"torch"}),
    ],
)
def test_quick_commands_skip_the_slow_imports(data, arguments, absent):
    done = start(
        *(data if each == "DATA" else each for each in arguments.split()), python=["-X", "importtime"]
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "typer" in imported and not imported & absent


def test_a_closed_pipe_is_quiet(data):
    reading, writing = os.pipe()
    os.close(reading)
    done = start("inspect", "--dataset", data, stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_standard_output_is_one_message(data):
    with open("/dev/full", "w") as full:
        done = start("inspect", "--dataset", data, stdout=full)
    assert (done.returncode, done.stderr) == (2, "Error: No space left on device.\n")


def test_ctrl_c_leaves_a_usable_model_and_a_run_to_resume(run, tmp_path, training, data, model):
    done = signalled(tmp_path, training, signal.SIGINT, "os.rename", "latest.safetensors", nth=2)
    results = tmp_path / "results"
    assert done.returncode == 130 and "best model so far is saved" in done.stdout, done.stderr
    assert json.loads((results / "training_statistics.json").read_text())["stopped"] == "interrupted"
    assert colonnade.Model.load(results).predict(data).num_rows == 200
    run("train", *training, "--resume")
    assert (results / "model" / WEIGHTS).read_bytes() == (model / WEIGHTS).read_bytes()


@pytest.mark.parametrize(
    "moment",
    [
        ("import", "torch._utils"),  # importlib raises no audit event for torch itself.
        ("os.rename", "latest.safetensors", 1),
        ("os.rename", "latest.safetensors", 3),
        ("os.rename", "model"),
        ("os.rmdir", "checkpoints"),
    ],
    ids=["before torch", "first checkpoint", "in the middle", "saving the model", "tidying up"],
)
def test_after_a_kill_resume_ends_with_the_weights_of_an_unbroken_run(run, tmp_path, training, model, moment):
    assert signalled(tmp_path, training, signal.SIGKILL, *moment).returncode == -signal.SIGKILL
    run("train", *training, "--resume")
    results = tmp_path / "results"
    assert (results / "model" / WEIGHTS).read_bytes() == (model / WEIGHTS).read_bytes()
    assert {path.name for path in results.iterdir()} == {path.name for path in model.parent.iterdir()}
