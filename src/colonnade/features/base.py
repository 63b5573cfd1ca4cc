"""The base class of column types, and the answers that an output gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.config.features import FeatureConfig, OutputConfig
from colonnade.errors import quote
from colonnade.features.notes import Notes
from colonnade.metrics.accumulator import Accumulator
from colonnade.tables.parse.arrays import present
from colonnade.tables.parse.parsed import Context
from colonnade.tables.ragged import Array, Ragged
from colonnade.tables.spelling import Parser

FORMAT_VERSION = 2  # The version of saved models, and of the rules by which their features are fitted.
# The key, in a feature's state, of what is fitted after training and so is no statistic of the table.
HELD_OUT = "held_out"


@dataclass
class Answer:
    """A batch of one output's answers, in the forms that a metric can read.

    `FeatureType.answer` returns it. For an output of tokens, the predictions and logits are `Ragged`.

    Args:
        predictions: Each row's answer: a value in the column's own units, a class position, or token codes.
        logits: The model's raw scores, divided by the temperature where there is one. For tokens, they are
            the log probabilities of the predicted ones.
        probabilities: For an output with classes, `[rows, classes]`. For tokens, that of each whole row.
        likelihoods: For a stepwise output that was given its truth, the log probability of each true step.
        losses: For such an output, each row's loss.
        quantiles: For a number output with the quantile loss, `[rows, levels]`.
        beyond: Where intervals are asked for, how far past the training range each row's inputs lie.
    """

    predictions: Any
    logits: Any
    probabilities: NDArray[Any] | None = None
    likelihoods: Ragged | None = None
    losses: NDArray[Any] | None = None
    quantiles: NDArray[Any] | None = None
    beyond: NDArray[Any] | None = None

    def _of(self, rows: NDArray[np.bool_]) -> "Answer":
        """Return the answers of some rows."""
        return Answer(*(None if each is None else each[rows] for each in vars(self).values()))


class FeatureType:
    """One column of a model: how its cells become arrays, and how logits become its answers.

    The constructor's annotated arguments are the feature's `preprocessing` keys. An input type writes
    `encode`. One that learns from the training rows adds `statistics`, `fit`, `state` and `load_state`. An
    output type also sets `output_defaults`.

    The `cells` that the methods take are a batch of the column. They are float64 values where the type has a
    `parser`, and otherwise what the method `cells` returns, which by default is the Arrow array.
    """

    input_defaults: ClassVar[Mapping[str, Any]] = {"encoder": "passthrough"}
    # The default decoder, loss and metrics. A type that leaves this empty can't be an output.
    output_defaults: ClassVar[Mapping[str, Any]] = {}
    # The built-in type whose encoders, decoders, losses and metrics serve this one too.
    family: ClassVar[str] = "number"
    # Whether every column of the type encodes to one shape, so that all travel as one array.
    stacked: ClassVar[bool] = False
    has_classes: ClassVar[bool] = False
    # Whether an output has logits for each token. Its `answer` is then given a `Written` in their place.
    stepwise: ClassVar[bool] = False
    # What turns the logits into probabilities. An ensemble averages its members after applying it.
    activation: ClassVar[Literal["sigmoid", "softmax"] | None] = None

    missing_value_strategy: str = "auto"
    cell_bytes: int = 8  # About what a cell takes once encoded. Large cells are read in smaller batches.
    batch_steps: int = 16_384  # Of a ragged type: the most rows times length in one batch of prediction.
    neutral: Any = 0.0  # What stands for NaN before an encoder that doesn't read missing values.

    # Set by Colonnade once the constructor has run.
    spec: FeatureConfig
    name: str
    type: str
    convention: dict[str, Any] | None = None  # How the training file spelled its cells.
    # The format whose rules `fit` applies. It is an older one only while a run of that format is resumed,
    # since the features must then come out as they did. What a loaded feature does follows from its state.
    format_version: int = FORMAT_VERSION
    view: Any = None  # Of a series: the `View` of earlier or later rows that it reads in place of a cell.

    @property
    def is_output(self) -> bool:
        """Whether the model predicts this column."""
        return isinstance(self.spec, OutputConfig)

    @property
    def output(self) -> OutputConfig:
        """The feature's config, for a feature that is known to be an output."""
        assert isinstance(self.spec, OutputConfig)
        return self.spec

    @property
    def table_column(self) -> str:
        """The column of the user's table. A feature with a `view` reads one that is made from it."""
        return self.view.column if self.view else self.spec.column

    @staticmethod
    def reads_ahead(preprocessing: dict[str, Any]) -> bool:
        """Say whether an output is its column's later rows, so that the column may be an input too.

        Args:
            preprocessing: The output's resolved `preprocessing` section.

        Returns:
            True if the output looks ahead, as a time series with a horizon does.
        """
        return False

    def parser(self, sample: Callable[[], pa.Array], context: Context) -> Parser | None:
        """Choose how one file's cells are read as numbers, for a type such as number or date.

        Args:
            sample: Returns the column's first cells. They are read only if it is called.
            context: Where the column comes from, and how the training file spelled it.

        Returns:
            The parser, or None for a type that takes the Arrow array in `cells`.
        """
        return None

    def cells(self, array: pa.Array, context: Context, notes: Notes) -> Any:
        """Prepare a batch of the column for the other methods. A type with a `parser` skips this.

        Args:
            array: The batch's cells, as the table has them.
            context: Where the column comes from, and the options for reading it.
            notes: Counts the odd cells, for the notices.

        Returns:
            An Arrow, numpy or ragged array with one entry for each row.
        """
        return array

    def missing(self, cells: Any) -> NDArray[np.bool_]:
        """Find the rows that have no value.

        Args:
            cells: A batch of the column.

        Returns:
            A boolean for each row, which is true where the cell is missing.
        """
        return np.isnan(cells) if isinstance(cells, np.ndarray) else ~present(cells)

    def statistics(self) -> Accumulator | None:
        """Start collecting what `fit` needs.

        Returns:
            An empty accumulator, whose `update` is given the cells of the training rows, or None for a type
            that learns nothing from them.
        """
        return None

    def fit(self, statistics: Any, from_text: bool) -> None:
        """Learn from the training rows.

        Args:
            statistics: The accumulator from `statistics`, once it has seen them all.
            from_text: Whether the cells came from a format that has no types, such as CSV.
        """

    def summary(self, statistics: Any) -> dict[str, Any]:
        """Describe the training rows of this column for the model's profile, after `fit`.

        Args:
            statistics: The accumulator that `fit` was given.

        Returns:
            JSON values, such as counts and quantiles. They must not show any single row.
        """
        return {}

    def state(self) -> dict[str, Any]:
        """Give what is saved with the model.

        Returns:
            What `fit` and `calibrate` learned, as JSON values.
        """
        return {}

    def load_state(self, state: dict[str, Any]) -> None:
        """Restore a fitted feature, in the place of `fit`.

        Args:
            state: What `state` returned.
        """

    def encode(self, cells: Any, notes: Notes) -> Array:
        """Turn a batch of an input's cells into the array that the model reads.

        Args:
            cells: A batch of the column.
            notes: Counts the odd cells, such as unseen labels, for the notices.

        Returns:
            An array of `[rows, ...]`: float32, where NaN may mark missing, or integers. Cells of unequal
            length give a `Ragged`, of finite floats or of integers from 1 up.
        """
        raise NotImplementedError(f"{self.__class__.__name__} needs a method encode(cells, notes).")

    # The rest is for outputs. As written, it suits a type whose `encode` gives floats to be predicted.

    output_size: int = 1  # Logits per row.

    @property
    def kept_logits(self) -> int:
        """About how many of a row's values are kept once its batch is done, for planning memory."""
        return 32 if self.stepwise else self.output_size

    @property
    def one_value(self) -> bool:
        """Whether an answer is one number, and not a list that may have the length 1."""
        return self.output_size == 1 and self.family in ("number", "binary")

    def truth(self, cells: Any, notes: Notes, training: bool) -> Any:
        """Turn a batch of an output's cells into the true values that metrics compare with.

        Args:
            cells: A batch of the column.
            notes: Counts the odd cells, for the notices.
            training: Whether the rows are to train on. Only then is a missing cell filled.

        Returns:
            An array with one entry for each row.
        """
        return self.encode(cells, notes)

    def known(self, truth: NDArray[Any]) -> NDArray[np.bool_]:
        """Find the rows that have a true value, and so can be scored.

        Args:
            truth: What `truth` returned.

        Returns:
            A boolean for each row.
        """
        return ~np.isnan(truth).any(axis=tuple(range(1, truth.ndim)))

    def target(self, truth: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Turn true values into what the loss is given.

        Args:
            truth: What `truth` returned.

        Returns:
            The targets, which are finite in every row, and a mask of the rows where the loss counts.
        """
        return np.nan_to_num(truth).astype(np.float32), self.known(truth)

    def class_weights(self) -> NDArray[np.float32] | None:
        """Give the weights that the loss applies to the classes.

        Returns:
            One weight for each class, or None if all count the same.
        """
        return None

    @property
    def calibrates(self) -> bool:
        """Whether `calibrate` has anything to fit."""
        return False

    def calibration_notice(self, held_out: bool) -> str | None:
        """Say at the end of training what the user should know about the calibration.

        Args:
            held_out: Whether any row was held out of training.

        Returns:
            The notice, or None if there is nothing to say.
        """
        if self.calibrates and not held_out:
            return f"The output {quote(self.name)} is not calibrated, since no row was held out."
        return None

    def calibrate(self, logits: NDArray[np.float32], truth: NDArray[Any]) -> None:
        """Fit what `answer` needs on held-out rows, such as a temperature, and keep it in `state`.

        Args:
            logits: The model's logits for those rows, of `[rows, output_size]`.
            truth: What `truth` returned for the same rows.
        """

    def overall_stats(self) -> Accumulator | None:
        """Start collecting the figures that go beyond the metrics, such as a confusion matrix.

        Returns:
            An empty accumulator, whose `update` is given predictions, probabilities and truths, or None.
        """
        return None

    def answer(self, logits: NDArray[np.float32]) -> Answer:
        """Turn the model's logits into answers.

        Args:
            logits: An array of `[rows, output_size]`.

        Returns:
            The predictions, and the other forms of them that metrics can read.
        """
        return Answer(logits[:, 0] if self.output_size == 1 else logits, logits)

    def columns(self, answer: Answer) -> dict[str, pa.Array]:
        """Turn answers into the columns of the predicted table.

        Args:
            answer: What `answer` returned. One with no rows is used to find the schema.

        Returns:
            An Arrow array for each column, under the suffix of its name, such as "predictions".
        """
        return {suffix: to_arrow(values) for suffix, values in self._plain_columns(answer).items()}

    def _plain_columns(self, answer: Answer) -> dict[str, Any]:
        """Return the columns before `to_arrow`. A single row is quicker to read from these."""
        return {"predictions": answer.predictions}


class Picked(NamedTuple):
    """A column of labels, as each row's place among them."""

    places: NDArray[np.int64]
    labels: pa.Array

    def tolist(self) -> list[Any]:
        """Return the rows' labels as Python values."""
        return [self.labels[place].as_py() for place in self.places.tolist()]


def first_row(feature: FeatureType, answer: Answer) -> dict[str, Any]:
    """Return the first row of an output's `columns`, as Python values by suffix."""
    if type(feature).columns is not FeatureType.columns:
        return {suffix: column[0].as_py() for suffix, column in feature.columns(answer).items()}
    return {
        suffix: (to_arrow(values).to_pylist() if isinstance(values, Ragged) else values.tolist())[0]
        for suffix, values in feature._plain_columns(answer).items()
    }


def to_lists(items: pa.Array, offsets: NDArray[Any]) -> pa.Array:
    """Return an Arrow array of lists, in which row i is `items[offsets[i]:offsets[i + 1]]`."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32))]
    return pa.Array.from_buffers(pa.list_(items.type), len(offsets) - 1, buffers, children=[items])


def to_arrow(values: Array | Picked) -> pa.Array:
    """Return values as an Arrow array, with lists for `[rows, n]` and for ragged rows.

    It is built from buffers, since `pa.array` would import pandas, which is slow.
    """
    if isinstance(values, Picked):
        return values.labels.take(to_arrow(values.places))
    if isinstance(values, Ragged):
        return to_lists(to_arrow(values.values), values.offsets)
    data = pa.py_buffer(np.ascontiguousarray(values))
    flat = pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, [None, data])
    return flat if values.ndim == 1 else to_lists(flat, np.arange(len(values) + 1) * values.shape[1])


def check_fill(strategy: str, fill_value: object) -> str:
    """Return the missing-value strategy in effect. A `fill_value` on its own means fill_with_const."""
    return "fill_with_const" if strategy == "auto" and fill_value is not None else strategy
