"""After how many steps the series repeat themselves."""

from collections.abc import Sequence

import numpy as np

from colonnade.tables.clock import Clock
from colonnade.tables.times import Floats

MOST_SERIES, MOST_VALUES, LONGEST, FEWEST_CYCLES = 200, 3_000, 400, 3
LEAST_LIKENESS, BESIDE_CALENDAR = (
    0.2,
    0.45,
)  # The autocorrelation at a season: alone, and where the clock has one.
LONGEST_MAIN = 1_500  # Each forecast reads the whole of a main season.
LEAST_RISE, NEARLY = 0.4, 0.8


def find_seasons(series: Sequence[Floats], clock: Clock) -> list[float]:
    """Return the seasons' lengths, with the main one first. With no season, that is 1.

    They are those of the calendar, and any other that the values plainly have.
    """
    natural = [each for each in clock.seasons if each <= LONGEST_MAIN or each < max(map(len, series))]
    natural = [1.0, *natural] if natural and natural[0] > LONGEST_MAIN else natural
    own = _strongest(
        series[:: -(-len(series) // MOST_SERIES)], BESIDE_CALENDAR if natural else LEAST_LIKENESS
    )
    if own and not any(
        min(abs(own / each - round(own / each)), abs(each / own - round(each / own)) * own / each) < 0.03
        for each in natural
    ):
        natural = [own, *natural]
    longest = max(map(len, series))
    return [natural[0], *(each for each in natural[1:] if each < longest)] if natural else [1]


def _strongest(series: Sequence[Floats], least: float) -> int | None:
    """A season shows in how alike the changes are that lie so far apart or, if it is smooth, the values."""
    series = [own[-MOST_VALUES:] for own in series if np.count_nonzero(~np.isnan(own[-MOST_VALUES:])) >= 8]
    longest = min(int(np.median([len(each) for each in series])) // FEWEST_CYCLES, LONGEST) if series else 0
    if longest < 2:
        return None
    chance = 4 / np.sqrt(sum(map(len, series)))
    changes, values = (
        np.mean([_likeness(own(each), longest + 2) for each in series], axis=0)
        for own in (np.diff, _off_line)
    )
    for likeness, least_rise in ((values, LEAST_RISE), (changes, 0.0)):
        rise = (likeness - np.minimum.accumulate(likeness))[1:-1]
        inner = likeness[1:-1]
        peaks = (
            (inner >= likeness[:-2])
            & (inner >= likeness[2:])
            & (inner > max(least, chance))
            & (rise > least_rise)
        )
        if peaks.any():  # Its multiples are peaks too.
            return int(np.argmax(peaks & (inner >= NEARLY * inner[peaks].max()))) + 1
    return None


def _off_line(values: Floats) -> Floats:
    steps = np.flatnonzero(~np.isnan(values))
    return values - np.polyval(np.polyfit(steps, values[steps], 1), np.arange(len(values)))


def _likeness(values: Floats, lags: int) -> Floats:
    """Return the autocorrelations from lag 0 on, where a gap counts as the mean."""
    known = ~np.isnan(values)
    centered = np.where(known, values - values[known].sum() / max(known.sum(), 1), 0)
    sums = np.fft.irfft(np.abs(np.fft.rfft(centered, 2 * (len(values) + lags))) ** 2)[:lags]
    return sums / sums[0] if sums[0] > 1e-18 * np.square(values[known]).sum() else np.zeros(lags)
