"""The `number` type."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from colonnade.data.cells.numbers import NumberParser
from colonnade.data.cells.parsed import Context
from colonnade.errors import DataError, quote
from colonnade.features.base import Answer, FeatureType, Parser, check_fill
from colonnade.features.notes import Notes
from colonnade.features.scale import Normalization, NumberStatistics, Scale
from colonnade.registry import register_feature_type

Strategy = Annotated[
    Literal["auto", "fill_with_const", "fill_with_mean", "fill_with_mode", "drop_row"],
    Field(description="auto: the median, and a flag for the encoders that read one."),
]


def fitted_fill(strategy: str, constant: float | None, statistics: NumberStatistics) -> float | None:
    fills = {
        "fill_with_const": constant,
        "fill_with_mean": statistics.moments.mean,
        "fill_with_mode": statistics.mode,
    }
    return fills.get(strategy)


def filled(values: NDArray[np.float64], fill: float | None) -> NDArray[np.float64]:
    return values if fill is None else np.where(np.isnan(values), fill, values)


@register_feature_type("number")
class Number(FeatureType):
    """A quantity. Encodes to one scaled float."""

    output_defaults = {  # noqa: RUF012
        "decoder": "regressor",
        "loss": "mean_squared_error",
        "metrics": [
            "root_mean_squared_error",
            "mean_squared_error",
            "mean_absolute_error",
            "mean_absolute_percentage_error",
            "r2",
        ],
        "clip": None,
    }
    stacked = True

    def __init__(
        self,
        missing_value_strategy: Strategy = "auto",
        fill_value: Annotated[float | None, Field(description="For fill_with_const. Default: 0.")] = None,
        normalization: Normalization = "zscore",
    ) -> None:
        self.missing_value_strategy = check_fill(missing_value_strategy, fill_value)
        self.fill_value, self.normalization = fill_value or 0.0, normalization
        self.scale = Scale()
        self.fill: float | None = None

    def parser(self, sample: Callable[[], pa.Array], context: Context) -> Parser:
        return NumberParser.detect(sample(), context)

    def statistics(self) -> NumberStatistics:
        return NumberStatistics()

    def fit(self, statistics: NumberStatistics, from_text: bool) -> None:
        if self.normalization == "log1p" and statistics.moments.minimum <= -1:
            raise DataError(
                f"Column {quote(self.spec.column)} goes down to {statistics.moments.minimum:g}, and log1p "
                "needs values above -1. Set its preprocessing.normalization to zscore or iq."
            )
        self.scale = Scale.fit(statistics, self.normalization)
        self.fill = fitted_fill(self.missing_value_strategy, self.fill_value, statistics)
        self.neutral = self.scale.median

    def state(self) -> dict[str, Any]:
        return {"scale": asdict(self.scale), "fill": self.fill}

    def load_state(self, state: dict[str, Any]) -> None:
        self.scale, self.fill = Scale(**state["scale"]), state["fill"]
        self.neutral = self.scale.median

    def encode(self, cells: NDArray[np.float64], notes: Notes) -> NDArray[np.float32]:
        return self.scale.apply(filled(cells, self.fill))

    def truth(self, cells: NDArray[np.float64], notes: Notes, training: bool) -> NDArray[np.float64]:
        return filled(cells, self.fill if training else None)

    def target(self, truth: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        return super().target(self.scale.apply(truth))

    def answer(self, logits: NDArray[np.float32]) -> Answer:
        values = self.scale.undo(logits[:, 0])
        return Answer(np.clip(values, *self.output.clip) if self.output.clip else values, logits)
