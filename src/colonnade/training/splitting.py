"""The tables that a run trains, validates and tests on."""

import logging
import os
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from colonnade.config.config import Config
from colonnade.config.preprocessing import Preprocessing, Split
from colonnade.errors import ConfigError, DataError, quote
from colonnade.features.windows import Windows
from colonnade.tables.hashing import lowest_rows
from colonnade.tables.holding_out import (
    Keys,
    Mask,
    latest,
    of_unseen_groups,
    read_groups,
    whole_groups,
)
from colonnade.tables.parse.tokens import blank
from colonnade.tables.read.media_folder import MediaFolder
from colonnade.tables.source import Source
from colonnade.tables.splits import (
    TEST,
    TRAINING,
    UNUSED,
    VALIDATION,
    Parts,
    Subset,
    assign,
    divide,
    in_order,
    sample,
    series_of,
)
from colonnade.tables.times import Times

logger = logging.getLogger("colonnade")

VALIDATION_SHARE, TEST_SHARE = 0.1, 0.2
LATER_SHARE = 0.2  # Of the rows, which validate where they are held out by time.
SEARCH_SHARE = 0.2  # Telling trials apart takes more rows than picking an epoch does.
MAX_STRATIFIED_ROWS = 1_000_000  # Beyond this, chance balances the classes, in less memory.


@dataclass
class Tables:
    """The rows that a run trains on, and those that it validates and tests on, if it has any."""

    training: Source
    validation: Source | None = None
    test: Source | None = None
    whole: Source | None = None  # The training and the validation rows, where the model is to learn both.


@dataclass(frozen=True)
class GroupsAndTimes:
    """Each row's group and time, where the config names those columns, and whether it has a target."""

    source: Source
    config: Config
    groups: Keys | None
    times: NDArray[np.float64] | None
    has_target: Mask | None  # The latest rows often have none yet, and could validate nothing.

    @classmethod
    def read(cls, source: Source, config: Config) -> "GroupsAndTimes":
        """Read them from a table, or refuse a column that isn't what the config says."""
        group, time = config.preprocessing.group, config.preprocessing.time
        groups = read_groups(source, group) if group else None
        if not time:
            return cls(source, config, groups, None, None)
        times = Times.read(source, time, date_format=_date_format(config, time)).absolute
        batches = source.batches([each.column for each in config.output_features])
        found = (np.any([~blank(own, False) for own in batch.data.columns], axis=0) for batch in batches)
        return cls(source, config, groups, times, np.concatenate([np.zeros(0, np.bool_), *found]))

    def hold_out(self, parts: Parts, part: int, share: float, seed: int) -> None:
        """Move that share of the training rows to another part, as whole groups or as the latest rows."""
        rows = np.flatnonzero(parts == TRAINING)
        groups = None if self.groups is None else self.groups[rows]
        if self.times is None or self.has_target is None:
            assert groups is not None
            kept = ~(held := whole_groups(groups, share, seed, f"part {part}"))
        else:
            later = latest(self.times[rows], share, self.has_target[rows])
            if len(rows) and not later.any():
                raise self.too_few("time")
            kept, held = of_unseen_groups(~later, later, groups, seed)
        if len(rows) and not (kept.any() and held.any()):
            raise self.too_few("group")
        parts[rows[~kept]] = UNUSED
        parts[rows[held]] = part

    @property
    def has_one_time(self) -> bool:
        """Whether there is a time column, but all rows with a target are of one moment."""
        return self.times is not None and len(np.unique(self.times[self.has_target])) < 2

    def too_few(self, key: str) -> DataError:
        """Return the error for a "group" or a "time" column that can't part the rows."""
        return DataError(
            f"{self.source.name}, column {quote(getattr(self.config.preprocessing, key))}: the rows with a "
            f"target have too few different {key}s to hold some out and train on the others. Name another "
            f"column with --{key}, or leave the flag out."
        )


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
    _check_files_apart(given)
    if isinstance(source, Windows) and source.slides:
        parts = _along_time(given, source, seed, own_folds, needs_test)
        bounded = Windows(source.source, config, parts)
        tables = _subsets(given, bounded, sample(parts, preprocessing, seed), needs_test)
        _check_horizons(tables, source)
        return tables
    if preprocessing.group or preprocessing.time:
        return _by_group_or_time(given, config, seed, 0.0 if own_folds else validation_share, needs_test)
    if preprocessing.split is None:
        validation = validation_share if given.validation is None and not own_folds else 0.0
        test = TEST_SHARE if needs_test and given.test is None else 0.0
        if validation or test:
            split = _automatic(source, config, [1 - validation - test, validation, test])
            preprocessing = preprocessing.model_copy(update={"split": split})
        elif preprocessing.sample_ratio == 1 and preprocessing.sample_size is None:
            return given
    return _subsets(given, source, assign(source, preprocessing, seed, _date_format(config)), needs_test)


def _files(source: Source) -> set[str]:
    return set(map(os.path.realpath, source.media if isinstance(source, MediaFolder) else source.paths))


def _check_files_apart(given: Tables) -> None:
    """Refuse a validation or test file that a folder or a glob has made a part of the training table."""
    training = _files(given.training)
    for role, own in (("validation", given.validation), ("test", given.test)):
        if own is None or isinstance(own, Subset):  # A subset holds only some rows of its files.
            continue
        if training and (files := _files(own)) == training:  # One table that is named twice is no oversight.
            logger.warning(f"The {role} set is the training table, so its scores flatter.")
        elif training and (shared := files & training):
            raise DataError(
                f"{min(shared)} is in the {role} set, and also in the training table {given.training.name}, "
                "so the model would be scored on rows that it has learned. Move the file, or name only the "
                "files that are meant for each."
            )


def _by_group_or_time(
    given: Tables, config: Config, seed: int, validation: float, needs_test: bool
) -> Tables:
    """A split that names its rows is kept. One that would draw them at random only gives the shares."""
    source, preprocessing = given.training, config.preprocessing
    split, known = preprocessing.split, GroupsAndTimes.read(source, config)
    test = TEST_SHARE if needs_test and given.test is None else 0.0
    validation = LATER_SHARE if preprocessing.time else validation
    if split is None or split.type in ("random", "stratify"):
        parts = divide(source, Preprocessing(), seed)
        if split and split.probabilities:
            _, asked, test = split.probabilities
            validation = asked / (1 - test) or validation
    else:
        parts, test = divide(source, preprocessing, seed, _date_format(config)), 0.0
    parts = sample(parts, preprocessing, seed)
    if test:
        known.hold_out(parts, TEST, test, seed)
    whole = None
    if validation and given.validation is None and not (parts == VALIDATION).any():
        whole = Subset(source, parts.copy(), TRAINING) if preprocessing.time else None
        known.hold_out(parts, VALIDATION, validation, seed)
    return replace(_subsets(given, source, parts, needs_test), whole=whole) if parts.any() else given


def with_whole(tables: Tables, given: Tables) -> Tables:
    """Return the tables with `whole` set, if the validation rows were set aside from the training table."""
    training = tables.training
    if tables.whole or given.validation or not isinstance(training, Subset):
        return tables
    parts = np.where(training.parts == VALIDATION, TRAINING, training.parts).astype(np.int8)
    return replace(tables, whole=Subset(training.source, parts, TRAINING))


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


def _date_format(config: Config, column: str | None = None) -> str | None:
    dates = {each.column: each.preprocessing.get("datetime_format") for each in config.input_features}
    return dates.get(column or (config.preprocessing.split and config.preprocessing.split.column) or "")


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
    placed, horizon = windows.placed, max(view.ahead for view in windows.views.values())
    series = placed.series[placed.cells[placed.order]] if placed else series_of(source, column)
    order = placed.order if placed else np.arange(len(series))
    validation = VALIDATION_SHARE if given.validation is None else 0.0
    if split is None:
        test = TEST_SHARE if needs_test and given.test is None else 0.0
        return in_order(series, [1 - validation - test, validation, test], horizon)[np.argsort(order)]
    if split.type in ("random", "stratify") or (split.type == "hash" and split.column != column):
        raise ConfigError(
            f"preprocessing.split: a {split.type} split would put a held-out row's values in the windows and "
            "horizons of the training rows around it. Remove it to hold out the last rows, or set its type "
            "to ordered, datetime or fixed, or to hash on the series_column."
        )
    if split.type == "ordered":
        parts = in_order(series, split.probabilities or ())
    else:
        parts = divide(source, config.preprocessing, seed, _date_format(config))[order]
    if split.type == "datetime" and (back := (parts[1:] < parts[:-1]) & (series[1:] == series[:-1])).any():
        raise DataError(
            f"{source.name}, row {order[back.argmax() + 1] + 1}, column {quote(split.column)}: time goes "
            "back here. Sort the rows by time, oldest first. If there are several series, set "
            "preprocessing.series_column."
        )
    if validation and own_folds and not (parts == VALIDATION).any():  # The members' folds are random rows.
        training = parts == TRAINING
        parts[training] = in_order(series[training], [1 - validation, validation, 0], horizon)
    return parts[np.argsort(order)]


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
