"""What turns encoded rows into logits, and the settings that say where it runs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from colonnade.errors import ConfigError, quote
from colonnade.predict.scores import Scores
from colonnade.system import torchrun
from colonnade.system.group import SOLO, Group
from colonnade.tables.ragged import Array

Inputs = Mapping[str, Array]  # Encoded rows, by the layout's group.
Logits = dict[str, Any]  # By output: an array of `[rows, output_size]`, or what was `Written` in tokens.

MAX_LANES = 4  # More would wait for the one thread that reads.


def check_count(name: str, value: Any) -> None:
    """Refuse the argument `name` unless its value is None or a whole number of 1 or more."""
    if value is not None and (not hasattr(value, "__index__") or value < 1):
        raise ConfigError(f"{name} must be a whole number, 1 or more, not {quote(value)}.")


def check_seed(seed: int) -> None:
    """Refuse a random seed that numpy or torch wouldn't take."""
    if not hasattr(seed, "__index__") or not 0 <= seed < 2**63:
        raise ConfigError(f"random_seed must be a whole number, 0 or more, not {quote(seed)}.")


@dataclass(frozen=True)
class Compute:
    """Where and how a call runs. `Model` documents the first four settings."""

    device: str = "auto"
    threads: int | None = None
    workers: int | None = None
    progress: bool = False
    group: Group = SOLO

    def __post_init__(self) -> None:
        check_count("threads", self.threads)

    @property
    def allows_cpu(self) -> bool:
        """Whether the device leaves room for a saved graph, which runs on the CPU alone."""
        return self.device in ("auto", "cpu")

    @property
    def is_alone(self) -> bool:
        """Whether this process does all the work of a call."""
        return (
            not torchrun.place() if self.workers is None else type(self.workers) is int and self.workers == 1
        )

    def within(self, group: Group) -> "Compute":
        """Return the settings of one rank of a group. Only the first rank shows progress."""
        return replace(self, group=group, progress=self.progress and group.leads)


class Predictor(ABC):
    """Encoded arrays in, logits out, as numpy. A saved graph, a torch module and an exported file are one.

    Reading, encoding, calibration and decoding belong to the pipeline, so they are the same for all.
    """

    batch_size: int  # The most rows in one call of `logits`.
    lanes: int = 1  # How many threads may call `logits` at once.
    is_slow: bool = False  # Whether reading and writing a row cost nothing beside answering it.

    @abstractmethod
    def logits(self, inputs: Inputs, truths: Mapping[str, Any]) -> Logits:
        """Return each output's logits for one batch.

        `truths` has the true tokens of those outputs that must be scored while they are written.
        """

    def scores(self, overall: bool = False) -> list[Scores]:
        """Return an empty accumulator of each output's loss and metrics, with its `overall` statistics."""
        raise NotImplementedError(f"A {type(self).__name__} can't be scored.")

    def fingerprint(self) -> str:
        """Return a hash that differs between predictors whose answers may differ."""
        raise NotImplementedError(f"A {type(self).__name__} has no fingerprint.")

    def session(self) -> AbstractContextManager[Any]:
        """Prepare the process for many calls of `logits`, and restore it afterwards."""
        return nullcontext()

    def for_one_row(self) -> AbstractContextManager[Any]:
        """Do as `session` does, but only so much as is worth it for a single row."""
        return nullcontext()

    def start_thread(self) -> None:  # noqa: B027 - most predictors need nothing
        """Prepare a new thread, on which `logits` will be called."""
