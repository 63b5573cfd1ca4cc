"""A shortcut for one row of ordinary numbers and of cells that earlier rows had."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from colonnade.features.layout import Layout
from colonnade.features.scale import Scale
from colonnade.features.types.number import Number
from colonnade.registry import lookup
from colonnade.tables.ragged import Array
from colonnade.tables.values import EXACT_INTEGERS

MAX_CELLS, MAX_CHARACTERS = 20_000, 100  # Of what is remembered, in all columns together.


def _key(cell: Any) -> Any:
    """What the cell is remembered by. With its type, since 1 equals True."""
    kind = type(cell)
    return (kind, cell) if kind in (int, bool) or (kind is str and len(cell) <= MAX_CHARACTERS) else None


class RowCache:
    """Encodes a single row from cells that it has met before, which is far quicker than through Arrow.

    It gives what the features' own `encode` gave, or nothing.
    """

    def __init__(self, layout: Layout) -> None:
        numbers = [each for each in layout.inputs if isinstance(each, Number)]
        self.numbers = [each.spec.column for each in numbers]
        scales = [each.scale for each in numbers]
        self.usable = not any(each.scale.log or each.named_codes for each in numbers)
        self.scale = Scale.side_by_side(scales)
        # A number outside its training range may be a code for missing, and may have to be counted.
        ranges = [each.range or (0, 0) for each in numbers]
        slack = [(high - low) / 1e6 for low, high in ranges]  # The ends are known to float32's precision.
        self.lows = [max(low - by, -EXACT_INTEGERS) for (low, _), by in zip(ranges, slack, strict=True)]
        self.highs = [min(high + by, EXACT_INTEGERS) for (_, high), by in zip(ranges, slack, strict=True)]
        self.groups = {key: own for key, own in layout.groups.items() if key != "number"}
        self.known: dict[str, dict[Any, Any]] = {each.name: {} for each in layout.inputs}
        self.room = MAX_CELLS

    @classmethod
    def of(cls, layout: Layout) -> "RowCache | None":
        """Return a cache for the layout, or None unless its inputs have built-in types of a fixed size."""
        fits = all(each.stacked and lookup("feature_type", each.type).built_in for each in layout.inputs)
        return cls(layout) if fits and not layout.joint else None

    def encode(self, row: Mapping[str, Any]) -> dict[str, Array] | None:
        """Return the row's arrays, or None if one of its cells needs the general way."""
        values = [row[column] for column in self.numbers]
        plain = all(
            type(each) in (float, int) and low <= each <= high
            for each, low, high in zip(values, self.lows, self.highs, strict=True)
        )
        if not (self.usable and plain):
            return None
        try:
            inputs: dict[str, Array] = {
                key: np.array([[self.known[each.name][_key(row[each.spec.column])] for each in own]])
                for key, own in self.groups.items()
            }
        except KeyError:
            return None
        if values:
            inputs["number"] = self.scale.apply(np.array([values], np.float64))
        return inputs

    def learn(self, row: Mapping[str, Any], inputs: Mapping[str, Any], odd: Collection[str]) -> None:
        """Remember how a row was encoded, but for the `odd` inputs, whose cells must be counted each time."""
        for key, own in self.groups.items():
            for feature, encoded in zip(own, inputs[key][0], strict=True):
                cell, known = _key(row[feature.spec.column]), self.known[feature.name]
                if self.room and cell is not None and cell not in known and feature.name not in odd:
                    known[cell], self.room = encoded.copy(), self.room - 1
