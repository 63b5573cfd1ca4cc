"""Numbers that stand for a missing value in a column, as -999 does far below every measurement."""

import re

import numpy as np

from colonnade.features.scale import NumberStatistics

_NINES = [10.0**digits - 1 for digits in range(2, 10)] + [99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99]
USUAL = (*_NINES, *(-code for code in _NINES), -1.0, -9.0, -888.0, -8888.0, -777.0, -32768.0)
FEWEST_VALUES = 4  # Among fewer distinct values, none can be called an exception.
MOST_CODES = 3  # At either end of a column, as surveys have 997, 998 and 999.
FEWEST_REPEATS = 3
# How many times the width of the other values a code lies from them. One that training never saw must lie
# further, since a column may have grown since then, and so must one that doesn't look like a code.
SEEN_WIDTHS, UNSEEN_WIDTHS, ANY_VALUE_WIDTHS = 3, 5, 15
_CODE_LIKE = re.compile(r"-?(9+[6-9]|7{3,}|8{3,})(\.9+)?")


def find_codes(statistics: NumberStatistics) -> list[float]:
    """Return the numbers that stand for a missing value in a column with these statistics.

    They are the codes that the training rows have, and the usual ones that would be out of place there.
    """
    values, counts = statistics.histogram.values, statistics.histogram.counts[:, 0]
    if len(values) < FEWEST_VALUES:
        return []
    # Each end is judged against all but the last few values of the other, which may be codes too.
    spare = min(MOST_CODES, (len(values) - FEWEST_VALUES) // 2)
    repeats = (counts >= FEWEST_REPEATS) | np.isin(values, USUAL)
    repeats &= values != 0  # A zero far from all other values is more likely a true one.
    if not statistics.histogram.exact:  # A count is then that of a narrow range, with only its lowest value.
        repeats &= (values == np.rint(values)) | np.isin(values, USUAL)
    start, stop = 0, len(values)
    for count in range(1, MOST_CODES + 1):
        if len(values) - count >= FEWEST_VALUES and repeats[:count].all():
            top = len(values) - 1 - spare * bool(repeats[-1] and values[-1] in USUAL)
            start = count if _are_codes(values[:count].tolist(), values[count], values[top]) else start
    for count in range(1, MOST_CODES + 1):
        if len(values) - start - count >= FEWEST_VALUES and repeats[-count:].all():
            apart = _are_codes(values[-count:].tolist(), values[start], values[-count - 1])
            stop = len(values) - count if apart else stop
    unseen = [code for code in USUAL if _is_apart(code, values[start], values[stop - 1], UNSEEN_WIDTHS)]
    return sorted({*values[:start].tolist(), *values[stop:].tolist(), *unseen})


def find_output_codes(statistics: NumberStatistics) -> list[float]:
    """Return the codes of an output. Only those that training met count, since a true value may be anything.

    A capped amount or a fixed loss also repeats far out. So one that doesn't look like a code must lie
    several widths below the others.
    """
    values = statistics.histogram.values
    codes = [code for code in find_codes(statistics) if code in values]
    others = values[~np.isin(values, codes)]
    return [
        code for code in codes if _looks_like_a_code(code) or others[0] - code > SEEN_WIDTHS * np.ptp(others)
    ]


def _looks_like_a_code(value: float) -> bool:
    """Return whether a number is one that people choose as a code, such as 999 or -8888."""
    return value in USUAL or bool(_CODE_LIKE.fullmatch(f"{value:.12g}"))


def _are_codes(values: list[float], low: float, high: float) -> bool:
    """Whether these values, which training has, are codes beside the others from `low` to `high`.

    Of values that don't look like codes only one can be, since two would no longer be told apart.
    """
    if all(map(_looks_like_a_code, values)):
        return all(_is_apart(value, low, high, SEEN_WIDTHS) for value in values)
    return len(values) == 1 and _is_apart(values[0], low, high, ANY_VALUE_WIDTHS)


def _is_apart(code: float, low: float, high: float, widths: float) -> bool:
    code, low, high = float(code), float(low), float(high)
    if code > high:
        return code - high > widths * (high - low) and code > 3 * abs(high)
    # A column that is never negative has no use for a large negative number, however wide it is.
    return code < low and (low - code > widths * (high - low) or (low >= 0 and code <= -99))
