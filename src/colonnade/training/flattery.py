"""Checking whether a score on random rows flatters, because the rows repeat an entity or follow time.

A column is suspected from the table's first rows. Two quick fits then show whether it matters: one is scored
on random rows, and the other on unseen groups or later rows.
"""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from colonnade.config.config import Config
from colonnade.config.preprocessing import Preprocessing
from colonnade.config.search.variants import silenced
from colonnade.errors import ColonnadeError, quote
from colonnade.features.detect.hints import hint, words_of
from colonnade.metrics.figures import headline, interval
from colonnade.predict.fitted import FittedModel
from colonnade.system.group import SOLO
from colonnade.tables.folds import likeness
from colonnade.tables.hashing import hash_rows
from colonnade.tables.holding_out import group_keys, ordered_spelling
from colonnade.tables.source import Source
from colonnade.tables.splits import TRAINING, UNUSED, VALIDATION, Subset
from colonnade.training.encoding import read_targets
from colonnade.training.fit import TrainingOptions, deadline_of, fit
from colonnade.training.splitting import GroupsAndTimes, Tables

logger = logging.getLogger("colonnade")

FEWEST_ROWS, FOLDED_ROWS, MOST_ROWS = 100, 3_000, 30_000
MOST_COLUMNS = 20
HELD_OUT_SHARE = 0.25
FEWEST_GROUPS, LEAST_CERTAINTY = 10, 4.0  # The latter is in standard errors.
# How much the targets of one entity's rows must go together: in a column that names entities, and in any
# other.
LEAST_LIKENESS, LEAST_OTHER_LIKENESS = 0.03, 0.4
MARGIN = 1.3  # A multiple of the 95% intervals, so that about one table in 200 is warned of for nothing.
LEAST_SECONDS = 10.0
LEAST_CHANGE = 0.05  # Of the error. A smaller change is no matter, however sure it is.
ENTITIES = "customer client user account member patient subject person household device session"
CLOCKS = "year month week day period quarter step date time timestamp"


def flattery(model: FittedModel, source: Source, options: TrainingOptions) -> list[dict[str, Any]]:
    """Return, for each column that a default score ignores to its own advantage, both scores and the flag."""
    config, found = model.config, list[dict[str, Any]]()
    if not model.profile or model.profile["rows"] < FEWEST_ROWS or not _quick_learners(config):
        return found
    quick = TrainingOptions(replace(options.compute.within(SOLO), progress=False), options.seed)
    for key, column in _suspects(model, source):
        if deadline_of(config, options) - time.monotonic() < LEAST_SECONDS:
            break
        rows = f"{'unseen values of' if key == 'group' else 'the latest rows by'} {quote(column)}"
        logger.info(f"Checking whether the score holds on {rows}.")
        try:
            with silenced():
                worse = _both_scores(model, source, key, column, quick)
        except ColonnadeError:  # Such as too few groups, or a date that is missing.
            logger.info(f"That can't be checked here. Training with --{key} says why.")
            continue
        if not worse:
            logger.info("It is not worse there by more than noise.")
        found += worse
    return found


def _quick_learners(config: Config) -> list[dict[str, Any]]:
    return [each for each in config.learners if each["type"] in ("trees", "linear")] if config.blends else []


def _suspects(model: FittedModel, source: Source) -> Iterator[tuple[str, str]]:
    """Yield the likeliest "group" column and the likeliest "time" column, where there is one."""
    types = {source.find(each.spec.column): each for each in model.layout.inputs}
    taken = {
        source.find(name)
        for name in (
            *(each.spec.column for each in model.layout.outputs),
            model.config.trainer.weight_column or "",
        )
    }
    names = source.single_valued([name for name in source.names if name not in taken])
    dates = [name for name in source.names if name in types and types[name].type == "date"]
    clocks = [name for name in names if set(words_of(name)) <= set(CLOCKS.split()) and words_of(name)]
    entities = [
        name
        for name in names
        if name not in dates + clocks
        and (
            _names_entities(name)
            or name not in types
            or len(getattr(types[name], "keys", ())) > FEWEST_GROUPS
        )
    ]
    if entity := _repeated(
        model, source, sorted(entities, key=lambda name: not _names_entities(name))[:MOST_COLUMNS]
    ):
        yield "group", entity
    in_order = [name for name in dict.fromkeys(dates + clocks) if _is_in_order(source, name)]
    for name in (in_order or [each for each in dates if not {"birth", "dob", "born"} & set(words_of(each))])[
        :1
    ]:
        yield "time", name


def _names_entities(name: str) -> bool:
    words = words_of(name)
    return (
        hint(name) == "identifier"
        or bool(words and words[-1] in ENTITIES.split())
        or (
            hint(name) != "quantity"
            and words[-1:] in (["no"], ["number"], ["code"], ["name"])
            and words[0] in ENTITIES.split()
        )
    )


def _is_in_order(source: Source, name: str) -> bool:
    with suppress(ColonnadeError):
        if spelling := ordered_spelling(source, name):
            batch = next(iter(source.batches([name], rows=MOST_ROWS)))
            steps = np.diff(spelling.parse(batch.data.column(0), batch.rows).values)
            return bool(np.count_nonzero(steps) > 2 and ((steps >= 0).all() or (steps <= 0).all()))
    return False


def _repeated(model: FittedModel, source: Source, names: list[str]) -> str | None:
    """Return the column in which rows that share a value have targets most alike, if they plainly do."""
    if not names:
        return None
    [batch] = islice(source.batches(names, rows=MOST_ROWS), 1)
    output = model.layout.outputs[0]
    targets = read_targets(source, output, len(batch))
    known, best = ~np.isnan(targets), {}
    y = targets[known, None]
    y = (y == np.unique(y)[:FEWEST_GROUPS]).astype(np.float64) if output.activation == "softmax" else y
    for name, cells in zip(names, batch.data.columns, strict=True):
        distinct, owners = np.unique(group_keys(cells, batch.rows)[known], return_inverse=True)
        alike, error = likeness(owners, y)
        least = LEAST_LIKENESS if _names_entities(name) else LEAST_OTHER_LIKENESS
        if len(distinct) >= FEWEST_GROUPS and alike > max(LEAST_CERTAINTY * error, least):
            best[name] = _names_entities(name), alike
    return max(best, key=best.__getitem__, default=None)


def _both_scores(
    model: FittedModel, source: Source, key: str, column: str, options: TrainingOptions
) -> list[dict[str, Any]]:
    config = replace(
        model.config,
        learners=_quick_learners(model.config),
        preset="fast",
        preprocessing=Preprocessing.model_validate({key: column}),
    )
    usual, honest = (_score(*each, options) for each in _two_ways(config, source, options.seed))
    found = []
    for scores in model.predictor(options.compute).scores():
        name = scores.feature.name
        metric = headline(honest[name])
        values, ends = (
            [each[name][metric] for each in (usual, honest)],
            [interval(each[name], metric) for each in (usual, honest)],
        )
        if ends[0] and ends[1]:
            higher = scores.is_higher_better(metric)
            errors = [1 - each for each in values] if higher else values
            # Few groups make an interval lopsided, so only the halves that face each other count.
            noise = MARGIN * math.hypot(ends[0][not higher] - values[0], ends[1][higher] - values[1])
            if errors[1] - errors[0] > max(noise, LEAST_CHANGE * abs(errors[0])):
                about = {"output": name, "key": key, "column": column, "metric": metric}
                found.append(
                    about | {"on_random_rows": values[0], "held_apart": values[1], "intervals": ends}
                )
    return found


def _two_ways(config: Config, source: Source, seed: int) -> list[tuple[Config, Tables]]:
    """Return how to score on random rows, and how on unseen groups or later rows."""
    known = GroupsAndTimes.read(source, config)
    rows = len(known.times if known.groups is None else known.groups)  # type: ignore[arg-type]
    in_folds = replace(config, preprocessing=Preprocessing()), Tables(source)
    if known.groups is not None and rows <= FOLDED_ROWS:  # A quarter of a few rows would show too little.
        return [in_folds, (config, Tables(source))]
    # A sample of single rows would hardly repeat an entity, so whole groups are drawn.
    draws = hash_rows(np.arange(rows) if known.groups is None else known.groups, seed, "flattery")
    apart = np.where(draws / 2.0**64 < MOST_ROWS / rows, TRAINING, UNUSED).astype(np.int8)
    is_held = hash_rows(np.arange(rows), seed, "random rows") / 2.0**64 < HELD_OUT_SHARE
    at_random = np.where((apart == TRAINING) & is_held, VALIDATION, apart).astype(np.int8)
    known.hold_out(apart, VALIDATION, HELD_OUT_SHARE, seed)
    usual, honest = (
        (config, Tables(Subset(source, each, TRAINING), Subset(source, each, VALIDATION)))
        for each in (at_random, apart)
    )
    return [in_folds if rows <= FOLDED_ROWS else usual, honest]


def _score(config: Config, tables: Tables, options: TrainingOptions) -> dict[str, Any]:
    statistics = fit(config, tables, options).statistics
    assert statistics is not None
    return statistics["final_validation"]
