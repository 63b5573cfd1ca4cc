"""What every format and every compression works on, whichever kind of model it came from."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from colonnade.engine.callbacks import Callback
from colonnade.engine.task import Task
from colonnade.export.compression.trained import Form
from colonnade.predict.scores import Score

Arrays = dict[str, NDArray[Any]]

SEED = 42  # The seed of fine-tuning.


@dataclass(frozen=True)
class Port:
    """An input or an output of the exported module."""

    name: str
    dtype: str  # float32 or int32.
    shape: tuple[int | None, ...]  # None is any size: first the batch, then the length of a padded input.
    unit: float | None = None  # An output's errors count against this, by default its largest value.

    def entry(self) -> dict[str, Any]:
        """Return this port's entry in the file's metadata."""
        return {"name": self.name, "dtype": self.dtype, "shape": list(self.shape)}


@dataclass(frozen=True)
class Probe:
    """A batch that a written file is checked on."""

    kind: str  # What its values are: data, missing, unseen or very large.
    arrays: Arrays  # By the inputs' names.
    # Of a declared model: the columns that ONNX takes raw, and the columns that `predict` gives.
    raw: Arrays = field(default_factory=dict)
    predicted: Arrays = field(default_factory=dict)
    repeats: bool = False  # Its rows are made from those of an earlier batch.

    @property
    def rows(self) -> int:
        return len(next(iter(self.arrays.values())))


class Subject(ABC):
    """A copy of a model, which may be changed freely.

    The module's Parameters are the learned weights. Whatever must stay exact is a buffer.
    """

    module: nn.Module  # In eval mode. It maps the `inputs` to a tuple of the `outputs`.
    task: Task | None  # It trains the module's own Parameters, under other names.
    inputs: list[Port]
    outputs: list[Port]
    example: tuple[Tensor, ...]  # A batch of the inputs, with at least 2 along every axis of any size.
    metadata: dict[str, Any]  # As JSON: what must be done before the module is called, and after.
    probes: list[Probe]
    brought: Mapping[str, Form] = MappingProxyType({})  # The parameters that came compressed, by name.
    rounds_activations = False  # Whether it came with values between its layers rounded to 8 bits.

    @abstractmethod
    def _copy_model(self) -> None:
        """Set `module` and `task` to a new copy of the model."""

    @abstractmethod
    def fit(self, task: Task, callbacks: Sequence[Callback], epochs: int) -> None:
        """Train the task on the training set that the export was given."""

    @abstractmethod
    def scores(self) -> dict[str, Score]:
        """Return each output's main metric for the weights as they are now, or nothing without targets."""

    @abstractmethod
    def parts(self) -> dict[str, nn.Module]:
        """Return the module's parts, by the names that an error message gives them."""

    def fresh(self) -> Self:
        """Return a copy of this subject that has the original model's weights again."""
        other = copy.copy(self)
        other._copy_model()
        return other

    def run(self, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
        """Run the module on arrays by input name, and return arrays by output name."""
        with torch.no_grad():
            outputs = self.module.eval()(*(torch.from_numpy(arrays[port.name]) for port in self.inputs))
        return {port.name: each.numpy() for port, each in zip(self.outputs, outputs, strict=True)}

    def program(self, module: nn.Module | None = None, more: tuple[Tensor, ...] = ()) -> ExportedProgram:
        """Capture the module with torch.export, or another that has the same inputs and then `more`."""
        axes = tuple(
            {axis: Dim.DYNAMIC for axis, size in enumerate(port.shape) if size is None}
            for port in self.inputs
        )
        return capture(module or self.module, self.example + more, axes + ({0: Dim.DYNAMIC},) * len(more))


def label_name(entry: Mapping[str, Any]) -> str:
    """Return the name under which a file's runner gives the labels of the output with this metadata."""
    return f"{entry.get('feature', entry['name'])}_predictions"


def capture(
    module: nn.Module, example: tuple[Tensor, ...], axes: tuple[dict[int, Any], ...]
) -> ExportedProgram:
    """Trace a module whose `forward` takes `*tensors`. `axes` gives each tensor's axes of any size."""
    with torch.no_grad(), any_length():
        return torch.export.export(module.eval(), example, dynamic_shapes=(axes,))


@contextmanager
def any_length() -> Iterator[None]:
    """Let an LSTM or a GRU take any length. By default, torch unrolls it over the example's steps."""
    try:
        from torch.export import _patches as patches
    except ImportError:  # An older torch. The layer is then refused by name.
        yield
        return
    with patches.register_lstm_while_loop_decomposition(), patches.register_gru_while_loop_decomposition():
        yield
