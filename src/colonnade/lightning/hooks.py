"""The hooks that a `LightningModule` may override."""

from typing import Any

import torch
from torch.optim import Optimizer


class ModelHooks:
    """Each of these runs after the callbacks' hook of the same name."""

    def on_fit_start(self) -> None:
        """Called first in a fit, also in one that is resumed."""

    def on_fit_end(self) -> None:
        """Called last in a fit."""

    def on_train_start(self) -> None:
        """Called after the sanity check, before the first epoch."""

    def on_train_end(self) -> None:
        """Called after the last epoch."""

    def on_train_epoch_start(self) -> None:
        """Called before an epoch's first batch, and again if a run resumes within the epoch."""

    def on_train_epoch_end(self) -> None:
        """Called after an epoch and its validation."""

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        """Called before each `training_step`."""

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        """Called after each `training_step`, and after the optimizer step if the batch ends one."""

    def on_before_zero_grad(self, optimizer: Optimizer) -> None:
        """Called before the gradients of the last step are dropped."""

    def on_before_backward(self, loss: torch.Tensor) -> None:
        """Called before each backward pass."""

    def on_after_backward(self) -> None:
        """Called after each backward pass."""

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        """Called when the gradients are complete, before they are clipped."""

    def on_validation_start(self) -> None:
        """Called first in each validation pass."""

    def on_validation_end(self) -> None:
        """Called last in each validation pass."""

    def on_validation_epoch_start(self) -> None:
        """Called before the first validation batch."""

    def on_validation_epoch_end(self) -> None:
        """Called after the last validation batch of the last loader."""

    def on_validation_batch_start(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        """Called before each `validation_step`."""

    def on_validation_batch_end(
        self, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        """Called after each `validation_step`, with what it returned."""

    def on_test_start(self) -> None:
        """Called first in each test pass."""

    def on_test_end(self) -> None:
        """Called last in each test pass."""

    def on_test_epoch_start(self) -> None:
        """Called before the first test batch."""

    def on_test_epoch_end(self) -> None:
        """Called after the last test batch of the last loader."""

    def on_test_batch_start(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        """Called before each `test_step`."""

    def on_test_batch_end(self, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        """Called after each `test_step`, with what it returned."""

    def on_predict_start(self) -> None:
        """Called first in each prediction pass."""

    def on_predict_end(self) -> None:
        """Called last in each prediction pass."""

    def on_predict_epoch_start(self) -> None:
        """Called before the first prediction batch."""

    def on_predict_epoch_end(self) -> None:
        """Called after the last prediction batch of the last loader."""

    def on_predict_batch_start(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        """Called before each `predict_step`."""

    def on_predict_batch_end(self, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        """Called after each `predict_step`, with what it returned."""

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Called before a checkpoint is written. Plain values and tensors may be added to it."""

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Called before a checkpoint's weights are loaded."""
