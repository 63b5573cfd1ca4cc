"""The one Trainer, for declared models and for users' own Tasks."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeVar

import torch

from colonnade.engine.callbacks import Callback, notify
from colonnade.engine.distributed.workers import check_workers, device_for, together
from colonnade.engine.evaluation import Evaluation
from colonnade.engine.lightning_hints import check_hooks, known_keywords
from colonnade.engine.loaders import for_followers, is_data_module, length, loader_of, prepare
from colonnade.engine.loop import Fit
from colonnade.engine.runtime import Runtime, switched_mode
from colonnade.engine.settings import Call, Settings, State
from colonnade.engine.task import Stage, Task, has_validation_step, staged, unwritten
from colonnade.errors import ConfigError, TrainingError, quote
from colonnade.system.group import Group
from colonnade.system.locks import hold_folder
from colonnade.system.temporary import remove_abandoned

T = TypeVar("T")


class Trainer:
    """Fits, validates, tests and predicts with a `Task`.

    Data, wherever a method takes it, is a DataLoader or another iterable of batches, a Dataset, or a data
    module: an object with methods such as `train_dataloader`. A task can be its own data module.

    Args:
        max_epochs, max_steps, time_limit: Training ends at the first of these. The limit is in seconds.
        device: auto (CUDA, else MPS, else the CPU), cpu, cuda, cuda:N or mps.
        workers: Processes that share each call. None is one, or those that torchrun started.
        threads: torch's threads during a call. None leaves them as they are, or shares them among workers.
        mixed_precision: Train with bfloat16 products. "auto" does so where the hardware has them.
        deterministic: Allow only torch's deterministic algorithms.
        seed: Seeds torch, numpy and random for each call. None goes on from the caller's state.
        batch_size: The rows in a batch, for data that is given as a Dataset.
        accumulate_grad_batches: Batches per optimizer step.
        clip_global_norm, clip_norm, clip_value: Bound the norm of all gradients together, the norm of
            each tensor's gradient, and each element.
        l1, l2: Add `l1 * sum(|w|) + l2 * sum(w ** 2)` to the loss.
        average_decay: Above 0, validate and end with a moving average of the weights that has this decay.
        monitor, mode: A logged value, and whether its "min" or "max" is best. The best epoch's weights stay.
        patience: Stop after this many epochs without a better `monitor`.
        default_root_dir: Where checkpoints go. None writes none.
        steps_per_checkpoint: The steps between checkpoints. By default, they take about 2% of the time.
        callbacks: One `Callback` or several, which hear of each step and epoch.
        progress: Show a bar on a terminal, and log plain lines elsewhere.

    Attributes:
        settings: The checked arguments.
        runtime: The device, the precision and the group of workers.
        state: Which call is running or ran last, how it ended, and why the last fit stopped.
        task: The task of the last fit.
        current_epoch, global_step: The epochs and the optimizer steps that the fit has finished.
        should_stop: Set it to True, from a callback or a task, to end training after the current step.
        estimated_stepping_batches: The optimizer steps in the whole fit, or None if that isn't known.
        callback_metrics: The latest value of everything that was logged.
        history: The records that `fit` returns.
        best_epochs: The epoch with the best `monitor`, counted from 1. An ensemble has one for each member.

    Examples:
        >>> import torch, colonnade
        >>> class Line(colonnade.Task):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.slope = torch.nn.Parameter(torch.zeros(()))
        ...
        ...     def training_step(self, x, batch_idx):
        ...         return (self.slope * x - 3 * x).square().mean()
        ...
        ...     def configure_optimizers(self):
        ...         return torch.optim.SGD(self.parameters(), lr=0.1)
        >>> history = colonnade.Trainer(max_epochs=50, progress=False).fit(line := Line(), [torch.ones(4)])
        >>> round(line.slope.item(), 2)
        3.0
    """

    @known_keywords
    def __init__(
        self,
        *,
        max_epochs: int | None = None,
        max_steps: int | None = None,
        time_limit: float | None = None,
        device: str | torch.device = "auto",
        workers: int | None = None,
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
        callbacks: Callback | Sequence[Callback] | None = None,
        progress: bool = True,
    ) -> None:
        self.settings = Settings.of(locals())
        self.runtime = Runtime.choose(device_for(workers, device), threads, mixed_precision, deterministic)
        check_workers(workers, self.runtime.device)
        self.workers = workers
        self.callbacks = list(callbacks or ()) if isinstance(callbacks, Sequence | None) else [callbacks]
        for callback in self.callbacks:
            if not isinstance(callback, Callback):
                raise ConfigError(
                    f"Trainer: callbacks holds {quote(callback)}. Give instances of colonnade.Callback. For "
                    "early stopping and checkpoints, set monitor, patience and default_root_dir."
                )
            self._check_hooks(callback)
        self.state = State()
        self.task: Task | None = None
        self._data_module: Any = None  # That of the last fit.
        self._reset()

    @property
    def global_rank(self) -> int:
        """During a call, this worker's number."""
        return self.runtime.group.rank

    @property
    def is_global_zero(self) -> bool:
        """Whether this is worker 0, the one that should print and write files."""
        return self.runtime.group.leads

    @property
    def world_size(self) -> int:
        """During a call, the number of workers."""
        return self.runtime.group.size

    def _check_hooks(self, owner: Task | Callback) -> None:
        check_hooks(owner, Task if isinstance(owner, Task) else Callback)

    def _reset(self) -> None:
        self.current_epoch = 0
        self.global_step = 0
        self.should_stop = False
        self.estimated_stepping_batches: int | None = None
        self.callback_metrics: dict[str, float] = {}
        self.history: list[dict[str, Any]] = []
        self.best_epochs: list[int] = []

    @known_keywords
    def fit(
        self,
        task: Task,
        data: Any = None,
        validation_data: Any = None,
        *,
        resume: bool = False,
        identity: Mapping[str, str] | None = None,
    ) -> list[dict[str, Any]]:
        """Train a task in place. With `monitor`, it ends with the weights of its best epoch.

        Args:
            task: The task to train.
            data: The training data. It can be left out if the task is its own data module.
            validation_data: The data to validate on after each epoch. By default, it is a data module's
                `val_dataloader()`, if the task has a `validation_step`.
            resume: Go on from the checkpoint in `default_root_dir`.
            identity: What else a resumed run must share with its checkpoint, such as a hash of the data, by
                the name that an error should give it.

        Returns:
            One record for each epoch, with its `epoch`, `step`, `seconds` and `learning_rate`, and the logged
            values under `training` and `validation`.
        """
        settings = self.settings
        if not (settings.max_epochs or settings.max_steps or settings.time_limit or settings.patience):
            raise ConfigError(
                "Nothing would end this fit. Give max_epochs, max_steps, time_limit or patience."
            )
        if not isinstance(resume, bool):
            raise ConfigError(
                f"resume is True or False, not {quote(resume)}. default_root_dir names the run."
            )
        remove_abandoned()
        return self._together(Trainer._fit, task, [data, validation_data], resume, identity or {})

    def _fit(
        self, task: Task, data: Any, validation_data: Any, resume: bool, identity: Mapping[str, str]
    ) -> list[dict[str, Any]]:
        with ExitStack() as held:
            if root := self.settings.default_root_dir:
                # Rank 0 alone writes there, and the others learn of a refusal from it.
                hold = hold_folder(root.expanduser(), fitting=True)
                self.runtime.group.first(partial(held.enter_context, hold))
            return self._train(task, data, validation_data, resume, identity)

    def _train(
        self, task: Task, data: Any, validation_data: Any, resume: bool, identity: Mapping[str, str]
    ) -> list[dict[str, Any]]:
        settings = self.settings
        self._reset()
        self.state.stopped = None
        with self._running("fit", task, data) as (task, data), staged(task, Stage(self)) as stage:
            self.task, self._data_module = task, data if is_data_module(data) else None
            loader = loader_of(data, "train", settings.batch_size)
            validates = has_validation_step(task)
            if validation_data is not None and not validates:
                raise unwritten(task, "validation_step(self, batch, batch_idx)")
            if validation_data is None and validates and hasattr(data, "val_dataloader"):
                validation_data = data.val_dataloader()
            held_out = (
                None if validation_data is None else loader_of(validation_data, "val", settings.batch_size)
            )
            self.estimated_stepping_batches = self._planned_steps(
                self.runtime.group.broadcast(length(loader))
            )
            try:
                with switched_mode(task, training=True), torch.enable_grad():
                    self.state.stopped = Fit(self, task, stage, loader, held_out, identity).run(resume)
            except BaseException as error:
                notify(self, "on_exception", task, error)
                raise
            task.zero_grad()
            notify(self, "on_fit_end", task)
        if self.state.stopped == "interrupted":
            self.state.status = "interrupted"
        return self.history

    @known_keywords
    def validate(
        self, task: Task | None = None, data: Any = None, predictions: str | os.PathLike[str] | None = None
    ) -> dict[str, float]:
        """Run `validation_step` over the data.

        Args:
            task, data, predictions: As for `test`.

        Returns:
            The logged values, by name.
        """
        return self._together(Trainer._evaluate, task, [data], "validate", predictions)

    @known_keywords
    def test(
        self, task: Task | None = None, data: Any = None, predictions: str | os.PathLike[str] | None = None
    ) -> dict[str, float]:
        """Run `test_step` over the data.

        Args:
            task: The task to test. By default, it is that of the last fit.
            data: The data to test on. By default, it is the data module of the last fit.
            predictions: The .parquet, .jsonl or .pt file for what the steps give to `write_prediction`.

        Returns:
            The logged values, by name.
        """
        return self._together(Trainer._evaluate, task, [data], "test", predictions)

    @known_keywords
    def predict(
        self, task: Task | None = None, data: Any = None, predictions: str | os.PathLike[str] | None = None
    ) -> list[Any]:
        """Run `predict_step` over the data.

        Args:
            task, data: As for `test`.
            predictions: A .parquet, .jsonl or .pt file, to which the results go as rows.

        Returns:
            What `predict_step` returned for each batch, on the CPU. With `predictions`, the list is empty.
        """
        return self._together(Trainer._evaluate, task, [data], "predict", predictions)

    def _planned_steps(self, batches: int | None) -> int | None:
        settings = self.settings
        limits = [settings.max_steps]
        if batches is not None and settings.max_epochs:
            limits.append(settings.max_epochs * math.ceil(batches / settings.accumulate_grad_batches))
        return min(filter(None, limits), default=None)

    def _evaluate(self, task: Task | None, data: Any, fn: Call, path: str | os.PathLike[str] | None) -> Any:
        with self._running(fn, task, self._data_module if data is None else data) as (task, data):
            loader = loader_of(data, "val" if fn == "validate" else fn, self.settings.batch_size)
            evaluation = Evaluation(self, task, loader, path)
            return (
                evaluation.predict()
                if fn == "predict"
                else evaluation.score("test" if fn == "test" else "validation")
            )

    def _together(self, method: Callable[..., T], task: Task | None, data: list[Any], *others: Any) -> T:
        """Call a method on every worker's copy of this Trainer."""
        if self.world_size > 1:  # The call is part of a larger one.
            return method(self, task, *data, *others)
        job = partial(Trainer._as_rank, self, method, [task, *data, *others])
        follower = partial(Trainer._as_rank, self, method, [task, *map(for_followers, data), *others])
        return together(self.workers, self.runtime.device, job, follower)

    def _as_rank(self, method: Callable[..., T], arguments: list[Any], group: Group) -> T:
        alone = self.runtime
        if group.size > 1:
            self.runtime = alone.within(group)
            self.runtime = replace(self.runtime, threads=alone.threads or self.runtime.cores)
        try:
            return method(self, *arguments)
        finally:
            self.runtime = alone

    def _set_up(self, fn: Call, task: Task, data: Any) -> None:
        owners: list[Any] = [data, task] if data is not task and is_data_module(data) else [task]
        for owner in owners:
            prepare(owner, self.runtime.group)
            if hasattr(owner, "setup"):
                owner.setup(fn)

    @contextmanager
    def _running(self, fn: Call, task: Task | None, data: Any) -> Iterator[tuple[Task, Any]]:
        """Set up the task and the data, yield them, and keep `state` up to date through the call."""
        task = self.task if task is None else task
        if task is None:
            raise TrainingError(f"Trainer.{fn} needs a task: give one, or call fit first.")
        if not isinstance(task, Task):
            raise TrainingError(
                f"Trainer.{fn} takes a colonnade.Task first, not a {type(task).__name__}. "
                "Subclass Task, or pass the data as data=."
            )
        self._check_hooks(task)
        data = task if data is None and is_data_module(task) else data
        state = self.state
        outer = state.fn if state.status == "running" else None  # A callback may test during a fit.
        state.fn, state.status = fn, "running"
        try:
            with self.runtime.session(self.settings.seed):
                self._set_up(fn, task, data)
                yield task.to(self.runtime.device), data
            state.status = "finished"
        except BaseException as error:
            state.status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            raise
        finally:
            if outer is not None:
                state.fn, state.status = outer, "running"
