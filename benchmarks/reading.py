"""Measure the CSV reader against Arrow's own, and a wide table against a narrow one.

Usage: python benchmarks/reading.py [--rows 1000000] [--repeats 5]

The tables are generated in a temporary folder. Each time is the best of the repeats, which take turns,
and includes opening the file and detecting its dialect.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from colonnade.data.open import open_source


def write_table(path: Path, rows: int, numbers: int, categories: int) -> Path:
    """An id, number columns, category columns and a binary target."""
    draw = np.random.default_rng(0)
    columns = {"id": np.arange(rows)} | {f"n{i}": draw.normal(size=rows).round(5) for i in range(numbers)}
    for i in range(categories):
        size = (3, 5, 10, 50, 200)[i % 5]
        columns[f"c{i}"] = pa.array([f"v{code}" for code in range(size)]).take(draw.integers(size, size=rows))
    pyarrow.csv.write_csv(pa.table(columns | {"y": draw.integers(2, size=rows)}), path)
    return path


def ours(path: Path) -> int:
    return sum(len(batch) for batch in open_source(path).batches())


def arrow(path: Path) -> int:
    return sum(batch.num_rows for batch in pyarrow.csv.open_csv(path))


def compare(title: str, target: float, repeats: int, jobs: dict[str, Callable[[], int]]) -> None:
    """Print the wall and CPU seconds of two jobs, and the first's as a multiple of the second's."""
    times = np.empty((repeats, len(jobs), 2))
    for repeat in range(repeats):
        for index, job in enumerate(jobs.values()):
            wall, cpu = time.perf_counter(), time.process_time()
            job()
            times[repeat, index] = time.perf_counter() - wall, time.process_time() - cpu
    best = times.min(axis=0)
    print(f"{title:<40}{'wall':>8}{'CPU':>8}")
    for name, (wall, cpu) in zip(jobs, best, strict=True):
        print(f"  {name:<38}{wall:>7.3f}s{cpu:>7.3f}s")
    wall, cpu = best[0] / best[1]
    print(f"  {f'ratio (target: at most {target})':<38}{wall:>8.2f}{cpu:>8.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    rows, repeats = arguments.rows, arguments.repeats
    with tempfile.TemporaryDirectory() as folder:
        clean = write_table(Path(folder, "clean.csv"), rows, 10, 5)
        jobs = {"colonnade": partial(ours, clean), "pyarrow.csv.open_csv": partial(arrow, clean)}
        compare(f"{rows:,} rows of 17 columns", 1.3, repeats, jobs)
        short = max(rows // 100, 1)
        wide = write_table(Path(folder, "wide.csv"), short, 1400, 598)
        narrow = write_table(Path(folder, "narrow.csv"), 100 * short, 13, 5)
        jobs = {"2,000 columns": partial(ours, wide), "20 columns": partial(ours, narrow)}
        compare(f"{2000 * short:,} cells", 2.0, repeats, jobs)


if __name__ == "__main__":
    main()
