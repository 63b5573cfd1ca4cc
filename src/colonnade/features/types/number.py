"""The `number` type."""

import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from colonnade.errors import ConfigError, DataError, quote
from colonnade.features.base import HELD_OUT, Answer, FeatureType, check_fill, to_arrow
from colonnade.features.calibration import Intervals
from colonnade.features.notes import Notes
from colonnade.features.scale import Normalization, NumberStatistics, Scale
from colonnade.features.types.missing_codes import find_codes
from colonnade.metrics.residuals import NumberStats
from colonnade.registry import register_feature_type
from colonnade.tables.parse.numbers import NumberParser
from colonnade.tables.parse.parsed import Context
from colonnade.tables.spelling import Parser

FAR_WIDTHS = 1  # A value is flagged from so many widths of the training values beyond them.

Strategy = Annotated[
    Literal["auto", "fill_with_const", "fill_with_mean", "fill_with_mode", "drop_row"],
    Field(description="auto: the median, and a flag for the encoders that read one."),
]


def fitted_fill(strategy: str, constant: float | None, statistics: NumberStatistics) -> float | None:
    """Return the value that a missing-value strategy fills in, or None if it fills in nothing."""
    fills = {
        "fill_with_const": constant,
        "fill_with_mean": statistics.moments.mean,
        "fill_with_mode": statistics.mode,
    }
    return fills.get(strategy)


def filled(values: NDArray[np.float64], fill: float | None) -> NDArray[np.float64]:
    """Return the values with `fill` in the place of NaN, or unchanged if `fill` is None."""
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
        missing_codes: Annotated[
            list[float] | None,
            Field(description="An input's numbers that stand for no value, such as -999. Default: found."),
        ] = None,
    ) -> None:
        self.named_codes = missing_codes
        self.missing_value_strategy = check_fill(missing_value_strategy, fill_value)
        self.fill_value, self.normalization = fill_value or 0.0, normalization
        self.scale = Scale()
        self.fill: float | None = None
        self.intervals: Intervals | None = None
        self.missing_codes: list[float] = []
        self.smallest: float | None = None  # The size of the training value nearest to 0, other than 0.
        self.range: tuple[float, float] | None = None  # Of the training values.

    def parser(self, sample: Callable[[], pa.Array], context: Context) -> Parser:
        # A model of format 1, whose convention has no units, keeps its answers.
        with_units = "units" in context.trained if context.trained else self.format_version >= 2
        return NumberParser.detect(sample(), context, None if context.training else self.range, with_units)

    def statistics(self) -> NumberStatistics:
        return NumberStatistics()

    def fit(self, statistics: NumberStatistics, from_text: bool) -> None:
        if self.format_version >= 2:
            if self.is_output and self.named_codes:
                raise ConfigError(
                    f"The output {quote(self.name)} has missing_codes, a key of inputs. Empty those cells."
                )
            if not self.is_output:
                self.missing_codes = find_codes(statistics) if self.named_codes is None else self.named_codes
            statistics = statistics.without(self.missing_codes)
            sizes = np.abs(statistics.histogram.values)
            self.smallest = float(sizes[sizes > 0].min()) if sizes.any() else 0.0
        if self.normalization == "log1p" and statistics.moments.minimum <= -1:
            raise DataError(
                f"Column {quote(self.spec.column)} goes down to {statistics.moments.minimum:g}, and log1p "
                "needs values above -1. Set its preprocessing.normalization to zscore or iq."
            )
        self.scale = Scale.fit(statistics, self.normalization)
        self.fill = fitted_fill(self.missing_value_strategy, self.fill_value, statistics)
        self._settle()

    def summary(self, statistics: NumberStatistics) -> dict[str, Any]:
        return statistics.without(self.missing_codes).summary()

    def _settle(self) -> None:
        self.neutral, landmarks = self.scale.median, self.landmarks
        self.range = (float(landmarks[0]), float(landmarks[-1])) if len(landmarks) else None

    @property
    def landmarks(self) -> NDArray[np.float64]:
        """Evenly spaced quantiles of the training values, or all of them where they are few."""
        scale = self.scale
        with np.errstate(over="ignore"):
            values = scale.undo(np.array(sorted(scale.knots + scale.spikes), np.float32))
        # What the rounding of the scaled values leaves of a zero would show in messages.
        return np.where(np.abs(values) < 1e-6 * np.abs(values).max(initial=0), 0, values)

    def state(self) -> dict[str, Any]:
        fitted: dict[str, Any] = {HELD_OUT: asdict(self.intervals)} if self.intervals else {}
        if self.smallest is not None:
            fitted |= {"missing_codes": self.missing_codes, "smallest": self.smallest}
        return {"scale": asdict(self.scale), "fill": self.fill} | fitted

    def load_state(self, state: dict[str, Any]) -> None:
        self.scale, self.fill = Scale(**state["scale"]), state["fill"]
        self.missing_codes, self.smallest = state.get("missing_codes", []), state.get("smallest")
        self._settle()
        self.intervals = Intervals(**state[HELD_OUT]) if HELD_OUT in state else None

    def without_codes(self, cells: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the cells with NaN in the place of codes for a missing value, such as -999."""
        return np.where(np.isin(cells, self.missing_codes), np.nan, cells) if self.missing_codes else cells

    def missing(self, cells: NDArray[np.float64]) -> NDArray[np.bool_]:
        return np.isnan(self.without_codes(cells))

    def encode(self, cells: NDArray[np.float64], notes: Notes) -> NDArray[np.float32]:
        low, high = self.range or (-math.inf, math.inf)
        outside = (cells < low) | (cells > high)  # Codes that were found lie outside the range.
        if self.named_codes:
            outside |= np.isin(cells, self.named_codes)
        if np.count_nonzero(outside):
            coded = np.zeros(len(cells), np.bool_)
            coded[outside] = np.isin(cells[outside], self.missing_codes)
            notes.add("coded as missing", coded)
            reach = FAR_WIDTHS * (high - low) or math.inf
            notes.add("far out of range", ((cells < low - reach) | (cells > high + reach)) & ~coded)
            cells = np.where(coded, np.nan, cells)
        return self.scale.apply(filled(cells, self.fill))

    def truth(self, cells: NDArray[np.float64], notes: Notes, training: bool) -> NDArray[np.float64]:
        return filled(cells, self.fill if training else None)

    def target(self, truth: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        return super().target(self.scale.apply(truth))

    @property
    def levels(self) -> list[float]:
        """The levels of the quantiles that an output predicts, rising.

        It is empty without the quantile loss.
        """
        return sorted(set(self.output.loss["quantiles"])) if self.output.loss["type"] == "quantile" else []

    @property
    def output_size(self) -> int:  # type: ignore[override]
        return len(self.levels) or 1

    def _clipped(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.clip(values, *self.output.clip) if self.output.clip else values

    def overall_stats(self) -> NumberStats:
        return NumberStats()

    def answer(self, logits: NDArray[np.float32]) -> Answer:
        if not (levels := self.levels):
            return Answer(self._clipped(self.scale.undo(logits[:, 0])), logits)
        quantiles = self._clipped(self.scale.undo(np.sort(logits)))  # Sorted, so that they never cross.
        middle = min(range(len(levels)), key=lambda at: abs(levels[at] - 0.5))
        return Answer(quantiles[:, middle], logits, quantiles=quantiles)

    def _plain_columns(self, answer: Answer) -> dict[str, Any]:
        columns = super()._plain_columns(answer)
        for at, level in enumerate(self.levels):
            assert answer.quantiles is not None
            columns[f"quantile_{level}"] = answer.quantiles[:, at]
        return columns

    @property
    def calibrates(self) -> bool:
        return True

    def calibration_notice(self, held_out: bool) -> None:
        """Say nothing, since only intervals need held-out rows. `interval` tells whoever asks for one."""

    def _difficulty(self, answer: Answer) -> NDArray[np.float64]:
        """What a row's error is expected to follow: how far its quantiles lie apart, or else its size."""
        several = answer.quantiles is not None and self.output_size > 1
        return np.ptp(np.asarray(answer.quantiles), axis=1) if several else answer.predictions

    def calibrate(self, logits: NDArray[np.float32], truth: NDArray[np.float64]) -> None:
        answer = self.answer(logits)
        with np.errstate(over="ignore", invalid="ignore"):
            errors, signs = np.abs(truth - answer.predictions), self._difficulty(answer)
            known = np.isfinite(errors) & np.isfinite(signs)
            usable = known.any() and np.isfinite(errors[known].sum())
        self.intervals = Intervals.fit(signs[known], errors[known]) if usable else None

    def interval(self, answer: Answer, level: float) -> dict[str, pa.Array]:
        """Return the columns `lower` and `upper`, between which the share `level` of the true values lie."""
        rows = self.intervals.rows if self.intervals else 0
        if self.intervals is None or self.intervals.rank(level) > rows:
            raise ConfigError(
                f"interval: {level} needs {math.ceil(round(level / (1 - level), 9)):,} held-out rows of the "
                f"output {quote(self.name)}, and training had {rows:,}. Ask for a lower level, or "
                "train with more rows or a larger validation set."
            )
        reach = self.intervals.reach(self._difficulty(answer), level)
        ends = {"lower": answer.predictions - reach, "upper": answer.predictions + reach}
        return {name: to_arrow(self._clipped(values)) for name, values in ends.items()}
