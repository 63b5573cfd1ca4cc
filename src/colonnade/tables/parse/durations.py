"""The grammar of one duration or time of day, which are both read as seconds."""

import re

_DAY = 86_400
_YEAR = 365.25 * _DAY
_UNITS = {
    "ns nanosecond": 1e-9,
    "us µs μs microsecond": 1e-6,
    "ms msec millisecond": 1e-3,
    "s sec second": 1,
    "min mn minute": 60,
    "h hr hour std": 3600,
    "d day": _DAY,
    "wk week": 7 * _DAY,
    "mo mon month": _YEAR / 12,
    "y yr year": _YEAR,
}
# Each spelling of a unit of time, with the one that stands for it.
TIME_UNITS = {word: words.split()[0] for words in _UNITS for word in words.split()}
TIME_UNITS |= {f"{word}s": unit for word, unit in TIME_UNITS.items() if len(word) > 1}
SECONDS = {words.split()[0]: seconds for words, seconds in _UNITS.items()}

_CLOCK = re.compile(
    r"(?:(?P<days>-?\d+) ?d(?:ays?)?,? ?\+?|(?P<minus>-))?"  # As Python and pandas write a timedelta.
    r"(?P<first>\d{1,6})(?::(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?:[.,](?P<fraction>\d+))?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?| ?h| uhr)?",
    re.ASCII,
)
_AMOUNT = r"\d{1,9}(?:[.,]\d{1,9})?"
_TERM = re.compile(rf"({_AMOUNT}) ?([a-zµμ]+)\.?,? ?(?:and )?", re.ASCII)
_HOURS_AND_MINUTES = re.compile(r"\d\d? ?h ?[0-5]\d", re.ASCII)
_ISO = re.compile(
    rf"p(?=.*\d)(?:({_AMOUNT})y)?(?:({_AMOUNT})m)?(?:({_AMOUNT})w)?(?:({_AMOUNT})d)?"
    rf"(?:t(?:({_AMOUNT})h)?(?:({_AMOUNT})m)?(?:({_AMOUNT})s)?)?",
    re.ASCII,
)
_ISO_UNITS = ("y", "mo", "wk", "d", "h", "min", "s")


def read_duration(text: str, minutes_first: bool = False) -> float | None:
    """Return the seconds in 1:23:45, 3:30 PM, 1h 30m or PT90M.

    A single amount, such as 90 min, is not read here. 12:30 is hours and minutes, unless `minutes_first`
    makes it minutes and seconds.
    """
    if len(text) > 60:
        return None
    text = " ".join(text.lower().split())
    if clock := _CLOCK.fullmatch(text):
        return _clock(clock, minutes_first)
    if iso := _ISO.fullmatch(text):
        return _added(
            [(amount, unit) for amount, unit in zip(iso.groups(), _ISO_UNITS, strict=True) if amount]
        )
    text += "min" * bool(_HOURS_AND_MINUTES.fullmatch(text))
    terms = _TERM.findall(text)
    if len(terms) < 2 or _TERM.sub("", text):
        return None
    # After years an m is months, and anywhere else minutes.
    short = {"m": "mo" if TIME_UNITS.get(terms[0][1]) == "y" else "min", "w": "wk"}
    named = [(amount, short.get(word) or TIME_UNITS.get(word, "")) for amount, word in terms]
    return _added(named) if all(unit for _, unit in named) else None


def has_minutes_first(texts: list[str]) -> bool:
    """Return whether 12:30 is minutes and seconds in a column that has these cells, as among race times."""
    clocks = [
        clock for text in texts if (clock := _CLOCK.fullmatch(text.strip().lower())) and clock["second"]
    ]
    short = [int(clock["first"]) for clock in clocks if not clock["third"]]
    long = [int(clock["first"]) for clock in clocks if clock["third"] and clock[0].strip("0:")]
    if any(clock["fraction"] and not clock["third"] for clock in clocks):
        return True
    if not short or not max(long, default=0) < max(short) < 60:
        return False
    return max(short) > 24 or max(long, default=3) < 3


def _added(terms: list[tuple[str, str]]) -> float:
    return sum(float(amount.replace(",", ".")) * SECONDS[unit] for amount, unit in terms)


def _clock(clock: re.Match[str], minutes_first: bool) -> float | None:
    first, second, third = (int(clock[part] or 0) for part in ("first", "second", "third"))
    if half := clock["half"]:
        if first > 12:
            return None
        first = first % 12 + 12 * (half == "p")
    elif clock["second"] is None:
        return None
    elif clock["third"] is None and (minutes_first or clock["fraction"]):
        first, second, third = 0, first, second
    seconds = float(f"{first * 3600 + second * 60 + third}.{clock['fraction'] or 0}")
    return -seconds if clock["minus"] else int(clock["days"] or 0) * _DAY + seconds
