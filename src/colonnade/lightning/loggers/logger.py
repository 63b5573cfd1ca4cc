"""`Logger`, and what the loggers that write to a folder share."""

import os
import re
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from colonnade.system.atomic import StrPath, atomic_file


class Logger:
    """The base class of loggers. Write `log_metrics` and `log_hyperparams`, which only rank 0 calls."""

    writes = True  # The Trainer turns this off on the other ranks, and for `fast_dev_run`.

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Record the values of one step."""
        raise NotImplementedError

    def log_hyperparams(self, params: Mapping[str, Any] | Namespace) -> None:
        """Record the hyperparameters."""
        raise NotImplementedError

    def save(self) -> None:
        """Write what is held in memory. This is called after each epoch."""

    def finalize(self, status: str) -> None:
        """End a call of the Trainer, whose status is "success" or "failed"."""
        self.save()


class FolderLogger(Logger):
    """A logger that writes to `save_dir/name/version_N`."""

    def __init__(self, save_dir: StrPath, name: str | None, version: int | str | None, prefix: str) -> None:
        self.save_dir, self.name, self.prefix = os.path.expanduser(save_dir), name or "", prefix
        self.root_dir = os.path.join(self.save_dir, self.name)
        self.hparams: dict[str, Any] = {}
        self._version = version

    @property
    def version(self) -> int | str:
        """The version that was given, or else the first number after those in the folder."""
        if self._version is None:
            found = (re.fullmatch(r"version_(\d+)", each.name) for each in Path(self.root_dir).glob("*"))
            self._version = max((int(each[1]) for each in found if each), default=-1) + 1
        return self._version

    @property
    def log_dir(self) -> str:
        """The folder of this run."""
        version = self.version
        return os.path.join(self.root_dir, version if isinstance(version, str) else f"version_{version}")

    def log_hyperparams(self, params: Mapping[str, Any] | Namespace) -> None:
        self.hparams |= _readable(params)
        if self.writes:
            with atomic_file(Path(self.log_dir, "hparams.yaml")) as file:
                file.write_text(yaml.safe_dump(self.hparams), encoding="utf-8")

    def _prefixed(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        return {
            f"{self.prefix}-{name}" if self.prefix else name: value.item()
            if hasattr(value, "item")
            else value
            for name, value in metrics.items()
        }


def _readable(value: Any) -> Any:
    """Return the value as plain YAML can hold it. Other objects become their text."""
    if isinstance(value, Mapping | Namespace):
        items = value.items() if isinstance(value, Mapping) else vars(value).items()
        return {str(key): _readable(item) for key, item in items}
    if isinstance(value, list | tuple):
        return [_readable(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    return value if value is None or type(value) in (str, int, float, bool) else str(value)
