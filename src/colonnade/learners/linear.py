"""The linear learner: ridge, logistic or log-linear regression on numbers, labels and tokens."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import Bounds, minimize

from colonnade.config.learners import DEVIANCES, LOG_LOSSES
from colonnade.features.base import FeatureType
from colonnade.features.matrix import LABELS, InputMatrix
from colonnade.features.ngrams import FIRST_CHARACTER_KEY, Ngrams
from colonnade.learners.base import Examples, Learner, Lesson
from colonnade.learners.matrix_graph import MatrixGraph
from colonnade.learners.onnx_graph import from_log
from colonnade.learners.scales import LogScale, log_scale, scales_to_try
from colonnade.predict.losses import row_losses
from colonnade.registry import register_learner

Floats = NDArray[np.float32]

MOST_LOGITS = 30
PENALTIES = (1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.01)  # Tried until one gains no more.
LEAST_GAIN, ITERATIONS = 3e-4, 40
REACH = 4.0  # A number counts up to so many scaled units from its median, so that outliers have little pull.
LEAST_SPREAD = 0.3  # A column that is nearly constant is not blown up to the others' size.
LABEL_SIZE, TEXT_SIZE = (
    1.5,
    6.0,
)  # What a label's 1, and a text's length, count for beside a standard deviation.
MOST_TOKENS, MOST_TOKEN_USES = 20_000, 2_000_000
ROWS_PER_COLUMN, SCREENINGS = 4, 3  # With fewer rows than that, a model of a few columns is tried too.


class Design:
    """The model's columns: standardized numbers in a dense matrix, and the rest in a sparse one."""

    def __init__(self, examples: Examples) -> None:
        matrix, inputs = examples.matrix, examples.inputs
        self.matrix, self.middle = matrix, matrix.field("middle")
        self.low = np.maximum(matrix.field("low"), self.middle - REACH)
        self.high = np.minimum(matrix.field("high"), self.middle + REACH)
        cycles = matrix.field("cycle").astype(np.int64)
        self.cyclic = np.flatnonzero(cycles)
        self.low[self.cyclic], self.high[self.cyclic] = -1, cycles[self.cyclic]
        # A month or a weekday has a column for each of its values, and so has a number that may be missing.
        self.owners = np.repeat(np.arange(len(cycles)), cycles)
        self.turns = np.concatenate([np.zeros(0), *map(np.arange, cycles)]).astype(np.float32)
        self.flagged = np.flatnonzero(matrix.field("has_missing"))
        numbers = matrix.numbers(inputs)
        x = np.where(np.isnan(numbers), self.middle, numbers).clip(self.low, self.high)
        factors = np.where(cycles, 0, 1 / np.maximum(x.std(axis=0), LEAST_SPREAD))
        dense = np.hstack(
            [x, np.isnan(numbers[:, self.flagged]), x[:, self.owners] == self.turns], dtype=np.float32
        )
        self.factors = np.concatenate([factors, np.ones(dense.shape[1] - len(factors))]).astype(np.float32)
        self.centers = dense.mean(axis=0)
        self.dense = (dense - self.centers) * self.factors
        self.starts = np.cumsum([0, *matrix.label_sizes])
        codes = matrix.labels(inputs) + self.starts[:-1]
        entries = (
            np.full(codes.size, LABEL_SIZE, np.float32),
            codes.ravel(),
            np.arange(len(x) + 1) * codes.shape[1],
        )
        blocks = [sparse.csr_array(entries, (len(x), self.starts[-1]))]
        self.rarities = {
            key: _rarities(feature, len(x), examples.output) for key, feature in matrix.bags.items()
        }
        blocks += [_token_block(inputs[key], own) for key, own in self.rarities.items()]
        self.sparse = sparse.hstack(blocks, format="csr", dtype=np.float32)
        self.width = self.dense.shape[1] + self.sparse.shape[1] + 1  # The last is the intercept.

    def times(self, weights: Floats) -> Floats:
        """Return the columns times `[width, n]` weights."""
        split = self.dense.shape[1]
        return self.dense @ weights[:split] + self.sparse @ weights[split:-1] + weights[-1]

    def sums(self, values: Floats, power: int = 1) -> Floats:
        """Return each column's products with `[rows, n]` values, summed over the rows."""
        dense, rest = (self.dense, self.sparse) if power == 1 else (self.dense**2, self.sparse.power(2))
        return np.concatenate([dense.T @ values, rest.T @ values, values.sum(axis=0, keepdims=True)])

    def write(self, graph: MatrixGraph, weights: Floats) -> str:
        """Add `times` to a graph, and return the name of its result."""
        op, (dense, rest) = graph.op, np.split(weights[:-1], [self.dense.shape[1]])
        dense, terms = dense * self.factors[:, None], []
        if len(dense):
            x = op("Min", op("Max", graph.filled(self.middle), self.low), self.high)
            parts = [
                x,
                *([graph.pick(graph.floats(graph.missing), self.flagged)] if len(self.flagged) else []),
            ]
            parts += (
                [graph.floats(op("Equal", graph.pick(x, self.owners), self.turns))]
                if len(self.owners)
                else []
            )
            terms.append(op("MatMul", op("Sub", graph.join(parts), self.centers), dense))
        labels, rest = np.split(rest, [self.starts[-1]])
        if len(labels):
            terms.append(
                graph.total(
                    op("Gather", labels * np.float32(LABEL_SIZE), op("Add", LABELS, self.starts[:-1]))
                )
            )
        for key, rarities in self.rarities.items():
            table, used = np.zeros((len(rarities), weights.shape[1]), np.float32), np.flatnonzero(rarities)
            table[used], rest = rest[: len(used)] * rarities[used, None] * TEXT_SIZE, rest[len(used) :]
            length = op(
                "Sqrt", op("Max", graph.total(op("Gather", np.square(rarities)[:, None], key)), np.float32(1))
            )
            terms.append(op("Div", graph.total(op("Gather", table, key)), length))
        total = op("Add", terms[0], weights[-1])
        for term in terms[1:]:
            total = op("Add", total, term)
        return total


def _rarities(feature: Any, rows: int, output: FeatureType) -> Floats:
    """Return each token's inverse document frequency, or 0 if it is left out to bound the work."""
    shares = feature.frequencies.copy()
    if isinstance(feature.coder, Ngrams):  # The network reads the characters' n-grams, which are far more.
        shares[1 + np.flatnonzero(feature.coder.keys >= FIRST_CHARACTER_KEY)] = 0
    order = np.argsort(-shares, kind="stable")
    shares[order[MOST_TOKENS // output.output_size :]] = 0
    uses = rows * shares[order][::-1].cumsum()[::-1]
    shares[order[uses > MOST_TOKEN_USES / output.output_size]] = 0  # The commonest cost most, and tell least.
    return np.where(shares > 0, 1 - np.log(np.maximum(shares, 1e-30)), 0).astype(np.float32)


def _token_block(tokens: Any, rarities: Floats) -> Any:
    used = rarities > 0
    tokens = tokens.where(used[tokens.values])
    values, owners = rarities[tokens.values], tokens.owners
    lengths = np.sqrt(np.maximum(np.bincount(owners, values**2, len(tokens)), 1))
    entries = values * TEXT_SIZE / lengths[owners], (used.cumsum() - 1)[tokens.values], tokens.offsets
    return sparse.csr_array(entries, (len(tokens), int(used.sum())))


@dataclass
class Solution:
    """The folds' weights, as `[width, folds * logits]`, and the held-out logits and their loss."""

    weights: Floats
    held_out: Floats
    loss: float
    log: LogScale | None
    penalty: float | None = None  # A screened fit has none to choose.


class Problem:
    """The fits of all folds as one, so that each pass over the rows serves them all."""

    def __init__(self, design: Design, examples: Examples, log: LogScale | None) -> None:
        self.design, self.examples, self.log = design, examples, log
        self.y = (log.relative(examples.columns) if log else examples.columns)[:, None]
        trains = np.stack([own for own, _ in examples.folds], axis=1)
        self.counts = trains[..., None] * examples.cell_weights[:, None]  # [rows, folds, 1 or logits]
        self.shape = (len(self.y), len(examples.folds.held), self.y.shape[2])
        share = self.y.mean()
        curvature = share * (1 - share) + 1e-3 if examples.output.activation else 1.0
        self.diagonal = design.sums(examples.weights[:, None], power=2) * 0.7 * curvature

    def losses(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return each row's loss in each fold and its slope, both 0 where the fold holds the row out."""
        z, y = self.design.times(weights).reshape(self.shape), self.y
        if self.log:
            losses, slopes = self.log.losses(z, y)
        elif self.examples.output.activation == "softmax":
            odds = np.exp(z := z - z.max(axis=2, keepdims=True))
            total = odds.sum(axis=2, keepdims=True)
            losses, slopes = y * (np.log(total) - z), odds / total - y
        elif self.examples.output.activation == "sigmoid":
            losses, slopes = (
                np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z))) - y * z,
                (1 + np.tanh(z / 2)) / 2 - y,
            )
        else:
            losses, slopes = np.square(z - y) / 2, z - y
        return losses * self.counts, (slopes * self.counts).reshape(len(y), -1)

    def solve(self, start: Floats, penalty: float, free: NDArray[np.bool_] | None = None) -> Solution:
        """Fit with an L2 penalty, from the weights `start`. Weights that are not `free` stay at 0."""
        penalties = np.append(np.full(self.design.width - 1, penalty), 1e-3)[:, None]
        steps = 1 / np.sqrt(self.diagonal + penalties)  # In these units, all weights are about as curved.
        moving = steps if free is None else steps * free

        def cost(point: NDArray[Any]) -> tuple[float, NDArray[Any]]:
            weights = point.reshape(start.shape) * moving
            losses, slopes = self.losses(weights.astype(np.float32))
            value = losses.sum(dtype=np.float64) + (penalties * weights**2).sum() / 2
            return float(value), ((self.design.sums(slopes) + penalties * weights) * moving).ravel()

        def check_time(_: Any) -> None:
            if time.monotonic() > self.examples.deadline:
                raise StopIteration

        options = {"maxiter": ITERATIONS, "ftol": 1e-5}
        found = minimize(
            cost,
            (start / steps).ravel(),
            jac=True,
            method="L-BFGS-B",
            bounds=self._bounds(),
            options=options,
            callback=check_time,
        )
        solution = self._judged((found.x.reshape(start.shape) * moving).astype(np.float32))
        return replace(solution, penalty=penalty if free is None else None)

    def _bounds(self) -> Bounds | None:
        """The weight of a rising number is never negative, and that of a falling one is never positive."""
        directions = self.design.matrix.field("direction")
        if not directions.any():
            return None
        signs = np.pad(directions, (0, self.design.width - len(directions))).repeat(
            self.shape[1] * self.shape[2]
        )
        return Bounds(np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf))

    def _judged(self, weights: Floats) -> Solution:
        examples, z = self.examples, self.design.times(weights).reshape(self.shape)
        held_out, scored = z[:, 0].copy(), examples.folds.scored
        for fold, (_, held) in enumerate(examples.folds):
            held_out[held] = z[held, fold]
        held_out = self.log.scaled(held_out) if self.log else held_out
        losses = row_losses(examples.output, held_out[scored], examples.target[scored])
        return Solution(
            weights, held_out, float(np.average(losses, weights=examples.weights[scored])), self.log
        )

    def ridge(self, chosen: float | None = None) -> Solution:
        """Return the fit at the chosen penalty, or else at the one that the held-out rows prefer."""
        best = self.solve(
            np.zeros((self.design.width, self.shape[1] * self.shape[2]), np.float32), PENALTIES[0]
        )
        for penalty in (each for each in PENALTIES[1:] if each >= (chosen or 0)):
            found = self.solve(best.weights, penalty)
            if chosen is None and found.loss > best.loss * (1 - LEAST_GAIN):
                return found if found.loss < best.loss else best
            best = found
        return best

    def screened(self) -> Solution:
        """Return a fit on the few columns that stand out from chance, which each fold finds by itself."""
        width, (_, folds, size) = self.design.width, self.shape
        free = np.zeros((width, folds * size), np.bool_)
        free[-1] = True
        found = self.solve(np.zeros(free.shape, np.float32), 1.0, free)
        for _ in range(SCREENINGS):
            slopes = self.losses(found.weights)[1]
            scores = self.design.sums(slopes) ** 2 / (self.design.sums(slopes**2, power=2) + 1e-12)
            free |= np.repeat(
                scores.reshape(width, folds, size).max(axis=2) > 2 * np.log(width * size), size, axis=1
            )
            found = self.solve(found.weights, 1.0, free)
        return found


@register_learner("linear")
class LinearLearner(Learner):
    """Ridge, logistic or log-linear regression, at the strength that the held-out rows prefer."""

    def serves(self, output: FeatureType) -> bool:
        losses = ("mean_squared_error", *DEVIANCES, *LOG_LOSSES)
        return output.output.loss["type"] in losses and output.output_size <= MOST_LOGITS

    def learn(self, examples: Examples) -> Lesson | None:
        design, output = Design(examples), examples.output
        best = min(_solutions(design, examples), key=lambda each: each.loss)
        graph, held_out = MatrixGraph(examples.matrix), best.held_out
        logits = design.write(graph, best.weights.reshape(design.width, -1, output.output_size).mean(axis=1))
        if best.log:
            log, held_out = best.log.adding_up(held_out, examples)
            logits = from_log(graph, logits, log.mean, log.zero)
        return Lesson(
            graph.state(logits, output.output_size),
            held_out,
            _microseconds(examples.matrix, design),
            time.monotonic() > examples.deadline,
            (best.log is not None, best.penalty),
        )


def _solutions(design: Design, examples: Examples) -> Iterator[Solution]:
    if examples.choices:
        is_log, penalty = examples.choices
        problem = Problem(design, examples, log_scale(examples) if is_log else None)
        yield problem.ridge(penalty) if penalty else problem.screened()
        return
    for is_log in scales_to_try(examples.output):
        problem = Problem(design, examples, log_scale(examples) if is_log else None)
        yield problem.ridge()
        if design.dense.shape[1] * ROWS_PER_COLUMN > len(examples.target):
            yield problem.screened()


def _microseconds(matrix: InputMatrix, design: Design) -> float:
    return 0.1 + 0.01 * (len(matrix.quantities) + design.sparse.nnz / design.sparse.shape[0])
