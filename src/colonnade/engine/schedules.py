"""The forms in which `configure_optimizers` may give its optimizers and schedulers, and their state."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from colonnade.errors import TrainingError, quote


class Schedule(NamedTuple):
    """A learning-rate scheduler that steps after every `frequency` epochs or steps, as `interval` says.

    `monitor` names the logged value that a `ReduceLROnPlateau` follows.
    """

    scheduler: Any
    interval: str = "epoch"
    frequency: int = 1
    monitor: str | None = None


def optimizers_of(given: Any) -> tuple[list[Optimizer], list[Schedule]]:
    """Return the optimizers and the schedules in whatever `configure_optimizers` gave."""
    entries, schedules = given if isinstance(given, Sequence) else [given], []
    if len(entries) == 2 and all(isinstance(each, list | tuple) for each in entries):
        entries, schedules = entries[0], [_schedule(each, None) for each in entries[1]]
    optimizers = []
    for entry in entries:
        if isinstance(entry, Mapping) and entry.keys() <= {"optimizer", "lr_scheduler", "monitor"}:
            if entry.get("lr_scheduler") is not None:
                schedules.append(_schedule(entry["lr_scheduler"], entry.get("monitor")))
            entry = entry.get("optimizer")
        optimizers.append(entry)
    if not optimizers or not all(isinstance(each, Optimizer) for each in optimizers):
        raise TrainingError(
            f"configure_optimizers gave {quote(given)}. Return an optimizer, a list of them, "
            "([optimizers], [schedulers]), or {'optimizer': ..., 'lr_scheduler': ...}."
        )
    return optimizers, schedules


def _schedule(given: Any, monitor: str | None) -> Schedule:
    keys = {"monitor": monitor, **(given if isinstance(given, Mapping) else {"scheduler": given})}
    keys.pop("name", None)  # Lightning's label for its loggers.
    if hasattr(keys.get("scheduler"), "step") and keys.keys() <= set(Schedule._fields):
        schedule = Schedule(**keys)
        if schedule.interval in ("step", "epoch") and schedule.frequency >= 1:
            return schedule
    raise TrainingError(
        f"configure_optimizers gave the schedule {quote(given)}. Give a scheduler, or a dict with the key "
        "scheduler, and optionally interval ('step' or 'epoch'), frequency and monitor."
    )


def scheduler_state(scheduler: Any) -> Any:
    """Return a scheduler's state, in which any scheduler that it wraps is replaced by its own state."""

    def plain(value: Any) -> Any:
        if isinstance(value, LRScheduler):
            return scheduler_state(value)
        if isinstance(value, Mapping):
            return {key: plain(each) for key, each in value.items()}
        return type(value)(map(plain, value)) if type(value) in (list, tuple) else value

    return plain(scheduler.state_dict())


def load_scheduler_state(scheduler: Any, state: Any) -> None:
    """Restore what `scheduler_state` returned. A wrapped scheduler is loaded in place."""

    def restored(own: Any, saved: Any) -> Any:
        if isinstance(own, LRScheduler):
            load_scheduler_state(own, saved)
            return own
        if isinstance(own, Counter):  # MultiStepLR's milestones.
            return Counter(saved)
        if isinstance(own, Mapping) and isinstance(saved, Mapping):
            return {key: restored(own.get(key), each) for key, each in saved.items()}
        if type(own) in (list, tuple) and type(saved) is type(own) and len(own) == len(saved):
            return type(own)(map(restored, own, saved))
        return saved

    scheduler.load_state_dict(restored(scheduler.state_dict(), state))
