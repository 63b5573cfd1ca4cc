"""Finding the inputs that give a target away.

The cells alone can't tell a price with tax, which was computed from the target, from a weight that the price
was computed from. Both determine the target. So the column's name and the other columns count as evidence
too, and a strong honest predictor, which is what every user hopes to have, stays.
"""

import re
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.errors import quote
from colonnade.features.detect import relations
from colonnade.features.detect.columns import ColumnJudge
from colonnade.features.detect.hints import words_of
from colonnade.features.detect.relations import Cells
from colonnade.tables.parse import arrays
from colonnade.tables.parse.labels import MISSING_WORDS, label_key, loose_key

NOISELESS = 0.999  # A rank correlation that a measurement hardly reaches.
# A column that is this close, but has noise of its own, may be the measurement that the target follows from.
# Without it, a model needs another input that tells so much of the target.
ROUNDING_ONLY, MUCH = 0.99999, 0.25
# Words that name an earlier value of the target or a guess at it, which is known in time however close it is.
_EARLIER = re.compile(
    r"prev(ious)?|prior|last|past|lag(ged)?|shift(ed)?|yesterday|before|ago|old|initial|t"
    r"|list|asking|estimated?|forecast|planned|budget(ed)?"
)
_SIMPLE_TYPES = ("number", "date", "binary", "category")


class Closeness(IntEnum):
    """How closely an input's cells follow a target's, before its name and the other columns are weighed."""

    STRONG = 1  # An honest predictor may be this good. It is a leak if it is named after the target.
    EXACT = 2  # One is computed from the other. It is also a leak if the target has other predictors.
    RESTATED = 3  # The target in another form.
    COPY = 4


class Relation(NamedTuple):
    """How an input's cells relate to a target's."""

    closeness: Closeness
    wording: str  # What goes between the names of the input and the target.
    is_noisy: bool = False


class Leak(NamedTuple):
    """The verdict on an input that determines a target, or nearly does."""

    wording: str  # What follows the input's name.
    is_leak: bool  # Else the column stays, and is worth a warning.


class Values(NamedTuple):
    """A column's sampled cells, in the rows that have the target."""

    column: ColumnJudge
    type: str
    cells: Cells
    gaps: NDArray[np.bool_]  # Blanks, and words such as "N/A", which may be labels in `cells`.

    @property
    def ordered(self) -> bool:
        """Whether the cells are quantities, and not codes that stand for labels."""
        return self.type in ("number", "date")

    def where(self, rows: NDArray[np.bool_]) -> "Values":
        """Return only the rows in the mask."""
        return self._replace(cells=self.cells[rows], gaps=self.gaps[rows])


def find_leaks(inputs: list[ColumnJudge], outputs: list[ColumnJudge]) -> dict[str, Leak]:
    """Return, by name, the inputs that determine a target or nearly do.

    At least one input is always left that is not judged to be a leak.
    """
    columns = [_sampled(column, column.type) for column in inputs]
    findings: dict[str, Leak] = {}
    closeness: dict[str, Closeness] = {}
    for output in outputs:
        target = _sampled(output, output.target_type)
        if not (known := ~np.isnan(target.cells)).any():
            continue
        target, given = target.where(known), [each.where(known) for each in columns]
        found = _relations(given, target)
        others = [each for each in given if each.column.name not in found]
        for name, relation in found.items():
            if name not in findings or not findings[name].is_leak:
                share = MUCH if relation.is_noisy else relations.LITTLE
                has_predictors = any(_tells(each, target, len(others), share) for each in others)
                is_leak = _is_leak(name, relation.closeness, target, has_predictors)
                findings[name] = Leak(f"{relation.wording} the target {quote(output.name)}", is_leak)
                closeness[name] = relation.closeness
    if sum(finding.is_leak for finding in findings.values()) == len(inputs):
        # With nothing else to predict from, the table is one of y = f(x).
        least = min(closeness.values())
        return {name: each._replace(is_leak=closeness[name] > least) for name, each in findings.items()}
    return findings


def _sampled(column: ColumnJudge, type: str) -> Values:
    sample = column.census.sample
    if type in ("number", "date") and column.reading:
        cells = column.reading.parser.parse(sample).values
        return Values(column, type, cells, np.isnan(cells))
    codes: dict[str, int] = {}

    def code(text: str | None) -> float:
        """Words for a missing value get codes below 0."""
        if (key := label_key(text)) is None:
            return np.nan
        label = (
            loose_key(key) if type == "binary" and len(column.labels) > 2 else column.spellings.get(key, key)
        )
        return codes.setdefault(label, len(codes) + 1) * (-1 if key.casefold() in MISSING_WORDS else 1)

    cells = arrays.by_distinct(sample, lambda texts: list(map(code, texts)), float)
    return Values(column, type, cells, ~(cells > 0))


def _is_leak(name: str, closeness: Closeness, target: Values, has_predictors: bool) -> bool:
    if closeness == Closeness.COPY:
        return True
    own, targets = set(words_of(name)), set(words_of(target.column.name))
    # A text or a list that is written from a few repeated inputs pairs off with them, and rightly so.
    if target.type not in _SIMPLE_TYPES or any(map(_EARLIER.fullmatch, own - targets)):
        return False
    # A short name such as "y" must be a word of its own. Others may be part of one, as in "Bruttopreis".
    whole = target.column.name.casefold()
    named_after = (bool(targets) and targets <= own) or (
        len(whole.encode()) >= 5 and whole in name.casefold()
    )
    return closeness == Closeness.RESTATED or named_after or (closeness == Closeness.EXACT and has_predictors)


def _tells(given: Values, target: Values, tries: int, share: float) -> bool:
    if given.type not in _SIMPLE_TYPES:  # A text or an image can't be tested here, but is there for a reason.
        return True
    return relations.tells(given.cells, target.cells, given.ordered, target.ordered, tries, share)


def _relations(given: list[Values], target: Values) -> dict[str, Relation]:
    relate = _to_number if target.ordered else _to_classes
    found = {each.column.name: own for each in given if (own := relate(each, target))}
    if target.ordered:
        copies = {name for name, own in found.items() if own.closeness >= Closeness.EXACT}
        numbers = [each for each in given if each.type == "number" and each.column.name not in copies]
        for position in relations.parts_of_total([each.cells for each in numbers], target.cells):
            found[numbers[position].column.name] = Relation(Closeness.EXACT, "is a term of a sum that gives")
    return found


def _to_number(given: Values, target: Values) -> Relation | None:
    x, y = given.cells, target.cells
    if given.type == "date":  # A total that grows with time is a trend, not a leak.
        return None
    if given.ordered and relations.is_copy(x, y):
        return Relation(Closeness.COPY, "is a copy of")
    correlation = relations.rank_correlation(x, y) if given.ordered else 0.0
    if correlation < ROUNDING_ONLY and relations.are_bands(x, y):
        return Relation(Closeness.EXACT, "is a rounding or banding of")
    if correlation >= NOISELESS:
        return Relation(Closeness.EXACT, "moves almost exactly with", correlation < ROUNDING_ONLY)
    if correlation >= relations.RANK_CORRELATION:
        return Relation(Closeness.STRONG, "moves almost exactly with")
    if not given.ordered and relations.predicts(x, y, False, True):
        return Relation(Closeness.STRONG, "almost perfectly predicts")
    return None


def _to_classes(given: Values, target: Values) -> Relation | None:
    x, y = given.cells, target.cells
    if relations.off_mode(y) >= 3 and given.column.census.sample.equals(target.column.census.sample):
        return Relation(Closeness.COPY, "is a copy of")
    if relations.pairs_off(x, y):
        return Relation(Closeness.RESTATED, "is a copy or relabelling of")
    if _is_filled_for_one_class(given, y):
        return Relation(Closeness.RESTATED, "is filled or empty for only one class of")
    if given.type == "number" and relations.are_bands(y, x):
        return Relation(Closeness.EXACT, "has ranges that are the classes of")
    if relations.predicts(x, y, given.ordered, False):
        return Relation(Closeness.STRONG, "almost perfectly predicts")
    return None


def _is_filled_for_one_class(given: Values, y: Cells) -> bool:
    """Return whether the input has a value for just one class, as a date of cancelling has.

    Only a true blank may be left in part of the class.
    """
    whole, blank = 1 - relations.ERROR_SHARE, np.isnan(given.cells)
    if relations.marks_a_class(~blank, y, 0.25) or relations.marks_a_class(blank, y, whole):
        return True
    # An amount that is 0 for all other classes counts too. A yes or no that tells one class is just a trait.
    is_amount = given.type == "number" and relations.distinct(given.cells) >= relations.EVIDENCE
    return relations.marks_a_class(~given.gaps & ((given.cells != 0) | (not is_amount)), y, whole)
