"""Training and test statistics as text."""

from collections.abc import Mapping
from typing import Any

from colonnade.cli.terminal import count, table
from colonnade.metrics.figures import interval, number
from colonnade.report.findings import (
    baselines,
    held_out_rows,
    main_metrics,
    overall,
    positive_note,
    positive_sentence,
    segment_rows,
    threshold_rows,
)
from colonnade.report.markup import figure
from colonnade.report.sentences import (
    backtest_sentence,
    cheapest_sentence,
    held_apart,
    member_rows,
    span,
    training_sentences,
    worst_sentence,
)

MAX_CLASSES_SHOWN, MAX_COLUMNS_SHOWN = 20, 40
AT_ONE_VALUE = "How far the mean answer moves, when all rows are given the same value in one column:"

Metrics = Mapping[str, Mapping[str, Any]]


def metrics_table(columns: Mapping[str, Metrics]) -> str:
    """Return a table with a column of metrics for each heading.

    With one output, the total loss is left out, since it would only repeat that output's.
    """
    outputs = list(dict.fromkeys(output for each in columns.values() for output in each))
    rows, notes = [], []
    for output in outputs[:1] if len(outputs) == 2 else outputs:
        found = [each.get(output, {}) for each in columns.values()]
        for metric in dict.fromkeys(name for each in found for name in each if name != "overall_stats"):
            values = (number(each.get(metric)) for each in found)
            rows.append([output, metric, *values, span(interval(found[-1], metric))])
        if note := positive_note(found[-1]):
            notes.append(f"{output}: {note}")
    if not rows:
        return ""
    last = f" of {list(columns)[-1]}" * (len(columns) > 1)
    header = ["output", "metric", *columns, *[f"95% interval{last}"] * any(row[-1] for row in rows)]
    return "\n".join([table(header, [row[: len(header)] for row in rows]), *notes])


def decision_tables(statistics: Metrics) -> list[str]:
    """Return each output's scores by segment, and any cheapest threshold with its table."""
    found = []
    for output, figures in statistics.items():
        stats, named = overall(figures), f"{output}: " * (len(statistics) > 2)
        for column, own in stats.get("segments", {}).items():
            found.append(f"{named}{worst_sentence(column, own)}\n{table(*segment_rows(figures, column))}")
        if cheapest := stats.get("cheapest_threshold"):
            found.append(f"{table(*threshold_rows(figures))}\n{named}{cheapest_sentence(cheapest)}")
    return found


def class_tables(statistics: Metrics) -> list[str]:
    """Return a table of each class's figures, for the outputs that have few enough classes to read."""
    tables, figures = [], ("precision", "recall", "f1")
    for output, metrics in statistics.items():
        classes = metrics.get("overall_stats", {}).get("per_class_stats", {})
        if 0 < len(classes) <= MAX_CLASSES_SHOWN:
            rows = [
                [label, each["support"], *(number(each[name]) for name in figures)]
                for label, each in classes.items()
            ]
            tables.append(table([output, "rows", *figures], rows))
    return tables


def importance_tables(importance: Metrics) -> list[str]:
    """Return a table of the most important columns for each output."""
    tables = []
    for output, own in importance.items():
        rows = [[name, each["mean"], each["std"]] for name, each in own["columns"].items()]
        more = f"\nand {count(len(rows) - MAX_COLUMNS_SHOWN, 'more column')}" * (
            len(rows) > MAX_COLUMNS_SHOWN
        )
        positive = f"{positive_sentence(own['positive_class'])} " if "positive_class" in own else ""
        tables.append(
            f"{output}: {own['metric']} is {own['value']:.5g} on {count(own['rows'], 'row')}. {positive}"
            f"With one column shuffled, {own['repeats']} times, it worsens by:\n"
            f"{table(['column', 'mean', 'std'], rows[:MAX_COLUMNS_SHOWN])}{more}"
        )
        ends = []
        for name, curve in own["partial_dependence"].items():
            label, means = max(curve["answers"].items(), key=lambda line: max(line[1]) - min(line[1]))
            low, high = (means.index(pick(means)) for pick in (min, max))
            ends.append(
                [name, label, means[low], str(curve["values"][low]), means[high], str(curve["values"][high])]
            )
        header = ["column", "answer", "lowest mean", "at", "highest mean", "at"]
        tables += [f"{AT_ONE_VALUE}\n{table(header, ends)}"] if ends else []
    return tables


def forecaster_summary(statistics: Mapping[str, Any]) -> list[str]:
    """Return paragraphs that say how a forecaster was trained, and how good its backtests were."""
    rows, backtests = statistics["rows"], statistics["final_validation"]
    trained = (
        f"Trained on {count(rows['training'], 'row')} of {rows['series']:,} series, with a step of "
        f"{statistics['step']}, in {statistics['seconds']:,.1f} s."
    )
    if not backtests:
        return [
            f"{trained}\nThe series are too short for a backtest, so nothing says how good the forecasts are."
        ]
    figures = next(iter(backtests.values()))
    columns = {"backtests": backtests} | ({"test": statistics["test"]} if "test" in statistics else {})
    return [
        f"{trained}\n{backtest_sentence(figures)}",
        table(*member_rows(figures, statistics["weights"])),
        metrics_table(columns),
    ]


def training_summary(statistics: Mapping[str, Any], config: Mapping[str, Any]) -> list[str]:
    """Paragraphs that say why training stopped, and how good the model is."""
    trainer, stopped = config["trainer"], statistics["stopped"]
    reason = {
        "completed": "It ran to its planned end.",
        "early_stop": f"It stopped early, after {count(trainer['early_stop'], 'epoch')} without improvement.",
        "time_limit": "It stopped at the time limit, and the best model so far is saved. --resume goes on.",
        "interrupted": "It was interrupted, and the best model so far is saved. --resume goes on.",
    }.get(stopped, f"It was stopped by a {stopped}.")
    learners, what = statistics.get("learners") or {}, f"for {count(len(statistics['epochs']), 'epoch')}"
    if learners:
        what, reason = "a blend", "" if stopped in ("completed", "early_stop") else reason
    lines = [
        f"Trained {what} on {count(statistics['rows']['training'], 'row')}, "
        f"in {statistics['seconds']:,.1f} s. {reason}".strip()
    ]
    columns: dict[str, Metrics] = {}
    if statistics["final_validation"]:
        columns["validation"] = statistics["final_validation"]
        rows, epochs = statistics["rows"]["validation"], sorted(set(statistics["best_epochs"]))
        where = count(rows, "row") if rows else held_out_rows(statistics)
        kept = f"epoch{'s' * (len(epochs) > 1)} {', '.join(map(str, epochs))}"
        lines.append(
            f"Validation was best in {kept}, on {where}."
            if epochs and not learners
            else f"Validated on {where}."
        )
    else:
        lines.append("There are no validation figures.")
    for name, own in learners.items():
        shares = ", ".join(f"{each['learner']} {each['weight']:.0%}" for each in own)
        lines.append(f"The blend{f' for {name}' * (len(learners) > 1)} is {shares}.")
    lines += filter(None, [held_apart(config, "warm_start" in statistics), *training_sentences(statistics)])
    if "test" in statistics:
        columns["test"] = statistics["test"]
    judged = columns.get("test", columns.get("validation", {}))
    return ["\n".join(lines), metrics_table(columns), beside_baselines(judged)]


def beside_baselines(statistics: Metrics) -> str:
    """Say how each output does beside an answer that reads no input."""
    lines = []
    for output, figures in statistics.items():
        words, trivial = baselines(figures)
        scores = [
            f"{name} {figure(trivial[name])} (the model: {figure(figures[name])})"
            for name in main_metrics(figures)[:2]
            if name in trivial
        ]
        if scores:
            lines.append(f"{output}: always answering {words} gives {' and '.join(scores)}.")
    return "\n".join(lines)
