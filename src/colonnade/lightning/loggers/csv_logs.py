"""`CSVLogger`."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from colonnade.lightning.loggers.logger import FolderLogger
from colonnade.system.atomic import StrPath, atomic_file


class CSVLogger(FolderLogger):
    """Writes `metrics.csv` and `hparams.yaml` to `save_dir/name/version_N`.

    Args:
        save_dir, name: The two folders above the run's.
        version: The run's number, or its folder's name. By default, it is the next free number. Rows are
            added to those that the folder has.
        prefix: Goes before each value's name.
        flush_logs_every_n_steps: The most rows that wait in memory. All are written after each epoch.
    """

    def __init__(
        self,
        save_dir: StrPath,
        name: str | None = "lightning_logs",
        version: int | str | None = None,
        prefix: str = "",
        flush_logs_every_n_steps: int = 100,
    ) -> None:
        super().__init__(save_dir, name, version, prefix)
        self.flush_logs_every_n_steps = flush_logs_every_n_steps
        self._rows: list[dict[str, Any]] = []
        self._count = 0

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if self.writes:
            self._rows.append(self._prefixed(metrics) | {"step": self._count if step is None else step})
            self._count += 1
            if len(self._rows) >= self.flush_logs_every_n_steps:
                self.save()

    def save(self) -> None:
        if not self._rows:
            return
        path, rows = Path(self.log_dir, "metrics.csv"), self._rows
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+", newline="", encoding="utf-8") as file:
            file.seek(0)
            reader = csv.DictReader(file)
            known = list(reader.fieldnames or ())
            columns = sorted({*known, *(name for row in rows for name in row)})
            if grows := columns != known:
                rows = [*reader, *rows]
            else:
                file.seek(0, 2)
                csv.DictWriter(file, columns).writerows(rows)
        if grows:  # A new column changes the header and every earlier row.
            with atomic_file(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
                writer = csv.DictWriter(file, columns)
                writer.writeheader()
                writer.writerows(rows)
        self._rows = []
