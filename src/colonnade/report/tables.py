"""The parts of a report that are text."""

import heapq
import html
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import yaml

from colonnade.report.findings import Figures, Findings, baselines, metrics, number, overall
from colonnade.report.markup import Html, card, figure, join, table, tag, visible

MAX_PAIRS, MAX_NOTICES, MAX_FEATURES, MAX_PARTS, MAX_CONFIG_CHARACTERS = 10, 30, 50, 6, 100_000
UP, DOWN = "0,114,178", "213,94,0"


def metric_name(name: str) -> Html:
    """It may break after an underscore, in a narrow column."""
    return Html(join(name).replace("_", "_<wbr>"))


def metrics_card(figures: Figures) -> Html:
    words, trivial = baselines(figures)
    rows = [[metric_name(name), value, trivial.get(name)] for name, value in metrics(figures).items()]
    if not trivial:
        return card("Metrics", table(["metric", "model"], [row[:2] for row in rows]))
    return card(
        "Metrics", table(["metric", "model", "baseline"], rows), note=f"The baseline always answers {words}."
    )


def class_cards(figures: Figures) -> Iterator[Html]:
    stats, names = overall(figures), ("precision", "recall", "f1")
    if not (classes := stats.get("per_class_stats")):
        return
    ranked = sorted(classes.items(), key=lambda item: (not item[1]["support"], number(item[1]["f1"])))
    rows = [
        [metric_name(label), own["support"], *(number(own[name]) for name in names)] for label, own in ranked
    ]
    unseen = stats.get("unseen_class_rows") or stats.get("unseen_members")
    note = f"{unseen:,} more are of a class that training never saw, and count as errors." if unseen else ""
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


def samples_card(samples: list[Mapping[str, Any]]) -> Html:
    names = list(samples[0])
    rows = [[visible(each.get(name, ""), 600) for name in names] for each in samples]
    return card("Sample answers", table(names, rows), note="From the held-out rows.", kind=".wide")


def example_card(example: Mapping[str, Any]) -> Html:
    """One row's attributions: the largest columns, and each token on a colour."""
    parts = sorted(example["columns"], key=lambda part: -abs(part["attribution"]))
    shown = parts[: MAX_PARTS + (len(parts) == MAX_PARTS + 1)]
    rows = [[part["name"], visible(part["cell"], 40), part["attribution"]] for part in shown]
    if rest := parts[len(shown) :]:
        rows.append([f"{len(rest):,} more", "", sum(part["attribution"] for part in rest)])
    texts = [_tokens(part["tokens"]) for part in shown if part.get("tokens")]
    what = "the prediction" if example["label"] is None else f"the probability of {example['label']}"
    note = f"They take {what} from {figure(example['baseline'])}, for the baseline row, to "
    note += f"{figure(example['value'])}." + " Blue tokens raise it, and orange ones lower it." * bool(texts)
    return card(f"Why: row {example['row']}", texts, table(["column", "cell", "adds"], rows), note=note)


def _tokens(tokens: list[tuple[str, float]]) -> Html:
    largest, marks = max(abs(value) for _, value in tokens) or 1.0, []
    for token, value in tokens:
        colour = f"background:rgba({UP if value > 0 else DOWN},{0.55 * abs(value) / largest:.2f})"
        marks += [tag("mark", visible(token, 40), style=colour, title=figure(value)), Html(" ")]
    return tag("p", marks)


def columns_card(run: Findings) -> Html:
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
    notices = list(dict.fromkeys([*run.training.get("notices", ()), *run.notices]))
    if not notices:
        return card("Notices", note="None in training." if run.cells is None else "None.")
    listed = tag("div.scroll", tag("ul", [tag("li", text) for text in notices[:MAX_NOTICES]]), tabindex="0")
    more = f"The first {MAX_NOTICES} of {len(notices):,}." if len(notices) > MAX_NOTICES else ""
    return card("Notices", listed, note=more)


def config_details(config: Mapping[str, Any]) -> Html:
    shown, note = dict(config), None
    for key in ("input_features", "output_features"):
        if len(config[key]) > MAX_FEATURES:
            shown[key] = config[key][:MAX_FEATURES]
            note = tag("p.note", f"Features past the first {MAX_FEATURES} are in the model's config.json.")
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    text = yaml.dump(shown, Dumper=dumper, sort_keys=False, allow_unicode=True, default_flow_style=None)
    written = Html(html.escape(visible(text, MAX_CONFIG_CHARACTERS), quote=False))
    return tag("details", tag("summary", "The config, with every default"), note, tag("pre", written))
