"""Custom components that are defined where no worker could import them."""

import os
import signal

import numpy as np
import torch
from torch import distributed, nn

import colonnade

CUSTOM = (
    {"age": {"type": "number", "encoder": "cubic"}, "job": "category"},
    {"spend": {"type": "number", "metrics": ["bias", "worst"]}},
)


def register(fatal_step=None, once=None, how="kill"):
    """Rank 1 dies or raises at its `fatal_step`th training batch, unless the file `once` says that it has."""

    @colonnade.register_encoder("cubic", "number")
    class Cubic(nn.Module):
        def __init__(self, width: "int" = 3):
            super().__init__()
            self.linear, self.steps = nn.Linear(2, width), 0

        def forward(self, x):
            self.steps += self.training
            if (
                self.steps == fatal_step
                and distributed.is_initialized()
                and distributed.get_rank() == 1
                and not once.exists()
            ):
                once.write_text(str(os.getpid()))
                if how == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise ZeroDivisionError("a bug in the encoder")
            return self.linear(torch.cat([x, x**3], 1))

    @colonnade.register_metric("bias", "number")
    class Bias(colonnade.MeanMetric):
        def per_row(self, predicted, target):
            return np.subtract(predicted, target)

    @colonnade.register_metric("worst", "number")
    class Worst(colonnade.Metric):
        """Its state is a tensor, which `state` doesn't save."""

        def __init__(self):
            self.error = torch.zeros(())

        def update(self, predicted, target):
            self.error = self.error.clamp(min=float(np.abs(predicted - target).max()))

        def merge(self, other):
            self.error = self.error.maximum(other.error)

        def result(self):
            return float(self.error)
