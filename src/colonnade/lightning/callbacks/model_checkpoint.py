"""`ModelCheckpoint`."""

import math
import os
import re
import time
from collections.abc import Mapping
from datetime import timedelta
from itertools import count
from pathlib import Path
from typing import Any

import torch

from colonnade.errors import ConfigError, TrainingError, quote, suggest
from colonnade.lightning.arguments import whole
from colonnade.lightning.callbacks.base import Callback
from colonnade.lightning.callbacks.early_stopping import sign_of
from colonnade.system.atomic import StrPath

_FIELD = re.compile(r"\{([^{}:]+)(?::([^{}]*))?\}")


class ModelCheckpoint(Callback):
    """Writes checkpoints during a fit, and keeps the best or the latest.

    Args:
        dirpath: The folder. By default, it is `checkpoints` in the logger's folder or `default_root_dir`.
        filename: A pattern such as "{epoch}-{val_loss:.2f}", which may name any logged value.
        monitor, mode: The logged value that ranks checkpoints, and whether its "min" or "max" is best.
            Without one, the latest checkpoint is the best.
        verbose: Whether to print the name of each file that is written.
        save_last: Whether to keep the latest state in `last.ckpt` too. "link" writes a file as True does.
        save_top_k: How many checkpoints to keep. -1 is all.
        save_weights_only: Whether to leave out the state from which a fit would resume.
        auto_insert_metric_name: Whether "{epoch}" becomes "epoch=3", or else "3".
        every_n_train_steps, train_time_interval, every_n_epochs: When to save. Give at most one. By
            default, it is every epoch.
        save_on_train_epoch_end: Whether to save after an epoch, or else after each validation. By default,
            it is the former if there is no validation, or exactly one an epoch.
        enable_version_counter: Whether a name that is taken gets "-v1", or else the file is replaced.

    Attributes:
        best_model_path, best_model_score: The best checkpoint, and its monitored value.
        best_k_models: The monitored value of each checkpoint that is kept, by its path.
        last_model_path: The file that `save_last` wrote.
    """

    CHECKPOINT_NAME_LAST = "last"
    FILE_EXTENSION = ".ckpt"

    def __init__(
        self,
        dirpath: StrPath | None = None,
        filename: str | None = None,
        monitor: str | None = None,
        verbose: bool = False,
        save_last: bool | str | None = None,
        save_top_k: int = 1,
        *,
        save_weights_only: bool = False,
        mode: str = "min",
        auto_insert_metric_name: bool = True,
        every_n_train_steps: int | None = None,
        train_time_interval: timedelta | None = None,
        every_n_epochs: int | None = None,
        save_on_train_epoch_end: bool | None = None,
        enable_version_counter: bool = True,
    ) -> None:
        self.dirpath = None if dirpath is None else os.path.realpath(os.path.expanduser(dirpath))
        self.filename, self.monitor, self.mode, self.verbose = filename, monitor, mode, verbose
        self.save_last, self.save_weights_only = save_last, save_weights_only
        self.save_top_k = whole("ModelCheckpoint: save_top_k", save_top_k, -1)
        self.auto_insert_metric_name = auto_insert_metric_name
        self.enable_version_counter = enable_version_counter
        self._sign, self._on_epoch_end = sign_of(self, mode), save_on_train_epoch_end
        if monitor is None and save_top_k > 1:
            raise ConfigError(f"ModelCheckpoint: save_top_k={save_top_k} needs a monitor to rank by.")
        times = (every_n_train_steps, train_time_interval, every_n_epochs)
        if sum(map(bool, times)) > 1:
            raise ConfigError(
                "ModelCheckpoint takes one of every_n_train_steps, train_time_interval and every_n_epochs."
            )
        self.every_n_epochs = 1 if times == (None, None, None) else every_n_epochs
        self.every_n_train_steps, self.train_time_interval = every_n_train_steps, train_time_interval
        self.best_k_models: dict[str, torch.Tensor] = {}
        self.best_model_path = self.last_model_path = ""
        self.best_model_score: torch.Tensor | None = None
        self.current_score: torch.Tensor | None = None
        self._saved_step = self._seen_step = 0
        self._saved_time = 0.0

    @property
    def state_key(self) -> str:
        when = f"{self.every_n_train_steps}, {self.every_n_epochs}, {self.train_time_interval}"
        return f"ModelCheckpoint({self.monitor}, {self.mode}, {when})"

    def state_dict(self) -> dict[str, Any]:
        names = ("dirpath", "best_model_path", "best_model_score", "last_model_path")
        return {name: getattr(self, name) for name in names} | {"best_k_models": dict(self.best_k_models)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["dirpath"] == self.dirpath:
            vars(self).update(state)
        else:  # Files in another run's folder are never ranked, since they would then be removed.
            self.best_model_path = state["best_model_path"]

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if self.dirpath is None:
            self.dirpath = trainer.runtime.group.first(lambda: self._default_folder(trainer))

    def _default_folder(self, trainer: Any) -> str:
        return os.path.realpath(os.path.join(trainer.log_dir, "checkpoints"))

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._saved_step = self._seen_step = trainer.global_step
        self._saved_time = time.monotonic()

    def latest_files(self) -> list[str]:
        """List the files in the folder that `save_last` wrote, in this run or an earlier one."""
        pattern = re.escape(self.CHECKPOINT_NAME_LAST) + r"(-v\d+)?" + re.escape(self.FILE_EXTENSION)
        return [str(each) for each in Path(self.dirpath or ".").glob("*") if re.fullmatch(pattern, each.name)]

    def save_if_due(self, trainer: Any, ended: str, validated: bool) -> None:
        """Write the checkpoints that are due. The loop calls this when a "step" or an "epoch" has `ended`."""
        due = self._is_due(trainer, ended, validated)
        self._seen_step = trainer.global_step
        # A fit that is stopped between checkpoints can still go on from where it was.
        stopped = ended == "epoch" and trainer.running_fit.cut_short
        if trainer.fast_dev_run or trainer.global_step == self._saved_step or not (due or stopped):
            return
        self._saved_step, self._saved_time = trainer.global_step, time.monotonic()
        values = trainer.callback_metrics | {"epoch": trainer.checkpoint_epoch, "step": trainer.global_step}
        if self.save_last and not self.last_model_path:
            self.last_model_path = self._free_path(trainer, self.CHECKPOINT_NAME_LAST)
        dropped = self._save_ranked(trainer, values) if due and self.save_top_k else None
        if self.save_last:
            trainer.save_checkpoint(self.last_model_path, self.save_weights_only)
        # Last, so that a run which is killed meanwhile has every file that its checkpoints name.
        ours = dropped and Path(dropped).is_relative_to(self.dirpath or "")
        if (
            dropped
            and ours
            and trainer.is_global_zero
            and dropped != os.path.realpath(trainer.ckpt_path or "")
        ):
            Path(dropped).unlink(missing_ok=True)

    def _is_due(self, trainer: Any, ended: str, validated: bool) -> bool:
        if every := self.every_n_train_steps:  # Manual optimization may take several steps in a batch.
            return trainer.global_step // every > self._seen_step // every
        if self.train_time_interval:
            late = time.monotonic() - self._saved_time >= self.train_time_interval.total_seconds()
            return trainer.runtime.group.any([late])[0]
        if not self.every_n_epochs or (trainer.checkpoint_epoch + 1) % self.every_n_epochs:
            return False
        on_epoch_end = self._on_epoch_end
        if on_epoch_end is None:
            on_epoch_end = trainer.validates_each_epoch or not trainer.running_fit.validation
        return ended == "epoch" if on_epoch_end else validated

    def _save_ranked(self, trainer: Any, values: Mapping[str, Any]) -> str | None:
        """Write a checkpoint if it is among the best, and return the path of the one that it displaces."""
        dropped = None
        if self.monitor is None:
            dropped = self.best_model_path if self.save_top_k == 1 else None
            path = self.best_model_path = self._free_path(trainer, self._name(values), dropped)
        elif (score := self._score(trainer, values)) is None:
            return None
        else:
            kept = self.best_k_models
            if len(kept) >= self.save_top_k > 0:
                dropped = max(kept, key=lambda each: self._sign * kept[each].item())
                if not self._sign * score < self._sign * kept[dropped]:
                    return None
                del kept[dropped]
            path = self._free_path(trainer, self._name(values), dropped)
            kept[path] = self.current_score = score
            self.best_model_path = min(kept, key=lambda each: self._sign * kept[each].item())
            self.best_model_score = kept[self.best_model_path]
        trainer.save_checkpoint(path, self.save_weights_only)
        if self.verbose and trainer.is_global_zero:
            print(f"Wrote the checkpoint {path}.")
        return None if dropped == path else dropped

    def _score(self, trainer: Any, values: Mapping[str, Any]) -> torch.Tensor | None:
        """Return the monitored value, or None if the validation that would log it is still to come."""
        if self.monitor is not None and self.monitor in values:
            score = torch.as_tensor(values[self.monitor])
            return torch.tensor(self._sign * math.inf) if score.isnan() else score
        if trainer.running_fit.validation and trainer.running_fit.validated_at is None:
            return None
        raise TrainingError(
            f"ModelCheckpoint: nothing has logged {quote(self.monitor)}. {suggest(self.monitor, values)}"
        )

    def _name(self, values: Mapping[str, Any]) -> str:
        def filled(field: re.Match[str]) -> str:
            value = values.get(field[1], 0)
            text = format(value.item() if isinstance(value, torch.Tensor) else value, field[2] or "")
            return f"{field[1]}={text}" if self.auto_insert_metric_name else text

        return _FIELD.sub(filled, self.filename or "{epoch}-{step}")

    def _free_path(self, trainer: Any, name: str, replaceable: str | None = None) -> str:
        def first_free() -> str:
            endings = (f"-v{number}" if number else "" for number in count())
            paths = (os.path.join(self.dirpath or "", name + each + self.FILE_EXTENSION) for each in endings)
            numbered = self.enable_version_counter
            return next(
                each for each in paths if not numbered or each == replaceable or not os.path.exists(each)
            )

        return trainer.runtime.group.first(first_free)
