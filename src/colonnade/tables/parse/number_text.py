"""The grammar of one number, as people write it."""

import math
import re
from functools import cache

from colonnade.tables.parse.labels import MISSING_WORDS
from colonnade.tables.parse.parsed import UNREADABLE

OTHER_MARK = {".": ",", ",": "."}
# How a boolean column is written to a text file. It must read as the typed one does.
_FLAGS = {"true": 1.0, "false": 0.0}

_TRAILING_MINUS = re.compile(r"[\d.,' ]*[.,]\d+-")  # As SAP writes 123.45-. A bare 2019- is an open range.

# One character stands for each family of look-alikes.
_LOOK_ALIKES = str.maketrans("\u00a0\u202f\u2009\u2007’ʼ−–％", "    ''--%")
_LOOK_ALIKES |= str.maketrans("０１２３４５６７８９．，＋－", "0123456789.,+-")
_CODES = "USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|NZD|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RUB|TRY|ZAR|KRW|SGD|HKD"
CURRENCY = rf"(?:(?:US|AU|CA|NZ|HK|MX|[ACRS])?\$|[¢£¥\u20a0-\u20c0฿￥]|{_CODES}|kr\.?|zł|Kč|Rs\.?)"


def _separators(decimal: str, thousands: str | None) -> str:
    """The characters that may group digits beside this decimal mark."""
    chosen = OTHER_MARK[decimal] + " '" if thousands is None else thousands.translate(_LOOK_ALIKES)
    return chosen.replace(decimal, "")


def _whole(groupers: str) -> str:
    """Digits in threes, in the Indian way, or not grouped. Both Python and Arrow read this pattern."""
    forms = [
        rf"[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+|[1-9][0-9]?(?:{mark}[0-9]{{2}})+{mark}[0-9]{{3}}"
        for mark in map(re.escape, groupers)
    ]
    return "|".join(["[0-9]+", *forms])


def bare_pattern(mark: str) -> str:
    """Return a pattern for what `float` and Arrow's cast read, with this decimal mark or with none."""
    digits = f"[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+" if mark else "[0-9]+"
    return f"[+-]?(?:{digits})(?:[eE][+-]?[0-9]+)?"


def common_pattern(mark: str, thousands: str | None, signs: str = "$£€") -> str:
    """Return a pattern for the usual formatted numbers, with grouped digits, `signs` or a percent sign.

    The value of such a number is in its digits, decimal mark, minus and percent sign alone.
    """
    number = f"(?:{_whole(_separators(mark, thousands))})(?:[{mark}][0-9]+)?" if mark else "[0-9]+"
    before, after = f"[{signs}]{number}|" if signs else "", "€%" if "€" in signs else "%"
    return f" *[+-]?(?:{before}{number}(?: ?[{after}])?) *"


@cache
def _grammar(decimal: str, thousands: str | None) -> re.Pattern[str]:
    return re.compile(
        rf"(?P<sign>[+-]?) ?(?:(?P<before>{CURRENCY}) ?(?P<inner>[+-]?) ?)?(?P<open>\(?)"
        rf"(?=[{decimal}]?[0-9])(?P<whole>{_whole(_separators(decimal, thousands))}|)"
        rf"(?:[{decimal}](?P<fraction>[0-9]*))?(?:[eE](?P<power>[+-]?[0-9]+))?"
        rf"(?P<close>\)?) ?(?P<after>%|{CURRENCY}|)"
    )


def read_number(text: str, decimal: str, thousands: str | None = None) -> float:
    """Return the value under one convention: NaN if missing, infinite if unreadable."""
    text = text.strip()
    if text.casefold() in MISSING_WORDS:
        return math.nan
    if (flag := _FLAGS.get(text.lower())) is not None:
        return flag
    if not text.isascii():
        text = text.translate(_LOOK_ALIKES)
    outer = ""
    if text[0] == "(" and text[-1] == ")":
        text, outer = text[1:-1].strip(), "-"
    elif _TRAILING_MINUS.fullmatch(text):
        text, outer = text[:-1], "-"
    match = _grammar(decimal, thousands).fullmatch(text)
    if not match:
        return UNREADABLE
    sign, before, inner, opened, whole, fraction, power, closed, after = match.groups("")
    sign += outer + inner + "-" * len(opened)
    if len(sign) > 1 or len(opened) != len(closed) or (before and after):
        return UNREADABLE
    if whole and not whole.isdigit():
        if power:  # Nobody groups the digits before an exponent, so 1.234e5 is never ambiguous.
            return UNREADABLE
        whole = "".join(filter(str.isdigit, whole))
    if after == "%":
        # Moving the mark rounds once, so 0.7% is exactly the 0.007 of another file. Dividing rounds twice.
        whole = whole.zfill(2)
        whole, fraction = whole[:-2], whole[-2:] + fraction
    return float(f"{sign}{whole}.{fraction}e{power or 0}")
