"""Reading the columns of a table of series into memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.errors import DataError, quote
from colonnade.features.letter_case import common_spellings, joined
from colonnade.features.notes import Notes
from colonnade.features.privacy import keepable
from colonnade.features.types.labelled import typed_labels
from colonnade.features.vocabulary import LabelCounts, by_frequency
from colonnade.tables.clock import Integers
from colonnade.tables.holding_out import holds_numbers
from colonnade.tables.parse.arrays import by_distinct, plain
from colonnade.tables.parse.labels import MISSING, UNSEEN, LabelIndex, label_key
from colonnade.tables.parse.numbers import NumberParser
from colonnade.tables.source import Source
from colonnade.tables.spelling import Evidence, Spelling
from colonnade.tables.times import Floats

MOST_LABELS = 8


class TableColumns:
    """Reads a task's columns from one table into memory."""

    def __init__(self, source: Source, conventions: Mapping[str, Any]) -> None:
        self.source, self.conventions, self.notices = source, dict(conventions), list[str]()

    def numbers(self, column: str) -> Floats:
        [name], notes, found = self.source.locate([column]), Notes(), [np.zeros(0)]
        evidence, trained = Evidence(self.source, [name]), self.conventions.get(column)
        context = evidence.context(name, trained, training=trained is None)
        spelling = Spelling.of(evidence, name, NumberParser.detect_in, context)
        assert spelling is not None
        for batch in self.source.batches([name]):
            notes.begin(cells := plain(batch.data.column(0)), batch.rows)
            found.append(notes.count(spelling.parse(cells, batch.rows)))
        self.conventions.setdefault(column, spelling.first.convention())
        values, unreadable = np.concatenate(found), notes.counts.get("unreadable", 0)
        if unreadable > np.count_nonzero(~np.isnan(values)):
            raise DataError(
                f"{context.where} must hold numbers, but has {notes.describe()}. Name another column."
            )
        self.notices += spelling.notices() + [notes.notice(context.where, " They count as gaps.")] * bool(
            unreadable
        )
        return values

    def common_labels(self, column: str) -> list[str] | None:
        if holds_numbers(self.source, column):
            values = TableColumns(self.source, {}).numbers(column)
            if len(np.unique(values[~np.isnan(values)])) != 1 or np.isnan(values).mean() < 0.5:
                return None  # Otherwise it is a flag, such as 1 or empty.
        seen = LabelCounts(column)
        for batch in self.source.batches([column]):
            seen.update(batch.data.column(0))
        counts = seen.result().counts
        counts = joined(counts, common_spellings(counts, "auto"))
        return by_frequency(keepable(counts, sum(counts.values()), column))[:MOST_LABELS]

    def known(self, names: Sequence[str], labels: Mapping[str, list[str]]) -> list[NDArray[Any]]:
        found: list[NDArray[Any]] = []
        for name in names:
            if name not in labels:
                found.append(self.numbers(name).astype(np.float32))
                continue
            index = LabelIndex(labels[name])
            codes = np.concatenate(
                [
                    np.zeros(0, np.int64),
                    *(index.lookup(each.data.column(0)) for each in self.source.batches([name])),
                ]
            )
            if unseen := np.count_nonzero(codes == UNSEEN):
                shown = ", ".join(quote(each) for each in labels[name] if each)
                self.notices.append(
                    f"{self.source.name}, column {quote(name)}: {unseen:,} cells have a label that the "
                    f"model doesn't know, and count as none of {shown}."
                )
            # A column that was empty in training on ordinary days, as one of holidays is, has that as a
            # label.
            empty = np.float32(0 if "" in labels[name] else np.nan)
            found += [
                np.where(codes == MISSING, empty, codes == at) for at, own in enumerate(labels[name]) if own
            ]
        return found

    def series(self, names: Sequence[str]) -> tuple[Integers, list[tuple[str, ...]], pa.Table]:
        """Return each row's series, and each series' labels and cells. Series are in sorted order."""
        rows = sum(len(batch) for batch in self.source.batches([])) if not names else 0
        owners, columns = np.zeros(rows, np.int64), list[Any]()
        for name in names:
            codes, labels, cells = self._codes(name)
            owners = np.unique(owners * len(labels) + codes, return_inverse=True)[1] if columns else codes
            columns.append((codes, labels, cells))
        first = np.zeros(int(owners.max(initial=-1)) + 1, np.int64)
        first[owners] = np.arange(len(owners))
        keys = pa.table(
            [cells.take(codes[first]) for codes, _, cells in columns], list(self.source.locate(names))
        )
        labelled = list(
            zip(*([labels[at] for at in codes[first]] for codes, labels, _ in columns), strict=True)
        )
        return owners, labelled or [()], keys

    def _codes(self, name: str) -> tuple[Integers, list[str], pa.Array]:
        seen, cells = dict[str, int](), dict[str, Any]()
        if pa.types.is_nested(self.source.schema_of(self.source.locate([name])).types[0]):
            raise DataError(
                f"{self.source.name}, column {quote(name)} holds lists, which name no series. Give labels."
            )

        def number(distinct: list[Any]) -> list[int]:
            labels = [label_key(each) or "" for each in distinct]
            cells.update(zip(labels, distinct, strict=True))
            return [seen.setdefault(each, len(seen)) for each in labels]

        batches = self.source.batches([name])
        codes = np.concatenate(
            [
                np.zeros(0, np.int64),
                *(by_distinct(plain(each.data.column(0)), number, np.int64) for each in batches),
            ]
        )
        labels = sorted(
            (each for each in np.array(list(seen), object)[np.unique(codes)]),
            key=lambda each: (len(each) * each.isdigit(), each),
        )
        places = np.zeros(len(seen), np.int64)
        places[[seen[each] for each in labels]] = np.arange(len(labels))
        kind = self.source.schema_of(self.source.locate([name])).types[0]
        kind = getattr(kind, "value_type", kind)
        written = (
            pa.array([cells[each] for each in labels], kind) if self.source.typed else typed_labels(labels)
        )
        return places[codes], labels, written
