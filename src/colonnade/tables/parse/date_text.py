"""The grammar of one date or moment, as people write it."""

import datetime
import re
import zoneinfo

from colonnade.tables.parse.month_names import in_english
from colonnade.tables.parse.parsed import UNREADABLE

DAY = 86_400
POSIX_CENTURY = 1969  # The first of the hundred years that POSIX gives to two digits.
_EPOCH = datetime.date(1970, 1, 1).toordinal()

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for end in (3, 9)}
_MONTHS["sept"] = 9
# Hours east of UTC: the names of RFC 2822, and others that have a single meaning.
_ZONES = {"z": 0, "ut": 0, "utc": 0, "gmt": 0, "est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7}
_ZONES |= {"mdt": -6, "pst": -8, "pdt": -7, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9, "kst": 9}


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.ASCII | re.IGNORECASE)


_WEEKDAY = _pattern(r"(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\.?,? ")
_ZONE = (
    r"(?: ?(?P<zone>(?:utc|gmt)?[+-]\d\d?(?::?\d\d)?|[a-z]{1,4}|[a-z]+/[\w/+-]+))?"
    r"(?:(?<=[+-]\d\d:\d\d)\[[\w/+-]+\]|(?<=[+-]\d{4}) \([a-z ]+\))?"  # Java and JavaScript name the offset.
)
_HALF = r"(?: ?(?P<half>[ap])\.?m\b\.?)"
_FRACTION = r"(?:[.,](?P<fraction>\d+))?"
_CLOCKS = (
    _pattern(
        rf"(?:,? (?:at )?|[t_:])(?P<hour>\d\d?):(?P<minute>\d\d)"
        rf"(?::(?P<second>\d\d){_FRACTION})?{_HALF}?{_ZONE}"
        r"(?: (?P<year>\d{4}))?$"  # As in "Tue Mar 4 10:11:12 2025".
    ),
    _pattern(rf",? (?:at )?(?P<hour>\d\d?){_HALF}{_ZONE}$"),
    _pattern(
        rf"(?:(?<=\d)t|(?<=\d{{8}})[ _]|(?<=\d{{4}}-\d\d-\d\d) )(?P<hour>\d\d)"
        rf"(?:(?P<minute>\d\d)(?:(?P<second>\d\d){_FRACTION})?)?{_ZONE}$"
    ),
)
_OFFSET = _pattern(r"(?:utc|gmt)?([+-])(\d\d?):?(\d\d)?")

_EITHER_ORDER = _pattern(r"(\d\d?)([/.-]) ?(\d\d?)\2 ?(\d{4}|\d\d)\.?")
_NAME = r"(?P<month>[a-z]{3,9})\.?"
_NTH = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_DATES = (
    _pattern(r"(?P<year>\d{4})([/.-]) ?(?P<month>\d\d?)\2 ?(?P<day>\d\d?)[z.]?"),
    _pattern(r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)"),
    _pattern(rf"{_NTH}(?: of |[ /-])?{_NAME},?[ /-]?(?P<year>\d{{4}}|\d\d)"),
    _pattern(rf"{_NAME}[ /-]{_NTH}(?:, ?|[ /-])(?P<year>\d{{4}}|\d\d)"),
    _pattern(rf"(?P<year>\d{{4}})[ /-]{_NAME}(?:[ /-](?P<day>\d\d?))?"),
    _pattern(rf"{_NAME},?[ /-](?P<year>\d{{4}})"),
    _pattern(r"(?P<year>\d{4})[/-](?P<month>\d\d)"),
    _pattern(r"(?P<month>\d\d?)/(?P<year>\d{4})"),
    _pattern(r"(?P<year>\d{4})[年년] ?(?P<month>\d\d?)[月월](?: ?(?P<day>\d\d?)[日일])?"),
)
_WEEK = _pattern(r"(\d{4})-?w(\d\d)(?:-?(\d))?")
_ORDINAL = _pattern(r"(\d{4})-(\d{3})")


def read_date(
    text: str, century: int = POSIX_CENTURY, languages: tuple[str, ...] | None = ()
) -> tuple[float, float]:
    """Return a date's seconds since 1970 if the day comes first, and if the month does.

    A reading that can't be is infinite. The two are equal for every spelling but 03/04/2025 and its kin. A
    year of two digits is one of the hundred from `century` on. `languages` settle the month names that mean
    two things, and with None, only English ones are read.
    """
    if len(text) > 100:
        return UNREADABLE, UNREADABLE
    text = " ".join(text.split())
    read = read_english(text, century)
    if (
        read == (UNREADABLE, UNREADABLE)
        and languages is not None
        and (english := in_english(text, languages))
    ):
        return read_english(english, century)
    return read


def read_english(text: str, century: int = POSIX_CENTURY) -> tuple[float, float]:
    """Return what `read_date` does, for a date in digits or in English that has only single spaces."""
    if weekday := _WEEKDAY.match(text):
        text = text[weekday.end() :]
    clock = None
    if len(text) > 10:
        for pattern in _CLOCKS:
            if found := pattern.search(text):
                clock, text = found.groupdict(), text[: found.start()]
                if clock.get("year"):
                    text = f"{text} {clock['year']}"
                break
    if either := _EITHER_ORDER.fullmatch(text):
        first, _, second, year = either.groups()
        dmy, mdy = _day(year, second, first, century), _day(year, first, second, century)
        return _moment(dmy, clock), _moment(mdy, clock)
    seconds = _moment(_clear_day(text, century), clock)
    return seconds, seconds


def read_formatted(text: str, format: str, century: int = POSIX_CENTURY) -> float:
    """Return the seconds since 1970 by a strptime format, or infinity if the text doesn't fit it."""
    try:
        moment = datetime.datetime.strptime(text, format)
        if "%y" in format:
            moment = moment.replace(year=_in_century(moment.year, century))
    except ValueError:
        return UNREADABLE
    since = moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - datetime.datetime.fromtimestamp(
        0, datetime.UTC
    )
    return since.days * DAY + since.seconds + since.microseconds / 1e6


def _in_century(year: int, century: int) -> int:
    return century + (year - century) % 100


def _day(year: str, month: str, day: str, century: int) -> datetime.date | None:
    full = int(year) if len(year) == 4 else _in_century(int(year), century)
    try:
        return datetime.date(full, _MONTHS.get(month.lower()) or int(month), int(day))
    except ValueError:
        return None


def _clear_day(text: str, century: int) -> datetime.date | None:
    for pattern in _DATES:
        if found := pattern.fullmatch(text):
            return _day(found["year"], found["month"], found.groupdict().get("day") or "1", century)
    try:
        if found := _WEEK.fullmatch(text):
            return datetime.date.fromisocalendar(*map(int, found.groups("1")))
        if found := _ORDINAL.fullmatch(text):
            day = datetime.date(int(found[1]), 1, 1) + datetime.timedelta(int(found[2]) - 1)
            return day if day.year == int(found[1]) else None
    except (ValueError, OverflowError):
        pass
    return None


def _moment(day: datetime.date | None, clock: dict[str, str] | None) -> float:
    if day is None:
        return UNREADABLE
    midnight = (day.toordinal() - _EPOCH) * DAY
    if clock is None:
        return float(midnight)
    hour, minute, second = int(clock["hour"]), int(clock.get("minute") or 0), int(clock.get("second") or 0)
    if half := clock.get("half"):
        if hour > 12:
            return UNREADABLE
        hour = hour % 12 + (12 if half in "pP" else 0)
    seconds = hour * 3600 + minute * 60 + second
    # ISO 8601 allows 24:00:00 and a leap second.
    if minute > 59 or second > 60 or seconds > DAY:
        return UNREADABLE
    offset = _offset(clock["zone"], day, seconds) if clock["zone"] else 0
    return midnight + seconds - offset + float("0." + (clock.get("fraction") or "0"))


def _offset(zone: str, day: datetime.date, seconds: int) -> float:
    """Seconds east of UTC, or infinity for a zone that isn't known."""
    if found := _OFFSET.fullmatch(zone):
        hours, minutes = int(found[2]), int(found[3] or 0)
        return (
            (hours * 3600 + minutes * 60) * int(found[1] + "1") if hours < 24 and minutes < 60 else UNREADABLE
        )
    if "/" not in zone:
        return _ZONES.get(zone.lower(), UNREADABLE) * 3600
    try:
        local = datetime.datetime(day.year, day.month, day.day) + datetime.timedelta(seconds=seconds)
        return (zoneinfo.ZoneInfo(zone).utcoffset(local) or datetime.timedelta()).total_seconds()
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OverflowError, OSError):
        return UNREADABLE
