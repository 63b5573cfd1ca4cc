"""The parts of a report that are text."""

import heapq
import html
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import yaml

from colonnade.config.config import without_examples
from colonnade.metrics.figures import Figures, interval, metrics, number
from colonnade.report.findings import (
    Findings,
    baselines,
    learner_rows,
    overall,
    positive_note,
    segment_rows,
    threshold_rows,
)
from colonnade.report.markup import Html, card, figure, join, table, tag, visible
from colonnade.report.sentences import cheapest_sentence, span, worst_sentence

MAX_PAIRS, MAX_NOTICES, MAX_FEATURES, MAX_PARTS, MAX_CONFIG_CHARACTERS = 10, 30, 50, 6, 100_000


def metric_name(name: str) -> Html:
    """Return a name as HTML that may break after an underscore, so that it fits a narrow column."""
    return Html(join(name).replace("_", "_<wbr>"))


def metrics_card(figures: Figures) -> Html:
    """Return a card of an output's metrics, beside those of the baseline where there is one."""
    words, trivial = baselines(figures)
    found = metrics(figures)
    columns: dict[str, list[Any]] = {"metric": list(map(metric_name, found)), "model": list(found.values())}
    if any(ends := [span(interval(figures, name)) for name in found]):
        columns["95% interval"] = ends
    note = positive_note(figures)
    if trivial:
        columns["baseline"], note = (
            list(map(trivial.get, found)),
            f"{note} The baseline always answers {words}.",
        )
    listed = table(list(columns), list(zip(*columns.values(), strict=True)))
    return card("Metrics", listed, note=note.strip(), kind=".double" * any(ends))


def threshold_cards(figures: Figures) -> Iterator[Html]:
    """Yield a card of what each threshold would flag, if the output is binary."""
    header, rows = threshold_rows(figures)
    if rows:
        cheapest = overall(figures).get("cheapest_threshold")
        note = "Lift is how many times more often a flagged row is positive than any row is."
        chosen = tag("p", cheapest_sentence(cheapest)) if cheapest else None
        yield card("Choosing a threshold", chosen, table(header, rows), note=note, kind=".double")


def segment_cards(figures: Figures) -> Iterator[Html]:
    """Yield a card for each column that the scores are broken down by."""
    for column, segments in overall(figures).get("segments", {}).items():
        worst = tag("p", worst_sentence(column, segments))
        yield card(f"By {column}, worst first", worst, table(*segment_rows(figures, column)), kind=".double")


def learners_card(learners: Sequence[Mapping[str, Any]]) -> Html:
    """Return a card of each learner's score on the held-out rows, its weight in the blend, and its cost."""
    header, rows = learner_rows(learners)
    note = (
        "Scores are on the held-out rows. The blend's own can be a little worse than the best, since "
        "no row is scored by weights that it helped to choose. A learner is dropped if it adds too little "
        "for its cost."
    )
    return card("Learners", table(list(map(metric_name, header)), rows), note=note, kind=".double")


def class_cards(figures: Figures) -> Iterator[Html]:
    """Yield a card of each class's scores, worst first, and for over 3 classes, one of common mistakes."""
    stats, names = overall(figures), ("precision", "recall", "f1")
    if not (classes := stats.get("per_class_stats")):
        return
    ranked = sorted(classes.items(), key=lambda item: (not item[1]["support"], number(item[1]["f1"])))
    rows = [
        [metric_name(label), own["support"], *(number(own[name]) for name in names)] for label, own in ranked
    ]
    unseen = stats.get("unseen_class_rows") or stats.get("unseen_members")
    counted = "as errors in accuracy alone" if "positive_class" in stats else "as errors"
    note = f"{unseen:,} more are of a class that training never saw, and count {counted}." if unseen else ""
    kind = ".double" if max(map(len, classes)) > 12 and len(classes) > 2 else ""
    yield card("Classes, worst first", table(["class", "rows", *names], rows), note=note, kind=kind)
    if len(classes) > 3 and (pairs := _confused(stats)):
        yield card("Commonest mistakes", table(["actual", "predicted", "rows"], pairs))


def _confused(stats: Mapping[str, Any]) -> list[list[Any]]:
    counts = stats.get("confusion_counts") or []
    if "confusion_matrix" in stats:
        matrix = np.array(stats["confusion_matrix"])
        counts = np.column_stack([*matrix.nonzero(), matrix[matrix > 0]]).tolist()
    worst = heapq.nlargest(MAX_PAIRS, (each for each in counts if each[0] != each[1]), lambda each: each[2])
    return [[*(metric_name(stats["labels"][at]) for at in pair), rows] for *pair, rows in worst]


def example_card(example: Mapping[str, Any]) -> Html:
    """Return a card of the columns that add most to one row's answer.

    The row is named by its number, and no cell is shown.
    """
    parts = sorted(example["columns"].items(), key=lambda part: -abs(part[1]))
    rows = parts[: MAX_PARTS + (len(parts) == MAX_PARTS + 1)]
    if rest := parts[len(rows) :]:
        rows.append((f"{len(rest):,} more", sum(value for _, value in rest)))
    what = "the prediction" if example["label"] is None else f"the probability of {example['label']}"
    note = f"They take {what} from {figure(example['baseline'])}, for the baseline row, to "
    note += f"{figure(example['value'])}."
    return card(f"Why: row {example['row']}", table(["column", "adds"], rows), note=note)


def columns_card(run: Findings) -> Html:
    """Return a card of each column's type and, where known, its counts of missing, unseen and odd cells."""
    rows = []
    for role in ("output", "input"):
        for spec in run.config.get(f"{role}_features", ()):
            row = [spec["name"], spec["type"] + " (output)" * (role == "output")]
            if run.cells is not None:
                counts = dict(run.cells.get(spec["name"], {}))
                unseen = sum(counts.pop(kind) for kind in list(counts) if "unseen" in kind)
                row += [counts.pop("missing", 0), unseen]
                row.append(", ".join(f"{count:,} {kind}" for kind, count in counts.items()))
            rows.append(row)
    rows.sort(key=lambda row: not any(row[2:]))
    header = ["column", "type", "missing", "unseen", "other"]
    width = 2 if run.cells is None else 5 if any(row[4] for row in rows) else 4
    note = "" if run.cells is None else f"Cells are counted in {run.tested_on}."
    return card("Columns", table(header[:width], [row[:width] for row in rows]), note=note, kind=".double")


def notices_card(run: Findings) -> Html:
    """Return a card of the notices from training and testing, each once."""
    notices = list(dict.fromkeys([*run.training.get("notices", ()), *run.notices]))
    if not notices:
        return card("Notices", note="None in training." if run.cells is None else "None.")
    listed = tag("div.scroll", tag("ul", [tag("li", text) for text in notices[:MAX_NOTICES]]), tabindex="0")
    more = f"The first {MAX_NOTICES} of {len(notices):,}." if len(notices) > MAX_NOTICES else ""
    return card("Notices", listed, note=more)


def config_details(config: Mapping[str, Any]) -> Html:
    """Return the config as YAML in a folded box, without the prompt's examples."""
    shown, note = without_examples(config), None
    for key in ("input_features", "output_features"):
        if len(config[key]) > MAX_FEATURES:
            shown[key] = config[key][:MAX_FEATURES]
            note = tag("p.note", f"Features past the first {MAX_FEATURES} are in the model's config.json.")
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    text = yaml.dump(shown, Dumper=dumper, sort_keys=False, allow_unicode=True, default_flow_style=None)
    written = Html(html.escape(visible(text, MAX_CONFIG_CHARACTERS), quote=False))
    return tag("details", tag("summary", "The config, with every default"), note, tag("pre", written))
