"""Encoded rows in memory-mapped temporary files, so that data larger than memory trains."""

import hashlib
import mmap
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import TracebackType
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

from colonnade.errors import ComponentError, DataError, quote

Arrays = dict[str, NDArray[Any]]


class Cache:
    """Append arrays of `[rows, ...]`, then take rows by number.

    The files have no name, so the system frees them however the process ends.
    """

    def __init__(self) -> None:
        self.rows = 0
        self._files: dict[str, IO[bytes]] = {}
        self._forms: dict[str, tuple[np.dtype[Any], tuple[int, ...]]] = {}
        self._hashes: dict[str, Any] = {}
        self._maps: dict[str, mmap.mmap] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        for mapped in self._maps.values():
            mapped.close()
        for file in self._files.values():
            file.close()

    def append(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        for name, array in arrays.items():
            if self._forms.setdefault(name, (array.dtype, array.shape[1:])) != (array.dtype, array.shape[1:]):
                raise ComponentError(
                    f"{quote(name)} encoded one batch as {self._forms[name]} and another as "
                    f"{(array.dtype, array.shape[1:])}. A feature type must give every row the same type and "
                    "shape."
                )
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
            self._hashes.setdefault(name, hashlib.sha256()).update(data)
            with _disk():
                if name not in self._files:
                    self._files[name] = tempfile.TemporaryFile(prefix="colonnade-", buffering=0)  # noqa: SIM115
                while data:
                    data = data[self._files[name].write(data) :]
        self.rows += len(next(iter(arrays.values())))

    @property
    def names(self) -> list[str]:
        return list(self._forms)

    @property
    def row_bytes(self) -> int:
        return sum(dtype.itemsize * int(np.prod(shape)) for dtype, shape in self._forms.values())

    def digest(self) -> str:
        """Of every value, however the rows were batched."""
        return hashlib.sha256(b"".join(each.digest() for each in self._hashes.values())).hexdigest()

    def take(self, rows: NDArray[np.int64], names: list[str] | None = None) -> Arrays:
        """Copies of the rows."""
        taken = {}
        for name in names or self._forms:
            if name not in self._maps:
                self._maps[name] = mmap.mmap(self._files[name].fileno(), 0, access=mmap.ACCESS_READ)
            dtype, shape = self._forms[name]
            taken[name] = np.frombuffer(self._maps[name], dtype).reshape(self.rows, *shape).take(rows, axis=0)
            if hasattr(mmap, "MADV_DONTNEED"):  # The pages stay in the system's cache, and out of our memory.
                self._maps[name].madvise(mmap.MADV_DONTNEED)
        return taken


@contextmanager
def _disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"The encoded rows can't be written to {tempfile.gettempdir()}: {error.strerror}. "
            "Free some space there, or set TMPDIR to a folder on a larger disk."
        ) from error
