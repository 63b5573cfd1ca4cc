"""The `vector` type."""

from collections import defaultdict
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from colonnade.errors import DataError, quote
from colonnade.features import decoding
from colonnade.features.base import Answer, FeatureType, check_fill
from colonnade.features.notes import Notes
from colonnade.features.scale import LIMIT
from colonnade.features.types.number import Number, filled
from colonnade.metrics.accumulator import Accumulator
from colonnade.metrics.column_moments import BOUND, ColumnMoments
from colonnade.metrics.residuals import VectorStats
from colonnade.registry import register_feature_type
from colonnade.tables.parse.number_lists import NumberLists, parse_lists
from colonnade.tables.parse.parsed import Context
from colonnade.tables.ragged import Array, Ragged

MAX_SIZE = 1_000_000

Strategy = Annotated[
    Literal["auto", "fill_with_const", "fill_with_mean", "drop_row"],
    Field(description="auto: an input's mean over the training rows."),
]
Fill = Annotated[float | None, Field(description="For fill_with_const: each missing number. Default: 0.")]
Scaling = Annotated[Literal["zscore"] | None, Field(description="null: the numbers as they are.")]


class BySize(Accumulator):
    """The moments of each place of a vector, for each size of vector, since the right one isn't known yet."""

    def __init__(self) -> None:
        self.moments: dict[int, ColumnMoments] = defaultdict(ColumnMoments)

    def update(self, cells: Ragged) -> None:
        for size in np.unique(cells.lengths[cells.lengths > 0]).tolist():
            self.moments[size].update(cells[cells.lengths == size].values.reshape(-1, size))

    def merge(self, other: Self) -> None:
        for size, moments in other.moments.items():
            self.moments[size].merge(moments)

    def result(self) -> int:
        """Return the commonest size, or 0."""
        return max(sorted(self.moments), key=lambda size: self.moments[size].rows, default=0)


def read_lists(array: pa.Array, context: Context, notes: Notes) -> NumberLists:
    """Return the cells' numbers, with what is odd in them counted.

    A cell without any number comes out empty.
    """
    numbers, widths, unreadable = parse_lists(array, context.options.decimal)
    gaps = np.isnan(numbers.values)
    some = numbers.any(~gaps)
    notes.add("missing", ~some & ~unreadable)
    notes.add("unreadable", ~some & unreadable)
    if gaps.any():
        notes.add("with an unreadable item", some & unreadable)
        notes.add("with a missing item", some & ~unreadable & numbers.any(gaps))
        numbers = numbers.where(np.repeat(some, numbers.lengths))
    return NumberLists(numbers, widths, unreadable)


@register_feature_type("vector")
class Vector(FeatureType):
    """A fixed number of numbers. Encodes to that many floats, each scaled by its place's own statistics."""

    output_defaults = {  # noqa: RUF012
        "decoder": "projector",
        "loss": "mean_squared_error",
        "metrics": Number.output_defaults["metrics"],
        "clip": None,
    }
    family = "vector"
    cell_bytes = 2048

    def __init__(
        self,
        missing_value_strategy: Strategy = "auto",
        fill_value: Fill = None,
        vector_size: Annotated[
            int | None, Field(gt=0, le=MAX_SIZE, description="Default: the commonest in the training rows.")
        ] = None,
        normalization: Scaling = "zscore",
    ) -> None:
        self.missing_value_strategy = check_fill(missing_value_strategy, fill_value)
        self.fill = (fill_value or 0.0) if self.missing_value_strategy == "fill_with_const" else None
        self.size, self.normalization = vector_size or 0, normalization
        self.center, self.spread = np.zeros(1), np.ones(1)
        self.means: list[float] | None = None  # For missing numbers, where a scaled 0 won't do.

    @property
    def output_size(self) -> int:  # type: ignore[override]
        return self.size

    def cells(self, array: pa.Array, context: Context, notes: Notes) -> Ragged:
        return read_lists(array, context, notes).numbers

    def missing(self, cells: Ragged) -> NDArray[np.bool_]:
        misfits = cells.lengths != self.size if self.size else cells.lengths == 0
        return misfits | cells.any(np.isnan(cells.values))

    def statistics(self) -> Accumulator:
        return BySize()

    def fit(self, statistics: BySize, from_text: bool) -> None:
        self._settle_size(statistics)
        moments = statistics.moments[self.size]
        unscaled = self.fill is None and not self.is_output and not self.normalization
        if unscaled or self.missing_value_strategy == "fill_with_mean":
            self.means = moments.mean.tolist()
        self._fit_scale(moments)

    def _settle_size(self, statistics: BySize) -> None:
        found, size = statistics.moments, self.size or statistics.result()
        column, cells = f"Column {quote(self.spec.column)}", sum(each.rows for each in found.values())
        if size > MAX_SIZE:
            raise DataError(f"{column} has {size:,} numbers in a cell, and the limit is {MAX_SIZE:,}.")
        if 2 * (fitting := found[size].rows) < cells:
            sizes = [size for size, moments in found.items() if moments.rows]
            raise DataError(
                f"{column} has cells of {min(sizes):,} to {max(sizes):,} numbers, and only {fitting:,} of "
                f"the {cells:,} have {size:,}. Give them one length. Lists of any length can be a "
                "timeseries input."
            )
        self.size = size or 1

    def _fit_scale(self, moments: ColumnMoments) -> None:
        if self.normalization:
            self.center, self.spread = moments.mean, np.where(moments.std > 0, moments.std, 1.0)
        self.load_state(self.state())

    def state(self) -> dict[str, Any]:
        scale = {"center": self.center.tolist(), "spread": self.spread.tolist()}
        return {"size": self.size, "scale": scale} | ({"means": self.means} if self.means else {})

    def load_state(self, state: dict[str, Any]) -> None:
        self.size, scale, self.means = state["size"], state["scale"], state.get("means")
        self.center, self.spread = np.array(scale["center"], float), np.array(scale["spread"], float)
        self.cell_bytes = 16 * self.size

    def scaled(self, values: NDArray[np.float64]) -> NDArray[np.float32]:
        """Return the values centred and scaled place by place, and clipped so that they stay finite."""
        reach = LIMIT * self.spread
        centred = np.clip(np.clip(values, -BOUND, BOUND) - self.center, -reach, reach)
        return (centred / self.spread).astype(np.float32)

    def _matrix(self, cells: Ragged, notes: Notes) -> NDArray[np.float64]:
        fits = cells.lengths == self.size
        if fits.all():
            return cells.values.reshape(-1, self.size)
        notes.add(f"not of length {self.size:,}, taken as missing", ~fits & (cells.lengths > 0))
        matrix = np.full((len(cells), self.size), np.nan)
        matrix[fits] = cells[fits].values.reshape(-1, self.size)
        return matrix

    def _filled(self, matrix: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.where(np.isnan(matrix), self.means, matrix) if self.means else filled(matrix, self.fill)

    def encode(self, cells: Ragged, notes: Notes) -> Array:
        return self.scaled(self._filled(self._matrix(cells, notes)))

    def truth(self, cells: Ragged, notes: Notes, training: bool) -> NDArray[np.float64]:
        matrix = self._matrix(cells, notes)
        return self._filled(matrix) if training else matrix

    def target(self, truth: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        return super().target(self.scaled(truth))

    def overall_stats(self) -> VectorStats:
        return VectorStats()

    def answer(self, logits: NDArray[np.float32]) -> Answer:
        values = decoding.quantities(
            np, logits.astype(np.float64), self.center, self.spread, clip=self.output.clip
        )
        return Answer(values, logits)
