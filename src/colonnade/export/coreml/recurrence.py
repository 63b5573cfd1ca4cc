"""Recurrent layers as one op for each pass. torch.export would unroll them over the example's steps."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode

KIND = "colonnade::recurrence"
LSTM, GRU, TANH, RELU = range(4)
_CELLS: dict[Any, int] = {torch.lstm: LSTM, torch.gru: GRU, torch.rnn_tanh: TANH, torch.rnn_relu: RELU}

# `[steps, batch, inputs]` to each step's state and the last cell. It is only ever converted, and never run.
torch.library.define(KIND, "(Tensor x, Tensor h, Tensor c, Tensor[] weights, int cell) -> (Tensor, Tensor)")


def _shapes(x: Tensor, h: Tensor, c: Tensor, weights: list[Tensor], cell: int) -> tuple[Tensor, Tensor]:
    return x.new_empty(*x.shape[:2], h.shape[-1]), torch.empty_like(c)


torch.library.register_fake(KIND, _shapes)


def has_layer(program: ExportedProgram) -> bool:
    """Return whether a program holds one of torch's recurrent layers, and so needed `Recurrences`."""
    names = {f"aten.{each.__name__}.input" for each in _CELLS}
    return any(str(node.target) in names for node in program.graph.nodes)


class Recurrences(TorchFunctionMode):
    """While this mode is active, each pass of an LSTM, GRU or RNN is traced as one op of ours."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        if function not in _CELLS:
            return function(*arguments, **keywords or {})
        if not isinstance(arguments[3], bool):
            raise NotImplementedError("a recurrent layer takes a padded tensor here, and no PackedSequence")
        return _layers(_CELLS[function], *arguments)


def _layers(
    cell: int,
    x: Tensor,
    start: Any,
    weights: list[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    directions, each = 1 + bidirectional, 2 + 2 * has_biases
    if len(weights) != layers * directions * each:
        raise NotImplementedError("Core ML's LSTM has no proj_size")
    h, c = start if cell == LSTM else (start, start)
    x, last_states, last_cells = x.transpose(0, 1) if batch_first else x, [], []
    for layer in range(layers):
        passes = []
        for back in range(directions):
            at = layer * directions + back
            own = list(weights[at * each : (at + 1) * each])
            states, last = torch.ops.colonnade.recurrence(x.flip(0) if back else x, h[at], c[at], own, cell)
            passes.append(states.flip(0) if back else states)
            last_states.append(states[-1])
            last_cells.append(last)
        x = torch.cat(passes, 2)
    ends = (last_states, last_cells) if cell == LSTM else (last_states,)
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, ends)
