"""The members of a forecaster's blend. Each forecasts a series from its own past alone."""

import warnings
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

import numpy as np

from colonnade.errors import ConfigError, missing_extra, require_torch
from colonnade.forecasting.lags import SHRINK, Cases, Columns, Lags
from colonnade.predict.graph import Graph
from colonnade.system import hub
from colonnade.tables.times import Floats

LAST_SEASON, THETA, ETS, LINEAR, TREES, PRETRAINED = (
    "last season",
    "theta",
    "ets",
    "linear",
    "trees",
    "pretrained",
)
FEWEST_VALUES, FITTED_VALUES, FITTED_SEASONS, LONGEST_ETS_SEASON = 10, 200, 12, 12
STEADY_TREND = 0.97  # A damping at its upper bound asks for none.
PRETRAINED_VALUES, PRETRAINED_BATCH = 2048, 16
GROUP = "number"  # The one input of the learners' graphs.


def last_season(past: Floats, season: int, horizon: int) -> Floats:
    """Repeat the last season or, where there hasn't been a whole one, the last value."""
    return np.resize(past[-season if len(past) >= season else -1 :], horizon)


def theta(past: Floats, season: int, horizon: int) -> Floats:
    """Forecast by the Theta method: smoothing with half the long trend, with any season taken out first."""
    from statsmodels.tsa.forecasting.theta import ThetaModel

    seasonal = 1 < season <= len(past) // 2
    model = ThetaModel(past, period=season if seasonal else None, deseasonalize=seasonal, method="auto")
    return np.asarray(model.fit().forecast(horizon))


def ets(past: Floats, season: int, horizon: int) -> Floats:
    """Forecast by exponential smoothing: of the logarithms, where the series moves by shares of its level."""
    if _grows_by_shares(past, season):
        return np.exp(_smoothed(np.log(past), season, horizon))
    return _smoothed(past, season, horizon)


def _smoothed(past: Floats, season: int, horizon: int) -> Floats:
    """It has a damped or a steady trend if that lowers the AICc.

    A long season has too many states to fit, so it is taken out beforehand, and put back.
    """
    from statsmodels.tsa.exponential_smoothing.ets import ETSModel
    from statsmodels.tsa.seasonal import STL

    pattern, options = np.zeros(horizon), dict[str, Any]()
    if 1 < season <= LONGEST_ETS_SEASON and len(past) >= max(2 * season, FEWEST_VALUES + season + 2):
        options = {"seasonal": "add", "seasonal_periods": season}
    elif season > LONGEST_ETS_SEASON and len(past) > 2 * season:
        own = (
            STL(
                past,
                period=season,
                seasonal=11,
                seasonal_deg=0,
                seasonal_jump=2,
                trend_jump=season // 4,
                low_pass_jump=season // 4,
            )
            .fit()
            .seasonal
        )
        past, pattern = (past - own)[-FITTED_VALUES:], np.resize(own[-season:], horizon)
    center, spread = past.mean(), past.std() or 1.0  # Its optimizer stops by absolute changes.

    def fitted(**trend: Any) -> Any:
        model = ETSModel((past - center) / spread, initialization_method="heuristic", **options, **trend)
        return model.fit(disp=False, maxiter=30)

    fits = [fitted(), damped := fitted(trend="add", damped_trend=True)]
    if damped.aicc < fits[0].aicc and damped.damping_trend > STEADY_TREND:
        fits.append(fitted(trend="add"))
    return center + spread * np.asarray(min(fits, key=lambda each: each.aicc).forecast(horizon)) + pattern


def _grows_by_shares(past: Floats, season: int) -> bool:
    """Return whether the logarithms change more evenly than the values, by the likelihood of that."""
    if past.min() <= 0 or past.max() < 1.3 * past.min():
        return False
    lag = season if len(past) > 2 * season else 1
    plain, logged = (np.diff(each[lag:] - each[:-lag]).std() for each in (past, np.log(past)))
    return bool(logged * np.exp(np.log(past).mean()) < 0.95 * plain)


def _from_few(past: Floats, horizon: int) -> Floats:
    """Go on with the line through a few values if they keep close to one, and else with their last level."""
    steps = np.arange(len(past))
    if len(past) < 4 or not np.ptp(past) or np.corrcoef(steps, past)[0, 1] ** 2 < 0.9:
        return np.full(horizon, past[-3:].mean())
    return past[-1] + np.polyfit(steps, past, 1)[0] * np.arange(1, horizon + 1)


def _each(method: Callable[[Floats, int, int], Floats], lags: Lags, cases: Cases) -> Floats:
    horizon, season = cases.steps.shape[1], lags.season
    found = np.full((len(cases), horizon), np.nan)
    for at, case in enumerate(zip(cases.series.tolist(), cases.origins.tolist(), strict=True)):
        past = lags.past(*case)[-max(FITTED_VALUES, min(FITTED_SEASONS * season, max(3 * season, 1000))) :]
        if not len(past):
            continue
        found[at] = last_season(past, season, horizon)
        if method is not last_season and len(past) < FEWEST_VALUES:
            found[at] = _from_few(past, horizon)
        elif method is not last_season and np.ptp(past) > 0:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                own = method(past, season, horizon)
            # An optimizer that has run away would otherwise outweigh every other member.
            found[at] = own if np.abs(own - past.mean()).max() < (10 + horizon) * np.ptp(past) else found[at]
    return found


def learned(graphs: Mapping[str, Graph], columns: Columns) -> dict[str, Floats]:
    """Return the learners' answers in the cases' own scale. The trees correct the linear model's."""
    found = {LINEAR: graphs[LINEAR].run({GROUP: columns.linear})[0] * SHRINK}
    if TREES in graphs:
        found[TREES] = found[LINEAR] + graphs[TREES].run({GROUP: with_linear(columns, found[LINEAR])})[0]
    return {name: own.reshape(len(columns.level), -1).astype(np.float64) for name, own in found.items()}


def with_linear(columns: Columns, linear: Any) -> Any:
    """Return the trees' columns, with the linear model's answer and how far that is from 0."""
    zero = -np.repeat(
        columns.level / np.where(columns.scale > 0, columns.scale, 1), len(linear) // len(columns.level)
    )
    return np.column_stack([columns.trees, linear, (zero - linear[:, 0]).clip(-30, 30)]).astype(np.float32)


@cache
def pretrained_model(name: str) -> Any:
    """Open a Chronos model, from a folder or else from the Hugging Face hub."""
    require_torch("A pretrained forecaster")
    try:
        from chronos import BaseChronosPipeline
    except ImportError:
        raise missing_extra("chronos", "A pretrained forecaster") from None
    try:
        if "chronos_config" not in hub.model_json(name, "config.json"):
            raise hub.refused(name, "is not a Chronos model. Name one, such as amazon/chronos-2.")
        with hub.transformers(), hub.reading(name, "Chronos model"):
            return BaseChronosPipeline.from_pretrained(
                hub.located(name, weights=True), device_map="cpu", use_safetensors=True
            )
    except ConfigError as error:
        raise ConfigError(str(error).replace(hub.KEY, "pretrained", 1)) from None


def _pretrained(name: str, lags: Lags, cases: Cases) -> Floats:
    model, horizon = pretrained_model(name), cases.steps.shape[1]
    import torch

    found, (level, scale) = np.full((len(cases), horizon), np.nan), lags.level_and_scale(cases)
    scale = np.where(scale > 0, scale, 1)
    usable = np.flatnonzero(~np.isnan(level[:, 0]))
    for start in range(0, len(usable), PRETRAINED_BATCH):
        own = usable[start : start + PRETRAINED_BATCH]
        # It reads gaps as they are. Its float32 would lose small changes of large values.
        pasts = [
            (lags.history.of(cases.series[at], cases.origins[at])[-PRETRAINED_VALUES:] - level[at])
            / scale[at]
            for at in own
        ]
        with warnings.catch_warnings(action="ignore"):
            medians = model.predict_quantiles(
                [torch.tensor(each, dtype=torch.float32) for each in pasts], horizon, [0.5]
            )[0]
        found[own] = level[own] + scale[own] * np.array([each.numpy().reshape(horizon) for each in medians])
    return found


def forecasts(
    names: Collection[str], lags: Lags, cases: Cases, graphs: Mapping[str, Graph], pretrained: str | None
) -> dict[str, Floats]:
    """Return each named member's `[cases, horizon]`. A series with no value yet has NaN."""
    methods = {LAST_SEASON: last_season, THETA: theta, ETS: ets}
    found = {name: _each(method, lags, cases) for name, method in methods.items() if name in names}
    if LINEAR in names or TREES in names:
        columns = lags.columns(cases)
        found |= {name: columns.level + columns.scale * own for name, own in learned(graphs, columns).items()}
    if PRETRAINED in names and pretrained:
        found[PRETRAINED] = _pretrained(pretrained, lags, cases)
    return {name: found[name] for name in names}
