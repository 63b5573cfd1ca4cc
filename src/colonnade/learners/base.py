"""The base class of learners, what they are given, and what they give back."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from colonnade.errors import ComponentError, quote
from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout
from colonnade.features.matrix import InputMatrix
from colonnade.predict.blend import State, checked_logits
from colonnade.predict.predictor import Inputs
from colonnade.tables.folds import Folds


@dataclass(frozen=True)
class Examples:
    """The encoded rows that one output is learned from. Each has a target, and a weight above 0.

    Args:
        matrix: Reads `inputs` as numbers, labels and bags of tokens.
        output: The output to learn.
        inputs: The rows' arrays, by the layout's group.
        target: What `output.target` gave, less any trend.
        weights: Each row's weight times that of its class. Their mean is 1.
        folds: Which rows each fit holds out.
        preset: `fast`, `balanced` or `best`.
        seed: The same seed must give the same result.
        threads: How many threads may compute.
        deadline: When to have finished, on the clock of `time.monotonic`.
        choices: Those of an earlier `Lesson`, where the same is to be learned again from more rows.
    """

    matrix: InputMatrix
    output: FeatureType
    inputs: Inputs
    target: NDArray[Any]
    weights: NDArray[np.float32]
    folds: Folds
    preset: str
    seed: int
    threads: int = 1
    deadline: float = math.inf
    choices: Any = None

    @property
    def training_weights(self) -> NDArray[np.float32]:
        """The weights, with 0 for rows that no fold trains on, such as a validation set's."""
        return self.weights * self.folds.trains

    @property
    def columns(self) -> NDArray[np.float32]:
        """The target as `[rows, n]`: a 0 or 1 for each class of a category, and else as it is."""
        if self.output.activation == "softmax":
            return np.eye(self.output.output_size, dtype=np.float32)[self.target]
        return self.target.reshape(len(self.target), -1)

    @property
    def cell_weights(self) -> NDArray[np.float32]:
        """The weights as `[rows, 1]`, or for a set with class weights, `[rows, classes]`."""
        output: Any = self.output
        own = output.member_weights() if output.family == "set" else None
        return self.weights[:, None] * (
            np.float32(1) if own is None else np.where(self.target > 0, own, np.float32(1))
        )


@dataclass(frozen=True)
class Lesson:
    """What a learner has learned of one output.

    Args:
        state: All that it needs to predict, as arrays.
        held_out: `[rows, output_size]`. A row that a fold holds out has the logits of that fold's fit.
        microseconds: About what one row costs to predict. It is reckoned and not timed, so that a seed
            gives one model.
        is_cut_short: Whether the time ran out before it had learned all that it would.
        choices: What the held-out rows chose, such as a penalty. Under `time`, later rows choose, and the
            learner is then run again on all rows, with these in its `Examples`.
    """

    state: State
    held_out: NDArray[np.float32]
    microseconds: float
    is_cut_short: bool = False
    choices: Any = None


class Learner:
    """A way to learn one output from encoded rows, which a blend can use beside the others.

    Write `fit` and `logits`. Colonnade calls `fit` for each fold and each output, saves the arrays that it
    returns, and predicts with the mean of the folds' logits. The constructor's annotated arguments are the
    keys of its entry in `learners`.
    """

    microseconds: ClassVar[float] = 10.0  # About what one row costs to predict, with all folds.
    startup_seconds: ClassVar[float] = 0.0  # Under a time limit that leaves it less, it is left out.

    def serves(self, output: FeatureType) -> bool:
        """Say whether this learner can learn an output. By default it can learn any.

        Args:
            output: The fitted output, with its `type`, `output_size` and `activation`.

        Returns:
            False to leave the output to the other learners.
        """
        return True

    def fit(
        self,
        x: NDArray[np.float32],
        y: NDArray[np.float32],
        weights: NDArray[np.float32],
        output: FeatureType,
    ) -> State:
        """Learn from one fold's training rows.

        Args:
            x: `[rows, columns]`, with no missing value: the scaled numbers and parts of dates, and a 0 or 1
                for each common label and token.
            y: `[rows, n]`: a number in scaled units, or a 0 or 1 for each logit of an output with classes.
            weights: Each row's weight.
            output: The output that is learned.

        Returns:
            Numpy arrays of numbers, by name. They are saved with the model.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method fit(x, y, weights, output).")

    def logits(self, state: State, x: NDArray[np.float32], output: FeatureType) -> NDArray[Any]:
        """Answer some rows. A row's answer must not depend on the other rows.

        Args:
            state: What `fit` returned.
            x: The rows, as for `fit`.
            output: The output that was learned.

        Returns:
            `[rows, output.output_size]`: numbers in scaled units, or the log odds or log probabilities.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method logits(state, x, output).")

    def learn(self, examples: Examples) -> Lesson | None:
        """Fit every fold. A learner that needs the encoded rows, or all folds at once, overrides this.

        Args:
            examples: The rows and their folds.

        Returns:
            What was learned, or None if the time ran out first.
        """
        x, y, output = examples.matrix.dense(examples.inputs), examples.columns, examples.output
        held_out, state = np.zeros((len(x), output.output_size), np.float32), State()
        for fold, (trains, held) in enumerate(examples.folds):
            if time.monotonic() > examples.deadline:
                return None
            own = self._plain(self.fit(x[trains], y[trains], examples.weights[trains], output))
            held_out[held] = self._logits(own, x[held], output)
            state |= {f"{fold}/{key}": array for key, array in own.items()}
        return Lesson(state, held_out, self.microseconds)

    def answerer(self, state: State, layout: Layout, output: FeatureType) -> Callable[[Inputs], NDArray[Any]]:
        """Prepare to predict. A learner that overrides `learn` overrides this too.

        Args:
            state: That of the `Lesson`.
            layout: The model's fitted features.
            output: The output that was learned.

        Returns:
            A function from a batch's encoded inputs to its logits.
        """
        matrix, folds = InputMatrix(layout), dict[str, State]()
        for key, array in sorted(state.items()):
            fold, _, name = key.partition("/")
            folds.setdefault(fold, {})[name] = array

        def answer(inputs: Inputs) -> NDArray[Any]:
            x = matrix.dense(inputs)
            return np.mean([self._logits(own, x, output) for own in folds.values()], axis=0)

        return answer

    def _logits(self, state: State, x: NDArray[np.float32], output: FeatureType) -> NDArray[np.float32]:
        return checked_logits(self.logits(state, x, output), len(x), type(self).__name__, output)

    def _plain(self, state: Any) -> State:
        arrays = (
            {str(key): np.array(each, order="C") for key, each in state.items()}
            if isinstance(state, dict)
            else {}
        )
        if not arrays or any(each.dtype.kind not in "biuf" for each in arrays.values()):
            raise ComponentError(
                f"The fit of the learner {quote(type(self).__name__)} must return a dict of numpy arrays of "
                "numbers, since a model is saved without pickles."
            )
        return arrays
