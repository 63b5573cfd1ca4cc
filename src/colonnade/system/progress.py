"""A bar with rate and time left on a terminal, and plain lines in the log elsewhere."""

import logging
import sys
import time
from types import TracebackType
from typing import Any, Self

logger = logging.getLogger("colonnade")

REDRAW_SECONDS = 0.1
LINE_SECONDS = 5.0


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


class Progress:
    """A context that shows how far a job has come, and its rate in rows a second.

    Args:
        title: The job's name.
        total: The units of work in all. It may be an estimate, or None if it is unknown.
        show: False shows nothing.
        done: The units that were done before, as in a resumed run.
    """

    def __init__(self, title: str, total: int | None, show: bool = True, done: int = 0) -> None:
        self.title, self.total, self.show = title, total, show
        self.done = self.first = done
        self.rows = 0
        self.note = ""
        self.on_terminal = show and sys.stderr is not None and sys.stderr.isatty()
        self.gap = REDRAW_SECONDS if self.on_terminal else LINE_SECONDS
        self.start = time.monotonic()
        self.next_time = self.start + self.gap
        self.bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self.bar is not None:
            self.bar.stop()

    def advance(self, rows: int, done: int | None = None) -> None:
        """Count rows, and `done` units of the total (by default, the rows)."""
        self.rows += rows
        self.done += rows if done is None else done
        if self.show and (now := time.monotonic()) >= self.next_time:
            self.next_time = now + self.gap
            self._draw(now - self.start)

    def _draw(self, elapsed: float) -> None:
        parts = [f"{self.rows / elapsed:,.0f} rows/s"]
        total = self.total if self.total and self.first < self.done <= self.total else None
        if total:
            left = elapsed * (total - self.done) / (self.done - self.first)
            parts = [f"{self.done / total:.0%}", *parts, f"{_clock(left)} left"]
        else:
            parts.insert(0, f"{self.rows:,} rows")
        text = ", ".join([*parts, self.note] if self.note else parts)
        if not self.on_terminal:
            logger.info(f"{self.title}: {text}")
            return
        if self.bar is None:
            self.bar = _start_bar(self.title)
        self.bar.update(self.bar.task_ids[0], completed=self.done, total=total, text=text, refresh=True)


def _start_bar(title: str) -> Any:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.TextColumn("{task.fields[text]}", markup=False),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task(title, total=None, text="")
    bar.start()
    return bar
