"""What a script may ask the Trainer about its limits, its callbacks and what it is doing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from colonnade.engine.trainer import Trainer
from colonnade.lightning import refusals
from colonnade.lightning.callbacks import EarlyStopping, ModelCheckpoint
from colonnade.lightning.fitting import HookedFit


class TrainerState(Trainer):
    """The engine's Trainer with Lightning's read-only properties. Its subclass sets these attributes."""

    lightning_module: Any
    running_fit: HookedFit | None
    val_check_interval: int | float
    check_val_every_n_epoch: int | None
    num_training_batches: float
    num_nodes: int
    sanity_checking: bool
    _part: str | None = None

    # These three can't be set, since the loop would never see the new value.
    @property
    def max_epochs(self) -> int:
        """The epochs after which a fit ends, or -1."""
        return -1 if self.settings.max_epochs is None else self.settings.max_epochs

    @property
    def max_steps(self) -> int:
        """The steps after which a fit ends, or -1."""
        return -1 if self.settings.max_steps is None else self.settings.max_steps

    @property
    def accumulate_grad_batches(self) -> int:
        """The batches in each optimizer step."""
        return self.settings.accumulate_grad_batches

    @contextmanager
    def doing(self, part: str) -> Iterator[None]:
        """Note that the block trains, validates, tests or predicts, for `training` and its kin."""
        before, self._part = self._part, part
        try:
            yield
        finally:
            self._part = before

    def callbacks_by_key(self) -> dict[str, Any]:
        """Return the callbacks by the names under which a checkpoint keeps their states."""
        found: dict[str, Any] = {}
        for each in self.callbacks:
            key = getattr(each, "state_key", type(each).__qualname__)
            while key in found:
                key += "+"
            found[key] = each
        return found

    @property
    def model(self) -> Any:
        """The module of the current or last call."""
        return self.lightning_module

    @property
    def checkpoint_callbacks(self) -> list[ModelCheckpoint]:
        """The callbacks that write checkpoints."""
        return [each for each in self.callbacks if isinstance(each, ModelCheckpoint)]

    @property
    def checkpoint_callback(self) -> ModelCheckpoint | None:
        """The first `ModelCheckpoint`."""
        return next(iter(self.checkpoint_callbacks), None)

    @property
    def early_stopping_callback(self) -> EarlyStopping | None:
        """The first `EarlyStopping`."""
        return next((each for each in self.callbacks if isinstance(each, EarlyStopping)), None)

    @property
    def validates_each_epoch(self) -> bool:
        """Whether there is one validation at the end of every epoch, and no other."""
        interval = self.val_check_interval
        return isinstance(interval, float) and interval == 1 and self.check_val_every_n_epoch == 1

    @property
    def is_last_batch(self) -> bool:
        """Whether the current training batch is the last of its epoch. Of a stream, that is never known."""
        fit = self.running_fit
        return fit is not None and fit.stepper.batch_idx + 1 == self.num_training_batches

    @property
    def local_rank(self) -> int:
        """This worker's number among those on its host."""
        return self.runtime.group.local_rank

    @property
    def num_devices(self) -> int:
        """The number of workers on each host."""
        return (self.workers or 1) // self.num_nodes

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C or SIGTERM ended the last call."""
        return self.state.status == "interrupted"

    @property
    def training(self) -> bool:
        """Whether the Trainer is training, and not validating."""
        return self._part == "train"

    @property
    def validating(self) -> bool:
        """Whether the Trainer is validating, other than for the sanity check."""
        return self._part == "validation" and not self.sanity_checking

    @property
    def testing(self) -> bool:
        """Whether the Trainer is testing."""
        return self._part == "test"

    @property
    def predicting(self) -> bool:
        """Whether the Trainer is predicting."""
        return self._part == "predict"

    if not TYPE_CHECKING:  # A type checker would take every name for an attribute.

        def __getattr__(self, name: str) -> Any:
            refusals.check_attribute("Trainer", name, refusals.TRAINER_ATTRIBUTES)
            return super().__getattribute__(name)
