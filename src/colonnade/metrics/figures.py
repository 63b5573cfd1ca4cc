"""One output's statistics as they are saved, and which of its metrics stands for it."""

import math
from collections.abc import Mapping
from typing import Any

Figures = Mapping[str, Any]  # One output's metrics, and its `overall_stats`.


RMSE = "root_mean_squared_error"


HEADLINES = ("roc_auc", RMSE, "exact_match", "token_accuracy", "accuracy")


def number(value: Any) -> float:
    """Return a saved figure as a float, with NaN for None."""
    return math.nan if value is None else float(value)  # JSON has null for NaN.


def metrics(figures: Figures) -> dict[str, float]:
    """Return those of an output's figures that are single numbers, by name."""
    return {name: number(own) for name, own in figures.items() if own is None or isinstance(own, int | float)}


def interval(figures: Figures, metric: str) -> list[float] | None:
    """Return the ends of a metric's 95% confidence interval, or None if it has none."""
    stats = figures.get("overall_stats")
    return stats.get("confidence_intervals", {}).get(metric) if isinstance(stats, Mapping) else None


def headline(figures: Figures) -> str:
    """Return the name of the metric that stands for an output. Undefined ones are passed over."""
    defined = [name for name, value in metrics(figures).items() if math.isfinite(value) and name != "loss"]
    usual = ("f1",) if "jaccard" in figures else HEADLINES
    if "hits_at_k" in figures:
        usual = ("accuracy",)
    return next((name for name in (*usual, *defined) if name in defined), "loss")
