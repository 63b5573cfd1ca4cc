"""Plots of an output of numbers. Each takes the `overall_stats` of one or more runs, by name."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from colonnade.metrics.figures import RMSE
from colonnade.report.canvas import Plot, legend, name_axes
from colonnade.report.style import BLUE, COLOURS, FAINT

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHADES = 5
SHOWN_SHARE = 0.995  # Of the residuals. A few far ones would squeeze the rest into one bar.


def number_plots(runs: Mapping[str, Mapping[str, Any]]) -> Iterator[Plot]:
    """Yield the plots that the runs' statistics allow: predictions, residuals and the error at each step."""
    first = next(iter(runs.values()))
    if len(runs) == 1 and (cells := first.get("predicted_against_actual")) and cells["rows"]:
        yield _against(cells, residuals=False)
        yield _against(cells, residuals=True)
    if found := {
        name: own["residuals"] for name, own in runs.items() if own.get("residuals", {}).get("rows")
    }:
        yield _residuals(found)
    if found := {name: own["by_place"] for name, own in runs.items() if "by_place" in own and own["rows"]}:
        yield _by_place(found)


def _against(cells: Mapping[str, Any], residuals: bool) -> Plot:
    actual, predicted, rows = (np.array(cells[key]) for key in ("actual", "predicted", "rows"))
    x, y = (predicted, actual - predicted) if residuals else (actual, predicted)
    shades = np.ceil(SHADES * np.log1p(rows) / np.log1p(max(rows.max(), 4)))

    def draw(axes: "Axes") -> None:
        # One line of dots for each shade is far smaller, and faster, than a colour for each dot.
        for shade in np.unique(shades):
            own, alpha = shades == shade, 0.1 + 0.9 * (shade / SHADES) ** 1.5
            axes.plot(x[own], y[own], "o", color=BLUE, alpha=alpha, markersize=3.2, markeredgewidth=0)
        ends = [min(actual.min(), predicted.min()), max(actual.max(), predicted.max())]
        if residuals:
            axes.axhline(0, color=FAINT, linewidth=1, linestyle="--", zorder=3)
        else:
            axes.plot(ends, ends, color=FAINT, linewidth=1, linestyle="--")
        name_axes(axes, *(("predicted", "actual − predicted") if residuals else ("actual", "predicted")))

    if residuals:
        note = "A slope or a funnel shows where the model is off or unsure."
        return Plot("residuals_by_prediction", "Residuals by prediction", note, draw, left=50)
    note = "Perfect answers lie on the dashes. Darker dots hold more rows."
    return Plot("predicted_against_actual", "Predicted against actual", note, draw, left=50)


def _residuals(runs: Mapping[str, Any]) -> Plot:
    width, ends = max(own["width"] for own in runs.values()), []
    for own in runs.values():
        shares, tail = np.cumsum(own["rows"]) / sum(own["rows"]), (1 - SHOWN_SHARE) / 2
        ends += [own["residual"][at] for at in np.searchsorted(shares, [tail, 1 - tail])]
    bars = np.clip(2 * np.sqrt(max(sum(own["rows"]) for own in runs.values())), 8, 60)
    while max(ends) - min(ends) > bars * width:
        width *= 2
    edges = np.arange(np.floor(min(ends) / width), np.floor(max(ends) / width) + 2) * width
    counts = [np.histogram(own["residual"], edges, weights=own["rows"])[0] for own in runs.values()]

    def draw(axes: "Axes") -> None:
        shapes = [
            axes.stairs(own, edges, fill=len(runs) == 1, color=colour, alpha=0.85, linewidth=1.4)
            for own, colour in zip(counts, COLOURS, strict=False)
        ]
        axes.axvline(0, color=FAINT, linewidth=1, linestyle="--")
        name_axes(axes, "actual − predicted", "rows")
        if len(runs) > 1:
            legend(axes, shapes, list(runs))

    beyond = sum(sum(own["rows"]) for own in runs.values()) - int(np.sum(counts))
    note = "Right of the dashes, the model's answer is too low."
    return Plot("residuals", "Residuals", note + f" Rows beyond the edges: {beyond:,}." * (beyond > 0), draw)


def _by_place(runs: Mapping[str, Any]) -> Plot:
    def draw(axes: "Axes") -> None:
        series = [(own[RMSE], colour, "-") for own, colour in zip(runs.values(), COLOURS, strict=False)]
        lines = []
        for values, colour, style in [*series, (next(iter(runs.values()))["target_std"], FAINT, "--")]:
            marker = "." if len(values) < 30 else ""
            places = range(1, len(values) + 1)
            lines += axes.plot(places, np.array(values, float), style, color=colour, marker=marker)
        axes.set_ylim(bottom=0)
        axes.locator_params("x", integer=True)
        name_axes(axes, "step, or place in the vector", "root mean squared error")
        legend(axes, lines, [*(runs if len(runs) > 1 else ["model"]), "always the mean"])

    return Plot("error_by_place", "Error at each place", "", draw, left=50)
