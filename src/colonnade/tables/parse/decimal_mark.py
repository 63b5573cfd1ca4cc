"""Whether 1.234 and 1,234 are about one or about a thousand, in one column of one file."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import DataError, Notice, quote
from colonnade.tables.parse import arrays
from colonnade.tables.parse.number_text import OTHER_MARK, common_pattern, read_number
from colonnade.tables.parse.parsed import Context, is_split

# The decimal mark that a dialect suggests, for a cell like 1.234 and for a cell like 1,234.
_PRIORS: dict[str, dict[str, str]] = {"comma": {".": ".", ",": "."}, "semicolon": {",": ","}}
OTHER_PRIORS = {".": "."}
# Programs write these, so 1.234 in them is a decimal and not worth a notice.
_PROGRAMS = ("comma", "json", "arrow", "xlsx")
_DOLLARS = re.compile(r"[\s(+-]*[$£¥]")
_GLANCE = 128
_LABELS = 10  # A column with fewer different cells may hold labels, such as versions.
_FLAGS = "with --decimal '.' or --decimal ',' (or the thousands separator with --thousands)"


class MarkChoice(NamedTuple):
    """How a column's marks are read."""

    decimal: str | None  # None where each cell is read by itself.
    guesses: dict[str, str]  # Then, the decimal mark of the ambiguous: under "." for 1.234, "," for 1,234.
    grouped: bool  # Whether the sample groups digits with the other mark.
    notice: str | None


@dataclass
class _Evidence:
    """What a sample says about its decimal mark."""

    votes: Counter[str] = field(default_factory=Counter)  # Rows that only read with this decimal mark.
    ambiguous: int = 0  # Rows that read with both.
    examples: list[str] = field(default_factory=list)  # Some of those, with a comma if any has one.
    grouping: set[str] = field(default_factory=set)  # Marks that may group digits.

    @property
    def mark(self) -> str:
        """The mark that the ambiguous cells have."""
        return "," if self.examples and "," in self.examples[0] else "."

    def sizes(self, decimal: str) -> list[float]:
        return [abs(read_number(text, decimal)) for text in self.examples]


def choose(sample: pa.Array, context: Context, known: tuple[float, float] | None = None) -> MarkChoice:
    """Return how the marks are read in the column that begins with `sample`.

    `known` is the range of its values in training.
    """
    options = context.options
    evidence = _evidence(sample, options.thousands)
    guesses, settled = _guesses(context, len(sample) > 0)
    decimal, doubted = options.decimal or OTHER_MARK.get(options.thousands or ""), False
    if decimal is None and evidence.votes.total():
        decimal = _by_votes(evidence, guesses, context)
        # One stray 1,5 would make every 1.234 a thousand times larger.
        against = guesses.get(evidence.mark) not in (None, decimal)
        doubted = decimal is not None and against and evidence.ambiguous > evidence.votes[decimal]
        if decimal is None:
            guesses = _PRIORS["comma"]
    elif decimal is None and evidence.examples:
        decimal, doubted = _by_surroundings(sample, evidence, guesses, settled, context)
        decimal = _within(known, decimal, evidence, context)
    grouped = decimal is not None and OTHER_MARK[decimal] in evidence.grouping
    return MarkChoice(
        decimal, guesses, grouped, _doubt(evidence, decimal, context) if decimal and doubted else None
    )


def two_spellings(where: str) -> DataError:
    """Return the error for a column that has decimal points in some cells and decimal commas in others."""
    return DataError(
        f"{where} has some cells with a decimal point and others with a decimal comma. Write them in one "
        f"way, or put them in a file each. If one kind are slips, name the right mark {_FLAGS}."
    )


def _guesses(context: Context, sampled: bool) -> tuple[dict[str, str], bool]:
    """The decimal mark for each kind of ambiguous cell, and whether training vouches for it."""
    trained = context.precedent(sampled)
    decimal = trained.get("decimal")
    if decimal is None:
        return _PRIORS.get(context.dialect, OTHER_PRIORS), False
    if decimal == "," and not trained.get("grouped") and context.dialect in _PROGRAMS:
        # Training had 1,5 but never 1.234, which here is more likely a program's plain decimal.
        return {".": ".", ",": ","}, True
    return {".": decimal, ",": decimal}, True


def _by_votes(evidence: _Evidence, guesses: dict[str, str], context: Context) -> str | None:
    """The mark that most cells need. Where many need each, every cell has to speak for itself."""
    if is_split(evidence.votes) or (context.pooled and len(+evidence.votes) > 1):
        if evidence.ambiguous and not context.pooled:
            raise two_spellings(context.where)
        return None
    usual = guesses.get(",", ".")
    return max((usual, OTHER_MARK[usual]), key=evidence.votes.__getitem__)


def _by_surroundings(
    sample: pa.Array, evidence: _Evidence, guesses: dict[str, str], settled: bool, context: Context
) -> tuple[str, bool]:
    """The mark of a column whose first cells read both ways, and whether that is only the likelier one."""
    text, mark, trained = evidence.examples[0], evidence.mark, context.trained or {}
    if settled and not context.training:
        return guesses[mark], False
    dots_grouped = trained.get("decimal") == "," and bool(trained.get("grouped"))
    # A program's 1.234 is too usual to be worth a pass over the file.
    usual = mark == "." and context.dialect in _PROGRAMS and not dots_grouped
    proven = None if usual else next(filter(None, (_agreed([cells]) for cells in context.later())), None)
    if (
        proven := proven
        or _agreed(context.beside(), varied_only=mark in guesses)
        or _by_hundreds(sample, evidence)
    ):
        return proven, False
    if len(marks := _proven(context.siblings())) == 1:
        return marks.pop(), False
    decimal = None if marks else "." if not settled and _DOLLARS.match(text) else guesses.get(mark)
    if decimal is None:
        raise DataError(
            f"{context.where}: {quote(text)} could be {_shown(text, mark)} or "
            f"{_shown(text, OTHER_MARK[mark])}, and no other cell settles it. Name the decimal mark {_FLAGS}."
        )
    return decimal, not (settled or usual)


def _proven(columns: Iterable[pa.Array], varied_only: bool = False) -> set[str]:
    """The decimal marks that these columns show. Lists such as 3,4,5 show none.

    With `varied_only`, neither does a column of a few labels such as 1,2, which can't overrule a dialect.
    """
    marks = set()
    for cells in columns:
        if votes := +_evidence(cells, None).votes:
            [(mark, _)] = votes.most_common(1)
            texts = [text for text in _numerals(cells[:_GLANCE].drop_null()).to_pylist() if text.strip()]
            varied = len({text for text in texts if mark in text}) >= min(_LABELS, len(texts) / 2)
            if (varied or not varied_only) and 20 * sum(
                math.isinf(read_number(text, mark)) for text in texts
            ) <= len(texts):
                marks.add(mark)
    return marks


def _agreed(columns: Iterable[pa.Array], varied_only: bool = False) -> str | None:
    marks = _proven(columns, varied_only)
    return marks.pop() if len(marks) == 1 else None


def _by_hundreds(sample: pa.Array, evidence: _Evidence) -> str | None:
    """Return the decimal mark that the whole numbers imply. Beside 850 and 990, 1.050 is over a thousand."""
    sample = _numerals(sample.drop_null())
    plain = arrays.select(sample, arrays.matches(sample, " *[0-9]{1,15} *")).unique().to_pylist()
    wholes, decimals = list(map(int, plain)), evidence.sizes(evidence.mark)
    if len(wholes) >= 3 and max(wholes) < 1000 and np.median(wholes) >= max(100, 20 * np.median(decimals)):
        return OTHER_MARK[evidence.mark]
    return None


def _within(known: tuple[float, float] | None, decimal: str, evidence: _Evidence, context: Context) -> str:
    """The mark, unless it puts the cells far from the values that trained, and the other puts them among."""
    if known is None:
        return decimal
    low, high = 0 if known[0] <= 0 <= known[1] else min(map(abs, known)), max(map(abs, known))
    other, text = OTHER_MARK[decimal], evidence.examples[0]
    own, rival = (np.array(evidence.sizes(mark)) for mark in (decimal, other))
    if ((own > low / 10) & (own < high * 10)).any() or ((rival < low / 2) | (rival > high * 2)).any():
        return decimal
    if _agreed(context.beside()) == other:
        return other
    raise DataError(
        f"{context.where}: {quote(text)} would be read as {_shown(text, decimal)}, but the column went from "
        f"{known[0]:.4g} to {known[1]:.4g} in training, so it may mean {_shown(text, other)}. Name the "
        f"decimal mark {_FLAGS}."
    )


def _doubt(evidence: _Evidence, decimal: str, context: Context) -> str:
    text, other = evidence.examples[0], OTHER_MARK[decimal]
    return Notice(
        f"{context.where}: {quote(text)} is read as {_shown(text, decimal)}. If it means "
        f"{_shown(text, other)}, pass --decimal {other!r}.",
        f"{context.where}: the decimal mark is taken to be {decimal!r}. If not, pass --decimal {other!r}.",
    )


def _shown(text: str, decimal: str) -> str:
    return f"{read_number(text, decimal):.15g}"


def _numerals(cells: pa.Array) -> pa.Array:
    """The cells without the unit that follows a number."""
    if not (arrays.text_bytes(cells)[1] > ord("9")).any():
        return cells
    return pc.replace_substring_regex(cells, r"(\d) ?(?:[^\PLeE]|°|[eE]\pL)[^,]{0,16}$", r"\1")


def _evidence(sample: pa.Array, thousands: str | None) -> _Evidence:
    if sample.type.id not in arrays.TEXT or not len(sample):
        return _Evidence()
    _, data = arrays.text_bytes(sample)
    marks = [mark for mark in ".," if (data == ord(mark)).any()]
    if not marks:
        return _Evidence()
    if len(marks) == 1:
        # Most columns are settled by their first cells, which matters in a table of thousands.
        votes = arrays.matches(sample[:_GLANCE].drop_null(), _clear_pattern(marks[0])).sum()
        if votes > _GLANCE // 4:
            return _Evidence(Counter({marks[0]: int(votes)}))
    sample = _numerals(sample.drop_null())
    # The dot of "Rs." or "kr." is no mark.
    has = {mark: arrays.flags(pc.match_substring_regex(sample, f"(?:^|[^a-z])[{mark}]")) for mark in ".,"}
    marked = has["."] | has[","]
    reads = {mark: arrays.matches(sample, common_pattern(mark, thousands)) for mark in ".,"}
    if (rare := marked & ~reads["."] & ~reads[","]).any():
        both = arrays.by_distinct(
            arrays.select(sample, rare),
            lambda texts: [[read_number(text, mark, thousands) for mark in ".,"] for text in texts],
            np.float64,
        )
        reads["."][rare], reads[","][rare] = np.isfinite(both).T
    evidence = _Evidence()
    for mark, other in OTHER_MARK.items():
        evidence.votes[mark] = int((marked & reads[mark] & ~reads[other]).sum())
        if (reads[mark] & has[other]).any():
            evidence.grouping.add(other)
        if (ambiguous := has[mark] & reads[mark] & reads[other]).any():
            evidence.ambiguous += int(ambiguous.sum())
            evidence.examples = arrays.select(sample, ambiguous)[:_GLANCE].to_pylist()
    return evidence


def _clear_pattern(mark: str) -> str:
    """Bare numbers whose mark can only be the decimal one."""
    return f"[+-]?(?:[0-9]*[{mark}](?:[0-9]{{1,2}}|[0-9]{{4,}})|(?:0|[0-9]{{4,}})[{mark}][0-9]+)"
