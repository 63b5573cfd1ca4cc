"""All the plots of one output, for one run or several."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from colonnade.metrics.figures import headline
from colonnade.report.canvas import LETTER, Plot, label, legend, name_axes
from colonnade.report.class_plots import class_plots
from colonnade.report.findings import Findings, overall, positive_class
from colonnade.report.number_plots import number_plots
from colonnade.report.style import BLUE, COLOURS, FAINT, INK

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_BARS = 15


def plots_of(runs: Sequence[Findings], output: str) -> list[Plot]:
    """Return every plot that the runs allow for an output: its scores, learning curves and importance."""
    runs = [run for run in runs if output in run.outputs]
    found = []
    if stats := {run.name: own for run in runs if (own := overall(run.outputs[output]))}:
        found += [*class_plots(stats), *number_plots(stats)]
    found += _learning(runs, output)
    if len(runs) == 1 and output in runs[0].importance:
        found.append(_importance(own := runs[0].importance[output]))
        curves = own.get("partial_dependence", {}).items()
        # With one range for all, a column that hardly matters looks flat.
        ends = [mean for _, curve in curves for line in curve["answers"].values() for mean in line]
        found += [
            _dependence(at, column, curve, output, ends) for at, (column, curve) in enumerate(curves, 1)
        ]
    positives = {positive_class(run.outputs[output]) for run in runs}
    # Where the runs have different positive classes, the legends name them instead.
    if len(positives) == 1 and (positive := positives.pop()) is not None:
        return [replace(plot, subtitle=f"Positive class: {label(positive)}") for plot in found]
    return found


def _learning(runs: Sequence[Findings], output: str) -> Iterator[Plot]:
    chosen = headline(runs[0].outputs[output])
    for metric in dict.fromkeys(["loss", chosen]):
        series = {}
        for run in runs:
            parts = {part: run.training.get(part, {}).get(output, {}) for part in ("training", "validation")}
            found = {part: own[metric] for part, own in parts.items() if own.get(metric)}
            if len(runs) == 1:
                series = found
            elif found:
                name = run.name if "validation" in found else f"{run.name} (training)"
                series[name] = found.get("validation") or found["training"]
        if series:
            kept = sorted(set(runs[0].training["best_epochs"])) if len(runs) == 1 else []
            yield _curves(metric, series, kept, len(runs) > 1)


def _curves(metric: str, series: Mapping[str, list[Any]], kept: list[int], compared: bool) -> Plot:
    def draw(axes: "Axes") -> None:
        lines = []
        colours = COLOURS[1:] if list(series) == ["validation"] else COLOURS
        for values, colour in zip(series.values(), colours, strict=False):
            marker = "." if len(values) < 20 else ""
            lines += axes.plot(
                range(1, len(values) + 1), np.array(values, float), color=colour, marker=marker
            )
        for epoch in kept:
            axes.axvline(epoch, color=FAINT, linewidth=1, linestyle=":", zorder=1)
        axes.locator_params("x", integer=True, min_n_ticks=1)
        name_axes(axes, "epoch", label(metric, 32))
        legend(axes, lines, list(series))

    note = "Of the network alone. Dotted lines mark the epochs that it kept." if kept else ""
    if compared:
        note = "On each run's held-out rows."
    elif list(series) == ["training", "validation"]:
        note += " Any dropout and smoothing count in training alone."
    name = "learning_curve" if metric == "loss" else "learning_curve_metric"
    return Plot(name, f"Learning curve: {label(metric, 32)}", note, draw, left=52)


def _dependence(at: int, column: str, own: Mapping[str, Any], output: str, ends: list[float]) -> Plot:
    answers, is_label = own["answers"], own["type"] in ("binary", "category")
    what = "mean prediction" if list(answers) == [output] else "mean probability"
    names = [label(each, 18) for each in own["values"]]

    def draw(axes: "Axes") -> None:
        lines, places = [], np.arange(len(names))
        x = np.array(own["values"], "datetime64[D]") if own["type"] == "date" else own["values"]
        for values, colour in zip(answers.values(), COLOURS, strict=False):
            lines += (
                axes.plot(values, places, "o", color=colour)
                if is_label
                else axes.plot(x, values, ".-", color=colour)
            )
        reach = [min(ends), max(ends)]
        axes.update_datalim(
            [(each, 0) for each in reach] if is_label else [(0, each) for each in reach],
            updatex=is_label,
            updatey=not is_label,
        )
        axes.autoscale_view()
        if is_label:
            axes.set_yticks(places, names)
            axes.set_ylim(len(names) - 0.5, -0.5)
            name_axes(axes, what, "")
        elif own["type"] == "date":
            axes.set_xticks([x[0], x[-1]], [names[0], names[-1]])
            axes.margins(x=0.12)
            axes.set(xlabel=label(column, 32), ylabel=what)
        else:
            name_axes(axes, label(column, 32), what)
        if len(answers) > 1:
            legend(axes, lines, list(answers))

    note = "What the model would answer on average if every row had this value. It shows no cause."
    left = 12 + LETTER * max(map(len, names)) if is_label else 52
    return Plot(f"dependence_{at}", f"Dependence on {label(column, 32)}", note, draw, left=left)


def _importance(own: Mapping[str, Any]) -> Plot:
    columns = dict(list(own["columns"].items())[:MAX_BARS])
    names = [label(name, 20) for name in columns]
    means, spreads = (np.array([each[key] for each in columns.values()], float) for key in ("mean", "std"))

    def draw(axes: "Axes") -> None:
        places = np.arange(len(names))
        axes.barh(places, means, 0.7, color=BLUE, alpha=0.85)
        axes.hlines(places, means - spreads, means + spreads, color=INK, linewidth=1)
        axes.set_yticks(places, names)
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.grid(False, axis="y")
        axes.locator_params("x", nbins=4)
        name_axes(axes, f"{label(own['metric'], 26)} worsens by", "")

    note = (
        f"What shuffling a column costs, on {own['rows']:,} rows. The line is one standard deviation over "
        f"{own['repeats']} shuffles."
    )
    if len(own["columns"]) > MAX_BARS:
        note += f" The first {MAX_BARS} of {len(own['columns']):,} columns."
    left = 12 + LETTER * max(map(len, names))
    return Plot("importance", "Importance", note, draw, max(40 + 13 * len(names), 120), left)
