"""What `trainer.compression` gains over compressing afterwards, on one table.

Usage: python benchmarks/compression_in_training.py FOLDER [--seeds 3] [--compress palette4 palette2]

FOLDER holds config.yaml, train.csv and test.csv. The network trains alone, since a blend's other learners are
never compressed. Each figure is the main metric of a checked Core ML package on test.csv.
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import yaml

import colonnade
from colonnade.export import export


def trained(folder: Path, seed: int, compression: str | None) -> tuple[colonnade.Model, float]:
    config = yaml.safe_load((folder / "config.yaml").read_text())
    config |= {"learners": ["network"], "trainer": config.get("trainer", {}) | {"compression": compression}}
    model, start = colonnade.Model(config, threads=1, progress=False), time.process_time()
    model.train(folder / "train.csv", random_seed=seed)
    return model, time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--compress", nargs="+", default=["palette4"])
    given = parser.parse_args()
    runs: dict[str, list[tuple[dict[str, Any], float]]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        path, test = Path(scratch, "a.mlpackage"), given.folder / "test.csv"
        for seed in range(given.seeds):
            plain, seconds = trained(given.folder, seed, None)
            runs["none"].append((export(plain, path, test), seconds))
            for method in given.compress:
                runs[f"{method}, afterwards"].append((export(plain, path, test, compress=method), seconds))
                model, own_seconds = trained(given.folder, seed, method)
                runs[f"{method}, in training"].append((export(model, path, test), own_seconds))
    metric = next(iter(runs["none"][0][0]["metrics"].values()))["metric"]
    print(f"| compression | weight.bin, bytes | mean {metric} | by seed | CPU seconds to train |")
    print("| --- | --- | --- | --- | --- |")
    for name, own in runs.items():
        scores = [next(iter(report["metrics"].values()))["after"] for report, _ in own]
        each, seconds = ", ".join(f"{score:.4f}" for score in scores), statistics.mean(s for _, s in own)
        size = own[0][0]["bytes"]["weights"]
        print(f"| {name} | {size:,} | {statistics.mean(scores):.4f} | {each} | {seconds:.0f} |")


if __name__ == "__main__":
    main()
