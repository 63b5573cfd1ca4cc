"""Lightning's `Callback`."""

from typing import Any

import torch
from torch.optim import Optimizer

from colonnade.engine import callbacks


class Callback(callbacks.Callback):
    """The base class of objects that watch or steer a run. Each hook gets the Trainer and the module."""

    # Whether it reads what the module logs when an epoch ends, and so runs after the module's own hook.
    _monitors = False

    @property
    def state_key(self) -> str:
        """The name under which a checkpoint keeps this callback's `state_dict`."""
        return type(self).__qualname__

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """Called at the start of each call of the Trainer."""

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """Called at the end of each call of the Trainer."""

    def on_sanity_check_start(self, trainer: Any, pl_module: Any) -> None:
        """Called before the validation batches that precede training."""

    def on_sanity_check_end(self, trainer: Any, pl_module: Any) -> None:
        """Called after the validation batches that precede training."""

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        """Called first in a fit, also in one that is resumed."""

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        """Called last in a fit."""

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """Called after the sanity check, before the first epoch."""

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        """Called after the last epoch."""

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        """Called before an epoch's first batch, and again if a run resumes within the epoch."""

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        """Called after an epoch and its validation."""

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        """Called before each `training_step`."""

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        """Called after each `training_step`, and after the optimizer step if the batch ends one."""

    def on_before_zero_grad(self, trainer: Any, pl_module: Any, optimizer: Optimizer) -> None:
        """Called before the gradients of the last step are dropped."""

    def on_before_backward(self, trainer: Any, pl_module: Any, loss: torch.Tensor) -> None:
        """Called before each backward pass."""

    def on_after_backward(self, trainer: Any, pl_module: Any) -> None:
        """Called after each backward pass."""

    def on_before_optimizer_step(self, trainer: Any, pl_module: Any, optimizer: Optimizer) -> None:
        """Called when the gradients are complete, before they are clipped."""

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        """Called first in each validation pass."""

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        """Called last in each validation pass."""

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        """Called before the first validation batch."""

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        """Called after the last validation batch of the last loader."""

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        """Called before each `validation_step`."""

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        """Called after each `validation_step`, with what it returned."""

    def on_test_start(self, trainer: Any, pl_module: Any) -> None:
        """Called first in each test pass."""

    def on_test_end(self, trainer: Any, pl_module: Any) -> None:
        """Called last in each test pass."""

    def on_test_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        """Called before the first test batch."""

    def on_test_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        """Called after the last test batch of the last loader."""

    def on_test_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        """Called before each `test_step`."""

    def on_test_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        """Called after each `test_step`, with what it returned."""

    def on_predict_start(self, trainer: Any, pl_module: Any) -> None:
        """Called first in each prediction pass."""

    def on_predict_end(self, trainer: Any, pl_module: Any) -> None:
        """Called last in each prediction pass."""

    def on_predict_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        """Called before the first prediction batch."""

    def on_predict_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        """Called after the last prediction batch of the last loader."""

    def on_predict_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        """Called before each `predict_step`."""

    def on_predict_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        """Called after each `predict_step`, with what it returned."""

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Called before a checkpoint is written. Plain values and tensors may be added to it."""

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Called before a checkpoint's weights are loaded."""

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        """Called when an error ends a call of the Trainer."""
