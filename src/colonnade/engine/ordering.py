"""Pieces of a result from all ranks, brought to rank 0 in order and in flat memory."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from colonnade.engine.group import Group
from colonnade.errors import DataError


class Pieces:
    """They wait on each rank's disk, so no rank waits for another until all are done."""

    def __init__(self, group: Group, file: IO[bytes]) -> None:
        self.group, self.file = group, file
        self.keys: list[int] = []
        self.sizes: list[int] = []

    def add(self, key: int, data: bytes) -> None:
        """Keys rise from call to call."""
        self.group.check()
        self.keys.append(key)
        self.sizes.append(len(data))
        try:
            self.file.write(data)
            self.file.flush()
        except OSError as error:
            raise DataError(
                f"A worker's results can't be written to {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space there, or set TMPDIR to a folder on a larger disk."
            ) from error

    def ordered(self) -> Iterator[tuple[int, bytes]]:
        """On rank 0, every rank's pieces by key. The others give theirs up, and get none."""
        keys = self.group.gather(self.keys)
        self.file.seek(0)
        own = map(self.file.read, self.sizes)
        if not self.group.leads:
            for data in own:
                self.group.send(data)
            return
        for key, rank in sorted((key, rank) for rank, each in enumerate(keys) for key in each):
            yield key, self.group.receive(rank) if rank else next(own)


@contextmanager
def pieces(group: Group) -> Iterator[Pieces]:
    with tempfile.TemporaryFile(prefix="colonnade-") as file:
        yield Pieces(group, file)
