"""The hashes behind splits and n-grams. They are fixed here, so that no library's version moves a row."""

import hashlib
import json
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

GOLDEN = 0x9E3779B97F4A7C15
MASK = 2**64 - 1


def mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Scramble the values in place with SplitMix64's finalizer, which is one to one, and return them."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    values ^= values >> np.uint64(31)
    return values


def hash_rows(rows: NDArray[np.int64], seed: int, purpose: str) -> NDArray[np.uint64]:
    """Return a distinct random key for each row number. Each `purpose` gives other keys for one seed.

    The key is mix((row + 1) * GOLDEN + hash_text("seed purpose")).
    """
    keys = rows.astype(np.uint64)
    keys *= np.uint64(GOLDEN)
    keys += np.uint64((GOLDEN + int(hash_texts([f"{seed} {purpose}"])[0])) & MASK)
    return mix(keys)


def hash_texts(texts: Iterable[str]) -> NDArray[np.uint64]:
    """Return the 8-byte BLAKE2b of each text's UTF-8, read as little-endian."""
    digests = b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, "<u8")


def lowest_rows(count: int, rows: int, seed: int, purpose: str) -> NDArray[np.int64]:
    """Return `count` random row numbers below `rows`, in random order.

    They are those with the lowest `hash_rows` keys. The memory that it takes grows with `count` alone.
    """
    chosen = np.empty(0, np.int64)
    step = max(count, 2**18)
    for start in range(0, rows, step):
        chosen = np.concatenate([chosen, np.arange(start, min(start + step, rows))])
        if len(chosen) > count:
            chosen = chosen[np.argpartition(hash_rows(chosen, seed, purpose), count)[:count]]
    return chosen[np.argsort(hash_rows(chosen, seed, purpose))]


def digest(value: object) -> str:
    """Return a short hash of settings, by which a run is known again."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]
