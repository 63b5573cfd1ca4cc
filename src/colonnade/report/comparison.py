"""Several runs on one page."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from colonnade.config.config import without_examples
from colonnade.metrics.figures import metrics
from colonnade.report.findings import Findings, baselines, overall, positive_class
from colonnade.report.markup import Html, card, section, table, tag, visible, write_page
from colonnade.report.page import PLOTTED_OUTPUTS
from colonnade.report.plots import plots_of
from colonnade.report.style import COLOURS
from colonnade.report.tables import metric_name
from colonnade.system.atomic import StrPath

MAX_RUNS, MAX_OUTPUTS = len(COLOURS), 50


def output_names(runs: Sequence[Findings]) -> list[str]:
    """Return the name of every output that any of the runs has, in order of first appearance."""
    return list(dict.fromkeys(name for run in runs for name in run.outputs))


def write_comparison(runs: Sequence[Findings], path: StrPath, verdicts: Sequence[str] = ()) -> None:
    """Write a page of any verdicts, and the runs' metrics, plots and differing config keys side by side."""
    names = output_names(runs)
    parts = [_output(runs, name, at < PLOTTED_OUTPUTS) for at, name in enumerate(names[:MAX_OUTPUTS])]
    if len(names) > MAX_OUTPUTS:
        parts.append(tag("p.note", f"The first {MAX_OUTPUTS} of {len(names):,} outputs are shown."))
    rows = [
        [
            run.name,
            run.measured_on or "no rows",
            run.training.get("rows", {}).get("training"),
            len(run.training["epochs"]) if run.training else None,
            run.training.get("seconds"),
        ]
        for run in runs
    ]
    listed = card("Runs", table(["run", "figures from", "training rows", "epochs", "seconds"], rows))
    write_page(
        path,
        f"{len(runs)} runs compared",
        [tag("p", each) for each in verdicts],
        listed,
        parts,
        _differences(runs),
    )


def _output(runs: Sequence[Findings], name: str, plotted: bool) -> Html:
    runs = [run for run in runs if name in run.outputs]
    figures = [run.outputs[name] for run in runs]
    values, trivials = [metrics(each) for each in figures], [baselines(each)[1] for each in figures]
    # The rows themselves aren't kept, but other rows would hardly give the same count and baseline.
    marks = {
        (bool(run.test), overall(own).get("rows"), *(f"{value:.6g}" for value in trivial.values()))
        for run, own, trivial in zip(runs, figures, trivials, strict=True)
    }
    trivial = trivials[0] if len(marks) == 1 else {}
    rows: list[list[Any]] = [
        [metric_name(metric), *(each.get(metric) for each in values), *[trivial.get(metric)] * bool(trivial)]
        for metric in dict.fromkeys(metric for each in values for metric in each)
    ]
    if any(positives := [positive_class(each) for each in figures]):
        rows.insert(0, ["positive class", *positives, *[None] * bool(trivial)])
    note = "These runs were not measured on the same rows, so compare with care." if len(marks) > 1 else ""
    if len(set(positives) - {None}) > 1:
        note += " Their positive classes differ, so their precision and recall are about different things."
    header = ["metric", *(run.name for run in runs), *["baseline"] * bool(trivial)]
    cards = [card("Metrics", table(header, rows), note=note, kind=".wide")]
    cards += [plot.card(name) for plot in plots_of(runs, name)] if plotted else []
    return section(name, tag("div.grid", cards))


def _flat(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if path in ("input_features", "output_features"):
        value = {each["name"]: {key: own for key, own in each.items() if key != "name"} for each in value}
    if isinstance(value, Mapping):
        for key, own in value.items():
            yield from _flat(own, f"{path}.{key}" if path else key)
    else:
        yield path, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _differences(runs: Sequence[Findings]) -> Html | None:
    configs = {run.name: dict(_flat(without_examples(run.config))) for run in runs if run.config}
    if len(configs) < 2:
        return None
    rows = [
        [metric_name(key), *(visible(each.get(key, ""), 80) for each in configs.values())]
        for key in dict.fromkeys(key for each in configs.values() for key in each)
        if len({each.get(key) for each in configs.values()}) > 1
    ]
    listed = table(["key", *configs], rows) if rows else tag("p.note", "They are the same.")
    return section("Configs", card("Where they differ", listed))
