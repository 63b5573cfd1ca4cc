"""One call on several processes. The caller is rank 0, and starts the others unless torchrun has."""

import logging
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import torch

from colonnade.engine.distributed.joining import (
    check_free,
    followers_silent,
    joined,
    local_store,
    torchrun_group,
)
from colonnade.engine.distributed.ranks import PeerLostError, Ranks
from colonnade.engine.runtime import pick_device
from colonnade.errors import ConfigError, WorkerError, quote
from colonnade.system import shipping, torchrun
from colonnade.system.group import SOLO, Group
from colonnade.system.processes import Process, how_it_ended, launch, leave, stop
from colonnade.system.temporary import remove_abandoned_once, temporary_folder

logger = logging.getLogger("colonnade")

T = TypeVar("T")

MAX_WORKERS = 1024
POLL_SECONDS, GRACE_SECONDS = 0.01, 10.0


def check_workers(workers: object, device: torch.device) -> None:
    """Refuse a number of workers that is invalid, contradicts torchrun, or needs more devices."""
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


def device_for(workers: object, device: str | torch.device) -> str | torch.device:
    """Return the device as it was given, or the CPU if it is "auto" and the workers can't each have a GPU."""
    if device != "auto" or not isinstance(workers, int) or workers < 2 or torchrun.place():
        return device
    if (own := pick_device(device)).type == "cpu" or workers <= torch.cuda.device_count():
        return device
    logger.warning(
        f"The {workers} workers can't each have a GPU, and so run on the CPU. One would use {own}."
    )
    return "cpu"


def together(
    workers: int | None,
    device: torch.device,
    job: Callable[[Group], T],
    follower: Callable[[Group], object] | None = None,
) -> T:
    """Run a job on every rank, and return this rank's result, or raise the error that ended any rank.

    Args:
        workers: The number of processes. None is one, or those that torchrun started.
        device: The device of rank 0.
        job: The function to run, which is given the group.
        follower: What the processes that are started here run in place of `job`, to send them less.
    """
    remove_abandoned_once()
    if workers != 1 and (place := torchrun.place()):
        group = torchrun_group(place, device)
        with followers_silent(group):
            return job(group)
    if workers is None or workers == 1:
        return job(SOLO)
    check_free()
    with _started(workers, shipping.pack((follower or job, device), same_host=True)) as followers:
        try:
            followers.wait_until_ready()
            store = local_store(followers.folder / "store", workers)
            with joined(
                Ranks(0, workers, 0, workers, started_here=True, lost=followers.lost), store, device
            ) as group:
                result = job(group)
                group.gather(None)  # So a worker that fails at the very end is noticed too.
            followers.wait_for_end()
            return result
        except PeerLostError as lost:
            cause = followers.failure() or lost
        except RuntimeError:  # Perhaps from a user's own collective.
            if (found := followers.failure(seconds=0.5)) is None:
                raise
            cause = found
        raise cause


class _Followers:
    """The processes of ranks 1 and up. They report through files in a private folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.processes: dict[int, Process] = {}

    def lost(self) -> bool:
        return any(process.poll() for process in self.processes.values())

    def wait_until_ready(self) -> None:
        """Wait until each has loaded the job. One that can't would leave the others waiting for it."""
        while not all((self.folder / f"{rank}.ready").exists() for rank in self.processes):
            if any(process.poll() is not None for process in self.processes.values()):
                raise PeerLostError("A worker ended before it began.")
            time.sleep(POLL_SECONDS)

    def wait_for_end(self) -> None:
        deadline = time.monotonic() + GRACE_SECONDS
        while time.monotonic() < deadline and any(each.poll() is None for each in self.processes.values()):
            time.sleep(POLL_SECONDS)

    def failure(self, seconds: float = GRACE_SECONDS) -> BaseException | None:
        """Return the error that ended the run, if one shows in time.

        Workers that only lost a peer don't count.
        """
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
                    advice = "Training that has an output folder can be resumed."
                    return WorkerError(f"Worker {rank} {how_it_ended(status)} {advice}")
            time.sleep(POLL_SECONDS)
        return None


@contextmanager
def _started(workers: int, job: bytes) -> Iterator[_Followers]:
    with temporary_folder() as folder:
        followers = _Followers(folder)
        (followers.folder / "job").write_bytes(job)
        del job
        try:
            for rank in range(1, workers):
                followers.processes[rank] = launch(_follow, folder, rank, workers)
            yield followers
        finally:
            for process in followers.processes.values():
                stop(process)


def _follow(place: str, *numbers: str) -> None:
    """Run a rank above 0: load the job, join the group, do the job, and report any error in a file."""
    folder, (rank, size), status = Path(place), map(int, numbers), 0
    with ExitStack() as membership:
        try:
            job, device = shipping.unpack((folder / "job").read_bytes())
            (folder / f"{rank}.ready").touch()
            store, own = local_store(folder / "store", size), Ranks(rank, size, rank, size, started_here=True)
            group = membership.enter_context(joined(own, store, device))
            job(group)
            group.gather(None)
        except BaseException as error:
            status = 1
            with suppress(OSError):  # Before leaving the group, so that the cause is there to be found.
                (folder / f"{rank}.tmp").write_bytes(shipping.portable(error, rank))
                (folder / f"{rank}.tmp").replace(folder / f"{rank}.error")
    leave(status)
