"""Permutation importance: how much worse a metric gets when one column is shuffled."""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.errors import ConfigError, DataError, quote, suggest
from colonnade.explain.dependence import dependence
from colonnade.explain.mixing import InputColumns
from colonnade.metrics.figures import headline, metrics
from colonnade.predict.batch_sizes import read_rows
from colonnade.predict.pipeline import EncodedRows, Pipeline
from colonnade.predict.scores import Scores
from colonnade.system.progress import Progress
from colonnade.tables.batches import sample
from colonnade.tables.ragged import Ragged
from colonnade.tables.source import Batch

logger = logging.getLogger("colonnade")

REPEATS = 5
# By default, a wide table has a smaller sample, so that about so many rows pass through the network.
# An LLM has the smallest.
MOST_ROWS, FEWEST_ROWS, NETWORK_ROWS, SAMPLE_BYTES = 2_000, 100, 500_000, 2**28


def importance(
    pipeline: Pipeline, seed: int, rows: int | None = None, metric: str | None = None
) -> dict[str, Any]:
    """Measure how much each output's metric worsens when each input column is shuffled.

    Args:
        pipeline: A pipeline over a table, which reads the true answers too.
        seed: Decides the sample and the shuffles.
        rows: The size of the sample. By default it depends on the table's width.
        metric: The metric to measure, for the outputs that have it. The others use their main one.

    Returns:
        For each output: its metric and value, each column's mean and spread, most important first, and
        the partial dependence on the first few.
    """
    columns = InputColumns(pipeline.layout)
    known = ["loss", *(name for each in pipeline.predictor.scores() for name in each.metrics)]
    if metric is not None and metric not in known:
        raise ConfigError(
            f"No output has the metric {quote(metric)}. {suggest(metric, dict.fromkeys(known))}"
        )
    usual = min(
        MOST_ROWS, NETWORK_ROWS // (REPEATS * len(columns.names)), pipeline.layout.rows_within(SAMPLE_BYTES)
    )
    whole = pipeline.encode(
        sample_of(pipeline, rows or (FEWEST_ROWS if pipeline.layout.joint else max(usual, FEWEST_ROWS)), seed)
    )
    for notice in pipeline.reader.notices():
        logger.warning(notice)
    size, pool, found = len(whole.batch), columns.pool(pipeline, whole), []
    # One set of orders serves every column, so that luck doesn't set two columns apart.
    draws = np.random.default_rng(seed).random((REPEATS, size))
    donors = np.repeat(np.arange(size)[:, None], len(columns.names), axis=1)
    with (
        pipeline.predictor.session(),
        Progress("Shuffling", size * REPEATS * len(columns.names), pipeline.compute.progress) as bar,
    ):
        before = _scores(pipeline, whole, whole.inputs)
        for place, name in enumerate(columns.names):
            kinds = _kinds(pipeline, whole, [feature.name for feature in columns.features[name]])
            for draw in draws:
                donors[np.argsort(kinds, kind="stable"), place] = np.lexsort((draw, kinds))
                found.append(
                    [metrics(each.result()) for each in _scores(pipeline, whole, columns.mix(pool, donors))]
                )
                bar.advance(size)
            donors[:, place] = np.arange(size)
        results = {}
        for at, own in enumerate(before):
            summary = _summary(own, [each[at] for each in found], columns.names, metric, size)
            curves = dependence(pipeline, whole, own.feature, list(summary["columns"]))
            results[own.feature.name] = summary | {"partial_dependence": curves}
    return results


def sample_of(pipeline: Pipeline, size: int, seed: int, fewest: int = 2) -> Batch:
    """Return the rows whose numbers have the lowest hashes, in the table's order."""
    assert pipeline.source is not None
    batches = pipeline.source.batches(pipeline.reader.names, rows=read_rows(pipeline.layout))
    held = sample(batches, size, seed, "importance")
    if held is None or len(held) < fewest:
        raise DataError(
            f"Importance shuffles cells between rows of {pipeline.source.name}, so it needs two rows or more."
        )
    return held


def _kinds(pipeline: Pipeline, rows: EncodedRows, features: list[str]) -> NDArray[np.int64]:
    """Number the groups of rows within which cells may move. A tagger's source must keep its length."""
    for output in pipeline.layout.outputs:
        if output.output.source in features:
            tokens = rows.inputs[pipeline.layout.places[output.output.source][0]]
            assert isinstance(tokens, Ragged)
            return tokens.lengths
    return np.zeros(len(rows.batch), np.int64)


def _scores(pipeline: Pipeline, rows: EncodedRows, inputs: dict[str, Any]) -> list[Scores]:
    answered, scores = pipeline.run(replace(rows, inputs=inputs, answers={})), pipeline.predictor.scores()
    answered.score(scores)
    return scores


def _summary(
    scores: Scores, shuffled: list[dict[str, float]], names: list[str], metric: str | None, rows: int
) -> dict[str, Any]:
    figures = scores.result()
    chosen = metric if metric is not None and metric in figures else headline(figures)
    sign = -1 if scores.is_higher_better(chosen) else 1
    with np.errstate(invalid="ignore", over="ignore"):
        costs = (
            sign * (np.reshape([each[chosen] for each in shuffled], (-1, REPEATS)) - figures[chosen]) + 0.0
        )
        means, spreads = costs.mean(axis=1), costs.std(axis=1, ddof=1)
    if math.isnan(figures[chosen]):
        logger.warning(
            f"The {chosen} of {quote(scores.feature.name)} is undefined on these rows, and so is importance."
        )
    ranked = {
        names[at]: {"mean": float(means[at]), "std": float(spreads[at])}
        for at in np.argsort(-means, kind="stable")
    }
    about = {"metric": chosen, "value": figures[chosen], "rows": rows, "repeats": REPEATS}
    feature: Any = scores.feature
    positive = {"positive_class": feature.classes[1]} if feature.type == "binary" else {}
    return about | positive | {"columns": ranked}
