"""A user's own torch module as the subject of an export."""

import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from colonnade.engine.callbacks import Callback
from colonnade.engine.loaders import loader_of
from colonnade.engine.task import Task
from colonnade.engine.trainer import Trainer
from colonnade.errors import ComponentError, ConfigError, DataError, quote
from colonnade.export.compression.trained import rounds_activations, unmarked
from colonnade.export.subject import SEED, Port, Probe, Subject
from colonnade.predict.recipe import FORMAT_VERSION
from colonnade.predict.scores import Score
from colonnade.version import __version__

BATCH_ROWS, BATCHES = 64, 32
LARGE = 100.0  # The very large probes multiply their floats by this.


def _narrowed(x: Tensor) -> Tensor:
    wanted = torch.float32 if x.is_floating_point() else torch.int32
    return x if x.dtype == wanted else x.to(wanted)


def _named(output: Any) -> dict[str, Any]:
    if isinstance(output, Mapping):
        return {str(name): each for name, each in output.items()}
    if isinstance(output, tuple | list):
        names = getattr(output, "_fields", [f"output_{at}" for at in range(len(output))])
        return dict(zip(names, output, strict=True))
    return {"output": output}


def _argument_names(module: nn.Module, count: int) -> list[str]:
    given = inspect.signature(module.forward).parameters.values()
    names = [each.name for each in given if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return names[:count] if len(names) >= count else [f"input_{at}" for at in range(count)]


class Tensors(nn.Module):
    """Wraps a module so that it takes and gives float32 and int32, whatever its own types are."""

    def __init__(self, model: nn.Module, dtypes: list[torch.dtype], keywords: list[str] | None) -> None:
        super().__init__()
        self.model, self.dtypes, self.keywords = model, dtypes, keywords

    def named(self, *tensors: Tensor) -> dict[str, Any]:
        """Call the module with the tensors cast to its own types, and return its outputs by name."""
        own = [x if x.dtype == dtype else x.to(dtype) for x, dtype in zip(tensors, self.dtypes, strict=True)]
        if self.keywords is None:
            return _named(self.model(*own))
        return _named(self.model(**dict(zip(self.keywords, own, strict=True))))

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(_narrowed(each) for each in self.named(*tensors).values())


class Own(Subject):
    """A user's own torch module, made ready for export.

    `example` is a batch of the module's arguments: a tensor, a tuple of them, or a dict by keyword. A batch
    of `data` starts with the same arguments, and the item after them is the first output's target. `classes`
    labels the values of that output.
    """

    module: Tensors
    classes: dict[str, list[Any]]  # Labels, by the name of the output whose last axis they stand for.

    def __init__(
        self,
        model: nn.Module,
        example: Any,
        data: Any = None,
        training_set: Any = None,
        classes: Sequence[Any] | None = None,
    ) -> None:
        self.model, self.data, self.training_set = model, data, training_set
        self.keywords = list(example) if isinstance(example, Mapping) else None
        given = list(_named(example).values())
        if not given or not all(isinstance(x, Tensor) and x.ndim and len(x) for x in given):
            raise ConfigError(
                "example must be a batch of the module's arguments, with the rows first: a tensor, or a "
                f"tuple or dict of tensors. It is {quote(example)}."
            )
        self.dtypes = [x.dtype for x in given]
        self._copy_model()
        given = [_narrowed(x.detach().cpu()) for x in given]
        self.example = tuple(x[torch.arange(3) % len(x)] for x in given)
        names = self.keywords or _argument_names(model, len(given))
        self.inputs = [_port(name, x) for name, x in zip(names, self.example, strict=True)]
        self.outputs = [_port(name, x) for name, x in self._first_outputs().items()]
        first = self.outputs[0]
        self.classes = {} if classes is None else {first.name: np.asarray(classes).tolist()}
        if classes is not None and first.shape != (None, len(classes)):
            raise ConfigError(
                f"classes has {len(classes)} labels, but a row of the output {quote(first.name)} has the "
                f"shape {list(first.shape[1:])}. Give one label for each of its values."
            )
        self.metadata = {
            "format_version": FORMAT_VERSION,
            "colonnade_version": __version__,
            "inputs": [self._entry(port) for port in self.inputs],
            "outputs": [self._entry(port) for port in self.outputs],
        }
        self.probes = list(self._probes(given))

    def _copy_model(self) -> None:
        model, forms = unmarked(self.model)
        self.brought = {f"model.{name}": form for name, form in forms.items()}
        self.rounds_activations = rounds_activations(model)
        self.task = model if isinstance(model, Task) else None
        self.module = Tensors(model, self.dtypes, self.keywords).eval()

    def parts(self) -> dict[str, nn.Module]:
        return {
            f"module {quote(name)} ({type(each).__name__})" if name else f"module {type(each).__name__}": each
            for name, each in self.module.model.named_modules()
        }

    def _first_outputs(self) -> dict[str, Tensor]:
        name = type(self.model).__name__
        try:
            with torch.no_grad():
                outputs = self.module.named(*self.example)
        except Exception as error:
            raise ComponentError(f"The module {name} fails on 3 rows of the example: {error}") from error
        if not outputs or not all(isinstance(x, Tensor) and x.shape[:1] == (3,) for x in outputs.values()):
            raise ComponentError(
                f"The module {name} must give a tensor, or a flat tuple or dict of tensors, each with the "
                "rows first. Wrap it in a module that does."
            )
        return {own: _narrowed(x) for own, x in outputs.items()}

    def _entry(self, port: Port) -> dict[str, Any]:
        return port.entry() | ({"classes": self.classes[port.name]} if port.name in self.classes else {})

    def _batches(self) -> Iterator[tuple[list[Tensor], Any]]:
        """The data's arguments and targets."""
        count = len(self.inputs)
        for batch in () if self.data is None else loader_of(self.data, "test", BATCH_ROWS):
            if isinstance(batch, Mapping):
                names = [port.name for port in self.inputs]
                items: list[Any] = [
                    *map(batch.get, names),
                    *(batch[key] for key in batch if key not in names),
                ]
            else:
                items = list(_named(batch).values())
            found = [getattr(x, "shape", ())[1:] if isinstance(x, Tensor) else None for x in items[:count]]
            if found != [port.shape[1:] for port in self.inputs]:
                raise DataError(
                    "Each batch of the data must start with tensors like the example's, whose rows have the "
                    f"shapes {[list(port.shape[1:]) for port in self.inputs]}."
                )
            yield [_narrowed(x.detach().cpu()) for x in items[:count]], next(iter(items[count:]), None)

    def _probes(self, example: list[Tensor]) -> Iterator[Probe]:
        def probe(kind: str, tensors: list[Tensor], repeats: bool = True) -> Probe:
            arrays = {port.name: x.numpy().copy() for port, x in zip(self.inputs, tensors, strict=True)}
            return Probe(kind, arrays, repeats=repeats)

        batches = [own for own, _ in islice(self._batches(), BATCHES)] or [example]
        yield from (probe("data", own, repeats=False) for own in batches)
        for rows in (1, 7):
            few = [x[torch.arange(rows) % len(x)] for x in batches[0]]
            yield probe("data", few)
            yield probe("very large", [x * LARGE if x.is_floating_point() else x for x in few])

    def fit(self, task: Task, callbacks: Sequence[Callback], epochs: int) -> None:
        if self.training_set is None:
            raise ConfigError("Fine-tuning needs batches to train on. Give a training_set.")
        trainer = Trainer(
            max_epochs=epochs, device="cpu", workers=1, seed=SEED, callbacks=callbacks, progress=False
        )
        trainer.fit(task, self.training_set)

    def scores(self) -> dict[str, Score]:
        """Score the first output: by accuracy if the targets are class numbers, and else by its RMSE."""
        total, count, classifies = 0.0, 0, False
        for tensors, target in self._batches():
            if not isinstance(target, Tensor):
                return {}
            with torch.no_grad():
                output, target = self.module.eval()(*tensors)[0], target.cpu()
            if (
                output.ndim == 2
                and output.shape[1] > 1
                and target.ndim == 1
                and not target.is_floating_point()
            ):
                total, classifies = total + float((output.argmax(1) == target).sum()), True
            elif target.is_floating_point() and target.numel() == output.numel():
                total += float((output.double().flatten() - target.flatten()).square().sum())
            else:
                return {}
            count += target.numel()
        if not count:
            return {}
        if classifies:
            return {self.outputs[0].name: Score("accuracy", total / count, True)}
        return {self.outputs[0].name: Score("root_mean_squared_error", math.sqrt(total / count), False)}


def _port(name: str, x: Tensor) -> Port:
    return Port(name, str(x.dtype).removeprefix("torch."), (None, *x.shape[1:]))
