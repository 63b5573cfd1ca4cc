"""Rows of Python values, kept as Arrow on disk until every column's type is known.

JSON and workbooks declare no types, and are slow to parse. Parsing them once into a spool settles the
types over all rows, and makes every later pass fast.
"""

import tempfile
import threading
import weakref
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from colonnade.errors import DataError, quote
from colonnade.tables import limits, values
from colonnade.tables.batches import from_bytes, to_bytes

CHUNK_CELLS = 200_000
_CHUNK_BYTES = 4 * limits.MB


class Spool:
    """A temporary store of rows. `add` them all, call `finish`, and then `read` any number of times."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.kinds: dict[Any, pa.DataType] = {}  # by column key, in order of first appearance
        self.rows = 0
        self._file = tempfile.SpooledTemporaryFile(4 * limits.MB)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._chunks: list[tuple[int, int, list[Any]]] = []  # rows, bytes and column keys
        self._held: list[Mapping[Any, Any]] = []
        self._keys: dict[Any, Any] = {}
        self._bytes = 0
        self._inexact: set[Any] = set()  # columns with integers that float64 would round

    def add(self, row: Mapping[Any, Any], size: int = 0) -> None:
        """Append a row, given as its cells by column key. `size` is about how many bytes it holds."""
        self._held.append(row)
        self._keys.update(row)
        self._bytes += size
        if len(self._held) * (len(self._keys) + 1) >= CHUNK_CELLS or self._bytes >= _CHUNK_BYTES:
            self._flush()

    def finish(self) -> None:
        """Write the last rows, and settle each column's type in `kinds`."""
        self._flush()
        for key in self._inexact:
            if pa.types.is_floating(self.kinds[key]):
                self.kinds[key] = pa.string()

    def _flush(self) -> None:
        rows, keys = self._held, list(self._keys)
        self._held, self._keys, self._bytes = [], {}, 0
        limits.check_columns(len(self.kinds) + sum(key not in self.kinds for key in keys), self._name)
        arrays = [self._array(key, [row.get(key) for row in rows]) for key in keys]
        data = to_bytes(pa.RecordBatch.from_arrays(arrays, names=[""] * len(keys)))
        try:
            self._chunks.append((len(rows), self._file.write(data), keys))
        except OSError as error:
            raise DataError(
                f"Can't keep a working copy of {self._name}: {error.strerror}. "
                "Set TMPDIR to a folder with room."
            ) from error
        self.rows += len(rows)

    def _array(self, key: Hashable, cells: list[Any]) -> pa.Array:
        place = f"{self._name}, column {quote(key)}"
        array = values.column(cells, place + ",")
        if array.type == pa.int64() and max(map(abs, filter(None, cells)), default=0) > values.EXACT_INTEGERS:
            self._inexact.add(key)
        self.kinds[key] = values.common(self.kinds.get(key, array.type), array.type)
        return array

    def read(self, keys: Sequence[Hashable], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Yield every row of the columns with these keys, under the schema's names and types."""
        offset = 0
        for rows, size, stored in self._chunks:
            with self._lock:
                self._file.seek(offset)
                data = self._file.read(size)
            offset += size
            found = dict(zip(stored, from_bytes(data).columns, strict=True))
            yield values.conform_batch(
                [found[key] if key in found else pa.nulls(rows) for key in keys], schema
            )
