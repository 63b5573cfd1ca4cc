"""What the benchmarks share: the generated table, timing in turns, and measured commands."""

import os
import re
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

LABELS = (3, 5, 10, 50, 200)
PIECE_CELLS = 4_000_000


def write_table(path: Path, rows: int, numbers: int = 10, categories: int = 5, users: int = 0) -> Path:
    """An id, numbers n0..., categories c0..., perhaps a `user` of many labels, and a binary target y."""
    draw = np.random.default_rng(0)
    sizes = {f"c{at}": LABELS[at % len(LABELS)] for at in range(categories)} | (
        {"user": users} if users else {}
    )
    labels = {name: pa.array([f"v{code}" for code in range(size)]) for name, size in sizes.items()}
    effects = {name: draw.normal(0, 0.5, size) for name, size in sizes.items()}
    piece = PIECE_CELLS // (numbers + categories)
    with path.open("wb") as file:
        for start in range(0, rows, piece):
            count = min(piece, rows - start)
            x = draw.normal(size=(numbers, count)).round(5)
            columns = {"id": np.arange(start, start + count)} | {f"n{at}": own for at, own in enumerate(x)}
            logit = x[0] * x[1] + np.sin(2 * x[2]) + x[3]
            for name, size in sizes.items():
                codes = draw.integers(size, size=count)
                columns[name], logit = labels[name].take(codes), logit + effects[name][codes]
            table = pa.table(columns | {"y": (draw.logistic(size=count) < logit).astype(int)})
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=not start))
    return path


def config(*more_categories: str) -> dict[str, object]:
    """Return the generated table's config, for the default network alone."""
    categories = [*(f"c{at}" for at in range(len(LABELS))), *more_categories]
    inputs = [{"name": f"n{at}", "type": "number"} for at in range(10)]
    inputs += [{"name": name, "type": "category"} for name in categories]
    outputs = [{"name": "y", "type": "binary"}]
    return {"input_features": inputs, "output_features": outputs, "learners": ["network"]}


def compare(title: str, target: str, repeats: int, jobs: Mapping[str, Callable[[], object]]) -> None:
    """Print the wall and CPU seconds of two jobs, and the first's as a multiple of the second's.

    The jobs take turns, and each time is the best of the repeats.
    """
    times = np.empty((repeats, len(jobs), 2))
    for repeat in range(repeats):
        for index, job in enumerate(jobs.values()):
            wall, cpu = time.perf_counter(), time.process_time()
            job()
            times[repeat, index] = time.perf_counter() - wall, time.process_time() - cpu
    best = times.min(axis=0)
    print(f"{title:<48}{'wall':>8}{'CPU':>8}")
    for name, (wall, cpu) in zip(jobs, best, strict=True):
        print(f"  {name:<46}{wall:>7.3f}s{cpu:>7.3f}s")
    wall, cpu = best[0] / best[1]
    print(f"  {f'ratio (target: {target})':<46}{wall:>8.2f}{cpu:>8.2f}", flush=True)


@dataclass
class Cost:
    wall: float
    cpu: float
    megabytes: float  # Peak resident memory.
    unmapped: float  # The same without mapped files, sampled. 0 where there is no /proc.
    started: float  # As `time.time` gives it.

    def __str__(self) -> str:
        return f"{self.wall:.1f} s, {self.cpu:.1f} CPU s, peak {self.megabytes:,.0f} MB"


def _megabytes(process: int, field: str) -> float:
    """Return the sum over a process and its descendants, since the trees grow in a process of their own."""
    folder = Path(f"/proc/{process}")
    try:
        found = re.search(rf"{field}:\s*(\d+)", (folder / "status").read_text())
        children = [int(each) for own in folder.glob("task/*/children") for each in own.read_text().split()]
    except OSError:
        return 0.0
    return (int(found[1]) * 1024 / 1e6 if found else 0.0) + sum(_megabytes(each, field) for each in children)


def measured(
    arguments: Sequence[object],
    environment: Mapping[str, str] | None = None,
    folder: Path | None = None,
    allocated_bytes: int | None = None,
) -> tuple[Cost, str]:
    """A program's cost and its output, perhaps under a cap on the memory that it may allocate."""
    line, samples, done = list(map(str, arguments)), [[0.0, 0.0]], threading.Event()
    cap = allocated_bytes and partial(resource.setrlimit, resource.RLIMIT_DATA, (allocated_bytes,) * 2)

    def watch() -> None:
        while not done.wait(0.05):
            samples.append([_megabytes(child.pid, field) for field in ("VmHWM", "RssAnon")])

    with tempfile.TemporaryFile("w+", errors="replace") as output:
        start = time.time()
        child = subprocess.Popen(
            line, stdout=output, stderr=output, env=environment, cwd=folder, preexec_fn=cap or None
        )
        threading.Thread(target=watch, daemon=True).start()
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.time() - start
        done.set()
        output.seek(0)
        text = output.read()
    if status:
        raise SystemExit(f"{text[-3000:]}\nThis failed: {' '.join(line)}")
    peak, unmapped = np.max(samples, axis=0).tolist()
    if sys.platform == "darwin":  # On Linux, ru_maxrss is never below this process's own peak.
        peak = usage.ru_maxrss / 1e6
    return Cost(wall, usage.ru_utime + usage.ru_stime, peak, unmapped, start), text


def command(*arguments: object, allocated_bytes: int | None = None) -> Cost:
    """The cost of `colonnade` in a process of its own."""
    line = [sys.executable, "-m", "colonnade", *arguments, "--quiet"]
    return measured(line, allocated_bytes=allocated_bytes)[0]
