"""The `TensorBoard` callback, which writes event files."""

import os
import time
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from colonnade.errors import missing_extra
from colonnade.report.findings import positive_sentence
from colonnade.tracking.tracker import Point, Tracker, positives_of

if TYPE_CHECKING:
    from colonnade.engine.task import Task
    from colonnade.engine.trainer import Trainer


class TensorBoard(Tracker):
    """Writes each epoch's values to `log_dir/run_1`, and those of the next fit to `run_2`.

    Args:
        log_dir: The folder to give to `tensorboard --logdir`. It is made if it isn't there.

    Attributes:
        run: The name of the latest fit's folder.
    """

    def __init__(self, log_dir: str | os.PathLike[str] = "runs") -> None:
        if find_spec("tensorboard") is None:
            raise missing_extra("tensorboard", "The TensorBoard callback")
        super().__init__()
        self.log_dir = Path(log_dir).expanduser().absolute()
        self._file: Path | None = None
        self._positives: dict[str, str] = {}

    def on_fit_start(self, trainer: "Trainer", task: "Task") -> None:
        self._positives = positives_of(task)
        super().on_fit_start(trainer, task)

    def _create(self, trainer: "Trainer", task: "Task") -> str:
        self.log_dir.mkdir(parents=True, exist_ok=True)
        self._file, names = None, (f"run_{number}" for number in count(1))
        while True:
            try:
                (self.log_dir / (name := next(names))).mkdir()
            except FileExistsError:
                continue
            return name

    def _reopen(self, run: str) -> dict[str, int] | None:
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        self._file = None  # A kill may have torn the end of the last one.
        if Path(run).name != run or not (self.log_dir / run).is_dir():
            return None
        events = EventAccumulator(str(self.log_dir / run), {"scalars": 1}).Reload()  # It keeps the last.
        return {key: events.Scalars(key)[-1].step for key in events.Tags()["scalars"]}

    def _write(self, run: str, points: list[Point]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
        from tensorboard.summary.writer.record_writer import RecordWriter

        now, path, self._file = time.time(), self._file, None  # So a write that fails is its file's last.
        events = [] if path else [Event(wall_time=now, file_version="brain.Event:2")]
        for key, step, value in points:
            # TensorBoard shows a description beside the chart. A key is part/output/metric.
            positive = self._positives.get(key.partition("/")[2].rpartition("/")[0])
            about = (
                None if positive is None else SummaryMetadata(summary_description=positive_sentence(positive))
            )
            summary = Summary(value=[Summary.Value(tag=key, simple_value=value, metadata=about)])
            events.append(Event(wall_time=now, step=step, summary=summary))
        path = path or self.log_dir / run / f"events.out.tfevents.{now:.6f}.colonnade"
        with path.open("ab") as file:
            writer = RecordWriter(file)
            for event in events:
                writer.write(event.SerializeToString())
        self._file = path
