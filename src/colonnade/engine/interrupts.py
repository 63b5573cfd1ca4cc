"""Ctrl-C and SIGTERM as a request to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Interrupts:
    """Notes Ctrl-C and SIGTERM. The first signal sets `seen`, and a second raises KeyboardInterrupt."""

    def __init__(self) -> None:
        self.seen = False

    def _handle(self, number: int, frame: object) -> None:
        if self.seen:
            raise KeyboardInterrupt
        self.seen = True

    @contextmanager
    def caught(self) -> Iterator[None]:
        """Handle the two signals within the block, and put the default handlers back afterwards."""
        defaults: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
        # A handler that the caller installed is theirs, and only the main thread may set one.
        main = threading.current_thread() is threading.main_thread()
        taken = {number: old for number, old in defaults.items() if main and signal.getsignal(number) == old}
        for number in taken:
            signal.signal(number, self._handle)
        try:
            yield
        finally:
            for number, old in taken.items():
                signal.signal(number, old)
