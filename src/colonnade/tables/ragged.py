"""Rows of unequal length, held end to end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

ANY_LENGTH = -1  # Stands in a shape for the dimension that differs from row to row.


def runs(starts: NDArray[Any], lengths: NDArray[Any]) -> NDArray[np.int64]:
    """Return the concatenation of `range(start, start + length)` for each start and length."""
    before = np.cumsum(lengths, dtype=np.int64) - lengths
    return np.repeat(starts - before, lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class Ragged:
    """Rows of unequal length. Row i is `values[offsets[i]:offsets[i + 1]]`.

    Rows are picked as from a numpy array. Before a network, integers are padded with 0 and floats with NaN,
    so neither may occur in `values`.
    """

    values: NDArray[Any]
    offsets: NDArray[np.int64]  # From 0.

    @classmethod
    def of_lengths(cls, values: NDArray[Any], lengths: NDArray[Any] | Sequence[int]) -> Self:
        """Return the values cut into rows of these lengths."""
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return cls(values, offsets)

    @classmethod
    def of_padded(cls, padded: NDArray[Any], mask: NDArray[np.bool_]) -> Self:
        """Return the rows of a padded array, each with only the places that the mask marks."""
        return cls.of_lengths(padded[mask], mask.sum(axis=1))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> NDArray[np.int64]:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows, then ANY_LENGTH, then the shape of one value."""
        return len(self), ANY_LENGTH, *self.values.shape[1:]

    @property
    def owners(self) -> NDArray[np.int64]:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def take(self, rows: NDArray[Any], axis: int = 0) -> Self:
        """Return the rows with these numbers. `axis` is there to match numpy's `take`, and must be 0."""
        starts = self.offsets[rows]
        lengths = self.offsets[1:][rows] - starts
        return self.of_lengths(self.values.take(runs(starts, lengths), axis), lengths)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        return self.take(np.arange(len(self))[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.padded(), dtype)

    def with_values(self, values: NDArray[Any]) -> Self:
        """Return rows of the same lengths that hold other values."""
        return type(self)(values, self.offsets)

    def where(self, keep: NDArray[np.bool_]) -> Self:
        """Return the same rows, with only some of their values."""
        return type(self)(self.values[keep], np.append(0, np.cumsum(keep))[self.offsets])

    def any(self, marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return which rows have a marked value, given a mark for each of `values`."""
        return np.diff(np.append(0, np.cumsum(marked))[self.offsets]) > 0

    def head(self, limit: int) -> Self:
        """Return the first `limit` values of each row."""
        if self.lengths.max(initial=0) <= limit:
            return self
        lengths = np.minimum(self.lengths, limit)
        return self.of_lengths(self.values[runs(self.offsets[:-1], lengths)], lengths)

    def flat_map(self, table: "Ragged") -> Self:
        """Return the rows with each value replaced by all the values of that row of `table`."""
        taken = table.take(self.values)
        return type(self)(taken.values, taken.offsets[self.offsets])

    def distinct(self) -> Self:
        """Return each row's values once each, in rising order. They must be below 2^32."""
        return self.of_pairs(self.owners, self.values, len(self))

    @classmethod
    def of_pairs(cls, owners: NDArray[Any], values: NDArray[Any], rows: int, repeats: bool = False) -> Self:
        """Return `rows` sorted rows, from values below 2^32 and the row number (`owners`) of each.

        The pairs may come in any order. A value that a row has twice is kept once, unless `repeats` is set.
        """
        keys = owners.astype(np.int64) << 32
        keys |= values
        keys.sort()
        if not repeats and len(keys):
            keys = keys[np.append(True, keys[1:] != keys[:-1])]
        return cls(keys.astype(values.dtype), np.searchsorted(keys, np.arange(rows + 1) << 32))

    def padded(self, length: int | None = None) -> NDArray[Any]:
        """Return an array of `[rows, length, ...]`, with each row cut or padded to the length.

        By default that is the longest row's length, and at least 1.
        """
        own = self if length is None else self.head(length)
        lengths = own.lengths
        shape = len(self), length or int(lengths.max(initial=1)), *self.values.shape[1:]
        padded = np.full(shape, np.nan if self.dtype.kind == "f" else 0, self.dtype)
        padded[np.arange(shape[1]) < lengths[:, None]] = own.values
        return padded


Array = NDArray[Any] | Ragged


def concatenate(parts: Sequence[Any]) -> Any:
    """Return the rows of several numpy arrays, or of several ragged ones, one under another."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], Ragged):
        values, lengths = zip(*((part.values, part.lengths) for part in parts), strict=True)
        return Ragged.of_lengths(np.concatenate(values), np.concatenate(lengths))
    return np.concatenate(parts)
