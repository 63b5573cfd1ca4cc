"""What the `binary` and `category` types share: classes, and the way back to their labels."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.errors import ConfigError, quote, suggest
from colonnade.features.base import Answer, FeatureType, Picked
from colonnade.features.calibration import fit_temperature
from colonnade.features.notes import Notes
from colonnade.features.vocabulary import LabelCounts
from colonnade.metrics.overall import OverallStats
from colonnade.tables import strings
from colonnade.tables.parse.labels import MISSING, PLAIN_INTEGER, UNSEEN, LabelIndex, label_key

MAX_PROBABILITY_COLUMNS = PROFILE_LABELS = 100


def typed_labels(labels: list[str]) -> pa.Array:
    """Return labels that were read as text as an Arrow array, of integers if all are plain integers."""
    array = strings.array(labels)
    return array.cast(pa.int64()) if all(map(PLAIN_INTEGER.fullmatch, labels)) else array


def label_weights(feature: FeatureType, keys: list[str], balanced: list[float]) -> NDArray[np.float32] | None:
    """Return the config's `class_weights` in the order of the keys, or None if it has none.

    `balanced` are the weights to use where the config says "balanced".
    """
    given, path = feature.output.loss["class_weights"], f"The loss.class_weights of {quote(feature.name)}"
    if given == "balanced":
        given = balanced
    elif isinstance(given, dict):
        named, given = given, [1.0] * len(keys)
        positions = LabelIndex(keys).lookup(strings.array([label_key(label) for label in named]))
        for position, (label, weight) in zip(positions, named.items(), strict=True):
            if position < 0:
                raise ConfigError(f"{path} name {quote(label)}, which isn't a class. {suggest(label, keys)}")
            given[position] = weight
    elif given is not None and len(given) != len(keys):
        raise ConfigError(
            f"{path} have {len(given)} entries for {len(keys)} classes. "
            f"Name the labels, as in {{{keys[0]}: 2.0}}."
        )
    return None if given is None else np.array(given, np.float32)


class Labelled(FeatureType):
    """The base of the types in which each cell is one class, which are `binary` and `category`."""

    has_classes = True
    stacked = True

    keys: list[str]  # The classes' identities.
    classes: list[str]  # The same, as written in the training data.
    counts: list[int]  # Training rows of each class.
    label_type = "string"
    fill: int | None = None  # The class that stands for a missing cell.
    temperature = 1.0
    unseen_kind = "unseen"
    # Other ways in which training wrote an input's keys. `lookup` finds them without this list, but an
    # exported graph can only look texts up in a table.
    spellings: Sequence[str] = ()

    @property
    def top_k(self) -> int:
        """How many of the likeliest classes count as a hit."""
        return self.output.top_k or 1

    @cached_property
    def index(self) -> LabelIndex:
        """What finds the class of a cell, however it is spelled."""
        return LabelIndex(self.keys)

    @cached_property
    def labels(self) -> pa.Array:
        """The classes as an Arrow array, in the type that the training column had."""
        return strings.array(self.classes).cast(self.label_type)

    def missing(self, cells: pa.Array) -> NDArray[np.bool_]:
        return LabelIndex([]).lookup(cells) == MISSING

    def statistics(self) -> LabelCounts:
        return LabelCounts(self.spec.column)

    def set_classes(
        self, keys: list[str], counts: dict[str, int], seen: LabelCounts, from_text: bool
    ) -> None:
        """Fix the classes, and for an output, the spelling and the type in which they are predicted.

        Args:
            keys: The classes' identities, in order.
            counts: The training rows of each key.
            seen: The column's statistics, which know how each label was written.
            from_text: Whether the cells came from a format that has no types.
        """
        self.keys = self.classes = keys
        self.counts = [counts.get(key, 0) for key in keys]
        if not self.is_output:
            return
        self.classes = [seen.as_written(key) for key in keys]
        if from_text:
            self.label_type = str(typed_labels(self.classes).type)
        elif len(seen.types) == 1:
            self.label_type = min(seen.types).removeprefix("large_")
            try:
                self.labels  # noqa: B018
            except (ValueError, pa.ArrowException):  # A type with no name or no text form.
                self.label_type = "string"

    def summary(self, statistics: LabelCounts) -> dict[str, Any]:
        # Only labels that the model keeps anyway are named, so that the profile shows no rare one.
        labels = dict(zip(self.keys[:PROFILE_LABELS], self.counts, strict=False))
        return {
            "labels": labels,
            "other_labels": max(sum(statistics.result().counts.values()) - sum(labels.values()), 0),
        }

    def state(self) -> dict[str, Any]:
        state = {"keys": self.keys, "counts": self.counts, "fill": self.fill, "unseen_kind": self.unseen_kind}
        if self.is_output:
            state |= {"classes": self.classes, "label_type": self.label_type, "temperature": self.temperature}
        return state | ({"spellings": self.spellings} if self.spellings else {})

    def load_state(self, state: dict[str, Any]) -> None:
        self.keys, self.counts, self.fill = state["keys"], state["counts"], state["fill"]
        self.classes, self.unseen_kind = state.get("classes", self.keys), state["unseen_kind"]
        self.spellings = state.get("spellings", ())
        if self.is_output:
            self.label_type, self.temperature = state["label_type"], state["temperature"]

    def lookup(self, cells: pa.Array) -> NDArray[np.int64]:
        """Return each cell's class position, or MISSING, or UNSEEN."""
        return self.index.lookup(cells)

    def codes(self, cells: pa.Array, notes: Notes, fill: bool = True) -> NDArray[np.int64]:
        """Return what `lookup` does, with the odd cells counted in `notes`.

        With `fill`, a missing cell gets the class that the missing-value strategy chose, if it chose one.
        """
        codes = self.lookup(cells)
        if np.count_nonzero(codes < 0):
            missing = codes == MISSING
            notes.add("missing", missing)
            notes.add(self.unseen_kind, codes == UNSEEN)
            if fill and self.fill is not None:
                codes[missing] = self.fill
        return codes

    def truth(self, cells: pa.Array, notes: Notes, training: bool) -> NDArray[np.int64]:
        codes = self.codes(cells, notes, fill=training)
        return np.where(codes == UNSEEN, len(self.keys), codes)

    def known(self, truth: NDArray[np.int64]) -> NDArray[np.bool_]:
        return truth != MISSING

    def target(self, truth: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        counts = (truth >= 0) & (truth < len(self.keys))
        return np.where(counts, truth, 0), counts

    def class_weights(self) -> NDArray[np.float32] | None:
        """Return the loss's weight for each class, from the config."""
        if (positive := self.output.loss["positive_class_weight"]) is not None:
            return np.array([1.0, positive], np.float32)
        balanced = [sum(self.counts) / (len(self.counts) * max(count, 1)) for count in self.counts]
        return label_weights(self, self.keys, balanced)

    @property
    def calibrates(self) -> bool:
        return bool(self.output.calibration)

    def calibrate(self, logits: NDArray[np.float32], truth: NDArray[np.int64]) -> None:
        _, counts = self.target(truth)
        if self.activation == "sigmoid":
            logits = np.pad(logits, ((0, 0), (1, 0)))
        self.temperature = fit_temperature(logits[counts], truth[counts]) if counts.any() else 1.0

    def overall_stats(self) -> OverallStats:
        return OverallStats(self)

    def _plain_columns(self, answer: Answer) -> dict[str, Any]:
        chosen, probabilities = answer.predictions, answer.probabilities
        assert probabilities is not None
        columns = {
            "predictions": Picked(chosen, self.labels),
            "probability": probabilities[np.arange(len(chosen)), chosen],
            "probabilities": probabilities,
        }
        if len(self.classes) <= MAX_PROBABILITY_COLUMNS:
            columns |= {
                f"probabilities_{label}": probabilities[:, at] for at, label in enumerate(self.classes)
            }
        return columns
