"""Preconditioned L-BFGS, orthant-wise under an L1 penalty so that coefficients reach exactly 0 (OWL-QN).

It is written here because `torch.optim.LBFGS` can't minimize under an L1 penalty, and neither it nor scipy's
L-BFGS-B (which is no dependency) takes a preconditioner: on 50 correlated features, they need 43 passes over
the data where this needs 7. With L1 on strongly correlated features, though, L-BFGS-B does better: it
needs 81 where this needs 469.
"""

from collections import deque
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from colonnade.spark.logistic.curvature import Curvature
from colonnade.spark.logistic.objective import LogisticObjective

MEMORY = 10  # Steps that shape the next one, and over which a stall is judged.
NARROW_MEMORY = 50
HALVINGS = 40
SUFFICIENT = 1e-4  # The part of the promised decrease that a step must bring.
Evaluate = Callable[[Tensor], tuple[float, Tensor]]


def solve(objective: LogisticObjective) -> tuple[Tensor, int, bool]:
    """Minimize the objective. On rank 0, return the best point, the iterations, and whether they converged.

    Rank 0 alone decides where to look, so hosts that round differently can't fall out of step.
    """
    group, start, curvature = objective.group, objective.start(), Curvature(objective)
    order = start.new_zeros(start.numel() + 1)  # Whether there is a point to evaluate, and that point.
    if not group.leads:
        while group.copy(order)[0]:
            objective(order[1:].view(start.shape))
        return start, 0, True

    def evaluate(point: Tensor) -> tuple[float, Tensor]:
        if group.size > 1:
            order[0], order[1:] = 1, point.flatten()
            group.copy(order)
        value, gradient = objective(point)
        return value + objective.l1_penalty(point), gradient

    result = _minimize(evaluate, start, objective, curvature)
    group.copy(order.zero_())
    return result


def _minimize(
    evaluate: Evaluate, point: Tensor, objective: LogisticObjective, curvature: Curvature
) -> tuple[Tensor, int, bool]:
    l1, options = objective.l1, objective.options
    value, gradient = evaluate(point)
    pairs: deque[tuple[Tensor, Tensor]] = deque(maxlen=MEMORY if curvature.matrix is None else NARROW_MEMORY)
    values, done = deque([value], maxlen=MEMORY + 1), 0
    while True:
        slopes, free = _pseudo_gradient(point, gradient, l1) if options.l1 else (gradient, None)
        level = _dot(slopes, curvature.solve(slopes, free)) <= options.tol**2
        stalled = len(values) > MEMORY and values[0] - value <= options.tol * value
        if level or stalled or done == options.max_iter:
            return point, done, level or stalled
        direction = -_two_loop_recursion(slopes, pairs, curvature, free)
        found = _line_search(evaluate, point, value, slopes, direction, l1 if options.l1 else None)
        if found is None and not pairs:  # Rounding hides whatever is left to gain.
            return point, done, True
        if found is None:
            pairs.clear()
            continue
        pairs.append((found[0] - point, found[2] - gradient))
        (point, value, gradient), done = found, done + 1
        values.append(value)


def _dot(one: Tensor, other: Tensor) -> float:
    return float(one.flatten() @ other.flatten())


def _pseudo_gradient(point: Tensor, gradient: Tensor, l1: Tensor) -> tuple[Tensor, Tensor]:
    """Return the least slope that the L1 penalty's corners allow, and the coordinates not held at 0."""
    at_zero = gradient.sign() * (gradient.abs() - l1).clamp(min=0)
    slopes = torch.where(point == 0, at_zero, gradient + l1 * point.sign())
    return slopes, (point != 0) | (slopes != 0)


def _two_loop_recursion(
    slopes: Tensor, pairs: Sequence[tuple[Tensor, Tensor]], curvature: Curvature, free: Tensor | None
) -> Tensor:
    """Divide the slopes by the Hessian that the `pairs` of step and change in gradient imply."""
    own = pairs if free is None else [(step * free, change * free) for step, change in pairs]
    curved = [(step, change, size) for step, change in own if (size := _dot(step, change)) > 0]
    result, shares = slopes.clone(), []
    for step, change, size in reversed(curved):
        shares.append(_dot(step, result) / size)
        result.sub_(change, alpha=shares[-1])
    result = curvature.solve(result, free)
    if curved:
        _, change, size = curved[-1]
        result *= size / max(_dot(change, curvature.solve(change, free)), 1e-300)
    for step, change, size in curved:
        result.add_(step, alpha=shares.pop() - _dot(change, result) / size)
    return result


def _line_search(
    evaluate: Evaluate, point: Tensor, value: float, slopes: Tensor, direction: Tensor, l1: Tensor | None
) -> tuple[Tensor, float, Tensor] | None:
    """Halve the step until it lowers the value enough, and return its point, value and gradient.

    A penalized coordinate that would change its sign stops at 0. The result is None if no step is good
    enough.
    """
    orthant = None if l1 is None else torch.where(point == 0, -slopes.sign(), point.sign()) * (l1 > 0)
    for halvings in range(HALVINGS):
        trial = point + direction / 2**halvings
        if orthant is not None:
            trial[trial * orthant < 0] = 0
        promised = _dot(slopes, trial - point)
        if value + promised == value:
            break
        if promised < 0:
            reached, gradient = evaluate(trial)
            if reached < value and reached <= value + SUFFICIENT * promised:
                return trial, reached, gradient
    return None
