"""Search the default space on a dataset, kill the search halfway, resume it, and compare it with `train`.

Usage: python benchmarks/search.py DATA_FOLDER NAME... [--trials 20] [--keep FOLDER]

A dataset is a folder with train.csv, test.csv, config.yaml, and a task.json that names its `target` and
`metric`. The test file is read once for each of the two models, at the end.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from common import command

NAMES = {"rmse": "root_mean_squared_error", "micro_f1": "f1"}


def trials_in(folder: Path) -> list[dict]:
    path = folder / "hyperopt_statistics.json"
    return json.loads(path.read_text())["hyperopt_results"] if path.exists() else []


def children_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(data: Path, folder: Path, trials: int) -> None:
    task = json.loads((data / "task.json").read_text(encoding="utf-8"))
    metric, default, best = NAMES.get(task["metric"], task["metric"]), folder / "default", folder / "best"
    given = ["--dataset", data / "train.csv", "--config", data / "config.yaml", "--threads", 1]
    search, start = (
        ["hyperopt", *given, "--num_samples", trials, "--output_directory", best],
        children_seconds(),
    )
    child = subprocess.Popen([sys.executable, "-m", "colonnade", *map(str, search), "--quiet"])
    while len(trials_in(best)) < trials // 2:
        if child.poll() is not None:
            raise SystemExit("The search ended before it could be killed.")
        time.sleep(0.1)
    time.sleep(0.5)  # Into the next trial.
    child.kill()
    child.wait()
    before = len(trials_in(best))
    command(*search, "--resume")
    costs = {
        best: children_seconds() - start,
        default: command("train", *given, "--output_directory", default).cpu,
    }
    results = trials_in(best)
    states = dict(Counter(each["state"] for each in results))
    print(f"{data.name}: killed after {before} trials, and resumed to {len(results)}: {states}")
    print(f"| model | validation loss | validation {metric} | test {metric} | CPU s |\n" + "| --- " * 5 + "|")
    for run, trial in ((default, next(each for each in results if each["trial"] == 1)), (best, results[0])):
        command(
            "evaluate",
            "--model_path",
            run,
            "--dataset",
            data / "test.csv",
            "--output_directory",
            run / "test",
        )
        test = json.loads((run / "test/test_statistics.json").read_text())[task["target"]][metric]
        scores = trial["metric_score"], trial["validation"][task["target"]][metric], test
        cells = [
            f"{run.name} (trial {trial['trial']})",
            *(f"{each:.5g}" for each in scores),
            f"{costs[run]:.0f}",
        ]
        print(f"| {' | '.join(cells)} |")
    print(f"Best values: {results[0]['parameters']}\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--keep", type=Path, help="A new folder for the models and the trials.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.names:
            measure(arguments.data / name, (arguments.keep or Path(folder)) / name, arguments.trials)


if __name__ == "__main__":
    main()
