"""`LearningRateMonitor`."""

from collections import Counter
from typing import Any

import torch

from colonnade.errors import ConfigError, quote
from colonnade.lightning.callbacks.base import Callback


class LearningRateMonitor(Callback):
    """Gives the loggers each optimizer's learning rates, under names such as `lr-Adam` and `lr-SGD/pg2`.

    Args:
        logging_interval: "step" or "epoch". By default, it is "step" if a scheduler steps with each one.
        log_momentum, log_weight_decay: Whether to record those too.
    """

    def __init__(
        self, logging_interval: str | None = None, log_momentum: bool = False, log_weight_decay: bool = False
    ) -> None:
        if logging_interval not in (None, "step", "epoch"):
            raise ConfigError(f"logging_interval is 'step', 'epoch' or None, not {quote(logging_interval)}.")
        self.logging_interval = logging_interval
        self.log_momentum, self.log_weight_decay = log_momentum, log_weight_decay

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if not trainer.loggers:
            raise ConfigError("LearningRateMonitor needs a logger, and the Trainer has none.")

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        if self._interval(trainer) == "epoch":
            self._record(trainer)

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        due = (trainer.logged_steps + 1) % trainer.log_every_n_steps == 0
        if due and batch_idx % trainer.accumulate_grad_batches == 0 and self._interval(trainer) == "step":
            self._record(trainer)

    def _interval(self, trainer: Any) -> str:
        stepwise = any(each.interval == "step" for each in trainer.lr_scheduler_configs)
        return self.logging_interval or ("step" if stepwise else "epoch")

    def _record(self, trainer: Any) -> None:
        values, seen = {}, Counter[str]()
        for optimizer in trainer.optimizers:
            kind, groups = type(optimizer).__name__, optimizer.param_groups
            title = f"lr-{kind}-{seen[kind]}" if seen[kind] else f"lr-{kind}"
            seen[kind] += 1
            for number, group in enumerate(groups, 1):
                named = len(groups) > 1 or "name" in group
                name = f"{title}/{group.get('name', f'pg{number}')}" if named else title
                values[name] = float(group["lr"])
                if self.log_momentum:
                    values[f"{name}-momentum"] = (
                        group["betas"][0] if "betas" in group else group.get("momentum", 0)
                    )
                if self.log_weight_decay:
                    values[f"{name}-weight_decay"] = group.get("weight_decay", 0)
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in values.items()})
        trainer.record(values, trainer.logged_steps, with_epoch=False)
