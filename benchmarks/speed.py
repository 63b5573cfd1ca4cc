"""Measure what Colonnade adds to the default model's own arithmetic, in training and in prediction.

Usage: python benchmarks/speed.py [training] [predict] [one] [--table FILE] [--rows 1000000] [--repeats 3]

`--table` is a CSV file with the columns of the generated one. Both sides run the network on one thread.
"""

import argparse
import logging
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pyarrow.csv
import torch
from common import compare, config, write_table
from torch.nn import functional

from colonnade import Model
from colonnade.config.load import resolve
from colonnade.learners.neural.optimization import configure
from colonnade.predict.predictor import Compute
from colonnade.tables.open import open_source
from colonnade.training import fit
from colonnade.training.splitting import Tables

COMPUTE = Compute("cpu", threads=1)
TRAINING_ROWS, SINGLE_ROWS = 100_000, 2_000


def epoch(table: pyarrow.Table, folder: Path, repeats: int) -> None:
    options = fit.TrainingOptions(COMPUTE, 0, fit.RunFolder(folder / "run"))
    with ExitStack() as caches:
        own = resolve(config() | {"trainer": {"epochs": 1}})
        encoded = fit.encode(own, Tables(open_source(table)), options, caches)
        prepared = fit.prepare(own, encoded, options, caches)
        network, ready = prepared.network, list(prepared.batches)
        start = {name: weight.clone() for name, weight in network.state_dict().items()}

        def ours() -> None:
            network.load_state_dict(start)
            fit.make_trainer(prepared, options).fit(network, prepared.batches, prepared.held_out)

        def bare() -> None:
            network.train().load_state_dict(start)
            optimizers, schedules = configure(network, network.config.trainer, len(ready))
            for batch in ready:
                logits = network.member_logits(batch)["y"].flatten()
                functional.binary_cross_entropy_with_logits(logits, batch.targets["y"]).backward()
                for optimizer, schedule in zip(optimizers, schedules, strict=True):
                    optimizer.step()
                    optimizer.zero_grad()
                    schedule["scheduler"].step()

        jobs = {"bare PyTorch loop on ready tensors": bare, "Trainer, with validation and checkpoints": ours}
        compare(f"An epoch of {len(table):,} rows", "at least 0.9", repeats, jobs)


def predict(model: Model, path: Path, folder: Path, repeats: int) -> None:
    step = Step(model.network, RUNTIME, open_source(path))
    encoded = [
        step.encode(batch).inputs for batch in step.source.batches(step.reader.names, rows=step.batch_size)
    ]
    ready = [{key: torch.from_numpy(array) for key, array in inputs.items()} for inputs in encoded]

    @torch.inference_mode()
    def bare() -> None:
        for inputs in ready:
            model.network(inputs)

    jobs = {
        "CSV to Parquet": lambda: model.predict(path, output=folder / "out.parquet"),
        "forward passes alone": bare,
    }
    compare(f"Predicting {sum(len(each['number']) for each in ready):,} rows", "at most 1.5", repeats, jobs)


def one(model: Model, table: pyarrow.Table, repeats: int) -> None:
    rows = table.slice(0, SINGLE_ROWS).to_pylist()
    step = Step(model.network, RUNTIME, open_source(rows))
    encoded = [step.encode(batch).inputs for batch in step.source.batches(step.reader.names, rows=1)]
    ready = [{key: torch.from_numpy(array) for key, array in inputs.items()} for inputs in encoded]
    jobs = {
        "predict_one": lambda: [model.predict_one(row) for row in rows],
        "forward passes alone": torch.inference_mode()(lambda: [model.network(inputs) for inputs in ready]),
    }
    compare(f"{len(rows):,} single rows", "at most 5", repeats, jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["training", "predict", "one"])
    parser.add_argument("--table", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path = arguments.table or write_table(folder / "table.csv", arguments.rows)
        table = pyarrow.csv.read_csv(path).slice(0, TRAINING_ROWS)
        model = Model(config() | {"trainer": {"train_steps": 50}}, device="cpu", threads=1, progress=False)
        model.train(table)
        if "training" in arguments.parts:
            epoch(table, folder, arguments.repeats)
        if "predict" in arguments.parts:
            predict(model, path, folder, arguments.repeats)
        if "one" in arguments.parts:
            one(model, table, arguments.repeats)


if __name__ == "__main__":
    main()
