"""A model's answers and the true ones as doubles, under the names that MLlib's evaluators read by default."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame, types

from colonnade.errors import quote
from colonnade.features.base import Answer
from colonnade.features.types.labelled import Labelled
from colonnade.features.types.number import Number
from colonnade.predict.fitted import FittedModel
from colonnade.spark.columns import empty_source, has_column
from colonnade.spark.wording import warn, warn_of_taken
from colonnade.tables.parse.labels import MISSING

LABEL, OTHER_LABEL = "label", "indexedLabel"
POSITIVE_ABOVE = 0.5  # The binary evaluator takes any label above this for the positive class.


@dataclass(frozen=True)
class EvaluatorColumns:
    """The columns that one output adds to one frame for an evaluator.

    Args:
        output: The output's name.
        numbers: The number that stands for each class, or None if the output is a number itself.
        answers: Which of `prediction` and `rawPrediction` are added.
        target: The frame's column of true answers, or None if no label is added.
        label: The name of the column that holds those as doubles.
    """

    output: str
    numbers: NDArray[np.float64] | None
    answers: list[str]
    target: str | None
    label: str

    @classmethod
    def of(cls, model: FittedModel, frame: DataFrame) -> Self | None:
        """Return what to add to the frame, or None unless the model has one class or number to predict."""
        feature, *others = model.layout.outputs
        if others or not isinstance(feature, Labelled | Number):
            return None
        target = empty_source(frame.columns).find(feature.spec.column)
        is_label = target is not None and target.lower() == LABEL
        # An evaluator reads such a column as it is, so the predictions must be numbered as it numbers them.
        is_ready = is_label and isinstance(frame.schema[target].dataType, types.NumericType)
        numbers, wanted = None, ["prediction"]
        if isinstance(feature, Labelled):
            values = _values(feature.labels)
            is_ready = is_ready and values is not None
            # A row's prediction is the same whether or not its true answer is beside it.
            would_be = (
                target is None and feature.spec.column.lower() == LABEL and _are_numbers(feature.labels)
            )
            numbers = values if is_ready or would_be else _class_numbers(feature.labels)
            assert numbers is not None
            if len(numbers) == 2 and numbers.min() <= POSITIVE_ABOVE < numbers.max():
                wanted.append("rawPrediction")
            elif len(numbers) == 2 and is_ready:
                _warn_of_one_side(numbers)
        answers = []
        for name in wanted:
            if has_column(frame, name):
                warn_of_taken(name, "Drop or rename it, or set evaluatorCols=False.")
            else:
                answers.append(name)
        label = OTHER_LABEL if has_column(frame, LABEL) else LABEL
        if is_ready:
            target = None
        elif target and has_column(frame, label):
            warn_of_taken(label, "Drop or rename it, or set evaluatorCols=False.")
            target = None
        elif target and label != LABEL:
            warn_of_taken(LABEL, f"Give it labelCol={OTHER_LABEL!r}, or set evaluatorCols=False.")
        return cls(feature.name, numbers, answers, target, label)

    def answer_arrays(self, answer: Answer) -> list[pa.Array]:
        """Return the `answers` columns for a batch."""
        if self.numbers is None:
            found = {"prediction": answer.predictions}
        else:
            assert answer.probabilities is not None
            found = {
                "prediction": self.numbers[answer.predictions],
                "rawPrediction": answer.probabilities[:, self.numbers.argmax()],
            }
        return [pa.array(np.asarray(found[name], np.float64)) for name in self.answers]

    def label_array(self, feature: Any, cells: Any) -> pa.Array:
        """Return the `label` column for the output's cells. A missing one is null."""
        if self.numbers is None:
            return pa.array(cells, pa.float64(), mask=np.isnan(cells))
        codes = feature.lookup(cells)
        # A class that training never saw gets a number that is never predicted, so it counts as an error.
        values = np.where(codes >= 0, self.numbers[codes.clip(0)], self.numbers.max() + 1)
        return pa.array(values, mask=codes == MISSING)


def _are_numbers(labels: pa.Array) -> bool:
    return pa.types.is_integer(labels.type) or pa.types.is_floating(labels.type)


def _values(labels: pa.Array) -> NDArray[np.float64] | None:
    """Return the number that each label spells, or None if some label is a word."""
    try:
        return np.array(labels.to_pylist(), np.float64)
    except (TypeError, ValueError):
        return None


def _class_numbers(labels: pa.Array) -> NDArray[np.float64]:
    """Number the classes by their positions, or by their own values if those are numbers.

    Two numbers become 0 and 1, so that the binary evaluator can tell them apart.
    """
    if not _are_numbers(labels):
        return np.arange(len(labels), dtype=np.float64)
    values = np.array(labels.to_pylist(), np.float64)
    return values if len(values) != 2 else (values == values.max()).astype(np.float64)


def _warn_of_one_side(numbers: NDArray[np.float64]) -> None:
    warn(
        [
            f"The column {quote(LABEL)} holds the classes {numbers.min():g} and {numbers.max():g}, which "
            "BinaryClassificationEvaluator would count as one class. So 'rawPrediction' is left out, and "
            "that evaluator fails. To use it, train on the classes 0 and 1, or give the column another name."
        ]
    )
