"""The prediction step on rows from many senders, each of which gets the answer that it would get alone."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.errors import DataError, quote
from colonnade.features.notes import Notes
from colonnade.predict.pipeline import Pipeline
from colonnade.predict.single_row import SingleRows
from colonnade.tables import limits, values
from colonnade.tables.frames import record_batch
from colonnade.tables.parse import media
from colonnade.tables.source import Batch

Row = list[Any]  # A cell for each of the model's columns.
Oddity = tuple[str, str]  # A column, and what is odd in its cell.
_KINDS: dict[type, Hashable] = {float: float, str: str, bool: bool, bytes: bytes}


class _RowNotes(Notes):
    """Keeps which rows are odd, and not only how many."""

    def __init__(self, name: str, found: list[tuple[Oddity, list[int]]]) -> None:
        super().__init__()
        self.name, self.found = name, found

    def add(self, kind: str, mask: NDArray[np.bool_], example: str | None = None) -> None:
        if mask.any():
            self.found.append(((self.name, kind), np.flatnonzero(mask).tolist()))


def _kind(cell: Any) -> Hashable:
    """Return a key that cells share if they can go into one Arrow array.

    Cells of one kind make an array in which each stays as it is. Mixed ones would all become text.
    """
    if type(cell) is int:
        return float if abs(cell) <= values.EXACT_INTEGERS else id(cell)
    if type(cell) is list:
        kinds = frozenset(map(type, cell))
        return kinds if kinds <= {float, str, bool} else frozenset(map(_kind, cell))
    return _KINDS.get(type(cell)) or (None if cell is None else id(cell))


class RowAnswerer:
    """Checks and predicts the rows of requests, for one thread at a time.

    `counted` is told of each kind of odd cell that a batch had, and of their number.
    """

    def __init__(self, pipeline: Pipeline, counted: Callable[[Oddity, int], None]) -> None:
        self.pipeline, self.single, self.counted = pipeline, SingleRows(pipeline), counted
        self.names, self.outputs = self.single.names, pipeline.schema.names
        self.found: list[tuple[Oddity, list[int]]] = []
        self.usual: list[Hashable] = [str] * len(self.names)  # The kind that a missing cell goes along with.
        self.media: list[int] = []
        for column in pipeline.reader.columns.values():
            column.notes = _RowNotes(self.names[column.position], self.found)
            column.context = replace(column.context, opens_paths=False)
            if column.feature.family == "number":
                self.usual[column.position] = float
            if column.feature.family in ("image", "audio"):
                self.media.append(column.position)
        for name in pipeline.decoder.notes:
            pipeline.decoder.notes[name] = _RowNotes(name, self.found)

    def row(self, given: Any) -> Row:
        """Check a row that was sent, and return its cells in the order of `names`."""
        if not isinstance(given, dict):
            raise DataError(f"A row is an object of column names and values, not {quote(given)}.")
        row = self.single.cells(given)
        for at in self.media:
            if media.names_a_place(media.unwrapped(row[at])):
                raise DataError(
                    f"Column {quote(self.names[at])}: the server opens no path or URL. Upload the file, or "
                    "give its bytes in base64."
                )
        return row

    def predict(self, rows: Sequence[Row]) -> tuple[list[tuple[Any, ...]], dict[int, list[Oddity]]]:
        """Return each row's values, in the order of `outputs`, and what was odd, by the row's position."""
        alike: dict[Hashable, list[int]] = {}
        for at, row in enumerate(rows):
            kinds = [
                _KINDS.get(type(cell)) or _kind(cell) or usual
                for cell, usual in zip(row, self.usual, strict=True)
            ]
            alike.setdefault(tuple(kinds), []).append(at)
        answers: list[Any] = [None] * len(rows)
        found: list[tuple[Oddity, list[int]]] = []
        for places in alike.values():
            self.found.clear()
            batch = Batch(self._batch([rows[at] for at in places]), np.array(places))
            decoded = self.pipeline.decode(self.pipeline.run(self.pipeline.encode(batch)))
            for at, answer in zip(
                places, zip(*(each.to_pylist() for each in decoded.columns), strict=True), strict=True
            ):
                answers[at] = answer
            found += [(oddity, [places[at] for at in own]) for oddity, own in self.found]
        odd: dict[int, list[Oddity]] = {}
        for oddity, places in found:
            self.counted(oddity, len(places))
            for at in places:
                odd.setdefault(at, []).append(oddity)
        return answers, odd

    def _batch(self, rows: list[Row]) -> pa.RecordBatch:
        columns = zip(self.names, zip(*rows, strict=True), strict=True)
        arrays = [values.column(cells, f"Column {quote(name)}") for name, cells in columns]
        batch = pa.RecordBatch.from_arrays(arrays, names=self.names)
        for row in rows if batch.get_total_buffer_size() > limits.MAX_CELL_BYTES else ():
            # This raises for a cell that is past the limit.
            record_batch(dict(zip(self.names, row, strict=True)), self.names)
        return batch
