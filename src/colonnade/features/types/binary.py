"""The `binary` type."""

import logging
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from colonnade.errors import ConfigError, DataError, quote, suggest
from colonnade.features import decoding
from colonnade.features.base import FORMAT_VERSION, HELD_OUT, Answer, check_fill
from colonnade.features.calibration import fit_threshold
from colonnade.features.notes import Notes
from colonnade.features.privacy import keepable
from colonnade.features.types.labelled import Labelled
from colonnade.features.vocabulary import LabelCounts, by_frequency
from colonnade.registry import register_feature_type
from colonnade.tables.parse.labels import (
    MISSING,
    MISSING_WORDS,
    UNSEEN,
    LabelIndex,
    label_key,
    loose_key,
    truth,
)

logger = logging.getLogger("colonnade")

STRAY_SHARE = 0.05  # Up to this share of an input's cells may be neither of its two labels.
OPPOSITES = {"0": "1", "no": "yes", "false": "true", "n": "y", "f": "t", "off": "on"}
OPPOSITES |= {true: false for false, true in OPPOSITES.items()}
NOT_LABELS = LabelIndex(sorted(MISSING_WORDS - {""}))

Label = str | int | float | bool | None


def two_sides(counts: dict[str, int]) -> dict[str, int]:
    """Return the counts with the spellings of one label (Yes, yes, TRUE) joined, the commonest first.

    Each label goes under its commonest spelling. Words for a missing value are left out, unless one of them
    is a label here.
    """
    spellings: dict[str, list[str]] = {}
    for key in by_frequency(counts):
        spellings.setdefault(loose_key(key), []).append(key)
    joined = {keys[0]: sum(counts[key] for key in keys) for keys in spellings.values()}
    if len(joined) == 1 and len(counts) == 2 and truth(min(counts)) is None:
        joined = counts  # "a" and "A" are the two labels.
    real = {key: count for key, count in joined.items() if key.casefold() not in MISSING_WORDS}
    # "NA" is one of the two labels beside "EU", but not beside "yes", nor beside two others.
    if len(real) >= 2 or all(truth(key) is not None for key in real):
        joined = real
    return {key: joined[key] for key in by_frequency(joined)}


@register_feature_type("binary")
class Binary(Labelled):
    """One of two labels, the negative and then the positive. Encodes to 0 or 1."""

    output_defaults = {  # noqa: RUF012
        "decoder": "regressor",
        "loss": "binary_weighted_cross_entropy",
        "metrics": ["accuracy", "roc_auc", "average_precision", "precision", "recall", "specificity", "f1"],
        "threshold": 0.5,
        "calibration": False,
    }
    family = "binary"
    activation = "sigmoid"
    fitted_threshold: float | None = None

    def __init__(
        self,
        missing_value_strategy: Annotated[
            Literal[
                "auto",
                "fill_with_const",
                "fill_with_mode",
                "fill_with_false",
                "fill_with_true",
                "drop_row",
                "ffill",
                "bfill",
            ],
            Field(description="auto: a missing input lies between the two labels."),
        ] = "auto",
        fill_value: Label = None,
        fallback_true_label: Annotated[
            Label,
            Field(description="The positive label. Default: yes or the like, else an output's rarer one."),
        ] = None,
    ) -> None:
        self.missing_value_strategy = check_fill(missing_value_strategy, fill_value)
        self.fill_value, self.true_label = fill_value, label_key(fallback_true_label)
        self.has_missing = False

    @property
    def neutral(self) -> float:
        """The share of training rows with the positive label, which stands in for a missing input."""
        return self.counts[1] / max(sum(self.counts), 1)

    def fit(self, statistics: LabelCounts, from_text: bool) -> None:
        counts = two_sides(statistics.result().counts)
        keys, rows = list(counts)[:2], sum(counts.values())
        stray = rows - sum(counts[key] for key in keys)
        if stray and (self.is_output or stray > STRAY_SHARE * rows):
            shown = ", ".join(f"{quote(key)} ({count:,})" for key, count in list(counts.items())[:5])
            raise DataError(
                f"Column {quote(self.spec.column)} is declared binary, but has {len(counts):,} labels: "
                f"{shown}. Give it the type category, or correct the cells."
            )
        named = self.true_label is not None or self.fill_value is not None
        if self.format_version >= 2 and not self.is_output and not named:
            kept = keepable(counts, rows + statistics.missing, self.spec.column)
            keys = [key for key in keys if key in kept or truth(key) is not None]
        self.set_classes(self._pair(keys, rows), counts, statistics, from_text)
        self.has_missing = statistics.missing + sum(statistics.counts.values()) > sum(self.counts)
        fills = {
            "fill_with_false": 0,
            "fill_with_true": 1,
            "fill_with_mode": int(self.counts[1] > self.counts[0]),
        }
        self.fill = fills.get(self.missing_value_strategy)
        if self.missing_value_strategy == "fill_with_const":
            self.fill = 0 if self.fill_value is None else self._side(self.fill_value, self.keys, "fill_value")

    def _pair(self, keys: list[str], rows: int) -> list[str]:
        """Return two labels, making up those that training didn't see."""
        if len(keys) != 1:
            return keys or ["0", "1"]
        (only,) = keys
        other = OPPOSITES.get(only.lower())
        if other is not None:
            other = other if only.islower() else other.upper() if only.isupper() else other.title()
        elif self.true_label not in (None, only):
            other = self.true_label
        if self.is_output:
            problem = f"The binary output {quote(self.name)} is {quote(only)} in all {rows:,} training rows"
            if other is None:
                raise DataError(
                    f"{problem}. There are too few rows of another label to learn from: add some."
                )
            logger.warning(f"{problem}, so the model can only learn to give that answer.")
        return [only, other or f"not {only}"]

    def set_classes(
        self, keys: list[str], counts: dict[str, int], seen: LabelCounts, from_text: bool
    ) -> None:
        # An input has no figures that are about one label, so its order needn't follow the table.
        super().set_classes(self._ordered(keys, counts if self.is_output else None), counts, seen, from_text)

    def _ordered(self, keys: list[str], counts: dict[str, int] | None = None) -> list[str]:
        if self.true_label is not None:
            return keys if self._side(self.true_label, keys, "fallback_true_label") else keys[::-1]
        return in_order(keys, counts or {}, self.format_version)

    def _side(self, label: Label, keys: list[str], option: str) -> int:
        key = label_key(label) or ""
        sides = [side for side in (0, 1) if keys[side] == key]
        sides = sides or [side for side in (0, 1) if loose_key(keys[side]) == loose_key(key)]
        if len(sides) != 1:
            raise ConfigError(
                f"The preprocessing.{option} of {quote(self.name)} is {quote(label)}, which isn't one of its "
                f"labels. {suggest(label, keys)}"
            )
        return sides[0]

    def state(self) -> dict[str, Any]:
        return super().state() | {"has_missing": self.has_missing, HELD_OUT: self.fitted_threshold}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.has_missing, self.fitted_threshold = state["has_missing"], state.get(HELD_OUT)

    def missing(self, cells: pa.Array) -> NDArray[np.bool_]:
        return self.lookup(cells) == MISSING if hasattr(self, "keys") else super().missing(cells)

    def lookup(self, cells: pa.Array) -> NDArray[np.int64]:
        codes = super().lookup(cells)
        if np.count_nonzero(unseen := codes == UNSEEN):
            codes[unseen & (NOT_LABELS.lookup(cells) >= 0)] = MISSING
        return codes

    def encode(self, cells: pa.Array, notes: Notes) -> NDArray[np.float32]:
        # UNSEEN and MISSING count from the end.
        return np.array([0, 1, np.nan, np.nan], np.float32)[self.codes(cells, notes)]

    def target(self, truth: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        target, counts = super().target(truth)
        return target.astype(np.float32), counts

    @property
    def threshold(self) -> float:
        """The lowest probability at which the positive label is predicted."""
        given, fitted = self.output.threshold, self.fitted_threshold
        return given if isinstance(given, float) else 0.5 if fitted is None else fitted

    @property
    def calibrates(self) -> bool:
        return super().calibrates or not isinstance(self.output.threshold, float)

    def calibrate(self, logits: NDArray[np.float32], truth: NDArray[np.int64]) -> None:
        if self.output.calibration:
            super().calibrate(logits, truth)
        if isinstance(goal := self.output.threshold, str | dict):
            counts, probabilities = self.target(truth)[1], self.answer(logits).probabilities
            assert probabilities is not None
            self.fitted_threshold = fit_threshold(probabilities[counts, 1], truth[counts], goal)

    def calibration_notice(self, held_out: bool) -> str | None:
        goal = self.output.threshold
        if not held_out or isinstance(goal, float) or self.fitted_threshold is not None:
            return super().calibration_notice(held_out)
        fix = "Add" if isinstance(goal, str) else "Lower the floor, or add"
        return (
            f"No threshold of the output {quote(self.name)} reaches {goal} on the held-out rows, so it is "
            f"0.5. {fix} rows of both labels."
        )

    def answer(self, logits: NDArray[np.float32]) -> Answer:
        logits = logits / np.float32(self.temperature)
        probabilities = decoding.probabilities(np, logits, "binary")
        return Answer(
            decoding.chosen(probabilities, "binary", self.threshold).astype(np.int64), logits, probabilities
        )


# A no and a yes. Only both words together count, since `ne` or `si` alone may be anything.
_PAIRS = (
    "-1/1 -1/+1 -/+ negative/positive neg/pos nein/ja nee/ja nej/ja nei/ja n/j non/oui no/sí no/si no/sì "
    "não/sim nao/sim nie/tak ne/ano ne/da nu/da nem/igen ei/kyllä hayır/evet hayir/evet tidak/ya "
    "нет/да ні/так όχι/ναι 否/是 いいえ/はい 아니요/예 falsch/wahr faux/vrai falso/verdadero "
    "falso/verdadeiro falso/vero onwaar/waar"
)
_NO_AND_YES = {tuple(pair.casefold().split("/")) for pair in _PAIRS.split()}


def in_order(
    labels: Sequence[str], counts: Mapping[str, int], format_version: int = FORMAT_VERSION
) -> list[str]:
    """Return two labels with the positive one last: a yes beside a no, else the rarer, else the larger.

    Format 1 knew only the English yes and no, and didn't look at the counts.
    """
    pairs, counts = (_NO_AND_YES, counts) if format_version >= 2 else (set(), {})
    for no, yes in (labels, labels[::-1]):
        if (truth(no), truth(yes)) == (False, True) or (no.casefold(), yes.casefold()) in pairs:
            return [no, yes]
    return sorted(labels, key=lambda label: (-counts.get(label, 0), _rank(label)))


def _rank(label: str) -> tuple[int, float, str]:
    try:
        return 0, float(label), label
    except ValueError:
        return 1, 0.0, label
