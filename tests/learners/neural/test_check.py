"""Each check finds the fault that it is for."""

import numpy as np
import pytest
import torch
from torch import nn

import colonnade
from colonnade import ComponentError
from colonnade.testing import check_component, temporary_registrations


class Part(nn.Module):
    """Sound as an encoder, a combiner, and a decoder of a number."""

    def __init__(self, input_size):
        super().__init__()
        self.linear = nn.Linear(input_size, 1)

    def forward(self, x):
        return self.linear(x)


class Error(nn.Module):
    def forward(self, logits, target):
        return (logits - target) ** 2


class Bias(colonnade.Metric):
    def __init__(self):
        self.total, self.rows = 0.0, 0

    def update(self, predicted, target):
        self.total, self.rows = self.total + (predicted - target).sum(), self.rows + len(target)

    def merge(self, other):
        self.total, self.rows = self.total + other.total, self.rows + other.rows

    def result(self):
        return self.total / self.rows if self.rows else np.nan


class Longest(colonnade.Accumulator):
    length = 1

    def update(self, cells):
        self.length = max(self.length, *(len(cell or "") for cell in cells.to_pylist()))

    def merge(self, other):
        self.length = max(self.length, other.length)

    def result(self):
        return self.length


class Length(colonnade.FeatureType):
    longest = 1

    def statistics(self):
        return Longest()

    def fit(self, statistics, from_text):
        self.longest = statistics.result()

    def state(self):
        return {"longest": self.longest}

    def load_state(self, state):
        self.longest = state["longest"]

    def encode(self, cells, notes):
        return np.array([len(cell or "") for cell in cells.to_pylist()]) / self.longest


class Linear(colonnade.ModelType):
    def __init__(self, config, layout):
        super().__init__(config, layout)
        width = sum(self.input_sizes.values())
        self.heads = nn.ModuleList(nn.Linear(width, each.output_size) for each in layout.outputs)

    def join(self, inputs):
        return torch.column_stack(list(self.columns(inputs).values())).float()

    def forward(self, inputs):
        x = self.join(inputs)
        return {each.name: head(x) for each, head in zip(self.layout.outputs, self.heads, strict=True)}


SOUND = {
    "encoder": Part,
    "combiner": Part,
    "decoder": Part,
    "loss": Error,
    "metric": Bias,
    "feature_type": Length,
    "model_type": Linear,
}


def check(kind, **changes):
    cls = type("Mine", (SOUND[kind],), changes)
    served = ["number"] if kind in ("encoder", "decoder", "loss", "metric") else []
    getattr(colonnade, f"register_{kind}")("mine", *served)(cls)
    return check_component(
        cls, cells=["x" * size for size in range(1, 61)] if kind == "feature_type" else None
    )


def also(sound, **attributes):
    """A constructor that sets more attributes, each from a function."""

    def init(self, input_size):
        sound.__init__(self, *([input_size] if sound is Part else []))
        for name, make in attributes.items():
            setattr(self, name, make())

    return init if sound is Part else lambda self: init(self, None)


def add_batch_mean(self, predicted, target):
    self.total, self.rows = self.total + (predicted - target).mean(), self.rows + 1


class Unmerged(Longest):
    def merge(self, other):
        pass


@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_component_passes(kind):
    assert check(kind) is None


FAULTS = {
    "flat": ("encoder", r"\[batch, width\]", {"forward": lambda self, x: self.linear(x)[:, 0]}),
    "raises": ("encoder", "training. ZeroDivisionError", {"forward": lambda self, x: 1 / 0}),
    "unused weight": (
        "encoder",
        "no gradient: 'spare'",
        {"__init__": also(Part, spare=lambda: nn.Parameter(torch.ones(1)))},
    ),
    "rounds": ("encoder", "always 0", {"forward": lambda self, x: self.linear(x).round()}),
    "centres": ("encoder", "other rows", {"forward": lambda self, x: self.linear(x - x.mean())}),
    "random": (
        "encoder",
        "differently each time",
        {"forward": lambda self, x: self.linear(nn.functional.dropout(x))},
    ),
    "unsaved": (
        "encoder",
        "saved and loaded",
        {
            "__init__": also(Part, shift=lambda: torch.randn(1)),
            "forward": lambda self, x: self.linear(x) + self.shift,
        },
    ),
    "squeezes": ("combiner", "few rows", {"forward": lambda self, x: self.linear(x).squeeze(0)}),
    "detaches": ("combiner", "back to its input", {"forward": lambda self, x: self.linear(x.detach())}),
    "wide": ("decoder", r"\[batch, 1\]", {"forward": lambda self, x: self.linear(x).repeat(1, 2)}),
    "mean": ("loss", "one value for each row", {"forward": lambda self, x, y: (x - y).abs().mean()}),
    "steps": ("loss", "back to its input", {"forward": lambda self, x, y: (x - y).abs().ceil()}),
    "relative": ("loss", "other rows", {"forward": lambda self, x, y: (x - y) ** 2 / (1 + y.abs().max())}),
    "unsaved scale": (
        "loss",
        "saved and loaded",
        {
            "__init__": also(Error, scale=lambda: torch.rand(1)),
            "forward": lambda self, x, y: self.scale * (x - y) ** 2,
        },
    ),
    "batch means": ("metric", "depends on the batch size", {"update": add_batch_mean}),
    "no merge": (
        "metric",
        "merged from parts",
        {"merge": lambda self, other: self.rows or vars(self).update(vars(other))},
    ),
    "no state": ("metric", "loses data", {"state": lambda self: {}}),
    "no rows": ("metric", "with no rows", {"result": lambda self: self.total / self.rows}),
    "short": ("feature_type", "must encode", {"encode": lambda self, cells, notes: np.zeros(2)}),
    "nulls": (
        "feature_type",
        "TypeError",
        {"encode": lambda self, cells, notes: np.array([len(cell) for cell in cells.to_pylist()])},
    ),
    "ranks": (
        "feature_type",
        "other rows",
        {"encode": lambda self, cells, notes: Length.encode(self, cells, notes).argsort() / 60},
    ),
    "forgets": ("feature_type", "load_state", {"load_state": lambda self, state: None}),
    "unmerged": ("feature_type", "merged from parts", {"statistics": lambda self: Unmerged()}),
    "no dict": ("model_type", "must give a dict", {"forward": lambda self, inputs: self.join(inputs)}),
    "sums": ("model_type", "other rows", {"join": lambda self, inputs: Linear.join(self, inputs).cumsum(0)}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_found_and_the_component_named(fault):
    kind, words, changes = FAULTS[fault]
    with pytest.raises(ComponentError, match=f"^The {kind.replace('_', ' ')} 'mine'.*{words}"):
        check(kind, **changes)


def test_options_reach_the_component():
    with pytest.raises(colonnade.ConfigError, match=r"loss\.delta: should be greater than 0"):
        check_component("huber", {"delta": -1})


def test_what_is_not_registered_is_refused():
    with pytest.raises(ComponentError, match="Did you mean 'tabnet'"):
        check_component("tabnett")
    with pytest.raises(ComponentError, match="not a registered component"):
        check_component(Part)


def test_a_temporary_registration_ends_with_its_scope_even_after_an_error():
    with pytest.raises(KeyError), temporary_registrations():
        colonnade.register_combiner("brief")(Part)
        raise KeyError
    with pytest.raises(ComponentError, match="no component named 'brief'"):
        check_component("brief")
