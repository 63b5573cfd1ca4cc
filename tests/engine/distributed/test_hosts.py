"""A run on two hosts loses its link, then a host, and still ends with the model of one process."""

import json
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from engine.distributed.hosts import HOSTS, two_hosts
from helpers import config, customers, same_weights, trained

import colonnade
from colonnade.engine.distributed.keepalive import VARIABLE, silence_limit

STEPS = {"optimizer": "sgd", "learning_rate": 0.05, "batch_size": 21, "steps_per_checkpoint": 2}
LIMIT = 2
PATIENCE = 300  # Only so that a hang fails. Without keepalive, the ranks would wait for a day.

# All ranks pause after the step that is given, until the test has done its harm.
SCRIPT = """
import ctypes, os, socket, struct, sys, time
from pathlib import Path
import psutil, colonnade

rank, pause, resume = int(os.environ["RANK"]), int(sys.argv[1]), Path("steps").exists()

def drop_packets():
    program = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))  # BPF for "accept no bytes".
    for each in psutil.Process().net_connections("tcp"):
        with socket.fromfd(each.fd, each.family, each.type) as own:
            own.setsockopt(socket.SOL_SOCKET, 26, struct.pack("HP", 1, ctypes.addressof(program)))

class Pause(colonnade.Callback):
    def on_train_batch_end(self, trainer, *_):
        if rank == 0:
            with open("steps", "a") as file:
                print(trainer.global_step, file=file)
        if trainer.global_step == pause:
            Path(f"paused{rank}").touch()
            while not Path("go").exists():
                time.sleep(0.05)
            if rank >= 2 and Path("cut").exists():
                drop_packets()
        if trainer.global_step == 11 and rank == 3:
            time.sleep(2 * int(os.environ["COLONNADE_HOST_TIMEOUT"]))  # A busy host is not a lost one.

try:
    colonnade.Model("config.json", progress=False).train(
        "rows.parquet", output_directory="run", resume=resume, report=False, callbacks=[Pause()]
    )
except colonnade.WorkerError as error:
    Path(f"error{rank}.tmp").write_text(str(error))
    os.rename(f"error{rank}.tmp", f"error{rank}")
    sys.exit(2)
"""


def wait(hosts, condition):
    deadline = time.monotonic() + PATIENCE
    while True:
        alive = any(map(hosts.running, HOSTS))
        if condition():
            return
        assert alive and time.monotonic() < deadline, hosts.output()
        time.sleep(0.05)


def harmed_at(hosts, step, harm):
    """Start or resume the run, and do the harm after that step."""
    for pattern in ("paused?", "error?", "go"):
        for path in hosts.folder.glob(pattern):
            path.unlink()
    hosts.start("script.py", str(step))
    wait(hosts, lambda: len(list(hosts.folder.glob("paused?"))) == 4)
    harm()
    (hosts.folder / "go").touch()


def error_on(hosts, host):
    """The first rank's to fail. torchrun ends its neighbour, which may not have time for its own."""
    paths = [hosts.folder / f"error{rank}" for rank in (2 * host, 2 * host + 1)]
    wait(hosts, lambda: any(path.exists() for path in paths))
    return next(path.read_text() for path in paths if path.exists())


@pytest.mark.slow
def test_a_run_on_two_hosts_outlasts_a_dropped_link_and_a_dead_host(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, str(LIMIT))
    pq.write_table(pa.table(customers(211)), tmp_path / "rows.parquet", row_group_size=50)
    (tmp_path / "config.json").write_text(json.dumps(config(**STEPS)))
    (tmp_path / "script.py").write_text(SCRIPT)
    with two_hosts(tmp_path) as hosts:
        harmed_at(hosts, 3, hosts.cut)
        errors = [error_on(hosts, host) for host in HOSTS]
        hosts.kill(*HOSTS)

        harmed_at(hosts, 9, lambda: hosts.kill(1))
        errors.append(error_on(hosts, 0))
        wait(hosts, lambda: not hosts.running(0))
        assert all(each.returncode for each in hosts.processes[0])
        hosts.kill(0)

        hosts.start("script.py", "0")
        wait(hosts, lambda: not any(map(hosts.running, HOSTS)))
        assert not any(each.returncode for own in hosts.processes.values() for each in own), hosts.output()
    assert all("was lost" in each and "can be resumed" in each and "\n" not in each for each in errors), (
        errors
    )
    steps = list(map(int, (tmp_path / "steps").read_text().split()))
    assert steps[:13] == [1, 2, 3, *range(3, 10), 9, 10, 11]  # Each run went on from the last checkpoint.
    alone = trained(tmp_path / "rows.parquet", **STEPS)
    assert same_weights(colonnade.Model.load(tmp_path / "run"), alone, atol=1e-4)


@pytest.mark.parametrize("given", ["0", "1.5", "soon", "-3", "86401"])
def test_a_limit_that_is_no_number_of_seconds_is_refused(monkeypatch, given):
    monkeypatch.setenv(VARIABLE, given)
    with pytest.raises(colonnade.ConfigError, match=f"{VARIABLE} must be a whole number of seconds"):
        silence_limit()
