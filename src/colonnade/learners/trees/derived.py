"""Sums, differences, products and ratios of two numbers, which trees could only approach in many steps."""

from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

# By the names of ONNX's operators. Each is rounded alike everywhere, so a row never changes sides at a split.
KINDS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
}
FROM_ZERO = ("Mul", "Div")  # These measure their numbers from the columns' own 0.
LEAST_DIVISOR = np.float32(1e-3)


class Derived(NamedTuple):
    """One new column, made of the numbers at two positions."""

    kind: str
    left: int
    right: int


def candidates(columns: list[int]) -> list[Derived]:
    """Return every kind of column that two of these can make."""
    return [Derived(kind, *pair) for pair in combinations(sorted(columns), 2) for kind in KINDS]


def compute(derived: list[Derived], filled: Floats, zeros: Floats) -> Floats:
    """Return `[rows, derived]`, from numbers that have no missing value, and where each column's 0 lies."""
    columns = np.empty((len(derived), len(filled)), np.float32)
    for at, (kind, *pair) in enumerate(derived):
        left, right = (filled[:, own] - zeros[own] if kind in FROM_ZERO else filled[:, own] for own in pair)
        columns[at] = KINDS[kind](left, np.abs(right) + LEAST_DIVISOR if kind == "Div" else right)
    return columns.T
