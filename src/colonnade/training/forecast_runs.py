"""What wraps a forecaster's training and its evaluation: the folder, the statistics and the report."""

import logging
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from colonnade.config.roles import Names, listed
from colonnade.errors import ConfigError, for_files
from colonnade.forecasting.backtests import Backtest, largest, later_backtest, later_steps, lines_of
from colonnade.forecasting.forecaster import Forecaster
from colonnade.forecasting.history import History
from colonnade.forecasting.members import pretrained_model
from colonnade.forecasting.reading import read_history
from colonnade.forecasting.saved import save_forecaster
from colonnade.forecasting.task import Effort, ForecastTask
from colonnade.report.forecasts import write_forecasts
from colonnade.report.writing import survived, write_signed
from colonnade.storage.run_folder import RunFolder
from colonnade.storage.save import check_replaceable
from colonnade.system.atomic import StrPath
from colonnade.system.locks import hold_folder
from colonnade.tables.open import open_source
from colonnade.tables.options import read_options
from colonnade.tables.source import Source
from colonnade.tables.write import write_json

if TYPE_CHECKING:
    from colonnade.features.detect import Wanted

logger = logging.getLogger("colonnade")


@dataclass
class ForecastRun:
    """A trained forecaster, with the history that trained it and its backtests."""

    model: Forecaster
    history: History
    backtest: Backtest | None
    statistics: dict[str, Any]

    @classmethod
    def on_table(
        cls,
        data: Any,
        task: ForecastTask,
        effort: Effort,
        reading: Mapping[str, Any],
        future: Any = None,
        checks_future: bool = False,
    ) -> "ForecastRun":
        """Read a table's history, and train on it. `checks_future` asks for the known columns' future too."""
        options = read_options(reading)
        source = open_source(data, options, task.columns)
        task = task.within(source)
        later = None if future is None else open_source(future, options, task.columns[1:])
        history = read_history(source, task, None, later)
        if checks_future:  # A missing value shouldn't wait for the training.
            history.check_future(np.arange(len(history.lengths)), task.horizon)
        return cls.train(history, task, effort)

    @classmethod
    def train(cls, history: History, task: ForecastTask, effort: Effort) -> "ForecastRun":
        """Train on a history, and say what was understood of it."""
        from colonnade.training.forecasts import train_forecaster

        start = time.monotonic()
        logger.info(
            f"{history.name}: {history.rows:,} rows of {len(history.lengths):,} series, with a step of "
            f"{history.form.clock}."
        )
        tell(history)
        if task.pretrained:
            pretrained_model(task.pretrained)  # A wrong name shouldn't wait for the training.
        model, backtest = train_forecaster(history, task, effort)
        statistics = {
            "final_validation": backtest.statistics(model) if backtest else {},
            "weights": model.weights,
            "step": str(history.form.clock),
            "seasons": model.seasons,
            "stopped": "completed",
            "rows": {"training": history.rows, "series": len(history.lengths)},
            "seconds": time.monotonic() - start,
            "notices": for_files(history.notices),
        }
        return cls(model, history, backtest, statistics)

    def read_test(self, data: Any, reading: Mapping[str, Any]) -> History:
        """Read and check a test set. That comes before `write`, so that a refusal replaces no earlier run."""
        history = self.model.read(open_source(data, read_options(reading), self.model.task.columns))
        later_steps(self.model, history)
        return history

    def write(self, folder: RunFolder, report: bool) -> None:
        """Write the model, its statistics and its page into a run's folder."""
        check_replaceable(folder.model)
        folder.clear_statistics()
        write_json(folder.training_statistics, self.statistics)
        save_forecaster(self.model, folder.model)
        if report:
            write_page(folder.report, self.model, self.history, self.backtest)
        folder.drop_checkpoints()


def asked_task(
    wanted: "Wanted | None",
    earlier: Forecaster | None,
    time: Any,
    horizon: Any,
    series: Names | None,
    known: Names | None,
    **settings: str | None,
) -> ForecastTask | None:
    """Return the task of a forecaster, or None if these arguments of `Model.train` ask for none.

    `settings` are the task's other fields.
    """
    if horizon is None and not (listed(series) or listed(known) or any(settings.values())):
        return earlier.task.overruled(time=time) if earlier else None
    targets = wanted.targets if wanted else [earlier.task.target] if earlier else []
    if len(targets) != 1 or (wanted and (wanted.exclude or wanted.types)):
        raise ConfigError(
            "A forecaster has one target, and no config, exclude or types: Model(target=COLUMN)."
        )
    return ForecastTask(targets[0], time, horizon, listed(series), listed(known), **settings)


def open_tables(
    data: Any, future: Any, task: ForecastTask, reading: Mapping[str, Any]
) -> tuple[Source, Source | None]:
    """Open a table of series for a trained forecaster, and that of the known columns' future, if any."""
    options = read_options(reading)
    later = None if future is None else open_source(future, options, task.columns[1:])
    return open_source(data, options, task.columns), later


def tell(history: History, told: int = 0) -> None:
    """Log what was odd in a history, each notice once, but for the first `told`."""
    for notice in dict.fromkeys(history.notices[told:]):
        logger.warning(notice)


def evaluate(
    model: Forecaster, history: History, folder: RunFolder | None, report: bool, progress: bool
) -> dict[str, Any]:
    """Score a forecaster on the steps of a history that came after its training."""
    tell(history)
    with hold_folder(folder.path) if folder else nullcontext():
        if folder and report:
            folder.check_report_is_ours()
        backtest = later_backtest(model, history, progress)
        statistics = backtest.statistics(model)
        if folder:
            write_json(folder.test_statistics, statistics)
        if folder and report:
            write_page(folder.report, model, history, backtest)
    return statistics


def write_forecast_report(
    folder: RunFolder, model: Forecaster, history: History, backtest: Backtest | None
) -> None:
    """Write the report of a forecast into a folder that no run holds."""
    with hold_folder(folder.path):
        write_signed(folder, "forecast", lambda path: write_page(path, model, history, backtest))


def write_page(path: StrPath, model: Forecaster, history: History, backtest: Backtest | None) -> None:
    """Write a forecaster's report. Without backtests, it draws only the largest series."""
    task, count = model.task, len(history.lengths)
    about = f"{history.name} has {count:,} series. The step is {history.form.clock}."
    with survived(f"{path} was not written"):
        if backtest:
            figures, shown = backtest.statistics(model)[task.target], backtest.shown(model)
        else:
            figures, shown = (
                None,
                [
                    lines_of(model, history, each) | {"why": "largest"}
                    for each in largest(history, np.arange(count))
                ],
            )
        write_forecasts(path, task.target, about, figures, model.weights, shown, for_files(history.notices))
