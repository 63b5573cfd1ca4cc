"""The work folder: each side's environment, and what has been measured."""

import argparse
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from common import measured

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
PACKAGES = {
    "ludwig": ["ludwig==0.17.10"],
    "trees": ["catboost", "lightgbm", "scikit-learn", "pandas", "pyarrow"],
}


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.data, self.scripts, self.work = (
            each.resolve() for each in (arguments.data, arguments.bench, arguments.work)
        )
        self.rows, self.jobs, self.ludwig_python = arguments.rows, arguments.jobs, arguments.ludwig_python
        self.seeds, self.recorded = arguments.seeds, arguments.recorded
        self.datasets = arguments.datasets or sorted(p.parent.name for p in self.data.glob("*/task.json"))
        self.work.mkdir(parents=True, exist_ok=True)
        self._file, self._lock = self.work / "measured.json", threading.RLock()
        self._known = json.loads(self._file.read_text()) if arguments.resume and self._file.exists() else {}
        self._install = cache(self._installed)

    def python(self, side: str) -> Path:
        with self._lock:
            return self._install(side)

    def _installed(self, side: str) -> Path:
        """Colonnade is installed anew from this checkout, with no extras."""
        folder = self.work / "environments" / side
        python = folder / "bin" / "python"
        pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        if not (folder / "ready").exists():
            subprocess.run(
                [self.ludwig_python if side == "ludwig" else sys.executable, "-m", "venv", folder], check=True
            )
            pins = (ROOT / "constraints.txt").read_text().split()
            packages = PACKAGES.get(side) or [pin for pin in pins if pin.startswith("torch==")]
            subprocess.run([*pip, *packages], check=True)
            (folder / "ready").touch()
        if side == "colonnade":
            subprocess.run([*pip, "--constraint", ROOT / "constraints.txt", ROOT], check=True)
        return python

    def run(self, side: str, *arguments: object, threads: int | None = None) -> dict[str, Any]:
        """Python in that side's environment: its cost, and under "said", the JSON lines that it printed."""
        settings = {"HF_HUB_OFFLINE": "1"} | (
            dict.fromkeys(THREAD_VARIABLES, str(threads)) if threads else {}
        )
        cost, output = measured([self.python(side), *arguments], os.environ | settings, self.work)
        said = [json.loads(line) for line in output.splitlines() if line.startswith('{"')]
        return asdict(cost) | {"said": said}

    def once(self, name: str, measure: Callable[[], Any]) -> Any:
        if name not in self._known:
            result = measure()
            with self._lock:
                self._known[name] = result
                self._file.write_text(json.dumps(self._known, indent=1))
            print(f"  {name}", file=sys.stderr, flush=True)
        return self._known[name]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))
