"""Measure the CSV reader against Arrow's own, and a wide table against a narrow one.

Usage: python benchmarks/reading.py [--rows 1000000] [--repeats 5]

The tables are generated in a temporary folder. Each time is the best of the repeats, which take turns,
and includes opening the file and detecting its dialect.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import pyarrow.csv
from common import compare, write_table

from colonnade.tables.open import open_source


def ours(path: Path) -> int:
    return sum(len(batch) for batch in open_source(path).batches())


def arrow(path: Path) -> int:
    return sum(batch.num_rows for batch in pyarrow.csv.open_csv(path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    rows, repeats = arguments.rows, arguments.repeats
    with tempfile.TemporaryDirectory() as folder:
        clean = write_table(Path(folder, "clean.csv"), rows, 10, 5)
        jobs = {"colonnade": partial(ours, clean), "pyarrow.csv.open_csv": partial(arrow, clean)}
        compare(f"{rows:,} rows of 17 columns", "at most 1.3", repeats, jobs)
        short = max(rows // 100, 1)
        wide = write_table(Path(folder, "wide.csv"), short, 1400, 598)
        narrow = write_table(Path(folder, "narrow.csv"), 100 * short, 13, 5)
        jobs = {"2,000 columns": partial(ours, wide), "20 columns": partial(ours, narrow)}
        compare(f"{2000 * short:,} cells", "at most 2", repeats, jobs)


if __name__ == "__main__":
    main()
