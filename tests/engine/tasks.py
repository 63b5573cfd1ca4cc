"""Tasks, data and callbacks as a user would write them, for the Trainer's tests."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from colonnade import Callback, Task, Trainer

TESTS = Path(__file__).parents[1]


def sgd(task):
    return torch.optim.SGD(task.parameters(), lr=0.05, momentum=0.9)


class Regression(Task):
    """Every instance starts from the same weights."""

    def __init__(self, optimizers=sgd, dropout=0.0):
        super().__init__()
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.net = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Dropout(dropout), nn.Linear(8, 1))
        self.optimizers = optimizers

    def forward(self, x):
        return self.net(x).squeeze(1)

    def loss(self, batch):
        return (self(batch[0]) - batch[1]).square().mean()

    def training_step(self, batch, batch_idx):
        return self.loss(batch)

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(batch))

    def test_step(self, batch, batch_idx):
        self.log("test_loss", self.loss(batch))

    def predict_step(self, batch, batch_idx):
        return self(batch[0])

    def configure_optimizers(self):
        return self.optimizers(self)


class Scripted(Regression):
    """Validates to the given score in each epoch, and keeps the weights that it was validated with."""

    def __init__(self, scores, **options):
        super().__init__(**options)
        self.scores, self.seen = scores, []

    def validation_step(self, batch, batch_idx):
        self.log("score", self.scores[self.current_epoch])

    def on_validation_epoch_end(self):
        self.seen.append(weights(self))


class Steps(Task):
    """Each step method is `step(task, batch, batch_idx)`."""

    def __init__(self, step):
        super().__init__()
        self.step = step

    def test_step(self, batch, batch_idx):
        return self.step(self, batch, batch_idx)

    validation_step = predict_step = test_step


class AtStep(Callback):
    """Calls `action(trainer)` after one optimizer step."""

    def __init__(self, step, action=lambda trainer: setattr(trainer, "should_stop", True)):
        self.step, self.action = step, action

    def on_train_batch_end(self, trainer, task, outputs, batch, batch_idx):
        if trainer.global_step == self.step:
            self.action(trainer)


def dataset(rows=23, seed=0):
    x = torch.randn(rows, 3, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(x, x[:, 0] - 2 * x[:, 1] * x[:, 2])


def loader(rows=23, batch_size=5, **options):
    return DataLoader(dataset(rows), batch_size, **options)


def trainer(**settings):
    return Trainer(**{"device": "cpu", "seed": 1} | settings)


def weights(task):
    return torch.cat([each.detach().cpu().flatten() for each in task.parameters()])


def fitted(task, data, validation=None, resume=False, **settings):
    """The weights after a fit."""
    trainer(**settings).fit(task, data, validation, resume=resume)
    return weights(task)


def python(*arguments, **options):
    """A child process that can import this module."""
    environment = os.environ | {"PYTHONPATH": str(TESTS), "OMP_NUM_THREADS": "1"}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **options)
