"""Measure the peak memory of whole commands, at one size and at ten times the rows.

Usage: python benchmarks/memory.py [predict] [evaluate] [activations] [training] [--rows 1000000]

It needs about 3 GB of temporary disk space, and Linux for the cap on allocated memory.
"""

import argparse
import json
import tempfile
from pathlib import Path

from common import command, config, write_table

CAP = 2 * 10**9


def growth(title: str, tables: dict[int, Path], *arguments: object) -> None:
    costs = {rows: command(*arguments, "--dataset", path) for rows, path in tables.items()}
    for rows, cost in costs.items():
        print(f"{title}, {rows:,} rows: {cost}")
    few, many = costs.values()
    print(f"  memory ratio {many.megabytes / few.megabytes:.2f} (target: at most 1.2)", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["predict", "evaluate", "activations", "training"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    rows, parts = arguments.rows, arguments.parts
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def table(size: int) -> dict[int, Path]:
            path = folder / f"{size}.csv"
            return {size: path if path.exists() else write_table(path, size, users=rows)}

        def train(settings: object, size: int, **limits: int) -> object:
            (folder / "config.json").write_text(json.dumps(settings))
            where = ["--dataset", table(size)[size], "--output_directory", folder / "run", "--overwrite"]
            return command("train", "--config", folder / "config.json", *where, **limits)

        train(config() | {"trainer": {"train_steps": 50}}, rows // 10)
        model, output = ["--model_path", folder / "run"], ["--output", folder / "out.parquet"]
        if "predict" in parts:
            growth("predict", table(rows) | table(10 * rows), "predict", *model, *output)
        if "evaluate" in parts:
            growth("evaluate", table(rows) | table(10 * rows), "evaluate", *model)
        if "activations" in parts:
            layers = ["collect_activations", *model, *output, "--layers", "last_hidden"]
            growth("collect_activations", table(rows // 10) | table(rows), *layers)
        if "training" in parts:
            cost = train(config("user"), 10 * rows, allocated_bytes=CAP)
            print(f"train, {10 * rows:,} rows with {rows:,} labels in one column, under a 2 GB cap: {cost}")


if __name__ == "__main__":
    main()
