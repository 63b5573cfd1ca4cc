"""Measure the presets beside CatBoost and AutoGluon on real tables, for docs/benchmarks.md.

Usage: python benchmarks/tables.py TABLE... --work FOLDER [--sides fast balanced best catboost autogluon]

A TABLE is a folder with train.csv, test.csv, a config.yaml of names and types, and a task.json with its
`target`, `task` and `metric` (roc_auc with a `positive` label, log_loss or rmse). Each peer gets its own
environment under FOLDER. Results are kept there, so a later call runs only what is missing.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from common import command, measured
from sklearn.metrics import roc_auc_score

PEERS = {
    "catboost": ["catboost", "pandas", "pyarrow", "pyyaml"],
    "autogluon": [
        "autogluon.tabular[lightgbm,catboost,xgboost]==1.6.3",
        "torch==2.13.0",
        "pyarrow",
        "pyyaml",
    ],
}
SIDES = ("fast", "balanced", "best", *PEERS)


def environment(work: Path, peer: str) -> Path:
    """Return the peer's own Python, after installing it if need be."""
    python = work / peer / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", work / peer], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS[peer]], check=True)
    return python


def error(table: Path, answers: pd.DataFrame) -> float:
    """Return 1 - AUC, the log loss or the RMSE on the test rows."""
    task = json.loads((table / "task.json").read_text(encoding="utf-8"))
    target = task["target"]
    truth = pd.read_csv(table / "test.csv", dtype=str, keep_default_na=False)[target]
    if task["metric"] == "rmse":
        return float(np.square(answers[f"{target}_predictions"] - truth.astype(float)).mean() ** 0.5)
    if task["metric"] == "roc_auc":
        return 1 - roc_auc_score(
            truth == task["positive"], answers[f"{target}_probabilities_{task['positive']}"]
        )
    columns = answers.columns.get_indexer(f"{target}_probabilities_" + truth)
    given = np.where(columns < 0, 0, answers.to_numpy()[np.arange(len(truth)), columns]).astype(float)
    return float(-np.log(given.clip(1e-15)).mean())


def result(work: Path, side: str, table: Path) -> dict[str, float]:
    """Return one side's error on a table, and the CPU seconds of its training on one thread."""
    folder = work / "results" / side / table.name
    if not (kept := folder / "result.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        answers = folder / "answers.parquet"
        if side in PEERS:
            job = [environment(work, side), Path(__file__).with_name("peers") / "table_peers.py"]
            seconds = float(measured([*job, side, table, answers])[1].split()[-1])
        else:
            given = ["--config", table / "config.yaml", "--dataset", table / "train.csv", "--preset", side]
            seconds = command(
                "train", *given, "--output_directory", folder, "--overwrite", "--no_report", "--threads", 1
            ).cpu
            command("predict", "--model_path", folder, "--dataset", table / "test.csv", "--output", answers)
        kept.write_text(json.dumps({"error": error(table, pd.read_parquet(answers)), "seconds": seconds}))
    return json.loads(kept.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    arguments = parser.parse_args()
    sides = list(dict.fromkeys([*arguments.sides, "catboost"]))
    found = {
        table.name: {side: result(arguments.work, side, table) for side in sides}
        for table in arguments.tables
    }
    errors, seconds = (
        pd.DataFrame(found).T.map(lambda own, key=key: own[key]) for key in ("error", "seconds")
    )
    ratios = errors.div(errors["catboost"], axis=0)
    rows = {
        name: [f"{ratios.at[name, side]:.3f} ({seconds.at[name, side]:.0f})" for side in sides]
        for name in found
    }
    rows["geometric mean"] = [f"{each:.3f}" for each in np.exp(np.log(ratios).mean())]
    rows["ahead of CatBoost on"] = list(map(str, (ratios < 1).sum()))
    rows["worst"] = [f"{each:.2f}" for each in ratios.max()]
    rows["CPU time, as a share"] = [f"{each:.2f}" for each in seconds.sum() / seconds["catboost"].sum()]
    print(f"| table | {' | '.join(sides)} |\n{'| --- ' * (len(sides) + 1)}|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
