"""Dates whose months are named in other languages, put into English. Babel has the names."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

_LANGUAGES = (  # noqa: SIM905
    "de de_AT fr es ca pt it nl sv da nb fi is pl cs sk sl hr sr_Latn "
    "hu ro bg ru uk el tr et lv lt id ms he ar"
).split()
_ENGLISH = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_WORD = r"[^\W\d_]+"
# Words that stand between the parts of a date, as in "3 de enero de 2023" and "1er mai".
_FILLERS = frozenset("de del d den le il el er o a as las um uhr kl klo r roku г года р року m".split())  # noqa: SIM905
_NTH = r"\d\d?(?:\.|er|º|°)?"
_SHAPE = re.compile(
    rf"(?:{_WORD}(?:-{_WORD})?\.?,? ){{0,2}}"  # A weekday.
    rf"(?:{_NTH}[ /.-]?(?:de |d['’])?{_WORD}\.?,?[ /.-]?(?:del? )?\d\d"
    rf"|\d{{4}}\.?[ /-](?:m\. )?{_WORD}"
    rf"|{_WORD}\.?[ /-](?:de |\d\d?,? )?\d{{4}}(?!\d)"
    r"|\d\d?[/.-] ?\d\d?[/.-] ?\d\d)"
)


class _Names(NamedTuple):
    months: dict[str, int]
    weekdays: frozenset[str]


def _folded(word: str) -> str:
    """Return the word without accents and capitals, which people write as they like."""
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKD", word.casefold())))


@cache
def _names(language: str) -> _Names:
    from babel import Locale

    locale = Locale.parse(language)
    months, weekdays = (
        [
            (_folded(word), number)
            for context in ("format", "stand-alone")
            for width in ("wide", "abbreviated")
            for number, name in table[context][width].items()
            for word in re.findall(_WORD, name)
        ]
        for table in (locale.months, locale.days)
    )
    named = {word: number for word, number in months if word not in _FILLERS}
    named |= {"mrz": 3} if language.startswith("de") else {}  # As Windows and Excel shorten it.
    return _Names(named, frozenset(word[:end] for word, _ in weekdays for end in (2, 3, None)))


def _agreed(pairs: Iterable[tuple[str, int]]) -> dict[str, int]:
    """The words that name only one month."""
    numbers: dict[str, set[int]] = {}
    for word, number in pairs:
        numbers.setdefault(word, set()).add(number)
    return {word: min(own) for word, own in numbers.items() if len(own) == 1}


@cache
def _joined(languages: tuple[str, ...]) -> _Names:
    """Return the names of several languages together, without those that mean two months.

    Listopad is November in Czech and October in Croatian, so with both it names no month.
    """
    own = [_names(language) for language in languages or _LANGUAGES]
    pairs = [pair for names in own for pair in names.months.items()]
    # Programs cut a name to three letters, whatever the language's own short form is.
    months = _agreed((word[:3], number) for word, number in pairs) | _agreed(pairs)
    return _Names(months, frozenset().union(*(names.weekdays for names in own)))


def _may_be_date(text: str) -> bool:
    """Return whether the text is shaped like a date, and so worth the second it takes to load the names."""
    return len(text) <= 100 and bool(_SHAPE.match(text)) and bool(re.search(_WORD, text))


def languages_of(texts: Iterable[str], trained: tuple[str, ...] = ()) -> tuple[str, ...]:
    """Return the languages that know the most words of these dates.

    Those that trained come first among equals.
    """
    words = {_folded(word) for text in filter(_may_be_date, texts) for word in re.findall(_WORD, text)}
    if not words:
        return trained
    known = {language: len(words & _names(language).months.keys()) for language in _LANGUAGES}
    best = tuple(language for language, count in known.items() if count == max(known.values()))
    return tuple(language for language in best if language in trained) or best


def in_english(text: str, languages: tuple[str, ...] = ()) -> str | None:
    """Return the date with its month in English, and without its weekday. With no languages, any will do."""
    if not _may_be_date(text):
        return None
    own, every = _joined(languages), _joined(())
    months = [each for each in re.finditer(_WORD, text) if _month(each[0], own, every)]
    # The Spanish "mar" is a Tuesday before a month, and March without one.
    month = next((each for each in months if re.search(r"\d", text[: each.start()])), None)
    month = month or (months[-1] if months else None)

    def translated(word: re.Match[str]) -> str:
        if month and word.start(1) == month.start():
            return f" {_ENGLISH[(_month(word[1], own, every) or 0) - 1]} "
        return " " if _folded(word[1]) in _FILLERS or _folded(word[1]) in every.weekdays else word[0]

    english = re.sub(rf"[/.'’-]?({_WORD})[.'’]?(?:,|[/-](?=\d))?", translated, text)
    return " ".join(re.sub(r"(?<=\d)[.°,](?= |$)", "", english).split())


def _month(word: str, own: _Names, every: _Names) -> int | None:
    return own.months.get(_folded(word)) or every.months.get(_folded(word))
