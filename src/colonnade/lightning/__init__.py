"""Lightning's names over Colonnade's training loop, so that a script ports by changing its imports.

`Trainer` is `colonnade.Trainer` with Lightning's arguments. `fitting`, `stepping` and `evaluating` add
Lightning's hooks to the engine's loop, optimizer step and evaluation pass, and hold no loop of their own.
"""

from colonnade.lightning import callbacks, loggers
from colonnade.lightning.callbacks import Callback
from colonnade.lightning.checkpoint_files import read_checkpoint
from colonnade.lightning.data_module import LightningDataModule
from colonnade.lightning.module import LightningModule
from colonnade.lightning.seeding import seed_everything
from colonnade.lightning.trainer import Trainer

__all__ = [
    "Callback",
    "LightningDataModule",
    "LightningModule",
    "Trainer",
    "callbacks",
    "loggers",
    "read_checkpoint",
    "seed_everything",
]
