"""The tables that a run trains, validates and tests on."""

import logging
from dataclasses import dataclass

from colonnade.config.preprocessing import Split
from colonnade.config.resolve import Config
from colonnade.data.source import Source
from colonnade.data.splits import TEST, TRAINING, VALIDATION, Subset, assign
from colonnade.errors import DataError

logger = logging.getLogger("colonnade")

VALIDATION_SHARE, TEST_SHARE = 0.1, 0.2
MAX_STRATIFIED_ROWS = 1_000_000  # Beyond this, chance balances the classes, in less memory.


@dataclass
class Tables:
    training: Source
    validation: Source | None = None
    test: Source | None = None


def split_tables(given: Tables, config: Config, seed: int, own_folds: bool, needs_test: bool) -> Tables:
    """Apply the config's split. With none, set aside only what the run needs and wasn't given."""
    source, preprocessing = given.training, config.preprocessing
    if preprocessing.split is None:
        validation = VALIDATION_SHARE if given.validation is None and not own_folds else 0.0
        test = TEST_SHARE if needs_test and given.test is None else 0.0
        if validation or test:
            split = _automatic(source, config, [1 - validation - test, validation, test])
            preprocessing = preprocessing.model_copy(update={"split": split})
        elif preprocessing.sample_ratio == 1 and preprocessing.sample_size is None:
            return given
    dates = {each.column: each.preprocessing.get("datetime_format") for each in config.input_features}
    parts = assign(
        source, preprocessing, seed, dates.get((preprocessing.split and preprocessing.split.column) or "")
    )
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
