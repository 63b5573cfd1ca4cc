"""Lightning's callbacks."""

from colonnade.lightning import refusals
from colonnade.lightning.callbacks.base import Callback
from colonnade.lightning.callbacks.early_stopping import EarlyStopping
from colonnade.lightning.callbacks.lr_monitor import LearningRateMonitor
from colonnade.lightning.callbacks.model_checkpoint import ModelCheckpoint
from colonnade.lightning.callbacks.progress import ProgressBar, RichProgressBar, TQDMProgressBar

__all__ = [
    "Callback",
    "EarlyStopping",
    "LearningRateMonitor",
    "ModelCheckpoint",
    "ProgressBar",
    "RichProgressBar",
    "TQDMProgressBar",
]
__getattr__ = refusals.refusing(__name__, refusals.CALLBACKS)
