import pytest
import torch
from torch import nn
from torch.nn import functional

import colonnade
from colonnade import ComponentError
from colonnade.testing import check_component, temporary_registrations


class Encoder(nn.Module):
    def __init__(self, feature):
        super().__init__()
        self.embedding = nn.Embedding(feature.size, 4)

    def forward(self, x, mask):
        return self.embedding(x)


class LeakyEncoder(Encoder):
    def forward(self, x, mask):
        return self.embedding(x).mean(1)


class Combiner(nn.Module):
    reads_steps = True

    def forward(self, x, mask):
        return x.cumsum(1)


class Tagger(nn.Module):
    def __init__(self, input_size, feature):
        super().__init__()
        self.linear = nn.Linear(input_size, feature.output_size)

    def forward(self, x, mask):
        return self.linear(x)


class FlatTagger(Tagger):
    def forward(self, x, mask):
        return self.linear(x[:, 0])


class Generator(Tagger):
    def __init__(self, input_size, feature):
        super().__init__(input_size, feature)
        self.following = nn.Embedding(feature.output_size, feature.output_size)

    def start(self, x, sequences):
        return (self.linear(x),)

    def forward(self, tokens, state):
        return self.following(tokens) + state[0][:, None] + 9 * (torch.arange(state[0].shape[1]) == 0), state


class StatelessGenerator(Generator):
    def start(self, x, sequences):
        return self.linear(x)


class Loss(nn.Module):
    def forward(self, logits, target):
        return functional.cross_entropy(logits.mT, target, reduction="none").sum(1)


class LeakyLoss(Loss):
    def forward(self, logits, target):
        return super().forward(logits, target) / target.shape[1]


class LengthError(colonnade.MeanMetric):
    def per_row(self, predicted, target):
        return abs(predicted.lengths - target.lengths)


def check(kind, cls):
    with temporary_registrations():
        getattr(colonnade, f"register_{kind}")("mine", *([] if kind == "combiner" else ["sequence"]))(cls)
        check_component(cls)


@pytest.mark.parametrize(
    ("kind", "cls"),
    [
        ("encoder", Encoder),
        ("combiner", Combiner),
        ("decoder", Tagger),
        ("decoder", Generator),
        ("loss", Loss),
        ("metric", LengthError),
    ],
)
def test_sound_parts_pass(kind, cls):
    check(kind, cls)


@pytest.mark.parametrize(
    ("kind", "cls", "message"),
    [
        ("encoder", LeakyEncoder, "depends on the other rows"),
        ("decoder", FlatTagger, r"logits of shape \[batch, length, "),
        ("decoder", StatelessGenerator, "must be a tuple of tensors"),
        ("loss", LeakyLoss, "depends on the other rows"),
    ],
)
def test_faults_are_named(kind, cls, message):
    with pytest.raises(ComponentError, match=message):
        check(kind, cls)
