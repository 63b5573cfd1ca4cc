"""Features bound to one table: which column each reads, how it is spelled, and what was odd in it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from colonnade.data.cells.arrays import TEXT, plain
from colonnade.data.cells.parsed import Context
from colonnade.data.options import ReadOptions
from colonnade.data.ragged import Array, Ragged
from colonnade.data.source import Batch, Source
from colonnade.data.splits import Subset
from colonnade.errors import ComponentError, DataError, quote
from colonnade.features.base import FeatureType, Parser
from colonnade.features.layout import Layout
from colonnade.features.notes import Notes, State
from colonnade.features.tags import aligned

SAMPLE_ROWS = 10_000
SAMPLE_CELLS = 1_000_000


def sample_rows(columns: int) -> int:
    """How many of a table's first rows settle its spellings."""
    return min(SAMPLE_ROWS, max(SAMPLE_CELLS // columns, 100))


class Column:
    """One feature's column."""

    def __init__(self, feature: FeatureType, position: int, parser: Parser | None, context: Context) -> None:
        self.feature, self.position, self.parser, self.context = feature, position, parser, context
        self.where, self.notes = context.where, Notes()

    def cells(self, batch: Batch) -> Any:
        array = batch.data.column(self.position)
        self.notes.begin(array, batch.rows)
        if self.parser is None:
            return self.feature.cells(array, self.context, self.notes)
        values, unreadable = self.parser.parse(array)
        if unreadable is None:
            self.notes.add("missing", np.isnan(values))
        else:
            self.notes.add("missing", np.isnan(values) & ~unreadable)
            self.notes.add("unreadable", unreadable)
        return values

    def encode(self, cells: Any) -> Array:
        encoded = self.feature.encode(cells, self.notes)
        if not isinstance(encoded, np.ndarray | Ragged) or encoded.shape[:1] != (len(cells),):
            raise ComponentError(
                f"The feature type {quote(self.feature.type)} must encode {len(cells)} cells as a numpy "
                f"array of shape [{len(cells)}, ...], but gave {getattr(encoded, 'shape', type(encoded))}."
            )
        if encoded.dtype != np.float64:
            return encoded
        if isinstance(encoded, Ragged):
            return encoded.with_values(encoded.values.astype(np.float32))
        return encoded.astype(np.float32)

    def notices(self) -> list[str]:
        found = [self.parser.notice] if self.parser and self.parser.notice else []
        if self.notes.counts:
            unreadable = " Unreadable cells count as missing." if "unreadable" in self.notes.counts else ""
            found.append(f"{self.where}: {self.notes.describe()}.{unreadable}")
        return found


class Reader:
    """Reads `names` from the source: the features' columns, then the `extra` ones.

    With no source, it reads single rows whose columns come in the order of `names`.
    """

    def __init__(
        self,
        features: Sequence[FeatureType],
        source: Source | None,
        extra: Sequence[str] = (),
        training: bool = False,
    ) -> None:
        wanted = [feature.spec.column for feature in features] + list(extra)
        found = source.locate(wanted) if source else wanted
        self.source, self.training, self.names = source, training, list(dict.fromkeys(found))
        positions = {name: position for position, name in enumerate(self.names)}
        self.extra = [positions[name] for name in found[len(features) :]]
        self._head = cache(self._read_head)
        self.columns: dict[str, Column] = {}
        for feature, name in zip(features, found, strict=False):
            context = self._context(positions[name], feature.convention)
            column = Column(
                feature, positions[name], self._parser(feature, positions[name], context), context
            )
            self.columns[feature.name] = column
            if training and column.parser and feature.convention is None:
                feature.convention = column.parser.convention()

    def _context(self, position: int, trained: dict[str, Any] | None) -> Context:
        name, source = quote(self.names[position]), self.source
        if source is None:
            return Context(f"Column {name}", "arrow", ReadOptions(), trained)
        folders = (source.source if isinstance(source, Subset) else source).folders
        where = f"{source.name}, column {name}"
        return Context(where, source.dialect, source.options, trained, self.training, folders)

    def _parser(self, feature: FeatureType, position: int, context: Context) -> Parser | None:
        """Where the first rows leave a spelling open, as 01/02/2025 does, later ones may settle it."""
        try:
            return feature.parser(partial(self._sample, position), context)
        except DataError:
            first = self._sample(position)
            for cells in self._later(position) if first.type.id in TEXT else ():
                with suppress(DataError):
                    return feature.parser(partial(pa.concat_arrays, [cells, first]), context)
            raise

    def _later(self, position: int) -> Iterator[pa.Array]:
        for batch in self.source.batches([self.names[position]]) if self.source else ():
            yield plain(batch.data.column(0))

    def evidence(self, position: int) -> tuple[pa.Array, Context]:
        """What a parser needs for an extra column."""
        return self._sample(position), self._context(position, None)

    def _read_head(self) -> pa.Table:
        assert self.source is not None
        return self.source.head(self.names, sample_rows(len(self.names)))

    def _sample(self, position: int) -> pa.Array:
        """The cells that settle a column's spelling. If it starts out empty, the first that aren't."""
        if self.source is None:
            return pa.nulls(0, pa.string())
        sample = plain(self._head().column(position))
        if sample.type.id in TEXT and len(sample) >= 100 and _is_blank(sample):
            return next((cells for cells in self._later(position) if not _is_blank(cells)), sample)
        return sample

    def inputs(self, layout: Layout, batch: Batch, cells: dict[str, Any] | None = None) -> dict[str, Array]:
        """The batch's inputs by group. `cells` are those that the caller has read already."""
        if layout.joint:
            own = {each.name: self.columns[each.name] for each in layout.inputs}
            cells = cells or {name: column.cells(batch) for name, column in own.items()}
            return layout.joint.encode(cells, {name: column.notes for name, column in own.items()})
        arrays: dict[str, Array] = {}
        for key, features in layout.groups.items():
            columns = [self.columns[feature.name] for feature in features]
            encoded = [
                each.encode(cells[each.feature.name] if cells else each.cells(batch)) for each in columns
            ]
            if isinstance(encoded[0], Ragged):  # Such a type is never stacked.
                arrays[key] = encoded[0]
            elif len(encoded) == 1:
                arrays[key] = np.require(encoded[0], requirements=["C", "W"])[:, None]
            else:
                arrays[key] = np.ascontiguousarray(np.array(encoded).swapaxes(0, 1))
        return arrays

    def truth(
        self, layout: Layout, feature: FeatureType, cells: Any, inputs: dict[str, Array], training: bool
    ) -> Any:
        """An output's cells as metrics see them, matched with the batch's inputs."""
        notes = self.columns[feature.name].notes
        truth = aligned(feature.truth(cells, notes, training), feature, layout, inputs, notes)
        if layout.joint:
            layout.joint.check(truth, inputs, notes)
        return truth

    def notes(self) -> dict[str, State]:
        return {name: column.notes.state() for name, column in self.columns.items()}

    def load_notes(self, parts: Sequence[dict[str, State]]) -> None:
        """Take the `notes` of the readers that shared a table."""
        for name, column in self.columns.items():
            column.notes.load([part[name] for part in parts])

    def notices(self) -> list[str]:
        found = self.source.notices() if self.source else []
        return list(
            dict.fromkeys(found + [text for column in self.columns.values() for text in column.notices()])
        )


def _is_blank(cells: pa.Array) -> bool:
    return all(not text or text.isspace() for text in cells.slice(0, 8).to_pylist()) and all(
        not text or text.isspace() for text in cells.unique().to_pylist()
    )
