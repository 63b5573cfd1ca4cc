"""`EarlyStopping`."""

import logging
import math
from typing import Any

import torch

from colonnade.errors import ConfigError, TrainingError, quote, suggest
from colonnade.lightning.callbacks.base import Callback

logger = logging.getLogger("colonnade")


def sign_of(owner: object, mode: str) -> int:
    """Return the factor that makes a lower monitored value the better one."""
    if mode not in ("min", "max"):
        raise ConfigError(f"{type(owner).__name__}: mode is 'min' or 'max', not {quote(mode)}.")
    return 1 if mode == "min" else -1


class EarlyStopping(Callback):
    """Ends a fit when a logged value has stopped improving.

    Args:
        monitor: The name of the logged value.
        min_delta: A change of no more than this is no improvement.
        patience: The checks without an improvement after which the fit ends.
        verbose: Whether to print why the fit ends.
        mode: Whether the value's "min" or "max" is best.
        strict: Whether it is an error, and not a warning, that nothing has logged the value.
        check_finite: Whether to stop when the value is NaN or infinite.
        stopping_threshold: Stop as soon as the value is better than this.
        divergence_threshold: Stop as soon as the value is worse than this.
        check_on_train_epoch_end: Whether to check after each epoch, or else after each validation. By
            default, it is the former if there is exactly one validation an epoch.
        log_rank_zero_only: Only rank 0 logs, either way.

    Attributes:
        best_score, wait_count: The best value, and the checks since.
        stopped_epoch: The epoch, from 0, in which the fit was told to stop.
    """

    _monitors = True

    def __init__(
        self,
        monitor: str,
        min_delta: float = 0.0,
        patience: int = 3,
        verbose: bool = False,
        mode: str = "min",
        strict: bool = True,
        check_finite: bool = True,
        stopping_threshold: float | None = None,
        divergence_threshold: float | None = None,
        check_on_train_epoch_end: bool | None = None,
        log_rank_zero_only: bool = False,
    ) -> None:
        self.monitor, self.min_delta, self.patience, self.verbose = monitor, min_delta, patience, verbose
        self.mode, self.strict, self.check_finite = mode, strict, check_finite
        self.stopping_threshold, self.divergence_threshold = stopping_threshold, divergence_threshold
        self._on_epoch_end, self._sign = check_on_train_epoch_end, sign_of(self, mode)
        self.best_score = torch.tensor(self._sign * math.inf)
        self.wait_count = self.stopped_epoch = 0

    @property
    def state_key(self) -> str:
        return f"EarlyStopping({self.monitor}, {self.mode})"

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("best_score", "wait_count", "stopped_epoch")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if self._checks_epochs(trainer):
            self._check(trainer)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if not self._checks_epochs(trainer) and trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._check(trainer)

    def _checks_epochs(self, trainer: Any) -> bool:
        return trainer.validates_each_epoch if self._on_epoch_end is None else self._on_epoch_end

    def _check(self, trainer: Any) -> None:
        if trainer.fast_dev_run:
            return
        if self.monitor not in (logged := trainer.callback_metrics):
            problem = (
                f"EarlyStopping: nothing has logged {quote(self.monitor)}. {suggest(self.monitor, logged)}"
            )
            if not self.strict or trainer.running_fit.cut_short:  # The validation may not have come yet.
                logger.warning(problem)
                return
            raise TrainingError(problem)
        if reason := self._reason_to_stop(logged[self.monitor]):
            trainer.should_stop, self.stopped_epoch = True, trainer.current_epoch
            if self.verbose and trainer.is_global_zero:
                print(f"Stopping early, since {self.monitor} {reason}.")

    def _reason_to_stop(self, value: torch.Tensor) -> str | None:
        sign = self._sign
        if self.check_finite and not value.isfinite():
            return "is not finite"
        if self.stopping_threshold is not None and sign * value < sign * self.stopping_threshold:
            return f"has passed {self.stopping_threshold}"
        if self.divergence_threshold is not None and sign * value > sign * self.divergence_threshold:
            return f"is worse than {self.divergence_threshold}"
        if sign * value + self.min_delta < sign * self.best_score:
            self.best_score, self.wait_count = value, 0
            return None
        self.wait_count += 1
        return f"hasn't improved in {self.wait_count} checks" if self.wait_count >= self.patience else None
