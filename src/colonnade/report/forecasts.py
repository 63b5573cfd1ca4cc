"""The page of a forecaster: its backtests by step and by member, and some of its series."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from colonnade.metrics.figures import interval, number
from colonnade.report.canvas import Plot, label, legend, name_axes
from colonnade.report.markup import Html, card, figure, section, table, tag, write_page
from colonnade.report.sentences import backtest_sentence, member_rows, span
from colonnade.report.style import BLUE, COLOURS, FAINT, INK
from colonnade.system.atomic import StrPath

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MASE = "MASE is the mean error, as a multiple of the series' usual change over one season. Lower is better."


def write_forecasts(
    path: StrPath,
    target: str,
    about: str,
    figures: Mapping[str, Any] | None,
    weights: Mapping[str, float],
    shown: Sequence[Mapping[str, Any]],
    notices: Sequence[str],
) -> None:
    """Write the page. `figures` are those of the backtests, and `shown` has the series to draw."""
    parts: list[Html | None] = [tag("p.note", about)]
    if figures:
        parts += [tag("p", backtest_sentence(figures)), tag("div.tiles", _tiles(figures))]
    for why, title in (("largest", "The largest series"), ("worst", "The worst series")):
        plots = [
            _series(each, target).card(f"{why} {at}") for at, each in enumerate(shown) if each["why"] == why
        ]
        parts.append(section(title * (len(shown) > 1), tag("div.grid", plots)) if plots else None)
    cards = (
        [_by_step(figures).card(""), card("Members", table(*member_rows(figures, weights)), note=MASE)]
        if figures
        else []
    )
    cards += [card("Notices", tag("ul", [tag("li", each) for each in notices]))] if notices else []
    write_page(
        path, f"Forecasting {target}", parts, section("The backtests" * bool(figures), tag("div.grid", cards))
    )


def _tiles(figures: Mapping[str, Any]) -> list[Html]:
    beside = {"mase": f"last season {figure(number(figures['last_season_mase']))}", "coverage_80": "aim 0.8"}
    return [
        tag(
            "div.tile",
            tag("h3", name),
            tag("b", figure(number(figures[name]))),
            tag("span", beside.get(name, "")),
            tag("p", f"95% interval: {span(ends)}") if (ends := interval(figures, name)) else None,
        )
        for name in ("mase", "mean_absolute_error", "coverage_80")
        if name in figures
    ]


def _by_step(figures: Mapping[str, Any]) -> Plot:
    errors = figures["overall_stats"]["by_step"]

    def draw(axes: "Axes") -> None:
        lines = [
            axes.plot(
                range(1, len(own) + 1), np.array(own, float), color=colour, marker="." * (len(own) < 20)
            )[0]
            for own, colour in zip(errors.values(), (BLUE, FAINT), strict=True)
        ]
        axes.set_ylim(bottom=0)
        axes.locator_params("x", integer=True, min_n_ticks=1)
        name_axes(axes, "steps ahead", "mase")
        legend(axes, lines, list(errors))

    return Plot("error_by_step", "Error by step", "", draw)


def _series(own: Mapping[str, Any], target: str) -> Plot:
    colours = {"history": INK, "backtest": COLOURS[1], "forecast": BLUE}

    def draw(axes: "Axes") -> None:
        from matplotlib import dates

        lines = []
        for name in (each for each in colours if each in own):
            line = own[name]
            x = (
                np.rint(line["times"]).astype(np.int64).astype("datetime64[s]")
                if own["are_dates"]
                else line["times"]
            )
            lines += axes.plot(
                x, line["values"], color=colours[name], linewidth=1, marker="." * (len(x) < 10)
            )
            if "lower" in line:
                axes.fill_between(
                    x, line["lower"], line["upper"], color=colours[name], alpha=0.18, linewidth=0
                )
        low, high = axes.get_ylim()
        axes.set_ylim(low, high + 0.15 * (high - low))  # Room for the legend.
        name_axes(axes, "", label(target, 30))
        if own["are_dates"]:
            axes.xaxis.set_major_locator(ticks := dates.AutoDateLocator(minticks=2, maxticks=5))
            axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks))
        axes.legend(
            lines,
            [each for each in colours if each in own],
            loc="upper left",
            ncols=3,
            borderpad=0,
            columnspacing=1,
            borderaxespad=0,
        )

    note = "The bands are 80% intervals." + (f" Its MASE is {figure(own['mase'])}." if "mase" in own else "")
    return Plot("series", label(own["name"], 60), note, draw, left=52)
