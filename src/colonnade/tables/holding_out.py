"""Holding out whole groups or the latest rows, so that a score is that of new groups or later days."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.errors import DataError
from colonnade.tables.hashing import hash_rows, hash_texts
from colonnade.tables.parse.arrays import NUMERIC, TEXT, by_distinct, matches, plain
from colonnade.tables.parse.dates import DateParser
from colonnade.tables.parse.labels import label_key
from colonnade.tables.parse.numbers import NumberParser
from colonnade.tables.source import Source
from colonnade.tables.spelling import Evidence, Spelling
from colonnade.tables.splits import whole_table

Mask = NDArray[np.bool_]
Keys = NDArray[np.int64]

# With both groups and times, so many of the later rows are those of held-out groups.
UNSEEN_SHARE = 1 / 3
_DATED = r".*(\d[/:-]\d|\d[- ]\pL{3}.*\d).*"  # A number with a unit could begin like such a date.


def group_keys(cells: pa.Array, rows: NDArray[np.int64]) -> Keys:
    """Return a number from 0 up for each row, which the rows of a group share.

    A row with an empty cell is known to share nothing, and so is a group by itself.
    """

    if pa.types.is_nested(cells.type):
        raise DataError(f"The group column holds {cells.type}, and not labels. Name another column.")

    def keys(values: list[Any]) -> NDArray[np.uint64]:
        labels = [label_key(value) or "" for value in values]
        return np.where(np.array(labels, object) == "", np.uint64(0), hash_texts(labels))

    found = by_distinct(plain(cells), keys, np.uint64)
    return (np.where(found == 0, hash_rows(rows, 0, "no group"), found) >> np.uint64(1)).astype(np.int64)


def read_groups(source: Source, column: str) -> Keys:
    """Return the `group_keys` of all rows."""
    found = (group_keys(batch.data.column(0), batch.rows) for batch in source.batches([column]))
    return np.concatenate([np.zeros(0, np.int64), *found])


def ordered_spelling(
    source: Source, column: str, date_format: str | None = None, trained: dict[str, Any] | None = None
) -> Spelling | None:
    """Return what reads a column as numbers, or else as dates. For a column of anything else, return None."""
    [name] = source.locate([column])
    evidence = Evidence(whole_table(source), [name])
    sample, context = evidence.sample(name), evidence.context(name, trained, training=trained is None)
    if pa.types.is_boolean(sample.type) or pa.types.is_nested(sample.type):
        return None
    is_numbers = sample.type.id in NUMERIC
    if sample.type.id in TEXT and 2 * matches(sample.drop_null(), _DATED).sum() <= len(sample.drop_null()):
        is_numbers = NumberParser.if_numbers(sample, context) is not None
    if is_numbers and not date_format:
        return Spelling.of(evidence, name, NumberParser.detect_in, context)

    def detect(cells: Any, own: Any) -> DateParser:
        return DateParser.detect(cells(), own, date_format)

    values, unreadable = detect(partial(evidence.sample, name), context).parse(sample)
    is_dates = np.isfinite(values).sum() > (0 if unreadable is None else unreadable.sum())
    return Spelling.of(evidence, name, detect, context) if is_dates else None


def holds_numbers(source: Source, column: str) -> bool:
    """Return whether a column's cells read as numbers, and not as dates or labels."""
    spelling = ordered_spelling(source, column)
    return spelling is not None and isinstance(spelling.first, NumberParser)


def whole_groups(groups: Keys, share: float, seed: int, purpose: str) -> Mask:
    """Return the rows of some random groups, which are about that share of all rows.

    Of two groups or more, at least one is taken, and one is left.
    """
    distinct, owners, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(hash_rows(distinct, seed, purpose))
    # A group that would take the share far past its aim comes last.
    order = order[np.argsort(sizes[order] > 2 * share * len(groups), kind="stable")]
    count = int(np.abs(sizes[order].cumsum() - share * len(groups)).argmin()) + 1 if len(order) else 0
    taken = np.zeros(len(distinct), np.bool_)
    taken[order[: min(count, len(distinct) - 1)]] = True
    return taken[owners]


def latest(times: NDArray[np.float64], share: float, counted: Mask) -> Mask:
    """Return the latest rows, which hold about that share of the `counted` ones.

    The rows of one moment stay together.
    """
    moments, sizes = np.unique(times[counted], return_counts=True)
    if len(moments) < 2:
        return np.zeros(len(times), np.bool_)
    later = 1 - sizes.cumsum()[:-1] / sizes.sum()
    return times > moments[np.abs(later - share).argmin()]


def of_unseen_groups(earlier: Mask, later: Mask, groups: Keys | None, seed: int) -> tuple[Mask, Mask]:
    """Return earlier rows to train on and later rows to hold out, so that no group is in both."""
    if groups is None:
        return earlier, later
    held = later & ~np.isin(groups, groups[earlier])
    if held.sum() < UNSEEN_SHARE * later.sum():
        others = later & ~held
        share = (UNSEEN_SHARE * later.sum() - held.sum()) / others.sum()
        held[others] = whole_groups(groups[others], share, seed, "later")
    return earlier & ~np.isin(groups, groups[held]), held
