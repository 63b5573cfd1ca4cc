"""A declared network as a module that takes a tensor for each input, and gives each output's answer."""

from typing import Any

import torch
from torch import Tensor, nn

from colonnade.export.portable import log_sigmoid
from colonnade.features.binary import Binary
from colonnade.features.category import Category
from colonnade.features.number import Number
from colonnade.features.sequence import Sequence
from colonnade.features.set import Set
from colonnade.features.timeseries import Timeseries
from colonnade.features.vector import Vector
from colonnade.model.model_type import ModelType

LARGEST_EXPONENT = 88.0  # In float32.


class Probabilities(nn.Module):
    """Logits to `[batch, classes]`."""

    def __init__(self, feature: Any) -> None:
        super().__init__()
        self.temperature, self.family = feature.temperature, feature.family

    def forward(self, logits: Tensor) -> Tensor:
        logits = logits / self.temperature
        if self.family == "category":
            return logits.softmax(-1)
        return log_sigmoid(torch.cat([-logits, logits], -1) if self.family == "binary" else logits).exp()


class Units(nn.Module):
    """Scaled values to the column's own units: `[batch]` for a number, else `[batch, size]`."""

    center: Tensor
    spread: Tensor

    def __init__(self, feature: Any) -> None:
        super().__init__()
        self.single, self.clip = isinstance(feature, Number), feature.output.clip
        self.scale = scale = feature.scale if self.single else feature
        self.log = self.single and scale.log
        self.register_buffer("center", torch.tensor(scale.center, dtype=torch.float32))
        self.register_buffer("spread", torch.tensor(scale.spread, dtype=torch.float32))

    def forward(self, logits: Tensor) -> Tensor:
        values = (logits.squeeze(1) if self.single else logits) * self.spread + self.center
        if self.log:
            values = values.clamp(max=LARGEST_EXPONENT).exp() - 1
        return values.clamp(*self.clip) if self.clip else values


ANSWERS: dict[type, type[nn.Module]] = {
    Binary: Probabilities,
    Category: Probabilities,
    Set: Probabilities,
    Sequence: nn.Identity,
    Number: Units,
    Vector: Units,
    Timeseries: Units,
}


class Columns(nn.Module):
    """With `scaled`, quantities stay logits, for a format that can undo their scale in float64."""

    def __init__(self, network: ModelType, scaled: bool = False) -> None:
        super().__init__()
        self.network, self.scaled = network, scaled
        self.answers = nn.ModuleList(ANSWERS[type(each)](each) for each in network.layout.outputs)

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        layout, inputs = self.network.layout, {}
        named = {feature.name: x for feature, x in zip(layout.inputs, tensors, strict=True)}
        for key, features in layout.groups.items():
            own = torch.stack([named[feature.name] for feature in features], 1)
            inputs[key] = own.long() if layout.forms[key][0] in ("int32", "int64") else own
        logits = self.network(inputs)
        return tuple(
            logits[feature.name]
            if self.scaled and isinstance(answer, Units)
            else answer(logits[feature.name])
            for feature, answer in zip(layout.outputs, self.answers, strict=True)
        )
