"""The one Trainer, for declared models and for users' own Tasks."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

import torch

from colonnade.config.validation import validated
from colonnade.engine.callbacks import Callback
from colonnade.engine.fit import Fit
from colonnade.engine.loaders import is_data_module, length, loader_of, set_up
from colonnade.engine.logs import count_rows
from colonnade.engine.progress import Progress
from colonnade.engine.runtime import Runtime, module_mode
from colonnade.engine.settings import Settings, State
from colonnade.engine.task import Stage, Task, staged
from colonnade.errors import ConfigError, TrainingError


class Trainer:
    """Fits, validates, tests and predicts with a `Task`.

    Args:
        max_epochs, max_steps, time_limit: Training ends at the first of these. The limit is in seconds.
        device: auto (CUDA, else MPS, else the CPU), cpu, cuda, cuda:N or mps.
        threads: torch's threads during a call. None leaves them as they are.
        mixed_precision: bfloat16 products in training. "auto": where the hardware has them.
        deterministic: Allow only torch's deterministic algorithms.
        seed: Seeds torch, numpy and random for each call. None goes on from the caller's state.
        batch_size: For data that is given as a Dataset.
        accumulate_grad_batches: Batches per optimizer step.
        clip_global_norm, clip_norm, clip_value: Bound the norm of all gradients together, the norm of
            each tensor's gradient, and each element.
        l1, l2: Add `l1 * sum(|w|) + l2 * sum(w ** 2)` to the loss.
        average_decay: Validate and end with a moving average of the weights.
        monitor, mode: A logged value, and whether its "min" or "max" is best. The best epoch's weights stay.
        patience: Stop after this many epochs without a better `monitor`.
        default_root_dir: Where checkpoints go. None writes none.
        steps_per_checkpoint: By default, checkpoints take about 2% of the time.
        progress: Show a bar on a terminal, and log plain lines elsewhere.
    """

    def __init__(
        self,
        *,
        max_epochs: int | None = None,
        max_steps: int | None = None,
        time_limit: float | None = None,
        device: str | torch.device = "auto",
        threads: int | None = None,
        mixed_precision: bool | Literal["auto"] = False,
        deterministic: bool = False,
        seed: int | None = None,
        batch_size: int = 32,
        accumulate_grad_batches: int = 1,
        clip_global_norm: float | None = None,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        l1: float = 0.0,
        l2: float = 0.0,
        average_decay: float = 0.0,
        monitor: str | None = None,
        mode: Literal["min", "max"] = "min",
        patience: int | None = None,
        default_root_dir: str | os.PathLike[str] | None = None,
        steps_per_checkpoint: int | None = None,
        callbacks: Sequence[Callback] = (),
        progress: bool = True,
    ) -> None:
        given = locals()
        self.settings = validated(Settings, {name: given[name] for name in Settings.model_fields}, "Trainer")
        if patience and monitor is None:
            raise ConfigError("Trainer.patience needs a logged value to follow: set monitor too.")
        self.runtime = Runtime.choose(device, threads, mixed_precision, deterministic)
        self.callbacks = list(callbacks)
        self.state = State()
        self.task: Task | None = None
        self._reset()

    def _reset(self) -> None:
        self.current_epoch = 0
        self.global_step = 0
        self.should_stop = False
        self.estimated_stepping_batches: int | None = None  # Optimizer steps in the whole fit, if known.
        self.callback_metrics: dict[str, float] = {}
        self.history: list[dict[str, Any]] = []
        self.best_epochs: list[int] = []  # Counted from 1; one for each member of an ensemble.

    def fit(
        self,
        task: Task,
        data: Any,
        validation_data: Any = None,
        *,
        resume: bool = False,
        identity: Mapping[str, str] | None = None,
    ) -> list[dict[str, Any]]:
        """Train, and return one record for each epoch.

        `identity` names what a resumed run must share with its checkpoint, such as a hash of the data.
        """
        settings = self.settings
        if not (settings.max_epochs or settings.max_steps or settings.time_limit or settings.patience):
            raise ConfigError(
                "Nothing would end this fit. Give max_epochs, max_steps, time_limit or patience."
            )
        self._reset()
        with self._running("fit", task, data) as task, staged(task, Stage(self)) as stage:
            loader = loader_of(data, "train", settings.batch_size)
            if validation_data is None and is_data_module(data) and hasattr(data, "val_dataloader"):
                validation_data = data
            validate = None
            if validation_data is not None:
                held_out = loader_of(validation_data, "val", settings.batch_size)
                validate = partial(self._evaluate, task, held_out, "validation", False)
            self.estimated_stepping_batches = self._planned_steps(length(loader))
            with module_mode(task, training=True), torch.enable_grad():
                self.state.stopped = Fit(self, task, stage, loader, validate, identity or {}).run(resume)
            task.zero_grad()
            self.notify("on_fit_end", task)
        if self.state.stopped == "interrupted":
            self.state.status = "interrupted"
        return self.history

    def validate(self, task: Task | None = None, data: Any = None) -> dict[str, float]:
        """Run `validation_step` over the data, and return the logged values."""
        with self._running("validate", task, data) as task:
            return self._evaluate(task, loader_of(data, "val", self.settings.batch_size), "validation", True)

    def test(self, task: Task | None = None, data: Any = None) -> dict[str, float]:
        """Run `test_step` over the data, and return the logged values."""
        with self._running("test", task, data) as task:
            return self._evaluate(task, loader_of(data, "test", self.settings.batch_size), "test", True)

    def predict(self, task: Task | None = None, data: Any = None) -> list[Any]:
        """What `predict_step` returns for each batch."""
        with self._running("predict", task, data) as task, staged(task, Stage(self)) as stage:
            loader = loader_of(data, "predict", self.settings.batch_size)
            return self._steps(task, stage, loader, "predict", True)

    def notify(self, hook: str, *arguments: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, hook)(self, *arguments)

    def _planned_steps(self, batches: int | None) -> int | None:
        settings = self.settings
        limits = [settings.max_steps]
        if batches is not None and settings.max_epochs:
            limits.append(settings.max_epochs * math.ceil(batches / settings.accumulate_grad_batches))
        return min(filter(None, limits), default=None)

    @contextmanager
    def _running(
        self, fn: Literal["fit", "validate", "test", "predict"], task: Task | None, data: Any
    ) -> Iterator[Task]:
        task = self.task if task is None else task
        if task is None:
            raise TrainingError(f"Trainer.{fn} needs a task: give one, or call fit first.")
        if not isinstance(task, Task):
            raise TrainingError(
                f"Trainer.{fn} takes a colonnade.Task first, not a {type(task).__name__}. "
                "Subclass Task, or pass the data as data=."
            )
        self.task, self.state.fn, self.state.status = task, fn, "running"
        try:
            with self.runtime.session(self.settings.seed):
                set_up(data, fn)
                yield task.to(self.runtime.device)
        except BaseException as error:
            self.state.status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            raise
        self.state.status = "finished"

    def _evaluate(self, task: Task, loader: Iterable[Any], part: str, show: bool) -> dict[str, float]:
        with staged(task, Stage(self)) as stage, module_mode(task, training=False), torch.no_grad():
            getattr(task, f"on_{part}_epoch_start")()
            self._steps(task, stage, loader, part, show)
            getattr(task, f"on_{part}_epoch_end")()
        values = stage.log.result()
        self.callback_metrics.update(values)
        self.notify(f"on_{part}_end", task)
        return values

    def _steps(self, task: Task, stage: Stage, loader: Iterable[Any], part: str, show: bool) -> list[Any]:
        """Run a step method over the batches. Only `predict_step`'s results are kept."""
        step, results = getattr(task, f"{part}_step"), []
        bar = Progress(part.capitalize(), length(loader), show and self.settings.progress)
        with module_mode(task, training=False), torch.no_grad(), bar:
            for index, batch in enumerate(loader):
                stage.rows = count_rows(batch) or 1
                result = step(self.runtime.move(batch), index)
                if part == "predict":
                    results.append(result)
                bar.advance(stage.rows, 1)
        return results
