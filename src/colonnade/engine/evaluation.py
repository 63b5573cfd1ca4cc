"""One pass over the data without gradients: validation, test or prediction."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch

from colonnade.engine.batches import count_rows, moved
from colonnade.engine.callbacks import notify
from colonnade.engine.distributed.gathered_predictions import GatheredPredictions
from colonnade.engine.distributed.shares import Shared, dealt
from colonnade.engine.loaders import length, no_batches, shuffles
from colonnade.engine.predictions import PredictionFiles
from colonnade.engine.runtime import module_mode
from colonnade.engine.task import Stage, Task, staged
from colonnade.engine.trainer_protocol import TrainerProtocol
from colonnade.system.atomic import StrPath
from colonnade.system.progress import Progress


class Evaluation:
    """Runs a task's validation, test or prediction step on each batch of a loader.

    Args:
        trainer: Gives the device, the workers and the callbacks.
        task: The task whose steps and hooks are called.
        loader: All the batches. With several workers, each takes its share.
        path: The default file for `write_prediction`.
        in_fit: Whether this is the validation after an epoch, which has no bar and no predictions file.
    """

    def __init__(
        self,
        trainer: TrainerProtocol,
        task: Task,
        loader: Iterable[Any],
        path: StrPath | None = None,
        in_fit: bool = False,
    ) -> None:
        self.trainer, self.task, self.loader, self.in_fit = trainer, task, loader, in_fit
        self.group = trainer.runtime.group
        self.limit: int | None = None  # The most batches to take from the loader.
        self.predictions = PredictionFiles(path, shuffles(loader), warn=not in_fit)
        if self.group.size > 1:
            self.predictions = GatheredPredictions(self.predictions, self.group)
        self.stage = Stage(trainer, self.predictions)

    def score(self, part: Literal["validation", "test"]) -> dict[str, float]:
        """Run the steps and hooks of `part`, and return the values that all ranks logged."""
        with self._entered():
            getattr(self.task, f"on_{part}_epoch_start")()
            batches = sum(1 for _ in self._results(part))
            if self.in_fit and not isinstance(self.loader, Shared) and not self.group.any([batches > 0])[0]:
                raise no_batches(part, self.trainer.current_epoch + 1)
            getattr(self.task, f"on_{part}_epoch_end")()
        values = self.stage.log.over(self.group).result()
        self.trainer.callback_metrics.update(values)
        notify(self.trainer, f"on_{part}_end", self.task)
        return values

    def predict(self) -> list[Any]:
        """Return what `predict_step` gave for each batch, or write that to the file if there is one."""
        with self._entered():
            return self._predicted()

    def _predicted(self) -> list[Any]:
        kept, cpu = {}, torch.device("cpu")
        for index, result in self._results("predict"):
            if result is not None and not self.predictions.take_result(result):
                kept[index] = result if self.trainer.runtime.device == cpu else moved(result, cpu)
        whole = {index: result for own in self.group.gather(kept) for index, result in own.items()}
        return [whole[index] for index in sorted(whole)]

    @contextmanager
    def _entered(self) -> Iterator[None]:
        with (
            self.predictions.opened(),
            staged(self.task, self.stage),
            module_mode(self.task, training=False),
            torch.no_grad(),
        ):
            yield

    def _step(self, part: str, batch: Any, index: int) -> Any:
        return getattr(self.task, f"{part}_step")(self.trainer.runtime.move(batch), index)

    def _results(self, part: str) -> Iterator[tuple[int, Any]]:
        stage = self.stage
        show = self.trainer.settings.progress and not self.in_fit and self.group.leads
        with Progress(part.capitalize(), self.limit or length(self.loader), show) as bar:
            for index, batch in dealt(self.loader, self.group, self.limit):
                self.group.check()
                stage.rows, self.predictions.batch = count_rows(batch) or 1, index
                yield index, self._step(part, batch, index)
                self.predictions.end_batch()
                bar.advance(stage.rows * self.group.size, self.group.size)
        stage.rows = 1
