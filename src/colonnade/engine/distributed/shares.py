"""Each rank's share of the batches that one process would see.

In training a batch is cut by rows, so its size is global. In evaluation whole batches are dealt in turn, so
nothing is padded and `batch_idx` is that of one process.
"""

import copy
import dataclasses
import pickle
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset, SequentialSampler

from colonnade.engine.batches import count_rows
from colonnade.errors import TrainingError
from colonnade.system.group import Group

SAMPLED_BATCHES = 64  # Rank 0 announces the row numbers of so many batches at a time.


class Shared:
    """Marks a loader that shares its batches among the ranks by itself.

    All ranks iterate it in step, and in training it gives each only that rank's part.
    """


@dataclass
class Filler:
    """A row for a rank that has none. It runs, since a step may talk to the others, but it never counts."""

    batch: Any


def own_rows(rows: int, rank: int, size: int) -> slice:
    """Return the slice of a batch's rows that one of `size` ranks trains on.

    Earlier ranks get the odd rows. A rank with none gets the first, as a filler.
    """
    each, odd = divmod(rows, size)
    start = rank * each + min(rank, odd)
    return slice(start, start + each + (rank < odd)) if rank < rows else slice(0, 1)


def is_indexed(loader: Any) -> bool:
    """Return whether each rank can read its own rows by index. Any other loader is read by rank 0 alone."""
    return (
        type(loader) is DataLoader
        and not isinstance(loader.dataset, IterableDataset)
        and loader.batch_sampler is not None
    )


def check_whole(loader: Any) -> None:
    """Refuse a loader that a DistributedSampler has sharded already."""
    samplers = (
        getattr(loader, "sampler", None),
        getattr(getattr(loader, "batch_sampler", None), "sampler", None),
    )
    if any(isinstance(each, DistributedSampler) and each.num_replicas > 1 for each in samplers):
        raise TrainingError(
            "The DataLoader has a DistributedSampler, which pads its shard with repeated rows. Remove it, "
            "and give every worker the whole dataset: each reads only its share of each batch."
        )


def _announced(sampler: Iterable[Any], group: Group) -> Iterator[list[Any]]:
    """Yield each batch's row numbers in rank 0's order, since the ranks' random states differ."""
    order = iter(sampler if group.leads else ())
    while batches := group.broadcast([list(each) for each in islice(order, SAMPLED_BATCHES)]):
        yield from batches


class _Sampler:
    """This rank's row numbers in each batch. `fillers` tells which of those given out are fillers."""

    def __init__(self, whole: Iterable[Any], group: Group) -> None:
        self.whole, self.group = whole, group
        self.fillers: deque[bool] = deque()

    def __iter__(self) -> Iterator[list[Any]]:
        self.fillers.clear()
        for rows in _announced(self.whole, self.group):
            self.fillers.append(self.group.rank >= len(rows))
            yield rows[own_rows(len(rows), *self.group.shard)]


def resampled(loader: DataLoader[Any], sampler: Iterable[Any]) -> DataLoader[Any]:
    """Return a loader like this one, whose batches hold the rows that `sampler` lists."""
    kept = ("num_workers", "collate_fn", "pin_memory", "timeout", "worker_init_fn", "multiprocessing_context")
    kept += ("generator", "prefetch_factor", "persistent_workers")  # type: ignore[assignment]
    return DataLoader(loader.dataset, batch_sampler=sampler, **{name: getattr(loader, name) for name in kept})


class Cut:
    """A training loader's batches, each cut down to this rank's rows."""

    def __init__(self, loader: Any, group: Group) -> None:
        check_whole(loader)
        self.whole, self.group = loader, group
        self.sampler = _Sampler(loader.batch_sampler, group) if is_indexed(loader) else None
        self.own = self.sampler and resampled(loader, self.sampler)
        self.persistent_workers = getattr(self.own, "persistent_workers", False)

    def __iter__(self) -> Iterator[Any]:
        if self.sampler is None or self.own is None:
            return self._sent()
        fillers = self.sampler.fillers
        return (Filler(batch) if fillers.popleft() else batch for batch in self.own)

    def _sent(self) -> Iterator[Any]:
        def parts(batch: Any) -> list[Any]:
            rows, size = count_rows(batch) or 0, self.group.size
            cut = [_sliced(batch, rows, own_rows(rows, rank, size)) for rank in range(size)]
            return [each if rank < rows else Filler(each) for rank, each in enumerate(cut)]

        return _scattered(map(parts, self.whole) if self.group.leads else (), self.group)


def _scattered(rounds: Iterable[list[Any]], group: Group) -> Iterator[Any]:
    """Yield the items that rank 0 deals to this rank.

    Rank 0 has a list for each round, with an item for each rank, or for the first few.
    """
    if not group.leads:
        while sent := pickle.loads(group.receive()):
            yield from sent[0]
        return
    for items in rounds:
        for rank in range(1, group.size):
            group.send(cloudpickle.dumps([items[rank : rank + 1]]), rank)
        yield items[0]
    for rank in range(1, group.size):
        group.send(pickle.dumps(None), rank)


def _sliced(value: Any, rows: int, own: slice) -> Any:
    if isinstance(value, torch.Tensor | np.ndarray) and value.shape[:1] in ((), (rows,)) and rows:
        part = value[own] if value.ndim else value
        return part.clone() if isinstance(part, torch.Tensor) else part  # A view would pickle the whole.
    if isinstance(value, Mapping):
        return {key: _sliced(item, rows, own) for key, item in value.items()}
    if isinstance(value, list | tuple):
        if len(value) == rows and all(isinstance(item, str | int | float) for item in value):
            return value[own]
        items = [_sliced(item, rows, own) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if dataclasses.is_dataclass(value) and not hasattr(value, "num_rows"):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, _sliced(getattr(value, field.name), rows, own))
        return value
    if rows and (value is None or isinstance(value, str | int | float)):
        return value
    raise TrainingError(
        f"A training batch of {rows} rows can't be cut among the workers: it holds a {type(value).__name__} "
        f"{list(getattr(value, 'shape', ())) or ''} that doesn't have one entry for each row. Give a "
        "DataLoader over a Dataset with __getitem__, and each worker will collate its own rows."
    )


@dataclass
class _EveryNth:
    items: Iterable[Any]
    start: int
    step: int
    stop: int | None

    def __iter__(self) -> Iterator[Any]:
        return islice(self.items, self.start, self.stop, self.step)


def _rounds(batches: Iterable[Any], size: int) -> Iterator[list[Any]]:
    numbered = enumerate(batches)
    while items := list(islice(numbered, size)):
        yield items


def dealt(loader: Any, group: Group, limit: int | None = None) -> Iterator[tuple[int, Any]]:
    """Return this rank's whole batches of an evaluation, each with its number among all batches.

    With a `limit`, only the loader's first so many batches are dealt.
    """
    if group.size == 1:
        return enumerate(islice(loader, limit))
    check_whole(loader)
    if isinstance(loader, Shared):
        rounds = _rounds(islice(loader, limit), group.size)  # type: ignore[call-overload]
        return (items[group.rank] for items in rounds if group.rank < len(items))
    if is_indexed(loader):
        whole = loader.batch_sampler
        if type(whole) is not BatchSampler or type(whole.sampler) is not SequentialSampler:
            whole = list(_announced(whole, group))  # All at once, since here the ranks don't keep step.
        own = _EveryNth(whole, *group.shard, limit)
        return zip(count(group.rank, group.size), resampled(loader, own))
    return _scattered(_rounds(islice(loader, limit), group.size) if group.leads else (), group)
