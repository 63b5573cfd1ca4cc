"""The default combiner, and the training recipe that goes with it."""

import math
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from colonnade.features.layout import Layout
from colonnade.nn.dense import Activation, DenseStack, Dropout
from colonnade.nn.members import tuned
from colonnade.registry import register_combiner

Auto = Literal["auto"]
X: dict = {}


@register_combiner("ensemble")
class Ensemble(DenseStack):
    """Several small networks that train in one pass, each on its own order of the rows, and are averaged."""

    defaults: ClassVar[dict[str, Any]] = {
        "features": {
            "number": {"preprocessing": {"normalization": "iq"}, "encoder": "curve"},
            "category": {"encoder": "mixed"},
        },
        "trainer": {
            "learning_rate": 4e-3,
            "optimizer": {"type": "shampoo", "weight_decay": 0.02},
            "learning_rate_scheduler": {"decay": "cosine", "warmup_fraction": 0.05},
            "average_decay": "auto",
            "early_stop": 12,
        },
    }

    def __init__(
        self,
        input_size: int,
        members: int,
        num_members: Annotated[PositiveInt | Auto, Field(description="auto: more for a small table.")] = "auto",
        num_fc_layers: NonNegativeInt = 3,
        output_size: PositiveInt | Auto = "auto",
        activation: Activation = "gelu",
        dropout: Dropout | Auto = "auto",
        **stack: Any,
    ) -> None:
        width, rate = 128 if output_size == "auto" else output_size, 0.0 if dropout == "auto" else dropout
        super().__init__(input_size, members, num_fc_layers, width, activation=activation, dropout=rate, **stack)
        self.scale = tuned(torch.ones(members, 1, input_size), X.get("scale_rate", 6.0), decay=False)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x * self.scale)

    @staticmethod
    def plan(layout: Layout, rows: int) -> dict[str, Any]:
        """The values of the keys that say "auto". They follow the table's size and shape alone."""
        batch_size = min(max(2 ** round(math.log2(max(rows, 1) / 40)), 32), 256)
        return {
            "combiner": {"num_members": 4, "output_size": 128, "dropout": 0.0},
            "batch_size": X.get("batch", batch_size),
            "steps": X.get("steps", 1200),
        }
