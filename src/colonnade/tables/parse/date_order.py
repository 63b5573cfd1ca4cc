"""What a date leaves open in one column of one file: the order of 03/04/2025, and the century of 03/04/53."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import DataError, Notice, quote
from colonnade.tables.parse import arrays
from colonnade.tables.parse.date_text import DAY, POSIX_CENTURY, read_date, read_formatted
from colonnade.tables.parse.parsed import UNREADABLE, Context, is_split

# With no other evidence, two-digit years are placed so that their middle is not after this year.
LATEST_MIDDLE = 2040
_DAY = r"^[^0-9]*(?P<day>[0-9]{1,2}[/.-] ?[0-9]{1,2}[/.-] ?[0-9]+)"
_SHORT_YEAR = (
    r"^\D*\d\d?(?:[/.-] ?\d\d?[/.-] ?|\.?[ /-]?\pL{3,12}\.?,?[ /-]?|(?:st|nd|rd|th)?(?:, ?|[ /-]))"
    r"(?P<year>\d\d)(?:$|[ ,T:])"
)


def choose_order(
    sample: pa.Array, context: Context, format: str | None, written: str | None
) -> tuple[str | None, str | None]:
    """Return a column's order, "dmy" or "mdy", and a notice if there is any doubt.

    The order is None where each cell is read by itself. `written` is the order of the feature's `format`, if
    that begins with a day and a month.
    """
    if context.options.date_order:
        return context.options.date_order, None
    own = None if written else format
    votes, ambiguous = _evidence(sample, own)
    if written:
        if not votes or votes[written] or context.training:
            return written if votes or ambiguous else None, None
        [order] = votes
        return order, (
            f"{context.where}: these dates don't fit the model's datetime_format {quote(format)}, "
            f"so they are read as {order}. Pass --date_order {written} to overrule that."
        )
    if ambiguous and not votes:
        votes = next(filter(None, (_evidence(cells, own)[0] for cells in context.later())), votes)
    if is_split(votes) or (context.pooled and len(votes) > 1):
        if ambiguous and not context.pooled:
            raise two_orders(context.where)
        return None, None
    if votes["dmy"] != votes["mdy"]:
        return votes.most_common(1)[0][0], None
    return _by_surroundings(ambiguous, context) if ambiguous else (None, None)


def two_orders(where: str) -> DataError:
    """Return the error for a column that has the day first in some dates and the month first in others."""
    return DataError(
        f"{where} has some dates with the day first and others with the month first, so one such as "
        "03/04/2025 could be either. Write them in one way, or put them in a file each. If one kind are "
        "slips, pass --date_order dmy or --date_order mdy."
    )


def _by_surroundings(text: str, context: Context) -> tuple[str, str | None]:
    if len(orders := _proven(context.beside())) == 1 or len(orders := _proven(context.siblings())) == 1:
        return orders.pop(), None
    if not orders and (trained := context.precedent(True).get("order")):
        return trained, None
    where = context.where
    dmy, mdy = (np.datetime64(int(seconds // DAY), "D") for seconds in read_date(text))
    if re.match(r"\D*\d+\.", text):  # Nobody writes the month first with dots.
        return "dmy", Notice(
            f"{where}: {quote(text)} is read as {dmy}. If it means {mdy}, pass --date_order mdy.",
            f"{where}: the day is taken to come first. If the month does, pass --date_order mdy.",
        )
    raise DataError(
        f"{where}: {quote(text)} could be {dmy} or {mdy}, and no other cell settles it. "
        "Pass --date_order dmy or --date_order mdy, or set the feature's preprocessing.datetime_format."
    )


def _proven(columns: Iterable[pa.Array]) -> set[str]:
    """The orders that these columns show. A few cells of another column may look like dates by chance."""
    orders = set()
    for cells in columns:
        votes, _ = _evidence(cells, None)
        if votes and 2 * pc.match_substring_regex(cells, _DAY).true_count > _filled(cells):
            orders |= set(votes) if is_split(votes) else {votes.most_common(1)[0][0]}
    return orders


def _filled(cells: pa.Array) -> int:
    return int(np.count_nonzero(np.diff(arrays.text_bytes(cells)[0])))


def _evidence(sample: pa.Array, format: str | None) -> tuple[Counter[str], str | None]:
    """Rows that need each order, and the first cell that is a date in both. `format` has first pick."""
    votes: Counter[str] = Counter()
    ambiguous = None
    if sample.type.id not in arrays.TEXT or not len(sample):
        return votes, ambiguous
    candidates = sample.filter(pc.match_substring_regex(sample, _DAY))
    if not format:  # Without their times, far fewer are distinct.
        [candidates] = pc.extract_regex(candidates, _DAY).flatten()
    for text, count in arrays.tally(candidates):
        if format and read_formatted(text.strip(), format) != UNREADABLE:
            continue
        dmy, mdy = read_date(text)
        if math.isinf(dmy) != math.isinf(mdy):
            votes["mdy" if math.isinf(dmy) else "dmy"] += count
        elif dmy != mdy:
            ambiguous = ambiguous or text
    return votes, ambiguous


def century_around(first: int, last: int) -> int:
    """Return the start of the hundred years that are centred on the years from `first` to `last`.

    If those span more than a century, it is the hundred years that end with `last`.
    """
    return max(first - (99 - (last - first)) // 2, last - 99)


def choose_century(sample: pa.Array, context: Context) -> int:
    """Return the first of the hundred years that a column's two-digit years lie in, from the column alone.

    The years form one run, which starts after the widest gap among them: 40 to 99 and 00 to 05 are 1940 to
    2005. The whole column is read, since a sorted one begins with only its first years.
    """
    if not _short_years(sample):
        return POSIX_CENTURY
    years = np.array(sorted(set(chain(_short_years(sample), *map(_short_years, context.later())))))
    gaps = (years - np.roll(years, 1) - 1) % 100
    widest = np.flatnonzero(gaps == gaps.max())
    at = widest[np.abs(years[widest] - 30).argmin()]  # Without a gap, the newest are taken to be recent.
    first, length = 2000 + int(years[at]), 99 - int(gaps[at])
    first -= 100 * (first + length / 2 > LATEST_MIDDLE)
    return century_around(first, first + length)


def _short_years(cells: pa.Array) -> list[int]:
    if cells.type.id not in arrays.TEXT or not len(cells):
        return []
    [years] = pc.extract_regex(cells, _SHORT_YEAR).flatten()
    return [int(year) for year in years.unique().to_pylist() if year]
