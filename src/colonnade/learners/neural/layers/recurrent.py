"""Recurrent layers, for encoders and decoders."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from colonnade.engine.runtime import without_autocast
from colonnade.learners.neural.layers.members import tune


class _InFloat32(nn.RNNBase):
    """Stays in float32 under mixed precision.

    cuDNN would compute in float16, whatever was asked, and a CPU's LSTM fails without bfloat16 instructions.
    """

    def forward(self, x: Tensor, state: Any = None) -> Any:
        if not torch.is_autocast_enabled(x.device.type):
            return super().forward(x, state)
        if state is not None:
            state = state.float() if isinstance(state, Tensor) else tuple(each.float() for each in state)
        with without_autocast(x):
            return super().forward(x.float(), state)


class Rnn(_InFloat32, nn.RNN):  # type: ignore[misc]
    """torch's plain recurrent layers."""


class Gru(_InFloat32, nn.GRU):  # type: ignore[misc]
    """torch's GRU."""


class Lstm(_InFloat32, nn.LSTM):  # type: ignore[misc]
    """torch's LSTM."""


Cell = Literal["rnn", "gru", "lstm"]
CELLS: dict[str, type[nn.RNN | nn.GRU | nn.LSTM]] = {"rnn": Rnn, "gru": Gru, "lstm": Lstm}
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
