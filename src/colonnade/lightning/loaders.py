"""The loaders of one call, with Lightning's limits and batch sizes."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from torch.utils.data import BatchSampler, DataLoader, Dataset, SequentialSampler

from colonnade.engine.distributed.shares import check_whole, is_indexed, resampled
from colonnade.engine.loaders import is_data_module, length, loader_of
from colonnade.errors import TrainingError
from colonnade.lightning.arguments import batches_in


class Limited(NamedTuple):
    """A loader, and how many of its batches a pass takes. None is all of a stream."""

    loader: Iterable[Any]
    batches: int | None


def listed(data: Any) -> list[Any]:
    """List the loaders in a list or dict of them. Anything else, a list of batches too, is one loader."""
    if data is None:
        return []
    parts = (
        list(data.values()) if isinstance(data, Mapping) else data if isinstance(data, list | tuple) else []
    )
    return list(parts) if any(isinstance(each, DataLoader | Dataset) for each in parts) else [data]


def loaders_for(trainer: Any, part: str, given: list[Any]) -> list[Limited]:
    """Return the loaders that the call was given, or else those of the data module or the module.

    `part` is train, val, test or predict.
    """
    name = f"limit_{part}_batches"
    wanted, group = getattr(trainer, name), trainer.runtime.group
    if not given and (wanted or part == "train"):
        owners = (trainer.datamodule, trainer.lightning_module)
        owner = next((each for each in owners if hasattr(each, f"{part}_dataloader")), None)
        given = [] if owner is None else listed(getattr(owner, f"{part}_dataloader")())
    if part == "train" and len(given) > 1:
        raise TrainingError(
            "Training takes one loader, since a checkpoint keeps one position. Join the Datasets, with "
            "ConcatDataset or StackDataset."
        )
    if part != "train" and isinstance(wanted, int):
        wanted *= group.size  # The limit is for each device, and whole batches are dealt among them.
    found = []
    for each in given:
        if isinstance(each, Dataset) and not isinstance(each, Iterable) and not is_data_module(each):
            raise TrainingError(f"The {part} data is a Dataset. Wrap it in a DataLoader, with a batch size.")
        loader = each if isinstance(each, Dataset) else loader_of(each, part, 1)
        if trainer.state.fn == "fit" and is_indexed(loader):
            loader = _rebatched(loader, group.size if part == "train" else 1, bool(trainer.overfit_batches))
        found.append(Limited(loader, batches_in(name, wanted, group.broadcast(length(loader)))))  # type: ignore[arg-type]
    return found


def _rebatched(loader: Any, devices: int, in_order: bool) -> Any:
    """Return a loader whose batches hold `batch_size` rows for each device. The engine cuts them apart."""
    if (devices == 1 and not in_order) or loader.batch_size is None:
        return loader
    check_whole(loader)
    rows = SequentialSampler(loader.dataset) if in_order else loader.sampler
    return resampled(loader, BatchSampler(rows, loader.batch_size * devices, loader.drop_last))
