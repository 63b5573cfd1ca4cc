"""Measure prediction against CatBoost's: a million rows, the first row, and warm single rows.

Usage: python benchmarks/prediction.py GENERATOR --peer PYTHON [--rows 1000000] [--repeats 3] [--work FOLDER]

GENERATOR is a script that takes `ROWS OUT.csv SEED`, and writes a table with an `id`, numbers, categories
c0... and a binary `y`, with its config beside it. PYTHON is that of an environment with catboost, pandas and
pyarrow. Both sides train at their defaults on 20,000 rows. The jobs take turns, and each figure is the best
of the repeats.
"""

import argparse
import compileall
import json
import sys
import tempfile
from pathlib import Path

from common import command, measured

import colonnade
from colonnade.config.files import read_config, to_yaml

JOBS = Path(__file__).with_name("peers")
TRAINING_ROWS, TEST_ROWS = 20_000, 100_000
TARGETS = {  # As shares of CatBoost's, for the default blend, its network alone, and the distilled blend.
    "predict, CSV to Parquet (s)": (2, 1, 0.5),
    "its peak memory (MB)": (0.33, 0.33, 0.33),
    "from start to one row written (s)": (1, 1, 1),
    "predict_one, warm (ms)": (1.5, 0.75, 0.5),
}


def prepare(work: Path, generator: str, peer: list[object], rows: int) -> None:
    """Write the tables and train the four models, unless an earlier run has."""
    if (work / "distilled" / "model").exists():
        return
    for seed, (name, count) in enumerate(
        {"train": TRAINING_ROWS, "many": rows, "test": TEST_ROWS, "one": 1}.items(), 1
    ):
        measured([sys.executable, generator, count, work / f"{name}.csv", seed])
    train = work / "train.csv"
    measured([*peer, "train", train, work / "catboost.cbm"])
    (work / "network.yaml").write_text(to_yaml(read_config(work / "train.yaml") | {"learners": ["network"]}))
    for config, name in (("train.yaml", "default"), ("network.yaml", "network")):
        command(
            "train",
            "--config",
            work / config,
            "--dataset",
            train,
            "--output_directory",
            work / name,
            "--overwrite",
        )
    command(
        "distill",
        "--model_path",
        work / "default",
        "--dataset",
        train,
        "--test_set",
        work / "test.csv",
        "--output_directory",
        work / "distilled",
    )


def figures(work: Path, side: str, peer: list[object]) -> list[float]:
    """One measurement of each of the `TARGETS`."""
    tables, output = (work / "many.csv", work / "one.csv"), work / "out.parquet"
    if side == "catboost":
        model = work / "catboost.cbm"
        many, one = (measured([*peer, "predict", model, table, output])[0] for table in tables)
    else:
        model, peer = work / side, [sys.executable, JOBS / "colonnade_jobs.py"]
        many, one = (
            command("predict", "--model_path", model, "--dataset", table, "--output", output)
            for table in tables
        )
    warm = json.loads(measured([*peer, "one", model, work / "test.csv"])[1].splitlines()[-1])["warm"]
    return [many.wall, many.megabytes, one.wall, 1000 * warm]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("generator")
    parser.add_argument("--peer", required=True)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--work", type=Path)
    arguments = parser.parse_args()
    compileall.compile_dir(Path(colonnade.__file__).parent, quiet=1)  # As pip has done for the peer.
    peer, sides = [arguments.peer, JOBS / "catboost_jobs.py"], ("catboost", "default", "network", "distilled")
    with tempfile.TemporaryDirectory() as temporary:
        work = arguments.work or Path(temporary)
        work.mkdir(exist_ok=True)
        prepare(work, arguments.generator, peer, arguments.rows)
        runs = [[figures(work, side, peer) for side in sides] for _ in range(arguments.repeats)]
        auc = json.loads((work / "distilled" / "distillation.json").read_text())["metrics"]["y"]
    print(f"| | CatBoost | default blend | network alone | distilled |\n{'| --- ' * 5}|")
    for at, (title, targets) in enumerate(TARGETS.items()):
        theirs, *ours = (min(run[side][at] for run in runs) for side in range(len(sides)))
        cells = [
            f"{own:.3g}: {own / theirs:.2f} (target {target}{', missed' * (own > target * theirs)})"
            for own, target in zip(ours, targets, strict=True)
        ]
        print(f"| {title} | {theirs:.3g} | {' | '.join(cells)} |")
    print(f"AUC on {TEST_ROWS:,} new rows: {auc['before']:.4f}, and {auc['after']:.4f} distilled.")


if __name__ == "__main__":
    main()
