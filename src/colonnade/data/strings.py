"""Direct access to the buffers of Arrow strings."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def literal(text: str) -> pa.Scalar:
    """A string scalar. Arrow's own conversion would import pandas, where that is installed."""
    data = text.encode()
    buffers = [None, pa.py_buffer(np.array([0, len(data)], np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), 1, buffers)[0]


def offsets(array: pa.Array) -> NDArray[np.int32]:
    """Where each string or list starts, and where the last one ends."""
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, 4 * array.offset)


def content(array: pa.Array) -> NDArray[np.uint8]:
    """The bytes of all the strings, end to end, without a copy."""
    bounds = offsets(array)
    return np.frombuffer(array.buffers()[2] or b"", np.uint8)[bounds[0] : bounds[-1]]
