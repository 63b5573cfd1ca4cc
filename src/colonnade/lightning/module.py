"""`LightningModule`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch.optim import Optimizer

from colonnade.engine.task import Task
from colonnade.errors import TrainingError, quote
from colonnade.lightning import refusals
from colonnade.lightning.checkpoint_files import load_weights, read_checkpoint
from colonnade.lightning.data_module import DataHooks
from colonnade.lightning.hooks import ModelHooks
from colonnade.lightning.hyperparameters import Hyperparameters, constructed
from colonnade.lightning.logged import LoggingStage, Route, is_metric
from colonnade.system.atomic import StrPath


class LightningModule(ModelHooks, DataHooks, Hyperparameters, Task):
    """A `colonnade.Task` with Lightning's hooks, logging, hyperparameters and manual optimization.

    Attributes:
        automatic_optimization: Set it to False to step the optimizers yourself, in `training_step`.
        strict_loading: Whether a checkpoint must hold exactly the module's weights.
    """

    automatic_optimization = True
    strict_loading = True
    _trainer: Any = None
    _toggled: tuple[torch.Tensor, ...] = ()
    __jit_unused_properties__ = (
        *("trainer", "device", "dtype", "current_epoch", "global_step", "global_rank", "local_rank"),
        *("logger", "loggers", "hparams", "hparams_initial", "on_gpu"),
    )

    def log(  # type: ignore[override]
        self,
        name: str,
        value: Any,
        prog_bar: bool = False,
        logger: bool | None = None,
        on_step: bool | None = None,
        on_epoch: bool | None = None,
        reduce_fx: str | Callable[..., Any] = "mean",
        *,
        sync_dist: bool = False,
        add_dataloader_idx: bool = True,
        batch_size: int | None = None,
        rank_zero_only: bool = False,
        **others: Any,
    ) -> None:
        """Report a value to `trainer.callback_metrics` and the loggers. Outside a run, this does nothing.

        Args:
            name: The value's key. One that is logged for steps and epochs also gets `_step` and `_epoch`.
            value: A number, a tensor that holds one, or a torchmetrics Metric that is part of this module.
            prog_bar: Whether the progress bar shows it.
            logger: Whether the loggers record it. By default, they do.
            on_step: Whether each batch's value is reported. By default, it is in training batches.
            on_epoch: Whether the epoch's value is reported. By default, it is everywhere else.
            reduce_fx: How an epoch's values become one: mean, sum, min or max, or torch's function for that.
            sync_dist, rank_zero_only: Values are always reduced over the workers that log them.
            add_dataloader_idx: With several loaders, whether the name ends in `/dataloader_idx_N`.
            batch_size: The value's weight in a mean. By default, it is the number of rows in the batch.
            others: Lightning's other arguments are refused, unless they have their default values.
        """
        refusals.check_arguments("log", self.log, others, refusals.LOG_ARGUMENTS)
        if not isinstance(stage := self._stage, LoggingStage):
            return
        if not stage.accepts:
            raise TrainingError(
                f"log({quote(name)}) can't be called here. Log in a training, validation or test step, or in "
                "a hook of their batches or epochs. Elsewhere, use self.logger.log_metrics."
            )
        trains = stage.in_batch and stage.predictions is None
        on_step, on_epoch = (
            trains if on_step is None else on_step,
            not trains if on_epoch is None else on_epoch,
        )
        if on_step and not stage.in_batch:
            raise TrainingError(f"log({quote(name)}, on_step=True) was called outside a batch.")
        if not (on_step or on_epoch):
            raise TrainingError(f"log({quote(name)}) reports nothing here. Set on_step or on_epoch to True.")
        reduce: Any = getattr(reduce_fx, "__name__", reduce_fx)
        rows = float(batch_size) if batch_size is not None else stage.rows if stage.in_batch else 1
        ending = f"/dataloader_idx_{stage.loader}" if add_dataloader_idx and stage.loader is not None else ""
        route = Route(name + ending, prog_bar, logger is not False, stage.loader)
        step_name, epoch_name = (
            (f"{name}_step{ending}", f"{name}_epoch{ending}")
            if on_step and on_epoch
            else [route.plain_name] * 2
        )
        metric = is_metric(value)
        if on_step:
            if metric and value._forward_cache is None:
                raise TrainingError(
                    f"log({quote(name)}) has no value for this step. Call the Metric on the batch, in place "
                    "of its update(), or log it with on_step=False and on_epoch=True."
                )
            stage.routes[step_name] = route
            stage.step_log.add(step_name, value._forward_cache if metric else value, reduce, rows)
        if on_epoch:
            stage.routes[epoch_name] = route
        if metric:
            # One that is logged for steps alone is listed too, since it must be reset after the epoch.
            (stage.objects if on_epoch else stage.step_objects)[epoch_name] = stage.path_of(self, name, value)
        elif on_epoch:
            stage.log.add(epoch_name, value, reduce, rows)

    def log_dict(self, dictionary: Any, *args: Any, **options: Any) -> None:  # type: ignore[override]
        """Report several values, as `log` does for one.

        Args:
            dictionary: The values by name, or a torchmetrics MetricCollection.
            args, options: As for `log`.
        """
        # A collection's members may share their state, which a copy would undo.
        items = dictionary.items() if isinstance(dictionary, Mapping) else dictionary.items(copy_state=False)
        for name, value in items:
            self.log(name, value, *args, **options)

    @classmethod
    def load_from_checkpoint(
        cls, checkpoint_path: StrPath, map_location: Any = None, *, strict: bool | None = None, **kwargs: Any
    ) -> Self:
        """Build the module from a checkpoint's hyperparameters, and give it the checkpoint's weights.

        Args:
            checkpoint_path: A file that `ModelCheckpoint` or `Trainer.save_checkpoint` wrote.
            map_location: The device to put the module on. By default, it stays on the CPU.
            strict: Whether the weights' names must all match. By default, `strict_loading` says.
            kwargs: Arguments of the constructor that weren't saved, or that replace saved ones.

        Returns:
            The module, in training mode as any new module is.
        """
        kwargs.pop("weights_only", None)  # It chooses among ways to unpickle, and there is no pickle.
        checkpoint = read_checkpoint(checkpoint_path)
        module = constructed(cls, checkpoint, kwargs)
        load_weights(module, checkpoint, strict)
        return module if map_location is None else module.to(map_location)

    def configure_callbacks(self) -> Any:
        """Return callbacks that this module needs. They replace the Trainer's of the same classes."""
        return []

    def backward(self, loss: torch.Tensor, *args: Any, **kwargs: Any) -> None:
        """Compute the gradients of a loss."""
        loss.backward(*args, **kwargs)

    def optimizer_step(
        self, epoch: int, batch_idx: int, optimizer: Optimizer, optimizer_closure: Any = None
    ) -> None:
        """Update the weights. The gradients are ready and clipped, and the closure returns the loss."""
        optimizer.step(closure=optimizer_closure)

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        """Step a scheduler that is due. `metric` is the monitored value, for one that follows a value."""
        scheduler.step(*([] if metric is None else [metric]))

    def optimizers(self, use_pl_optimizer: bool = True) -> Any:
        """Return the optimizer, or the list of several. They are torch's own, with no wrapper."""
        optimizers = self.trainer.optimizers
        return optimizers[0] if len(optimizers) == 1 else optimizers

    def lr_schedulers(self) -> Any:
        """Return the scheduler, the list of several, or None."""
        schedulers = [each.scheduler for each in self.trainer.lr_scheduler_configs]
        return schedulers[0] if len(schedulers) == 1 else schedulers or None

    def manual_backward(self, loss: torch.Tensor, *args: Any, **kwargs: Any) -> None:
        """Compute the gradients of a loss under manual optimization, and average them over the workers."""
        if self.automatic_optimization:
            raise TrainingError("manual_backward needs self.automatic_optimization = False in __init__.")
        self.trainer.running_fit.stepper.manual_backward(loss, *args, **kwargs)

    def clip_gradients(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Clip the gradients of an optimizer's weights, by their joint "norm" (the default) or by "value"."""
        clips = {"norm": torch.nn.utils.clip_grad_norm_, "value": torch.nn.utils.clip_grad_value_}
        if (clip := clips.get(gradient_clip_algorithm or "norm")) is None:
            raise TrainingError(
                f"clip_gradients clips by 'norm' or 'value', not {quote(gradient_clip_algorithm)}."
            )
        if gradient_clip_val:
            clip(_weights_of(optimizer), gradient_clip_val)  # type: ignore[operator]

    def toggle_optimizer(self, optimizer: Optimizer) -> None:
        """Freeze the weights that only the other optimizers update, until `untoggle_optimizer`."""
        own = set(map(id, _weights_of(optimizer)))
        others = (weight for each in self.trainer.optimizers for weight in _weights_of(each))
        self._toggled += tuple(weight for weight in others if weight.requires_grad and id(weight) not in own)
        for weight in self._toggled:
            weight.requires_grad = False

    def untoggle_optimizer(self, optimizer: Optimizer) -> None:
        """Thaw the weights that `toggle_optimizer` froze."""
        for weight in self._toggled:
            weight.requires_grad = True
        self._toggled = ()

    @contextmanager
    def toggled_optimizer(self, optimizer: Optimizer) -> Iterator[None]:
        """Toggle an optimizer within the block."""
        self.toggle_optimizer(optimizer)
        try:
            yield
        finally:
            self.untoggle_optimizer(optimizer)

    def freeze(self) -> None:
        """Turn off the gradients of all weights, and switch to eval mode."""
        self.requires_grad_(False).eval()

    def unfreeze(self) -> None:
        """Turn on the gradients of all weights, and switch to train mode."""
        self.requires_grad_(True).train()

    def print(self, *args: Any, **kwargs: Any) -> None:
        """Print on rank 0 alone."""
        if not self.global_rank:
            print(*args, **kwargs)

    def all_gather(self, data: torch.Tensor) -> torch.Tensor:
        """Stack every worker's tensor, without gradients. With one worker, no dimension is added."""
        parts = self.all_gather_object(torch.as_tensor(data).detach().cpu())
        return (parts[0] if len(parts) == 1 else torch.stack(parts)).to(self.device)

    @property
    def trainer(self) -> Any:
        """The Trainer that runs this module, or that ran it last."""
        if self._trainer is None:
            raise AttributeError("trainer")  # Not our own error: torch's tracer probes every attribute.
        return self._trainer

    @property
    def logger(self) -> Any:
        """The Trainer's first logger, or None."""
        return self._trainer and self._trainer.logger

    @property
    def loggers(self) -> list[Any]:
        """The Trainer's loggers."""
        return [] if self._trainer is None else self._trainer.loggers

    @property
    def current_epoch(self) -> int:
        """Epochs that the Trainer has finished."""
        return 0 if self._trainer is None else self._trainer.current_epoch

    @property
    def global_step(self) -> int:
        """Optimizer steps that the Trainer has taken."""
        return 0 if self._trainer is None else self._trainer.global_step

    @property
    def global_rank(self) -> int:
        """This worker's number."""
        return 0 if self._trainer is None else self._trainer.global_rank

    @property
    def local_rank(self) -> int:
        """This worker's number among those on its host."""
        return 0 if self._trainer is None else self._trainer.local_rank

    @property
    def dtype(self) -> torch.dtype:
        """The type of the module's first weight."""
        return next((each.dtype for each in self.parameters()), torch.get_default_dtype())

    @property
    def on_gpu(self) -> bool:
        """Whether the module is on a CUDA device."""
        return self.device.type == "cuda"

    def __getattr__(self, name: str) -> Any:
        refusals.check_attribute("LightningModule", name, refusals.MODULE_ATTRIBUTES)
        return super().__getattr__(name)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_trainer": None}


def _weights_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]
