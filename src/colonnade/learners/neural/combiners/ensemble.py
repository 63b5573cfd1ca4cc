"""The default combiner, and the training recipe that goes with it."""

import math
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from colonnade.features.layout import Layout
from colonnade.learners.neural.layers.dense import Activation, DenseStack
from colonnade.learners.neural.layers.members import tuned
from colonnade.registry import register_combiner

Auto = Literal["auto"]
# Each pair is a number of rows, and the batch size for a table with fewer.
BATCH_SIZES = (
    (1_000, 32),
    (4_000, 64),
    (20_000, 128),
    (500_000, 256),
    (math.inf, 512),
)
SMALL_TABLE = 2_500
SCALE_RATE = 6.0
# A run shows each member about ROW_BUDGET rows. Beyond LARGE_TABLE rows that would be too few epochs, so they
# fall slowly instead: to about 4 at 100,000 rows, 2 at a million and 1 at ten million.
ROW_BUDGET, LARGE_TABLE = 192_000, 32_000
MAX_EPOCHS, MIN_STEPS = 14, 200


@register_combiner("ensemble")
class Ensemble(DenseStack):
    """Several small networks that train in one pass, each on its own order of the rows, and are averaged."""

    defaults: ClassVar[dict[str, Any]] = {
        "features": {
            "number": {"preprocessing": {"normalization": "iq"}, "encoder": "curve"},
            "category": {
                "encoder": "mixed",
                "loss": {"type": "softmax_cross_entropy", "label_smoothing": 0.1},
                "calibration": True,
            },
            "set": {"calibration": True},
        },
        "trainer": {
            "learning_rate": 1.2e-2,
            "optimizer": {"type": "shampoo", "weight_decay": 0.02},
            "learning_rate_scheduler": {"decay": "cosine", "warmup_fraction": 0.05},
            "average_decay": "auto",
            "early_stop": 8,
        },
    }

    def __init__(
        self,
        input_size: int,
        members: int,
        num_members: Annotated[
            PositiveInt | Auto, Field(description="auto: more for a small table.")
        ] = "auto",
        num_fc_layers: Annotated[
            NonNegativeInt | Auto, Field(description="auto: 3, or 1 where all inputs are text.")
        ] = "auto",
        output_size: PositiveInt = 128,
        activation: Activation = "gelu",
        **stack: Any,
    ) -> None:
        assert isinstance(num_fc_layers, int)
        super().__init__(input_size, members, num_fc_layers, output_size, activation=activation, **stack)
        self.scale = tuned(torch.ones(members, 1, input_size), SCALE_RATE, decay=False)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x * self.scale)

    @staticmethod
    def plan(layout: Layout, rows: int) -> dict[str, Any]:
        """Return the values of the keys that say "auto". They follow the table's size and shape alone."""
        rows = max(rows, 1)
        batch_size = next(size for below, size in BATCH_SIZES if rows < below)
        epochs = min(ROW_BUDGET / rows, MAX_EPOCHS)
        if rows > LARGE_TABLE:
            epochs = ROW_BUDGET / LARGE_TABLE * (LARGE_TABLE / rows) ** 0.3
        return {
            "combiner": {"num_members": 8 if rows < SMALL_TABLE else 4, "num_fc_layers": 3},
            "batch_size": batch_size,
            "steps": max(epochs * rows / batch_size, MIN_STEPS),
        }
