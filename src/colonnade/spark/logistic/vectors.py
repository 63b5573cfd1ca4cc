"""A batch of feature vectors, checked.

They travel as three Arrow columns: `values`, `indices`, and `size`, which is DENSE for a row without indices.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.errors import DataError, quote
from colonnade.tables.parse.arrays import floats, present, slots

DENSE = -1
Numbers = NDArray[np.float64]
Positions = NDArray[np.int64]


@dataclass
class Vectors:
    """Rows of `width` features, dense or sparse, with all their values in one flat array."""

    width: int
    lengths: Positions  # The number of values that each row holds.
    values: Numbers
    columns: Positions | None  # The column of each value, or None if every row is dense.

    def __len__(self) -> int:
        return len(self.lengths)

    def rows(self) -> Positions:
        """Return the row of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def all_columns(self) -> Positions:
        """Return the column of each value, even where the rows are dense."""
        return np.tile(np.arange(self.width), len(self)) if self.columns is None else self.columns

    def dense(self) -> Numbers:
        """Return the rows as a matrix of [rows, width]."""
        if self.columns is None:
            return self.values.reshape(len(self), self.width)
        matrix = np.zeros((len(self), self.width))
        matrix[self.rows(), self.columns] = self.values
        return matrix

    def where(self, kept: NDArray[np.bool_]) -> "Vectors":
        """Return the rows for which `kept` is true."""
        own = np.repeat(kept, self.lengths)
        columns = None if self.columns is None else self.columns[own]
        return Vectors(self.width, self.lengths[kept], self.values[own], columns)


def first(flags: NDArray[np.bool_]) -> int | None:
    """Return the position of the first true flag, or None if there is none."""
    return int(flags.argmax()) if flags.any() else None


def unequal(name: str, found: int, row: str, width: int, origin: str) -> DataError:
    """Return the error for a vector of the length `found` in `row`, where `origin` has `width` features."""
    return DataError(
        f"The column {quote(name)} has a vector of length {found:,} in {row}, but {origin} has {width:,} "
        "features. Give every row the same features."
    )


def _lengths(lists: pa.Array) -> Positions:
    return np.diff(slots(lists.offsets.cast(pa.int64()), np.int64))


def read_vectors(
    arrays: list[pa.Array], name: str, row: Callable[[int], str], expected: tuple[int, str] | None
) -> Vectors:
    """Read a batch's vectors, and refuse any that is null, malformed, not finite or of another length.

    Args:
        arrays: The values, the indices and the sizes.
        name: The user's name for the column, for messages.
        row: Describes the row at a position in the batch, for messages.
        expected: The width, and a description of what has that width. By default, the first row sets it.
    """
    lists, indices, sizes = arrays

    def refuse(at: Any, what: str, fix: str) -> DataError:
        return DataError(f"The column {quote(name)} {what} in {row(int(at))}. {fix}")

    if lists.null_count:
        raise refuse(first(~present(lists)), "is null", "Drop such rows, or fill them in.")
    lengths, size = _lengths(lists), slots(sizes, np.int32)
    sparse = size != DENSE
    widths = np.where(sparse, size, lengths)
    width, origin = expected or (int(widths[0]), row(0))
    if (at := first(widths != width)) is not None:
        raise unequal(name, widths[at], row(at), width, origin)
    if not width:
        raise refuse(0, "has an empty vector", "Give at least one feature.")
    cells, ends = lists.flatten(), lengths.cumsum()
    values = floats(cells) if cells.null_count else slots(cells, np.float64)
    if (at := first(~np.isfinite(values))) is not None:
        fix = "Drop such rows, or impute the values."
        raise refuse(ends.searchsorted(at, "right"), "holds a null, NaN or infinity", fix)
    if not sparse.any():
        return Vectors(width, lengths, values, None)
    fix = "Give each value one index, rising from 0 to below the vector's size."
    if (at := first(_lengths(indices) != lengths * sparse)) is not None:
        raise refuse(at, "has a malformed sparse vector", fix)
    within = np.arange(len(values)) - np.repeat(ends - lengths, lengths)
    columns = within.copy()
    columns[np.repeat(sparse, lengths)] = slots(indices.flatten(), np.int32)
    wrong = (columns < 0) | (columns >= width) | ((np.diff(columns, prepend=0) <= 0) & (within > 0))
    if (at := first(wrong)) is not None:
        raise refuse(ends.searchsorted(at, "right"), "has a malformed sparse vector", fix)
    return Vectors(width, lengths, values, columns)
