"""Measure what Colonnade's training adds to the default network's own arithmetic.

Usage: python benchmarks/speed.py [--table FILE] [--repeats 3]

`--table` is a CSV file with the columns of the generated one. Both sides run the network on one thread.
"""

import argparse
import logging
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pyarrow.csv
import torch
from common import compare, config, write_table
from torch.nn import functional

from colonnade.config.load import resolve
from colonnade.learners.neural.optimization import configure
from colonnade.predict.predictor import Compute
from colonnade.tables.open import open_source
from colonnade.training import fit
from colonnade.training.splitting import Tables

COMPUTE = Compute("cpu", threads=1)
TRAINING_ROWS = 100_000


def epoch(table: pyarrow.Table, folder: Path, repeats: int) -> None:
    options = fit.TrainingOptions(COMPUTE, 0, fit.RunFolder(folder / "run"))
    with ExitStack() as caches:
        own = resolve(config() | {"trainer": {"epochs": 1}})
        encoded = fit.encode(own, Tables(open_source(table)), options, caches)
        prepared = fit.prepare(own, encoded, options)
        network, ready = prepared.network, list(prepared.batches)
        start = {name: weight.clone() for name, weight in network.state_dict().items()}

        run = SimpleNamespace(estimated_stepping_batches=len(ready))

        def ours() -> None:
            network.load_state_dict(start)
            fit.make_trainer(prepared, options).fit(network, prepared.batches, prepared.held_out)

        def bare() -> None:
            network.train().load_state_dict(start)
            optimizers, schedules = configure(network, network.config, run)
            for batch in ready:
                logits = network.member_logits(batch)["y"].flatten()
                functional.binary_cross_entropy_with_logits(logits, batch.targets["y"]).backward()
                for optimizer, schedule in zip(optimizers, schedules, strict=True):
                    optimizer.step()
                    optimizer.zero_grad()
                    schedule["scheduler"].step()

        jobs = {"bare PyTorch loop on ready tensors": bare, "Trainer, with validation and checkpoints": ours}
        compare(f"An epoch of {len(table):,} rows", "at least 0.9", repeats, jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path = arguments.table or write_table(folder / "table.csv", TRAINING_ROWS)
        table = pyarrow.csv.read_csv(path).slice(0, TRAINING_ROWS)
        epoch(table, folder, arguments.repeats)


if __name__ == "__main__":
    main()
