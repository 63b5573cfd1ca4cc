"""What a column type does."""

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

FORMAT_VERSION = 2  # Of saved models, and of the rules by which their features are fitted.
HELD_OUT = "held_out"  # In a state: what is fitted after training, and so is no statistic of the table.


@dataclass
class Answer:
    """A batch of one output's answers, in the forms that a metric can read. Those of tokens are ragged."""

    predictions: Any
    logits: Any
    probabilities: NDArray[Any] | None = None
    # Of a stepwise output that was given its truth: the log probability of each step, and each row's loss.
    likelihoods: Ragged | None = None
    losses: NDArray[Any] | None = None
    quantiles: NDArray[Any] | None = None  # Of a number with the quantile loss: `[rows, levels]`.


class FeatureType:
    """One column of a model. The constructor's arguments are the feature's `preprocessing` keys.

    An input type writes `encode`. One that learns from the training rows adds `statistics`, `fit`, `state`
    and `load_state`. `cells` are a batch's Arrow array, or float64 values where the type has a `parser`.
    """

    input_defaults: ClassVar[Mapping[str, Any]] = {"encoder": "passthrough"}
    output_defaults: ClassVar[Mapping[str, Any]] = {}  # decoder, loss and metrics. Empty: never an output.
    # The built-in type whose encoders, decoders, losses and metrics serve this one too.
    family: ClassVar[str] = "number"
    # Whether every column of the type encodes to one shape, so that all travel as one array.
    stacked: ClassVar[bool] = False
    has_classes: ClassVar[bool] = False
    stepwise: ClassVar[bool] = False  # As an output it has logits for each step, and `answer` gets `Written`.
    activation: ClassVar[Literal["sigmoid", "softmax"] | None] = None  # An ensemble averages after it.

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
        return isinstance(self.spec, OutputConfig)

    @property
    def output(self) -> OutputConfig:
        assert isinstance(self.spec, OutputConfig)
        return self.spec

    @property
    def table_column(self) -> str:
        """The column of the user's table. A feature with a `view` reads one that is made from it."""
        return self.view.column if self.view else self.spec.column

    @staticmethod
    def reads_ahead(preprocessing: dict[str, Any]) -> bool:
        """Whether an output with these keys is its column's later rows, so the column may be an input."""
        return False

    def parser(self, sample: Callable[[], pa.Array], context: Context) -> Parser | None:
        return None

    def cells(self, array: pa.Array, context: Context, notes: Notes) -> Any:
        """For a type with no parser: what the other methods get. An Arrow, numpy or ragged array."""
        return array

    def missing(self, cells: Any) -> NDArray[np.bool_]:
        return np.isnan(cells) if isinstance(cells, np.ndarray) else ~present(cells)

    def statistics(self) -> Accumulator | None:
        """An accumulator, whose `update` is given the cells of the training rows."""
        return None

    def fit(self, statistics: Any, from_text: bool) -> None:
        """Learn from the accumulator. `from_text`: the cells came from a format that has no types."""

    def summary(self, statistics: Any) -> dict[str, Any]:
        """Return, once it is fitted, what the model's profile says of this column. It must show no row."""
        return {}

    def state(self) -> dict[str, Any]:
        """What `fit` learned, as JSON values."""
        return {}

    def load_state(self, state: dict[str, Any]) -> None: ...

    def encode(self, cells: Any, notes: Notes) -> Array:
        """An input's cells as `[rows, ...]`: float32, where NaN may mark missing, or integers.

        Cells of unequal length give a `Ragged`, of finite floats or of integers from 1 up.
        """
        raise NotImplementedError(f"{self.__class__.__name__} needs a method encode(cells, notes).")

    # The rest is for outputs. As written, it suits a type whose `encode` gives floats to be predicted.

    output_size: int = 1  # Logits per row.

    @property
    def kept_logits(self) -> int:
        """About how many values of a row outlive its batch."""
        return 32 if self.stepwise else self.output_size

    @property
    def one_value(self) -> bool:
        """Whether an answer is one number, and not a list that may have the length 1."""
        return self.output_size == 1 and self.family in ("number", "binary")

    def truth(self, cells: Any, notes: Notes, training: bool) -> Any:
        """The cells as metrics see them. A missing one is filled only for training."""
        return self.encode(cells, notes)

    def known(self, truth: NDArray[Any]) -> NDArray[np.bool_]:
        """The rows that have a truth."""
        return ~np.isnan(truth).any(axis=tuple(range(1, truth.ndim)))

    def target(self, truth: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """What the loss is given, finite in every row, and the rows where the loss counts."""
        return np.nan_to_num(truth).astype(np.float32), self.known(truth)

    def class_weights(self) -> NDArray[np.float32] | None:
        return None

    @property
    def calibrates(self) -> bool:
        """Whether `calibrate` has anything to fit."""
        return False

    def calibration_notice(self, held_out: bool) -> str | None:
        """What the user should hear at the end of training, given whether any row was held out."""
        if self.calibrates and not held_out:
            return f"The output {quote(self.name)} is not calibrated, since no row was held out."
        return None

    def calibrate(self, logits: NDArray[np.float32], truth: NDArray[Any]) -> None:
        """Fit what `answer` needs on held-out rows, and keep it in `state`."""

    def overall_stats(self) -> Accumulator | None:
        """An accumulator of figures beyond the metrics, given predictions, probabilities and truths."""
        return None

    def answer(self, logits: NDArray[np.float32]) -> Answer:
        """From logits of `[rows, output_size]`."""
        return Answer(logits[:, 0] if self.output_size == 1 else logits, logits)

    def columns(self, answer: Answer) -> dict[str, pa.Array]:
        """The output's columns by suffix. With an answer of no rows, this gives the schema."""
        return {suffix: to_arrow(values) for suffix, values in self._plain_columns(answer).items()}

    def _plain_columns(self, answer: Answer) -> dict[str, Any]:
        """The columns as what `to_arrow` takes. A single row is quicker to read from that than from Arrow."""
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
    buffers = [None, pa.py_buffer(offsets.astype(np.int32))]
    return pa.Array.from_buffers(pa.list_(items.type), len(offsets) - 1, buffers, children=[items])


def to_arrow(values: Array | Picked) -> pa.Array:
    """Numbers of `[rows]`, or of `[rows, n]` as lists. `pa.array` would import pandas, which is slow."""
    if isinstance(values, Picked):
        return values.labels.take(to_arrow(values.places))
    if isinstance(values, Ragged):
        return to_lists(to_arrow(values.values), values.offsets)
    data = pa.py_buffer(np.ascontiguousarray(values))
    flat = pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, [None, data])
    return flat if values.ndim == 1 else to_lists(flat, np.arange(len(values) + 1) * values.shape[1])


def check_fill(strategy: str, fill_value: object) -> str:
    """The missing-value strategy. A `fill_value` on its own means fill_with_const."""
    return "fill_with_const" if strategy == "auto" and fill_value is not None else strategy
