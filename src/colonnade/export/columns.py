"""A declared network as a module that takes a tensor for each input, and gives each output's answer."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from colonnade.export.learned import BlendModule
from colonnade.features import decoding
from colonnade.features.types.binary import Binary
from colonnade.features.types.category import Category
from colonnade.features.types.number import Number
from colonnade.features.types.sequence import Sequence
from colonnade.features.types.set import Set
from colonnade.features.types.timeseries import Timeseries
from colonnade.features.types.vector import Vector
from colonnade.learners.neural.model_type import ModelType


class Probabilities(nn.Module):
    """Turns logits into calibrated probabilities of `[batch, classes]`."""

    def __init__(self, feature: Any, exact: bool) -> None:
        super().__init__()
        self.temperature, self.family = feature.temperature, feature.family

    def forward(self, logits: Tensor) -> Tensor:
        return decoding.probabilities(torch, logits / self.temperature, self.family)


class Unscaled(nn.Module):
    """Turns scaled values into the column's own units: `[batch]` for a number, else `[batch, size]`."""

    center: Tensor
    spread: Tensor

    def __init__(self, feature: Any, exact: bool) -> None:
        super().__init__()
        self.single, self.clip = isinstance(feature, Number), feature.output.clip
        if self.single and feature.clip:  # An infinite bound has no place in a file.
            self.clip = tuple(each if math.isfinite(each) else None for each in feature.clip)
        self.scale = scale = feature.scale if self.single else feature
        self.log, dtype = self.single and scale.log, torch.float64 if exact else torch.float32
        self.register_buffer("center", torch.tensor(scale.center, dtype=dtype))
        self.register_buffer("spread", torch.tensor(scale.spread, dtype=dtype))

    def forward(self, logits: Tensor) -> Tensor:
        scaled = (logits.squeeze(1) if self.single else logits).to(self.center.dtype)
        return decoding.quantities(torch, scaled, self.center, self.spread, self.log, self.clip)


class PredictedClass(nn.Module):
    """Turns an output's probabilities into the class, or the members of a set, that it predicts."""

    thresholds: Tensor

    def __init__(self, feature: Any) -> None:
        super().__init__()
        self.family = feature.family
        own = (
            feature.threshold
            if self.family == "binary"
            else feature.thresholds
            if self.family == "set"
            else 0
        )
        self.register_buffer("thresholds", torch.tensor(own, dtype=torch.float32))

    def forward(self, probabilities: Tensor) -> Tensor:
        return decoding.chosen(probabilities, self.family, self.thresholds)


ANSWERS: dict[type, type[nn.Module]] = {
    Binary: Probabilities,
    Category: Probabilities,
    Set: Probabilities,
    Sequence: nn.Identity,
    Number: Unscaled,
    Vector: Unscaled,
    Timeseries: Unscaled,
}


class ColumnsModule(nn.Module):
    """Takes a tensor for each input, and gives each output's probabilities or values.

    `exact` is for a format that has float64 and integers to give, as ONNX has. Values are then those of
    `predict`, and the choice of each output that has labels follows after all the answers. The logits
    of a blend's learners that run apart follow the inputs.
    """

    def __init__(self, network: ModelType, blend: BlendModule | None, exact: bool = False) -> None:
        super().__init__()
        self.layout, outputs = network.layout, network.layout.outputs
        # A blend that gives the network no weight doesn't store it.
        self.network, self.blend = network if blend is None or blend.blend.uses_network else None, blend
        self.answers = nn.ModuleList(ANSWERS[type(each)](each, exact) for each in outputs)
        labelled = [at for at, each in enumerate(outputs) if exact and (each.has_classes or each.stepwise)]
        self.choices = nn.ModuleDict({str(at): PredictedClass(outputs[at]) for at in labelled})

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        layout, inputs = self.layout, {}
        named = {feature.name: x for feature, x in zip(layout.inputs, tensors, strict=False)}
        for key, features in layout.groups.items():
            own = torch.stack([named[feature.name] for feature in features], 1)
            inputs[key] = own.long() if layout.forms[key][0] in ("int32", "int64") else own
        logits = self.network(inputs) if self.network else {}
        if self.blend:
            logits = self.blend(inputs, logits, list(tensors[len(layout.inputs) :]))
        answers = [
            answer(logits[each.name]) for each, answer in zip(layout.outputs, self.answers, strict=True)
        ]
        return (*answers, *(choice(answers[int(at)]) for at, choice in self.choices.items()))
