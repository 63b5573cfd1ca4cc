"""The part of the Trainer that passes logged values on to the callbacks, the bar and the loggers."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import torch

from colonnade.errors import ConfigError, quote
from colonnade.lightning.logged import Route
from colonnade.lightning.loggers import CSVLogger, Logger, TensorBoardLogger


class Reporting:
    """The Trainer's loggers, and the latest of each logged value. The Trainer sets these attributes."""

    loggers: list[Logger]
    callback_metrics: dict[str, Any]  # Tensors, since scripts call `.item()` on them.
    logged_metrics: dict[str, torch.Tensor]
    progress_bar_metrics: dict[str, float]
    default_root_dir: str
    current_epoch: int
    sanity_checking: bool
    lightning_module: Any
    datamodule: Any
    _logs_hparams: bool

    def _loggers_of(self, given: Any) -> list[Logger]:
        if given is None or given is True:
            kind = TensorBoardLogger if find_spec("tensorboard") else CSVLogger
            given = kind(self.default_root_dir)
        loggers = [] if given is False else list(given) if isinstance(given, Sequence) else [given]
        for each in loggers:
            if not isinstance(each, Logger):
                raise ConfigError(
                    f"Trainer: logger is {quote(each)}. Import it from colonnade.lightning.loggers."
                )
        return loggers

    def report(self, values: Mapping[str, float], routes: Mapping[str, Route]) -> dict[str, float]:
        """Show logged values to the callbacks and the bar, and return those that are for the loggers."""
        for name, value in values.items():
            route = routes[name]
            self.callback_metrics[name] = self.callback_metrics[route.plain_name] = torch.tensor(value)
            if route.prog_bar:
                self.progress_bar_metrics[name] = value
            if route.logger:
                self.logged_metrics[name] = self.callback_metrics[name]
        return {name: value for name, value in values.items() if routes[name].logger}

    def record(self, values: Mapping[str, float], step: int, with_epoch: bool = True) -> None:
        """Give values to the loggers. One that is named "step" takes the place of `step`."""
        if not values or self.sanity_checking:
            return
        values = {**({"epoch": self.current_epoch} if with_epoch else {}), **values}
        step = int(values.pop("step", step))
        for each in self.loggers:
            if each.writes:
                each.log_metrics(values, step)

    def _record_hyperparameters(self) -> None:
        owners = (self.datamodule, self.lightning_module)
        logging_ones = [each for each in owners if getattr(each, "_logs_hparams", False)]
        values = {name: value for each in logging_ones for name, value in each.hparams_initial.items()}
        for each in self.loggers:
            if each.writes and self._logs_hparams and logging_ones:
                each.log_hyperparams(values)

    def save_loggers(self) -> None:
        """Have the loggers write what they hold."""
        for each in self.loggers:
            if each.writes:
                each.save()

    def _finalize(self, status: str) -> None:
        for each in self.loggers:
            if each.writes:
                each.finalize(status)

    @property
    def logger(self) -> Logger | None:
        """The first logger."""
        return self.loggers[0] if self.loggers else None

    @property
    def log_dir(self) -> str:
        """The first logger's folder, or else `default_root_dir`."""
        return getattr(self.logger, "log_dir", None) or self.default_root_dir
