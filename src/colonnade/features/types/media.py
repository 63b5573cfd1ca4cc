"""What the image and audio types share: cells that name or hold files, read a batch at a time."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from colonnade.errors import DataError
from colonnade.features.base import FeatureType
from colonnade.features.notes import Notes
from colonnade.metrics.accumulator import Accumulator
from colonnade.tables.parse import media
from colonnade.tables.parse.parsed import Context

Strategy = Annotated[
    Literal["auto", "drop_row"],
    Field(description="auto: a missing image is grey, and missing audio is empty."),
]
Cells = NDArray[np.object_]  # Of Cell.

MAX_THREADS = 8


@dataclass(frozen=True)
class Cell:
    """One image or recording as it was read, or the reason why it couldn't be."""

    shape: tuple[int, ...] | None = None  # As stored, or None if the cell is missing or unreadable.
    values: NDArray[Any] | None = None  # Decoded, once the type is fitted.
    note: str = ""  # The kind of odd cell that `Notes` counts it as, if any.
    example: str | None = None  # What a notice says of it.
    place: str = ""  # The table, column and row of a cell that can't be read.


class Shapes(Accumulator):
    """Counts how often each size occurs in each dimension, and keeps one cell that couldn't be read."""

    def __init__(self, dimensions: int) -> None:
        self.sizes: list[Counter[int]] = [Counter() for _ in range(dimensions)]
        self.readable = self.unreadable = 0
        self.example = ""

    def update(self, cells: Cells) -> None:
        for cell in cells:
            if cell.shape is not None:
                self.readable += 1
                for counts, size in zip(self.sizes, cell.shape, strict=True):
                    counts[size] += 1
            elif cell.place:
                self.unreadable += 1
                self.example = self.example or f"{cell.place}: {cell.example}"

    def merge(self, other: Self) -> None:
        for mine, theirs in zip(self.sizes, other.sizes, strict=True):
            mine.update(theirs)
        self.readable, self.unreadable = self.readable + other.readable, self.unreadable + other.unreadable
        self.example = self.example or other.example

    def result(self) -> Self:
        return self

    def median(self, dimension: int) -> int:
        """Return the median size of the readable cells in this dimension."""
        sizes, counts = zip(*sorted(self.sizes[dimension].items()), strict=True)
        return sizes[int(np.searchsorted(np.cumsum(counts), self.readable / 2))]


class Media(FeatureType):
    """The base of the types whose cells name or hold files. A subclass writes `read` for a single cell."""

    def read(self, content: media.Content) -> Cell:
        """Decode one cell's file or array. Until the feature is fitted, only the shape is needed."""
        raise NotImplementedError

    def cells(self, array: pa.Array, context: Context, notes: Notes) -> Cells:
        rows = np.arange(len(array)) if notes.rows is None else notes.rows
        folders = context.folders(rows) if context.folders else [""] * len(array)

        def read(at: int) -> Cell:
            return self._cell(array[at], folders[at], f"{context.where}, row {rows[at] + 1}", context)

        cells = np.empty(len(array), object)
        if (threads := min(len(array), os.cpu_count() or 1, MAX_THREADS)) > 1:
            with ThreadPoolExecutor(threads, "colonnade-decode") as pool:
                cells[:] = list(pool.map(read, range(len(array))))
        else:
            cells[:] = list(map(read, range(len(array))))
        for kind in dict.fromkeys(cell.note for cell in cells if cell.note):
            marked = np.array([cell.note == kind for cell in cells])
            notes.add(kind, marked, cells[marked.argmax()].example)
        return cells

    def _cell(self, scalar: pa.Scalar, folder: str, place: str, context: Context) -> Cell:
        if (value := media.unwrapped(scalar)) is None:
            return Cell(note="missing")
        try:
            with media.opened(
                value, folder if context.opens_paths else None, context.options.allow_urls
            ) as content:
                cell = self.read(content)
        except media.UnreadableError as error:
            kind = "not fetched" if isinstance(error, media.WithheldError) else "unreadable"
            return Cell(note=kind, example=f"{media.label(value)}, {error}", place=place)
        except media.TooLargeError as error:
            raise DataError(f"{place}: the {self.family} ({media.label(value)}) {error}") from None
        return Cell(cell.shape, cell.values, cell.note, media.label(value)) if cell.note else cell

    def missing(self, cells: Cells) -> NDArray[np.bool_]:
        return np.array([cell.shape is None for cell in cells], np.bool_)

    def check_readable(self, shapes: Shapes) -> None:
        """Raise a DataError if there were training cells, and none of them could be read."""
        if shapes.unreadable and not shapes.readable:
            raise DataError(
                f"None of the {shapes.unreadable:,} {self.family} training cells can be read. The first is "
                f"{shapes.example}. A relative path starts from the folder of the dataset's file, or for a "
                "table in memory, from the working folder."
            )
