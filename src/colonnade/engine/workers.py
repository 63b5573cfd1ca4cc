"""One call on several processes. The caller is rank 0, and starts the others unless torchrun has."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

import torch

from colonnade.data.temporary import remove_abandoned, temporary_folder
from colonnade.engine import shipping, torchrun
from colonnade.engine.group import SOLO, Group, PeerLostError
from colonnade.engine.joining import check_free, followers_silent, joined, local_store, torchrun_group
from colonnade.errors import ConfigError, WorkerError, quote

T = TypeVar("T")

MAX_WORKERS = 1024
POLL_SECONDS, GRACE_SECONDS = 0.01, 10.0
# Before any import of ours, so that the worker finds the modules that its caller found.
BOOT = "import json,sys; sys.path[:]=json.loads(sys.argv[1]); import colonnade.engine.worker as w; w.main()"
# A program may predict thousands of times, and TMPDIR may be slow to list.
_remove_abandoned_once = cache(remove_abandoned)


def check_workers(workers: object, device: torch.device) -> None:
    if workers is not None and (type(workers) is not int or not 1 <= workers <= MAX_WORKERS):
        raise ConfigError(f"workers must be a whole number from 1 to {MAX_WORKERS:,}, not {quote(workers)}.")
    place = torchrun.place()
    if workers == 1 or not (workers or place):
        return
    if place and workers not in (None, place.size):
        raise ConfigError(f"workers is {workers}, but torchrun started {place.size}. Leave `workers` out.")
    here = 1 if place or workers is None else workers
    if device.type == "mps":
        raise ConfigError("workers: several can't share an MPS device. Use one worker, or the device cpu.")
    if device.type == "cuda" and (device.index or 0) + here > torch.cuda.device_count():
        raise ConfigError(
            f"workers: each of the {here} needs a GPU of its own, from {device} on, and this host has "
            f"{torch.cuda.device_count()}. Use fewer workers, or the device cpu."
        )


def together(
    workers: int | None,
    device: torch.device,
    job: Callable[[Group], T],
    follower: Callable[[Group], object] | None = None,
) -> T:
    """Run the job on every rank, and give this one's result. Workers that we start run any `follower`."""
    _remove_abandoned_once()
    if workers != 1 and (place := torchrun.place()):
        group = torchrun_group(place, device)
        with followers_silent(group):
            return job(group)
    if workers is None or workers == 1:
        return job(SOLO)
    check_free()
    with _started(workers, shipping.pack((follower or job, device), same_host=True)) as crew:
        try:
            crew.wait_until_ready()
            store = local_store(crew.folder / "store", workers)
            with joined(Group(0, workers, 0, workers, lost=crew.lost), store, device) as group:
                result = job(group)
                group.gather(None)  # So a worker that fails at the very end is noticed too.
            crew.wait_for_end()
            return result
        except PeerLostError as lost:
            cause = crew.failure() or lost
        except RuntimeError:  # Perhaps from a user's own collective.
            if (found := crew.failure(seconds=0.5)) is None:
                raise
            cause = found
        raise cause


class _Crew:
    """The processes of ranks 1 and up. They report through files in a private folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.processes: dict[int, subprocess.Popen[bytes]] = {}

    def lost(self) -> bool:
        return any(process.poll() for process in self.processes.values())

    def wait_until_ready(self) -> None:
        """Each has loaded the job. One that can't would leave the others waiting for it."""
        while not all((self.folder / f"{rank}.ready").exists() for rank in self.processes):
            if any(process.poll() is not None for process in self.processes.values()):
                raise PeerLostError("A worker ended before it began.")
            time.sleep(POLL_SECONDS)

    def wait_for_end(self) -> None:
        deadline = time.monotonic() + GRACE_SECONDS
        while time.monotonic() < deadline and any(each.poll() is None for each in self.processes.values()):
            time.sleep(POLL_SECONDS)

    def failure(self, seconds: float = GRACE_SECONDS) -> BaseException | None:
        """Why the run ended. Workers that only lost a peer don't count."""
        deadline = time.monotonic() + seconds
        unknown = dict(self.processes)
        while unknown and time.monotonic() < deadline:
            for rank, process in list(unknown.items()):
                status, report = process.poll(), self.folder / f"{rank}.error"
                if report.exists():
                    if not isinstance(error := pickle.loads(report.read_bytes()), PeerLostError):
                        return error
                    del unknown[rank]
                elif status is not None:
                    return _death(rank, status)
            time.sleep(POLL_SECONDS)
        return None


def _death(rank: int, status: int) -> WorkerError:
    how = f"ended with status {status}" if status >= 0 else f"was killed by {signal.Signals(-status).name}"
    hint = " The system does that when memory runs out: try fewer workers." if status == -9 else ""
    return WorkerError(f"Worker {rank} {how}.{hint} Training that has an output folder can be resumed.")


@contextmanager
def _started(workers: int, job: bytes) -> Iterator[_Crew]:
    with temporary_folder() as folder:
        crew = _Crew(folder)
        (crew.folder / "job").write_bytes(job)
        del job
        try:
            for rank in range(1, workers):
                arguments = [json.dumps(list(map(str, sys.path))), folder, rank, workers, os.getpid()]
                # In a session of its own, Ctrl-C reaches rank 0 alone, which tells the others.
                crew.processes[rank] = subprocess.Popen(
                    [sys.executable, "-P", "-c", BOOT, *map(str, arguments)],
                    stdin=subprocess.DEVNULL,
                    start_new_session=True,
                )
            yield crew
        finally:
            for process in crew.processes.values():
                if hasattr(os, "killpg") and process.returncode != 0:  # With its DataLoaders' processes.
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(process.pid, signal.SIGKILL)
                process.kill()
                process.wait()
