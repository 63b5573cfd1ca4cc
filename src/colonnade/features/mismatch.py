"""Refusing a table that is grossly unlike the one that trained, before any of its rows is answered.

A column is judged by the table's first rows, which is quick. Only one that looks wrong there is read to its
end and judged again, since the first rows of a sorted table are like no others.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.errors import DataError, quote
from colonnade.features.base import FeatureType
from colonnade.features.column import Column
from colonnade.features.notes import Notes
from colonnade.features.types.labelled import Labelled
from colonnade.features.types.number import Number
from colonnade.tables.batches import sample
from colonnade.tables.parse.arrays import plain, select
from colonnade.tables.parse.date_text import read_date
from colonnade.tables.parse.labels import MISSING, UNSEEN, label_key
from colonnade.tables.source import Batch, Source

SAMPLE_ROWS, MEDIA_ROWS = 2_000, 16
FEWEST_CELLS, FEWEST_TO_COMPARE = 5, 20  # For a mismatch that is plain, and for one that rests on shapes.
FEW_LABELS, ROWS_PER_LABEL = 30, 10  # A small set of labels, which is closed since each came up often.
# A column that doubles may have grown. One that does so by just such a factor has changed its unit.
CONVERSIONS = (2.2046, 2.54, 1.609, 1.852, 2.471)
_QUANTILES = (0.25, 0.5, 0.75)
_PERIOD = re.compile(r"(?i).*(?:(?:19|20)\d\d|\b(?:q|h|w|kw|wk|week|fy)[ _-]?\d).*")
_COUNTER = re.compile(r"(?i)day|week|month|quarter|year|period|step|time|epoch|index|^t$")
_MEDIA = ("image", "audio")


def check_fit(source: Source, names: Sequence[str], columns: Sequence[Column]) -> None:
    """Raise a DataError if any of the columns is grossly unlike the one that trained.

    `names` are the table's columns to read. Each column's `position` is a place among them.
    """
    judged = [column for column in columns if _is_judged(column)]
    rows = max(min(SAMPLE_ROWS, 100_000 // max(len(names), 1)), 100)
    head = next(source.batches(names, rows=rows), None) if judged else None
    suspects = [each for each in judged if head and _fault(each, head.data[each.position], head.rows)]
    if not suspects:
        return
    sample = _spread(source, [names[column.position] for column in suspects])
    faults = [
        f"{column.where}, {fault}"
        for column, cells in zip(suspects, sample.data.columns, strict=True)
        if (fault := _fault(column, cells, sample.rows))
    ]
    if faults:
        more = f" So are {len(faults) - 3} more columns." if faults[3:] else ""
        raise DataError(
            f"The table is unlike the one that trained. {' '.join(faults[:3])}{more} Correct it, or pass "
            "--allow_mismatch to go on with it as it is."
        )


def _is_judged(column: Column) -> bool:
    feature = column.feature
    return bool(column.parser) or isinstance(feature, Labelled) or feature.family in (*_MEDIA, "vector")


def _spread(source: Source, names: list[str]) -> Batch:
    """Return a random sample of rows from all over the table, in their order."""
    held = sample(source.batches(names), SAMPLE_ROWS, 0, "mismatch")
    assert held is not None
    return held


def _fault(column: Column, cells: pa.Array, rows: NDArray[np.int64]) -> str | None:
    """What is wrong with these cells of the column, as the end of a sentence."""
    feature, notes = column.feature, Notes()
    if len(rows) < FEWEST_CELLS and feature.family not in _MEDIA:
        return None
    if isinstance(feature, Labelled):
        return _unknown_labels(feature, plain(cells))
    if feature.family in _MEDIA:  # Each one is decoded.
        chosen = np.arange(len(rows)) % -(-len(rows) // MEDIA_ROWS) == 0
        cells, rows = select(cells, chosen), rows[chosen]
    values = column.read(cells, rows, notes)
    if fault := _unreadable(feature, notes, len(rows) - notes.counts.get("missing", 0)):
        return fault
    return _other_unit(feature, feature.without_codes(values)) if isinstance(feature, Number) else None


def _unreadable(feature: FeatureType, notes: Notes, filled: int) -> str | None:
    kinds = [kind for kind in ("unreadable", "not fetched") if kind in notes.counts]
    if not kinds:
        return None
    count, example = sum(notes.counts[kind] for kind in kinds), notes.examples[kinds[0]][1]
    if feature.family in _MEDIA:
        if count < max(filled, 2):
            return None
        return f"had {feature.family} files in training, but none of its own can be read: {example}."
    if filled < FEWEST_CELLS or 2 * count <= filled:
        return None
    known = feature.range if isinstance(feature, Number) else None
    old = f"{feature.family}s" + (f" from {known[0]:.4g} to {known[1]:.4g}" if known else "")
    return f"had {old} in training, but {count / filled:.0%} of its cells can't be read, such as {example}."


def _unknown_labels(feature: Labelled, cells: pa.Array) -> str | None:
    """Describe the fault if most cells have labels that training never saw.

    One new label may be a new shop. About as many new labels as old ones are another spelling of them.
    """
    keys, rows = feature.keys, sum(feature.counts)
    rare = getattr(feature, "reserved_counts", [0])[0]  # Training rows whose labels were not kept.
    if len(keys) > FEW_LABELS or rows < ROWS_PER_LABEL * len(keys) or 20 * rare > rows:
        return None
    codes = feature.lookup(cells)
    unseen, filled = codes == UNSEEN, np.count_nonzero(codes != MISSING)
    if filled < FEWEST_CELLS or 2 * np.count_nonzero(unseen) <= filled:
        return None
    new = [label_key(cell) or "" for cell in select(cells, unseen).unique().to_pylist()]
    if len(new) < max(2, min(len(keys) / 2, filled / 4)) or all(map(_is_period, [*keys, *new])):
        return None
    if all(map(str.isdecimal, [*keys, *new])) and min(map(int, new)) == max(map(int, keys)) + 1:
        return None  # They count on, as the numbers of months do.
    return (
        f"had the labels {_listed(keys)} in training, but {np.count_nonzero(unseen) / filled:.0%} of its "
        f"cells have others: {_listed(new)}."
    )


def _is_period(label: str) -> bool:
    """Whether it names a month, a quarter or a year, of which a later table has new ones."""
    return bool(_PERIOD.fullmatch(label)) or np.isfinite(read_date(f"1 {label} 2000")[0])


def _listed(labels: Sequence[str]) -> str:
    return ", ".join(quote(label, 20) for label in labels[:5]) + (
        f" and {len(labels) - 5} more" * bool(labels[5:])
    )


def _other_unit(feature: Number, values: NDArray[np.float64]) -> str | None:
    new = values[~np.isnan(values)]
    if feature.range is None or len(new) < FEWEST_CELLS or len(old := feature.landmarks) < 3:
        return None
    with np.errstate(all="ignore"):
        if not _is_rescaled(old, new, feature.smallest or 0, bool(_COUNTER.search(feature.spec.column))):
            return None
    return (
        f"went from {old[0]:.4g} to {old[-1]:.4g} in training, but goes from {new.min():.4g} to "
        f"{new.max():.4g} here, as if it had another unit."
    )


def _is_rescaled(old: NDArray[np.float64], new: NDArray[np.float64], smallest: float, counts: bool) -> bool:
    """Whether the values are the old ones in another unit, and neither a part of them nor their sequel.

    `old` are quantiles of the training values, and `smallest` is the size of the one nearest to 0. A column
    that `counts` days or steps is expected to go on where it ended.
    """
    low, high, width = old[0], old[-1], old[-1] - old[0]
    old, real = old[np.abs(old) > 1e-6 * width], new[new != 0]  # No factor moves a zero.
    if len(real) < FEWEST_CELLS:
        return False
    outside = np.mean((real < low - width / 1000) | (real > high + width / 1000) | (np.abs(real) < smallest))
    if outside < 0.2:
        return False
    # A quantity that moves in small steps from row to row has a course, which may have taken it anywhere.
    has_course = np.mean(np.abs(np.diff(new))) < 0.5 * np.mean(np.abs(new - np.median(new)))
    # So do several series side by side, which all rise.
    has_course |= len(new) >= FEWEST_TO_COMPARE and np.corrcoef(np.arange(len(new)), new)[0, 1] > 0.6
    if (counts and 0 < new.min() - high <= width / 4) or (np.diff(new) == 1).all():
        return False
    near_start = (
        min(abs(new[0] - high), abs(new[-1] - high), abs(new[0] - low), abs(new[-1] - low)) < width / 2
    )
    old_sizes, new_sizes = (np.quantile(np.abs(each), _QUANTILES) for each in (old, real))
    ratios = new_sizes / old_sizes
    factor = max(ratios[1], 1 / ratios[1])
    distinct = len(np.unique(real))
    if len(real) >= FEWEST_TO_COMPARE and distinct >= 3:
        if outside >= 0.5 and _is_temperature(old, real, width):
            return True
        if ratios.max() < (1.4 if factor < 8 else 2.5) * ratios.min():  # The same shape, at another scale.
            if factor >= 8:
                return not (has_course and near_start and ratios[1] > 1)
            converted = any(abs(factor / each - 1) < 0.07 for each in CONVERSIONS)
            if outside >= 0.5 and not has_course and (factor >= 3 or converted):
                return True
    beyond = np.maximum(real - high, low - real)
    far = np.quantile(beyond, 0.25) > 5 * width or np.abs(real).max() < smallest
    return bool(far and factor >= 8 and distinct >= 3 and not (has_course and near_start and ratios[1] > 1))


def _is_temperature(old: NDArray[np.float64], new: NDArray[np.float64], width: float) -> bool:
    """Whether the values are the old degrees on another scale, which no factor alone would show."""
    was, now = np.quantile(old, _QUANTILES), np.quantile(new, _QUANTILES)
    if old[0] < -90 or old[-1] > 340:
        return False
    scales = ((now - 32) / 1.8, now * 1.8 + 32, now - 273.15, now + 273.15)
    return any(np.abs(each - was).max() < 0.07 * width for each in scales)
