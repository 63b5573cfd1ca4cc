"""A series' own level and spread. Measured from them, a trend looks the same past the training range."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from colonnade.features.layout import Layout
from colonnade.features.types.timeseries import Timeseries
from colonnade.learners.neural.layers.steps import masked, mean, unpadded

FLOOR = 0.3  # Of the usual change in one step. A flat window's spread is this, and not 0.


class Level(nn.Module):
    """From `[..., length, channels]` with zeros as padding, to a level and a spread of `[..., channels]`."""

    floor: Tensor

    def __init__(self, feature: Timeseries) -> None:
        super().__init__()
        self.register_buffer("floor", FLOOR * torch.tensor(feature.change), persistent=False)

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        level = mean(x, mask)
        return level, (mean(masked(x - level[..., None, :], mask) ** 2, mask) + self.floor**2).sqrt()


class Anchors(nn.Module):
    """Rescales the logits of a forecast by the level and spread of the window that comes before it.

    So a decoder predicts a column's next values relative to that window. Other outputs pass through.
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.levels = nn.ModuleList()
        self.links: dict[str, tuple[Level, str, float, float]] = {}
        windows = {
            each.view.column: each
            for each in layout.inputs
            if isinstance(each, Timeseries)
            and each.view
            and each.spec.model_dump()["encoder"]["type"] == "lags"
        }
        for output in layout.outputs:
            if isinstance(output, Timeseries) and output.view and (own := windows.get(output.view.column)):
                # From the window's scaled units to the output's.
                gain, shift = (
                    float(each[0] / output.spread[0]) for each in (own.spread, own.center - output.center)
                )
                self.levels.append(level := Level(own))
                self.links[output.name] = level, layout.places[own.name][0], gain, shift

    def forward(self, name: str, logits: Tensor, inputs: Mapping[str, Tensor]) -> Tensor:
        """Rescale an output's `[members, batch, steps]`, given the inputs of `[1 or members, batch, ...]`."""
        if name not in self.links:
            return logits
        measure, group, gain, shift = self.links[name]
        x, mask = unpadded(inputs[group].squeeze(2), 3)
        level, spread = measure(x[..., None], mask)
        return (level + spread * logits) * gain + shift
