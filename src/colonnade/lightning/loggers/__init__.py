"""Lightning's loggers."""

from colonnade.lightning import refusals
from colonnade.lightning.loggers.csv_logs import CSVLogger
from colonnade.lightning.loggers.logger import Logger
from colonnade.lightning.loggers.tensorboard import TensorBoardLogger

__all__ = ["CSVLogger", "Logger", "TensorBoardLogger"]
__getattr__ = refusals.refusing(__name__, refusals.LOGGERS)
