"""The `set` type."""

import logging
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.errors import DataError, quote
from colonnade.features import decoding
from colonnade.features.base import Answer, to_arrow, to_lists
from colonnade.features.calibration import fit_temperature, fit_thresholds
from colonnade.features.letter_case import LetterCase, common_spellings, joined, joining_notice
from colonnade.features.notes import Notes
from colonnade.features.token_codes import RESERVED, TokenCounts
from colonnade.features.types.bag import Bag
from colonnade.features.types.category import MAX_CLASSES
from colonnade.features.types.labelled import label_weights, typed_labels
from colonnade.metrics.sets import SetStats
from colonnade.registry import register_feature_type
from colonnade.tables.parse.arrays import present
from colonnade.tables.parse.labels import LabelIndex
from colonnade.tables.parse.parsed import Context
from colonnade.tables.ragged import Ragged

logger = logging.getLogger("colonnade")


@register_feature_type("set")
class Set(Bag):
    """Any number of labels, each there or not. An empty cell is the empty set.

    An output's truth has a 0 or 1 for each class, and then the number of members that training never saw.
    """

    output_defaults = {  # noqa: RUF012
        "decoder": "classifier",
        "loss": "sigmoid_cross_entropy",
        "metrics": ["jaccard", "accuracy", "precision", "recall", "f1"],
        "threshold": None,
        "calibration": False,
    }
    family = "set"
    activation = "sigmoid"
    has_classes = True
    repeats = False

    top_k = 1
    temperature = 1.0
    thresholds: list[float]

    def __init__(self, *, letter_case: LetterCase = "auto", **keys: Any) -> None:
        super().__init__(**keys)
        self.letter_case: LetterCase = letter_case  # Of an output's classes.

    @property
    def classes(self) -> list[str]:
        """The labels that a set can have, most common first."""
        return self.vocabulary.tokens

    @property
    def output_size(self) -> int:  # type: ignore[override]
        return len(self.classes)

    @cached_property
    def labels(self) -> pa.Array:
        """The classes as an Arrow array, of integers if all of them are."""
        return typed_labels(self.classes)

    @cached_property
    def index(self) -> LabelIndex:
        """What finds the class of a member, however it is spelled."""
        return LabelIndex(self.classes)

    def missing(self, cells: pa.Array) -> NDArray[np.bool_]:
        drops = self.missing_value_strategy == "drop_row"
        return super().missing(cells) if drops else np.zeros(len(cells), np.bool_)

    def cells(self, array: pa.Array, context: Context, notes: Notes) -> pa.Array:
        if self.fill_value or self.missing_value_strategy == "drop_row":
            return super().cells(array, context, notes)
        if not self.is_output:
            notes.add("missing", ~present(array))
        return array

    def fit(self, statistics: TokenCounts, from_text: bool) -> None:
        joins = self.is_output and self.format_version >= 2
        if joins and (spellings := common_spellings(statistics.counts, self.letter_case)):
            logger.info(joining_notice(self.name, spellings))
            counts = joined(statistics.counts, spellings)  # A row with two spellings has counted twice.
            statistics.counts = Counter({key: min(count, statistics.rows) for key, count in counts.items()})
        super().fit(statistics, from_text)
        if self.is_output and not self.classes:
            raise DataError(f"The output {quote(self.name)} is empty in every row, so it has no classes.")
        if self.is_output and self.output_size > MAX_CLASSES:
            raise DataError(
                f"The output {quote(self.name)} has {self.output_size:,} classes, and the limit is "
                f"{MAX_CLASSES:,}. Lower its preprocessing.most_common."
            )
        given = self.output.threshold if self.is_output else None
        self.load_state(
            super().state() | {"thresholds": [0.5 if given is None else given] * self.output_size}
        )

    def state(self) -> dict[str, Any]:
        fitted = {"temperature": self.temperature, "thresholds": self.thresholds} if self.is_output else {}
        return super().state() | fitted

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        if self.is_output:
            self.temperature, self.thresholds = state.get("temperature", 1.0), state["thresholds"]
            self.cell_bytes = 16 * self.output_size

    def truth(self, cells: pa.Array, notes: Notes, training: bool) -> NDArray[np.uint8]:
        words, codes = self.split(cells)
        codes = codes.distinct()
        # Format 1 matched a member only as it was written.
        found = (
            self.index.lookup(words)
            if self.format_version >= 2
            else self.vocabulary.codes_of(words) - RESERVED
        )
        places = found[codes.values]
        unseen, owners = places < 0, codes.owners
        notes.add("with a member that is unseen", codes.any(unseen))
        truth = np.zeros((len(codes), self.output_size + 1), np.uint8)
        truth[owners[~unseen], places[~unseen]] = 1
        truth[:, -1] = np.bincount(owners[unseen], minlength=len(codes)).clip(max=255)
        return truth

    def known(self, truth: NDArray[np.uint8]) -> NDArray[np.bool_]:
        return np.ones(len(truth), np.bool_)

    def target(self, truth: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        return truth[:, : self.output_size].astype(np.float32), self.known(truth)

    def member_weights(self) -> NDArray[np.float32] | None:
        """Return the loss's weight for each class, in the rows that have it."""
        counts = np.array(self.vocabulary.counts)
        balanced = (self.vocabulary.rows - counts).clip(min=1) / counts
        return label_weights(self, self.classes, balanced.tolist())

    @property
    def calibrates(self) -> bool:
        return bool(self.output.calibration) or self.output.threshold is None

    def calibrate(self, logits: NDArray[np.float32], truth: NDArray[np.uint8]) -> None:
        truth = truth[:, :-1]
        if self.output.calibration:
            pairs = np.pad(logits.reshape(-1, 1), ((0, 0), (1, 0)))
            self.temperature = fit_temperature(pairs, truth.ravel().astype(np.int64))
        if self.output.threshold is None:
            self.thresholds = fit_thresholds(logits / self.temperature, truth)

    def overall_stats(self) -> SetStats:
        return SetStats(self)

    def answer(self, logits: NDArray[np.float32]) -> Answer:
        logits = logits / np.float32(self.temperature)
        probabilities = decoding.probabilities(np, logits, "set")
        members = decoding.chosen(probabilities, "set", np.array(self.thresholds, np.float32))
        return Answer(members, logits, probabilities)

    def columns(self, answer: Answer) -> dict[str, pa.Array]:
        assert answer.probabilities is not None
        chosen = Ragged.of_lengths(answer.predictions.nonzero()[1], answer.predictions.sum(axis=1))
        return {
            "predictions": to_lists(self.labels.take(to_arrow(chosen.values)), chosen.offsets),
            "probabilities": to_arrow(answer.probabilities),
        }
