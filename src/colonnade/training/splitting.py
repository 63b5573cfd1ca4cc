"""The tables that a run trains, validates and tests on."""

import logging
from dataclasses import dataclass

import numpy as np

from colonnade.config.config import Config
from colonnade.config.preprocessing import Split
from colonnade.errors import ConfigError, DataError, quote
from colonnade.features.windows import Windows
from colonnade.tables.hashing import lowest_rows
from colonnade.tables.source import Source
from colonnade.tables.splits import (
    TEST,
    TRAINING,
    VALIDATION,
    Parts,
    Subset,
    assign,
    divide,
    in_order,
    sample,
    series_of,
)

logger = logging.getLogger("colonnade")

VALIDATION_SHARE, TEST_SHARE = 0.1, 0.2
SEARCH_SHARE = 0.2  # Telling trials apart takes more rows than picking an epoch does.
MAX_STRATIFIED_ROWS = 1_000_000  # Beyond this, chance balances the classes, in less memory.


@dataclass
class Tables:
    """The rows that a run trains on, and those that it validates and tests on, if it has any."""

    training: Source
    validation: Source | None = None
    test: Source | None = None


def split_tables(
    given: Tables,
    config: Config,
    seed: int,
    own_folds: bool,
    needs_test: bool,
    validation_share: float = VALIDATION_SHARE,
) -> Tables:
    """Apply the config's split. With none, set aside only what the run needs and wasn't given."""
    source, preprocessing = given.training, config.preprocessing
    if isinstance(source, Windows) and source.slides:
        parts = _along_time(given, source, seed, own_folds, needs_test)
        bounded = Windows(source.source, config, parts)
        tables = _subsets(given, bounded, sample(parts, preprocessing, seed), needs_test)
        _check_horizons(tables, source)
        return tables
    if preprocessing.split is None:
        validation = validation_share if given.validation is None and not own_folds else 0.0
        test = TEST_SHARE if needs_test and given.test is None else 0.0
        if validation or test:
            split = _automatic(source, config, [1 - validation - test, validation, test])
            preprocessing = preprocessing.model_copy(update={"split": split})
        elif preprocessing.sample_ratio == 1 and preprocessing.sample_size is None:
            return given
    return _subsets(given, source, assign(source, preprocessing, seed, _date_format(config)), needs_test)


def search_tables(given: Tables, config: Config, seed: int) -> Tables:
    """Return the rows that a search trains on and compares on, which are the same for every trial."""
    in_time = isinstance(given.training, Windows) and given.training.slides
    tables = split_tables(given, config, seed, in_time, False, SEARCH_SHARE)
    if tables.validation is not None or not isinstance(training := tables.training, Subset):
        return Tables(tables.training, tables.validation)
    parts = training.parts.copy()  # The config's split has no validation rows.
    rows = np.flatnonzero(parts == TRAINING)
    parts[rows[lowest_rows(int(len(rows) * SEARCH_SHARE), len(rows), seed, "search")]] = VALIDATION
    return Tables(*(Subset(training.source, parts, part) for part in (TRAINING, VALIDATION)))


def _date_format(config: Config) -> str | None:
    dates = {each.column: each.preprocessing.get("datetime_format") for each in config.input_features}
    return dates.get((config.preprocessing.split and config.preprocessing.split.column) or "")


def _subsets(given: Tables, source: Source, parts: Parts, needs_test: bool) -> Tables:
    training, *held_out = (Subset(source, parts, part) for part in (TRAINING, VALIDATION, TEST))
    if len(parts) and not training.estimated_rows:
        raise DataError(
            f"The split leaves none of the {len(parts):,} rows of {source.name} for training. "
            "There are too few rows, or preprocessing.split gives them all to validation and test."
        )
    chosen: list[Source | None] = []
    for name, own, subset in zip(
        ("validation", "test"), (given.validation, given.test), held_out, strict=True
    ):
        if own is not None and subset.estimated_rows:
            logger.warning(
                f"{own.name} is the {name} set, so the split's {subset.estimated_rows:,} {name} rows go "
                "unused."
            )
        chosen.append(own or (subset if subset.estimated_rows else None))
    if needs_test and chosen[1] is None and len(parts):
        raise DataError(
            f"An experiment needs test rows, and the split of the {len(parts):,} rows of {source.name} gives "
            "none. There are too few rows, or preprocessing.split has no test share. Or give a test set."
        )
    return Tables(training, *chosen)


def _automatic(source: Source, config: Config, shares: list[float]) -> Split:
    labelled = [each.column for each in config.output_features if each.type in ("binary", "category")]
    if labelled and (source.estimated_rows or 0) <= MAX_STRATIFIED_ROWS:
        return Split(type="stratify", column=labelled[0], probabilities=shares)
    return Split(probabilities=shares)


def _along_time(given: Tables, windows: Windows, seed: int, own_folds: bool, needs_test: bool) -> Parts:
    """Neighbouring rows share most of their values, so rows are held out in whole stretches."""
    source, config = windows.source, windows.config
    split, column = config.preprocessing.split, config.preprocessing.series_column
    series, horizon = series_of(source, column), max(view.ahead for view in windows.views.values())
    validation = VALIDATION_SHARE if given.validation is None else 0.0
    if split is None:
        test = TEST_SHARE if needs_test and given.test is None else 0.0
        return in_order(series, [1 - validation - test, validation, test], horizon)
    if split.type in ("random", "stratify") or (split.type == "hash" and split.column != column):
        raise ConfigError(
            f"preprocessing.split: a {split.type} split would put a held-out row's values in the windows and "
            "horizons of the training rows around it. Remove it to hold out the last rows, or set its type "
            "to ordered, datetime or fixed, or to hash on the series_column."
        )
    parts = divide(source, config.preprocessing, seed, _date_format(config))
    if split.type == "datetime" and (back := (parts[1:] < parts[:-1]) & (series[1:] == series[:-1])).any():
        raise DataError(
            f"{source.name}, row {back.argmax() + 2}, column {quote(split.column)}: time goes back here. "
            "Sort the rows by time, oldest first. If there are several series, set "
            "preprocessing.series_column."
        )
    if validation and own_folds and not (parts == VALIDATION).any():  # The members' folds are random rows.
        training = parts == TRAINING
        parts[training] = in_order(series[training], [1 - validation, validation, 0], horizon)
    return parts


def _check_horizons(tables: Tables, windows: Windows) -> None:
    """With no row to validate on, an ensemble would hold out random rows instead."""
    ahead = [name for name, view in windows.views.items() if view.ahead and windows.parser(name)]
    name = min(ahead, key=lambda name: windows.views[name].ahead, default=None)
    for role, table in (("training", tables.training), ("validation", tables.validation)):
        if name is None or table is None or any(len(b.data[0].flatten()) for b in table.batches([name])):
            continue
        raise DataError(
            f"No {role} row of {table.name} has the {windows.views[name].ahead:,} {role} rows after it that "
            f"the horizon needs, so there are too few rows. Add rows, shorten the horizon, or give {role} a "
            "longer unbroken stretch of each series. A hash split on the series_column keeps each whole."
        )
