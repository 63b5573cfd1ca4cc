"""The life of a process that `workers.py` starts."""

import os
import pickle
import sys
import threading
import time
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path

import cloudpickle

from colonnade.data.temporary import remove_abandoned
from colonnade.engine import shipping
from colonnade.engine.group import Group
from colonnade.engine.joining import joined, local_store
from colonnade.errors import ColonnadeError, WorkerError

WATCH_SECONDS = 0.5


def die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(WATCH_SECONDS)
    remove_abandoned()  # The parent's folder holds the job, with any table that was in memory.
    os._exit(1)


def portable(error: BaseException, rank: int) -> bytes:
    """The error, for another process to raise."""
    trace = "".join(traceback.format_exception(error))
    if not isinstance(error, ColonnadeError):
        error.add_note(f"Raised in worker {rank}:\n{trace}")
    with suppress(Exception):
        if isinstance(error, Exception) and pickle.loads(data := cloudpickle.dumps(error)):
            return data
    return pickle.dumps(WorkerError(f"Worker {rank} failed:\n{trace}"))


def main() -> None:
    folder, (rank, size, parent) = Path(sys.argv[2]), map(int, sys.argv[3:])
    threading.Thread(target=die_with, args=[parent], daemon=True).start()
    status = 0
    with ExitStack() as membership:
        try:
            job, device = shipping.unpack((folder / "job").read_bytes())
            (folder / f"{rank}.ready").touch()
            store = local_store(folder / "store", size)
            group = membership.enter_context(joined(Group(rank, size, rank, size), store, device))
            job(group)
            group.gather(None)
        except BaseException as error:
            status = 1
            with suppress(OSError):  # Before leaving the group, so that the cause is there to be found.
                (folder / f"{rank}.tmp").write_bytes(portable(error, rank))
                (folder / f"{rank}.tmp").replace(folder / f"{rank}.error")
    if os.getppid() != parent:
        die_with(parent)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # Tearing torch down would keep the caller waiting.
