"""Encoded rows in memory-mapped temporary files, so that data larger than memory trains."""

import mmap
import tempfile
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.errors import ComponentError, quote
from colonnade.system.temporary import writing
from colonnade.tables.ragged import ANY_LENGTH, Array, Ragged, runs

Arrays = dict[str, Any]  # Of numpy or ragged arrays.


class _File:
    """One array that grows. The file has no name, so the system frees it however the process ends."""

    def __init__(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        self.dtype, self.shape, self.count = dtype, shape, 0
        self.map: mmap.mmap | None = None
        with writing("The encoded rows"):
            self.file = tempfile.TemporaryFile(prefix="colonnade-", buffering=0)  # noqa: SIM115

    @property
    def size(self) -> int:
        return self.count * self.dtype.itemsize * int(np.prod(self.shape))

    def append(self, array: NDArray[Any]) -> None:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        self.count += len(array)
        with writing("The encoded rows"):
            while data:
                data = data[self.file.write(data) :]

    def read(self, copy: Callable[[NDArray[Any]], NDArray[Any]]) -> NDArray[Any]:
        if not self.size:
            return copy(np.empty((self.count, *self.shape), self.dtype))
        self.map = self.map or mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ)
        copied = copy(np.frombuffer(self.map, self.dtype).reshape(self.count, *self.shape))
        if hasattr(mmap, "MADV_DONTNEED"):  # The pages stay in the system's cache, and out of our memory.
            self.map.madvise(mmap.MADV_DONTNEED)
        return copied

    def take(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        return self.read(lambda whole: whole.take(rows, axis=0))

    def close(self) -> None:
        self.map = None  # Closing it would fail while the traceback of an interrupted read holds its array.
        self.file.close()


class Cache:
    """Stores named arrays of `[rows, ...]`, or ragged ones, on disk. Append them, then take rows by number.

    Use it as a context manager, which frees the files.
    """

    def __init__(self) -> None:
        self.rows = 0
        self._forms: dict[str, tuple[np.dtype[Any], tuple[int, ...]]] = {}
        self._values: dict[str, _File] = {}
        self._spans: dict[str, _File] = {}  # Of a ragged array: each row's start and length.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        for file in self._files():
            file.close()

    def _files(self) -> list[_File]:
        return [*self._values.values(), *self._spans.values()]

    def append(self, arrays: Mapping[str, Array]) -> None:
        """Add a batch of rows.

        Each array must have the dtype and the row shape of earlier ones of its name.
        """
        for name, array in arrays.items():
            form = array.dtype, array.shape[1:]
            if name not in self._forms:
                self._forms[name] = form
                self._values[name] = _File(array.dtype, tuple(n for n in form[1] if n != ANY_LENGTH))
                if isinstance(array, Ragged):
                    self._spans[name] = _File(np.dtype(np.int64), (2,))
            if self._forms[name] != form:
                raise ComponentError(
                    f"{quote(name)} encoded one batch as {self._forms[name]} and another as {form}. A "
                    "feature type must give every row the same type and shape."
                )
            values = self._values[name]
            if isinstance(array, Ragged):
                self._spans[name].append(np.stack([array.offsets[:-1] + values.count, array.lengths], 1))
            values.append(array.values if isinstance(array, Ragged) else array)
        self.rows += len(next(iter(arrays.values())))

    @property
    def names(self) -> list[str]:
        """The names of all the arrays."""
        return list(self._forms)

    @property
    def ragged(self) -> list[str]:
        """The names of the arrays whose rows differ in length."""
        return list(self._spans)

    @property
    def size(self) -> int:
        """The size of the files, in bytes."""
        return sum(file.size for file in self._files())

    def take(self, rows: NDArray[np.int64], names: list[str] | None = None) -> Arrays:
        """Return copies of these rows of the named arrays, or of all arrays."""
        taken: Arrays = {}
        for name in names or self._forms:
            if name in self._spans:
                starts, lengths = self._spans[name].take(rows).T
                taken[name] = Ragged.of_lengths(self._values[name].take(runs(starts, lengths)), lengths)
            else:
                taken[name] = self._values[name].take(rows)
        return taken
