"""Workers from the command, from a script with no guard, and under torchrun."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_same, config, customers, same_weights, trained

import colonnade
from colonnade.engine.distributed.joining import listener, network_store

pytestmark = pytest.mark.slow

STEPS = {"optimizer": "sgd", "learning_rate": 0.05, "batch_size": 21}
TRAIN = ["-m", "colonnade", "train", "--config", "config.json", "--dataset", "rows.parquet"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture
def folder(tmp_path):
    pq.write_table(pa.table(customers(211)), tmp_path / "rows.parquet", row_group_size=50)
    (tmp_path / "config.json").write_text(json.dumps(config(**STEPS)))
    return tmp_path


def two_nodes(folders, *arguments):
    """Each node's output, errors and status. torchrun's own stores would listen on every interface."""
    listening = listener("127.0.0.1")
    port = listening.getsockname()[1]
    store = network_store("127.0.0.1", port, 1, listening)
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-conf=is_host=false"]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--local-addr=127.0.0.1",
        *meeting,
    ]
    environment = os.environ | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    nodes = [subprocess.Popen([*command, *arguments], cwd=each, env=environment, **PIPES) for each in folders]
    results = [(*node.communicate(), node.returncode) for node in nodes]
    del store
    return results


def test_the_commands_under_torchrun_on_two_nodes(folder):
    results = two_nodes([folder, folder], *TRAIN)
    assert [status for *_, status in results] == [0, 0], results
    assert sorted("Model:" in output for output, _, _ in results) == [False, True]
    model = colonnade.Model.load(folder / "results")
    assert same_weights(model, trained(folder / "rows.parquet", **STEPS), atol=1e-4)
    two_nodes(
        [folder, folder],
        "-m",
        "colonnade",
        "predict",
        "--model_path=results",
        "--dataset=rows.parquet",
        "--output=out.parquet",
    )
    assert_same(pq.read_table(folder / "out.parquet"), model.predict(folder / "rows.parquet"))


SCRIPT = """
import os, psutil, colonnade, pyarrow.parquet as pq
model = colonnade.Model("config.json", progress=False)
model.train("rows.parquet")
print("rows", len(model.predict("rows.parquet")), flush=True)
processes = psutil.Process(), psutil.Process().parent()
print({each.laddr.ip for own in processes for each in own.net_connections() if each.status == "LISTEN"})
try:
    model.evaluate(pq.read_table("rows.parquet")[int(os.environ["RANK"]) :][:50])
except colonnade.DataError as error:
    print(error)
"""


def test_under_torchrun_every_rank_gets_the_result_and_must_give_the_same_table(folder):
    (folder / "script.py").write_text(SCRIPT)
    for output, errors, status in two_nodes([folder, folder], "script.py"):
        assert status == 0 and "rows 211" in output and "not the same table on every rank" in output, errors
        assert "{'127.0.0.1'}" in output


NOTEBOOK = """
from __future__ import annotations
from typing import Literal
import torch, colonnade

@colonnade.register_encoder("twice", "number")
class Twice(torch.nn.Module):
    def __init__(self, factor: Literal[2, 3] = 2):
        super().__init__()
        self.factor = factor
    def forward(self, x):
        return x * self.factor

features = {"input_features": [{"name": "age", "type": "number", "encoder": "twice"}]}
features["output_features"] = [{"name": "spend", "type": "number"}]
print(colonnade.Model(features | {"trainer": {"epochs": 1}}, workers=2).train("rows.parquet")["stopped"])
"""


def test_code_with_no_file_and_no_main_guard_runs_once(folder):
    done = subprocess.run([sys.executable, "-"], input=NOTEBOOK, cwd=folder, **PIPES)
    assert done.stdout == "completed\n", done.stderr


@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_workers_listen_on_loopback_and_end_with_their_command(folder, name):
    number = signal.Signals[name]  # Windows collects this file too, and has no SIGKILL.
    (folder / "config.json").write_text(
        json.dumps(config(epochs=10**6, early_stop=-1, steps_per_checkpoint=1))
    )
    command = subprocess.Popen(
        [sys.executable, *TRAIN, "--workers", "2"],
        cwd=folder,
        **PIPES,
    )
    while not (folder / "results/checkpoints/latest.safetensors").exists():
        assert command.poll() is None, command.communicate()
        time.sleep(0.05)
    [worker] = psutil.Process(command.pid).children()
    addresses = {each.laddr.ip for own in (worker, worker.parent()) for each in own.net_connections()}
    command.send_signal(number)
    command.communicate(timeout=60)  # The worker holds the same pipes, so this waits for it too.
    assert addresses == {"127.0.0.1"}
    assert (command.returncode, (folder / "results/model").exists()) == (
        (130, True) if number == signal.SIGINT else (-9, False)
    )
