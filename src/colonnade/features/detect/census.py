"""One pass over a table: exact counts of what is rare, and an even sample of the rest.

Cells of every type are kept as text, so that a table is judged alike in any format.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from colonnade.features.detect.media import media_type
from colonnade.tables import limits, strings
from colonnade.tables.parse import arrays
from colonnade.tables.parse.labels import MISSING_WORDS
from colonnade.tables.rendering import as_text
from colonnade.tables.source import Batch, Source

SAMPLE_ROWS = 20_000
SAMPLE_CELLS = 2_000_000
SAMPLE_BYTES = 64 * limits.MB
FEWEST_SAMPLE_ROWS = 200
GLANCE_ROWS, GLANCE_BYTES, FEWEST_GLANCE_ROWS = 1_000, limits.MB // 2, 20
COUNTED_VALUES = 256
COUNTED_CHARACTERS = 1 << 16

_WORDS = "(?i:" + "|".join(rf"\Q{word}\E" for word in sorted(MISSING_WORDS)) + ")"
_PADDING = r"[\s\p{Z}]*"


@dataclass
class Census:
    """What is known of one column."""

    kind: pa.DataType
    rows: int = 0
    blank: int = 0  # Nulls, NaNs and cells of padding.
    words: int = 0  # Cells such as "?" and "NA", which are missing in a number or date column.
    fractional: bool = False  # Whether any cell has a digit other than 0 after a mark.
    exact: Counter[str] | None = field(default_factory=Counter)  # Every value, as long as they are few.
    sample: pa.Array = None  # The cells of the sampled rows, in order.
    glance: pa.Array = None  # Some of those, as they are stored. Row i is the same row in each column.
    opaque: bool = False  # Lists, records and media, which are not read as text.

    def update(self, cells: pa.Array) -> None:
        """Count a batch of the column's cells."""
        self.rows += len(cells)
        self.blank += cells.null_count
        if not self.opaque:
            self.opaque = pa.types.is_nested(self.kind) or (
                self.kind == pa.binary() and bool(media_type(cells))
            )
        if self.opaque or cells.null_count == len(cells):
            return
        cells = arrays.plain(cells).drop_null()
        if pa.types.is_floating(cells.type):
            values = arrays.floats(cells)
            self.blank += int(np.isnan(values).sum())
            self.fractional |= bool((values > np.floor(values)).any())
        elif cells.type.id in arrays.TEXT or pa.types.is_decimal(cells.type):
            self._scan(as_text(cells))
        if self.exact is not None:
            self.exact = _counted(self.exact, cells)

    def _scan(self, cells: pa.Array) -> None:
        _, data = arrays.text_bytes(cells)
        if not self.fractional and (data | 2 == ord(".")).any():  # A dot or a comma.
            self.fractional = pc.match_substring_regex(cells, "[.,]0*[1-9]").true_count > 0
        if (absent := is_absent(cells)).any():
            blank = int(arrays.matches(arrays.select(cells, absent), _PADDING).sum())
            self.blank, self.words = self.blank + blank, self.words + int(absent.sum()) - blank

    def values(self) -> tuple[pa.Array, NDArray[np.int64]]:
        """Return the distinct texts and their counts: of every row if they are few, else of the sample."""
        if self.exact is not None:
            return strings.array(list(self.exact)), np.array(list(self.exact.values()), np.int64)
        texts, counts = self.sample.drop_null().value_counts().flatten()
        return texts, arrays.slots(counts, np.int64)


def is_absent(texts: pa.Array) -> NDArray[np.bool_]:
    """Return which cells are blank or a word for a missing value.

    None of those ends in a digit, so only the other cells are matched against the words.
    """
    offsets, data = arrays.text_bytes(texts)
    absent = offsets[1:] == offsets[:-1]
    if len(data) and (unsure := ~absent & (data.take(offsets[1:] - 1) - ord("0") > 9)).any():
        absent[unsure] = arrays.matches(arrays.select(texts, unsure), _PADDING + _WORDS + _PADDING)
    return absent


def _counted(counts: Counter[str], cells: pa.Array) -> Counter[str] | None:
    values, numbers = cells.value_counts().flatten()
    if len(values) > COUNTED_VALUES:
        return None
    for text, number in zip(_text(values).to_pylist(), numbers.to_pylist(), strict=True):
        if text is not None:
            counts[text] += number
    too_long = len(counts) > 2 and sum(map(len, counts)) > COUNTED_CHARACTERS
    return None if too_long or len(counts) > COUNTED_VALUES else counts


def _text(cells: pa.Array) -> pa.Array:
    cells = arrays.plain(cells)
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), pa.string())
    if pa.types.is_floating(cells.type):
        offsets, data = arrays.text_bytes(cells.cast(pa.string()))
        return arrays.text_array(offsets, data, ~np.isnan(arrays.floats(cells)))
    return as_text(cells)


class _Sample:
    """A uniform sample of rows in bounded memory. Each row draws a random lot, and the lowest are kept."""

    def __init__(self, columns: int) -> None:
        self._size = min(SAMPLE_ROWS, max(SAMPLE_CELLS // max(columns, 1), FEWEST_SAMPLE_ROWS))
        self._random = np.random.default_rng(0)
        self._batches: list[pa.RecordBatch] = []
        self._lots, self._bar, self._bytes = np.empty(0), 1.0, 0

    def update(self, batch: Batch) -> None:
        lots = self._random.random(len(batch))
        if (drawn := lots < self._bar).any():
            self._batches.append(arrays.select(batch.data, drawn))
            self._lots = np.concatenate([self._lots, lots[drawn]])
            self._bytes += self._batches[-1].nbytes
        if len(self._lots) > 2 * self._size or self._bytes > 2 * SAMPLE_BYTES:
            self._thin()

    def _thin(self) -> None:
        size = min(self._size, max(len(self._lots) * SAMPLE_BYTES // max(self._bytes, 1), 1))
        if size < len(self._lots):
            self._bar = float(np.partition(self._lots, size)[size])
            kept = self._lots < self._bar
            table = arrays.select(pa.Table.from_batches(self._batches), kept).combine_chunks()
            self._batches, self._lots, self._bytes = table.to_batches(), self._lots[kept], table.nbytes

    def result(self, schema: pa.Schema) -> pa.Table:
        self._thin()
        return pa.Table.from_batches(self._batches, schema)


def take_census(source: Source) -> tuple[int, list[Census]]:
    """Read the table once, and return its number of rows and a census of each column."""
    columns = [Census(kind) for kind in source.schema.types]
    sample, rows = _Sample(len(columns)), 0
    for batch in source.batches():
        rows += len(batch)
        sample.update(batch)
        for column, cells in zip(columns, batch.data.columns, strict=True):
            column.update(cells)
    for column, cells in zip(columns, sample.result(source.schema).columns, strict=True):
        column.sample = pa.nulls(len(cells), pa.string()) if column.opaque or not len(cells) else _text(cells)
        glance = arrays.select(cells, np.arange(len(cells)) % -(-max(len(cells), 1) // GLANCE_ROWS) == 0)
        room = max(len(glance) * GLANCE_BYTES // max(glance.nbytes, 1), FEWEST_GLANCE_ROWS)
        column.glance = glance.combine_chunks()[:room]
    return rows, columns
