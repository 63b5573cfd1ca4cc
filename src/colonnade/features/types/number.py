"""The `number` type."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from colonnade.config.learners import DEVIANCES
from colonnade.errors import ConfigError, DataError, quote
from colonnade.features.base import HELD_OUT, Answer, FeatureType, check_fill, to_arrow
from colonnade.features.calibration import Intervals
from colonnade.features.notes import Notes
from colonnade.features.scale import Normalization, NumberStatistics, Scale
from colonnade.features.types.missing_codes import find_codes, find_output_codes
from colonnade.features.types.wild_values import typos, usual_range
from colonnade.metrics.residuals import NumberStats
from colonnade.registry import register_feature_type
from colonnade.tables.parse.numbers import NumberParser
from colonnade.tables.parse.parsed import Context
from colonnade.tables.spelling import Parser

FAR_WIDTHS = 1  # A value is flagged from so many widths of the training values beyond them.
LONG_TAIL = 1.5  # A skewness.
# An interval grows by this multiple for each width of the training range that an input lies past it.
WIDENING, MOST_BEYOND, TREND_DOUBT = 2.0, 10.0, 0.15

Strategy = Annotated[
    Literal[
        "auto",
        "fill_with_const",
        "fill_with_mean",
        "fill_with_median",
        "fill_with_mode",
        "drop_row",
        "ffill",
        "bfill",
    ],
    Field(description="auto: the median, and a flag for the encoders that read one."),
]


@dataclass(frozen=True)
class TargetShape:
    """What training showed of an output's values. The mean is in scaled units."""

    never_negative: bool = False
    mean: float = 0.0
    skewness: float = 0.0


@dataclass(frozen=True)
class Outliers:
    """Values outside `low` to `high` become `fill`. With none, their rows don't train."""

    low: float
    high: float
    fill: float | None

    def among(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return which of the values are outliers."""
        return (values < self.low) | (values > self.high)


def fitted_fill(strategy: str, constant: float | None, statistics: NumberStatistics) -> float | None:
    """Return the value that a missing-value strategy fills in, or None if it fills in nothing."""
    if strategy == "fill_with_median" and statistics.moments.count:
        return float(statistics.histogram.quantiles([0.5])[0])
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
            Field(description="Numbers that stand for no value, such as -999. Default: found."),
        ] = None,
        drop_wild_values: Annotated[
            bool, Field(description="Of an output: leave out a few values that lie far past all others.")
        ] = True,
        outlier_strategy: Annotated[
            Literal["fill_with_const", "fill_with_mean", "fill_with_mode", "drop_row"] | None,
            Field(description="drop_row, and any for an output, acts in training only."),
        ] = None,
        outlier_threshold: Annotated[
            PositiveFloat,
            Field(description="An outlier lies more standard deviations than this from the mean."),
        ] = 3.0,
    ) -> None:
        self.outlier_strategy, self.outlier_threshold = outlier_strategy, outlier_threshold
        self.outliers: Outliers | None = None
        self.named_codes, self.drop_wild_values = missing_codes, drop_wild_values
        self.usual: list[float | None] = [None, None]  # An output's values outside this range are wild.
        self.shape = TargetShape()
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
            find = find_output_codes if self.is_output else find_codes
            self.missing_codes = find(statistics) if self.named_codes is None else self.named_codes
            if not self.is_output and self.named_codes is None:
                self.missing_codes += typos(statistics.without(self.missing_codes))
            statistics = statistics.without(self.missing_codes)
            if self.is_output and self.drop_wild_values:
                self.usual = usual_range(statistics)
                statistics = statistics.without(
                    statistics.histogram.values[self._is_wild(statistics.histogram.values)]
                )
            sizes = np.abs(statistics.histogram.values)
            self.smallest = float(sizes[sizes > 0].min()) if sizes.any() else 0.0
        if self.normalization == "log1p" and statistics.moments.minimum <= -1:
            raise DataError(
                f"Column {quote(self.spec.column)} goes down to {statistics.moments.minimum:g}, and log1p "
                "needs values above -1. Set its preprocessing.normalization to zscore or iq."
            )
        self.scale = Scale.fit(statistics, self.normalization)
        self.fill = fitted_fill(self.missing_value_strategy, self.fill_value, statistics)
        if self.outlier_strategy and statistics.moments.count:
            mean, reach = statistics.moments.mean, self.outlier_threshold * statistics.moments.std
            fill = fitted_fill(self.outlier_strategy, self.fill_value, statistics)
            self.outliers = Outliers(float(mean - reach), float(mean + reach), fill)
        self._settle()
        if self.is_output and self.format_version >= 2:
            self._fit_shape(statistics)

    def _is_wild(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        low, high = self.usual
        return (values < (-math.inf if low is None else low)) | (
            values > (math.inf if high is None else high)
        )

    def _fit_shape(self, statistics: NumberStatistics) -> None:
        loss, moments = self.output.loss["type"], statistics.moments
        if loss in DEVIANCES and (
            self.scale.log
            or moments.minimum < 0
            or not (moments.minimum if loss == "gamma" else moments.mean) > 0
        ):
            raise DataError(
                f"The loss {loss} of the output {quote(self.name)} needs values "
                f"{'above 0' if loss == 'gamma' else 'from 0 up'}{' without log1p' * self.scale.log}, "
                f"and they go from {moments.minimum:g} to {moments.maximum:g}. Choose another loss. "
                "With zeros, tweedie and poisson work."
            )
        values, counts = (
            self.scale.apply(statistics.histogram.values).astype(float),
            statistics.histogram.counts[:, 0],
        )
        mean = float(np.average(values, weights=counts)) if counts.any() else 0.0
        second, third = (((values - mean) ** power) @ counts / max(counts.sum(), 1) for power in (2, 3))
        self.shape = TargetShape(bool(moments.minimum >= 0), mean, float(third / max(second**1.5, 1e-300)))

    @property
    def zero(self) -> float:
        """Where the column's own 0 lies, in scaled units."""
        return -self.scale.center / self.scale.spread

    @property
    def is_skewed(self) -> bool:
        """Whether the output is never negative and has a long tail, so its logarithm may be easier."""
        return self.shape.never_negative and self.shape.skewness > LONG_TAIL and not self.scale.log

    @property
    def clip(self) -> tuple[float, float] | None:
        """The lowest and the highest answer: the config's, or from 0 up if training had no negative value."""
        return self.output.clip or ((0.0, math.inf) if self.shape.never_negative else None)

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
        fitted |= {"outliers": asdict(self.outliers)} if self.outliers else {}
        if self.smallest is not None:
            fitted |= {"missing_codes": self.missing_codes, "smallest": self.smallest}
            fitted |= {"usual": self.usual, "shape": asdict(self.shape)} if self.is_output else {}
        return {"scale": asdict(self.scale), "fill": self.fill} | fitted

    def load_state(self, state: dict[str, Any]) -> None:
        self.scale, self.fill = Scale(**state["scale"]), state["fill"]
        self.missing_codes, self.smallest = state.get("missing_codes", []), state.get("smallest")
        self.usual, self.shape = state.get("usual", [None, None]), TargetShape(**state.get("shape", {}))
        self.outliers = Outliers(**state["outliers"]) if "outliers" in state else None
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
        return self.scale.apply(filled(self._without_outliers(cells, notes), self.fill))

    def _without_outliers(self, cells: NDArray[np.float64], notes: Notes) -> NDArray[np.float64]:
        if self.outliers is None or self.outliers.fill is None:
            return cells
        notes.add("replaced as an outlier", found := self.outliers.among(cells))
        return np.where(found, self.outliers.fill, cells)

    def dropped_outliers(self, cells: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return the rows that are left out of training as outliers. Until it is fitted, there are none."""
        if self.outliers is None or self.outliers.fill is not None:
            return np.zeros(len(cells), np.bool_)
        return self.outliers.among(self.without_codes(cells))

    def truth(self, cells: NDArray[np.float64], notes: Notes, training: bool) -> NDArray[np.float64]:
        if self.missing_codes:
            notes.add("coded as missing", np.isin(cells, self.missing_codes))
        cells = self.without_codes(cells)
        cells = filled(self._without_outliers(cells, notes), self.fill) if training else cells
        if training and self.usual != [None, None]:
            notes.add(
                "far past all other values, and left out as a likely mistake", wild := self._is_wild(cells)
            )
            cells = np.where(wild, np.nan, cells)
        return cells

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
        return np.clip(values, *clip) if (clip := self.clip) else values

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
            errors, signs = truth - answer.predictions, self._difficulty(answer)
            known = np.isfinite(errors) & np.isfinite(signs)
            usable = known.any() and np.isfinite(np.abs(errors[known]).sum())
        self.intervals = (
            Intervals.fit(signs[known], errors[known], self.format_version >= 2, self.is_skewed)
            if usable
            else None
        )

    def interval(self, answer: Answer, level: float) -> dict[str, pa.Array]:
        """Return the columns `lower` and `upper`, between which the share `level` of the true values lie."""
        rows = self.intervals.rows if self.intervals else 0
        if self.intervals is None or self.intervals.rank(level) > rows:
            raise ConfigError(
                f"interval: {level} needs {math.ceil(round(level / (1 - level), 9)):,} held-out rows of the "
                f"output {quote(self.name)}, and training had {rows:,}. Ask for a lower level, or "
                "train with more rows or a larger validation set."
            )
        down, up = self.intervals.reaches(self._difficulty(answer), level)
        if self.intervals.widens and answer.beyond is not None and self.range:
            beyond = np.minimum(answer.beyond, MOST_BEYOND)
            # A trend that has carried the answer past every known value may not have held.
            carried = np.abs(answer.predictions - answer.predictions.clip(*self.range)) * (beyond > 0)
            down, up = (each * (1 + WIDENING * beyond) + TREND_DOUBT * carried for each in (down, up))
        ends = {"lower": answer.predictions - down, "upper": answer.predictions + up}
        return {name: to_arrow(self._clipped(values)) for name, values in ends.items()}
