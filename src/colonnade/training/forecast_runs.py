"""What wraps a forecaster's training and its evaluation: the folder, the statistics and the report."""

import logging
import time
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from colonnade.errors import for_files
from colonnade.forecasting.backtests import Backtest, largest, later_backtest, lines_of
from colonnade.forecasting.forecaster import Forecaster
from colonnade.forecasting.history import History
from colonnade.forecasting.members import pretrained_model
from colonnade.forecasting.saved import save_forecaster
from colonnade.forecasting.task import Effort, ForecastTask
from colonnade.report.forecasts import write_forecasts
from colonnade.report.writing import survived
from colonnade.storage.run_folder import RunFolder
from colonnade.storage.save import check_replaceable
from colonnade.system.atomic import StrPath
from colonnade.system.locks import hold_folder
from colonnade.tables.write import write_json

logger = logging.getLogger("colonnade")


@dataclass
class ForecastRun:
    """A trained forecaster, with the history that trained it and its backtests."""

    model: Forecaster
    history: History
    backtest: Backtest | None
    statistics: dict[str, Any]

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

    def write(self, folder: RunFolder, report: bool) -> None:
        """Write the model, its statistics and its page into a run's folder."""
        check_replaceable(folder.model)
        folder.clear_statistics()
        write_json(folder.training_statistics, self.statistics)
        save_forecaster(self.model, folder.model)
        if report:
            write_page(folder.report, self.model, self.history, self.backtest)
        folder.drop_checkpoints()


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
