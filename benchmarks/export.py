"""Export a dataset's default model through the command, to each format under each compression.

Usage: python benchmarks/export.py DATASET [--model FOLDER] [--formats NAME...] [--compress METHOD...]

A dataset is a folder with train.csv, test.csv and config.yaml. Without --model, one is trained first.
"""

import argparse
import json
import tempfile
from pathlib import Path

from common import command

SUFFIXES = {"onnx": "onnx", "coreml": "mlpackage", "torch": "pt2"}
METHODS = [
    "none",
    "fp16",
    "int8",
    "palette8",
    "palette6",
    "palette4",
    "palette2",
    "prune50",
    "prune50+palette4",
]
HEADER = [
    "format",
    "compression",
    "bytes",
    "of weights",
    "metric",
    "before",
    "after",
    "check's error",
    "CPU s",
]


def measure(model: Path, data: Path, folder: Path, format: str, method: str) -> list[str]:
    path = folder / f"model.{SUFFIXES[format]}"
    cost = command("export", "--model_path", model, "--dataset", data, "--output", path, "--compress", method)
    report = json.loads(Path(f"{path}.report.json").read_text(encoding="utf-8"))
    score = next(iter(report["metrics"].values()))
    return [
        format,
        method,
        *(f"{report['bytes'][key]:,}" for key in ("after", "weights")),
        score["metric"],
        *(f"{score[key]:.5g}" for key in ("before", "after")),
        f"{max(each['largest_error'] for each in report['check']['findings']):.1e}",
        f"{cost.cpu:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--formats", nargs="+", choices=SUFFIXES, default=list(SUFFIXES))
    parser.add_argument("--compress", nargs="+", default=METHODS)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, data = Path(name), given.dataset
        model = given.model or folder / "run"
        if given.model is None:
            settings = ["--config", data / "config.yaml", "--output_directory", model]
            command("train", "--dataset", data / "train.csv", *settings)
        print(f"| {' | '.join(HEADER)} |\n|{' --- |' * len(HEADER)}")
        for format in given.formats:
            for method in given.compress:
                print(
                    f"| {' | '.join(measure(model, data / 'test.csv', folder, format, method))} |", flush=True
                )


if __name__ == "__main__":
    main()
