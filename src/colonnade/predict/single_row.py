"""The pipeline, from one dict to another."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from colonnade.errors import DataError, quote
from colonnade.features.filling import refuse_gaps
from colonnade.features.notes import Notes
from colonnade.predict.pipeline import EncodedRows, Pipeline
from colonnade.predict.row_cache import RowCache
from colonnade.tables.frames import record_batch
from colonnade.tables.open import open_source
from colonnade.tables.source import Batch

logger = logging.getLogger("colonnade")


class SingleRows:
    """A pipeline that has no source, called with one row at a time."""

    def __init__(self, pipeline: Pipeline) -> None:
        # A single row has no neighbours, so its cell is the whole window.
        columns = {each.spec.column: each.table_column for each in pipeline.layout.inputs}
        self.names = [columns[name] for name in pipeline.reader.names]
        self.pipeline, self.wanted = pipeline, set(self.names)
        self.columns = list(pipeline.reader.columns.values())
        self.outputs = pipeline.schema.names
        self.first_row = np.zeros(1, np.int64)
        self.no_cells = Batch(pa.RecordBatch.from_arrays([], names=[]), self.first_row)
        self.filled = {
            each.table_column: each.spec for each in pipeline.layout.inputs if each.spec.neighbour_fill
        }
        self.cache = RowCache.of(pipeline.layout)
        self.reported: set[tuple[str, str]] = set()

    def predict(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Return the answers for one row, by the names of the result's columns."""
        if not isinstance(row, Mapping):
            if not hasattr(row, "to_dict") or getattr(row, "ndim", 0) != 1:
                raise DataError(f"predict_one takes a dict of column names and values, not {quote(row)}.")
            row = row.to_dict()  # A row of a pandas frame.
        pipeline, decoder = self.pipeline, self.pipeline.decoder
        with pipeline.predictor.for_one_row():
            values = decoder.first_row(pipeline.run(self._encode(self._matched(row))).answers)
        for name, notes in decoder.notes.items():
            if notes.counts:
                decoder.notes[name] = self._report(f"Output {quote(name)}", notes)
        return dict(zip(self.outputs, values, strict=True))

    def _encode(self, row: Mapping[str, Any]) -> EncodedRows:
        if self.cache and (inputs := self.cache.encode(row)):
            return EncodedRows(self.no_cells, inputs, {})
        rows = self.pipeline.encode(Batch(record_batch(row, self.names), self.first_row))
        odd = [column for column in self.columns if column.notes.counts]
        for column in odd:
            column.notes = self._report(column.where, column.notes)
        if self.cache:
            self.cache.learn(row, rows.inputs, {column.feature.name for column in odd})
        return rows

    def cells(self, row: Mapping[Any, Any]) -> list[Any]:
        """Return the row's cells that the model reads, in the order of `names`."""
        return list(map(self._matched(row).__getitem__, self.names))

    def _matched(self, given: Mapping[Any, Any]) -> Mapping[str, Any]:
        row = self._under_our_names(given)
        for name, spec in self.filled.items():
            refuse_gaps(record_batch(row, [name]).column(0), spec, "a single row has none")
        return row

    def _under_our_names(self, row: Mapping[Any, Any]) -> Mapping[str, Any]:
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
