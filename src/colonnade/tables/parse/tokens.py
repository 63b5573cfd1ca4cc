"""Cells to tokens, in bulk. Whatever costs more than a split is done once for each distinct piece."""

import ast
import json
import re
import unicodedata
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.tables import strings
from colonnade.tables.parse.arrays import TEXT, flags, plain, present, slots, text_array, text_bytes
from colonnade.tables.parse.labels import label_key
from colonnade.tables.ragged import Ragged, concatenate

Tokenizer = Literal[
    "space",
    "space_punct",
    "characters",
    "comma",
    "semicolon",
    "pipe",
    "underscore",
    "stripped",
    "untokenized",
]
SEPARATORS = {"comma": ",", "semicolon": ";", "pipe": "|", "underscore": "_"}
LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)

# Scripts that put no spaces between words: Thai to Myanmar, Khmer, Tai, Javanese, kana, Han and Yi.
UNSPACED = (
    (0x0E00, 0x109F),
    (0x1780, 0x17FF),
    (0x1950, 0x1AAF),
    (0x2E80, 0xA4CF),
    (0xA980, 0xAADF),
    (0xF900, 0xFAFF),
    (0xFF66, 0xFF9F),
    (0x20000, 0x3FFFF),
)
UNSET, WORD, MARK, ALONE = range(4)  # A mark joins the character before it.
_roles = np.zeros(0x110000, np.uint8)  # By code point, filled in as they are met.

_GAPS = ("null", "None", "nan", "NaN")
_VALUE = rf"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[-+]?\d[\d.eE+-]*+|(?:{"|".join(_GAPS)})\b)"""
_ITEM = re.compile(rf"({_VALUE})|np\.\w+\(({_VALUE})\)", re.DOTALL)  # The second is numpy's repr.
_LIST = rf"[\[{{(]\s*(?:(?:{_VALUE}|np\.\w+\({_VALUE}\))[,\s]*+)*+[\]}})]"
_WRITTEN_LIST = re.compile(rf"\s*+(?:{_LIST}|set\(\)|frozenset\((?:{_LIST})?\))\s*", re.DOTALL)
_EMPTY_LIST = r"^\s*(?:[\[{(]|(?:frozen)?set\()\s*[\]})]\s*$"
_LIST_START = r"^\s*(?:[\[{(]|(?:frozen)?set\()"


class Tokens(NamedTuple):
    """A batch of cells, split into tokens."""

    words: pa.Array  # The distinct tokens, none of them empty.
    codes: Ragged  # Each row's tokens, as positions in `words`.


def tokenize(cells: pa.Array, tokenizer: Tokenizer, lowercase: bool = False, lists: bool = True) -> Tokens:
    """Split each cell into tokens.

    The items of a list are its tokens. With `lists`, so are those of a list that is written out as text.
    """
    cells = plain(cells)
    if isinstance(cells.type, LISTS):
        items, rows = _unlisted(cells)
        return _respelled(_coded(as_text(items), rows), lowercase)
    cells = as_text(cells)
    written = _written_lists(cells) if lists else {}
    if tokenizer == "characters":
        cells = _normal(cells, lowercase)
        items, rows = _pieces(cells, by_character=True)
    elif tokenizer in ("stripped", "untokenized"):
        items = pc.utf8_trim_whitespace(cells) if tokenizer == "stripped" else cells
        rows = Ragged(np.arange(len(cells)), np.arange(len(cells) + 1))
    elif tokenizer in SEPARATORS:
        items, rows = _unlisted(pc.split_pattern(cells, SEPARATORS[tokenizer]))
        items = pc.utf8_trim_whitespace(items)
    else:
        items, rows = _unlisted(pc.utf8_split_whitespace(cells))
    if written:
        items, rows = _replaced(items, rows, written)
    tokens = _respelled(_coded(items, rows), lowercase)
    if tokenizer != "space_punct":
        return tokens
    pieces, of_word = _pieces(tokens.words, by_character=False)
    return _coded(pieces, tokens.codes.flat_map(of_word))


def members(cells: pa.Array, tokenizer: Tokenizer, lowercase: bool = False) -> Tokens:
    """Split each cell into tokens that are labels, so that 7, 7.0 and " 7" are one."""
    words, codes = tokenize(cells, tokenizer, lowercase)
    return _coded(strings.array([label_key(word) or "" for word in words.to_pylist()]), codes)


def as_text(cells: pa.Array) -> pa.Array:
    """Return cells of any type as text, where null is empty and 7.0 is "7"."""
    cells = plain(cells)
    if isinstance(cells.type, LISTS):
        return strings.array([" ".join(filter(None, map(label_key, row or ()))) for row in cells.to_pylist()])
    if cells.type.id not in TEXT:
        return strings.array([label_key(value) or "" for value in cells.to_pylist()])
    return cells.fill_null(strings.literal("").cast(cells.type)) if cells.null_count else cells


def blank(cells: pa.Array, lists: bool = False) -> NDArray[np.bool_]:
    """Return which cells are null, empty lists or nothing but spaces. With `lists`, so is the text `[]`."""
    cells = plain(cells)
    if isinstance(cells.type, LISTS):
        return _unlisted(cells)[1].lengths == 0
    cells = as_text(cells)
    empty = (np.diff(text_bytes(cells)[0]) == 0) | flags(pc.utf8_is_space(cells))
    return empty | flags(pc.match_substring_regex(cells, _EMPTY_LIST)) if lists else empty


def filled(cells: pa.Array, mask: NDArray[np.bool_], text: str, items: list[str]) -> pa.Array:
    """Return the cells with `text` in the place of those in the mask. A column of lists gets `items`."""
    cells = plain(cells)
    if isinstance(cells.type, LISTS):
        cells, fill = cells.cast(pa.list_(pa.string())), pa.array([items], pa.list_(pa.string()))
    else:
        cells = as_text(cells)
        fill = strings.array([text]).cast(cells.type)
    return pa.concat_arrays([cells, fill]).take(np.where(mask, len(cells), np.arange(len(cells))))


def code_points(words: pa.Array) -> Ragged:
    """Return the Unicode code points of each word."""
    offsets, data = text_bytes(words)
    if not len(data) or data.max() < 0x80:
        return Ragged(data.astype(np.uint32), offsets.astype(np.int64))
    points = np.frombuffer(data.tobytes().decode().encode("utf-32-le"), "<u4")
    return Ragged(points, np.append(0, np.cumsum(data & 0xC0 != 0x80))[offsets])


def _unlisted(lists: pa.Array) -> tuple[pa.Array, Ragged]:
    lengths = np.where(present(lists), slots(pc.list_value_length(lists).cast(pa.int64()), np.int64), 0)
    items = lists.flatten()
    return items, Ragged.of_lengths(np.arange(len(items)), lengths)


def _coded(items: pa.Array, rows: Ragged) -> Tokens:
    """Return tokens from rows of positions in `items`, dropping empty items and joining repeated ones."""
    empty = np.diff(text_bytes(items)[0]) == 0 if len(items) else np.zeros(0, np.bool_)
    if empty.any():
        rows = rows.where(~empty[rows.values])
        items = text_array(*text_bytes(items), ~empty)
    encoded = items.dictionary_encode()
    return Tokens(encoded.dictionary, rows.with_values(slots(encoded.indices, np.int32)[rows.values]))


def _normal(texts: pa.Array, lowercase: bool) -> pa.Array:
    """Return the texts in NFC. Python does it, since some versions of Arrow leave accents apart."""
    if len(texts) and text_bytes(texts)[1].max(initial=0) >= 0x80:
        texts = strings.array([unicodedata.normalize("NFC", text) for text in texts.to_pylist()])
    return pc.utf8_lower(texts) if lowercase else texts


def _respelled(tokens: Tokens, lowercase: bool) -> Tokens:
    words = _normal(tokens.words, lowercase)
    return tokens if words is tokens.words else _coded(words, tokens.codes)


def _role(point: int) -> int:
    category = unicodedata.category(chr(point))
    if category[0] == "M" or point == 0x200D or 0x1F3FB <= point <= 0x1F3FF:  # And emoji's joiner and tones.
        return MARK
    spaced = not any(first <= point <= last for first, last in UNSPACED)
    return WORD if spaced and (category[0] in "LN" or point == ord("_")) else ALONE


def _roles_of(points: NDArray[np.uint32]) -> NDArray[np.uint8]:
    roles = _roles[points]
    if roles.all():
        return roles
    for point in np.unique(points[roles == UNSET]).tolist():
        _roles[point] = _role(point)
    return _roles[points]


def _pieces(texts: pa.Array, by_character: bool) -> tuple[pa.Array, Ragged]:
    """Texts cut into runs of letters and digits, and single other characters. Or into characters."""
    if not len(texts):
        return texts, Ragged.of_lengths(np.arange(0), [])
    points, data = code_points(texts), text_bytes(texts)[1]
    starts = np.ones(len(points.values), np.bool_)
    if not by_character:
        roles = _roles_of(points.values)
        base = roles[np.maximum.accumulate(np.where(roles == MARK, 0, np.arange(len(roles))))]
        starts[1:] = (roles[1:] == ALONE) | ((roles[1:] == WORD) & (base[:-1] == ALONE))
        starts[points.offsets[:-1][points.lengths > 0]] = True
    bounds = np.append(np.flatnonzero(data & 0xC0 != 0x80)[starts], len(data))
    pieces = text_array(bounds, data, np.ones(len(bounds) - 1, np.bool_))
    return pieces, points.where(starts).with_values(np.arange(len(pieces)))


def _written_lists(cells: pa.Array) -> dict[int, list[str]]:
    """By row, the items of the cells that are lists as JSON, Python or numpy writes them."""
    if not len(cells):
        return {}
    found = {}
    for row in np.flatnonzero(flags(pc.match_substring_regex(cells, _LIST_START))).tolist():
        if _WRITTEN_LIST.fullmatch(text := cells[row].as_py()):
            found[row] = [_unquoted(bare or wrapped) for bare, wrapped in _ITEM.findall(text)]
    return found


def _unquoted(item: str) -> str:
    if item in _GAPS:
        return ""
    if item[0] not in "'\"":
        return label_key(item) or ""
    if "\\" in item:
        with suppress(ValueError, SyntaxError):
            text = json.loads(item) if item[0] == '"' else ast.literal_eval(item)
            return text.encode(errors="replace").decode()
    return item[1:-1]


def _replaced(items: pa.Array, rows: Ragged, lists: dict[int, list[str]]) -> tuple[pa.Array, Ragged]:
    added = strings.array([item for own in lists.values() for item in own]).cast(items.type)
    more = Ragged.of_lengths(len(items) + np.arange(len(added)), [len(own) for own in lists.values()])
    order = np.arange(len(rows))
    order[list(lists)] = len(rows) + np.arange(len(lists))
    return pa.concat_arrays([items, added]), concatenate([rows, more]).take(order)
