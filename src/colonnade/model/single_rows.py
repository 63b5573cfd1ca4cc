"""The prediction step, from one dict to another."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from colonnade.data.frames import record_batch
from colonnade.data.open import open_source
from colonnade.data.source import Batch
from colonnade.errors import DataError, quote
from colonnade.features.familiar import FamiliarRows
from colonnade.features.notes import Notes
from colonnade.features.windows import views
from colonnade.model.sessions import may_draw, turn_if
from colonnade.model.step import Rows, Step

logger = logging.getLogger("colonnade")


class SingleRows:
    """The step, on one row at a time."""

    def __init__(self, step: Step) -> None:
        # A single row has no neighbours, so its cell is the whole window.
        windows = views(step.network.config)
        self.names = [windows[name].column if name in windows else name for name in step.reader.names]
        self.step, self.wanted, self.draws = step, set(self.names), may_draw(step)
        self.columns = list(step.reader.columns.values())
        self.outputs = step.schema.names
        self.first_row = np.zeros(1, np.int64)
        self.no_cells = Batch(pa.RecordBatch.from_arrays([], names=[]), self.first_row)
        self.familiar = FamiliarRows(step.layout) if step.tabular else None
        self.reported: set[tuple[str, str]] = set()

    def predict(self, row: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(row, Mapping):
            if not hasattr(row, "to_dict") or getattr(row, "ndim", 0) != 1:
                raise DataError(f"predict_one takes a dict of column names and values, not {quote(row)}.")
            row = row.to_dict()  # A row of a pandas frame.
        step = self.step
        with turn_if(self.draws), step.runtime.own_threads():
            answered = step.decode(step.run(self._encode(self._matched(row))))
        for name, notes in step.generators.items():
            if notes.counts:
                step.generators[name] = self._report(f"Output {quote(name)}", notes)
        return {
            name: array.to_pylist()[0] for name, array in zip(self.outputs, answered.columns, strict=True)
        }

    def _encode(self, row: Mapping[str, Any]) -> Rows:
        if self.familiar and (inputs := self.familiar.encode(row)):
            return Rows(self.no_cells, inputs, {})
        rows = self.step.encode(Batch(record_batch(row, self.names), self.first_row))
        odd = [column for column in self.columns if column.notes.counts]
        for column in odd:
            column.notes = self._report(column.where, column.notes)
        if self.familiar:
            self.familiar.learn(row, rows.inputs, {column.feature.name for column in odd})
        return rows

    def cells(self, row: Mapping[Any, Any]) -> list[Any]:
        """In the order of `names`."""
        return list(map(self._matched(row).__getitem__, self.names))

    def _matched(self, row: Mapping[Any, Any]) -> Mapping[str, Any]:
        if self.wanted <= row.keys():
            return row
        source = open_source({key: [None] for key in row} or {"": [None]})
        source.name = "The row"
        try:
            found = source.locate(self.names)
        except DataError as error:
            raise DataError(f"{error} For a value that is missing, give None, or null in JSON.") from None
        values = dict(zip(source.names, row.values(), strict=True))
        return {name: values[own] for name, own in zip(self.names, found, strict=True)}

    def _report(self, where: str, notes: Notes) -> Notes:
        """A service may see the same oddity in every request, so each kind is reported once for a column."""
        kinds = {(where, kind) for kind in list(notes.counts)}
        if kinds - self.reported:
            self.reported |= kinds
            logger.warning(f"{where}: {notes.describe(numbered=False)}. Later ones are not reported.")
        return Notes()
