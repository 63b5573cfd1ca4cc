"""The `category` type."""

import logging
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import Field

from colonnade.errors import ConfigError, DataError, quote, suggest
from colonnade.features import decoding
from colonnade.features.base import Answer, check_fill
from colonnade.features.letter_case import LetterCase, common_spellings, joined, joining_notice
from colonnade.features.notes import Notes
from colonnade.features.privacy import keepable, without_stray_contacts
from colonnade.features.types.labelled import Labelled
from colonnade.features.vocabulary import LabelCounts, by_frequency
from colonnade.registry import register_feature_type
from colonnade.tables import strings
from colonnade.tables.parse.arrays import TEXT, plain
from colonnade.tables.parse.labels import UNSEEN, label_key

logger = logging.getLogger("colonnade")

MAX_CLASSES = 50_000
NUMBERED = re.compile(r"(\D*?)((?:^-)?\d+(?:\.\d+)?)(\D*)")
MANY_LABELS = 100  # In format 1, only an input with more labels left out those that it saw once.
RESERVED = 2  # Code 0 is any label outside the vocabulary, and code 1 is a missing cell.


@register_feature_type("category")
class Category(Labelled):
    """One label of many. Encodes to an integer below `size`: 0 unseen, 1 missing, then the classes."""

    input_defaults = {"encoder": "dense"}  # noqa: RUF012
    output_defaults = {  # noqa: RUF012
        "decoder": "classifier",
        "loss": "softmax_cross_entropy",
        "metrics": ["accuracy", "hits_at_k", "precision", "recall", "f1"],
        "top_k": 3,
        "calibration": False,
    }
    family = "category"
    activation = "softmax"

    def __init__(
        self,
        missing_value_strategy: Annotated[
            Literal["auto", "fill_with_const", "fill_with_mode", "drop_row", "ffill", "bfill"],
            Field(description="auto: a missing input is a label of its own."),
        ] = "auto",
        fill_value: str | int | float | bool | None = None,
        most_common: Annotated[int | None, Field(gt=0, description="Keep only this many labels.")] = None,
        lowercase: bool = False,
        letter_case: LetterCase = "auto",
    ) -> None:
        self.missing_value_strategy = check_fill(missing_value_strategy, fill_value)
        self.fill_value, self.most_common, self.lowercase = label_key(fill_value), most_common, lowercase
        self.letter_case: LetterCase = letter_case
        self.reserved_counts = [0] * RESERVED

    @property
    def size(self) -> int:
        """The number of codes: one for each class, one for unseen labels and one for missing cells."""
        return RESERVED + len(self.keys)

    @property
    def output_size(self) -> int:  # type: ignore[override]
        return len(self.keys)

    def fit(self, statistics: LabelCounts, from_text: bool) -> None:
        counts, missing = statistics.result().counts, statistics.missing
        fill = self.fill_value if self.missing_value_strategy == "fill_with_const" else None
        if self.lowercase:
            original, counts, fill = counts, {}, fill and fill.lower()
            for key, count in original.items():
                counts[key.lower()] = counts.get(key.lower(), 0) + count
        if fill is not None:
            counts = {fill: 0} | counts  # It may be another spelling of a label.
        spellings = common_spellings(counts, self.letter_case) if self.format_version >= 2 else {}
        if spellings:
            counts, fill = joined(counts, spellings), fill and spellings.get(fill, fill)
        rows = sum(counts.values()) + missing
        if self.missing_value_strategy == "fill_with_mode":
            # The mode is saved, so it must be a label that may be.
            modes = self._kept(counts, rows) if self.format_version >= 2 else counts
            fill = by_frequency(modes)[0] if modes else None
        if fill is not None:
            counts, missing = counts | {fill: counts.get(fill, 0) + missing}, 0
        keys = by_frequency(self._kept(counts, rows))[: self.most_common]
        if fill is not None and fill not in keys:
            keys.append(fill)
        if self.is_output and len(keys) > MAX_CLASSES:
            raise DataError(
                f"The output {quote(self.name)} has {len(keys):,} classes, and the limit is {MAX_CLASSES:,}. "
                "If it is a quantity, make it a number. Else set its preprocessing.most_common."
            )
        self.set_classes(keys, counts, statistics, from_text)
        self.fill = None if fill is None else keys.index(fill)
        self.reserved_counts = [sum(counts.values()) - sum(self.counts), missing]
        if len(keys) < len(counts):
            self.unseen_kind = "unseen or too rare to learn"
        if spellings and self.is_output:
            logger.info(joining_notice(self.name, spellings))
        elif spellings:
            known = set(keys)
            self.spellings = [spelling for spelling, key in spellings.items() if key in known]

    def _kept(self, counts: dict[str, int], rows: int) -> dict[str, int]:
        """The labels that get a code of their own. An output keeps its rare ones, which are answers."""
        if self.is_output:
            return without_stray_contacts(counts) if self.format_version >= 2 else counts
        if self.format_version >= 2:
            return keepable(counts, rows, self.spec.column)
        return {key: count for key, count in counts.items() if count > 1 or len(counts) <= MANY_LABELS}

    def place(self, given: int | str, key: str) -> int:
        """Return the position of the class that a config's `key` names, by its label or its position."""
        place = given if isinstance(given, int) else int(self.lookup(strings.array([given]))[0])
        if not 0 <= place < len(self.keys):
            raise ConfigError(
                f"The {key} of {quote(self.name)} is {quote(given)}, which is no label, and no position from "
                f"0 to {len(self.keys) - 1}. Write a label as text. {suggest(given, self.keys)}"
            )
        return place

    def ranks(self, order: Sequence[object] | None) -> list[int]:
        """Return each class's rank in the given order of labels, or else by the one number that each has."""
        if order is None:
            parts = [NUMBERED.fullmatch(key) for key in self.keys]
            sizes = [float(each[2]) for each in parts if each]
            # "1 star" and "2 stars" count one thing, but "2 years" and "6 months" don't.
            units = {(each[1], each[3].removesuffix("s")) if each else None for each in parts}
            problem = "don't each have one number of one thing" if None in units or len(units) > 1 else ""
        else:
            places = self.lookup(strings.array([label_key(label) for label in order])).tolist()
            lacking = [key for at, key in enumerate(self.keys) if at not in places]
            sizes = [] if lacking else [places.index(at) for at in range(len(self.keys))]
            problem = f"include {quote(lacking[0])}" if lacking else ""
        if problem:
            raise ConfigError(
                f"The labels of {quote(self.name)} {problem}. List all in loss.order, from the lowest up."
            )
        return np.argsort(np.argsort(sizes, kind="stable")).tolist()

    def state(self) -> dict[str, Any]:
        return super().state() | {"reserved_counts": self.reserved_counts}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.reserved_counts = state["reserved_counts"]

    def lookup(self, cells: pa.Array) -> NDArray[np.int64]:
        if self.lowercase and (cells := plain(cells)).type.id in TEXT:
            cells = pc.utf8_lower(cells)
        return super().lookup(cells)

    def encode(self, cells: pa.Array, notes: Notes) -> NDArray[np.int64]:
        codes = self.codes(cells, notes)
        if not self.reserved_counts[1]:  # Training never saw a missing cell, so nothing is known of one.
            codes[codes < 0] = UNSEEN
        codes += RESERVED
        return codes

    def answer(self, logits: NDArray[np.float32]) -> Answer:
        logits = logits / np.float32(self.temperature)
        probabilities = decoding.probabilities(np, logits, "category")
        return Answer(decoding.chosen(probabilities, "category", None), logits, probabilities)
