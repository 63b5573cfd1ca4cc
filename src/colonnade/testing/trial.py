"""A small model around one component, trained for a few steps on made-up rows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from colonnade.config.load import resolve
from colonnade.engine.callbacks import Callback
from colonnade.engine.task import Task
from colonnade.errors import ComponentError
from colonnade.features.synthesize import synthesize
from colonnade.model import Model
from colonnade.registry import Component, lookup

ROWS = 60
MISSING_EVERY = 13
INPUT, OUTPUT = "input", "output"  # The features that the component serves.
TRAINER = {"epochs": 1, "batch_size": 14, "use_mixed_precision": False, "optimizer": "adamw"}


class Gradients(Callback):
    """Records the weights that had a gradient at some step (`given`), and one other than 0 (`moving`)."""

    def __init__(self) -> None:
        self.given: set[str] = set()
        self.moving: set[str] = set()

    def on_train_batch_end(self, trainer: Any, task: Task, outputs: Any, batch: Any, batch_idx: int) -> None:
        for name, weight in task.named_parameters():
            if weight.grad is not None:
                self.given.add(name)
                if weight.grad.to_dense().any():
                    self.moving.add(name)


@dataclass
class Trial:
    """What each check is given: the component, the model that was trained around it, and its rows."""

    component: Component
    feature_type: str | None
    table: pa.Table
    model: Model
    gradients: Gradients

    def fail(self, problem: str) -> ComponentError:
        """Return the error to raise, in which `problem` ends a sentence that names the component."""
        scope = f", for a {self.feature_type} feature," if self.feature_type else ""
        return CheckError(f"The {self.component}{scope} {problem}")

    def expect_same(self, first: ArrayLike, second: ArrayLike, problem: str, within: float = 1e-5) -> None:
        """Raise `problem` unless the two arrays agree to the tolerance `within`."""
        one, other = np.asarray(first, np.float64), np.asarray(second, np.float64)
        if not np.allclose(one, other, rtol=within, atol=within, equal_nan=True):
            raise self.fail(f"{problem} The largest difference is {np.abs(one - other).max():.3g}.")

    @contextmanager
    def doing(self, what: str) -> Iterator[None]:
        """Report any error as the component's."""
        try:
            yield
        except CheckError:
            raise
        except Exception as error:
            raise self.fail(f"fails in {what}. {type(error).__name__}: {error}") from error


class CheckError(ComponentError):
    """A check's own finding, which names the component already."""


def start(
    component: Component, options: Mapping[str, Any], feature_type: str | None, cells: Sequence[Any] | None
) -> Trial:
    """Build and train the small model for a component. `check_component` documents the arguments."""
    config = resolve(_config(component, dict(options), feature_type))
    table = pa.Table.from_batches(list(synthesize(config, ROWS)))
    own = [
        each.column for each in (*config.input_features, *config.output_features) if each.type == feature_type
    ]
    columns: dict[str, pa.Array] = {}
    sources = {each.column: each.source for each in config.output_features if each.source}
    for position, name in enumerate(table.column_names):
        column = table[sources.get(name, name)].combine_chunks()  # Each token is its own tag.
        if cells is not None and name in own:
            column = pa.array(list(islice(cycle(cells), position, position + ROWS)))
        rows = np.arange(ROWS)
        columns[name] = column.take(
            pa.array(rows, mask=(rows + position) % MISSING_EVERY == MISSING_EVERY - 1)
        )
    model = Model(config, device="cpu", workers=1, threads=1, progress=False)
    trial = Trial(component, feature_type, pa.table(columns), model, Gradients())
    with trial.doing("training"):
        model.train(trial.table, callbacks=[trial.gradients])
    return trial


def _config(component: Component, options: dict[str, Any], feature_type: str | None) -> dict[str, Any]:
    section = options | {"type": component.name}
    # An encoder with weights lies before every other part, so a gradient that stops on the way shows.
    inputs: list[dict[str, Any]] = [
        {"name": "amount", "type": "number", "encoder": {"type": "dense", "output_size": 5}},
        {"name": "label", "type": "category"},
    ]
    outputs: list[dict[str, Any]] = [{"name": OUTPUT, "type": "number"}]
    config: dict[str, Any] = {
        "input_features": inputs,
        "output_features": outputs,
        "combiner": {"type": "ensemble", "num_members": 2, "num_fc_layers": 1, "output_size": 16},
        "trainer": TRAINER,
    }
    # Two columns, since an encoder may take them in one call.
    own = [{"name": name, "type": feature_type} for name in (INPUT, f"other {INPUT}")]
    match component.kind:
        case "encoder":
            inputs += [each | {"encoder": section} for each in own]
        case "feature_type":
            inputs += [each | {"preprocessing": options} for each in own]
            if lookup("feature_type", feature_type).cls.output_defaults:
                outputs.append({"name": "own", "type": feature_type, "preprocessing": options})
        case "decoder" | "loss":
            outputs[0] |= {"type": feature_type, component.kind: section}
        case "metric":
            outputs[0] |= {"type": feature_type, "metrics": [section]}
        case "learner":
            inputs[:] = [
                {"name": name, "type": name} for name in ("number", "category", "binary", "date", "set")
            ]
            types = [feature_type] if feature_type else ["number", "binary", "category"]
            outputs[:] = [{"name": f"{name} {OUTPUT}", "type": name} for name in types]
            del config["combiner"]
            config["learners"] = [section]
        case "combiner" | "model_type":
            inputs.append({"name": "flag", "type": "binary"})
            types = [feature_type] if feature_type else ["number", "binary", "category"]
            outputs[:] = [{"name": name, "type": name} for name in types]
            del config["combiner"]
            whole = component.kind == "model_type"
            config |= options | {"model_type": component.name} if whole else {"combiner": section}
    writes = component.kind != "feature_type" and lookup("feature_type", outputs[0]["type"]).cls.stepwise
    if writes or getattr(component.cls, "reads_steps", False):
        inputs.append({"name": "words", "type": "sequence", "encoder": "embed"})
    return config
