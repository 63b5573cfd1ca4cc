"""What stands around the numbers of a column: a unit, a currency, or a letter for thousands and millions."""

import math
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

import pyarrow as pa

from colonnade.errors import DataError, quote
from colonnade.tables.parse import arrays
from colonnade.tables.parse.durations import SECONDS, TIME_UNITS, has_minutes_first, read_duration
from colonnade.tables.parse.number_text import CURRENCY, read_number
from colonnade.tables.parse.parsed import UNREADABLE, Context

ANY = "*"  # As a column's unit, it lets every unit through.
# Units in fewer of a column's cells than this are exceptions, as "6 months" is among ages in years.
SMALLEST_SHARE = 0.2
MOST_UNITS = 5  # With more different words after its numbers, a column holds something else, such as streets.

_POWERS = {"k": 3, "K": 3, "thousand": 3, "tsd": 3, "lakh": 5, "lakhs": 5, "lac": 5, "crore": 7, "cr": 7}
_POWERS |= {"M": 6, "mio": 6, "mln": 6, "million": 6, "B": 9, "bn": 9, "mrd": 9, "billion": 9, "trillion": 12}
_SAME = {
    "$": "usd us$",
    "€": "eur euro",
    "£": "gbp",
    "¥": "jpy cny yen",
    "₹": "inr rs",
    "%": "percent pct",
    "hp": "bhp",
    "m2": "sqm qm",
    "ft2": "sqft",
    "kg": "kilo kilogram",
    "g": "gram",
    "lb": "pound",
    "km": "kilometer kilometre",
    "m": "meter metre",
    "mi": "mile",
    "ft": "feet foot",
    "in": 'inch inches "',
    "l": "liter litre",
    "km/h": "kmh kph kmph",
    "°c": "oc",
    "th": "st nd rd",
}
_NAMES = {word: name for name, words in _SAME.items() for word in (name, *words.split())} | TIME_UNITS
_NAMES |= {
    name: name
    for name in "mm cm yd mg μg oz t ml cl gal cc cm2 cm3 m3 km2 ha acre kw mw wh kwh mwh ps nm rpm mph m/s "  # noqa: SIM905
    "kmpl mpg km/kg km/l l/100km °f ° pa hpa kpa bar psi mmhg hz khz mhz ghz kb mb gb tb mbps kcal kj mah db "
    "bpm ppm ppb mg/l mg/dl mmol/l px pcs".split()
}
_WORD = r"(?:[^\W\d_]|[°'\"/€£¥$])(?:[^\W\d_]|[/€£¥$]|[°^. -](?!\d)|(?<=/)\d+|\^?[23](?!\d)){0,15}"
_SUFFIXED = re.compile(rf"(?P<number>.{{0,40}}?\d\)?)(?P<space> ?)(?P<word>{_WORD})(?<!\.[a-z]{{3}})")
_CURRENCY = re.compile(CURRENCY)
_SIGN = re.compile(f"{CURRENCY}|[%％]")
_BARE = r"[\s\d.,'+\-eE()]*"


class MixedUnitsError(DataError):
    """One column has two units or currencies."""


def _name(word: str) -> str:
    """One spelling for a unit: `Sq. Ft.` and `ft²` are both ft2."""
    word = re.sub(r"[\s.^]", "", unicodedata.normalize("NFKC", word).casefold())
    singular = word.removesuffix("s") if len(word) > 2 else word
    return _NAMES.get(word) or _NAMES.get(singular, singular)


@dataclass(frozen=True)
class _Cell:
    """A cell that ends in a word, taken apart."""

    number: str
    power: int  # Of ten, from a word such as k.
    unit: str  # Its name, or "".
    spaced: bool

    @classmethod
    def of(cls, text: str, column_unit: str | None, millions: bool) -> Self | None:
        if not (found := _SUFFIXED.fullmatch(unicodedata.normalize("NFKC", text).strip())):
            return None
        number, word = found["number"], found["word"]
        first, rest = re.split(r" |(?=[€£¥$])|$", word, maxsplit=1)
        power = _POWERS.get(first) or (len(first) > 1 and _POWERS.get(first.lower().rstrip("."))) or 0
        currency = _CURRENCY.search(number)
        if first in ("m", "mn") and (millions or _CURRENCY.search(text)):
            power = 6
        if first == "B" and not (millions or currency or re.search("[.,]", number)):  # As in 221B.
            power = 0
        if _name(word) == column_unit:  # The K of kelvins is no thousand.
            power = 0
        unit = _name(rest if power else word)
        if currency and unit not in ("", sign := _name(currency[0])):  # A rate, such as $10/hr.
            unit = f"{sign}/{unit.lstrip('/')}"
        return cls(number, power, unit, bool(found["space"]))


@dataclass
class Units:
    """Reads the cells of one column that are more than a number.

    A cell may have the column's unit or leave it out. Durations are converted to the column's unit of time.
    """

    name: str | None = None
    millions: bool = False  # Whether 5m is five million, as it is beside 300k.
    minutes_first: bool = False
    exceptions: Sequence[str] = ()  # The units that a few cells of a bare column had in training.
    where: str | None = None  # Names a table's column, in which a second unit is an error.

    @classmethod
    def detect(cls, sample: pa.Array, context: Context) -> Self:
        """Return the units of the column that begins with `sample`. They must be those that trained."""
        trained = cls(**(context.trained or {}).get("units", {}))
        if not len(sample):
            return trained
        survey = _Survey(sample, trained)
        own = survey.unit(context.where)
        name = trained.name if own is None or {own, trained.name} <= SECONDS.keys() else own
        shown = f"cells such as {quote(survey.examples.get(own))}"
        # Bare numbers below a percent sign are a hundred times what 13% is read as, so that is no unit here.
        if own is None and (stated := _name(context.header_unit)) in _NAMES and stated != "%":
            name, shown = stated, f"the unit {quote(context.header_unit)}"
        if trained.name not in (None, name) and not context.options.allow_mismatch:
            fix = "." if context.training else ", or pass --allow_mismatch to read the numbers as they are."
            raise MixedUnitsError(
                f"{context.where} has {shown}, but the column was in "
                f"{quote(trained.name)} in {'another file' if context.training else 'training'}. "
                f"Convert them{fix}"
            )
        # Once a model has learned what 12:30 means, no cell of a later table changes that.
        settled = trained.name in SECONDS and not context.training
        minutes_first = trained.minutes_first or (not settled and has_minutes_first(survey.texts))
        if context.trained and not context.training and trained.name is None:
            survey.check_one_time_unit(context.where)
        exceptions = trained.exceptions if context.trained or name else sorted(survey.counts.keys() & _NAMES)
        return cls(name, survey.millions, minutes_first, exceptions, context.where)

    def convention(self) -> dict[str, Any]:
        """Return the units as JSON values, which a model saves."""
        own = {"name": self.name, "millions": self.millions, "minutes_first": self.minutes_first}
        return own | {"exceptions": list(self.exceptions)}

    @property
    def signs(self) -> str:
        """The usual currency signs that need no check."""
        return "$£€" if self.name == ANY else "".join(sign for sign in "$£€" if sign == self.name)

    def in_own_unit(self, seconds: Any) -> Any:
        """Return seconds in the column's unit of time, or as they are if it has none."""
        return seconds / SECONDS.get(self.name or "", 1)

    def read(self, text: str, number: Callable[[str], float]) -> float:
        """Return one cell's value: NaN if missing, infinite if unreadable.

        `number` reads a number that has at most a currency or a percent sign.
        """
        value = number(text)
        if math.isinf(value):
            value = self._with_word(text, number)
        currency = math.isfinite(value) and _CURRENCY.search(text)
        if currency and self.where and self.name is None:  # The first rows had none.
            self.name = _name(currency[0])
        return UNREADABLE if currency and not self._accepts(_name(currency[0]), text) else value

    def _with_word(self, text: str, number: Callable[[str], float]) -> float:
        timed = self.name in SECONDS
        if (seconds := read_duration(text, self.minutes_first)) is not None:
            return self.in_own_unit(seconds) if timed or self._accepts("s", text) else UNREADABLE
        cell = _Cell.of(text, self.name, self.millions)
        if cell is None or not math.isfinite(value := number(cell.number)):
            return UNREADABLE
        value = float(Decimal(repr(value)).scaleb(cell.power - 2 * (cell.unit == "%")))
        unit = "min" if timed and cell.unit == "m" else cell.unit
        if timed and unit in SECONDS:
            return value if unit == self.name else self.in_own_unit(value * SECONDS[unit])
        return value if not unit or self._accepts(unit, text) else UNREADABLE

    def _accepts(self, unit: str, text: str) -> bool:
        if self.name in (unit, ANY) or (_CURRENCY.search(text) and f"{self.name}".startswith(f"{unit}/")):
            return True
        if unit not in _NAMES and not _CURRENCY.search(text):
            return False
        if self.name is None:  # A single row has no other cells that could make its unit an exception.
            return self.where is None and unit not in self.exceptions
        if self.where:
            raise _mixed(self.where, f"{quote(text)} among cells in {quote(self.name)}")
        return False


class _Survey:
    """The units in the first cells of a column."""

    def __init__(self, sample: pa.Array, trained: Units) -> None:
        self.counts: Counter[str] = Counter()
        self.examples: dict[str | None, str] = {}
        self.texts: list[str] = []
        self.millions, self._trained = trained.millions, trained.name
        self._bare, self._filled = sample[:0], len(sample)
        self._spaced: set[str] = set()
        self._compound = False
        self._with_letter: str | None = None  # A cell such as 2.4k.
        self._exceptions = trained.exceptions
        if pa.types.is_time(sample.type) or pa.types.is_duration(sample.type):
            self._add("s", "a duration", len(sample))
        elif sample.type.id in arrays.TEXT and _has_words(sample):
            sample = sample.drop_null()
            bare, digits = arrays.matches(sample, _BARE), arrays.matches(sample, r"\D*\d.*")
            self._bare, self._filled = arrays.select(sample, bare & digits), int(digits.sum())
            self._count(arrays.tally(arrays.select(sample, ~bare & digits)))

    def _count(self, tally: list[tuple[str, int]]) -> None:
        self.texts = [text for text, _ in tally]
        kelvins = not len(self._bare) and all(re.fullmatch(r"[\d.,]+ K", text) for text in self.texts)
        own = "k" if kelvins else self._trained
        cells = [_Cell.of(text, own, self.millions) for text in self.texts]
        lettered = (
            text
            for text, cell in zip(self.texts, cells, strict=True)
            if cell and cell.power and not cell.unit
        )
        self._with_letter = next(lettered, None)
        self.millions |= bool(self._with_letter)
        for (text, count), cell in zip(tally, cells, strict=True):
            if cell and self.millions:
                cell = _Cell.of(text, own, self.millions)
            if read_duration(text) is not None:
                self._compound |= ":" not in text
                self._add("s", text, count)
            elif cell and cell.unit and _is_number(cell.number):
                self._add(cell.unit, text, count)
                self._spaced |= {cell.unit} if cell.spaced else set()
            elif (sign := _SIGN.search(text)) and _is_number(cell.number if cell and cell.power else text):
                self._add(_name(sign[0]), text, count)

    def _add(self, unit: str, text: str, count: int) -> None:
        self.counts[unit] += count
        self.examples.setdefault(unit, text)

    def unit(self, where: str) -> str | None:
        """Return the unit that the cells have, or None. Raise a `MixedUnitsError` if they have two."""
        ranked = [unit for unit, _ in self.counts.most_common() if unit not in self._exceptions]
        signs = [unit for unit in ranked if unit == "%" or _CURRENCY.search(self.examples[unit])]
        # An unknown word is a unit only if it comes back, after a space or in nearly all cells. A lone
        # letter after digits is more likely part of a code.
        words = [
            unit
            for unit in ranked
            if unit in _NAMES
            or unit == self._trained
            or (self.counts[unit] >= 3 and (unit in self._spaced or (len(unit) > 1 and self._leads(unit))))
        ]
        common = sum(map(self.counts.__getitem__, words)) >= SMALLEST_SHARE * self._filled
        credible = (
            words if self._trained or (common and len(set(words) - SECONDS.keys()) <= MOST_UNITS) else []
        )
        units = [unit for unit in ranked if unit in signs or unit in credible]
        units = [unit for unit in units if unit not in signs or f"{unit}/" not in "".join(units)]
        times = [unit for unit in units if unit in SECONDS]
        if "m" in units and (times or self._trained in SECONDS):  # Beside hours or seconds it is minutes.
            times.append("m")
        if others := [unit for unit in units if unit not in times]:
            if len(others) > 1 and not any(unit in _NAMES or unit in signs for unit in units):
                return None  # Several unknown words are no units, but the names of streets or the like.
            if rivals := others[1:] + times:
                raise _mixed(
                    where, f"{quote(self.examples[others[0]])} and {quote(self.examples[rivals[0]])}"
                )
            self._check_percents(others[0], where)
            return others[0]
        if times and self._with_letter and not self._trained:  # In 6M beside 2Y, the M is no million.
            raise _mixed(where, f"{quote(self.examples[times[0]])} and {quote(self._with_letter)}")
        if len(times) > 1 or self._compound:
            self._check_bare(lambda _: not self._trained, times[:1], where)
        if times == ["m"]:
            self.examples["min"] = self.examples["m"]
            return "min"
        if len(times) > 1:
            self.examples.setdefault("s", self.examples[times[0]])
            return "s"
        return times[0] if times else None

    def check_one_time_unit(self, where: str) -> None:
        """Refuse several units of time where training had bare numbers, since nothing tells which it had."""
        times = [unit for unit in self.counts if unit in SECONDS and unit not in self._exceptions]
        if len(times) > 1:
            raise _mixed(where, " and ".join(quote(self.examples[unit]) for unit in times[:2]))

    def _leads(self, unit: str) -> bool:
        return self.counts[unit] >= 0.9 * self.counts.total()

    def _check_percents(self, unit: str, where: str) -> None:
        """Refuse a bare 13 beside 13%, which is a percent without its sign. 0.13 is the same number."""
        if unit == "%" and len(self._bare):
            largest = max(_sizes([text for text in self.texts if "%" in text]), default=math.inf)
            self._check_bare(lambda sizes: statistics.median(sizes) > max(10 * largest, 1), [unit], where)

    def _check_bare(self, clash: Callable[[list[float]], bool], units: list[str], where: str) -> None:
        texts = self._bare[:1000].to_pylist()
        if units and (sizes := _sizes(texts)) and clash(sizes):
            raise _mixed(where, f"{quote(self.examples[units[0]])} and the bare number {quote(texts[0])}")


def _has_words(texts: pa.Array) -> bool:
    """Return whether any cell may have a unit or a sign. Most columns of numbers need only this look."""
    _, data = arrays.text_bytes(texts)
    return bool(((data > ord("9")) | (data - ord('"') < 4)).any())  # The four are ", #, $ and %.


def _is_number(text: str) -> bool:
    return any(math.isfinite(read_number(text, mark)) for mark in ".,")


def _sizes(texts: list[str]) -> list[float]:
    sizes = [min(abs(read_number(text, mark)) for mark in ".,") for text in texts]
    return [size for size in sizes if 0 < size < math.inf]


def _mixed(where: str, cells: str) -> MixedUnitsError:
    return MixedUnitsError(
        f"{where} has two units or currencies: {cells}. Convert the column to one of them, or give it the "
        "type category in a config."
    )
