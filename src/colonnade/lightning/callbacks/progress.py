"""Lightning's progress bars, which all stand for the Trainer's one."""

from colonnade.lightning.callbacks.base import Callback


class ProgressBar(Callback):
    """Shows or hides the Trainer's bar.

    Args:
        refresh_rate: 0 hides the bar. Any other number shows it, redrawn ten times a second.
    """

    def __init__(self, refresh_rate: int = 1) -> None:
        self.refresh_rate = refresh_rate


TQDMProgressBar = RichProgressBar = ProgressBar
