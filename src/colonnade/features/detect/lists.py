"""The type of a column whose cells hold several numbers or several labels."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.features.detect.hints import Hint
from colonnade.tables.parse import arrays
from colonnade.tables.parse.number_lists import parse_lists
from colonnade.tables.parse.tokens import LISTS, SEPARATORS, Tokenizer, Tokens, blank, tokenize

FEW_CELLS = 20  # No more different cells than this are labels, whatever is in them.
MAX_TAGS = 500
MARKS: tuple[Tokenizer, ...] = ("pipe", "semicolon", "comma")
_SYMBOL = re.compile(r".{1,2}|.*[\d_-].*")


class Listed(NamedTuple):
    """The feature type of a column of lists, and the tokenizer that splits its cells."""

    type: str
    tokenizer: Tokenizer = "space"


def holds_items(kind: pa.DataType) -> bool:
    """Return whether the cells are text, or lists of plain values."""
    return not pa.types.is_nested(kind.value_type if isinstance(kind, LISTS) else kind)


def judge_lists(cells: pa.Array, hint: Hint | None) -> Listed | None:
    """Return whether the cells are vectors, time series, sets or sequences, or None if they are no lists."""
    cells = arrays.plain(cells).drop_null()
    if not len(cells) or not (cells.type.id in arrays.TEXT or isinstance(cells.type, LISTS)):
        return None
    written = isinstance(cells.type, LISTS) or _share(cells, r"\s*(?s:\[.*\]|\{.*\}|\(.*\))\s*") >= 0.8
    if not written and (hint == "identifier" or len(cells.unique()) <= min(FEW_CELLS, len(cells) / 2)):
        return None
    if found := _judge_numbers(cells, hint, written):
        return found
    if not holds_items(cells.type) or not len(cells := arrays.select(cells, ~blank(cells))):
        return None
    if written and (isinstance(cells.type, LISTS) or _share(cells, r"""\s*.\s*(?s:["'][^:]*|.)\s*""") >= 0.8):
        tokens = tokenize(cells, "space")
        wordy = _rare(tokens) > 0.1 and tokens.codes.lengths.mean() >= 5
        return (
            Listed("sequence" if wordy or _repeating(tokens) > 0.1 else "set") if _variety(tokens) else None
        )
    for tokenizer in MARKS:
        marked = _share(cells, f"(?s:.*[{SEPARATORS[tokenizer]}].*)") >= 0.1
        if marked and _is_set(tokenize(cells, tokenizer), longest=20):
            return Listed("set", tokenizer)
    tokens = tokenize(cells, "space")
    if _is_set(tokens, longest=6):
        return Listed("set")
    return Listed("sequence") if _is_symbolic(tokens) else None


def _share(cells: pa.Array, pattern: str) -> float:
    return float(arrays.matches(cells, pattern).mean())


def _commonest(lengths: NDArray[np.int64]) -> float:
    return float(np.unique(lengths, return_counts=True)[1].max() / len(lengths))


def _judge_numbers(cells: pa.Array, hint: Hint | None, written: bool) -> Listed | None:
    if not written and (
        hint == "code" or _share(cells[:50], r"(?s:.*[[:alpha:]]{5}.*|(?:.*\s)?0\d.*)") > 0.2
    ):
        return None  # Words, or the groups of a phone number.
    numbers, widths, unreadable = parse_lists(cells)
    found = numbers.any(~np.isnan(numbers.values))
    if not found.any() or unreadable.sum() > 0.05 * found.sum():
        return None
    lengths = numbers.lengths[found]
    if not written and (lengths > 1).mean() < 0.5:
        return None
    if (widths[found] > 1).mean() > 0.5 or hint == "series":
        return Listed("timeseries")
    if _commonest(lengths) >= 0.9:
        return Listed("vector")
    if (numbers.values % 1 == 0).all() and holds_items(cells.type):
        marks = (
            [] if written else [each for each in MARKS if _share(cells, f".*[{SEPARATORS[each]}].*") >= 0.1]
        )
        tokenizer: Tokenizer = marks[0] if marks else "space"
        if _is_set(tokenize(arrays.select(cells, found), tokenizer), longest=6):
            return Listed("set", tokenizer)
    return Listed("timeseries")


def _variety(tokens: Tokens) -> int:
    return len(np.unique(tokens.codes.values))


def _repeating(tokens: Tokens) -> float:
    """The share of the cells that have a token twice."""
    return float((tokens.codes.distinct().lengths < tokens.codes.lengths).mean())


def _rare(tokens: Tokens) -> float:
    """The share of the tokens that occur only once."""
    return np.count_nonzero(np.bincount(tokens.codes.values) == 1) / max(len(tokens.codes.values), 1)


def _is_set(tokens: Tokens, longest: int) -> bool:
    """Return whether the cells hold a few labels in many combinations.

    The parts of a name or an address keep to their places instead.
    """
    codes = tokens.codes[tokens.codes.lengths > 0]
    if not len(codes) or not 1.1 <= codes.lengths.mean() <= longest:
        return False
    if _repeating(tokens) > 0.02 or _rare(tokens) > 0.1:
        return False
    combinations = {tuple(sorted(each)) for each in np.split(codes.values, codes.offsets[1:-1])}
    anywhere = np.intersect1d(codes.values[codes.offsets[:-1]], codes.values[codes.offsets[1:] - 1])
    return len(combinations) > 1.5 * _variety(tokens) and np.isin(codes.values, anywhere).mean() >= 0.6


def _is_symbolic(tokens: Tokens) -> bool:
    """Several tokens in a cell, out of a few that are codes and not words."""
    if tokens.codes.lengths.mean() < 3 or _variety(tokens) > MAX_TAGS or _rare(tokens) > 0.02:
        return False
    symbols = np.array([bool(_SYMBOL.fullmatch(word)) for word in tokens.words.to_pylist()])
    return bool(symbols[tokens.codes.values].mean() >= 0.8)


def are_tags(cells: pa.Array, others: pa.Array) -> bool:
    """Return whether the cells have one of a few labels for each token of the other column's, row by row."""
    if (
        not (rows := min(len(cells), len(others)))
        or not holds_items(cells.type)
        or not holds_items(others.type)
    ):
        return False
    tags, tokens = (tokenize(each[:rows], "space") for each in (cells, others))
    both = (tags.codes.lengths > 0) & (tokens.codes.lengths > 0)
    lengths = tags.codes.lengths[both]
    if not both.any() or _variety(tags) > min(MAX_TAGS, _variety(tokens), lengths.sum() / 3):
        return False
    telling = lengths.mean() >= (2 if _commonest(lengths) <= 0.8 else 4)
    return bool(telling and (lengths == tokens.codes.lengths[both]).mean() >= 0.95)
