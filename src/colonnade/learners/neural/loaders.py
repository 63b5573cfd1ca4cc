"""Batches out of a cache. Their order depends on the seed and the epoch alone."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from colonnade.config.preprocessing import Preprocessing
from colonnade.engine.distributed.shares import Filler, Shared, own_rows
from colonnade.learners.neural.batch import TableBatch, to_inputs, to_tensor
from colonnade.learners.shared_cache import GROUP, WEIGHT, SharedCache, array_name
from colonnade.tables.cache import Arrays
from colonnade.tables.folds import deal_groups
from colonnade.tables.hashing import lowest_rows
from colonnade.tables.ragged import Ragged

Rows = NDArray[np.int64]

# Rows are read in runs, from all over the cache, into a window that is then shuffled. So a disk is read in
# large pieces, and a sorted table is still well mixed.
RUN_ROWS, RUN_BYTES = 128, 2**16
WINDOW_BYTES = 32 * 2**20
MAX_HELD_OUT_ROWS = 5_000  # For each member. More would cost time and tell no more.


class Unpacker:
    """Turns a cache's arrays into batches."""

    def __init__(self, names: list[str]) -> None:
        self.roles: dict[str, list[tuple[str, str]]] = {
            role: [] for role in ("input", "target", "share", "truth")
        }
        for name in names:
            role, _, own = name.partition(" ")
            self.roles.setdefault(role, []).append((own, name))

    def batch(self, arrays: Arrays, runs: int) -> TableBatch:
        """Return the arrays as a batch. They hold `runs` equal runs of rows: one, or one for each member."""
        inputs = to_inputs({own: arrays[name] for own, name in self.roles["input"]})
        targets, shares = (
            {own: to_tensor(arrays[name]) for own, name in self.roles[role]} for role in ("target", "share")
        )
        truths = {own: arrays[name] for own, name in self.roles["truth"]}
        rows = len(next(iter(arrays.values())))
        weights, groups = arrays.get(WEIGHT), arrays.get(GROUP)
        return TableBatch(inputs, rows // runs, runs > 1, targets, shares, weights, truths, groups)

    def picked(self, arrays: Arrays, order: Rows) -> TableBatch:
        """Return a batch of chosen rows. `order` is `[members, rows]`, of positions in the arrays."""
        chosen = order.ravel()
        return self.batch({name: array.take(chosen, 0) for name, array in arrays.items()}, len(order))


def hold_out(rows: int, members: int, seed: int) -> Rows:
    """Return the row numbers that the members hold out, `[members, n]`, with a different tenth for each.

    With too few rows, n is 0.
    """
    each = min(rows // max(members, 10), MAX_HELD_OUT_ROWS) if rows >= 20 else 0
    return lowest_rows(each * members, rows, seed, "folds").reshape(members, each)


def hold_out_groups(groups: Rows, members: int, seed: int) -> list[Rows]:
    """Return the row numbers that each member holds out, which are whole groups and about a tenth of all."""
    count = min(max(members, 10), len(np.unique(groups)))
    parts = deal_groups(np.zeros(len(groups)), groups, count, seed)
    return [np.flatnonzero(parts == member % count) for member in range(members)]


def evened(held: list[Rows], seed: int) -> tuple[Rows, Rows]:
    """Return the members' held-out rows as `[members, n]`: all, with repeats to fill, and as many of each."""
    size = min(*map(len, held), MAX_HELD_OUT_ROWS)
    watched = [own[np.sort(lowest_rows(size, len(own), seed, "watched"))] for own in held]
    return np.stack([np.resize(own, max(map(len, held))) for own in held]), np.stack(watched)


def rebalanced(cache: SharedCache, output: str, preprocessing: Preprocessing, seed: int) -> Rows | None:
    """Return an epoch's row numbers with a binary output's classes evened out, or None to use all as is."""
    ratio = preprocessing.oversample_minority or preprocessing.undersample_majority
    if not ratio:
        return None
    name = array_name("target", output)
    positive = cache.take(np.arange(cache.rows), [name])[name] > 0.5
    few, many = sorted((np.flatnonzero(positive), np.flatnonzero(~positive)), key=len)
    if not len(few) or len(few) >= ratio * len(many):
        return None
    if preprocessing.oversample_minority:
        few = np.resize(few[lowest_rows(len(few), len(few), seed, "balance")], round(ratio * len(many)))
    else:
        many = many[lowest_rows(round(len(few) / ratio), len(many), seed, "balance")]
    return np.sort(np.concatenate([few, many]))


class TrainingBatches(Shared):
    """The batches of an epoch, in which each member has its own order of the rows that it doesn't hold out.

    Args:
        cache: The encoded rows.
        rows: The row numbers of an epoch, or None for all.
        held_out: Each member's held-out row numbers, `[members, n]`.
        batch_size: The rows that a member sees in one batch, over all ranks.
        step_rows: The rows that it sees in one optimizer step, which may add up several batches.
        shuffle: Whether to shuffle the rows.
        seed: With the epoch, it decides the order.
        bucketing: The ragged arrays by whose lengths rows are grouped, so that batches have little padding.
    """

    def __init__(
        self,
        cache: SharedCache,
        rows: Rows | None,
        held_out: Rows,
        batch_size: int,
        step_rows: int,
        shuffle: bool,
        seed: int,
        bucketing: list[str],
    ) -> None:
        self.cache, self.rows, self.held_out = cache, rows, np.sort(held_out, axis=1)
        self.batch_size, self.step_rows, self.shuffle, self.seed = batch_size, step_rows, shuffle, seed
        self.run_rows = min(max(RUN_BYTES // max(cache.row_bytes, 1), 1), RUN_ROWS)
        self.names = [name for name in cache.names if not name.startswith(("truth ", GROUP))]
        # The arrays whose lengths sort the rows.
        self.bucketing = [name for name in bucketing if shuffle and name in self.names]
        self.unpacker = Unpacker(self.names)
        self.count = cache.rows if rows is None else len(rows)
        self.per_member = self.count - self.count * held_out.shape[1] // cache.rows
        # What each member takes from a window: whole steps, so that accumulation doesn't change the order.
        self.taken = step_rows * max(1, WINDOW_BYTES // (cache.row_bytes + 8 * len(held_out)) // step_rows)

    def __len__(self) -> int:
        return math.ceil(self.per_member / self.batch_size)

    def __iter__(self) -> Iterator[TableBatch | Filler]:
        return self.iterate(0, 0)

    def iterate(self, epoch: int, start: int) -> Iterator[TableBatch | Filler]:
        """Yield this rank's part of each batch of an epoch, from batch number `start` on."""
        first, (rank, ranks) = start * self.batch_size, self.cache.group.shard
        for begin in range(first - first % self.taken, self.per_member, self.taken):
            arrays, order = self._window(epoch, begin, min(begin + self.taken, self.per_member))
            for at in range(max(first - begin, 0), order.shape[1], self.batch_size):
                whole = order[:, at : at + self.batch_size]
                batch = self.unpacker.picked(arrays, whole[:, own_rows(whole.shape[1], rank, ranks)])
                yield batch if rank < whole.shape[1] else Filler(batch)

    def _window(self, epoch: int, begin: int, end: int) -> tuple[Arrays, Rows]:
        """The rows of one window, and each member's `[members, end - begin]` positions in it."""
        places = np.arange(begin * self.count // self.per_member, end * self.count // self.per_member)
        if self.shuffle:
            random = np.random.default_rng([self.seed, epoch])
            size = self.run_rows
            runs = np.append(random.permutation(self.count // size), self.count // size)
            places = (runs[places // size] * size + places % size + random.integers(self.count)) % self.count
        rows = np.sort(places if self.rows is None else self.rows[places])
        orders = []
        for member, held_out in enumerate(self.held_out):
            own = np.flatnonzero(~np.isin(rows, held_out)) if len(held_out) else np.arange(len(rows))
            if self.shuffle:
                np.random.default_rng([self.seed, epoch, begin, member + 1]).shuffle(own)
            # Across several windows, a member's rows can be a few more or fewer than it takes.
            orders.append(np.resize(own, end - begin))
        arrays, order = self.cache.take(rows, self.names), np.stack(orders)
        if self.bucketing:
            sizes = lengths(arrays[name] for name in self.bucketing)
            order = bucketed(
                order, sizes, self.step_rows, np.random.default_rng([self.seed, epoch, begin, 0])
            )
        return arrays, order


class ValidationBatches(Shared):
    """Batches of all the rows of a cache or, given `rows` of `[members, n]`, of each member's own rows."""

    def __init__(
        self, cache: SharedCache, rows: Rows | None, batch_size: int, max_batches: int | None
    ) -> None:
        self.cache, self.rows, self.batch_size = cache, rows, batch_size
        self.unpacker = Unpacker(cache.names)
        self.count = min(
            cache.rows if rows is None else rows.shape[1], batch_size * (max_batches or cache.rows)
        )

    def __iter__(self) -> Iterator[TableBatch]:
        ragged = self.cache.ragged
        pool = self.batch_size * (POOL_STEPS if ragged else 1)
        for start in range(0, self.count, pool):
            chosen = np.arange(start, min(start + pool, self.count))[None]
            chosen = chosen if self.rows is None else self.rows[:, chosen[0]]
            arrays = self.cache.take(chosen.ravel())
            if not ragged:
                yield self.unpacker.batch(arrays, len(chosen))
                continue
            order = np.arange(chosen.size).reshape(chosen.shape)
            order = bucketed(order, lengths(arrays[name] for name in ragged), self.batch_size)
            for at in range(0, len(order[0]), self.batch_size):
                yield self.unpacker.picked(arrays, order[:, at : at + self.batch_size])


POOL_STEPS = 16  # Training sorts the rows of so many steps. With more, a batch's rows would be too alike.


def lengths(arrays: Iterable[Ragged]) -> Rows:
    """Return each row's length, summed over the ragged arrays."""
    return np.sum([array.lengths for array in arrays], axis=0)


def bucketed(order: Rows, sizes: Rows, step_rows: int, random: np.random.Generator | None = None) -> Rows:
    """Sort each member's `order` by size, within pools of steps. With `random`, shuffle whole steps after."""
    order = order.copy()
    for start in range(0, order.shape[1], step_rows * POOL_STEPS):
        pool = order[:, start : start + step_rows * POOL_STEPS]
        pool[:] = np.take_along_axis(pool, sizes[pool].argsort(axis=1, kind="stable"), axis=1)
    if random is not None:
        whole = order.shape[1] // step_rows
        steps = order[:, : whole * step_rows].reshape(len(order), whole, step_rows)
        order[:, : whole * step_rows] = steps[:, random.permutation(whole)].reshape(len(order), -1)
    return order
