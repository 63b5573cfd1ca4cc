"""The top-level `preprocessing` section: which rows train, validate and test."""

import math
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator, model_validator

from colonnade.config.ludwig import without_ludwig_defaults
from colonnade.config.validation import Section, mapping, typed, validated

SplitType = Literal["random", "fixed", "stratify", "datetime", "hash", "ordered"]


class Split(Section):
    """How a table's rows are divided into training, validation and test rows."""

    type: SplitType = "random"
    probabilities: list[NonNegativeFloat] | None = Field(
        default=None, description="Training, validation, test."
    )
    column: str | None = None

    @field_validator("probabilities")
    @classmethod
    def _shares(cls, shares: list[float] | None) -> list[float] | None:
        if shares is not None and (
            len(shares) != 3 or not shares[0] or not math.isclose(sum(shares), 1, abs_tol=1e-3)
        ):
            raise ValueError(
                "should be three shares (training, validation, test) that add up to 1, the first above 0"
            )
        return shares

    @model_validator(mode="after")
    def _fits_type(self) -> Self:
        if self.type == "fixed":
            if self.probabilities is not None:
                raise ValueError("a fixed split takes its rows from a column, so remove `probabilities`")
            self.column = self.column or "split"
            return self
        self.probabilities = self.probabilities or [0.7, 0.1, 0.2]
        reads_column = self.type not in ("random", "ordered")
        if self.column is not None and not reads_column:
            raise ValueError(
                f"a {self.type} split reads no `column`: set type to fixed, stratify, datetime or hash"
            )
        if self.column is None and reads_column:
            raise ValueError(f"a {self.type} split needs a `column`")
        return self


class Preprocessing(Section):
    """Which of a table's rows are used, and how they are split and balanced."""

    split: Split | None = None
    series_column: str | None = Field(
        default=None, min_length=1, description="Says which time series a row is in, where there are several."
    )
    group: str | None = Field(
        default=None, min_length=1, description="Rows that share a value here are held out together."
    )
    time: str | None = Field(
        default=None, min_length=1, description="The rows that are latest by this column are held out."
    )
    sample_ratio: float = Field(default=1.0, gt=0, le=1, description="The share of the rows to use at all.")
    sample_size: PositiveInt | None = Field(default=None, description="The number of rows to use at all.")
    oversample_minority: float | None = Field(
        default=None, gt=0, le=1, description="Minority rows per majority row."
    )
    undersample_majority: float | None = Field(
        default=None, gt=0, le=1, description="Minority rows per majority row."
    )

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.oversample_minority and self.undersample_majority:
            raise ValueError("set oversample_minority or undersample_majority, not both")
        if self.sample_size and self.sample_ratio != 1:
            raise ValueError("set sample_ratio or sample_size, not both")
        return self


def resolve_preprocessing(given: Any) -> Preprocessing:
    """Check the top-level `preprocessing` section, and return it with its defaults."""
    section = mapping(given, "preprocessing")
    section = without_ludwig_defaults(section, Preprocessing, "preprocessing", "preprocessing")
    if section.get("split") is not None:
        split = typed(section["split"], "preprocessing.split")
        section["split"] = validated(Split, split, "preprocessing.split")
    return validated(Preprocessing, section, "preprocessing")
