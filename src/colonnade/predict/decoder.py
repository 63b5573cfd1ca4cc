"""From a predictor's logits to the columns of the result."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from colonnade.errors import ConfigError, quote
from colonnade.features.base import Answer, FeatureType, first_row, to_arrow
from colonnade.features.layout import Layout
from colonnade.features.matrix import InputMatrix
from colonnade.features.notes import Notes
from colonnade.features.types.number import Number
from colonnade.features.written import Written
from colonnade.predict.predictor import Inputs, Logits
from colonnade.tables.ragged import concatenate


class Decoder(ABC):
    """Makes answers of logits, and columns of answers. Its schema is known before any row."""

    schema: pa.Schema
    width: int  # About how many values of a row are held until it is written.
    notes: dict[str, Notes]  # By output, what was odd in its answers.

    @abstractmethod
    def answers(self, parts: Sequence[Logits], order: Any) -> dict[str, Any]:
        """Join the logits of several batches, put their rows in `order`, and return the answers by name."""

    @abstractmethod
    def columns(self, answers: dict[str, Any]) -> list[pa.Array]:
        """Return the answers as the columns of `schema`."""

    def add_doubt(self, answers: dict[str, Any], inputs: Inputs) -> None:  # noqa: B027 - few need to
        """Note in the answers what the rows' inputs say of how far they can be trusted."""

    def first_row(self, answers: dict[str, Any]) -> list[Any]:
        """Return the first row of `columns`, as Python values."""
        return [column[0].as_py() for column in self.columns(answers)]

    def describe(self) -> str:
        """Return the settings that change the columns' values, and that the schema doesn't show."""
        return ""


class Predictions(Decoder):
    """Each output's predictions and probabilities, and if asked, its logits and an interval."""

    def __init__(self, layout: Layout, logits: bool = False, interval: float | None = None) -> None:
        self.outputs, self.logits, self.interval = layout.outputs, logits, interval
        if interval is not None and not (isinstance(interval, float) and 0 < interval < 1):
            raise ConfigError(
                f"interval must be a share between 0 and 1, such as 0.9, not {quote(interval)}."
            )
        if interval is not None and not any(isinstance(each, Number) for each in self.outputs):
            raise ConfigError("interval is for number outputs, and this model has none. Leave it out.")
        self.matrix = InputMatrix(layout) if interval is not None and not layout.joint else None
        self.schema, self.width = self._schema(), sum(each.kept_logits for each in self.outputs)
        self.notes = {
            each.name: Notes() for each in self.outputs if each.stepwise and each.output.source is None
        }

    def answers(self, parts: Sequence[Logits], order: Any) -> dict[str, Answer]:
        answers = {}
        feature: Any
        for feature in self.outputs:
            own = [part[feature.name] for part in parts]
            logits = (
                own[0] if len(own) == 1 else Written.joined(own) if feature.stepwise else concatenate(own)
            )
            answers[feature.name] = feature.answer(logits := logits[order])
            if feature.name in self.notes:
                feature.note_answer(logits, self.notes[feature.name])
        return answers

    def add_doubt(self, answers: dict[str, Answer], inputs: Inputs) -> None:
        if self.matrix is not None:
            beyond = self.matrix.beyond(inputs)
            for answer in answers.values():
                answer.beyond = beyond

    def columns(self, answers: dict[str, Answer]) -> list[pa.Array]:
        return [
            array for each in self.outputs for array in self._by_suffix(each, answers[each.name]).values()
        ]

    def first_row(self, answers: dict[str, Answer]) -> list[Any]:
        if self.logits or self.interval is not None:
            return super().first_row(answers)
        return [value for each in self.outputs for value in first_row(each, answers[each.name]).values()]

    def describe(self) -> str:
        return f"interval {self.interval}"

    def _by_suffix(self, feature: FeatureType, answer: Answer) -> dict[str, pa.Array]:
        columns = feature.columns(answer)
        if self.interval is not None and isinstance(feature, Number):
            columns |= feature.interval(answer, self.interval)
        if self.logits:
            columns["logits"] = to_arrow(answer.logits[:, 0] if feature.one_value else answer.logits)
        return columns

    def _schema(self) -> pa.Schema:
        fields: dict[str, tuple[pa.DataType, str]] = {}
        for feature in self.outputs:
            no_rows: Any = (
                Written.nothing() if feature.stepwise else np.empty((0, feature.output_size), np.float32)
            )
            for suffix, column in self._by_suffix(feature, feature.answer(no_rows)).items():
                name = f"{feature.name}_{suffix}"
                if name in fields:
                    raise ConfigError(
                        f"The outputs {quote(fields[name][1])} and {quote(feature.name)} would both write "
                        f"the column {quote(name)}. Give one of them another name, and keep its `column`."
                    )
                fields[name] = column.type, feature.name
        return pa.schema([(name, kind) for name, (kind, _) in fields.items()])


class FloatLists(Decoder):
    """What the predictor gives, as it is: a column of float lists for each name, such as a layer's."""

    def __init__(self, names: Sequence[str], width: int) -> None:
        self.schema = pa.schema([(name, pa.list_(pa.float32())) for name in names])
        self.width, self.notes = width, {}

    def answers(self, parts: Sequence[Logits], order: Any) -> dict[str, Any]:
        return {name: concatenate([part[name] for part in parts])[order] for name in self.schema.names}

    def columns(self, answers: dict[str, Any]) -> list[pa.Array]:
        return list(map(to_arrow, answers.values()))
