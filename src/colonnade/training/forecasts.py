"""Training a forecaster: learn from the earlier steps, backtest on the last, weigh, and learn from all."""

import logging
import math
import time
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from colonnade.config.features import InputConfig, OutputConfig
from colonnade.features.layout import Layout, build_feature
from colonnade.features.matrix import InputMatrix
from colonnade.features.scale import NumberStatistics, Scale
from colonnade.forecasting.backtests import FEWEST_ORIGINS, MOST_ORIGINS, USUAL_CASES, Backtest, largest
from colonnade.forecasting.forecaster import Forecaster, blended
from colonnade.forecasting.history import History
from colonnade.forecasting.intervals import Intervals
from colonnade.forecasting.lags import REACH, SHRINK, Cases, Columns
from colonnade.forecasting.members import (
    ETS,
    GROUP,
    LAST_SEASON,
    LINEAR,
    PRETRAINED,
    THETA,
    TREES,
    learned,
    with_linear,
)
from colonnade.forecasting.seasons import find_seasons
from colonnade.forecasting.task import Effort, ForecastTask
from colonnade.learners.base import Examples, Learner
from colonnade.learners.linear import LinearLearner
from colonnade.learners.trees.learner import TreesLearner
from colonnade.predict.blend import GRAPH
from colonnade.predict.graph import Graph
from colonnade.tables.clock import Integers
from colonnade.tables.folds import Folds
from colonnade.tables.hashing import hash_rows
from colonnade.tables.times import Floats

logger = logging.getLogger("colonnade")

ROWS = {"fast": 25_000, "balanced": 80_000, "best": 250_000}  # The most that the learners are given.
STEPS_OF_A_CASE, FEWEST_ROWS, FEWEST_TREE_ROWS, BAGGED_ROWS = 6, 60, 300, 8_000
LINEAR_REACH = 6.0  # Larger errors count as this, so that a spike doesn't bend the line.
MOST_FITTED_SERIES = 1_000  # Theta and ETS take about a tenth of a second for each series, at every forecast.
QUICK_CASES = 1_500
# Before any backtest, a member has so many of the blend's picks. The backtests add up to `PICKS` more.
FIRST_PICKS = {LAST_SEASON: 0, THETA: 1, ETS: 1, LINEAR: 1, TREES: 2, PRETRAINED: 8}
PICKS, HALF_TRUSTED_CASES, MOST_BEHIND, LEAST_WEIGHT = 10, 15, 1.12, 0.06


def train_forecaster(
    history: History, task: ForecastTask, effort: Effort
) -> tuple[Forecaster, Backtest | None]:
    """Return the forecaster, and any backtest that chose its weights and intervals."""
    names = [name for name in FIRST_PICKS if name != PRETRAINED or task.pretrained]
    if len(history.lengths) > MOST_FITTED_SERIES:
        names = [name for name in names if name not in (THETA, ETS)]
    most = USUAL_CASES if THETA in names or task.pretrained else QUICK_CASES
    cases, lengths = _backtest_cases(
        history, task.horizon, int(min(most, effort.time_limit or most)), effort.seed
    )
    backtest, weights, intervals = None, None, None
    if cases is not None:
        logger.info("Learning from the steps before the backtests.")
        earlier = _learn(history, lengths, task, effort, with_trees=True)
        names = [name for name in names if name in earlier.graphs or name not in (LINEAR, TREES)]
        lags = earlier.lags(history)
        found = earlier.by_member(names, lags, cases, "Backtesting", effort.progress)
        backtest = Backtest(lags, cases, found, found[LAST_SEASON], fits_intervals=True)
        backtest.blend, weights = _blend_in_turn(backtest), _weights(backtest, np.True_)
        scale = np.concatenate([lags.level_and_scale(each)[1] for each in cases.chunks()])
        intervals = Intervals.fit(backtest.truths, backtest.blend, scale, earlier.floors(lags, cases))
    weights = weights or _shares(
        {name: FIRST_PICKS[name] for name in names if name not in (LINEAR, TREES)}
        if THETA in names or task.pretrained
        else {LAST_SEASON: 1}
    )
    logger.info("Learning from all steps.")
    model = _learn(history, history.lengths, task, effort, TREES in weights, LINEAR in weights)
    weights = _shares(
        {name: own for name, own in weights.items() if name in model.graphs or name not in (LINEAR, TREES)}
    )
    return replace(model, weights=weights or {LAST_SEASON: 1.0}, intervals=intervals), backtest


def _backtest_cases(history: History, horizon: int, most: int, seed: int) -> tuple[Cases | None, Integers]:
    """Return the backtests, and how many steps of each series lie no later than the earliest origin.

    That is one moment for all series, so that no series tells the learners what another is about to do.
    """
    lengths, clock = history.lengths, history.form.clock
    ends = np.floor(clock.between(np.full(len(lengths), history.last.max()), history.last) + 0.5).astype(
        np.int64
    )
    long_enough = lengths >= 3
    if not long_enough.any():
        return None, lengths
    usual_end = int(np.quantile(ends[long_enough], 0.5, method="lower"))
    usual_length = int(np.median(lengths[long_enough & (ends >= usual_end)]))
    count = int(
        np.clip(most // np.count_nonzero(long_enough & (ends >= usual_end)), FEWEST_ORIGINS, MOST_ORIGINS)
    )
    span = min(count * horizon, max(FEWEST_ORIGINS * horizon, usual_length // 5), usual_length // 3)
    ages = np.unique(
        np.linspace(min(horizon, -(-span // 2)) if span < 2 * horizon else horizon, span, count)
        .round()
        .astype(np.int64)
    )
    series = np.flatnonzero((ends >= usual_end) & (lengths - ages[0] >= 2))
    if len(series) > (room := max(most // len(ages), FEWEST_ORIGINS)):
        drawn = series[np.argsort(hash_rows(series, seed, "backtest"))[:room]]
        series = np.union1d(drawn, largest(history, series))  # The report draws those.
    owners, origins = np.repeat(series, len(ages)), (lengths[series, None] - 1 - ages).ravel()
    cases = Cases.of(owners, origins, horizon)[origins >= 1]
    cases = cases[~np.isnan(cases.truths(history)).all(axis=1)]
    return cases if len(cases) else None, np.clip(lengths - (ends - usual_end + span), 0, lengths)


def _blend_in_turn(backtest: Backtest) -> Floats:
    """Return each backtest's blend, with the weights that the values up to its own origin choose."""
    history, cases = backtest.lags.history, backtest.cases
    origins = history.time_of(cases.series, cases.origins)
    steps = (cases.origins[:, None] + cases.steps).ravel()
    times = history.time_of(np.repeat(cases.series, cases.steps.shape[1]), steps).reshape(cases.steps.shape)
    cuts = np.unique(np.quantile(origins, np.linspace(0, 1, MOST_ORIGINS + 1), method="lower"))
    turns, found = np.searchsorted(cuts, origins, "right") - 1, np.empty(cases.steps.shape)
    for turn, cut in enumerate(cuts):
        found[turns == turn] = blended(_weights(backtest, times <= cut), backtest.members)[turns == turn]
    return found


def _weights(backtest: Backtest, allowed: Any) -> dict[str, float]:
    """Pick members one by one, each time the one that most lowers the error on the allowed values.

    The picks that the members start with keep a few backtests from deciding too much.
    """
    names = list(backtest.members)
    misses = np.array([(backtest.truths - backtest.members[name]) / backtest.units for name in names])
    counted = allowed & ~np.isnan(misses).any(axis=0)
    picks = np.array([FIRST_PICKS[name] for name in names], np.float64)
    if counted.any():
        misses, used = misses[:, counted].clip(-REACH, REACH), backtest.cases[counted.any(axis=1)]
        # Series that are backtested over the same days err together, and so tell less than their number.
        cases = math.sqrt(
            len(used) * len(np.unique(backtest.lags.history.lengths[used.series] - used.origins))
        )
        alone = np.abs(misses).mean(axis=1)
        picks *= alone <= alone.min() * (MOST_BEHIND + 1 / cases)
        for _ in range(math.ceil(PICKS * cases / (cases + HALF_TRUSTED_CASES))):
            errors = np.abs(picks @ misses + misses).mean(axis=1)
            # The last season is far off after any shock, so it is picked only where it beats all the others.
            errors[names.index(LAST_SEASON)] += np.inf if names[alone.argmin()] != LAST_SEASON else 0
            picks[errors.argmin()] += 1
    kept = picks >= LEAST_WEIGHT * picks.sum()
    return _shares(dict(zip(names, (picks * kept).tolist(), strict=True))) or {LAST_SEASON: 1.0}


def _shares(picks: dict[str, Any]) -> dict[str, float]:
    return {name: own / sum(picks.values()) for name, own in picks.items() if own}


def _learn(
    history: History,
    lengths: Integers,
    task: ForecastTask,
    effort: Effort,
    with_trees: bool,
    with_linear_model: bool = True,
) -> Forecaster:
    """Return a forecaster without weights, which has seen only the first `lengths` steps of each series."""
    pasts = [history.of(series, length - 1) for series, length in enumerate(lengths.tolist())]
    never_negative = not any((each < 0).any() for each in pasts)
    model = Forecaster(
        task,
        history.form,
        find_seasons(pasts, history.form.clock),
        {},
        never_negative,
        float(history.last.max()),
    )
    if not (with_trees or with_linear_model):
        return model
    cases = _training_cases(lengths, task.horizon, ROWS[effort.preset], effort.seed)
    lags = model.lags(history)
    pieces = [lags.columns(each) for each in cases.chunks()]
    if not pieces:
        return model
    columns = Columns(
        *(np.concatenate(own) for own in zip(*(vars(each).values() for each in pieces), strict=True))
    )
    positions = cases.origins[:, None] + cases.steps
    truths = np.where(positions < lengths[cases.series, None], cases.truths(history), np.nan)
    target = (
        ((truths - columns.level) / np.where(columns.scale > 0, columns.scale, np.nan))
        .clip(-REACH, REACH)
        .ravel()
    )
    rows = ~np.isnan(target)
    if rows.sum() < FEWEST_ROWS:
        return model
    # Forecasts of nearby steps share most of what they know, so whole stretches of time are held out.
    stretch = max(min(task.horizon, int(np.median(lengths[cases.series])) // 10), 1)
    blocks = (lengths[cases.series, None] - positions) // stretch + (cases.series[:, None] << 32) * (
        len(lengths) > 20
    )
    folds = _folds(blocks.ravel()[rows], effort.seed)
    if folds is None:
        return model
    limited = (
        target[rows].clip(-LINEAR_REACH, LINEAR_REACH)
        if np.quantile(np.abs(target[rows]), 0.95) < LINEAR_REACH / 2
        else target[rows]
    )
    model.graphs[LINEAR] = _graph(
        LinearLearner(), "mean_squared_error", columns.linear[rows], limited / SHRINK, folds, effort
    )
    if with_trees and rows.sum() >= FEWEST_TREE_ROWS:
        linear = learned(model.graphs, columns)[LINEAR].reshape(-1, 1)
        x, rest = with_linear(columns, linear)[rows], (target - linear[:, 0])[rows]
        model.graphs[TREES] = _graph(TreesLearner(), "mean_absolute_error", x, rest, folds, effort)
    return model


def _training_cases(lengths: Integers, horizon: int, most: int, seed: int) -> Cases:
    """Return every origin and step or, where those are too many, a draw that leans to the later origins."""
    origins = np.maximum(lengths - 2, 0)  # An origin has two values, and a step after it.
    if origins.sum() * horizon <= most:
        series = np.repeat(np.arange(len(lengths)), origins)
        return Cases.of(
            series, np.arange(len(series)) - np.repeat(origins.cumsum() - origins, origins) + 1, horizon
        )
    random, width = np.random.default_rng(seed), min(horizon, STEPS_OF_A_CASE)
    series = np.sort(random.choice(len(lengths), most // width, p=np.sqrt(origins) / np.sqrt(origins).sum()))
    chosen = origins[series] - (random.random(len(series)) ** 1.5 * origins[series]).astype(np.int64)
    steps = (np.arange(width) + random.random((len(series), width))) * horizon / width
    return Cases(series, chosen, steps.astype(np.int64) + 1)


def _folds(blocks: Integers, seed: int) -> Folds | None:
    distinct, owners = np.unique(blocks, return_inverse=True)
    count = min(5 if len(blocks) < BAGGED_ROWS else 8, len(distinct))
    parts = (np.argsort(hash_rows(distinct, seed, "stretches")) % max(count, 1))[owners]
    return Folds(parts, tuple(range(count)) if len(blocks) < BAGGED_ROWS else (0,)) if count >= 3 else None


def _graph(
    learner: Learner, loss: str, x: NDArray[np.float32], y: Floats, folds: Folds, effort: Effort
) -> Graph:
    """Have a learner learn from a matrix as it is, and return its graph, whose one input is such a matrix."""
    inputs: list[Any] = [build_feature(InputConfig(name=str(at), type="number")) for at in range(x.shape[1])]
    for feature, values in zip(inputs, x.T, strict=True):
        (statistics := NumberStatistics()).update(values.astype(np.float64))
        feature.scale = Scale.fit(statistics, None)
    output = build_feature(OutputConfig(name="change", type="number", loss={"type": loss}))
    layout = Layout(inputs, [output])
    layout.measure({GROUP: x})
    deadline = time.monotonic() + (effort.time_limit or math.inf) / 5
    about = (
        y.astype(np.float32),
        np.ones(len(y), np.float32),
        folds,
        effort.preset,
        effort.seed,
        effort.threads,
        deadline,
    )
    with threadpool_limits(1, "blas"):
        lesson = learner.learn(Examples(InputMatrix(layout), output, {GROUP: x}, *about))
    assert lesson is not None
    return Graph(lesson.state[GRAPH].tobytes())
