"""Features bound to one table: which column each reads, how it is spelled, and what was odd in it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.data.cells.numbers import NumberParser
from colonnade.data.cells.parsed import Context
from colonnade.data.options import ReadOptions
from colonnade.data.ragged import Array, Ragged
from colonnade.data.source import Batch, Source
from colonnade.data.spelling import SIBLING_FILES, Detect, Evidence, Spelling
from colonnade.data.splits import Subset
from colonnade.errors import ComponentError, quote
from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout
from colonnade.features.mismatch import check_fit
from colonnade.features.notes import Notes, State
from colonnade.features.tags import aligned

_ADVICE = {
    "unreadable": " Unreadable cells count as missing.",
    "coded as missing": " If those are real values, train with the column's preprocessing.missing_codes: [].",
}


class Column:
    """One feature's column."""

    def __init__(
        self, feature: FeatureType, position: int, parser: Spelling | None, context: Context
    ) -> None:
        self.feature, self.position, self.parser, self.context = feature, position, parser, context
        self.where, self.notes = context.where, Notes()

    def cells(self, batch: Batch) -> Any:
        return self.read(batch.data.column(self.position), batch.rows, self.notes)

    def read(self, array: pa.Array, rows: NDArray[np.int64], notes: Notes) -> Any:
        """The cells of these rows as the feature's methods take them."""
        notes.begin(array, rows)
        if self.parser is None:
            return self.feature.cells(array, self.context, notes)
        return notes.count(self.parser.parse(array, rows))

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
        found = self.parser.notices() if self.parser else []
        if self.notes.counts:
            advice = "".join(text for kind, text in _ADVICE.items() if kind in self.notes.counts)
            found.append(self.notes.notice(self.where, advice))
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
        # A file has one spelling, whichever of its rows are read.
        table = source.source if isinstance(source, Subset) else source
        self._evidence = Evidence(table, self.names) if table else None
        self.columns: dict[str, Column] = {}
        for feature, name in zip(features, found, strict=False):
            context = self._context(name, feature.convention)
            parser = self._spelling(name, feature.parser, context)
            self.columns[feature.name] = Column(feature, positions[name], parser, context)
            if training and parser and feature.convention is None:
                feature.convention = parser.first.convention()

    def check(self) -> None:
        """Refuse a table that is grossly unlike the one that trained the features."""
        if self.source and self.source.is_whole and not self.source.options.allow_mismatch:
            check_fit(self.source, self.names, list(self.columns.values()))
            for number in range(1, min(len(self.source.files), SIBLING_FILES)):
                self._check_file(number)

    def _check_file(self, number: int) -> None:
        """A later file of a folder may have its numbers in another unit than the first."""
        assert self.source and self._evidence
        file, names, columns = self.source.files[number], [], []
        for column in self.columns.values():
            name, feature = self.names[column.position], column.feature
            if feature.family == "number" and column.parser and (own := file.find(name)):
                sample, context = self._evidence.of_file(number, name, column.context)
                parser = feature.parser(sample, context)
                names += [] if own in names else [own]
                columns.append(Column(feature, names.index(own), Spelling(parser) if parser else None, context))
        if columns:
            check_fit(file, names, columns)

    def _context(self, name: str, trained: dict[str, Any] | None) -> Context:
        if self._evidence is None:
            return Context(f"Column {quote(name)}", "arrow", ReadOptions(), trained)
        return self._evidence.context(name, trained, self.training)

    def _spelling(self, name: str, detect: Detect, context: Context) -> Spelling | None:
        if self._evidence is not None:
            return Spelling.of(self._evidence, name, detect, context)
        parser = detect(lambda: pa.nulls(0, pa.string()), context)
        return Spelling(parser) if parser else None

    def numbers(self, position: int) -> Spelling | None:
        """What reads an extra column as numbers."""
        name = self.names[position]
        return self._spelling(name, NumberParser.detect_in, self._context(name, None))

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
        found = self.source.all_notices() if self.source else []
        return list(
            dict.fromkeys(found + [text for column in self.columns.values() for text in column.notices()])
        )
