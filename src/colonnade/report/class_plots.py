"""Plots of an output that has classes. Each takes the `overall_stats` of one or more runs, by name."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from colonnade.report.canvas import LETTER, WIDTH, Plot, label, legend, name_axes
from colonnade.report.findings import is_binary
from colonnade.report.style import BLUE, COLOURS, FAINT, INK

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Stats = Mapping[str, Any]
COUNTED_CLASSES, NAMED_CLASSES, DRAWN_CLASSES = 8, 30, 300
CURVES = {
    "roc_curve": ("ROC", "false_positive_rate", "true_positive_rate"),
    "precision_recall_curve": ("Precision and recall", "recall", "precision"),
}


def class_plots(runs: Mapping[str, Stats]) -> Iterator[Plot]:
    """Yield the plots that the runs' statistics allow: confusion matrix, curves, calibration and so on."""
    first, alone = next(iter(runs.values())), len(runs) == 1
    if alone and 0 < len(first.get("confusion_matrix", ())) <= DRAWN_CLASSES:
        yield _confusion(first)
    binary = all(map(is_binary, runs.values()))
    whose = f"the class {label(first['labels'][1])}" if binary else "the predicted class"
    if len({own["labels"][1] if is_binary(own) else None for own in runs.values()}) > 1:
        whose = "the class after each run's name"
        runs = {
            f"{name}: {own['labels'][1] if is_binary(own) else 'the predicted one'}": own
            for name, own in runs.items()
        }
    if binary:
        for key in CURVES:
            if curves := {name: own[key] for name, own in runs.items() if own[key]}:
                yield _curves(key, curves, f"For {whose}.", not alone)
    elif alone:
        yield from _each_class(first)
    if bins := {name: own["calibration_curve"] for name, own in runs.items() if "calibration_curve" in own}:
        yield _calibration(bins, whose)
    if alone and is_binary(first) and first["precision_recall_curve"]:
        yield _thresholds(first)
    if alone and first.get("threshold_table"):
        yield _gains(first["threshold_table"], whose)
    if alone and len(first.get("per_class_stats", ())) > COUNTED_CLASSES:
        yield _class_scores(first["per_class_stats"])


def _unit_square(axes: "Axes", x: str, y: str, diagonal: bool) -> None:
    if diagonal:
        axes.plot([0, 1], [0, 1], color=FAINT, linewidth=1, linestyle="--", zorder=1)
    ticks = [0, 0.25, 0.5, 0.75, 1]
    names = [f"{tick:g}" for tick in ticks]
    axes.set_xticks(ticks, names)
    axes.set_yticks(ticks, names)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel=x.replace("_", " "), ylabel=y.replace("_", " "))


def _confusion(stats: Stats) -> Plot:
    counts, classes = np.array(stats["confusion_matrix"]), len(stats["labels"])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    names = [label(each, 14) for each in stats["labels"]] if classes <= NAMED_CLASSES else []
    size = min(8.5, 170 / classes)
    longest = max(map(len, names), default=0) * LETTER * size / 8
    left = 24 + longest
    upright = longest * classes > WIDTH - left - 10

    def draw(axes: "Axes") -> None:
        # The root shows rare mistakes, which would otherwise be white.
        axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
        axes.grid(False)
        axes.set_xticks(range(len(names)), names, fontsize=size, rotation=90 * upright)
        axes.set_yticks(range(len(names)), names, fontsize=size)
        axes.set(xlabel="predicted", ylabel="actual")
        for (row, column), count in np.ndenumerate(counts) if classes <= COUNTED_CLASSES else ():
            colour = "white" if shares[row, column] > 0.3 else INK
            own = min(11, 50 / classes)
            axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour, fontsize=own)

    note = "Darker is a larger share of the actual class." + ("" if names else " Commonest classes first.")
    bottom = 22 + longest if upright else 30
    height = bottom + (175 if classes <= COUNTED_CLASSES else 215)
    return Plot("confusion_matrix", "Confusion matrix", note, draw, height, left, bottom)


def _curves(key: str, curves: Mapping[str, Any], note: str, named: bool) -> Plot:
    title, x, y = CURVES[key]
    many = len(curves) > len(COLOURS)

    def draw(axes: "Axes") -> None:
        _unit_square(axes, x, y, diagonal=key == "roc_curve")
        if many:  # One line with gaps is drawn much faster, and matplotlib thins its points.
            joined = (
                np.concatenate([[*curve[axis], np.nan] for curve in curves.values()]) for axis in (x, y)
            )
            axes.plot(*joined, color=BLUE, alpha=0.6, linewidth=0.7)
            return
        shown = zip(curves.values(), COLOURS, strict=False)
        lines = [axes.plot(curve[x], curve[y], color=colour)[0] for curve, colour in shown]
        if named:
            legend(axes, lines, list(curves), "lower right" if key == "roc_curve" else "lower left")

    return Plot(key, title, note + " The dashes are chance." * (key == "roc_curve"), draw)


def _each_class(stats: Stats) -> Iterator[Plot]:
    for key in CURVES:
        if curves := {name: curve for name, curve in (stats.get(key) or {}).items() if curve}:
            yield _curves(key, curves, "One line for each class, against the rest.", named=True)


def _calibration(runs: Mapping[str, Any], whose: str) -> Plot:
    def draw(axes: "Axes") -> None:
        lines = []
        for own, colour in zip(runs.values(), COLOURS, strict=False):
            lines += axes.plot(own["probability"], own["observed"], color=colour, linewidth=1.2)
            sizes = 6 + 70 * np.sqrt(np.array(own["rows"]) / max(sum(own["rows"]), 1))
            axes.scatter(
                own["probability"], own["observed"], sizes, color=colour, linewidths=0, clip_on=False
            )
        _unit_square(axes, "predicted probability", "share that came true", diagonal=True)
        if len(runs) > 1:
            legend(axes, lines, list(runs), "upper left")

    note = f"For {whose}. Honest probabilities lie on the dashes. Larger dots hold more rows."
    return Plot("calibration", "Calibration", note, draw)


def _thresholds(stats: Stats) -> Plot:
    curve, used = stats["precision_recall_curve"], stats.get("threshold")
    thresholds, precision, recall = (
        np.array(curve[key][1:]) for key in ("thresholds", "precision", "recall")
    )
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)

    def draw(axes: "Axes") -> None:
        shown = zip((precision, recall, f1), COLOURS, strict=False)
        lines = [axes.plot(thresholds, values, color=colour)[0] for values, colour in shown]
        if used is not None:
            axes.axvline(used, color=FAINT, linewidth=1, linestyle="--")
        _unit_square(axes, "threshold", "", diagonal=False)
        legend(axes, lines, ["precision", "recall", "f1"], "lower center")

    note = f"For the class {label(stats['labels'][1])}. "
    note += f"On these rows F1 is highest near {thresholds[f1.argmax()]:.2f}."
    note += "" if used is None else f" The model's threshold is {used:.3g}."
    return Plot("thresholds", "Thresholds", note, draw)


def _gains(thresholds: list[Stats], whose: str) -> Plot:
    def draw(axes: "Axes") -> None:
        x, y = ([0, *(each[key] for each in thresholds), 1] for key in ("flagged_share", "recall"))
        axes.plot(x, y, color=BLUE)
        _unit_square(axes, "share of the rows flagged", "share of the positives found", diagonal=True)

    return Plot("gains", "Gains", f"For {whose}, likeliest rows first. The dashes are chance.", draw)


def _class_scores(classes: Mapping[str, Any]) -> Plot:
    scores = sorted(each["f1"] for each in classes.values() if each["support"])

    def draw(axes: "Axes") -> None:
        axes.stairs(scores, fill=True, color=BLUE, alpha=0.85)
        axes.set(ylim=(0, 1.02), xlim=(0, max(len(scores), 1)))
        name_axes(axes, "classes, from worst to best", "f1")

    return Plot("class_scores", "F1 of each class", f"The {len(scores):,} classes that occur.", draw)
