"""The values that one searched key may take."""

import json
import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

from pydantic import PositiveFloat

from colonnade.config.validation import Section, check_keys, mapping, validated
from colonnade.errors import ConfigError, quote, suggest

MAX_VALUES = 1000
TAIL = 1e-3  # The share of a normal distribution, on each side, that is never drawn.
RANGE, BELL = ("lower", "upper"), ("mean", "sd")
SPACES: dict[str, tuple[str, ...]] = {
    "uniform": RANGE,
    "quniform": (*RANGE, "q"),
    "loguniform": (*RANGE, "base"),
    "qloguniform": (*RANGE, "q", "base"),
    "randint": RANGE,
    "qrandint": (*RANGE, "q"),
    "lograndint": (*RANGE, "base"),
    "qlograndint": (*RANGE, "q", "base"),
    "int": RANGE,
    "randn": BELL,
    "qrandn": (*BELL, "q"),
    "choice": ("categories",),
    "categorical": ("categories",),
    "grid_search": ("values",),
    "grid": ("values",),
}
EXCLUDES_UPPER = ("randint", "lograndint")


class Numbers(Section):
    """The keys of a space of numbers. Each kind of space takes only some of them."""

    lower: float | None = None
    upper: float | None = None
    q: PositiveFloat | None = None
    base: PositiveFloat = 10.0  # Every base gives the same distribution.
    mean: float = 0.0
    sd: PositiveFloat = 1.0


@dataclass(frozen=True)
class Choices:
    """A list of values to choose from.

    Each is drawn as its JSON, since a sampler knows no lists or sections.
    """

    draws: tuple[str, ...]
    grid: bool = False

    def value(self, draw: str) -> Any:
        """Return the config value that a draw stands for."""
        return json.loads(draw)

    def probes(self) -> list[Any]:
        """Return the values to try in the config before the search starts, which are all of them."""
        return [self.value(draw) for draw in self.draws]


@dataclass(frozen=True)
class Interval:
    """A range of numbers to draw from.

    Args:
        low: The lowest draw.
        high: The highest draw, which is included.
        log: Whether draws are uniform in their logarithm.
        whole: Whether draws are integers.
        q: What values are rounded to a multiple of, if anything.
        bell: A normal distribution. With it, a draw is a quantile of that distribution.
    """

    low: float
    high: float
    log: bool = False
    whole: bool = False
    q: float | None = None
    bell: NormalDist | None = None

    def value(self, draw: float) -> Any:
        """Return the config value that a draw stands for, rounded to a multiple of `q`."""
        number = self.bell.inv_cdf(draw) if self.bell else draw
        if self.q is None:
            return number
        steps = round(number / self.q)
        if not self.bell:
            steps = min(max(steps, self.multiples.start), self.multiples.stop - 1)
        return steps * int(self.q) if self.q.is_integer() else float(f"{steps * self.q:.12g}")

    @property
    def multiples(self) -> range:
        """The integers whose product with `q` lies within the interval."""
        q = self.q or 1
        return range(math.ceil(self.low / q - 1e-9), math.floor(self.high / q + 1e-9) + 1)

    def probes(self) -> list[Any]:
        """Return the values to try before the search: both ends, and a fraction if one may be drawn."""
        inner = [] if self.whole else [self.low + (self.high - self.low) / math.pi]
        return [self.value(draw) for draw in (self.low, self.high, *inner)]


Space = Choices | Interval


def resolve_space(given: Any, path: str) -> Space:
    """Check one entry of `hyperopt.parameters`, and return the values that it may take."""
    section = mapping(given, path)
    if "space" not in section:
        raise ConfigError(f"{path}.space: this key is required. Choices: {', '.join(SPACES)}.")
    if not isinstance(kind := section.pop("space"), str) or kind not in SPACES:
        raise ConfigError(f"{path}.space: {quote(kind)} is unknown. {suggest(kind, SPACES)}")
    keys = SPACES[kind]
    check_keys(section, keys, path)
    for key in (key for key in keys if key not in ("base", *BELL) and section.get(key) is None):
        raise ConfigError(f"{path}.{key}: the space {kind} needs this key.")
    if len(keys) == 1:
        return Choices(_draws(section[keys[0]], f"{path}.{keys[0]}"), kind.startswith("grid"))
    own = validated(Numbers, section, path)
    if own.lower is None or own.upper is None:
        return Interval(TAIL, 1 - TAIL, q=own.q, bell=NormalDist(own.mean, own.sd))
    low, high, log, whole = own.lower, own.upper, "log" in kind, "int" in kind
    for key in (key for key in (*RANGE, "q") if whole and not (getattr(own, key) or 0.0).is_integer()):
        raise ConfigError(f"{path}.{key}: the space {kind} takes whole numbers, not {quote(section[key])}.")
    if log and low <= 0:
        raise ConfigError(f"{path}.lower: the space {kind} needs a value above 0.")
    if low > (high := high - (kind in EXCLUDES_UPPER)):
        excluded = f", since {kind} never draws it" * (kind in EXCLUDES_UPPER)
        raise ConfigError(f"{path}.upper: it should be above lower{excluded}.")
    space = Interval(int(low), int(high), log, True, own.q) if whole else Interval(low, high, log, q=own.q)
    if own.q and not space.multiples:
        raise ConfigError(f"{path}.q: no multiple of it lies between lower and upper. Make it smaller.")
    return space


def _draws(values: Any, path: str) -> tuple[str, ...]:
    if not isinstance(values, list | tuple) or not 0 < len(values) <= MAX_VALUES:
        raise ConfigError(f"{path}: should be a list of 1 to {MAX_VALUES:,} values, but is {quote(values)}.")
    try:
        return tuple(json.dumps(value, ensure_ascii=False, allow_nan=False) for value in values)
    except (TypeError, ValueError):
        raise ConfigError(f"{path}: give plain numbers, text, lists and sections only.") from None
