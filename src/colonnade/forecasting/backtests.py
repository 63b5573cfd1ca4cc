"""Forecasts from earlier origins, set against what came: their errors, and what a report shows of them."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.config.config import total_name
from colonnade.errors import DataError
from colonnade.forecasting.forecaster import Forecaster, blended
from colonnade.forecasting.history import History
from colonnade.forecasting.lags import Cases, Lags
from colonnade.forecasting.members import LAST_SEASON
from colonnade.metrics.confidence import Spread
from colonnade.tables.clock import Integers
from colonnade.tables.times import Floats

logger = logging.getLogger("colonnade")

LEVEL = 0.8  # Of the interval that is scored and drawn.
FEWEST_ORIGINS, MOST_ORIGINS, USUAL_CASES, SHOWN_SERIES, SHOWN_HORIZONS = 3, 24, 200, 3, 5


@dataclass
class Backtest:
    """Some cases with each member's forecasts and the blend's, as `[cases, horizon]`."""

    lags: Lags
    cases: Cases
    members: dict[str, Floats]
    blend: Floats
    fits_intervals: bool = False  # Then their coverage of it would prove nothing.

    def __post_init__(self) -> None:
        self.truths = self.cases.truths(self.lags.history)
        pairs = zip(self.cases.series.tolist(), self.cases.origins.tolist(), strict=True)
        self.units = np.array([[_usual_change(self.lags.past(*each), self.lags.season)] for each in pairs])

    def errors(self, forecasts: Floats) -> Floats:
        """Return the absolute errors as multiples of each series' usual change over a season, so far.

        Their mean is the MASE. They are NaN where nothing came, and for a series that had never changed.
        """
        return np.abs(self.truths - forecasts) / self.units

    def statistics(self, model: Forecaster) -> dict[str, Any]:
        """Return the figures in the form that `evaluate` has for any model."""
        errors, misses = (
            self.errors(self.blend),
            (self.truths - self.blend)[~np.isnan(self.truths - self.blend)],
        )
        figures = {"mase": _mean(errors), "last_season_mase": _mean(self.errors(self.members[LAST_SEASON]))}
        figures |= {
            "mean_absolute_error": _mean(np.abs(misses)),
            "root_mean_squared_error": _mean(misses**2) ** 0.5,
        }
        if model.intervals and not self.fits_intervals:
            lower, upper = model.bounds(self.lags, self.cases, self.blend, LEVEL)
            inside = (self.truths >= lower) & (self.truths <= upper)
            figures["coverage_80"] = _mean(1.0 * inside[~np.isnan(self.truths - self.blend)])
        counts = np.count_nonzero(~np.isnan(errors), axis=1)
        influences: Any = (np.nansum(errors, axis=1) - counts * figures["mase"]) / max(counts.sum(), 1)
        several = len(np.unique(self.cases.series)) >= 10  # Then the forecasts of one series count as one.
        influences = np.bincount(self.cases.series, influences) if several else influences
        ends = Spread.of_buckets(influences, int(np.count_nonzero(influences))).interval(
            figures["mase"], "error"
        )
        stats = {
            "rows": len(misses),
            "series": len(np.unique(self.cases.series)),
            "forecasts": len(self.cases),
            "confidence_intervals": {"mase": ends} if ends else {},
            "by_member": {name: _mean(self.errors(own)) for name, own in self.members.items()},
            "by_step": {
                name: [_mean(each) for each in own.T]
                for name, own in (("model", errors), (LAST_SEASON, self.errors(self.members[LAST_SEASON])))
            },
        }
        name = model.task.target
        return {name: figures | {"overall_stats": stats}, total_name([name]): {"loss": figures["mase"]}}

    def shown(self, model: Forecaster) -> list[dict[str, Any]]:
        """Return, for the largest and the worst series, the lines that a report draws."""
        history, errors = self.lags.history, self.errors(self.blend)
        series = np.unique(self.cases.series)
        worst = series[
            np.argsort(
                [-np.nan_to_num(_mean(errors[self.cases.series == each])) for each in series], kind="stable"
            )
        ]
        chosen = dict.fromkeys(largest(history, series).tolist(), "largest")
        chosen |= dict.fromkeys(
            [each for each in worst.tolist() if each not in chosen][:SHOWN_SERIES], "worst"
        )
        found = []
        for each, why in chosen.items():
            at = int(
                np.flatnonzero(self.cases.series == each)[
                    self.cases.origins[self.cases.series == each].argmax()
                ]
            )
            case, own = self.cases[[at]], self.blend[[at]]
            bounds = model.bounds(self.lags, case, own, LEVEL) if model.intervals else ()
            line = lines_of(model, history, each) | {
                "backtest": _line(history, case, [own, *bounds], history.lengths[each] - 1 - case.origins[0])
            }
            found.append(line | {"why": why, "mase": _mean(errors[self.cases.series == each])})
        return found


def largest(history: History, among: Integers) -> Integers:
    """Return the few series whose last values are largest."""
    sizes = [np.nan_to_num(_mean(np.abs(history.of(each)[-50:]))) for each in among]
    return among[np.argsort(np.negative(sizes), kind="stable")[:SHOWN_SERIES]]


def lines_of(model: Forecaster, history: History, series: int) -> dict[str, Any]:
    """Return a series' last values and, unless its known columns have no future, its next forecast."""
    length, horizon = int(history.lengths[series]), model.task.horizon
    positions = np.arange(max(length - max(SHOWN_HORIZONS * horizon, 40), 0), length)
    past = {
        "times": history.time_of(np.full(len(positions), series), positions),
        "values": history.of(series)[positions],
    }
    found = {
        "name": history.label(series) or model.task.target,
        "history": past,
        "are_dates": history.times.are_dates,
    }
    case = Cases.of(np.array([series]), np.array([length - 1]), horizon)
    try:
        history.check_future(case.series, horizon)
    except DataError:
        return found
    own = model.forecast(model.lags(history), case, LEVEL if model.intervals else None)
    return found | {"forecast": _line(history, case, own)}


def _line(history: History, case: Cases, found: list[Floats], most: int | None = None) -> dict[str, Any]:
    steps = case.steps[0][:most]
    times = history.time_of(np.full(len(steps), case.series[0]), case.origins[0] + steps)
    return {"times": times} | {
        key: own[0][:most] for key, own in zip(("values", "lower", "upper"), found, strict=False)
    }


def _usual_change(past: Floats, season: int) -> float:
    lag = season if len(past) >= 2 * season else 1
    changes = _mean(np.abs(past[lag:] - past[:-lag]))
    # A series that repeats exactly would make any error infinite.
    return max(changes, 0.02 * _mean(np.abs(np.diff(past)))) or np.nan


def _mean(values: NDArray[Any]) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan


def later_steps(model: Forecaster, history: History) -> NDArray[np.int64]:
    """Return how far each series goes on after the model's training, and refuse a table where none does."""
    later = np.rint(
        model.form.clock.between(np.full(len(history.lengths), model.trained_until), history.last)
    ).astype(np.int64)
    if not (later > 0).any():
        raise DataError(
            f"{history.name} has no step after those that trained the model, so its scores would flatter. "
            "Add later rows. For the time of the training, see that run's backtests in its report."
        )
    return later


def later_backtest(model: Forecaster, history: History, progress: bool) -> Backtest:
    """Forecast the steps of a history that lie after the model's training, a horizon at a time."""
    horizon, lengths = model.task.horizon, history.lengths
    later = later_steps(model, history)
    later = np.where(
        later < lengths, later, lengths // 2
    )  # A table of later steps alone gives half as history.
    most = int(np.clip(USUAL_CASES // len(lengths), FEWEST_ORIGINS, MOST_ORIGINS))
    pairs = [
        (series, int(lengths[series]) - 1 - age)
        for series, own in enumerate(later.tolist())
        for age in range(own, 0, -horizon)[-most:]
    ]
    if not pairs:
        raise DataError(f"The series of {history.name} are too short to forecast a part from the rest.")
    series, origins = np.array(pairs).T
    cases, lags = Cases.of(series, origins, horizon), model.lags(history)
    found = model.by_member(
        list(dict.fromkeys([*model.weights, LAST_SEASON])), lags, cases, "Evaluating", progress
    )
    return Backtest(lags, cases, found, blended(model.weights, found))
