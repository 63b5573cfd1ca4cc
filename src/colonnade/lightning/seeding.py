"""`seed_everything`."""

import os
import random

import numpy as np
import torch

from colonnade.errors import ConfigError, quote


def seed_everything(seed: int | None = None, workers: bool = False, verbose: bool = True) -> int:
    """Seed torch, numpy and Python's `random`.

    Args:
        seed: A whole number below 2 ** 32. By default, it is the variable PL_GLOBAL_SEED, or else 0.
        workers: Whether a DataLoader's processes get seeds that follow from this one. They always do, since
            torch seeds all three generators in each of them.
        verbose: Whether Lightning would print the seed. Nothing is printed here.

    Returns:
        The seed.
    """
    seed = int(os.environ.get("PL_GLOBAL_SEED", 0) if seed is None else seed)
    if not 0 <= seed < 2**32:
        raise ConfigError(f"seed_everything takes a number from 0 to 2 ** 32 - 1, not {quote(seed)}.")
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    return seed
