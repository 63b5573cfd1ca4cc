"""The processes that share one call, and how their pieces of a result come together.

`Group` itself is one process alone, in which every exchange costs nothing and needs no torch. Several
processes form its subclass `Ranks`, in `engine/distributed/`.
"""

import math
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

from colonnade.system.temporary import writing

T = TypeVar("T")


def available_cores() -> int:
    """Count the cores that this process may use, after CPU affinity and a cgroup's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    root = Path("/sys/fs/cgroup")
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((root / name).read_text() for name in names).split())
        except (OSError, ValueError):  # No such hierarchy, or the quota is "max".
            continue
        if quota > 0:
            cores = min(cores, math.ceil(quota / period))
    return cores


@dataclass(frozen=True)
class Group:
    """This process among those that share a call. All must call the same methods in the same order."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0  # Among the ranks on this host.
    local_size: int = 1
    # Each rank runs the user's own script, as under torchrun, and so each needs a call's result.
    equals: bool = False
    # Rank 0 started the others, so each takes the next GPU. torchrun and Spark assign them by themselves.
    started_here: bool = False

    @property
    def leads(self) -> bool:
        """Whether this is rank 0, which shows progress and writes the results."""
        return self.rank == 0

    @property
    def shard(self) -> tuple[int, int]:
        """The rank and the size, which say what part of a table this process reads."""
        return self.rank, self.size

    @property
    def cores(self) -> int:
        """This rank's share of its host's cores."""
        return max(available_cores() // self.local_size, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return Group, ()  # A pickled copy is not a member of the group, so it is alone.

    def check(self) -> None:
        """Raise if another rank was lost. Long stretches of work without any exchange call this."""

    def add(self, tensor: T) -> T:
        """Replace a tensor by its sum over the ranks, and return it."""
        return tensor

    def any(self, flags: Sequence[bool]) -> Sequence[bool]:
        """Return, for each flag, whether any rank raises it."""
        return flags

    def copy(self, tensor: T, source: int = 0) -> T:
        """Replace a contiguous tensor by that of the rank `source`, and return it."""
        return tensor

    def broadcast(self, value: Any, source: int = 0) -> Any:
        """Return the value that the rank `source` gave."""
        return value

    def gather(self, value: T) -> list[T]:
        """Return every rank's value, in the order of the ranks."""
        return [value]

    def send(self, data: bytes, target: int = 0) -> None:
        """Hand bytes to another rank. This waits until they are taken, so a fast sender fills no memory."""
        raise RuntimeError("A process that is alone has no one to send to.")

    def receive(self, source: int = 0) -> bytes:
        """Return the bytes that the rank `source` sends next."""
        raise RuntimeError("A process that is alone has no one to receive from.")

    def first(self, job: Callable[[], T]) -> T:
        """Have rank 0 alone do the job. All ranks get its result, or the user's mistake that it found."""
        return job()

    def publish(self, result: T) -> T:
        """Return rank 0's result of a call, on every rank that hands it to a user."""
        return self.broadcast(result) if self.equals else result

    def merge(self, own: Any, new: Callable[[], Any]) -> Any:
        """Return an accumulator of what all ranks saw, given this rank's and a maker of empty ones."""
        return own


SOLO = Group()


class Pieces:
    """Collects each rank's pieces of a result, for rank 0 to put in order at the end.

    They wait in a file on each rank's disk, so no rank waits for another until all are done.
    """

    def __init__(self, group: Group, file: IO[bytes]) -> None:
        self.group, self.file = group, file
        self.keys: list[int] = []
        self.sizes: list[int] = []

    def add(self, key: int, data: bytes) -> None:
        """Keep a piece, whose key gives its place in the result. Keys must rise from call to call."""
        self.group.check()
        self.keys.append(key)
        self.sizes.append(len(data))
        with writing("A worker's results"):
            self.file.write(data)
            self.file.flush()

    def ordered(self) -> Iterator[tuple[int, bytes]]:
        """On rank 0, yield every rank's pieces in the order of their keys. Other ranks send theirs.

        Every rank must iterate this, though only rank 0 gets anything.
        """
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
    """Yield an empty `Pieces`, whose temporary file lasts until the block ends."""
    with tempfile.TemporaryFile(prefix="colonnade-") as file:
        yield Pieces(group, file)
