"""A model's answers and the true ones as doubles, under the names that MLlib's evaluators read by default."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame, types

from colonnade.features.base import Answer
from colonnade.features.types.labelled import Labelled
from colonnade.features.types.number import Number
from colonnade.predict.fitted import FittedModel
from colonnade.spark.columns import empty_source, has_column
from colonnade.spark.wording import warn_of_taken
from colonnade.tables.parse.labels import MISSING

LABEL, OTHER_LABEL = "label", "indexedLabel"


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
        is_ready = is_label and isinstance(frame.schema[target].dataType, types.NumericType)
        numbers = _class_numbers(feature, is_ready) if isinstance(feature, Labelled) else None
        answers = []
        for name in ["prediction", "rawPrediction"][: 2 if numbers is not None and len(numbers) == 2 else 1]:
            if has_column(frame, name):
                warn_of_taken(name, "Drop or rename it, or set evaluatorCols=False.")
            else:
                answers.append(name)
        label = OTHER_LABEL if has_column(frame, LABEL) else LABEL
        if target and label != LABEL and not is_label:
            warn_of_taken(LABEL, f"Give it labelCol={OTHER_LABEL!r}, or set evaluatorCols=False.")
        return cls(
            feature.name, numbers, answers, None if is_ready or has_column(frame, label) else target, label
        )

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


def _class_numbers(feature: Labelled, keeps_values: bool) -> NDArray[np.float64]:
    """Number the classes by their positions, or by their own values if those are numbers.

    Two numbers become 0 and 1, since the binary evaluator takes any label above a half for the positive one.
    """
    labels = feature.labels
    if not (pa.types.is_integer(labels.type) or pa.types.is_floating(labels.type) or keeps_values):
        return np.arange(len(labels), dtype=np.float64)
    values = np.array(labels.to_pylist(), np.float64)
    return values if keeps_values or len(values) != 2 else (values == values.max()).astype(np.float64)
