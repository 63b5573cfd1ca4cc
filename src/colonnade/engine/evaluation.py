"""One pass over the data without gradients: validation, test or prediction."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

import torch

from colonnade.data.atomic import StrPath
from colonnade.engine.batches import count_rows, moved
from colonnade.engine.callbacks import notify
from colonnade.engine.loaders import length, no_batches, shuffles
from colonnade.engine.predictions import Predictions
from colonnade.engine.progress import Progress
from colonnade.engine.runtime import module_mode
from colonnade.engine.task import Stage, Task, staged

if TYPE_CHECKING:
    from colonnade.engine.trainer import Trainer


class Evaluation:
    """`in_fit` is for the validation after an epoch, which has no bar and no predictions file."""

    def __init__(
        self,
        trainer: "Trainer",
        task: Task,
        loader: Iterable[Any],
        path: StrPath | None = None,
        in_fit: bool = False,
    ) -> None:
        self.trainer, self.task, self.loader, self.in_fit = trainer, task, loader, in_fit
        self.predictions = Predictions(path, shuffles(loader), warn=not in_fit)
        self.stage = Stage(trainer, self.predictions)

    def score(self, part: Literal["validation", "test"]) -> dict[str, float]:
        with self._entered():
            getattr(self.task, f"on_{part}_epoch_start")()
            if not sum(1 for _ in self._results(part)) and self.in_fit:
                raise no_batches(part, self.trainer.current_epoch + 1)
            getattr(self.task, f"on_{part}_epoch_end")()
        values = self.stage.log.result()
        self.trainer.callback_metrics.update(values)
        notify(self.trainer, f"on_{part}_end", self.task)
        return values

    def predict(self) -> list[Any]:
        """What `predict_step` returns goes to the predictions file if there is one, and else is kept."""
        kept, cpu = [], torch.device("cpu")
        with self._entered():
            for result in self._results("predict"):
                if result is not None and not self.predictions.take_result(result):
                    kept.append(result if self.trainer.runtime.device == cpu else moved(result, cpu))
        return kept

    @contextmanager
    def _entered(self) -> Iterator[None]:
        with (
            self.predictions.opened(),
            staged(self.task, self.stage),
            module_mode(self.task, training=False),
            torch.no_grad(),
        ):
            yield

    def _results(self, part: str) -> Iterator[Any]:
        step, stage, move = getattr(self.task, f"{part}_step"), self.stage, self.trainer.runtime.move
        show = self.trainer.settings.progress and not self.in_fit
        with Progress(part.capitalize(), length(self.loader), show) as bar:
            for index, batch in enumerate(self.loader):
                stage.rows = count_rows(batch) or 1
                yield step(move(batch), index)
                self.predictions.end_batch()
                bar.advance(stage.rows, 1)
        stage.rows = 1
