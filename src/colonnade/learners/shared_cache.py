"""The encoded rows of all ranks, numbered as one process would number them."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.system.group import Group
from colonnade.tables.cache import Arrays, Cache
from colonnade.tables.ragged import Ragged, concatenate

DIGEST_BYTES = 2**23
Block = tuple[int, int]  # A run of rows in a cache: its first row's number in the table, and its length.


class SharedCache:
    """The encoded rows of a table, spread over the ranks of a group. Each rank keeps the rows that it read.

    All ranks take rows together, and each gets all that are taken. So batches don't depend on the number of
    ranks, or on how unevenly the rows lie among them.
    """

    def __init__(self, own: Cache, blocks: Sequence[Block], group: Group) -> None:
        self.own, self.blocks, self.group = own, blocks, group
        ranks = group.gather((blocks, own.names, own.ragged, own.size))
        self.names: list[str] = max((each[1] for each in ranks), key=len)
        self.ragged: list[str] = max((each[2] for each in ranks), key=len)
        found = []
        for rank, (own_blocks, *_) in enumerate(ranks):
            place = 0
            for first, count in own_blocks:
                found += [(first, count, rank, place)] if count else []
                place += count
        _, counts, self._owners, self._places = np.array(sorted(found), np.int64).reshape(-1, 4).T
        self._starts, self.rows = counts.cumsum() - counts, int(counts.sum())
        self.row_bytes = sum(each[3] for each in ranks) // max(self.rows, 1)  # On average.

    def holding(self, own: Cache) -> "SharedCache":
        """Return a shared cache of the same rows, whose arrays on this rank are those of `own`."""
        return SharedCache(own, self.blocks, self.group)

    def take(self, rows: NDArray[np.int64], names: list[str] | None = None) -> Arrays:
        """Return the named arrays, by default all, for these rows. Every rank must ask for the same rows."""
        if self.group.size == 1:
            return self.own.take(rows, names)
        blocks = np.searchsorted(self._starts, rows, "right") - 1
        owners = self._owners[blocks]
        places = (rows - self._starts[blocks] + self._places[blocks])[owners == self.group.rank]
        parts = [
            part for part in self.group.gather(self.own.take(places, names) if len(places) else {}) if part
        ]
        order = np.argsort(np.argsort(owners, kind="stable"))
        return {name: concatenate([part[name] for part in parts])[order] for name in parts[0]}

    def groups(self) -> NDArray[np.int64] | None:
        """Return the key of each row's group, or None if the rows have none."""
        return np.asarray(self.take(np.arange(self.rows), [GROUP])[GROUP]) if GROUP in self.names else None

    def digest(self) -> str:
        """Return a hash of every value, which doesn't depend on how the rows were split up for reading."""
        hashes: dict[tuple[str, int], Any] = {}
        size = max(DIGEST_BYTES // max(self.row_bytes, 1), 1)
        for start in range(0, self.rows, size):
            for name, array in self.take(np.arange(start, min(start + size, self.rows))).items():
                parts = (
                    (array.values, array.lengths.astype(np.int64)) if isinstance(array, Ragged) else (array,)
                )
                for at, part in enumerate(parts):
                    hashes.setdefault((name, at), hashlib.sha256()).update(part.tobytes())
        return hashlib.sha256(b"".join(hashes[key].digest() for key in sorted(hashes))).hexdigest()


WEIGHT, GROUP = "weight", "group"


def array_name(role: str, name: str) -> str:
    """Return the name of an array in a cache.

    There is an "input" for each group of columns, and a "target", "share" and "truth" for each output.
    """
    return f"{role} {name}"
