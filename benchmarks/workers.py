"""Measure whole commands on several workers against one.

Usage: python benchmarks/workers.py [--workers 2] [--rows 1000000]

Training takes a fifth of the rows.
"""

import argparse
import json
import tempfile
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
from common import command, config, write_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table = pyarrow.csv.read_csv(write_table(folder / "all.csv", arguments.rows))
        pyarrow.parquet.write_table(table.slice(0, len(table) // 5), folder / "some.parquet", 20_000)
        del table
        (folder / "config.json").write_text(json.dumps(config()))
        run, output = folder / "run", folder / "out.parquet"
        jobs = {
            "train": [
                "--config",
                folder / "config.json",
                "--dataset",
                folder / "some.parquet",
                "--overwrite",
                "--output_directory",
                run,
            ],
            "predict": ["--model_path", run, "--dataset", folder / "all.csv", "--output", output],
        }
        for job, flags in jobs.items():
            one, many = (command(job, *flags, "--workers", count) for count in (1, arguments.workers))
            print(f"{job} on 1 worker: {one}; on {arguments.workers}: {many}")
            print(f"  time ratio {many.wall / one.wall:.2f}", flush=True)


if __name__ == "__main__":
    main()
