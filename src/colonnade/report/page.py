"""report.html: one run on one page."""

from colonnade.metrics.figures import Figures, headline, interval, metrics
from colonnade.report import tables
from colonnade.report.findings import Findings, baselines, fold_rows, main_metrics, overall, positive_note
from colonnade.report.markup import MAX_TABLE_ROWS, Html, card, figure, section, table, tag, write_page
from colonnade.report.plots import plots_of
from colonnade.report.sentences import flattery_sentence, held_apart, span, training_sentences
from colonnade.system.atomic import StrPath

PLOTTED_OUTPUTS = 4  # Each takes about half a second.
BASELINE_ROW = (
    "The baseline row has each number's training median, and each column's commonest label. Its other cells "
    "are missing."
)
STOPS = {
    "completed": "",
    "early_stop": " It stopped early.",
    "time_limit": " It stopped at the time limit.",
    "interrupted": " It was interrupted.",
}


def write_report(run: Findings, path: StrPath) -> None:
    """Write one run's page: a summary, each output's metrics and plots, and the columns and config."""
    outputs = run.outputs
    names = list(outputs)
    parts = [_output(run, name) for name in names[:PLOTTED_OUTPUTS]]
    if rest := names[PLOTTED_OUTPUTS:]:
        parts.append(_other_outputs({name: outputs[name] for name in rest}))
    if run.config:
        read = tag("div.grid", tables.columns_card(run), tables.notices_card(run))
        parts.append(section("What was read", read, tables.config_details(run.config)))
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    write_page(path, f"Predicting {', '.join(names[:3])}{more}", _summary(run), parts)


def _summary(run: Findings) -> list[Html]:
    lines = []
    if (own := run.training) and ((epochs := len(own["epochs"])) or own.get("learners")):
        what = "a blend" if own.get("learners") else f"for {epochs:,} epoch{'s' * (epochs != 1)}"
        stopped = "completed" if own.get("learners") and own["stopped"] == "early_stop" else own["stopped"]
        lines.append(
            f"Trained {what} on {own['rows']['training']:,} rows, in "
            f"{own['seconds']:,.1f} s.{STOPS.get(stopped, ' It was stopped.')}"
        )
    if run.test:
        lines.append(f"The figures are from {run.measured_on}.")
    elif run.measured_on:
        lines.append(
            f"There was no test set. The figures are from {run.measured_on}, which also chose the best "
            "epoch, so they may be a little too good."
        )
    elif not run.importance or own:
        lines.append("No row was held out or tested, so nothing here says how good the model is.")
    if own or run.cross_validation:
        lines += [held_apart(run.config, "warm_start" in own), *(training_sentences(own) if own else ())]
    if run.explained_on:
        lines.append(f"The explanations are from {run.explained_on}.")
    warnings = [tag("p.warning", flattery_sentence(each)) for each in own.get("flattery", ())]
    return [tag("p.note", " ".join(filter(None, lines))), *warnings]


def _tile(figures: Figures, metric: str) -> Html:
    words, trivial = baselines(figures)
    beside = tag("span", f"baseline {figure(trivial[metric])}") if metric in trivial else None
    explains = metric in trivial and metric == headline(figures)
    note = tag("p.note", f"The baseline always answers {words}.") if explains else None
    by_groups = ", over groups" * (overall(figures).get("intervals_resample") == "groups")
    ends = tag("p", f"95% interval{by_groups}: {span(own)}") if (own := interval(figures, metric)) else None
    return tag("div.tile", tag("h3", metric), tag("b", figure(metrics(figures)[metric])), beside, ends, note)


def _output(run: Findings, name: str) -> Html:
    figures = run.outputs[name]
    tiles, cards = [], [plot.card(name) for plot in plots_of([run], name)]
    if metrics(figures):
        tiles = [_tile(figures, each) for each in main_metrics(figures)]
        cards += [
            tables.metrics_card(figures),
            *tables.class_cards(figures),
            *tables.threshold_cards(figures),
        ]
        cards = [*tables.segment_cards(figures), *cards]
    if run.cross_validation:
        cards.insert(0, card("Folds", table(*fold_rows(run.cross_validation, name)), kind=".double"))
    if learners := (run.training.get("learners") or {}).get(name):
        cards.append(tables.learners_card(learners))
    cards += map(tables.example_card, run.examples.get(name, ()))
    baseline = tag("p.note", BASELINE_ROW) if name in run.examples else None
    positive = tag("p.note", note) if (note := positive_note(figures)) else None
    title = name * (len(run.outputs) > 1)
    return section(title, positive, tag("div.tiles", tiles), tag("div.grid", cards), baseline)


def _other_outputs(outputs: dict[str, Figures]) -> Html:
    rows = [
        [name, metric, value, baselines(figures)[1].get(metric)]
        for name, figures in outputs.items()
        for metric, value in metrics(figures).items()
    ]
    note = (
        f"Only the first {PLOTTED_OUTPUTS} outputs have plots here. colonnade visualize saves any output's."
    )
    listed = table(["output", "metric", "model", "baseline"], rows, 10 * MAX_TABLE_ROWS)
    positives = [
        tag("p.note", f"{name}: {own}")
        for name, figures in outputs.items()
        if (own := positive_note(figures))
    ]
    return section("Other outputs", card("Metrics", listed, positives, note=note))
