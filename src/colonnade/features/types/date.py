"""The `date` type."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from colonnade.features.base import FeatureType, check_fill
from colonnade.features.notes import Notes
from colonnade.features.scale import NumberStatistics, Scale
from colonnade.features.types.number import Strategy, filled, fitted_fill
from colonnade.metrics.accumulator import Accumulator
from colonnade.registry import register_feature_type
from colonnade.tables.options import ReadOptions
from colonnade.tables.parse.date_order import century_around
from colonnade.tables.parse.date_text import DAY, POSIX_CENTURY
from colonnade.tables.parse.dates import DateParser, calendar
from colonnade.tables.parse.parsed import Context
from colonnade.tables.spelling import Parser

NUMBERS = ("days", "day_of_year", "day", "hour")
FEW_DATES = 20
CYCLES = (12, 7)  # Months and weekdays, each counted from 0.


def _cycles(parts: Mapping[str, NDArray[np.float64]]) -> list[NDArray[np.float64]]:
    return [parts["month"] - 1, parts["weekday"]]


class DateStatistics(Accumulator):
    """The statistics of a date column's seconds and numeric parts, and its rows by month and by weekday."""

    def __init__(self) -> None:
        self.seconds = NumberStatistics()
        self.parts = [NumberStatistics() for _ in NUMBERS]
        self.cycles = [np.zeros(size, np.int64) for size in CYCLES]

    def update(self, seconds: NDArray[np.float64]) -> None:
        self.seconds.update(seconds)
        parts = calendar(seconds)
        for name, statistics in zip(NUMBERS, self.parts, strict=True):
            statistics.update(parts[name])
        for counts, codes in zip(self.cycles, _cycles(parts), strict=True):
            counts += np.bincount(codes[~np.isnan(codes)].astype(np.int64), minlength=len(counts))

    def merge(self, other: Self) -> None:
        for mine, theirs in zip([self.seconds, *self.parts], [other.seconds, *other.parts], strict=True):
            mine.merge(theirs)
        self.cycles = [mine + theirs for mine, theirs in zip(self.cycles, other.cycles, strict=True)]

    def result(self) -> Self:
        return self


@register_feature_type("date")
class Date(FeatureType):
    """A day or a moment. Encodes to six floats: days, day of year, day and hour, scaled; month; weekday."""

    input_defaults = {"encoder": "embed"}  # noqa: RUF012
    family = "date"
    stacked = True

    def __init__(
        self,
        missing_value_strategy: Strategy = "auto",
        fill_value: Annotated[str | None, Field(description="For fill_with_const, as in 2020-01-31.")] = None,
        datetime_format: Annotated[
            str | None, Field(description="As for strptime. Default: detected.")
        ] = None,
    ) -> None:
        self.missing_value_strategy = check_fill(missing_value_strategy, fill_value or None)
        self.datetime_format = datetime_format
        context = Context("datetime_format", "arrow", ReadOptions())
        parser = DateParser.detect(pa.nulls(0, pa.string()), context, datetime_format)
        self.fill_value = parser.read(fill_value) if fill_value else None
        if self.fill_value is not None and not np.isfinite(self.fill_value):
            raise ValueError(f"fill_value {fill_value!r} is not a date. Write it as in 2020-01-31.")
        self.scales: list[Scale] = []
        self.cycle_counts: list[list[int]] = []
        self.fill: float | None = None

    def parser(self, sample: Callable[[], pa.Array], context: Context) -> Parser:
        # A model of format 1, whose convention has no languages, keeps its answers.
        if self.format_version < 2 or (self.convention and self.convention.get("languages") is None):
            parser = DateParser.detect(sample(), context, self.datetime_format, POSIX_CENTURY)
            parser.languages = None
            return parser
        return DateParser.detect(sample(), context, self.datetime_format, self._century())

    def _century(self) -> int | None:
        """The first year that two digits may stand for, which follows the dates that trained."""
        if not self.scales or not self.scales[0].knots:
            return None
        years = calendar(self.scales[0].undo(np.array(self.scales[0].knots)) * DAY + 1)["year"]
        years = years[np.abs(years - np.median(years)) < 100]  # 9999-12-31 stands for never.
        years = years[1:] if len(years) > FEW_DATES else years  # The earliest may be one stray date.
        return century_around(int(years.min()), int(years.max())) if len(years) else None

    def statistics(self) -> DateStatistics:
        return DateStatistics()

    def fit(self, statistics: DateStatistics, from_text: bool) -> None:
        self.scales = [Scale.fit(part, "iq") for part in statistics.parts]
        self.cycle_counts = [counts.tolist() for counts in statistics.cycles]
        self.fill = fitted_fill(self.missing_value_strategy, self.fill_value, statistics.seconds)

    def summary(self, statistics: DateStatistics) -> dict[str, Any]:
        return statistics.seconds.summary()

    def state(self) -> dict[str, Any]:
        scales = [asdict(scale) for scale in self.scales]
        return {"scales": scales, "cycle_counts": self.cycle_counts, "fill": self.fill}

    def load_state(self, state: dict[str, Any]) -> None:
        self.scales, self.fill = [Scale(**scale) for scale in state["scales"]], state["fill"]
        self.cycle_counts = state["cycle_counts"]

    def encode(self, cells: NDArray[np.float64], notes: Notes) -> NDArray[np.float32]:
        parts = calendar(filled(cells, self.fill))
        numbers = [scale.apply(parts[name]) for name, scale in zip(NUMBERS, self.scales, strict=True)]
        return np.stack([*numbers, *_cycles(parts)], axis=1, dtype=np.float32)
