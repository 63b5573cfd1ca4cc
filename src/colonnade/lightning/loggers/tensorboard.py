"""`TensorBoardLogger`."""

import os
from argparse import Namespace
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any

from colonnade.errors import ConfigError, missing_extra
from colonnade.lightning.loggers.logger import FolderLogger
from colonnade.system.atomic import StrPath


class _Silent:
    """Stands in for the writer where nothing may be written."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *arguments, **keywords: None


class TensorBoardLogger(FolderLogger):
    """Writes event files and `hparams.yaml` to `save_dir/name/version_N`.

    Args:
        save_dir, name: The two folders above the run's.
        version: The run's number, or its folder's name. By default, it is the next free number.
        log_graph: Must be False. Call `experiment.add_graph` to draw the network.
        default_hp_metric: Whether the hyperparameters come with a placeholder value `hp_metric`, without
            which TensorBoard's table leaves the run out.
        prefix: Goes before each value's name.
        sub_dir: A folder within the run's, for the files.
        kwargs: Arguments of torch's `SummaryWriter`.
    """

    def __init__(
        self,
        save_dir: StrPath,
        name: str | None = "lightning_logs",
        version: int | str | None = None,
        log_graph: bool = False,
        default_hp_metric: bool = True,
        prefix: str = "",
        sub_dir: StrPath | None = None,
        **kwargs: Any,
    ) -> None:
        if find_spec("tensorboard") is None:
            raise missing_extra("tensorboard", "TensorBoardLogger")
        if log_graph:
            raise ConfigError("TensorBoardLogger: log_graph is not supported. Call experiment.add_graph.")
        super().__init__(save_dir, name, version, prefix)
        self.default_hp_metric, self.sub_dir, self._options = default_hp_metric, sub_dir, kwargs
        self._writer: Any = None

    @property
    def log_dir(self) -> str:
        return os.path.join(super().log_dir, self.sub_dir) if self.sub_dir else super().log_dir

    @property
    def experiment(self) -> Any:
        """torch's `SummaryWriter`, for images, histograms and the like."""
        if not self.writes:
            return _Silent()
        if self._writer is None:
            from torch.utils.tensorboard import SummaryWriter

            self._writer = SummaryWriter(self.log_dir, **self._options)
        return self._writer

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        for name, value in self._prefixed(metrics).items():
            self.experiment.add_scalar(name, value, step)

    def log_hyperparams(
        self, params: Mapping[str, Any] | Namespace, metrics: Mapping[str, float] | None = None
    ) -> None:
        """Record the hyperparameters, and the `metrics` that TensorBoard's table shows beside them."""
        super().log_hyperparams(params)
        metrics = metrics or ({"hp_metric": -1} if self.default_hp_metric else None)
        if metrics and self.writes:
            from torch.utils.tensorboard.summary import hparams

            self.log_metrics(metrics, 0)
            cells = {
                name: value if isinstance(value, str | int | float) else str(value)
                for name, value in self.hparams.items()
            }
            # The writer's own add_hparams would put them in a new folder, as a run of their own.
            for summary in hparams(cells, self._prefixed(metrics)):
                self.experiment._get_file_writer().add_summary(summary)

    def save(self) -> None:
        if self._writer is not None:
            self._writer.flush()

    def finalize(self, status: str) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_writer": None}  # It has a thread and an open file.
