"""The workers that a config's `backend` section asks for, as far as this host has room for them."""

import logging

import torch

from colonnade.engine.runtime import pick_device
from colonnade.system import torchrun
from colonnade.system.group import available_cores

logger = logging.getLogger("colonnade")


def workers_that_fit(asked: int, device: str) -> int | None:
    """Return how many workers to start. The section was meant for a cluster, and fewer learn the same."""
    if torchrun.place():
        return None
    own = pick_device(device)
    room = {"cpu": available_cores(), "cuda": torch.cuda.device_count() - (own.index or 0)}.get(own.type, 1)
    if asked > room:
        logger.warning(f"backend.trainer.num_workers is {asked}, but this host has room for {room}.")
    return min(asked, room)
