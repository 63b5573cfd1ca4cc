"""Train and score the default model, through the command, on each dataset in a folder.

Usage: python benchmarks/accuracy.py DATA_FOLDER [NAME...] [--peers FILE] [--seed 42] [--keep FOLDER]

A dataset is a folder with train.csv, test.csv, config.yaml, and a task.json that names its `target` and
`metric`. The peers' file is `{dataset: {"se": error, "peers": {name: {"score": value}}}}`.
"""

import argparse
import json
import tempfile
from pathlib import Path

from common import command

NAMES = {"rmse": "root_mean_squared_error", "micro_f1": "f1"}


def measure(data: Path, run: Path, seed: int, peers: dict[str, dict]) -> str:
    task = json.loads((data / "task.json").read_text(encoding="utf-8"))
    where = ["--output_directory", run]
    settings = ["--config", data / "config.yaml", "--random_seed", seed, "--overwrite"]
    cost = command("train", "--dataset", data / "train.csv", *settings, *where)
    command("evaluate", "--model_path", run, "--dataset", data / "test.csv", "--save_predictions", *where)
    metric = task["metric"]
    score = json.loads((run / "test_statistics.json").read_text())[task["target"]][NAMES.get(metric, metric)]
    cells = [data.name, metric, f"{score:.5g}", f"{cost.cpu:.0f}"]
    if known := peers.get(data.name):
        sign = -1 if metric == "rmse" else 1
        name, best = max(known["peers"].items(), key=lambda peer: sign * peer[1]["score"])
        cells += [f"{name} {best['score']:.5g}", f"{sign * (score - best['score']) / known['se']:+.1f}"]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--keep", type=Path, help="A folder for the models and their predictions.")
    arguments = parser.parse_args()
    peers = json.loads(arguments.peers.read_text()) if arguments.peers else {}
    names = arguments.names or sorted(path.parent.name for path in arguments.data.glob("*/task.json"))
    print("| dataset | metric | Colonnade | CPU s | best peer | lead, in standard errors |")
    print("| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            print(
                measure(
                    arguments.data / name, (arguments.keep or Path(folder)) / name, arguments.seed, peers
                ),
                flush=True,
            )


if __name__ == "__main__":
    main()
