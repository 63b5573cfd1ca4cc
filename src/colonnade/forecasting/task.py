"""What a user says of a table of series: its target, its time, its series and its known columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from colonnade.config.config import DEFAULT_PRESET, PRESETS
from colonnade.errors import ConfigError, quote, suggest
from colonnade.predict.predictor import check_count, check_seed
from colonnade.tables.clock import STEPS
from colonnade.tables.names import fold
from colonnade.tables.source import Source

MOST_STEPS, MOST_KNOWN = 10_000, 50
CHOICES: dict[str, Sequence[str]] = {
    "aggregate": ("sum", "mean"),
    "step": tuple(STEPS),
    "gaps": ("missing", "zero"),
}


@dataclass(frozen=True)
class ForecastTask:
    """The target, and the arguments of `Model.train` that make a model a forecaster."""

    target: str
    time: str
    horizon: int
    series: Sequence[str] = ()
    known: Sequence[str] = ()
    pretrained: str | None = None
    aggregate: str | None = None
    step: str | None = None
    gaps: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.time, str) or self.horizon is None:
            raise ConfigError(
                "A forecast needs the column of its times and a number of steps: --time and --horizon."
            )
        check_count("horizon", self.horizon)
        object.__setattr__(self, "horizon", int(self.horizon))
        if self.horizon > MOST_STEPS or len(self.known) > MOST_KNOWN:
            raise ConfigError(
                f"A forecast takes a horizon of up to {MOST_STEPS:,}, and up to {MOST_KNOWN} known columns."
            )
        for key, choices in CHOICES.items():
            if (given := getattr(self, key)) is not None and given not in choices:
                raise ConfigError(f"{key}: {quote(given)} is unknown. {suggest(given, choices)}")
        if twice := [name for name in self.columns if self.columns.count(name) > 1]:
            raise ConfigError(
                f"Column {quote(twice[0])} is named twice, as the target, time, series or known. Keep one."
            )
        made = [f"{self.target}_{each}" for each in ("predictions", "lower", "upper")]
        if clashes := set(made) & {self.time, *self.series}:
            raise ConfigError(
                f"Column {quote(min(clashes))} has the name of a column of the forecast. Rename it."
            )

    @property
    def columns(self) -> list[str]:
        """All that is read of a table."""
        return [self.target, self.time, *self.series, *self.known]

    def within(self, source: Source) -> Self:
        """Return the same under the table's own names for its columns."""
        target, time, *rest = source.locate(self.columns)
        return replace(
            self, target=target, time=time, series=rest[: len(self.series)], known=rest[len(self.series) :]
        )

    def check_same(self, **given: Any) -> None:
        """Refuse settings that differ from those that a model was trained with. Empty ones say nothing."""
        for key, value in given.items():
            if value and fold(str(value)) != fold(str(getattr(self, key))):
                raise ConfigError(
                    f"{key}: the model was trained with {quote(getattr(self, key))}. Leave it out, or train "
                    "anew."
                )

    def overruled(self, **given: Any) -> Self:
        """Return the same with the settings that are not None."""
        return replace(self, **{key: own for key, own in given.items() if own is not None})


@dataclass(frozen=True)
class Effort:
    """How a forecaster is trained, apart from its task. `Model.train` documents each."""

    seed: int = 42
    preset: str = DEFAULT_PRESET
    threads: int = 1
    time_limit: float | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        check_seed(self.seed)
        if self.preset not in PRESETS:
            raise ConfigError(f"preset: {quote(self.preset)} is unknown. {suggest(self.preset, PRESETS)}")
        if self.time_limit is not None and not (
            isinstance(self.time_limit, int | float) and self.time_limit > 0
        ):
            raise ConfigError(
                f"time_limit must be a number of seconds above 0, not {quote(self.time_limit)}."
            )
