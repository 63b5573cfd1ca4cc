"""How many rows go together, and which: rows of like length share a batch, so that little is padding."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.config.trainer import TrainerConfig
from colonnade.data.ragged import Array, Ragged
from colonnade.engine.runtime import Runtime
from colonnade.features.layout import Layout

Rows = NDArray[np.int64]

# The network runs on few rows at a time, which stay in the CPU's cache. Files are read in larger pieces.
CPU_BATCH_ROWS, GPU_BATCH_ROWS, CPU_BATCH_BYTES, GPU_BATCH_BYTES = 512, 8192, 2**22, 2**25
READ_ROWS, READ_BYTES = 16_384, 2**24
POOL_STEPS = 16  # Training sorts the rows of so many steps. With more, a batch's rows would be too alike.


def read_rows(layout: Layout) -> int:
    return min(READ_ROWS, layout.rows_within(READ_BYTES))


def default_batch_size(layout: Layout, trainer: TrainerConfig, runtime: Runtime) -> int:
    if isinstance(trainer.eval_batch_size, int):
        return trainer.eval_batch_size
    if runtime.device.type == "cpu":
        return min(CPU_BATCH_ROWS, layout.rows_within(CPU_BATCH_BYTES))
    return min(GPU_BATCH_ROWS, layout.rows_within(GPU_BATCH_BYTES))


def lengths(arrays: Iterable[Ragged]) -> Rows:
    return np.sum([array.lengths for array in arrays], axis=0)


def bucketed(order: Rows, sizes: Rows, step_rows: int, random: np.random.Generator | None = None) -> Rows:
    """Each member's `order`, sorted by size within pools. With `random`, whole steps are then shuffled."""
    order = order.copy()
    for start in range(0, order.shape[1], step_rows * POOL_STEPS):
        pool = order[:, start : start + step_rows * POOL_STEPS]
        pool[:] = np.take_along_axis(pool, sizes[pool].argsort(axis=1, kind="stable"), axis=1)
    if random is not None:
        whole = order.shape[1] // step_rows
        steps = order[:, : whole * step_rows].reshape(len(order), whole, step_rows)
        order[:, : whole * step_rows] = steps[:, random.permutation(whole)].reshape(len(order), -1)
    return order


def cut(layout: Layout, inputs: Mapping[str, Array], rows: int, batch_size: int) -> tuple[list[Any], Any]:
    """The rows of each batch of prediction, and what puts their answers back in order.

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
