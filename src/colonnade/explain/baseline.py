"""The row that attributions are measured from, and the number that they explain."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.errors import ConfigError, quote, suggest
from colonnade.explain.mixing import InputColumns
from colonnade.features.base import Answer, FeatureType
from colonnade.features.types.labelled import Labelled
from colonnade.features.types.number import Number
from colonnade.predict.pipeline import EncodedRows, Pipeline
from colonnade.tables.frames import record_batch
from colonnade.tables.parse.labels import label_key
from colonnade.tables.source import Batch

logger = logging.getLogger("colonnade")


def baseline_row(columns: InputColumns, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the baseline's cell for each column: the `given` one, or else a typical one from training.

    It follows from the training statistics alone, so a row's attributions are the same in any table.
    """
    if not isinstance(given, Mapping | None):
        raise ConfigError(f"baseline takes a dict of column names and values, not {quote(given)}.")
    for name in (given or {}).keys() - columns.names:
        raise ConfigError(f"baseline: {quote(name)} is not an input column. {suggest(name, columns.names)}")
    return {name: _typical(features[0]) for name, features in columns.features.items()} | dict(given or {})


def _typical(feature: FeatureType) -> Any:
    if isinstance(feature, Labelled) and any(feature.counts):
        return feature.keys[int(np.argmax(feature.counts))]
    if not isinstance(feature, Number) or not feature.scale.knots:
        return None
    scale = feature.scale
    median = float(scale.undo(np.array([scale.median], np.float32))[0])
    # The median is kept in float32, so 37 comes back as 36.9999998.
    rounded = (round(median, digits) + 0.0 for digits in range(16))
    return next((each for each in rounded if scale.apply(np.array([each]))[0] == scale.median), median)


def encoded(single: Pipeline, columns: InputColumns, row: Mapping[str, Any]) -> EncodedRows:
    """Encode the baseline row, and refuse cells that the model can't read. `single` has no source."""
    cells = {each.spec.column: row[name] for name, own in columns.features.items() for each in own}
    rows = single.encode(Batch(record_batch(cells, single.reader.names), np.zeros(1, np.int64)))
    for name, features in columns.features.items():
        notes = single.reader.columns[features[0].name].notes
        if "unreadable" in notes.counts:
            raise ConfigError(
                f"baseline: {quote(row[name])} can't be read as the {features[0].type} {quote(name)}."
            )
        if isinstance(feature := features[0], Labelled) and feature.unseen_kind in notes.counts:
            raise ConfigError(
                f"baseline: the model knows no label {quote(row[name])} of {quote(name)}. "
                f"{suggest(row[name], feature.keys)}"
            )
        if row[name] is not None and notes.counts:
            logger.warning(f"The baseline of {quote(name)}: {notes.describe(numbered=False)}.")
    return rows


class Explained:
    """One number of an output: a class's probability, a prediction, or the mean of a predicted list."""

    def __init__(self, feature: Any, label: Any) -> None:
        self.feature, self.name = feature, feature.name
        keys = [label_key(each) for each in feature.classes] if feature.has_classes else []
        self.asked = keys.index(label_key(label)) if label is not None and label_key(label) in keys else None

    def classes(self, answer: Answer) -> NDArray[np.int64] | None:
        """Return the class to explain in each row, or None for an output without classes.

        It is the class that was asked for, or else a binary output's positive one, or else the likeliest.
        """
        if not self.feature.has_classes or answer.probabilities is None:
            return None
        fixed = 1 if self.asked is None and self.feature.family == "binary" else self.asked
        likeliest = answer.probabilities.argmax(axis=1)
        return likeliest if fixed is None else np.full_like(likeliest, fixed)

    def values(self, answer: Answer, classes: NDArray[np.int64] | None) -> NDArray[np.float64]:
        """Return the explained number of each row, given the classes that `classes` chose."""
        if classes is None or answer.probabilities is None:
            return np.asarray(answer.predictions, np.float64).reshape(len(answer.logits), -1).mean(axis=1)
        return np.take_along_axis(answer.probabilities, classes[:, None], axis=1)[:, 0].astype(np.float64)


def has_number(feature: FeatureType) -> bool:
    """Return whether an output answers with a probability or a number, which attributions can explain."""
    return not feature.stepwise and (
        feature.has_classes
        or np.asarray(feature.answer(np.zeros((1, feature.output_size), np.float32)).predictions).dtype.kind
        in "fiub"
    )


def explained(outputs: list[FeatureType], label: Any) -> list[Explained]:
    """Return an `Explained` for each output that has a number. `label` is the class to explain, or None."""
    found = [Explained(feature, label) for feature in outputs if has_number(feature)]
    if not found:
        raise ConfigError(
            f"Attributions explain a number or a probability, and the {outputs[0].type} output "
            f"{quote(outputs[0].name)} has neither. Ask for the columns' importance instead."
        )
    if label is not None and all(each.asked is None for each in found):
        labels = [own for each in found if each.feature.has_classes for own in each.feature.classes]
        raise ConfigError(f"label: no output has the class {quote(label)}. {suggest(label, labels)}")
    return found
