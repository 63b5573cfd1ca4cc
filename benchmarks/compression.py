"""The digits conv net as a Core ML package at 2 bits, with and without fine-tuning.

Usage: python benchmarks/compression.py [--seeds 5] [--epochs 3] [--compress palette2 prune75+palette2]

The net and its data are those of examples/own_module.py. Each seed splits the rows and trains anew. Every
package is checked, and accuracy is on the 359 digits that neither training nor fine-tuning saw.
"""

import argparse
import runpy
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import colonnade
from colonnade.export import export

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "own_module.py"))


def reports(seed: int, variants: list[tuple[str, int]], path: Path) -> Iterator[dict[str, Any]]:
    torch.manual_seed(seed)
    training, validation, test = EXAMPLE["splits"]()
    net = EXAMPLE["Digits"]()
    trainer = colonnade.Trainer(max_epochs=15, batch_size=64, monitor="val_loss", threads=1, progress=False)
    trainer.fit(net, training, validation)
    for method, epochs in variants:
        tuning = {"finetune_epochs": epochs, "training_set": training} if epochs else {}
        yield export(net, path, test, example=test[0][0][None], compress=method, **tuning)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--compress", nargs="+", default=["palette2"])
    given = parser.parse_args()
    variants = [("none", 0), *((method, epochs) for method in given.compress for epochs in (0, given.epochs))]
    with tempfile.TemporaryDirectory() as folder:
        runs = [list(reports(seed, variants, Path(folder, "a.mlpackage"))) for seed in range(given.seeds)]
    print("| compression | epochs of fine-tuning | weight.bin, bytes | mean accuracy | by seed |")
    print("| --- | --- | --- | --- | --- |")
    for (method, epochs), own in zip(variants, zip(*runs, strict=True), strict=True):
        scores = [report["metrics"]["output"]["after"] for report in own]
        each = ", ".join(f"{score:.4f}" for score in scores)
        size = own[0]["bytes"]["weights"]
        print(f"| {method} | {epochs} | {size:,} | {statistics.mean(scores):.4f} | {each} |")
    print(f"\nChecked by {runs[0][0]['check']['ran_by']}.")


if __name__ == "__main__":
    main()
