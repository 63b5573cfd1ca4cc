"""The type of one column, and whether a model can learn from it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.errors import DataError, quote
from colonnade.features.detect.census import Census, is_absent
from colonnade.features.detect.contacts import are_contacts
from colonnade.features.detect.hints import hint
from colonnade.features.detect.lists import judge_lists
from colonnade.features.detect.media import are_absent, media_type
from colonnade.features.letter_case import common_spellings, joined
from colonnade.features.types.binary import two_sides
from colonnade.tables.options import ReadOptions
from colonnade.tables.parse import arrays, date_numbers
from colonnade.tables.parse.dates import DateParser
from colonnade.tables.parse.labels import label_key, truth
from colonnade.tables.parse.numbers import NumberParser
from colonnade.tables.parse.parsed import Context
from colonnade.tables.parse.units import MixedUnitsError

TINY = 20  # In fewer rows than this, a real column's values may well all differ.
FEW_CLASSES = 20
FEW_WORDED_LABELS = 50
_GLANCE = 64
# These mean "missing" among numbers, but may be a real label beside other words.
_MAYBE_LABELS = frozenset({"na", "none", "null", "nil", "missing", "-"})
_NUMBERED_SIDES = ({1, 2}, {-1, 1})
_VERSION = r"\s*[0-9]\.[0-9]+\.[0-9]{1,2}\s*"  # 1.2.10 would read as a date.
# What arithmetic leaves where it fails. It is unreadable, but belongs in a column of numbers.
_FAILED_SUM = r"\s*(?i:[+-]?inf(?:inity)?|#(?:div/0|value|ref|num)!)\s*"
_UUID = re.compile(r"\{?[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\}?", re.IGNORECASE)
# Chinese, Japanese and Thai are written without spaces, at about two characters a word.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]{1,2}|[^\s\u0e00-\u0e7f\u3040-\u9fff]+")


class ParsedColumn(NamedTuple):
    """A column read as numbers or dates."""

    parser: NumberParser | DateParser
    values: NDArray[np.float64]  # The distinct values.
    notices: list[str]


class ColumnJudge:
    """Decides one column's `type`, and whether it can be an input.

    It judges by every value where the census has them all, and otherwise by the census's sample.

    Args:
        name: The column's name, which settles what the cells leave open.
        census: What one pass over the table found in the column.
        context: How the table is read.
        folders: Where relative paths to images and audio start.
        declared: The type that the user gave it. Such a column has that type, and is never left out.
    """

    def __init__(
        self, name: str, census: Census, context: Context, folders: Sequence[str], declared: str | None = None
    ) -> None:
        self.name, self.census, self.hint = name, census, hint(name)
        # The reading flags are about text. A stored number or date has no spelling.
        spelled = census.kind.id in arrays.TEXT
        self._context = context if spelled else replace(context, dialect="arrow", options=ReadOptions())
        texts, counts = self._values = census.values()
        absent = is_absent(texts)
        self._texts, self._counts = arrays.select(texts, ~absent), counts[~absent]
        self._absent: list[str] = arrays.select(texts, absent).to_pylist()
        self._filled = int(self._counts.sum())
        self._folders, self._allow_urls, self.tokenizer = folders, context.options.allow_urls, "space"
        if declared == "set":  # Its tokenizer is still to be found.
            self._judge_structure()
        self.type, self.is_declared = declared or self._judge(), declared is not None

    @cached_property
    def labels(self) -> dict[str, int]:
        """The number of rows with each label, where `low` and `Low` are one label."""
        return joined(self._written_labels, self.spellings)

    @cached_property
    def spellings(self) -> dict[str, str]:
        """For each label that differs from a commoner one only in letter case, that commoner one."""
        return common_spellings(self._written_labels)

    @cached_property
    def _written_labels(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for text, count in zip(self._values[0].to_pylist(), self._values[1].tolist(), strict=True):
            if (key := label_key(text)) is not None:
                counts[key] += count
        return counts

    @property
    def reading(self) -> ParsedColumn | None:
        """The column as parsed, if its type is number or date."""
        return self._numbers if self.type == "number" else self._dates if self.type == "date" else None

    @property
    def missing(self) -> int:
        """The number of rows that have no value, when the column is read as its type."""
        if self.type == "binary":
            return self.census.rows - sum(self._sides.values())
        return self.census.blank + (self.census.words if self.reading or self.is_empty else 0)

    @property
    def is_empty(self) -> bool:
        """Whether every cell is blank or a word for a missing value."""
        nothing = self.census.blank + self.census.words == self.census.rows
        return nothing and not (len(self.labels) > 1 and self._has_label_words)

    @cached_property
    def is_constant(self) -> bool:
        """Whether it has one value throughout.

        One value beside many gaps is a tick box, and isn't constant.
        """
        gaps = self.census.rows - max(self._sides.values(), default=0)
        return len(self._sides) == 1 and gaps <= max(self.census.rows // 100, self.census.rows >= TINY)

    @cached_property
    def left_out(self) -> str | None:
        """The reason why the column can't be an input, or None if it can."""
        if self.is_declared:
            return None
        if self.is_empty:
            return "empty"
        if self.census.opaque and self.type == "text":
            return "holds records, or lists that no type reads"
        if self.type in ("image", "audio") and are_absent(self.census.glance, self._folders):
            return "names files that aren't there"
        if self.is_constant:
            return "constant"
        return "identifier" if self.holds_contacts or self.tells_rows_apart else None

    @cached_property
    def holds_contacts(self) -> bool:
        """Whether the cells are e-mail addresses or phone numbers, which name people however they repeat."""
        if self.type in ("date", "image", "audio") or not self._filled:
            return False
        texts, counts = self._spread(200)
        if pa.types.is_floating(self.census.kind):  # Arrow writes a long number with an exponent.
            texts = [label_key(float(text)) or "" for text in texts]
        return are_contacts(self.name, [label_key(text) or "" for text in texts], counts)

    @property
    def target_type(self) -> str:
        """The type to predict. Unlike an input, a target of a few whole numbers names classes."""
        if self.is_declared:
            return self.type
        if self.type == "text" and 0 < 2 * len(self.labels) <= self._filled:
            return "category"
        named_as_code = self.type == "category" and self._is_plain_whole and not self._is_zero_padded()
        if named_as_code and len(self.labels) > max(FEW_CLASSES, self._filled / 5):
            return "number"  # Whatever its name, too few rows share a value for these to be classes.
        if self.type == "number" and self._is_worded_labels and len(self.labels) <= FEW_CLASSES:
            return "binary" if len(self._sides) == 2 else "category"
        if self.type != "number" or not self._is_plain_whole or self.hint == "quantity":
            return self.type
        assert self._numbers is not None
        values = self._numbers.values
        # Classes are numbered closely, or else each comes up often.
        repeats = 2 if np.ptp(values) < 2 * len(values) else 5
        if not 1 < len(values) <= FEW_CLASSES or self._filled < repeats * len(values):
            return "number"
        if len(self._sides) == 2:
            return "binary"
        # Among classes, "?" would be one more. Among numbers it is missing.
        return "number" if self.census.words or self._numbers.notices else "category"

    def _judge(self) -> str:
        if self.census.opaque:
            return self._judge_structure() or "text"
        if not self._filled:
            return "category"
        meanings = [truth(key) for key in self._sides]
        if len(self._sides) == 1 and not self.is_constant:
            return "category"
        if meanings and None not in meanings and (len(meanings) == 2 or not self._numbers):
            return "binary"
        if self._numbers:
            return self._judge_numbers(self._numbers.values)
        if self._dates:
            return "date"
        if len(self._sides) == 2 and not (self._has_label_words and len(self.labels) > 2):
            return "binary"
        return self._judge_structure() or ("text" if self._is_prose() else "category")

    def _judge_structure(self) -> str | None:
        if kind := media_type(self.census.glance, bool(self._allow_urls)):
            return kind
        kind, self.tokenizer = judge_lists(self.census.glance, self.hint) or (None, self.tokenizer)
        return kind

    def _judge_numbers(self, values: NDArray[np.float64]) -> str:
        if self._counts_time(values) and self._dates:
            return "date"
        if not self._is_plain_whole:
            return "number"
        if len(self._sides) == 2 and self._filled >= TINY and set(values) in _NUMBERED_SIDES:
            return "number" if self.hint == "quantity" else "binary"
        if self.hint in ("identifier", "code") or self._is_zero_padded():
            return "binary" if len(self._sides) == 2 else "category"
        return "number"

    def _counts_time(self, values: NDArray[np.float64]) -> bool:
        """Whether the numbers are dates: 20250304 by its digits, the others only under a date's name."""
        if values[0] >= 19000101 and values[-1] <= 21001231 and (len(values) >= 5 or self.hint == "date"):
            real = np.isfinite(date_numbers.to_seconds(values, "compact"))
            return bool(real.all()) and self.hint in (None, "date", "quantity")
        if self.hint != "date":
            return False
        units = date_numbers.units(values)
        unit = next((unit for unit, chosen in units.items() if chosen.all()), None)
        # A time of 40,000 is more likely a duration than a spreadsheet's day.
        return "date" in self.name.lower() if unit == "excel" else unit not in (None, "year")

    @cached_property
    def _sides(self) -> dict[str, int]:
        """The labels as the binary type joins them, if the census has them all."""
        if not self.census.exact:
            return {}
        # Labels that still differ only in case, as mW and MW do, mean different things.
        case_matters = len({label.casefold() for label in self.labels}) < len(self.labels)
        return self.labels if case_matters else two_sides(self.labels)

    @property
    def _has_label_words(self) -> bool:
        return any(text.strip().casefold() in _MAYBE_LABELS for text in self._absent)

    @cached_property
    def _is_plain_whole(self) -> bool:
        """Whole numbers, with no separator, currency or percent sign."""
        if self.census.fractional or not self._numbers:
            return False
        plain = arrays.matches(self._texts, r"\s*-?[0-9]+(?:[.,]0{1,2})?\s*")
        return bool(self._counts[plain].sum() >= 0.99 * self._filled)

    def _is_zero_padded(self) -> bool:
        padded = self._counts[arrays.matches(self._texts, r"\s*0[0-9]+\s*")].sum()
        one_width = len({len(text.strip()) for text in self._texts.to_pylist()}) == 1 if padded else False
        return bool(one_width or padded >= 0.05 * self._filled)

    def _is_prose(self) -> bool:
        texts, counts = self._spread(500)
        lengths = [len(_WORD.findall(text[:400])) * any(map(str.isalpha, text[:400])) for text in texts]
        words, distinct = np.average(lengths, weights=counts), len(self._texts)
        if 2 * distinct > self._filled:
            return bool(words >= (2.5 if self._filled >= TINY else 4))
        return bool(words >= 5 and distinct > 100)

    @cached_property
    def tells_rows_apart(self) -> bool:
        """Whether the column is an identifier, which has another value in nearly every row."""
        if self.type not in ("number", "category") or self._filled < 3:
            return False
        if self.type == "number" and not self._is_plain_whole:
            return False
        # A sample of a tenth of the rows shows a tenth of the repeats that each of its rows has.
        total = self.census.rows - self.census.blank - self.census.words
        repeats = (1 - len(self._texts) / self._filled) * total / self._filled
        if repeats > 0.05:
            return False
        if self.hint == "identifier" or all(_UUID.fullmatch(text.strip()) for text in self._spread(9)[0]):
            return True
        if self.type == "category":
            return self._filled >= TINY
        assert self._numbers is not None
        span = np.ptp(self._numbers.values) + 1
        if self.hint in ("quantity", "date") or span > 10 * total:
            return False
        if self.hint == "position" and span == total:
            return True
        # Measurements that lie so close together would repeat by chance, about this many times.
        return bool(total >= TINY and not repeats and total**2 / (2 * span) >= 8)

    def _spread(self, about: int) -> tuple[list[str], NDArray[np.int64]]:
        """Some of the values, evenly spaced, with their counts."""
        chosen = np.arange(len(self._texts)) % max(len(self._texts) // about, 1) == 0
        return arrays.select(self._texts, chosen).to_pylist(), self._counts[chosen]

    @cached_property
    def _numbers(self) -> ParsedColumn | None:
        if not self._glance(NumberParser.lenient()):
            return None
        # True and false can be read as numbers, but don't make a column one.
        if self._mostly(r"\s*(?i:true|false)\s*"):
            return None
        try:
            reading = self._read(NumberParser.detect(self._evidence, self._context))
        except MixedUnitsError as mixture:
            return None if self._is_worded_labels else self._read(NumberParser.lenient(), str(mixture))
        except DataError as ambiguity:
            reading = self._read(NumberParser.lenient(), str(ambiguity))
        # Read as numbers, "3 years" and "5 years" would lose the "10+ years" among them.
        lossy = (
            reading and self._is_worded_labels and reading.parser.parse(self._texts).unreadable is not None
        )
        return None if lossy else reading

    @cached_property
    def _is_worded_labels(self) -> bool:
        """Whether a few values, most of them with words as "2 rooms" has, come up again and again."""
        few = len(self._texts) <= FEW_WORDED_LABELS and self._filled >= 5 * len(self._texts)
        return few and self._mostly(r".*\d.*[^\PLeE].*|.*:.*")

    @cached_property
    def _dates(self) -> ParsedColumn | None:
        if not self._glance(DateParser(guesses={"order": "dmy"})) or self._mostly(_VERSION):
            return None
        try:
            return self._read(DateParser.detect(self._evidence, self._context))
        except DataError as ambiguity:
            return self._read(DateParser(guesses={"order": "dmy"}), str(ambiguity))

    @property
    def _evidence(self) -> pa.Array:
        """The sample, and any value that it missed."""
        return (
            pa.concat_arrays([self.census.sample, self._texts]) if self.census.exact else self.census.sample
        )

    def _mostly(self, pattern: str) -> bool:
        return bool(2 * self._counts[arrays.matches(self._texts, pattern)].sum() > self._filled)

    def _glance(self, parser: NumberParser | DateParser) -> bool:
        """Whether a few values make it worth reading them all, which is slow where they don't fit."""
        texts, _ = self._spread(_GLANCE)
        return 4 * sum(np.isfinite(parser.read(text)) for text in texts) >= len(texts) > 0

    def _read(self, parser: NumberParser | DateParser, ambiguity: str | None = None) -> ParsedColumn | None:
        """The reading, if the cells that don't fit it are few enough to be slips."""
        parsed = parser.parse(self._texts)
        bad = np.isnan(parsed.values)
        values = np.unique(parsed.values[~bad])
        words = bad & ~arrays.matches(self._texts, _FAILED_SUM) if bad.any() else bad
        slips = int(self._counts[words].sum())
        # Among a handful of values, a frequent "3+" is a label. Among many, "<5" is a gap in a measurement.
        varied = len(values) >= max(10, 4 * words.sum())
        if slips > self._filled / 5 or (slips > max(self._filled / 100, 1) and not varied):
            return None
        notices = [notice] if (notice := ambiguity or parser.notice) else []
        if bad.any():
            what = "number" if isinstance(parser, NumberParser) else "date"
            example = self._texts[int(bad.argmax())].as_py()
            notices.append(
                f"{self._context.where}: some cells, such as {quote(example)}, "
                f"aren't {what}s and count as missing. Correct them, or give the column the type category."
            )
        return ParsedColumn(parser, values, notices)
