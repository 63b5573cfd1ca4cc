"""Checks that a metric, or a feature type's statistics, don't depend on how the rows are divided."""

import json
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from colonnade.features.base import FeatureType
from colonnade.features.layout import build_feature
from colonnade.features.notes import Notes
from colonnade.features.reader import Reader
from colonnade.features.token_codes import RESERVED
from colonnade.features.written import Written
from colonnade.metrics.accumulator import Accumulator
from colonnade.tables.open import open_source
from colonnade.tables.options import ReadOptions
from colonnade.tables.ragged import Ragged
from colonnade.testing.trial import INPUT, OUTPUT, ROWS, Trial

A = TypeVar("A", bound=Accumulator)

PIECES = [slice(*ends) for ends in pairwise((0, 1, 8, 31, ROWS))]


def _cells(trial: Trial, name: str) -> tuple[FeatureType, Any]:
    [feature] = [each for each in trial.model.fitted.layout.features if each.name == name]
    source = open_source(trial.table, ReadOptions(), [name])
    reader = Reader([feature], source)
    [batch] = source.batches(reader.names)
    return feature, reader.columns[name].cells(batch)


def _ways(trial: Trial, make: Callable[[], A], update: Callable[[A, slice], None]) -> Iterator[tuple[A, str]]:
    """Yield an accumulator that saw all rows at once, and then one for each other way to see them.

    Each comes with the problem to report if its result differs.
    """

    def fed(*pieces: slice) -> A:
        accumulator = make()
        for rows in pieces:
            update(accumulator, rows)
        return accumulator

    yield fed(slice(None)), ""
    yield fed(*PIECES), "depends on the batch size. Keep sums and counts in update, and divide in result."
    with trial.doing("merge"):
        merged = make()
        for part in (*map(fed, PIECES), make()):  # A worker may have no rows.
            merged.merge(part)
    yield merged, "differs when it is merged from parts. merge must take in all that the other has seen."
    with trial.doing("state and load_state"):
        restored = make()
        restored.load_state(json.loads(json.dumps(fed(*PIECES[:2]).state(), allow_nan=False)))
        for rows in PIECES[2:]:
            update(restored, rows)
    yield restored, "loses data between state and load_state. Hold it as numbers, arrays, lists and dicts."


def _written(truth: Ragged, random: np.random.Generator) -> Any:
    """Make up generated sequences, in which some of the true tokens are wrong and some left out."""
    chances = random.random(len(truth.values), np.float32)
    logs, kept = truth.with_values(np.log1p(-chances)), chances < 0.9
    codes = truth.with_values(np.where(chances < 0.7, truth.values, RESERVED))
    rows = random.random(len(truth), np.float32)
    return Written(codes.where(kept), logs.where(kept), -rows, logs, rows)


def check_metric(trial: Trial) -> None:
    """Check that a metric has one result whether its rows are batched, merged, or saved and restored."""
    feature, cells = _cells(trial, OUTPUT)
    truth = feature.truth(cells, Notes(), training=False)
    random = np.random.default_rng(0)
    logits = (
        _written(truth, random)
        if feature.stepwise
        else random.normal(size=(ROWS, feature.output_size)).astype(np.float32)
    )

    def make() -> Any:
        return trial.model.fitted.learned.module.scores()[0].metrics[trial.component.name]

    def update(metric: Any, rows: slice) -> None:
        scores = trial.model.fitted.learned.module.scores()[0]
        scores.metrics = {trial.component.name: metric}
        scores.update(feature.answer(logits[rows]), truth[rows])

    with trial.doing("result with no rows, where it should give NaN"):
        float(make().result())
    with trial.doing("evaluation"):
        ways = _ways(trial, make, update)
        whole, _ = next(ways)
        expected = float(whole.result())
        trial.expect_same(expected, whole.result(), "changes each time that its result is asked for.")
        for metric, problem in ways:
            trial.expect_same(expected, metric.result(), problem, within=1e-6)


def check_statistics(trial: Trial) -> None:
    """Check that a feature type fits alike whether its rows are batched, merged, or saved and restored."""
    feature, cells = _cells(trial, INPUT)
    if feature.statistics() is None:
        return

    def make() -> Any:
        return feature.statistics()

    def encoded(statistics: Accumulator) -> Any:
        fitted = build_feature(feature.spec)
        fitted.fit(statistics, from_text=False)
        return fitted.encode(cells, Notes())

    with trial.doing("fitting"):
        ways = _ways(trial, make, lambda statistics, rows: statistics.update(cells[rows]))
        expected = encoded(next(ways)[0])
        for statistics, problem in ways:
            trial.expect_same(expected, encoded(statistics), f"has an accumulator that {problem}")
