"""Starting and ending the processes of a call: a run's workers, those of a search, and the trees'."""

import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TypeVar

import psutil

from colonnade.errors import ColonnadeError, WorkerError
from colonnade.system.temporary import remove_abandoned, temporary_folder

Process = subprocess.Popen[bytes]
T = TypeVar("T")
R = TypeVar("R")

WATCH_SECONDS = 0.5
# The path is set before any import of ours, so that the child finds the modules that its parent found.
_BOOT = f"import json,sys; sys.path[:]=json.loads(sys.argv[1]); import {__name__} as own; own._run()"
_WINDOWS_CRASHES = 0xC0000000  # Statuses from here on are Windows's own, and are known by their hex digits.


def launch(main: Callable[..., None], *arguments: object, files: Sequence[int] = ()) -> Process:
    """Call a module's function in a new process, which ends soon after this one does.

    Args:
        main: The function, which must be at the top level of its module.
        arguments: What it is called with, each converted to text.
        files: The descriptors that stay open in the new process. Windows can pass none.
    """
    line = [json.dumps(list(map(str, sys.path))), os.getpid(), main.__module__, main.__name__, *arguments]
    # The child gets a session of its own, or on Windows a process group. So Ctrl-C reaches the parent alone,
    # which decides what becomes of its children.
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _BOOT, *map(str, line)],
        stdin=subprocess.DEVNULL,
        pass_fds=files,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def call_apart(function: Callable[[T], R], argument: T, title: str) -> R:
    """Return what a module's function gives in a process of its own, or raise its `ColonnadeError`.

    `title` names the work in the error for any other failure.
    """
    with temporary_folder() as folder:
        with Path(folder, "call").open("wb") as file:
            pickle.dump((function, argument), file, pickle.HIGHEST_PROTOCOL)
        process = launch(_answer, folder)
        try:
            status = process.wait()
        finally:
            stop(process)
        if status:
            raise WorkerError(f"{title} failed: its process {how_it_ended(status)}")
        result, mistake = pickle.loads(Path(folder, "result").read_bytes())
    if mistake is not None:
        raise mistake
    return result


def _answer(folder: str) -> None:
    with Path(folder, "call").open("rb") as file:
        function, argument = pickle.load(file)
    result, mistake = None, None
    try:
        result = function(argument)
    except ColonnadeError as error:
        mistake = error
    Path(folder, "result").write_bytes(pickle.dumps((result, mistake), pickle.HIGHEST_PROTOCOL))
    leave(0)


def stop(process: Process) -> None:
    """Kill a process that `launch` started, with its own children such as a DataLoader's, and wait for it."""
    descendants = []
    if process.poll() is None:  # Once it has been waited for, its id may be another process's.
        with suppress(psutil.Error):
            descendants = psutil.Process(process.pid).children(recursive=True)
    if hasattr(os, "killpg") and process.returncode:  # The children of one that died are found by its group.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    for each in descendants:
        with suppress(psutil.Error):
            each.kill()
    process.wait()


def how_it_ended(status: int) -> str:
    """Return the end of a sentence about a process with this exit status, and advice if there is any."""
    if status >= _WINDOWS_CRASHES:
        return f"crashed with status 0x{status:X}."
    if status >= 0:
        return f"ended with status {status}."
    hint = " The system does that when memory runs out: try fewer workers." * (status == -9)
    return f"was killed by {signal.Signals(-status).name}.{hint}"


def leave(status: int) -> None:
    """End a launched process at once. Tearing torch down in order would keep its parent waiting."""
    if not _caller_lives():
        remove_abandoned()  # The parent's folder holds the job, with any table that was in memory.
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)


@cache
def _caller() -> psutil.Process:
    """Return the process that called `launch`.

    It needn't be this one's parent: in a virtual environment on Windows, python.exe starts the real Python.
    """
    return psutil.Process(int(sys.argv[2]))


def _caller_lives() -> bool:
    try:
        return _caller().is_running() and _caller().status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _watch() -> None:
    while _caller_lives():
        time.sleep(WATCH_SECONDS)
    leave(1)


def _run() -> None:
    module, function, *arguments = sys.argv[3:]
    threading.Thread(target=_watch, daemon=True).start()
    getattr(import_module(module), function)(*arguments)
