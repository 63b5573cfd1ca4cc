"""Cells that hold several numbers, read in bulk: Arrow lists, or text as people and programs write it."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.tables.parse import arrays
from colonnade.tables.parse.numbers import NumberParser
from colonnade.tables.parse.tokens import LISTS
from colonnade.tables.ragged import Ragged

ITEM, SPACE, COMMA, SEMICOLON, OPEN, CLOSE = range(6)
_ROLES = np.zeros(256, np.uint8)
for _role, _spellings in enumerate((b" \t\r\n'\"", b",", b";|", b"[({", b"])}"), SPACE):
    _ROLES[list(_spellings)] = _role
# What the repr of numpy's and torch's values puts around the numbers.
_WRAPPERS = (r"np\.\w+\(([^)]*)\)", r"(?s)^\s*(?:array|tensor)\((\[.*\])[^\]]*\)\s*$")
_ITEMS = NumberParser(decimal=".", thousands="")
PIECE_BYTES = 2**20  # Text is cut up in pieces of this size, since that takes many times its size in memory.


class NumberLists(NamedTuple):
    """The numbers in each cell of a column of lists."""

    numbers: Ragged  # Of float64, NaN where missing or unreadable. Nested lists are laid end to end.
    widths: NDArray[np.int64]  # The length of a cell's inner lists: 1 if it has none, 0 if they differ.
    unreadable: NDArray[np.bool_]  # The cells with an item that is no number.


def parse_lists(cells: pa.Array, decimal: str | None = None) -> NumberLists:
    """Return the numbers in each cell. A cell of one number is a list of one.

    Each cell is read by itself, and `decimal` is the decimal mark if the user has named one.
    """
    cells = arrays.plain(cells)
    if isinstance(cells.type, LISTS):
        items, lengths, widths = _flattened(cells)
    elif cells.type.id in arrays.TEXT and len(cells):
        offsets = arrays.text_bytes(cells)[0]
        cuts = np.unique(np.append(np.searchsorted(offsets, range(0, offsets[-1], PIECE_BYTES)), 0)).tolist()
        pieces = [cells[start:stop] for start, stop in zip(cuts, [*cuts[1:], len(cells)], strict=True)]
        texts, *counts = zip(*(_split(each, decimal == ",") for each in pieces if len(each)), strict=True)
        items, (lengths, widths) = pa.concat_arrays(list(texts)), map(np.concatenate, counts)
    else:
        items, lengths, widths = cells, np.ones(len(cells), np.int64), np.ones(len(cells), np.int64)
    values, unreadable = _ITEMS.parse(items)
    numbers = Ragged.of_lengths(values, lengths)
    bad = np.zeros(len(cells), np.bool_) if unreadable is None else numbers.any(unreadable)
    return NumberLists(numbers, widths, bad)


def _flattened(lists: pa.Array) -> tuple[pa.Array, NDArray[np.int64], NDArray[np.int64]]:
    lengths = arrays.slots(pc.list_value_length(lists).cast(pa.int64()), np.int64)
    lengths, items = np.where(arrays.present(lists), lengths, 0), arrays.plain(lists.flatten())
    if not isinstance(items.type, LISTS):
        return items, lengths, np.ones(len(lists), np.int64)
    items, inner, _ = _flattened(items)
    groups = Ragged.of_lengths(inner, lengths)
    return items, np.diff(np.append(0, inner.cumsum())[groups.offsets]), _common(groups)


def _common(sizes: Ragged) -> NDArray[np.int64]:
    """Each row's one value: 0 where they differ, and 1 where there are none."""
    first = np.where(sizes.lengths > 0, np.append(sizes.values, 1)[sizes.offsets[:-1]], 1)
    return np.where(sizes.any(sizes.values != first[sizes.owners]), 0, first)


def _split(cells: pa.Array, decimal_comma: bool) -> tuple[pa.Array, NDArray[np.int64], NDArray[np.int64]]:
    if (arrays.text_bytes(cells)[1] == ord("(")).any():
        for wrapper in _WRAPPERS:
            cells = pc.replace_substring_regex(cells, wrapper, r"\1")
    offsets, data = arrays.text_bytes(cells)
    if cells.null_count:
        kept = Ragged(data, offsets.astype(np.int64))
        kept = kept.where(np.repeat(arrays.present(cells), kept.lengths))
        offsets, data = kept.offsets, kept.values
    # A space after each cell keeps its last item apart from the next cell's first.
    data, bounds = np.insert(data, offsets[1:], ord(" ")), offsets + np.arange(len(offsets))
    roles = _ROLES[data]
    marks, kinds, rows = _marks(roles, bounds)
    if len(commas := _decimal_commas(data, marks, kinds, rows, decimal_comma)):
        data[commas], roles[commas] = ord("."), ITEM
        marks, kinds, rows = _marks(roles, bounds)
    before = np.where(rows == np.append(-1, rows[:-1]), np.roll(kinds, 1), OPEN)
    # A delimiter with no item before it stands for an empty one.
    empty = ((kinds == COMMA) | (kinds == SEMICOLON)) & (before != ITEM) & (before != CLOSE)
    is_item, inside = (kinds == ITEM) | empty, roles == ITEM
    starts = (np.cumsum(inside, dtype=np.int32) - inside)[marks[is_item]]
    ends = np.append(starts, np.count_nonzero(inside)).astype(np.int32)
    items = arrays.text_array(ends, data[inside], np.ones(len(starts), np.bool_))
    opens = kinds == OPEN
    sizes = np.bincount(np.cumsum(opens)[is_item], minlength=np.count_nonzero(opens) + 1)[1:]
    inner = np.diff(rows[opens], prepend=-1) == 0
    groups = Ragged.of_lengths(sizes[inner], np.bincount(rows[opens][inner], minlength=len(cells)))
    return items, np.bincount(rows[is_item], minlength=len(cells)), _common(groups)


def _marks(roles: NDArray[np.uint8], bounds: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Where each item, delimiter and bracket starts, its role, and its row."""
    marks = np.flatnonzero((roles > SPACE) | ((roles == ITEM) & (np.roll(roles, 1) != ITEM)))
    return marks, roles[marks], np.repeat(np.arange(len(bounds) - 1), np.diff(np.searchsorted(marks, bounds)))


def _decimal_commas(
    data: NDArray[np.uint8], marks: NDArray[Any], kinds: NDArray[Any], rows: NDArray[Any], told: bool
) -> NDArray[Any]:
    """The commas between digits, in the cells whose items are parted by semicolons or by spaces alone."""
    if not (commas := kinds == COMMA).any():
        return marks[:0]
    otherwise = np.full(rows[-1] + 1, told)
    otherwise[rows[kinds == OPEN]] = False
    otherwise[rows[kinds == SEMICOLON]] = True
    otherwise[rows[1:][(kinds[1:] == ITEM) & (kinds[:-1] == ITEM) & (rows[1:] == rows[:-1])]] = True
    places = marks[commas & otherwise[rows]]
    return places[(data[places - 1] - ord("0") < 10) & (data[places + 1] - ord("0") < 10)]
