"""Values that a Task logs, reduced over an epoch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from colonnade.errors import TrainingError, quote

Reduce = Literal["mean", "sum", "min", "max"]


def count_rows(batch: Any) -> int | None:
    """The rows in a batch: the length of the first tensor, array or list of strings in it."""
    if hasattr(batch, "num_rows"):
        return int(batch.num_rows)
    if hasattr(batch, "shape"):
        return int(batch.shape[0]) if len(batch.shape) else None
    if isinstance(batch, Mapping):
        batch = list(batch.values())
    if isinstance(batch, tuple | list):
        for item in batch:
            if (rows := count_rows(item)) is not None:
                return rows
        return len(batch) if batch and all(isinstance(item, str | int | float) for item in batch) else None
    return None


@dataclass
class Log:
    # name: [reduction, value, weight]. A mean's value is its weighted sum, so that logs merge exactly.
    entries: dict[str, list[Any]] = field(default_factory=dict)

    def add(self, name: str, value: Any, reduce: Reduce, rows: float) -> None:
        if reduce not in ("mean", "sum", "min", "max"):
            raise TrainingError(f"log({quote(name)}): reduce is {quote(reduce)}. Use mean, sum, min or max.")
        try:
            number = float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError):
            raise TrainingError(
                f"log({quote(name)}) takes one number, not {quote(value)}. Reduce it first, as with .mean()."
            ) from None
        if reduce == "mean":
            number = number * rows if rows else 0.0
        entry = self.entries.get(name)
        if entry is None:
            self.entries[name] = [reduce, number, rows]
        elif entry[0] != reduce:
            raise TrainingError(
                f"log({quote(name)}) is reduced by both {entry[0]} and {reduce}. Use two names."
            )
        elif reduce in ("mean", "sum"):
            entry[1] += number
            entry[2] += rows
        else:
            entry[1] = (min if reduce == "min" else max)(entry[1], number)

    def result(self) -> dict[str, float]:
        return {
            name: value if reduce != "mean" else value / rows if rows else float("nan")
            for name, (reduce, value, rows) in self.entries.items()
        }
