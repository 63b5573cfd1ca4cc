"""What a parser is told about a column, and what it gives back."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.tables.options import ReadOptions

# Inside the parsers one float says all about a cell: NaN is missing, and an infinity is unreadable.
UNREADABLE = math.inf

# Up to this many cells, a Python loop is quicker than the fixed cost of the bulk paths.
FEW = 16
# From this many on, cells that contradict a column's spelling are a second spelling.
SLIPS = 10


class Parsed(NamedTuple):
    """A column's cells as numbers."""

    values: NDArray[np.float64]  # NaN where missing or unreadable.
    unreadable: NDArray[np.bool_] | None  # None when every cell is readable or missing.


@dataclass(frozen=True)
class Context:
    """Where a column comes from, and what is known of its spelling."""

    where: str  # As in "sales.csv, column 'price'".
    dialect: str  # comma, semicolon, tab, pipe, xlsx, json or arrow.
    options: ReadOptions
    trained: dict[str, Any] | None = None  # The convention that training saved.
    training: bool = False
    # For row numbers, the folders that relative paths start from. None: the working folder.
    folders: Callable[[NDArray[np.int64]], list[str]] | None = None
    opens_paths: bool = True  # False where cells come from strangers.
    # More evidence of a spelling, which is read only where the column's first cells leave it open.
    later: Callable[[], Iterable[pa.Array]] = tuple  # All the cells of the column in this file.
    beside: Callable[[], Iterable[pa.Array]] = tuple  # The first cells of the file's other text columns.
    siblings: Callable[[], Iterable[pa.Array]] = tuple  # Cells of the column from the table's other files.
    header_unit: str = ""  # What a row of units below the column's name says.
    pooled: bool = False  # Whether the sample comes from several files, each of which has its own spelling.

    def precedent(self, sampled: bool) -> dict[str, Any]:
        """Return training's convention if it may settle what is ambiguous here, and otherwise nothing.

        It speaks for files of its own dialect, and for single rows, which have no dialect and no sample.
        `sampled` says whether the column has a sample.
        """
        trained = self.trained or {}
        single_row = self.dialect == "arrow" and not sampled
        return trained if single_row or trained.get("dialect") == self.dialect else {}


def is_split(votes: Counter[str]) -> bool:
    """Return whether so many cells need each of two spellings that neither is a slip."""
    fewer = votes.total() - max(votes.values(), default=0)
    return fewer >= SLIPS or (fewer >= 2 and 10 * fewer >= votes.total())


def is_second_spelling(unreadable: pa.Array, reads_otherwise: Callable[[str], bool]) -> bool:
    """Return whether a batch's cells that don't fit their column's spelling are too many to be slips.

    Only those count that `reads_otherwise` accepts, which says whether a cell fits the other spelling.
    """
    if len(unreadable) < SLIPS:
        return False
    fitting = list(filter(reads_otherwise, unreadable[:1000].to_pylist()))
    return len(set(fitting)) >= SLIPS or len(fitting) >= 20 * SLIPS


def from_array(values: NDArray[np.float64]) -> Parsed:
    """Return floats in which an infinity marks an unreadable cell as `Parsed`."""
    unreadable = np.isinf(values)
    if unreadable.any():
        return Parsed(np.where(unreadable, np.nan, values), unreadable)
    return Parsed(values, None)


def from_list(values: list[Any]) -> Parsed:
    """Return what `from_array` does, for a few Python numbers and Nones."""
    array = np.array(values, np.float64)
    return from_array(array) if UNREADABLE in values or -UNREADABLE in values else Parsed(array, None)
