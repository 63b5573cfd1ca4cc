"""Which weights a run ends with: a moving average, and the best epoch."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from colonnade.engine.task import EnsembleTask, Task


def sparse_parameters(module: torch.nn.Module) -> list[torch.Tensor]:
    """List the embedding tables whose gradients touch only the rows that a batch used."""
    tables = (torch.nn.Embedding, torch.nn.EmbeddingBag)
    return [part.weight for part in module.modules() if isinstance(part, tables) and part.sparse]


def dense_parameters(module: torch.nn.Module) -> list[torch.Tensor]:
    """List the trainable weights, except the tables that have sparse gradients."""
    sparse = {id(weight) for weight in sparse_parameters(module)}
    return [weight for weight in module.parameters() if weight.requires_grad and id(weight) not in sparse]


def all_finite(tensors: Iterable[torch.Tensor]) -> bool:
    """Return whether no tensor holds a NaN or an infinity. Sparse and lazy tensors are skipped."""
    return all(
        each.isfinite().all() for each in tensors if each.layout == torch.strided and not is_lazy(each)
    )


class Average:
    """An exponential moving average of the weights. Sparse tables are too large to average at each step."""

    def __init__(self, task: Task, decay: float) -> None:
        self.decay = decay
        self.live = [weight.detach() for weight in dense_parameters(task)] if decay else []
        self.mean = [weight.clone() for weight in self.live]

    def update(self, step: int) -> None:
        """Move the average towards the weights, after the optimizer step of this number."""
        if self.live:
            # The short memory of the first steps forgets the random start.
            torch._foreach_lerp_(self.mean, self.live, 1 - min(self.decay, step / (step + 9)))

    def load(self, mean: list[torch.Tensor]) -> None:
        """Restore the average from a checkpoint."""
        _copy(self.mean, mean)

    def apply(self) -> None:
        """Replace the task's weights by their average."""
        _copy(self.live, self.mean)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Give the task the averaged weights within the block, and its own again afterwards."""
        trained = [weight.clone() for weight in self.live]
        self.apply()
        try:
            yield
        finally:
            _copy(self.live, trained)


class Best:
    """The weights of the best validation so far, for the task or for each of its members."""

    def __init__(self, task: Task, higher_is_better: bool) -> None:
        self.task, self.sign = task, -1.0 if higher_is_better else 1.0
        self.scores: list[float] = []  # Signed, so that lower is better.
        self.epochs: list[int] = []
        self.weights: list[list[torch.Tensor]] = []

    def _live(self, part: int) -> list[torch.Tensor]:
        if isinstance(self.task, EnsembleTask) and len(self.scores) > 1:
            return [weight.detach() for weight in self.task.member_tensors(part)]
        return [value for value in self.task.state_dict().values() if isinstance(value, torch.Tensor)]

    def update(self, score: float, epoch: int) -> None:
        """Keep a copy of the weights if this epoch's score is the best so far.

        An ensemble that has `member_scores` is judged by those, member by member.
        """
        scores = (self.task.member_scores if isinstance(self.task, EnsembleTask) else None) or [score]
        if not self.scores:
            self.scores, self.epochs = [math.inf] * len(scores), [0] * len(scores)
            self.weights = [[] for _ in scores]
        for part, value in enumerate(scores):
            # While a score is undefined, as AUC is on one class, the latest weights count as the best.
            if self.sign * value < self.scores[part] or self.scores[part] == math.inf:
                self.scores[part] = math.inf if math.isnan(value) else self.sign * value
                self.epochs[part] = epoch
                if self.weights[part]:
                    _copy(self.weights[part], self._live(part))
                else:
                    self.weights[part] = [weight.to("cpu", copy=True) for weight in self._live(part)]

    def restore(self) -> None:
        """Put the best weights back into the task, if any were kept."""
        for part, weights in enumerate(self.weights):
            _copy(self._live(part), weights)

    def state_dict(self) -> dict[str, Any]:
        """Return the best scores, epochs and weights, for a checkpoint."""
        return {"scores": self.scores, "epochs": self.epochs, "weights": self.weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self.scores, self.epochs, self.weights = state["scores"], state["epochs"], state["weights"]


def _copy(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
