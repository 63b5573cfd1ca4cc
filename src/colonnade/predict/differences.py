"""Whether two models' scores on the same rows differ by more than noise."""

import math
from typing import Any

import numpy as np

from colonnade.errors import ConfigError, quote
from colonnade.metrics.confidence import Spread
from colonnade.metrics.figures import headline, interval, metrics
from colonnade.predict.fitted import FittedModel, PredictOptions
from colonnade.predict.predictor import Compute
from colonnade.predict.results import run_table
from colonnade.predict.scores import Scores
from colonnade.tables.source import Source


def compare(
    first: FittedModel, second: FittedModel, compute: Compute, source: Source, group: str | None = None
) -> tuple[dict[str, Any], list[Any]]:
    """Score two models on a table, and return each shared output's `difference` and their statistics."""
    names = [{each.name: each.table_column for each in model.layout.outputs} for model in (first, second)]
    shared = [name for name, column in names[0].items() if names[1].get(name) == column]
    if not shared:
        raise ConfigError(
            f"One model predicts {quote(min(names[0]))} and the other {quote(min(names[1]))}. To be "
            "compared, they need an output with the same name and column."
        )
    trained = (model.config.preprocessing.group for model in (first, second))
    group = group or next((name for name in trained if name and source.find(name)), None)
    scores, statistics = list[dict[str, Scores]](), []
    for model in (first, second):
        pipeline, own = (
            model.pipeline(compute, source, PredictOptions(truths=True, group=group)),
            list[Scores](),
        )
        pipeline.pairs_rows = True
        statistics.append(run_table(pipeline, keep_scores=own.extend).statistics)
        scores.append({each.feature.name: each for each in own})
    for figures in (own for each in statistics for own in (each or {}).values() if "overall_stats" in own):
        figures["overall_stats"]["intervals_resample"] = "groups" if group else "rows"
    return {name: difference(scores[0][name], scores[1][name]) for name in shared}, statistics


def difference(first: Scores, second: Scores) -> dict[str, Any]:
    """Return both values of the main metric, and the interval of the second less the first.

    Both have scored the same rows with the same `groups`, which may be the rows' numbers. So what is hard
    for both models cancels out, and a smaller difference shows than their own intervals would.
    """
    figures = first.result(), second.result()
    shared = [
        name
        for name in (headline(figures[0]), headline(figures[1]), *first.metrics)
        if all(name in metrics(each) for each in figures)
    ]
    if not shared:
        raise ConfigError(
            f"The two models share no metric of {quote(first.feature.name)}. Give it one type in both."
        )
    metric, ends = shared[0], None
    for name in shared:
        one, other = first.spread(name), second.spread(name)
        if one and other and one.influences is not None and other.influences is not None:
            paired = Spread.of_buckets(
                np.subtract(other.influences, one.influences), min(one.units, other.units)
            )
            if ends := paired.interval(figures[1][name] - figures[0][name]):
                metric = name
                break
    if ends and first.metrics[metric]._range == "share":
        ends = [max(ends[0], -1.0), min(ends[1], 1.0)]
    values = [each[metric] for each in figures]
    # Two ways to compute one model's answers differ in their last digits.
    differs = ends and ends[0] * ends[1] > 0 and not math.isclose(*values, rel_tol=1e-6)
    second_leads = (values[1] > values[0]) == first.is_higher_better(metric)
    return {
        "metric": metric,
        "values": values,
        "intervals": [interval(each, metric) for each in figures],
        "difference": values[1] - values[0],
        "interval": ends,
        "better": ("second" if second_leads else "first") if differs else None,
        "losses": [each["loss"] for each in figures]
        if first.feature.type == second.feature.type == "binary"
        else None,
        "rows": first.rows,
    }
