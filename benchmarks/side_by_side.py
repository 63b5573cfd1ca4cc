"""Run Colonnade and its peers on this machine, and print the tables of docs/benchmarks.md.

Usage: python benchmarks/side_by_side.py DATA BENCH --work FOLDER [--parts speed scale accuracy presets]

DATA has a folder for each dataset, with train.csv, test.csv, config.yaml and task.json. BENCH has the scripts
synthetic.py, peers.py and score.py, and the recorded scores, peers.json. Each side is installed into an
environment of its own in the work folder: about 10 GB, with Python 3.12 for Ludwig. It needs Linux.
"""

import argparse
import os
import sys
from pathlib import Path

from peers import accuracy, speed
from peers.bench import Bench

PARTS = {
    "speed": speed.against_ludwig,
    "scale": speed.scale,
    "accuracy": accuracy.against_peers,
    "presets": accuracy.presets,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("bench", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--datasets", nargs="+", help="Default: all.")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3], help="Of Colonnade's runs.")
    parser.add_argument("--rows", type=int, default=1_000_000, help="Of the generated table.")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="Datasets that train at once.")
    parser.add_argument("--ludwig_python", default="python3.12")
    parser.add_argument("--recorded", action="store_true", help="Take the peers' scores from peers.json.")
    parser.add_argument("--resume", action="store_true", help="Keep what the last run had measured.")
    arguments = parser.parse_args()
    bench = Bench(arguments)
    for part in arguments.parts:
        print(f"Measuring {part}", file=sys.stderr)
        print(PARTS[part](bench), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
