"""A first guess at the Hessian, so that correlated, offset or unevenly penalized features cost few steps."""

import torch
from torch import Tensor

from colonnade.spark.logistic.objective import LogisticObjective
from colonnade.spark.logistic.scaling import blocks

NARROW = 256  # Up to this width, the products of all pairs of features are worth their cost.
RIDGE = 1e-8  # Keeps collinear features solvable.


class Curvature:
    """The preconditioner of L-BFGS, which approximates the Hessian.

    It is the features' second moments times a typical row's curvature, plus the L2 penalty. More than
    `NARROW` features are taken as uncorrelated. Every rank must build it.
    """

    def __init__(self, objective: LogisticObjective) -> None:
        examples, scaling = objective.examples, objective.scaling
        priors = examples.priors
        typical = max(float((priors * (1 - priors)).mean()), 1e-6)
        self.diagonal = typical + objective.l2
        self.offsets = torch.zeros_like(self.diagonal)  # Without an intercept, the features keep their means.
        self.offsets[:-1] = (scaling.means * scaling.factors - scaling.center) * typical**0.5
        self.matrix: Tensor | None = None
        if examples.width <= NARROW:
            moments = priors.new_zeros(examples.width, examples.width)
            for span, block in blocks(examples, examples.width):
                rows = block.dense() - scaling.shift
                moments.addmm_(rows.T * examples.weights[span], rows)
            moments = torch.block_diag(objective.group.add(moments), priors.new_ones(1, 1))
            ridge = RIDGE * (1 + 1e-5 * moments.diagonal())
            self.matrix = typical * moments + torch.diag(typical * ridge + objective.l2)

    def solve(self, slopes: Tensor, free: Tensor | None) -> Tensor:
        """Multiply a gradient by the inverse of the approximate Hessian, among the `free` coordinates.

        The others' slopes are 0, and stay so. With None, all coordinates are free.
        """
        if self.matrix is None:
            offsets = self.offsets if free is None else self.offsets * free
            plain, along = slopes / self.diagonal, offsets / self.diagonal
            share = (plain * offsets).sum(-1, keepdim=True) / (1 + (along * offsets).sum(-1, keepdim=True))
            return plain - along * share
        if free is None:
            return torch.linalg.solve(self.matrix, slopes.T).T
        result = torch.zeros_like(slopes)
        for own, slope, chosen in zip(result, slopes, free, strict=True):
            own[chosen] = torch.linalg.solve(self.matrix[chosen][:, chosen], slope[chosen])
        return result
