"""From the joined encodings to one token for each input."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from colonnade.nn.members import tuned


class Tokens(nn.Module):
    """`[batch, sum of widths]` to `[batch, inputs, size]`, by a linear map of its own for each input.

    Inputs whose widths round up to the same power of two share one batched product, so a wide table costs
    few calls, and one very wide encoding doesn't pad the others. The tokens come narrowest first.
    """

    slots: Tensor

    def __init__(self, widths: list[int], size: int) -> None:
        super().__init__()
        teams: dict[int, list[range]] = {}
        end = 0
        for width in widths:
            teams.setdefault(max(width - 1, 0).bit_length(), []).append(range(end, end + width))
            end += width
        slots: list[int] = []  # Positions in the input. The one past its end is a zero, for padding.
        self.weights = nn.ParameterList()
        for _, spans in sorted(teams.items()):
            widest = max(1, *map(len, spans))
            slots += [span[at] if at < len(span) else end for span in spans for at in range(widest)]
            self.weights.append(torch.empty(len(spans), widest, size).uniform_(-1, 1) / widest**0.5)
        self.sizes = [weight.shape[0] * weight.shape[1] for weight in self.weights]
        self.register_buffer("slots", torch.tensor(slots), persistent=False)
        # Attention has no order, so this is all that tells one input from another.
        self.identity = tuned(torch.randn(len(widths), size) * 0.1, decay=False)

    def forward(self, x: Tensor) -> Tensor:
        teams = functional.pad(x, (0, 1)).index_select(1, self.slots).split(self.sizes, 1)
        tokens = [
            torch.einsum("biw,iws->bis", team.unflatten(1, weight.shape[:2]), weight)
            for team, weight in zip(teams, self.weights, strict=True)
        ]
        return torch.cat(tokens, 1) + self.identity
