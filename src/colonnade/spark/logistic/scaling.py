"""The solvers work on standardized features, whatever the penalty is measured on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from colonnade.errors import DataError, quote
from colonnade.spark.logistic.examples import Examples
from colonnade.spark.logistic.matrices import DenseRows, Matrix
from colonnade.spark.logistic.options import Options
from colonnade.system.group import Group

BLOCK_CELLS = 2**19  # A block stays in the processor's cache between its two products.
GPU_BLOCK_CELLS = 2**25
ROUNDING = 1e-14  # A deviation below this part of the mean is noise.


@dataclass
class Scaling:
    """How the features were standardized: a solver's features are `x * factors - center`.

    The matrix holds those values plus `shift`, which is 0 unless the matrix is sparse.
    """

    means: Tensor
    factors: Tensor  # 0 for a constant feature, which so gets no coefficient.
    center: Tensor
    shift: Tensor  # Subtracting the center would fill a sparse matrix.


def blocks(examples: Examples, row_cells: int) -> list[tuple[slice, Matrix]]:
    """Cut the rows, of `row_cells` cells each, into blocks that fit the processor's cache.

    Each comes with its slice of the rows, and is a view that follows changes to the matrix's values.
    """
    step = max((BLOCK_CELLS if examples.weights.is_cpu else GPU_BLOCK_CELLS) // max(row_cells, 1), 256)
    spans = [slice(start, start + step) for start in range(0, len(examples), step)]
    return [(span, examples.matrix.take(span)) for span in spans]


def _deviations(examples: Examples, means: Tensor) -> Tensor:
    """Return the weighted sums of this worker's deviations from the means, and of their squares."""
    matrix, weights, sums = examples.matrix, examples.weights, means.new_zeros(2, len(means))
    if isinstance(matrix, DenseRows):
        for span, block in blocks(examples, examples.width):
            deviations = block.dense() - means
            sums[0].addmv_(deviations.T, weights[span])
            sums[1].addmv_(deviations.square_().T, weights[span])
        return sums
    own, deviations = weights[matrix.rows], matrix.values - means[matrix.columns]
    sums[0].index_add_(0, matrix.columns, own * deviations)
    sums[1].index_add_(0, matrix.columns, own * deviations**2)
    zeros = weights.sum() - torch.zeros_like(means).index_add_(0, matrix.columns, own)
    zeros *= torch.bincount(matrix.columns, minlength=len(means)) < len(examples)
    return sums + torch.stack([-zeros * means, zeros * means**2])


def unscaled(examples: Examples) -> Scaling:
    """Return the scaling that leaves the features as they are."""
    none = examples.weights.new_zeros(examples.width)
    return Scaling(none, torch.ones_like(none), none, none)


def standardize(examples: Examples, options: Options, group: Group) -> Scaling:
    """Scale the features in place, and return how they were scaled.

    As in MLlib, each is divided by its weighted and unbiased standard deviation over all workers' rows.
    """
    matrix, weights = examples.matrix, examples.weights
    sums = weights.new_zeros(1, examples.width)
    matrix.add_rows(weights[None], sums)
    means = group.add(sums)[0]
    errors, squares = group.add(_deviations(examples, means))
    freedom = 1 - group.add(weights.square().sum()[None])
    deviations = ((squares - errors**2).clamp(min=0) / freedom.clamp(min=ROUNDING)).sqrt()
    if not (finite := deviations.isfinite()).all():
        raise DataError(
            f"The column {quote(options.names.features)} has values too large to square at index "
            f"{int(finite.int().argmin())} of its vectors. Scale that feature down."
        )
    means = means + errors
    factors = torch.where(deviations > ROUNDING * means.abs(), 1 / deviations, 0)
    none = torch.zeros_like(means)
    center = means * factors if options.intercept else none
    if isinstance(matrix, DenseRows):
        matrix.values.sub_(means if options.intercept else none).mul_(factors)
        return Scaling(means, factors, center, none)
    matrix.values.mul_(factors[matrix.columns])
    return Scaling(means, factors, center, center)
