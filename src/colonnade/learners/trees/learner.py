"""The trees learner: which kinds of trees a table gets, and how they become one graph."""

import time
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from colonnade.features.base import FeatureType
from colonnade.learners.base import Examples, Learner, Lesson
from colonnade.learners.matrix_graph import MatrixGraph
from colonnade.learners.mixing import Mixing
from colonnade.learners.onnx_graph import from_log
from colonnade.learners.scales import LogScale, log_scale, scales_to_try
from colonnade.learners.trees.boosting import Goal, Grown, Job, Recipe, grow
from colonnade.learners.trees.graph import plain_columns, write_columns, write_forest
from colonnade.registry import register_learner
from colonnade.system.processes import call_apart

Fraction = Annotated[float | None, Field(gt=0, le=1)]


class Effort(NamedTuple):
    """What a preset spends."""

    rate: float  # A multiple of the learning rate.
    derived: int
    max_rounds: int
    work: float  # The most trees times rows, for one kind of trees.
    random_rows: float  # A table with fewer rows also gets trees that split at random thresholds.


class Kind(NamedTuple):
    """One kind of trees. Its rounds and its share in the answer are None until held-out rows have chosen."""

    settings: dict[str, Any]
    derives: bool
    is_log: bool
    rounds: list[int] | None = None
    share: float | None = None


EFFORTS = {
    "fast": Effort(1.8, 20, 400, 6e7, 1_500),
    "balanced": Effort(1.0, 20, 1500, 2.5e8, 5_000),
    "best": Effort(0.5, 28, 4000, 1.5e9, np.inf),
}
# For a table with fewer rows than the first number: the leaves of a tree, and the learning rate.
SIZES = (
    (2_500, 8, 0.06),
    (5_000, 16, 0.06),
    (10_000, 16, 0.08),
    (25_000, 48, 0.08),
    (100_000, 80, 0.1),
    (np.inf, 128, 0.1),
)
MOST_CLASSES, MOST_BOOSTERS, MANY_CLASSES = 30, 12, 10
FEW_LEAVES, MANY_CLASSES_RATE = 20, 0.12
FEWEST_ROUNDS, LEAST_PATH = 80, 25.0  # Where few rounds can be afforded, the rate times their number is this.
MAX_DEPTH = 14  # As tensor operations, every tree takes as many steps as the deepest.
LEAST_SHARE = 0.15  # A kind of trees that gets less of the weight is dropped.
STEP_MICROSECONDS = 0.004
GREEDY = {"feature_fraction": 0.35, "min_data_in_leaf": 10}
RANDOM = {"feature_fraction": 0.7, "min_data_in_leaf": 5, "extra_trees": True}


@register_learner("trees")
class TreesLearner(Learner):
    """Boosted trees, on the numbers, on ratios and differences of them, and on the labels' mean targets."""

    startup_seconds = 1.0

    def __init__(
        self,
        learning_rate: Annotated[
            float | None, Field(gt=0, le=1, description="Default: by the table's size.")
        ] = None,
        num_leaves: Annotated[
            int | None, Field(ge=2, le=4096, description="Default: by the table's size.")
        ] = None,
        max_rounds: Annotated[PositiveInt | None, Field(description="Default: by the preset.")] = None,
        early_stop: Annotated[bool, Field(description="End where the held-out loss is lowest.")] = True,
        max_depth: Annotated[int | None, Field(ge=1, le=64)] = None,
        min_data_in_leaf: PositiveInt | None = None,
        min_sum_hessian_in_leaf: NonNegativeFloat | None = None,
        min_gain_to_split: NonNegativeFloat | None = None,
        bagging_fraction: Fraction = None,
        bagging_freq: NonNegativeInt | None = None,
        feature_fraction: Fraction = None,
        feature_fraction_bynode: Fraction = None,
        lambda_l1: NonNegativeFloat | None = None,
        lambda_l2: NonNegativeFloat | None = None,
        max_delta_step: NonNegativeFloat | None = None,
        path_smooth: NonNegativeFloat | None = None,
        max_bin: Annotated[int | None, Field(ge=2, le=65_535)] = None,
        extra_trees: bool | None = None,
    ) -> None:
        # All but two are LightGBM's own settings, and overrule those that follow the table.
        self.given = {
            key: value
            for key, value in locals().items()
            if key not in ("self", "max_rounds", "early_stop") and value is not None
        }
        self.max_rounds, self.early_stop = max_rounds, early_stop

    def serves(self, output: FeatureType) -> bool:
        return output.output_size <= (MOST_CLASSES if output.activation == "softmax" else MOST_BOOSTERS) and (
            output.output_size > 1 or output.activation != "softmax"
        )

    def learn(self, examples: Examples) -> Lesson | None:
        matrix, inputs, effort = examples.matrix, examples.inputs, EFFORTS[examples.preset]
        kinds: list[Kind] = examples.choices or self._kinds(examples)
        logs = [log_scale(examples) if each.is_log else None for each in kinds]
        fixed = None if self.early_stop else [self._rounds(examples)] * examples.output.output_size
        recipes = [
            Recipe(each.settings, each.derives, _goals(examples, log), each.rounds or fixed, self.given)
            for each, log in zip(kinds, logs, strict=True)
        ]
        directions = [each.direction for each in matrix.quantities]
        numbers, left = matrix.numbers(inputs), examples.deadline - time.monotonic()
        job = Job(
            plain_columns(matrix, inputs),
            np.where(np.isnan(numbers), matrix.field("middle"), numbers),
            # A ratio of a rising number could make the answer fall.
            np.where(directions, np.float32(np.nan), matrix.field("zero")),
            directions,
            matrix.labels(inputs),
            matrix.label_sizes,
            [(tokens, feature.size) for key, feature in matrix.bags.items() for tokens in [inputs[key]]],  # type: ignore[misc]
            examples.columns,
            examples.weights,
            examples.folds,
            recipes,
            effort.derived,
            self._rounds(examples),
            examples.threads,
            time.time() + left,
        )
        return _lesson(examples, call_apart(grow, job, "Growing the trees"), kinds, recipes, logs)

    def _kinds(self, examples: Examples) -> list[Kind]:
        scales = scales_to_try(examples.output)
        kinds = [Kind(self._settings(examples, GREEDY), True, is_log) for is_log in scales]
        if len(examples.target) < EFFORTS[examples.preset].random_rows:
            kinds.append(Kind(self._settings(examples, RANDOM), False, scales[-1]))
        return kinds

    def _rounds(self, examples: Examples) -> int:
        effort = EFFORTS[examples.preset]
        work = len(examples.target) * len(examples.folds.held) * examples.output.output_size
        return self.max_rounds or min(effort.max_rounds, max(int(effort.work / work), FEWEST_ROUNDS))

    def _settings(self, examples: Examples, kind: dict[str, Any]) -> dict[str, Any]:
        rows, is_random = len(examples.target), kind is RANDOM
        leaves, rate = next(own for below, *own in SIZES if rows < below)
        rate *= EFFORTS[examples.preset].rate * (1.33 if is_random else 1)
        rate = max(rate, LEAST_PATH / self._rounds(examples)) if self.max_rounds is None else rate
        if examples.output.output_size > MANY_CLASSES:  # Each tree has only one class to set apart.
            leaves, rate = min(leaves, FEW_LEAVES), max(rate, MANY_CLASSES_RATE)
        return kind | {
            "num_leaves": int(leaves) * (1 + is_random),
            "learning_rate": min(rate, 0.25),
            "min_data_in_leaf": max(min(kind["min_data_in_leaf"], rows // 20), 1),
            "min_data_in_bin": 1 if rows < 200 else 3,
            "max_depth": MAX_DEPTH,
            "max_bin": 127,
            "bagging_fraction": 0.8,
            "bagging_freq": 1,
            "lambda_l2": 1.0,
            # Rows that are right already would otherwise grow large trees that change nothing.
            "min_sum_hessian_in_leaf": 0.1,
            "seed": examples.seed % 2**30,
        }


def _goals(examples: Examples, log: LogScale | None) -> list[Goal]:
    output: Any = examples.output
    y, loss = examples.columns, output.output.loss
    weights = np.broadcast_to(examples.cell_weights, y.shape)
    trains = examples.folds.trains
    shares = ((y * weights)[trains].sum(axis=0) + 0.5) / (weights[trains].sum(axis=0) + 1)
    if output.activation == "softmax":
        settings = {"objective": "multiclass", "num_class": y.shape[1]}
        return [Goal(list(range(y.shape[1])), settings, examples.target, examples.weights, np.log(shares))]
    if log:
        named = {1: {"objective": "poisson"}, 2: {"objective": "gamma"}}
        settings = named.get(log.power, {"objective": "tweedie", "tweedie_variance_power": log.power})  # type: ignore[call-overload]
        labels = log.relative(y[:, 0])
        least = np.average(
            log.losses(np.log(labels), labels)[0], weights=examples.weights * examples.folds.scored
        )
        return [Goal([0], settings, labels, examples.weights, np.zeros(1), float(least))]
    goals = []
    for at in range(output.output_size):
        labels = y[:, min(at, y.shape[1] - 1)]
        own = np.ascontiguousarray(weights[:, min(at, y.shape[1] - 1)])
        if output.activation == "sigmoid":
            settings, start = {"objective": "binary"}, np.log(shares[at] / (1 - shares[at]))
        elif loss["type"] == "mean_squared_error":
            settings, start = {"objective": "l2"}, np.average(labels[trains], weights=own[trains])
        elif loss["type"] == "huber":
            settings, start = {"objective": "huber", "alpha": loss["delta"]}, np.median(labels[trains])
        else:
            level = output.levels[at] if loss["type"] == "quantile" else 0.5
            settings, start = {"objective": "quantile", "alpha": level}, np.quantile(labels[trains], level)
        goals.append(Goal([at], settings, labels, own, np.array([start], np.float64)))
    return goals


def _lesson(
    examples: Examples, grown: Grown, kinds: list[Kind], recipes: list[Recipe], logs: list[LogScale | None]
) -> Lesson:
    """Weigh the kinds of trees by their held-out answers, and write those that count as one graph."""
    answers: list[NDArray[Any]] = []
    for at, own in enumerate(grown.held_out):
        if log := logs[at]:
            logs[at], own = log.adding_up(log.scaled(own), examples)
        answers.append(own)
    scored = examples.folds.scored
    mixing = Mixing(
        examples.output, [own[scored] for own in answers], examples.target[scored], examples.weights[scored]
    )
    chosen = [each.share for each in kinds[: len(answers)]]
    shares = np.array(chosen) if examples.choices else mixing.best(range(len(answers)))
    shares = np.where(shares >= LEAST_SHARE * shares.sum(), shares, 0)
    shares /= shares.sum()
    graph = MatrixGraph(examples.matrix)
    columns, total, steps = write_columns(graph, grown), "", 0.0
    for at in np.flatnonzero(shares).tolist():
        start = np.concatenate([goal.start for goal in recipes[at].goals])
        logits = write_forest(graph, columns, grown.forests[at], start)
        if log := logs[at]:
            logits = from_log(graph, logits, log.mean, log.zero)
        logits = graph.op("Mul", logits, np.float32(shares[at]))
        total, steps = (
            graph.op("Add", total, logits) if total else logits,
            steps + grown.forests[at].steps.sum(),
        )
    held_out = np.tensordot(shares, answers, 1).astype(np.float32)
    return Lesson(
        graph.state(total, examples.output.output_size),
        held_out,
        0.5 + STEP_MICROSECONDS * float(steps),
        grown.is_cut_short,
        [
            kinds[at]._replace(rounds=grown.rounds[at], share=float(shares[at]))
            for at in np.flatnonzero(shares)
        ],
    )
