"""The kinds of data that the Trainer takes, and how to continue in the middle of an epoch."""

from collections import deque
from collections.abc import Iterable, Iterator, Sized
from itertools import islice
from typing import Any, Protocol, runtime_checkable

from torch.utils.data import DataLoader, Dataset

from colonnade.engine.runtime import Runtime
from colonnade.errors import TrainingError, quote


@runtime_checkable
class Seekable(Protocol):
    """Batches whose order depends on the epoch alone, and that can start anywhere."""

    def iterate(self, epoch: int, start: int) -> Iterator[Any]: ...


def is_data_module(data: object) -> bool:
    return any(hasattr(data, f"{part}_dataloader") for part in ("train", "val", "test", "predict"))


def set_up(data: Any, stage: str) -> None:
    """Call a data module's `prepare_data` and `setup`, where it has them."""
    if is_data_module(data):
        if hasattr(data, "prepare_data"):
            data.prepare_data()
        if hasattr(data, "setup"):
            data.setup(stage)


def loader_of(data: Any, part: str, batch_size: int) -> Iterable[Any]:
    """Batches from a DataLoader or other iterable, a Dataset, or a data module's `part`."""
    if is_data_module(data):
        method = getattr(data, f"{part}_dataloader", None)
        if method is None:
            raise TrainingError(f"The data module {type(data).__name__} needs a method {part}_dataloader().")
        data = method()
    if isinstance(data, Dataset):
        return DataLoader(data, batch_size, shuffle=part == "train" and not isinstance(data, Iterable))
    if not isinstance(data, Iterable) or isinstance(data, str):
        raise TrainingError(
            f"The {part} data is {quote(data)}. Give a DataLoader, a Dataset or a data module."
        )
    return data


def length(loader: object) -> int | None:
    try:
        return len(loader) if isinstance(loader, Sized) else None
    except TypeError:  # A DataLoader over a stream.
        return None


class Epochs:
    """A training loader, with the position in it that a checkpoint keeps."""

    def __init__(self, loader: Iterable[Any], runtime: Runtime) -> None:
        self.loader, self.runtime = loader, runtime
        owners = (loader, getattr(loader, "sampler", None))
        self.generators = [
            found for owner in owners if (found := getattr(owner, "generator", None)) is not None
        ]
        self.start_state: dict[str, Any] = {}  # The random state that this epoch's order came from.

    def iterate(self, epoch: int, start: int) -> Iterator[Any]:
        if isinstance(self.loader, Seekable):
            return self.loader.iterate(epoch, start)
        if set_epoch := getattr(getattr(self.loader, "sampler", None), "set_epoch", None):
            set_epoch(epoch)
        now = self.runtime.random_state()
        if not start:
            self.start_state = {"global": now, "own": [each.get_state() for each in self.generators]}
            return iter(self.loader)
        # Replay the epoch's order up to the checkpoint, then go on from the checkpoint's random state.
        self.runtime.set_random_state(self.start_state["global"])
        for generator, state in zip(self.generators, self.start_state["own"], strict=True):
            generator.set_state(state)
        batches = iter(self.loader)
        deque(islice(batches, start), maxlen=0)
        self.runtime.set_random_state(now)
        return batches
