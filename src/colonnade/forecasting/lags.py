"""The columns that learners forecast from: what a series did up to an origin, in its own recent scale.

Nothing here reads a target after its origin, or another series. So a large series can't flatten a small one,
and a forecast is the same alone or among others.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.forecasting.history import History
from colonnade.tables.clock import Integers
from colonnade.tables.parse.dates import calendar
from colonnade.tables.times import Floats

LONGEST_WINDOW, SHORT_SEASON, REACH = 512, 24, 30.0
SHRINK = 4.0  # The linear learner reads its columns only up to a few units from their middle.
CHUNK_CELLS = 2**20


@dataclass
class Cases:
    """Forecasts to be made. Each has a series, the position of its last known step, and steps ahead."""

    series: Integers
    origins: Integers
    steps: Integers  # [cases, steps], from 1.

    @classmethod
    def of(cls, series: Integers, origins: Integers, horizon: int) -> "Cases":
        """Return cases that each have every step of the horizon."""
        return cls(series, origins, np.broadcast_to(np.arange(1, horizon + 1), (len(series), horizon)))

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, chosen: Any) -> "Cases":
        return Cases(self.series[chosen], self.origins[chosen], self.steps[chosen])

    def chunks(self) -> list["Cases"]:
        """Return the cases in pieces, whose columns take little memory."""
        size = max(CHUNK_CELLS // max(16 * self.steps.shape[1], LONGEST_WINDOW), 1)
        return [self[start : start + size] for start in range(0, len(self), size)]

    def truths(self, history: History) -> Floats:
        """Return the values that came, with NaN for a gap or a step past the end."""
        return history.values[(history.starts[self.series] + self.origins)[:, None] + self.steps]


@dataclass
class Columns:
    """What learners are given for some cases. A forecast is `level + scale * answer`."""

    level: Floats  # [cases, 1]
    scale: Floats  # [cases, 1]
    linear: NDArray[np.float32]  # [cases * steps, columns]
    trees: NDArray[np.float32]


class Lags:
    """Reads a history's past around any origin.

    Args:
        history: The series.
        seasons: Their lengths in steps, with the main one first.
        horizon: The most steps ahead.
    """

    def __init__(self, history: History, seasons: Sequence[float], horizon: int) -> None:
        self.history, self.seasons, self.horizon, self.season = history, seasons, horizon, round(seasons[0])
        self.short = self.season if 1 < self.season <= SHORT_SEASON else 4  # The steps that make the level.
        self.window = min(max(8 * self.season, 3 * horizon, 32), LONGEST_WINDOW)

    @cached_property
    def filled(self) -> Floats:
        """The values, with each gap filled from the steps before it."""
        filled = self.history.values.copy()
        for series, start in enumerate(self.history.starts):
            if np.isnan(own := self.history.of(series)).any():
                filled[start : start + len(own)] = _filled(own, self.season)
        return filled

    def past(self, series: int, origin: int) -> Floats:
        """Return a series up to an origin, without gaps. It is empty if the series has had no value yet."""
        own = self.filled[self.history.starts[series] : self.history.starts[series] + origin + 1]
        return own[~np.isnan(own)]

    def _before(self, cases: Cases, back: NDArray[Any], array: NDArray[Any] | None = None) -> Floats:
        """Return the values that lie so many steps before each origin. `back` is `[cases or 1, ...]`."""
        shape = (len(cases), *[1] * (back.ndim - 1))
        positions = cases.origins.reshape(shape) - back
        cells = self.history.starts[cases.series].reshape(shape) + positions.clip(0)
        return np.where(positions >= 0, (self.filled if array is None else array)[cells], np.nan)

    def level_and_scale(self, cases: Cases) -> tuple[Floats, Floats]:
        """Return the mean of the last few values, and the usual size of a recent change, as `[cases, 1]`."""
        recent = self._before(cases, np.arange(self.window + self.season)[None])
        level = _mean(recent[:, : self.short])
        sizes = [
            _mean(np.abs(recent[:, lag : lag + self.window] - recent[:, : self.window]))
            for lag in (1, self.season)
        ]
        # The changes of a few values say little, so a tenth of the level stands in for them at first.
        doubt = np.exp(-np.count_nonzero(~np.isnan(recent[:, 1:]), axis=1) / 2)
        scale = np.nan_to_num(_mean(np.stack(sizes, axis=1))) * (1 - doubt) + 0.1 * np.abs(level) * doubt * (
            doubt > 1e-3
        )
        for at in np.flatnonzero(scale == 0):  # An item that hasn't sold for long may sell again.
            scale[at] = np.abs(np.diff(past := self.past(cases.series[at], cases.origins[at]))).sum() / max(
                len(past), 1
            )
        return level[:, None], scale[:, None]

    def columns(self, cases: Cases) -> Columns:
        """Return a row for each case and step."""
        level, scale = self.level_and_scale(cases)
        unit = np.where(scale > 0, scale, 1)
        recent = (self._before(cases, np.arange(self.window)[None]) - level) / unit
        ahead, short, season = cases.steps, self.short, self.season
        state = [
            recent[:, 0],
            recent[:, 1],
            *(_mean(recent[:, : short * each]) for each in (2, 4)),
            _mean(recent),
            _median(recent[:, : 4 * short]),
        ]
        if season > 1:  # How the last values stand to those of their own places in the season.
            usual = self._before(cases, np.arange(3)[None, :, None] + season * np.arange(1, 5))
            state += list((recent[:, :3] - (_mean(usual) - level) / unit).T)
        now = [each[:, None] for each in state]
        seasonal = [
            each / unit
            for period in self.seasons
            if period > 1
            for each in self._seasonal(cases, period, level)
        ]
        known = [each for own in self.history.known for each in self._known(cases, own, level / unit)]
        fading = [
            np.exp(-(ahead - 1) / 2),
            np.exp(-(ahead - 1) / max(self.horizon / 2, 4)),
            ahead / self.horizon,
        ]
        linear = [
            *now,
            *seasonal,
            *known,
            *(each * own for each in now + seasonal[:3] for own in fading),
            ahead / self.horizon,
        ]
        sizes = [np.abs(np.diff(recent[:, : 2 * short], axis=1)), recent[:, : 4 * short] == recent[:, :1]]
        shape = [_mean(each.astype(np.float64))[:, None] for each in sizes]
        zeros = [
            _mean(1.0 * (self._before(cases, np.arange(size)[None]) == 0))[:, None]
            for size in (2 * short, self.window)
        ]
        seen = np.minimum(cases.origins[:, None], 3 * max(season, 8))
        raw = [self._before(cases, -ahead, own) for own in self.history.known]
        trees = [*now, *seasonal, *known, *shape, *zeros, -level / unit]
        return Columns(
            level,
            scale,
            _matrix(linear, ahead, REACH) / SHRINK,
            np.hstack(
                [
                    _matrix(trees, ahead, REACH),
                    _matrix([ahead, seen, *raw, *self._calendar(cases)], ahead, 1e15),
                ]
            ),
        )

    def _seasonal(self, cases: Cases, period: float, level: Floats) -> list[Floats]:
        """For each step: the values at its place in earlier seasons, and the moves that led to those."""
        is_short = period <= SHORT_SEASON
        width = 0 if is_short else min(self.short // 2, 3) if period > self.season + 1 else 1
        cycles = np.ceil((cases.steps + width) / period)[..., None] + np.arange(8 if is_short else 5)
        lags = np.maximum(np.rint(cycles * period).astype(np.int64), (cases.steps + width)[..., None])
        back = lags - cases.steps[..., None]
        values = self._before(cases, back)
        distinct, places = np.unique(lags, return_inverse=True)
        levels = _mean(self._before(cases, distinct[None, :, None] + np.arange(self.short)))
        then = np.take_along_axis(levels, places.reshape(len(cases), -1), axis=1).reshape(lags.shape)
        moves = values - then
        found = [_mean(moves), _median(moves), values[..., 0] - level, moves[..., 0], _mean(moves[..., :3])]
        found += [_median(values[..., :4]) - level, _median(values) - level]
        if width:
            around = _mean(self._before(cases, back[..., None] + np.arange(-width, width + 1)))
            found += [_mean(around - then), _median(values - around)]
        return found

    def _known(self, cases: Cases, column: NDArray[Any], level: Floats) -> list[Floats]:
        """How a known column stands to its own recent values: at each step, a season before, and now."""
        recent = self._before(cases, np.arange(self.window)[None], column)
        usual = _mean(recent)[:, None]
        spread = np.sqrt(_mean(np.square(recent - usual)))[:, None]
        then = self._before(cases, -cases.steps % self.season, column)
        found = []
        for own in (self._before(cases, -cases.steps, column), then, _mean(recent[:, : self.short])[:, None]):
            change = own - usual
            relative = change / np.maximum(np.maximum(np.abs(usual), np.abs(own)), 1e-12)
            found += [change / np.maximum(np.maximum(spread, np.abs(change) / 6), 1e-12), relative * level]
        return found

    def _calendar(self, cases: Cases) -> list[Floats]:
        clock, positions = self.history.form.clock, cases.origins[:, None] + cases.steps
        if clock.unit == "number":
            return []
        times = self.history.time_of(np.repeat(cases.series, positions.shape[1]), positions.ravel())
        parts, names = calendar(times), ["month"]
        names += ["day_of_year", "day"] * (clock.unit != "month") + ["weekday"] * (
            clock.unit == "second" or clock.size < 7
        )
        return [parts[name].reshape(positions.shape) for name in names + ["hour"] * (clock.unit == "second")]


def _matrix(columns: list[Any], like: NDArray[Any], reach: float) -> NDArray[np.float32]:
    return (
        np.stack([np.broadcast_to(each, like.shape).ravel() for each in columns], axis=1)
        .clip(-reach, reach)
        .astype(np.float32)
    )


def _mean(values: Floats) -> Floats:
    """The mean over the last axis, of those that aren't NaN."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmean(values, axis=-1)


def _median(values: Floats) -> Floats:
    """As `np.nanmedian` over the last axis, which takes a Python call for each row that has a NaN."""
    ordered, count = np.sort(values, axis=-1), np.count_nonzero(~np.isnan(values), axis=-1, keepdims=True)
    middles = (
        np.take_along_axis(ordered, at.clip(0), axis=-1)[..., 0] for at in ((count - 1) // 2, count // 2)
    )
    return sum(middles) / 2  # type: ignore[return-value]


def _carried(values: Floats) -> Floats:
    """Return the values with the last known one down the first axis in each gap."""
    places = np.where(np.isnan(values), 0, np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1)))
    return np.take_along_axis(values, np.maximum.accumulate(places, axis=0), axis=0)


def _filled(values: Floats, season: int) -> Floats:
    """A gap gets the last value at its place in the season, moved as far as the series has moved since."""
    if season == 1 or len(values) <= season:
        return _carried(values)
    rows = math.ceil(len(values) / season)
    by_place = np.pad(values, (0, rows * season - len(values)), constant_values=np.nan).reshape(rows, season)
    same_place = _carried(by_place).ravel()[: len(values)]
    changes = np.append(np.full(season, np.nan), values[season:] - values[:-season])
    sums, counts = (
        np.append(np.zeros(season), each.cumsum()) for each in (np.nan_to_num(changes), ~np.isnan(changes))
    )
    moved = (sums[season:] - sums[:-season]) / np.maximum(counts[season:] - counts[:-season], 1)
    lowest = np.minimum(np.fmin.accumulate(values), 0)  # A series that was never negative doesn't become so.
    return _carried(np.where(np.isnan(values), np.maximum(same_place + moved, lowest), values))
