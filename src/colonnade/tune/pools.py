"""Where trials run: in this process, or side by side in others. The caller alone touches the study."""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

from colonnade.engine import shipping
from colonnade.engine.worker import die_with
from colonnade.errors import ColonnadeError, ConfigError, WorkerError
from colonnade.tune.trials import Job, Outcome, Trials

Judge = Callable[[int, range, float], bool]  # As a trial's, after its number.

# Before any import of ours, so that the worker finds the modules that its caller found.
BOOT = "import json,sys; sys.path[:]=json.loads(sys.argv[1]); import colonnade.tune.pools as p; p.work()"


class Here:
    def __init__(self, trials: Trials) -> None:
        self.trials, self.size = trials, 1
        self.jobs: list[Job] = []

    @property
    def running(self) -> int:
        return len(self.jobs)

    def start(self, job: Job) -> None:
        self.jobs.append(job)

    def next_outcome(self, judge: Judge) -> tuple[Job, Outcome]:
        job = self.jobs.pop()
        return job, self.trials.run(job, partial(judge, job.number))

    def close(self) -> None: ...


@dataclass
class _Worker:
    process: "subprocess.Popen[bytes]"
    pipe: Any
    ready: bool = False
    job: Job | None = None
    since: float = 0.0


class Processes:
    """A worker lasts for many trials, and keeps its encoded rows. One that dies fails its trial alone."""

    def __init__(self, trials: Trials, size: int) -> None:
        if sys.platform == "win32":
            raise ConfigError("Trials run side by side on Linux and macOS only. Use one worker.")
        self.size, self.parcel = size, shipping.pack(trials, same_host=True)
        self.workers: list[_Worker] = []

    @property
    def running(self) -> int:
        return sum(worker.job is not None for worker in self.workers)

    def start(self, job: Job) -> None:
        worker = next((each for each in self.workers if each.job is None), None) or self._launch()
        worker.job, worker.since = job, time.monotonic()
        if worker.ready:
            _tell(worker, job)

    def _launch(self) -> _Worker:
        ours, theirs = Pipe()
        with theirs:
            arguments = [json.dumps(list(map(str, sys.path))), str(theirs.fileno()), str(os.getpid())]
            # In a session of its own, Ctrl-C reaches the caller alone, which ends the workers.
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", BOOT, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.workers.append(_Worker(process, ours))
        return self.workers[-1]

    def next_outcome(self, judge: Judge) -> tuple[Job, Outcome]:
        while True:
            busy = {each.pipe: each for each in self.workers if each.job is not None}
            worker = busy[wait(list(busy))[0]]
            job = worker.job
            assert job is not None
            try:
                kind, message = worker.pipe.recv()
            except (EOFError, OSError):
                return job, self._lost(worker, job)
            if kind == "started":
                _tell(worker, self.parcel)
            elif kind == "ready":
                worker.ready = True
                _tell(worker, job)
            elif kind == "score":
                _tell(worker, judge(job.number, *message))
            elif kind == "refused":
                raise WorkerError(message)
            else:
                worker.job = None
                return job, message

    def _lost(self, worker: _Worker, job: Job) -> Outcome:
        self.workers.remove(worker)
        worker.pipe.close()
        status = worker.process.wait()
        how = f"ended with status {status}" if status >= 0 else f"was killed by signal {-status}"
        if not worker.ready:
            raise WorkerError(f"A worker {how} before its first trial. Resume with one worker.")
        hint = " The system does that when memory runs out: try fewer workers." * (status == -9)
        return Outcome(
            "failed", job.values, seconds=time.monotonic() - worker.since, error=f"Its worker {how}.{hint}"
        )

    def close(self) -> None:
        while self.workers:
            worker = self.workers.pop()
            worker.process.kill()
            worker.process.wait()
            worker.pipe.close()


def _tell(worker: _Worker, message: Any) -> None:
    with suppress(OSError):  # Its death shows when it is next listened to.
        worker.pipe.send(message)


def work() -> None:
    pipe: Any = Connection(int(sys.argv[2]))
    os.set_inheritable(pipe.fileno(), False)
    threading.Thread(target=die_with, args=[int(sys.argv[3])], daemon=True).start()

    def ask(kind: str, message: Any = None) -> Any:
        try:
            pipe.send((kind, message))
            return pipe.recv()
        except (EOFError, OSError):
            os._exit(1)

    try:
        trials: Trials = shipping.unpack(ask("started"))
    except ColonnadeError as error:
        ask("refused", str(error))
    job = ask("ready")
    while True:
        job = ask("done", trials.run(job, lambda rungs, score: ask("score", (rungs, score))))
