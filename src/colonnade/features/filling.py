"""A table whose missing cells are filled from the rows before them (`ffill`) or after them (`bfill`)."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.config.features import FeatureConfig
from colonnade.errors import DataError, quote
from colonnade.features.base import to_arrow
from colonnade.tables.parse.arrays import TEXT, plain, select
from colonnade.tables.parse.labels import MISSING, MISSING_WORDS, UNSEEN, LabelIndex
from colonnade.tables.source import Batch, Source, Wrapper

WORDS_ARE_MISSING = ("number", "date", "binary")  # In a category, "n/a" is a label.


def gaps(cells: pa.Array, spec: FeatureConfig) -> NDArray[np.bool_]:
    """Return which of an input's cells say nothing."""
    if spec.type in WORDS_ARE_MISSING and plain(cells).type.id in TEXT:
        return LabelIndex(sorted(MISSING_WORDS - {""})).lookup(cells) != UNSEEN
    return LabelIndex([]).lookup(cells) == MISSING


def refuse_gaps(cells: pa.Array, spec: FeatureConfig, reason: str) -> None:
    """Raise an error if a cell would have to be filled from other rows, which there are none of."""
    if gaps(cells, spec).any():
        raise DataError(
            f"Column {quote(spec.column)} lacks a value. The model fills that from a neighbouring row "
            f"({spec.neighbour_fill}), but {reason}. Fill it in first."
        )


class Filled(Wrapper):
    """The table with the gaps of these inputs filled. One with no value on its side stays a gap."""

    def __init__(self, source: Source, specs: Sequence[FeatureConfig]) -> None:
        super().__init__(source)
        self.specs = {name: spec for spec in specs if (name := source.find(spec.column))}
        self._counts: Counter[str] = Counter()

    def batches(
        self,
        columns: Sequence[str] | None = None,
        *,
        rows: int = 16384,
        shard: tuple[int, int] = (0, 1),
        with_others: bool = False,
    ) -> Iterator[Batch]:
        """Yield the source's batches. A second pass finds the values, so no batch or shard changes one."""
        wanted = self.names if columns is None else self.locate(columns)
        donors = {name: _Donors(self.source, name, self.specs[name]) for name in wanted if name in self.specs}
        counts: Counter[str] = Counter()
        for batch in self.source.batches(wanted, rows=rows, shard=shard, with_others=with_others):
            data = batch.data
            for name, own in donors.items():
                if not self.source.has_order:
                    refuse_gaps(data.column(wanted.index(name)), own.spec, "a Spark frame has no order")
                elif (missing := gaps(cells := data.column(wanted.index(name)), own.spec)).any():
                    cells, count = own.fill(cells, missing, batch.rows)
                    counts[name] += count
                    for at in (at for at, each in enumerate(wanted) if each == name):
                        data = data.set_column(at, name, cells)
            yield replace(batch, data=data)
        if donors and shard == (0, 1):
            self._counts = +counts

    def all_notices(self) -> list[str]:
        return self.source.all_notices() + [
            f"{self.name}, column {quote(name)}: {count:,} filled by {self.specs[name].neighbour_fill}."
            for name, count in self._counts.items()
        ]


class _Donors:
    """The cells of one column that have a value, read only as far as the gaps need them."""

    def __init__(self, source: Source, name: str, spec: FeatureConfig) -> None:
        self.spec, self.unread = spec, iter(source.batches([name]))
        self.rows, self.cells = np.empty(0, np.int64), pa.array([], source.schema_of([name]).types[0])

    def fill(
        self, cells: pa.Array, missing: NDArray[np.bool_], rows: NDArray[np.int64]
    ) -> tuple[pa.Array, int]:
        """Return the cells of these rows with their gaps filled, and the number that could be."""
        while not len(self.rows) or self.rows[-1] < rows[-1]:
            if (batch := next(self.unread, None)) is None:
                break
            kept = ~gaps(column := batch.data.column(0), self.spec)
            spent = max(int(np.searchsorted(self.rows, rows[0])) - 1, 0)
            self.rows = np.append(self.rows[spent:], batch.rows[kept])
            self.cells = pa.concat_arrays([self.cells[spent:], select(column, kept)])
        nearest = np.searchsorted(self.rows, rows) - (self.spec.neighbour_fill == "ffill")
        found = missing & (nearest >= 0) & (nearest < len(self.rows))
        places = np.where(found, len(cells) + nearest, np.arange(len(cells)))
        return pa.concat_arrays([cells, self.cells]).take(to_arrow(places)), int(found.sum())
