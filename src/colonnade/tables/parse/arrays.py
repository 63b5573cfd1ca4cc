"""Arrow's many layouts, reduced to the few that the parsers read."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from colonnade.tables.parse.parsed import UNREADABLE

# Sets of type ids, which are several times quicker to test than `pa.types` on a single row.
TEXT = frozenset({pa.string().id, pa.large_string().id})
NUMERIC = frozenset(
    pa.type_for_alias(name).id
    for name in "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64".split()  # noqa: SIM905
)
_PLAIN = TEXT | NUMERIC
_BYTES = frozenset({pa.binary().id, pa.large_binary().id, pa.binary_view().id, pa.binary(1).id})


def plain(array: pa.Array) -> pa.Array:
    """Return the cells in one chunk, with no dictionary or run ends, and text as string or large_string."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    kind = array.type
    if kind.id in _PLAIN:
        return array
    if pa.types.is_dictionary(kind):
        return plain(array.dictionary).take(array.indices)
    if pa.types.is_string_view(kind):
        return array.cast(pa.large_string())
    if pa.types.is_float16(kind):
        return array.cast(pa.float64())
    if pa.types.is_run_end_encoded(kind):
        ends = array.run_ends.to_numpy()
        return plain(array.values).take(np.searchsorted(ends, array.offset + np.arange(len(array)), "right"))
    if isinstance(kind, pa.BaseExtensionType):
        return plain(array.storage)
    if kind.id in _BYTES:
        try:
            return array.cast(pa.large_string())
        except pa.ArrowInvalid:
            cells = (cell and cell.decode(errors="backslashreplace") for cell in array.to_pylist())
            return pa.array(cells, pa.large_string())
    return array


def present(array: pa.Array) -> NDArray[np.bool_]:
    """Return which cells are not null."""
    if not array.null_count:
        return np.ones(len(array), np.bool_)
    return flags(array.is_valid())


def flags(array: pa.Array) -> NDArray[np.bool_]:
    """Return the values of a boolean array that has no nulls."""
    bits = np.frombuffer(array.buffers()[1] or b"", np.uint8)
    return np.unpackbits(bits, count=array.offset + len(array), bitorder="little")[array.offset :].view(bool)


def slots(array: pa.Array, dtype: DTypeLike) -> NDArray[Any]:
    """Return a numpy view of a fixed-width array's values. Where they are null, it may hold anything.

    `to_numpy` would import pandas, if it is installed, and turn integers with nulls into floats.
    """
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def floats(array: pa.Array) -> NDArray[np.float64]:
    """Return a numeric array, or text that Arrow can cast, as float64 with NaN for null."""
    array = array.cast(pa.float64(), safe=False)
    values = slots(array, np.float64)
    return np.where(present(array), values, np.nan) if array.null_count else values.copy()


def nonsense(array: pa.Array) -> NDArray[np.float64]:
    """Return UNREADABLE for each cell, or NaN where it is null, for a type that the parser can't read."""
    return np.where(present(array), UNREADABLE, np.nan)


def select(array: pa.Array, mask: NDArray[np.bool_]) -> pa.Array:
    """Return the rows of an Arrow array, batch or table where the numpy mask is true."""
    return array.filter(pa.Array.from_buffers(pa.bool_(), len(mask), [None, _bitmap(mask)]))


def matches(array: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Return which cells of a text array without nulls match the pattern as a whole."""
    return flags(pc.match_substring_regex(array, f"^(?:{pattern})$"))


def text_bytes(array: pa.Array) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """Return a text array's offsets, from 0, and its bytes."""
    _, ends, data = array.buffers()
    width = np.int32 if array.type == pa.string() else np.int64
    offsets = np.frombuffer(ends, width, array.offset + len(array) + 1)[array.offset :]
    return offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def text_array(offsets: NDArray[Any], data: NDArray[np.uint8], valid: NDArray[np.bool_]) -> pa.Array:
    """Return a text array from what `text_bytes` gives, with nulls where not `valid`. No text is copied."""
    kind = pa.string() if offsets.dtype == np.int32 else pa.large_string()
    return pa.Array.from_buffers(
        kind, len(valid), [_bitmap(valid), pa.py_buffer(offsets), pa.py_buffer(data)]
    )


def by_distinct(array: pa.Array, read: Callable[[list[Any]], Any], dtype: DTypeLike) -> NDArray[Any]:
    """Return a result for each cell, from one call of `read` on the distinct Python values.

    None is among those values if any cell is null.
    """
    encoded = array.dictionary_encode(null_encoding="encode")
    return np.array(read(encoded.dictionary.to_pylist()), dtype)[slots(encoded.indices, np.int32)]


def tally(array: pa.Array) -> list[tuple[str, int]]:
    """Return the distinct texts of a text array, in order of first appearance, with their counts."""
    counted = array.drop_null().value_counts()
    return list(zip(counted.field(0).to_pylist(), counted.field(1).to_pylist(), strict=True))


def _bitmap(mask: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))
