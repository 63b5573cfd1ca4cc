"""How many rows go together, and which: rows of like length share a batch, so that little is padding."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.features.layout import Layout
from colonnade.tables.ragged import Array, Ragged

Rows = NDArray[np.int64]

READ_ROWS, READ_BYTES = 16_384, 2**24


def read_rows(layout: Layout) -> int:
    """Return how many rows are read and encoded at once, which is fewer where rows are large."""
    return min(READ_ROWS, layout.rows_within(READ_BYTES))


def cut(layout: Layout, inputs: Mapping[str, Array], rows: int, batch_size: int) -> tuple[list[Any], Any]:
    """Return the rows of each batch of prediction, and the index that puts their answers back in order.

    A batch of long rows has fewer of them, so one very long row doesn't pad hundreds of others.
    """
    loads = [
        array.lengths / layout.groups[key][0].batch_steps
        for key, array in inputs.items()
        if rows > 1 and isinstance(array, Ragged)
    ]
    if not loads:
        return [slice(start, start + batch_size) for start in range(0, rows, batch_size)], slice(None)
    load = np.max(loads, axis=0)
    order, picks, start = np.argsort(-load, kind="stable"), [], 0
    while start < rows:
        size = max(int(min(batch_size, 1 / max(load[order[start]], 1e-9))), 1)
        picks.append(order[start : start + size])
        start += size
    return picks, np.argsort(order)
