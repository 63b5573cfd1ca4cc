"""A trained forecaster: a weighted sum of members, which forecasts any history that has its step."""

import logging
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from colonnade.errors import ConfigError, quote
from colonnade.forecasting import members
from colonnade.forecasting.history import Form, History
from colonnade.forecasting.intervals import Intervals
from colonnade.forecasting.lags import Cases, Lags
from colonnade.forecasting.reading import read_history
from colonnade.forecasting.task import ForecastTask
from colonnade.predict.graph import Graph
from colonnade.predict.predictor import check_count
from colonnade.system.progress import Progress
from colonnade.tables.source import Source
from colonnade.tables.times import Floats, Times
from colonnade.tables.write import open_sink

logger = logging.getLogger("colonnade")

STEP = "step"
SLOW_CHUNK = 16  # So many series at a time, for members that take a moment for each.


@dataclass
class Forecaster:
    """All that training produces from a table of series.

    Args:
        task: The columns and the horizon.
        form: How the table was written, with its step.
        seasons: Their lengths in steps, with the main one first.
        graphs: Those of the linear model and the trees, where there were enough rows for them.
        never_negative: Whether no value of the target was below 0.
        trained_until: The latest time that training saw.
        weights: The members that count, with weights that add up to 1.
        intervals: None where the series were too short for a backtest.
    """

    task: ForecastTask
    form: Form
    seasons: list[float]
    graphs: dict[str, Graph]
    never_negative: bool
    trained_until: float
    weights: dict[str, float] = field(default_factory=dict)
    intervals: Intervals | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"graphs": {name: Graph(own.content) for name, own in self.graphs.items()}}

    def read(
        self, source: Source, future: Source | None = None, until: float = -np.inf, **settings: Any
    ) -> History:
        """Read a table as the one that trained was. `settings` overrule the task's, such as `aggregate`."""
        return read_history(source, self.task.overruled(**settings), self.form, future, until)

    def lags(self, history: History) -> Lags:
        """Return what reads a history for this forecaster's members."""
        return Lags(history, self.seasons, self.task.horizon)

    def floors(self, lags: Lags, cases: Cases) -> Floats:
        """Return the lowest that each forecast may be: 0, unless training or its own past went below."""
        pairs = zip(cases.series.tolist(), cases.origins.tolist(), strict=True)
        signed = [not self.never_negative or (lags.history.of(*case) < 0).any() for case in pairs]
        return np.where(np.array(signed), -np.inf, 0.0)[:, None]

    def by_member(
        self, names: Collection[str], lags: Lags, cases: Cases, title: str, progress: bool
    ) -> dict[str, Floats]:
        """Return each named member's forecasts, as `[cases, horizon]`."""
        slow = {members.THETA, members.ETS, members.PRETRAINED} & set(names)
        pieces = (
            [cases[start : start + SLOW_CHUNK] for start in range(0, len(cases), SLOW_CHUNK)]
            if slow
            else cases.chunks()
        )
        found = []
        with Progress(title, len(cases), progress) as bar:
            for piece in pieces:
                own = members.forecasts(names, lags, piece, self.graphs, self.task.pretrained)
                found.append({name: np.maximum(each, self.floors(lags, piece)) for name, each in own.items()})
                bar.advance(piece.steps.size, len(piece))
        return {name: np.concatenate([each[name] for each in found]) for name in names}

    def forecast(self, lags: Lags, cases: Cases, level: float | None, progress: bool = False) -> list[Floats]:
        """Return the forecasts and, with the `level` of an interval, their lower and upper bounds."""
        found = blended(self.weights, self.by_member(self.weights, lags, cases, "Forecasting", progress))
        return [found, *(self.bounds(lags, cases, found, level) if level else ())]

    def bounds(self, lags: Lags, cases: Cases, found: Floats, level: float) -> tuple[Floats, Floats]:
        """Return the bounds that hold that share of the true values around these forecasts."""
        assert self.intervals is not None
        scale = np.concatenate([lags.level_and_scale(each)[1] for each in cases.chunks()])
        return self.intervals.bounds(found, scale, self.floors(lags, cases), level)

    def check(self, horizon: int | None, interval: float | None) -> None:
        """Refuse a horizon or an interval that this forecaster can't give."""
        check_count("horizon", horizon)
        check_interval(interval)
        if (horizon or 0) > self.task.horizon:
            raise ConfigError(
                f"horizon is {horizon:,}, and the model was trained for {self.task.horizon:,} steps. Ask "
                "for no more, or train it with a longer --horizon."
            )
        if interval and self.intervals is None:
            raise ConfigError(
                "interval: the series that trained were too short for a backtest, so the model doesn't "
                "know how far off it is. Train on longer ones, or leave the interval out."
            )

    def table(
        self,
        history: History,
        horizon: int | None = None,
        interval: float | None = None,
        progress: bool = False,
    ) -> pa.Table:
        """Return a row for each series and each step after its last one."""
        self.check(horizon, interval)
        horizon, series = horizon or self.task.horizon, np.arange(len(history.lengths))
        history.check_future(series, horizon)
        cases = Cases.of(series, history.lengths - 1, horizon)
        found = self.forecast(self.lags(history), cases, interval, progress)
        if len(empty := np.flatnonzero(np.isnan(found[0][:, 0]))):
            history.notices.append(
                f"{history.name}: {len(empty):,} series with no value get null forecasts, such as "
                f"{quote(history.label(empty[0]))}."
            )
        owners, steps = np.repeat(series, horizon), cases.steps.ravel()
        times = history.times.written(
            history.time_of(owners, history.lengths[owners] - 1 + steps), self.form.clock.unit
        )
        columns = {
            name: own.take(owners)
            for name, own in zip(history.keys.column_names, history.keys.columns, strict=True)
        }
        columns[self.task.time] = times
        columns[STEP + "_" * (STEP in columns)] = pa.array(steps)
        for suffix, own in zip(("predictions", "lower", "upper"), found, strict=False):
            columns[f"{self.task.target}_{suffix}"] = pa.array(own.ravel(), mask=np.isnan(own.ravel()))
        return pa.table(columns)

    def schema(self, sample: Source, interval: float | None) -> pa.Schema:
        """Return the schema of `table` for a history like this sample of its rows."""
        task = self.task.within(sample)
        times = Times.read(sample, task.time, self.form.conventions.get(self.task.time))
        fields = [
            *sample.schema_of(task.series),
            (self.task.time, times.written(times.values[:1], self.form.clock.unit).type),
        ]
        fields.append((STEP + "_" * (STEP in (*task.series, self.task.time)), pa.int64()))
        suffixes = ("predictions", "lower", "upper")[: 3 if interval else 1]
        return pa.schema(fields + [(f"{self.task.target}_{each}", pa.float64()) for each in suffixes])

    def __repr__(self) -> str:
        shares = ", ".join(f"{name} {weight:.0%}" for name, weight in self.weights.items())
        return (
            f"A trained Colonnade forecaster of {quote(self.task.target)}, for {self.task.horizon:,} steps "
            f"of {self.form.clock}.\nThe blend is {shares}."
        )


def blended(weights: Mapping[str, float], found: Mapping[str, Floats]) -> Floats:
    """Return the weighted sum of the members' forecasts."""
    return np.sum([weight * found[name] for name, weight in weights.items()], axis=0)


def check_interval(interval: Any) -> None:
    """Refuse an interval that is no share."""
    if interval is not None and not (isinstance(interval, float | np.floating) and 0 < interval < 1):
        raise ConfigError(f"interval must be a share between 0 and 1, as in 0.8. It is {quote(interval)}.")


def write_table(table: pa.Table, path: str | os.PathLike[str], inputs: tuple[str, ...]) -> int:
    """Write a forecast to a file that is none of the `inputs`, and return its number of rows."""
    with open_sink(path, table.schema, inputs=inputs) as sink:
        for batch in table.to_batches(2**16):
            sink.write(batch)
    for notice in sink.notices():
        logger.warning(notice)
    return len(table)
