"""Rows of features as tensors, dense or sparse, behind the same few operations."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from colonnade.spark.logistic.vectors import Vectors

DENSE_SHARE = 0.25  # With more of its cells filled, a matrix is smaller and faster whole.


@dataclass
class DenseRows:
    """A matrix of features that stores every cell."""

    values: Tensor  # [rows, width]

    def take(self, rows: slice | Tensor) -> "DenseRows":
        """Return the rows that a slice or a tensor of row numbers picks."""
        return DenseRows(self.values[rows])

    def dense(self) -> Tensor:
        """Return the matrix as a tensor of [rows, width]."""
        return self.values

    def times(self, weight: Tensor) -> Tensor:
        """Multiply coefficients of [outputs, width] with each row, which gives [outputs, rows]."""
        return torch.mv(self.values, weight[0])[None] if len(weight) == 1 else weight @ self.values.T

    def add_rows(self, factors: Tensor, into: Tensor) -> None:
        """Add `factors @ matrix` to `into`. They are [outputs, rows] and [outputs, width]."""
        if len(factors) == 1:
            into[0].addmv_(self.values.T, factors[0])
        else:
            into.addmm_(factors, self.values)


@dataclass
class SparseRows:
    """A matrix of features that stores only its filled cells, row by row. It has `DenseRows`' methods."""

    width: int
    starts: Tensor  # [rows + 1]
    rows: Tensor  # These three have an entry for each value.
    columns: Tensor
    values: Tensor

    @classmethod
    def of(cls, width: int, lengths: Tensor, columns: Tensor, values: Tensor) -> "SparseRows":
        """Build the matrix from the number of values in each row, and each value's column."""
        starts = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        return cls(width, starts, torch.repeat_interleave(lengths), columns, values)

    def take(self, rows: slice | Tensor) -> "SparseRows":
        starts, lengths = self.starts[:-1][rows], self.starts[1:][rows] - self.starts[:-1][rows]
        own: slice | Tensor
        if isinstance(rows, slice):
            own = slice(int(starts[0]), int(starts[-1] + lengths[-1]))
        else:
            own = torch.repeat_interleave(starts - lengths.cumsum(0) + lengths, lengths)
            own += torch.arange(len(own), device=own.device)
        return SparseRows.of(self.width, lengths, self.columns[own], self.values[own])

    def dense(self) -> Tensor:
        empty = self.values.new_zeros(len(self.starts) - 1, self.width)
        return empty.index_put_((self.rows, self.columns), self.values)

    def times(self, weight: Tensor) -> Tensor:
        empty = self.values.new_zeros(len(self.starts) - 1)
        products = (each.index_select(0, self.columns) * self.values for each in weight)
        return torch.stack([empty.index_add(0, self.rows, each) for each in products])

    def add_rows(self, factors: Tensor, into: Tensor) -> None:
        for own, total in zip(factors, into, strict=True):
            total.index_add_(0, self.columns, own.index_select(0, self.rows) * self.values)


Matrix = DenseRows | SparseRows


def matrix_of(parts: list[Vectors], width: int, device: torch.device) -> Matrix:
    """Join batches of vectors into one matrix, dense or sparse as suits them.

    This empties the list as it goes, so that the rows are not held twice.
    """
    rows, cells = sum(map(len, parts)), sum(len(each.values) for each in parts)
    whole = cells >= DENSE_SHARE * rows * width
    lengths = np.concatenate([np.empty(0, np.int64), *(each.lengths for each in parts)])
    values, columns = np.empty(rows * width if whole else cells), np.empty(0 if whole else cells, np.int64)
    end = len(values)
    while parts:
        part = parts.pop()
        own = part.dense().ravel() if whole else part.values
        values[end - len(own) : end] = own
        if not whole:
            columns[end - len(own) : end] = part.all_columns()
        end -= len(own)
    if whole:
        return DenseRows(torch.from_numpy(values).view(rows, width).to(device))
    return SparseRows.of(width, *(torch.from_numpy(each).to(device) for each in (lengths, columns, values)))
