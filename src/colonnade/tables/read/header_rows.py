"""Headers of several rows: telling units and a survey's lower rows from data, and making the names."""

import re
from collections import Counter
from typing import Literal

from colonnade.errors import DataError, quote
from colonnade.tables.names import fold
from colonnade.tables.read.cell_kinds import Cells, filled, kind

_MOST_LOWER_ROWS = 3
_ROWS_JUDGED = 100
_COLUMNS_JUDGED = 64
_UNIT = r"""(
    [kmcdµμunhgt]?(m|g|l|s|w|wh|v|a|j|pa|hz|b|n|mol|bar|cal|t)|°\ ?[cf]?|deg(rees?)?(\ ?[cf])?|[cfk%‰#$€£¥]
    |usd|eur|gbp|jpy|cny|chf|cad|aud|inr|brl|[sdn][ek]k|euros?|dollars?|pp[mbt]|rpm|bpm|psi|mmhg|mp[hg]|kph|kts?
    |b?hp|lbs?|oz|ft|in|mi|gal|ha|sq\ ?(ft|m|km)|h|hrs?|min|secs?|d|yrs?|pcs|qty|no\.|pct|rad|cc|iu|u|ntu|psu
    |(second|minute|hour|day|week|month|year|met[er]{2}|mile|gram|lit[er]{2}|ton|tonne|unit|count|piece|point
        |person|thousand|million|acre|knot|pound)s?|percent|number|ratio|index|celsius|kelvin|fahrenheit|jahre
    |int(eger)?(32|64)?|float(32|64)?|double|numeric|real|continuous|discrete|date(time)?|time|bool(ean)?
)(\^?-?[1-3]|[²³])?"""
_UNITS = re.compile(
    rf"""[(\[][^\d\W].*[)\]]
    |[(\[]?(in\ |1(?=/)|10\^\d+|1[\ ,]?000s?\ |'000s?\ ?)?/?{_UNIT}([ /*·.](per\ )?{_UNIT})*[)\]]?
    |[ymdhs]{{2,4}}([-/.:\ ][ymdhs]{{2,4}})+""",
    re.IGNORECASE | re.VERBOSE,
)
_TYPE_OR_WORD = re.compile(r"double|real|time|point|unit|index", re.IGNORECASE)  # Also ordinary words.
_QUANTITY = re.compile(r"[<>~≈≤≥=(+\-−$€£¥ ]*\.?\d")
_NO_VALUE = re.compile(
    r"[.*–—-]+|#.+|n\.?[/ ]?[ad]\.?|\\n|nil|nat|tb[acd]|x+"
    r"|\(?(blank|null|missing|unknown|pending|error|no data|not .+)\)?"
)
_RULE = re.compile(r"\s*:?[-=+]{3,}:?\s*")
_SURVEY_ANSWERS = ("Response", "Open-Ended Response")

Verdict = Literal["header", "data", "doubt"]


def is_survey(header: Cells, cells: Cells) -> bool:
    """Return whether the row is the one that SurveyMonkey writes below its questions."""
    return bool(header[0]) and not cells[0] and any(answer in cells for answer in _SURVEY_ANSWERS)


def count_lower(header: Cells, body: list[Cells], name: str) -> int:
    """Return how many of the rows below the header's main row belong to the header."""
    for count, cells in enumerate(body[:_MOST_LOWER_ROWS], 1):
        if cells[0].startswith(('{"ImportId"', "{'ImportId'")):  # Qualtrics ends its header with these.
            return count
    for count, cells in enumerate(body[:_MOST_LOWER_ROWS]):
        below = [row for row in body[count + 1 : count + _ROWS_JUDGED] if row not in (header, cells)]
        verdict = "data" if cells == header else _judge(header, cells, below, after_another=count > 0)
        if verdict == "doubt":
            shown = ", ".join(quote(cell, 20) for cell in cells[:6])
            raise DataError(
                f"{name}: the row {shown} has words where the rows below have numbers or dates. Set "
                f"--header_rows {count + 2} if it is part of the header, "
                f"or --header_rows {count + 1} if it is data."
            )
        if verdict == "data":
            return count
    return min(len(body), _MOST_LOWER_ROWS)


def _judge(header: Cells, cells: Cells, below: list[Cells], after_another: bool) -> Verdict:
    written = {at: cell.strip() for at, cell in enumerate(cells) if cell.strip()}
    if len(header) > 1 and all(map(_RULE.fullmatch, written.values())) and len(written) >= filled(header):
        return "header"
    if len(header) > 1 and len(cells) == 1 and _RULE.fullmatch(cells[0]) and "+" in cells[0]:
        return "header"  # psql draws one rule below all the names.
    if is_survey(header, cells) or _asks(written, below):
        return "header"
    words: dict[int, str] = {}  # the cells that stand above numbers or dates
    labels: dict[int, str] = {}  # the cells that stand above text
    recurs = False
    for at, cell in list(written.items())[:_COLUMNS_JUDGED]:
        column = [row[at].strip() for row in below if at < len(row) and kind(row[at])]
        if kind(cell) is None or _NO_VALUE.fullmatch(cell.lower()):
            continue
        recurs |= cell in column
        # The header's other rows may still be among those below.
        if sum(map(_is_value, column)) <= 0.6 * len(column[2:] if len(column) > 3 else column):
            labels[at] = cell
        elif _is_value(cell):
            return "data"
        else:
            words[at] = cell
    unnamed = [at for at in words | labels if at >= len(header) or not header[at].strip()]
    keyless = 0 not in written and len(below) > 1 and all(row[0].strip() for row in below)
    # Below a name of its own, a label in the first column is a row's key and no part of a header.
    keyed = 0 in labels and 0 not in unnamed
    if unnamed and (keyless or any(at in words for at in unnamed if at)):
        return "doubt" if keyed and len(words) == 1 else "header"
    if recurs:
        return "data"
    if after_another and len(unnamed) == len(written):
        return "header"  # pandas gives the name of its index a row of its own
    if not words:
        return "data"
    units = [cell for cell in words.values() if _UNITS.fullmatch(cell)]
    # A lone letter beside a name may be a code for a missing value.
    # So may a word in brackets, such as (withheld).
    bare = [cell.strip("()[]") if keyed else cell for cell in units]
    sure = not labels or any(
        (len(cell) > 1 or not cell.isalpha()) and _UNITS.fullmatch(cell) for cell in bare
    )
    if not keyless and len(words) > 2 and all(len(cell) == 1 and cell.isupper() for cell in words.values()):
        return "doubt" if len(set(words.values())) > 1 else "data"
    echoed = any(_letters(cell) == _letters(header[at]) for at, cell in words.items() if at < len(header))
    phrases = 2 * sum(" " in cell for cell in words.values()) > len(words)
    different = len(set(words.values()))
    if keyed and len(units) == 1 and _TYPE_OR_WORD.fullmatch(units[0]) and not echoed:
        return "doubt"
    if (2 * len(units) >= len(words) and sure) or echoed or different > (2 if phrases else 4):
        return "header"
    if not labels and (keyless or different > 1):
        return "header"
    return "doubt" if different > 1 else "data"


def _asks(written: dict[int, str], below: list[Cells]) -> bool:
    """Whether a row holds a survey's questions: several of its cells ask, and none below them does."""
    asking = [at for at, cell in written.items() if cell.endswith("?") and " " in cell]
    answered = not any(at < len(row) and row[at].rstrip().endswith("?") for row in below for at in asking)
    return len(asking) > 1 and 2 * len(asking) >= len(written) and len(below) > 3 and answered


def _is_value(cell: str) -> bool:
    return kind(cell) != "text" or (_QUANTITY.match(cell) is not None and not _UNITS.fullmatch(cell))


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", fold(name))


def join_names(above: Cells, header: Cells, lower: list[Cells]) -> dict[int, str]:
    """Return, by position, a name for each column that the header's main row doesn't name by itself.

    A name that spans several columns is joined with the cell below, as in "Size width" and "Size depth".
    `above` is the row on top of the main row, if there is one.
    """
    if lower:
        names, parts = _spread(header, lower[0]), lower[0]
        counts = Counter(names)
        joined = {
            at: _join(names[at], part)
            for at, part in enumerate(parts)
            if part.strip() and (counts[names[at]] > 1 or not names[at]) and not _RULE.fullmatch(part)
        }
        index = lower[-1][0].strip()
        return joined if names[0] or not index else {0: index} | joined
    if filled(above) < 2 or len(above) != len(header):
        return {}
    counts = Counter(header)
    # Names such as min, max, min, max mean nothing without the row above.
    repeated = 2 * sum(counts[cell] > 1 for cell in header if cell.strip()) > filled(header)
    groups = _spread(above, header)
    return {
        at: _join(group, cell)
        for at, (group, cell) in enumerate(zip(groups, header, strict=True))
        if group and (not cell.strip() or (repeated and counts[cell] > 1))
    }


def _spread(upper: Cells, lower: Cells) -> Cells:
    """The upper row, with each cell repeated over the gaps to its right that have a cell below them."""
    names = [cell.strip() for cell in upper] + [""] * (len(lower) - len(upper))
    for at in range(1, len(lower)):
        if not names[at] and lower[at].strip() and lower[at - 1].strip():
            names[at] = names[at - 1]
    return names


def _join(group: str, part: str) -> str:
    return group if part.strip() in (group, "") else f"{group} {part.strip()}".strip()
