"""Where torchrun has put this process. It needs no torch, so the command can ask at once."""

import os
from typing import NamedTuple


class Place(NamedTuple):
    """A process's rank and the number of ranks, among all and among those on its host."""

    rank: int
    size: int
    local_rank: int
    local_size: int


def place() -> Place | None:
    """Return this process's place, or None outside torchrun and where it started only one process."""
    try:
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        found = Place(*(int(os.environ[name]) for name in names))
    except (KeyError, ValueError):
        return None
    return found if found.size > 1 and "MASTER_ADDR" in os.environ else None


def is_follower() -> bool:
    """Return whether torchrun started this process as a rank above 0."""
    return bool((found := place()) and found.rank)
