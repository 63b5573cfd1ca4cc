"""The loss over all workers' rows, and MLlib's penalty on it.

A point is [outputs, width + 1]: the coefficients of the standardized features, and then the intercept.
"""

import torch
from torch import Tensor
from torch.nn import functional

from colonnade.spark.logistic.examples import Examples
from colonnade.spark.logistic.matrices import Matrix
from colonnade.spark.logistic.options import Options
from colonnade.spark.logistic.scaling import Scaling, blocks
from colonnade.system.group import Group

ABSENT = 1e-12  # The prior at which a class without rows starts.


class LogisticObjective:
    """The function that both solvers minimize. All ranks must call it together, at the same point."""

    def __init__(self, examples: Examples, scaling: Scaling, options: Options, group: Group) -> None:
        self.examples, self.scaling, self.options, self.group = examples, scaling, options, group
        scales = torch.ones_like(scaling.factors) if options.standardization else scaling.factors
        self.l1 = functional.pad(options.l1 * scales, (0, 1))
        self.l2 = functional.pad((options.l2**0.5 * scales) ** 2, (0, 1))
        self.signs = 1 - 2 * examples.labels.to(examples.weights.dtype)  # For two classes.
        row_cells = examples.matrix.values.numel() // max(len(examples), 1)
        self.blocks = blocks(examples, max(row_cells, examples.outputs))

    def start(self) -> Tensor:
        """Return the starting point: coefficients of 0, with the intercepts that are best for those."""
        examples = self.examples
        point = examples.weights.new_zeros(examples.outputs, examples.width + 1)
        if self.options.intercept:
            logs = examples.priors.clamp(min=ABSENT).log()
            point[:, -1] = logs[1] - logs[0] if examples.outputs == 1 else logs - logs.mean()
        return point

    def biases(self, point: Tensor) -> Tensor:
        """Return what to add to the matrix's products to make them logits, as [outputs, 1]."""
        shifts = point[:, :-1] @ self.scaling.shift
        return (point[:, -1] - shifts if self.options.intercept else shifts)[:, None]

    def __call__(self, point: Tensor) -> tuple[float, Tensor]:
        """Return the loss with its L2 penalty, and the gradient of both, at the cost of one all-reduce."""
        sums = point.new_zeros(point.numel() + 1)
        gradient = sums[1:].view(point.shape)
        weight, biases = point[:, :-1].contiguous(), self.biases(point)
        for span, block in self.blocks:
            loss, slopes = self._block(block, span, weight, biases)
            sums[0] += loss
            block.add_rows(slopes, gradient[:, :-1])
            if self.options.intercept:
                gradient[:, -1] += slopes.sum(1)
        gradient[:, :-1] -= gradient[:, -1:] * self.scaling.shift
        self.group.add(sums)
        pull = self.l2 * point
        return float(sums[0] + (pull * point).sum() / 2), gradient + pull

    def _block(self, block: Matrix, span: slice, weight: Tensor, biases: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss of a block of rows, and its derivative by each logit."""
        labels, weights = self.examples.labels[span], self.examples.weights[span]
        logits = block.times(weight).add_(biases)
        if len(logits) == 1:
            signs = self.signs[span]
            errors = logits.mul_(signs)  # The log odds of the wrong class.
            loss = errors[0].clamp(min=0).add_(errors[0].abs().neg_().exp_().log1p_()) @ weights
            return loss, errors.sigmoid_().mul_(signs).mul_(weights)
        slopes = logits.softmax(0).scatter_add_(0, labels[None], logits.new_full((1, len(labels)), -1))
        return losses(logits, labels) @ weights, slopes.mul_(weights)

    def l1_penalty(self, point: Tensor) -> float:
        """Return the L1 penalty, which a call leaves out because it has no gradient at 0."""
        return float((self.l1 * point.abs()).sum())


def losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the negative log likelihood of each row, from logits of [outputs, rows]."""
    if len(logits) == 1:
        return -functional.logsigmoid(logits[0] * (2 * labels - 1))
    return -logits.log_softmax(0).gather(0, labels[None])[0]
