"""Findings in words, which the terminal and the pages say alike."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from colonnade.errors import quote
from colonnade.metrics.figures import number
from colonnade.report.markup import figure


def span(ends: Sequence[float] | None) -> str:
    """Return an interval as text, which is empty if there is none."""
    return f"{figure(ends[0])} to {figure(ends[1])}" if ends else ""


def held_apart(config: Mapping[str, Any], is_warm: bool = False) -> str:
    """Return which rows a config's group and time hold out, or nothing if it has neither."""
    group, time = (config.get("preprocessing", {}).get(key) for key in ("group", "time"))
    if is_warm:
        return (
            f"The earlier model may have trained on the held-out values of {quote(group)}, so for new ones "
            "these scores may flatter." * bool(group)
        )
    parts = [f"later by {quote(time)}"] * bool(time) + [f"of unseen values of {quote(group)}"] * bool(group)
    return f"Held-out rows are {' and '.join(parts)}." if parts else ""


def training_sentences(statistics: Mapping[str, Any]) -> list[str]:
    """Return what a run's statistics say of its second fit and of its warm start."""
    lines = []
    if rows := statistics["rows"].get("final"):
        lines.append(f"The saved model was then trained on all {rows:,} rows, with the same choices.")
    for name, own in statistics.get("warm_start", {}).items():
        verdict = difference_sentence(name, own, ("the earlier model", "the new model"))
        lines.append(f"{verdict} What the new rows taught has {own['share']:.0%} of the weight.")
    return lines


def flattery_sentence(found: Mapping[str, Any]) -> str:
    """Return the warning for a score that doesn't hold on unseen groups or later rows."""
    column = quote(found["column"])
    cause, rows = (
        (f"rows repeat the values of {column}", "unseen values")
        if found["key"] == "group"
        else (f"the rows change with {column}", "the latest rows")
    )
    return (
        f"The score for {quote(found['output'])} may flatter, since {cause}. In a quick check, "
        f"{found['metric']} was {figure(found['on_random_rows'])} on random rows, and "
        f"{figure(found['held_apart'])} on {rows}. If the model is for those, train with --{found['key']} "
        f"{shlex.quote(found['column'])}."
    )


def difference_sentence(output: str, own: Mapping[str, Any], names: Sequence[str]) -> str:
    """Return two models' scores on one table, and whether they differ by more than noise."""
    first, second = (figure(number(value)) for value in own["values"])
    scores = (
        f"On {own['rows']:,} rows, the {own['metric']} of {quote(output)} is {first} for {names[0]} and "
        f"{second} for {names[1]}."
    )
    if losses := own.get(
        "losses"
    ):  # A model can rank as well as another, and be far off in its probabilities.
        scores += f" Their losses are {figure(number(losses[0]))} and {figure(number(losses[1]))}."
    if not own["difference"]:
        return scores
    if not own["interval"]:
        return f"{scores} These rows can't tell whether that is more than noise."
    change = f"The difference is {figure(own['difference'])} (95% interval {span(own['interval'])})"
    if own["better"] is None:
        return f"{scores} {change}, which may be noise."
    return f"{scores} {change}, so {names[own['better'] == 'second']} is better by more than noise."


def cheapest_sentence(own: Mapping[str, Any]) -> str:
    """Return which threshold costs least, given the `cheapest_threshold` of an output's statistics."""
    costs = own["costs"]
    return (
        f"If a false positive costs {costs['false_positive']:g} and a false negative "
        f"{costs['false_negative']:g}, the cheapest threshold is {own['threshold']:g}. It flags "
        f"{own['flagged_share']:.1%} of these rows, at a cost of {own['cost']:,.10g}, against "
        f"{own['cost_as_used']:,.10g} as it is. Use it with --threshold."
    )


def worst_sentence(column: str, segments: Sequence[Mapping[str, Any]]) -> str:
    """Return the segments of a column whose score is worse than the whole table's by more than noise."""
    if len(segments) < 2:
        return f"{quote(column)} has no two segments with enough rows to compare."
    worse = [quote(each["segment"]) for each in segments if each["worse"]]
    if not worse:
        return f"No segment of {quote(column)} is worse than the others by more than noise."
    more = f" and {len(worse) - 5} more" * (len(worse) > 5)
    return f"The model is worst where {quote(column)} is {', '.join(worse[:5])}{more}."


def drift_sentences(found: Mapping[str, Any]) -> list[str]:
    """Return which columns and which predictions have moved, given what `Model.drift` returns."""
    moved, rows = list(map(quote, found["drifted"])), found["rows"]
    compared = f"{rows['now']:,} rows are compared with the {rows['before']:,} that trained."
    more = f" and {len(moved) - 10:,} more" * (len(moved) > 10)
    lines = [
        f"{compared} "
        + (f"These have moved: {', '.join(moved[:10])}{more}." if moved else "No column has moved.")
    ]
    for name, own in found["predictions"].items():
        what = "prediction" if own["label"] is None else f"probability of {quote(own['label'])}"
        lines.append(
            f"The mean {what} for {quote(name)} went from {figure(own['mean_before'])} to "
            f"{figure(own['mean_now'])}, which is "
            f"{'a real change' if own['moved'] else 'small or within noise'}."
        )
    if found["not_compared"]:
        lines.append(f"Not compared: {', '.join(map(quote, found['not_compared']))}.")
    return lines


def member_rows(
    figures: Mapping[str, Any], weights: Mapping[str, float]
) -> tuple[list[str], list[list[Any]]]:
    """Return the header and the rows of a table of each member's error and weight, and the blend's error."""
    members = figures["overall_stats"]["by_member"]
    rows = [[name, number(own), f"{weights.get(name, 0):.0%}"] for name, own in members.items()]
    return ["member", "mase", "weight"], [
        *rows,
        ["the blend, weighed as it went", number(figures["mase"]), ""],
    ]


def backtest_sentence(figures: Mapping[str, Any]) -> str:
    """Return how good a forecaster's backtests were, beside repeating the last season."""
    stats, (own, plain) = (
        figures["overall_stats"],
        (number(figures[key]) for key in ("mase", "last_season_mase")),
    )
    made = f"In {stats['forecasts']:,} backtests on {stats['series']:,} series"
    if not plain > 0:
        return f"{made}, the mean error was {figure(number(figures['mean_absolute_error']))}."
    side = "below" if own <= plain else "above"
    return f"{made}, the error was {abs(1 - own / plain):.0%} {side} that of repeating the last season."
