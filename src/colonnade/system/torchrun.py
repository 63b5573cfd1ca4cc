"""Where torchrun has put this process. It needs no torch, so the command can ask at once."""

import os
from typing import NamedTuple


class Place(NamedTuple):
    rank: int
    size: int
    local_rank: int
    local_size: int


def place() -> Place | None:
    """None outside torchrun, and where it started only one process."""
    try:
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        found = Place(*(int(os.environ[name]) for name in names))
    except (KeyError, ValueError):
        return None
    return found if found.size > 1 and "MASTER_ADDR" in os.environ else None


def is_follower() -> bool:
    return bool((found := place()) and found.rank)
