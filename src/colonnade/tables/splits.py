"""Which rows train, validate and test. The result is one byte for each data row of the source."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.config.preprocessing import Preprocessing, Split
from colonnade.errors import DataError, quote
from colonnade.tables.hashing import hash_rows, hash_texts, lowest_rows
from colonnade.tables.parse.arrays import by_distinct, plain, select
from colonnade.tables.parse.dates import DateParser
from colonnade.tables.parse.labels import label_key
from colonnade.tables.source import Batch, Source
from colonnade.tables.spelling import Evidence, Spelling

TRAINING, VALIDATION, TEST, UNUSED = range(4)
PART_NAMES = {
    **dict.fromkeys(["0", "train", "training"], TRAINING),
    **dict.fromkeys(["1", "val", "valid", "validation", "dev"], VALIDATION),
    **dict.fromkeys(["2", "test", "testing"], TEST),
}
Parts = NDArray[np.int8]
Convert = Callable[[pa.Array, NDArray[np.int64]], NDArray[Any]]  # It is given cells and their rows.


class Subset(Source):
    """The rows of a source that are in one part, under their own row numbers."""

    def __init__(self, source: Source, parts: Parts, part: int) -> None:
        if isinstance(source, Subset):  # Its batches don't say how many of its rows came before them.
            own, parts = parts, np.full(len(source.parts), UNUSED, np.int8)
            parts[source.parts == source.part], source = own, source.source
        self.source: Source = source
        self.parts: Parts = parts
        self.part: int = part
        self.name, self.names, self.options = source.name, source.names, source.options
        self.typed, self.dialect, self.paths = source.typed, source.dialect, source.paths
        self.estimated_rows = int(np.count_nonzero(parts == part))

    @property
    def schema(self) -> pa.Schema:
        return self.source.schema

    def schema_of(self, columns: Sequence[str]) -> pa.Schema:
        return self.source.schema_of(columns)

    def chunks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return (batch.data for batch in self.batches(columns))

    def batches(
        self,
        columns: Sequence[str] | None = None,
        *,
        rows: int = 16384,
        shard: tuple[int, int] = (0, 1),
        with_others: bool = False,
    ) -> Iterator[Batch]:
        """Yield the part's rows. Rows that are not data are in no part, so `Batch.others` is never set."""
        for batch in self.source.batches(columns, rows=rows, shard=shard):
            if batch.first + len(batch) > len(self.parts):
                raise DataError(
                    f"{self.name} grew while it was being read. Train on a copy that doesn't change."
                )
            if (mask := self.parts[batch.first : batch.first + len(batch)] == self.part).any():
                yield Batch(select(batch.data, mask), batch.rows[mask])

    def head(self, columns: Sequence[str] | None = None, rows: int = 1000) -> pa.Table:
        """Return the whole source's first rows, since a file has one spelling, whichever part is read."""
        return self.source.head(columns, rows)

    def all_notices(self) -> list[str]:
        return self.source.all_notices()


def whole_table(source: Source) -> Source:
    """Return the table that these rows are of. A file has one spelling, whichever of its rows are read."""
    return source.source if isinstance(source, Subset) else source


class SeriesNumbers:
    """Numbers the time series of a table from 0, batch after batch. The rows of each must be together."""

    def __init__(self, source: str, column: str | None) -> None:
        self.source, self.column = source, column
        self.seen: set[int] = set()
        self.current: int | None = None

    def of(self, batch: Batch, position: int | None) -> NDArray[np.int64]:
        """Return the number of each row's series, by the batch's column at `position`.

        With no position, all rows are one series.
        """
        if position is None:
            return np.zeros(len(batch), np.int64)
        cells = plain(batch.data.columns[position])
        keys, before = _hashed(cells), len(self.seen)
        starts = np.append(int(keys[0]) != self.current, keys[1:] != keys[:-1])
        for row, key in zip(np.flatnonzero(starts).tolist(), keys[starts].tolist(), strict=True):
            if key in self.seen:
                raise DataError(
                    f"{self.source}, row {batch.rows[row] + 1}, column {quote(self.column)}: the series "
                    f"{quote(cells[row].as_py())} goes on here, after another. Sort the rows by that column, "
                    "and then by time."
                )
            self.seen.add(key)
        self.current = int(keys[-1])
        return before - 1 + np.cumsum(starts)


def series_of(source: Source, column: str | None) -> NDArray[np.int64]:
    """Return the number of each row's series, from 0. With no column, all rows are one series."""
    numbers, batches = SeriesNumbers(source.name, column), source.batches([column] if column else [])
    return np.concatenate([np.zeros(0, np.int64), *(numbers.of(b, 0 if column else None) for b in batches)])


def in_order(series: NDArray[np.int64], shares: Sequence[float], margin: int = 0) -> Parts:
    """Return each row's part, where the first rows of each series train, and the last ones test.

    `shares` are those of training, validation and test. Each of the later two parts gets `margin` more rows,
    up to a third of the series.
    """
    sizes = np.bincount(series)
    ends, parts = np.cumsum(sizes), np.zeros(len(series), np.int8)
    counts = np.zeros(len(sizes), np.int64)
    for share in shares[:0:-1]:
        own = np.rint(share * sizes).astype(np.int64)
        counts = counts + np.maximum(own, np.minimum(own + margin * (share > 0), sizes // 3))
        parts += np.arange(len(series)) >= np.repeat(ends - np.minimum(counts, sizes - 1), sizes)
    return parts


def assign(source: Source, preprocessing: Preprocessing, seed: int, date_format: str | None = None) -> Parts:
    """Return each row's part under the config's split, with UNUSED for rows that sampling leaves out."""
    return sample(divide(source, preprocessing, seed, date_format), preprocessing, seed)


def divide(source: Source, preprocessing: Preprocessing, seed: int, date_format: str | None = None) -> Parts:
    """Return each row's part under the config's split. With no split, all rows train.

    The shares are met to the row, except by a `hash` split, which goes by each value alone. `date_format` is
    the strptime format of a `datetime` split's column.
    """
    split = preprocessing.split
    if split is None or split.type == "random":
        rows = sum(len(batch) for batch in source.batches([]))
        parts = (
            _by_rank(hash_rows(np.arange(rows), seed, "split"), split) if split else np.zeros(rows, np.int8)
        )
    elif split.type == "ordered":
        parts = in_order(series_of(source, preprocessing.series_column), split.probabilities or ())
    elif split.type == "fixed":
        parts = _read(source, split, _named_parts, np.int8, valid=lambda parts: parts != UNUSED)
    elif split.type == "hash":
        edges = np.cumsum(split.probabilities or ())[:2]
        parts = _read(
            source, split, lambda cells, _: np.searchsorted(edges, _hashed(cells) / 2.0**64, "right"), np.int8
        )
    elif split.type == "stratify":
        parts = _stratified(_read(source, split, lambda cells, _: _hashed(cells), np.uint64), split, seed)
    else:
        parts = _by_rank(
            _read(source, split, _moments(source, split, date_format), np.float64, np.isfinite), split
        )
    return parts


def sample(parts: Parts, preprocessing: Preprocessing, seed: int) -> Parts:
    """Return the parts with UNUSED for all rows outside a random `sample_size` or `sample_ratio`."""
    wanted = preprocessing.sample_size or max(1, round(preprocessing.sample_ratio * len(parts)))
    if wanted < len(parts):
        used = lowest_rows(wanted, len(parts), seed, "sample")
        sampled = np.full_like(parts, UNUSED)
        sampled[used] = parts[used]
        return sampled
    return parts


def _read(
    source: Source,
    split: Split,
    convert: Convert,
    dtype: type,
    valid: Callable[[NDArray[Any]], NDArray[np.bool_]] | None = None,
) -> NDArray[Any]:
    found: list[NDArray[Any]] = [np.empty(0, dtype)]
    for batch in source.batches([split.column or ""]):
        cells = plain(batch.data.column(0))
        found.append(convert(cells, batch.rows).astype(dtype))
        if valid and not (good := valid(found[-1])).all():
            first = int(good.argmin())
            wanted = "0 (training), 1 (validation) or 2 (test)" if split.type == "fixed" else "a date"
            raise DataError(
                f"{source.name}, row {batch.rows[first] + 1}, column {quote(split.column)}: a {split.type} "
                f"split needs {wanted} in every row, but this one has {quote(cells[first].as_py())}."
            )
    return np.concatenate(found)


def _moments(source: Source, split: Split, format: str | None) -> Convert:
    [name] = source.locate([split.column or ""])
    evidence = Evidence(whole_table(source), [name])
    spelling = Spelling.of(
        evidence,
        name,
        lambda sample, context: DateParser.detect(sample(), context, format),
        evidence.context(name, training=True),
    )
    assert spelling is not None
    return lambda cells, rows: spelling.parse(cells, rows).values


def _named_parts(cells: pa.Array, rows: NDArray[np.int64]) -> Parts:
    def read(values: list[Any]) -> list[int]:
        return [PART_NAMES.get((label_key(value) or "").lower(), UNUSED) for value in values]

    return by_distinct(cells, read, np.int8)


def _hashed(cells: pa.Array) -> NDArray[np.uint64]:
    return by_distinct(
        cells, lambda values: hash_texts(label_key(value) or "" for value in values), np.uint64
    )


def _by_rank(keys: NDArray[Any], split: Split) -> Parts:
    """Return parts in which the lowest keys train. Equal keys, such as one moment, share a part."""
    parts = np.zeros(len(keys), np.int8)
    for share in np.cumsum(split.probabilities or ())[:2]:
        if (count := max(1, round(share * len(keys)))) < len(keys):
            parts += keys > np.partition(keys, count - 1)[count - 1]
    return parts


def _stratified(classes: NDArray[np.uint64], split: Split, seed: int) -> Parts:
    """Spread each class evenly over (0, 1), from a random start, and cut there."""
    keys = hash_rows(np.arange(len(classes)), seed, "split")
    order = np.lexsort((keys, classes))
    _, starts, sizes = np.unique(classes[order], return_index=True, return_counts=True)
    phases = hash_rows(starts, seed, "phase") / 2.0**64
    places = (np.arange(len(order)) - np.repeat(starts - phases, sizes)) / np.repeat(sizes, sizes)
    parts = np.empty(len(order), np.int8)
    parts[order] = np.searchsorted(np.cumsum(split.probabilities or ())[:2], places, "right")
    parts[order[starts]] = TRAINING  # Every class is learned, however rare.
    return parts
