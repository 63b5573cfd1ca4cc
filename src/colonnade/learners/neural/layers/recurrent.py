"""Recurrent layers, for encoders and decoders."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from colonnade.learners.neural.layers.members import tune


class Lstm(nn.LSTM):
    """Stays in float32 under the CPU's mixed precision, where torch's fails without bfloat16 instructions."""

    def forward(self, x: Tensor, state: Any = None) -> Any:  # type: ignore[override]
        if not x.is_cpu or not torch.is_autocast_enabled("cpu"):
            return super().forward(x, state)
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.float(), state and tuple(each.float() for each in state))


Cell = Literal["rnn", "gru", "lstm"]
CELLS: dict[str, type[nn.RNN | nn.GRU | nn.LSTM]] = {"rnn": nn.RNN, "gru": nn.GRU, "lstm": Lstm}
RATES = {"rnn": 0.15, "gru": 0.5, "lstm": 0.5}  # Of the learning rate. A plain cell blows up soonest.


def recurrent(
    cell: Cell, inputs: int, size: int, layers: int = 1, unit_forget_bias: bool = True
) -> nn.RNNBase:
    """Build layers that read `[batch, length, inputs]` from the start, so padding changes no real step."""
    module = CELLS[cell](inputs, size, layers, batch_first=True)
    for name, weight in module.named_parameters():
        tune(weight, RATES[cell], decay=weight.ndim > 1)
        if cell == "lstm" and unit_forget_bias and name.startswith("bias_ih"):
            weight.detach()[size : 2 * size] += 1.0
    return module
