"""`LightningDataModule`, and the hooks about data that it shares with `LightningModule`."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import torch
from torch.utils.data import DataLoader, IterableDataset

from colonnade.engine.batches import moved
from colonnade.errors import TrainingError
from colonnade.lightning.checkpoint_files import read_checkpoint
from colonnade.lightning.hyperparameters import Hyperparameters, constructed
from colonnade.system.atomic import StrPath


class DataHooks:
    """The hooks that prepare data. Where a data module and a module both move batches, the former's run."""

    def prepare_data(self) -> None:
        """Called first in each call of the Trainer, by one process on each host."""

    def setup(self, stage: str) -> None:
        """Called next, by every worker. The stage is "fit", "validate", "test" or "predict"."""

    def teardown(self, stage: str) -> None:
        """Called last in each call of the Trainer."""

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        """Return the batch that is to be moved to the device."""
        return batch

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Return the batch on the device."""
        return batch if device.type == "cpu" else moved(batch, device)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        """Return the batch that the step is to get."""
        return batch


class LightningDataModule(DataHooks, Hyperparameters):
    """The data of a run.

    Write those of `train_dataloader`, `val_dataloader`, `test_dataloader` and `predict_dataloader` that your
    calls need. All but the first may return a list of loaders.
    """

    trainer: Any = None

    def state_dict(self) -> dict[str, Any]:
        """Return what a checkpoint keeps for the data: numbers, strings, tensors, lists and dicts."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""

    @classmethod
    def from_datasets(
        cls,
        train_dataset: Any = None,
        val_dataset: Any = None,
        test_dataset: Any = None,
        predict_dataset: Any = None,
        batch_size: int = 1,
        num_workers: int = 0,
    ) -> Self:
        """Make a data module with a DataLoader for each Dataset. The training rows are shuffled."""
        data = cls()
        parts = {"train": train_dataset, "val": val_dataset, "test": test_dataset, "predict": predict_dataset}
        for part, dataset in parts.items():
            if dataset is not None:
                loaders = partial(_loaders, dataset, part == "train", batch_size, num_workers)
                setattr(data, f"{part}_dataloader", loaders)
        return data

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: StrPath, **kwargs: Any) -> Self:
        """Build the data module from a checkpoint's hyperparameters, which `kwargs` overrule."""
        if (saved := read_checkpoint(checkpoint_path).get("datamodule")) is None:
            raise TrainingError(f"{checkpoint_path} is from a run with no data module.")
        data = constructed(cls, saved, kwargs)
        data.load_state_dict(saved["state"])
        return data

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"trainer": None}  # A copy belongs to no Trainer.


def _loaders(dataset: Any, shuffle: bool, batch_size: int, num_workers: int) -> Any:
    if isinstance(dataset, Sequence):
        return [_loaders(each, shuffle, batch_size, num_workers) for each in dataset]
    shuffle = shuffle and not isinstance(dataset, IterableDataset)
    return DataLoader(dataset, batch_size, shuffle, num_workers=num_workers)
