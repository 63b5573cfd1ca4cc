"""Where trials run: in this process, or side by side in others. The caller alone touches the study."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

from colonnade.errors import ColonnadeError, ConfigError, WorkerError
from colonnade.system import shipping
from colonnade.system.processes import Process, how_it_ended, launch, leave, stop
from colonnade.tune.trials import Job, Outcome, Trials

# Decides whether to prune a trial, given its number, the rungs that it just passed and its best score.
Judge = Callable[[int, range, float], bool]


class Here:
    """A pool that runs one trial at a time, in this process."""

    def __init__(self, trials: Trials) -> None:
        self.trials, self.size = trials, 1
        self.jobs: list[Job] = []

    @property
    def running(self) -> int:
        """The number of trials that were started, and whose outcome has not been taken."""
        return len(self.jobs)

    def start(self, job: Job) -> None:
        """Accept a trial. It runs when `next_outcome` is called."""
        self.jobs.append(job)

    def next_outcome(self, judge: Judge) -> tuple[Job, Outcome]:
        """Run the trial, with `judge` deciding whether to prune it, and return it with its outcome."""
        job = self.jobs.pop()
        return job, self.trials.run(job, partial(judge, job.number))

    def close(self) -> None:
        """Do nothing, since there is no process to end."""


@dataclass
class _Worker:
    process: Process
    pipe: Any
    ready: bool = False
    job: Job | None = None
    since: float = 0.0


class Processes:
    """A pool that runs up to `size` trials at a time, each in a worker process.

    A worker lasts for many trials, and keeps its encoded rows. One that dies fails its trial alone.
    """

    def __init__(self, trials: Trials, size: int) -> None:
        if sys.platform == "win32":
            raise ConfigError("Trials run side by side on Linux and macOS only. Use one worker.")
        self.size, self.packed_trials = size, shipping.pack(trials, same_host=True)
        self.workers: list[_Worker] = []

    @property
    def running(self) -> int:
        """The number of workers that have a trial."""
        return sum(worker.job is not None for worker in self.workers)

    def start(self, job: Job) -> None:
        """Give a trial to an idle worker, or to a new one if none is idle."""
        worker = next((each for each in self.workers if each.job is None), None) or self._launch()
        worker.job, worker.since = job, time.monotonic()
        if worker.ready:
            _tell(worker, job)

    def _launch(self) -> _Worker:
        ours, theirs = Pipe()
        with theirs:
            process = launch(_work, theirs.fileno(), files=[theirs.fileno()])
        self.workers.append(_Worker(process, ours))
        return self.workers[-1]

    def next_outcome(self, judge: Judge) -> tuple[Job, Outcome]:
        """Answer the workers' messages until a trial ends, and return it with its outcome."""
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
                _tell(worker, self.packed_trials)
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
        how = how_it_ended(worker.process.wait())
        if not worker.ready:
            raise WorkerError(f"Before its first trial, a worker {how} Resume with one worker.")
        return Outcome(
            "failed", job.values, seconds=time.monotonic() - worker.since, error=f"Its worker {how}"
        )

    def close(self) -> None:
        """Kill the workers."""
        while self.workers:
            worker = self.workers.pop()
            stop(worker.process)
            worker.pipe.close()


def _tell(worker: _Worker, message: Any) -> None:
    with suppress(OSError):  # Its death shows when it is next listened to.
        worker.pipe.send(message)


def _work(descriptor: str) -> None:
    """Run a worker process: receive the `Trials`, and then run each job that comes through the pipe."""
    pipe: Any = Connection(int(descriptor))
    os.set_inheritable(pipe.fileno(), False)

    def ask(kind: str, message: Any = None) -> Any:
        try:
            pipe.send((kind, message))
            return pipe.recv()
        except (EOFError, OSError):
            leave(1)

    try:
        trials: Trials = shipping.unpack(ask("started"))
    except ColonnadeError as error:
        ask("refused", str(error))
    job = ask("ready")
    while True:
        job = ask("done", trials.run(job, lambda rungs, score: ask("score", (rungs, score))))
