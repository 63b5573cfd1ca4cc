"""A model's encoded inputs, sorted by what they are, for learners that read plain matrices."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.features.layout import Layout
from colonnade.features.scale import Scale
from colonnade.features.types.date import CYCLES, NUMBERS
from colonnade.tables.ragged import Array, Ragged

LABELS = "category"  # The group of the category inputs.
DENSE_LABELS, DENSE_TOKENS = 32, 64
DIRECTIONS = {"rising": 1, "falling": -1, None: 0}
VECTOR_REACH = 6.0  # In standard deviations.


class Quantity(NamedTuple):
    """One column of the numbers: a number, a binary, a part of a date or a place of a vector.

    Its values are in scaled units, and so are all of these.
    """

    feature: str
    group: str
    position: int  # Among the values of a row of its group.
    middle: float  # What stands for a missing value.
    low: float
    high: float
    has_missing: bool
    zero: float | None = None  # Where 0 of the column's own units lies, if ratios of it mean something.
    cycle: int = 0  # For a month or a weekday, how many there are.
    runs_on: bool = False  # Whether later rows may lie past its range, as those of a number or a date do.
    direction: int = 0  # It is 1 if the answer may never fall as it grows, and -1 if it may never rise.


def _scaled(scale: Scale) -> tuple[float, float, float, bool]:
    knots = sorted(scale.knots + scale.spikes) or [0.0]
    return scale.median, knots[0], knots[-1], scale.has_missing


def _quantities(feature: Any) -> list[tuple[Any, ...]]:
    """Return the fields of `Quantity` from `middle` on, for each value of one of the feature's cells."""
    if feature.type == "number":
        scale = feature.scale
        return [(*_scaled(scale), -scale.center / scale.spread, 0, True, DIRECTIONS[feature.spec.monotonic])]
    if feature.type == "binary":
        return [(feature.neutral, 0.0, 1.0, feature.has_missing)]
    if feature.type == "date":
        parts = [
            (*_scaled(own), None, 0, name == "days")
            for name, own in zip(NUMBERS, feature.scales, strict=True)
        ]
        return parts + [(-1.0, -1.0, size - 1.0, False, None, size) for size in CYCLES]
    if feature.type == "vector":
        reach = VECTOR_REACH if feature.normalization else 1e6
        return [(0.0, -reach, reach, False)] * feature.size
    return []


@dataclass(frozen=True)
class InputMatrix:
    """Reads a layout's arrays as a matrix of numbers, a matrix of labels' codes, and bags of tokens."""

    layout: Layout

    @cached_property
    def quantities(self) -> list[Quantity]:
        """What each column of `numbers` is."""
        return [
            Quantity(name, group, position, *fields)
            for group, features in self.layout.groups.items()
            for position, (name, fields) in enumerate(
                (feature.name, own) for feature in features for own in _quantities(feature)
            )
        ]

    @cached_property
    def number_groups(self) -> list[str]:
        """The groups whose values, side by side, are `numbers`."""
        return list(dict.fromkeys(each.group for each in self.quantities))

    @property
    def label_sizes(self) -> list[int]:
        """How many codes each column of `labels` has."""
        features: list[Any] = self.layout.groups.get(LABELS, [])
        return [feature.size for feature in features]

    @property
    def bags(self) -> dict[str, Any]:
        """The text, set and bag inputs by their groups, whose arrays hold each row's tokens."""
        return {key: own[0] for key, own in self.layout.groups.items() if self.layout.is_ragged(key)}

    def field(self, name: str) -> NDArray[np.float32]:
        """Return one field of every `Quantity`, with NaN for None."""
        return np.array([getattr(each, name) for each in self.quantities], np.float32)

    def numbers(self, inputs: Mapping[str, Array]) -> NDArray[np.float32]:
        """Return `[rows, quantities]`, in which NaN is a missing value."""
        rows = len(next(iter(inputs.values())))
        parts = [np.asarray(inputs[key]).reshape(rows, -1) for key in self.number_groups]
        return np.concatenate([np.empty((rows, 0), np.float32), *parts], axis=1)

    def labels(self, inputs: Mapping[str, Array]) -> NDArray[np.int64]:
        """Return `[rows, category inputs]` of codes."""
        rows = len(next(iter(inputs.values())))
        return np.asarray(inputs[LABELS]) if LABELS in inputs else np.empty((rows, 0), np.int64)

    def dense(self, inputs: Mapping[str, Array]) -> NDArray[np.float32]:
        """Return the numbers, with no missing value, beside a 0 or 1 for each common label and token."""
        numbers = self.numbers(inputs)
        parts = [
            np.where(np.isnan(numbers), self.field("middle"), numbers).clip(
                self.field("low"), self.field("high")
            )
        ]
        for codes, size in zip(self.labels(inputs).T, self.label_sizes, strict=True):
            parts.append(codes[:, None] == np.arange(1, min(size, DENSE_LABELS)))
        parts += [presence(inputs[key], commonest(feature)) for key, feature in self.bags.items()]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def beyond(self, inputs: Mapping[str, Array]) -> NDArray[np.float32]:
        """Return how far each row lies past the training range of a number or date, in its widths."""
        low, high = self.field("low"), self.field("high")
        used = np.flatnonzero((self.field("runs_on") > 0) & (high > low))
        x, low, high = self.numbers(inputs)[:, used], low[used], high[used]
        return np.nan_to_num(np.maximum(x - high, low - x) / (high - low)).max(axis=1, initial=0)


def commonest(feature: Any) -> NDArray[np.int64]:
    """Return the codes of a text's or a set's commonest tokens."""
    order = np.argsort(-feature.frequencies, kind="stable")[:DENSE_TOKENS]
    return order[feature.frequencies[order] > 0]


def presence(tokens: Any, codes: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return `[rows, codes]`, which says whether each row of the ragged `tokens` has each code."""
    assert isinstance(tokens, Ragged)
    places = np.full(max(tokens.values.max(initial=0), codes.max(initial=0)) + 1, len(codes))
    places[codes] = np.arange(len(codes))
    found = np.zeros((len(tokens), len(codes) + 1), np.bool_)
    found[tokens.owners, places[tokens.values]] = True
    return found[:, :-1]
