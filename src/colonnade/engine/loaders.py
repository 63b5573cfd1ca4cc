"""The kinds of data that the Trainer takes, and how to continue in the middle of an epoch."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import islice
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch.utils import data as torch_data
from torch.utils.data import DataLoader, Dataset

from colonnade.engine.batches import leaves
from colonnade.engine.distributed.shares import Cut, Shared, is_indexed
from colonnade.engine.runtime import Runtime
from colonnade.errors import TrainingError, quote
from colonnade.system.group import Group

SAMPLED_ROWS = 16
_SHUFFLERS = (torch_data.RandomSampler, torch_data.SubsetRandomSampler, torch_data.WeightedRandomSampler)


@runtime_checkable
class Seekable(Protocol):
    """Batches whose order depends on the epoch alone, and that can start anywhere."""

    def iterate(self, epoch: int, start: int) -> Iterator[Any]:
        """Yield the batches of an epoch, from the one numbered `start` on."""


def is_data_module(data: object) -> bool:
    """Return whether the object hands out loaders, through methods such as `train_dataloader`."""
    return any(hasattr(data, f"{part}_dataloader") for part in ("train", "val", "test", "predict"))


def for_followers(data: Any) -> Any:
    """Return what the ranks above 0 are sent of the data. A stream stays with rank 0, which deals it out."""
    by_row = isinstance(data, Dataset) and not isinstance(data, torch_data.IterableDataset)
    return data if data is None or by_row or is_data_module(data) or is_indexed(data) else []


def prepare(owner: Any, group: Group) -> None:
    """Call a task's or a data module's `prepare_data`, once on each host, and wait for it."""
    if hasattr(owner, "prepare_data"):
        if not group.local_rank:
            owner.prepare_data()
        group.gather(None)


def loader_of(data: Any, part: str, batch_size: int) -> Iterable[Any]:
    """Return an iterable of batches for any kind of data that the Trainer takes.

    `part` is train, val, test or predict. It picks a data module's loader, and a Dataset is shuffled only for
    train. `batch_size` applies to a Dataset alone.
    """
    if is_data_module(data):
        method = getattr(data, f"{part}_dataloader", None)
        if method is None:
            raise TrainingError(f"The data module {type(data).__name__} needs a method {part}_dataloader().")
        data = method()
    if isinstance(data, Dataset):
        streams = isinstance(data, torch_data.IterableDataset)
        return DataLoader(data, batch_size, shuffle=part == "train" and not streams)
    several = data.values() if isinstance(data, Mapping) else data if isinstance(data, list | tuple) else ()
    if any(isinstance(each, DataLoader | Dataset) for each in several):
        raise TrainingError(f"The {part} data holds several loaders. Give one, or join their Datasets.")
    # An array or a frame can be iterated, but not by batches.
    if not isinstance(data, Iterable) or isinstance(data, str | Mapping) or hasattr(data, "shape"):
        given = f"a {type(data).__name__}" if hasattr(data, "shape") else quote(data)
        raise TrainingError(
            f"The {part} data is {given}. Give a DataLoader, a Dataset (such as a TensorDataset), "
            "a data module or a list of batches."
        )
    return data


def no_batches(part: str, epoch: int) -> TrainingError:
    """Return the error for data that gave no batch in an epoch."""
    return TrainingError(
        f"The {part} data gave no batch in epoch {epoch}. It is empty, has too few rows for drop_last, or "
        "is a generator that can be read only once: give a DataLoader or a list."
    )


def length(loader: object) -> int | None:
    """Return `len(loader)`, or None if it has no length."""
    try:
        return len(loader) if isinstance(loader, Sized) else None
    except TypeError:  # A DataLoader over a stream.
        return None


def _samplers(loader: object) -> list[Any]:
    """List the loader's samplers, with those that they wrap."""
    found = [getattr(loader, name, None) for name in ("sampler", "batch_sampler")]
    found += [getattr(each, "sampler", None) for each in found]
    return list({id(each): each for each in found if each is not None}.values())


def shuffles(loader: object) -> bool:
    """Return whether the loader is known to give its rows in another order than its dataset's."""
    return getattr(loader, "in_order", True) is False or any(
        isinstance(each, _SHUFFLERS) or getattr(each, "shuffle", None) is True for each in _samplers(loader)
    )


def fingerprint(loader: object, runtime: Runtime) -> list[Any] | None:
    """Describe a loader's data, so that a resumed run can tell whether it has changed.

    The result is the dataset's size, and a hash of a few of its rows if reading them twice gives the same. It
    is None for a stream.
    """
    rows: Any = loader if isinstance(loader, list) else getattr(loader, "dataset", None)
    count = length(rows)
    if not count or isinstance(rows, torch_data.IterableDataset):
        return None
    digests = set()
    for _ in range(2):
        digest = hashlib.sha256()
        try:
            with runtime.session(seed=0):
                sample = [rows[index] for index in range(0, count, -(-count // SAMPLED_ROWS))]
        except Exception:  # Its sampler's keys may not be row numbers. A real fault shows in training.
            return [count]
        for leaf in leaves(sample):
            if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided:
                digest.update(leaf.detach().cpu().flatten().clone().view(torch.uint8).numpy().tobytes())
            elif isinstance(leaf, np.ndarray | np.generic) and not leaf.dtype.hasobject:
                digest.update(leaf.tobytes())
            elif isinstance(leaf, str | int | float):
                digest.update(ascii(leaf).encode())
        digests.add(digest.hexdigest())
    return [count, *digests] if len(digests) == 1 else [count]


def start_workers(loader: Any) -> None:
    """Start a DataLoader's persistent workers, before a resumed run restores its random state.

    Persistent workers draw a seed when they start, which an unbroken run does in its first epoch only.
    """
    if getattr(loader, "persistent_workers", False):
        iter(loader)


class Epochs:
    """Iterates a training loader epoch by epoch, and can go on from a checkpoint within an epoch.

    With a `limit`, an epoch ends after so many batches.
    """

    def __init__(self, loader: Iterable[Any], runtime: Runtime, limit: int | None = None) -> None:
        self.loader, self.runtime, self.samplers = loader, runtime, _samplers(loader)
        cuts = runtime.group.size > 1 and not isinstance(loader, Shared)
        self.own = Cut(loader, runtime.group) if cuts else loader  # This rank's part of it.
        self.limit = limit
        self.count: int | None = runtime.group.broadcast(length(loader)) if limit is None else limit
        found = (getattr(owner, "generator", None) for owner in (loader, *self.samplers))
        self.generators = [each for each in found if isinstance(each, torch.Generator)]
        self.start_state: dict[str, Any] = {}  # The random state that this epoch's order came from.

    def mark(self) -> None:
        """Keep the random state, as an epoch's order is about to be drawn from it."""
        own = [each.get_state() for each in self.generators]
        self.start_state = {"global": self.runtime.random_state(), "own": own}

    def load(self, start_state: dict[str, Any]) -> None:
        """Take over the `start_state` that a checkpoint kept, and restore the loader's own generators."""
        self.start_state = start_state
        for generator, state in zip(self.generators, start_state["own"], strict=False):
            generator.set_state(state)

    def iterate(self, epoch: int, start: int) -> Iterator[Any]:
        """Return this rank's batches of an epoch, from the one numbered `start` on."""
        batches = self._from(epoch, start)
        return batches if self.limit is None else islice(batches, max(self.limit - start, 0))

    def _from(self, epoch: int, start: int) -> Iterator[Any]:
        if not start:
            self.mark()
        if isinstance(self.own, Seekable):
            return self.own.iterate(epoch, start)
        for sampler in self.samplers:
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
        if not start:
            return iter(self.own)
        # Replay the epoch's order up to the checkpoint, then go on from the checkpoint's random state.
        with self.runtime.session():
            self.runtime.set_random_state(self.start_state["global"])
            batches = iter(self.own)
            deque(islice(batches, start), maxlen=0)
        return batches
