"""Lightning's `log`: values for each step and each epoch, and where each of them goes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from colonnade.engine.logs import Log
from colonnade.engine.task import Stage
from colonnade.errors import TrainingError, quote
from colonnade.system.group import SOLO, Group


class Route(NamedTuple):
    """Where a logged value goes, besides `callback_metrics`."""

    plain_name: str  # Without the `_step` or `_epoch` of a value that is logged for both.
    prog_bar: bool
    logger: bool
    loader: int | None


def is_metric(value: Any) -> bool:
    """Return whether the value is a torchmetrics Metric, without importing that slow library."""
    return "torchmetrics" in sys.modules and isinstance(value, sys.modules["torchmetrics"].Metric)


@dataclass
class LoggingStage(Stage):
    """A stage that also keeps the values of the current batch, and torchmetrics objects.

    The epoch's numbers are in the engine's `log`, so they merge across workers and go into checkpoints.
    """

    step_log: Log = field(default_factory=Log)
    routes: dict[str, Route] = field(default_factory=dict)
    objects: dict[str, str] = field(default_factory=dict)  # Each logged Metric's path in the module.
    step_objects: dict[str, str] = field(default_factory=dict)  # Those that have no epoch's value.
    computed: dict[str, float] = field(default_factory=dict)
    paths: dict[int, str] = field(default_factory=dict)  # The path of each submodule, by its id.
    loader: int | None = None  # The current loader's number, if there are several.
    in_batch: bool = False
    accepts: bool = False  # Whether the running hook may log.

    @contextmanager
    def accepting(self, in_batch: bool = False) -> Iterator[None]:
        """Let the hooks within the block log."""
        before, self.accepts, self.in_batch = (self.accepts, self.in_batch), True, in_batch
        try:
            yield
        finally:
            self.accepts, self.in_batch = before

    def path_of(self, module: torch.nn.Module, name: str, metric: Any) -> str:
        """Return where a Metric is in the module. That names it alike on all workers and after a resume."""
        if id(metric) not in self.paths:
            self.paths = {id(part): path for path, part in module.named_modules()}
        if id(metric) not in self.paths:
            raise TrainingError(f"log({quote(name)}) was given a Metric that is no attribute of the module.")
        return self.paths[id(metric)]

    def step_values(self, group: Group = SOLO) -> dict[str, float]:
        """Return the values of the batch, and forget them."""
        log, self.step_log = self.step_log, Log()
        return self._merged(log, group)

    def epoch_values(self, module: torch.nn.Module, group: Group) -> dict[str, float]:
        """Return the epoch's values so far. Each Metric is computed once, as a later hook may reset it."""
        # A worker that got no batch has logged nothing, but must take part when a Metric is computed.
        self.objects = {name: path for own in group.gather(self.objects) for name, path in own.items()}
        for name, path in self.objects.items():
            if name not in self.computed:
                metric: Any = module.get_submodule(path)
                value = metric.compute()
                if not isinstance(value, torch.Tensor) or value.numel() != 1:
                    raise TrainingError(
                        f"log({quote(name)}) got a Metric that computes {quote(value)}, not one number. "
                        "Log the parts of its compute() when the epoch ends."
                    )
                self.computed[name] = value.item()
        return self._merged(self.log, group) | self.computed

    def _merged(self, log: Log, group: Group) -> dict[str, float]:
        if group.size > 1:
            self.routes = {name: route for own in group.gather(self.routes) for name, route in own.items()}
        return log.over(group).result()

    def reset_metrics(self, module: torch.nn.Module) -> None:
        """Reset the Metrics that were logged, as an epoch ends."""
        for path in (*self.objects.values(), *self.step_objects.values()):
            metric: Any = module.get_submodule(path)
            metric.reset()
        self.objects, self.step_objects, self.computed = {}, {}, {}


def metric_states(module: torch.nn.Module) -> dict[str, Any]:
    """Return what the module's Metrics have counted so far, which its `state_dict` leaves out."""
    parts: Iterator[tuple[str, Any]] = module.named_modules()
    return {
        path: {
            "_update_count": part._update_count,
            **{name: _copied(getattr(part, name)) for name in part._defaults},
        }
        for path, part in parts
        if is_metric(part)
    }


def _copied(state: torch.Tensor | list[torch.Tensor]) -> Any:
    return list(state) if isinstance(state, list) else state.clone()


def load_metric_states(module: torch.nn.Module, states: dict[str, Any], device: torch.device) -> None:
    """Restore what `metric_states` returned."""
    for path, part in module.named_modules():
        if is_metric(part) and path in states:
            for name, value in states[path].items():
                setattr(part, name, value)
            part.to(device)
