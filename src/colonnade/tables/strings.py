"""Direct access to the buffers of Arrow strings."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def array(texts: Sequence[str | None]) -> pa.Array:
    """Return the texts as an Arrow array. Arrow's own conversion would import pandas, if it is installed."""
    cells = [text.encode() if text else b"" for text in texts]
    ends = np.fromiter(accumulate(map(len, cells), initial=0), np.int32, len(cells) + 1)
    valid = np.packbits(np.array([text is not None for text in texts], np.bool_), bitorder="little")
    buffers = [pa.py_buffer(part) for part in (valid, ends, b"".join(cells))]
    return pa.Array.from_buffers(pa.string(), len(cells), buffers)


def literal(text: str | None) -> pa.Scalar:
    """Return a text as an Arrow scalar, without importing pandas."""
    return array([text])[0]


def offsets(array: pa.Array) -> NDArray[np.int32]:
    """Return where each string or list starts, and where the last one ends."""
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, 4 * array.offset)


def content(array: pa.Array) -> NDArray[np.uint8]:
    """Return the bytes of all the strings, end to end, without a copy."""
    bounds = offsets(array)
    return np.frombuffer(array.buffers()[2] or b"", np.uint8)[bounds[0] : bounds[-1]]
