"""Features bound to one table: which column each reads, how it is spelled, and what was odd in it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from colonnade.errors import DataError, quote
from colonnade.features.base import FeatureType
from colonnade.features.column import Column
from colonnade.features.layout import Layout
from colonnade.features.mismatch import check_fit
from colonnade.features.notes import Notes, State
from colonnade.tables.options import ReadOptions
from colonnade.tables.parse.numbers import NumberParser
from colonnade.tables.parse.parsed import Context
from colonnade.tables.ragged import Array, Ragged
from colonnade.tables.source import Batch, Source
from colonnade.tables.spelling import SIBLING_FILES, Detect, Evidence, Spelling
from colonnade.tables.splits import TEST, Subset, whole_table


class Reader:
    """Reads a model's features from the batches of one table.

    Its attribute `names` lists the columns to ask the table for: those of the features, then the extra ones.

    Args:
        features: The features to read.
        source: The table. With None, it reads single rows whose columns come in the order of `names`.
        extra: Further columns that the caller needs, such as row weights.
        training: Whether the table is to train on. The features then record how it spells its cells.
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
        self._evidence = Evidence(whole_table(source), self.names) if source else None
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
        """Check one later file of a folder, which may have its numbers in another unit than the first."""
        assert self.source and self._evidence
        file, names, columns = self.source.files[number], [], []
        for column in self.columns.values():
            name, feature = self.names[column.position], column.feature
            if feature.family == "number" and column.parser and (own := file.find(name)):
                sample, context = self._evidence.of_file(number, name, column.context)
                parser = feature.parser(sample, context)
                names += [] if own in names else [own]
                columns.append(
                    Column(feature, names.index(own), Spelling(parser) if parser else None, context)
                )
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
        """Return a parser that reads the extra column at this position as numbers."""
        name = self.names[position]
        return self._spelling(name, NumberParser.detect_in, self._context(name, None))

    def inputs(self, layout: Layout, batch: Batch, cells: dict[str, Any] | None = None) -> dict[str, Array]:
        """Return the batch's encoded inputs by group. Pass `cells` if they have been read already."""
        columns = {each.name: self.columns[each.name] for each in layout.inputs}
        cells = cells or {name: column.cells(batch) for name, column in columns.items()}
        return layout.encode(cells, {name: column.notes for name, column in columns.items()})

    def truth(
        self, layout: Layout, feature: FeatureType, cells: Any, inputs: dict[str, Array], training: bool
    ) -> Any:
        """Return an output's cells as metrics see them, after checking them against the batch's inputs."""
        notes = self.columns[feature.name].notes
        truth = aligned(feature.truth(cells, notes, training), feature, layout, inputs, notes)
        if layout.joint:
            layout.joint.check(truth, inputs, notes)
        return truth

    def notes(self) -> dict[str, State]:
        """Return each feature's counts of odd cells, for `load_notes` in another process."""
        return {name: column.notes.state() for name, column in self.columns.items()}

    def load_notes(self, parts: Sequence[dict[str, State]]) -> None:
        """Take the `notes` of the readers that shared a table."""
        for name, column in self.columns.items():
            column.notes.load([part[name] for part in parts])

    def notices(self) -> list[str]:
        """Return what the user should hear about the table and its cells, each notice once."""
        found = self.source.all_notices() if self.source else []
        among = ", among the test rows" * (isinstance(self.source, Subset) and self.source.part == TEST)
        found = found + [text for column in self.columns.values() for text in column.notices(among)]
        return list(dict.fromkeys(found))


def _unmatched(source: str) -> str:
    return f"left out for not having one tag for each token of {quote(source)}"


def aligned(
    truth: Any, feature: FeatureType, layout: Layout, inputs: Mapping[str, Array], notes: Notes
) -> Any:
    """Return a tagger's true tags, with the rows emptied and counted that lack one tag for each token.

    The truth of any other output is returned as it is.
    """
    if (source := feature.output.source) is None:
        return truth
    tokens = inputs[layout.places[source][0]]
    assert isinstance(tokens, Ragged)
    unmatched = (truth.lengths != tokens.lengths) & (truth.lengths > 0)
    notes.add(_unmatched(source), unmatched)
    return truth.where(np.repeat(~unmatched, truth.lengths))


def check_matched(feature: FeatureType, matched: int, notes: Notes, where: str) -> None:
    """Raise a DataError if a tagger's unmatched rows outnumber the `matched` ones.

    The fault is then in how the cells are split into tokens, and not in a few rows.
    """
    source = feature.output.source
    if source is not None and (count := notes.counts.get(_unmatched(source), 0)) > matched:
        row, value = notes.examples[_unmatched(source)]
        raise DataError(
            f"{where}: {count:,} of {count + matched:,} rows don't have one tag for each token of "
            f"{quote(source)} (first in row {row}: {value}). Check the preprocessing.tokenizer of both, or "
            "use the decoder generator."
        )
