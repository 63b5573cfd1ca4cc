"""Values that a Task logs, reduced over an epoch."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from colonnade.errors import TrainingError, quote
from colonnade.system.group import Group

Reduce = Literal["mean", "sum", "min", "max"]


@dataclass
class Log:
    """The running reduction of each value that was logged, by its name."""

    # name: [reduction, value, weight]. A mean's value is its weighted sum, so that logs merge exactly.
    entries: dict[str, list[Any]] = field(default_factory=dict)

    def add(self, name: str, value: Any, reduce: Reduce, rows: float) -> None:
        """Take in one value. `rows` is its weight in a mean."""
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
        self._add(name, reduce, number, rows)

    def over(self, group: Group) -> "Log":
        """Return a log that merges those of all ranks. Every rank must call this."""
        total = Log()
        for entries in group.gather(self.entries):
            for name, entry in entries.items():
                total._add(name, *entry)
        return total

    def _add(self, name: str, reduce: Reduce, number: float, rows: float) -> None:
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
        elif math.isnan(number) or (number < entry[1] if reduce == "min" else number > entry[1]):
            entry[1] = number  # A NaN stays, wherever in the epoch it came.

    def result(self) -> dict[str, float]:
        """Return each name's reduced value. A mean over no rows is NaN."""
        return {
            name: value if reduce != "mean" else value / rows if rows else math.nan
            for name, (reduce, value, rows) in self.entries.items()
        }
