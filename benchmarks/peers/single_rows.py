"""The timing of single rows, which both sides' jobs share."""

import csv
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

SECONDS = 2


def time_rows(path: str, predict: Callable[[dict[str, Any]], object]) -> None:
    """Print the moment of the first answer, and the median time of later ones. No row comes twice."""
    first, times = None, []
    with open(path, newline="") as file:
        for cells in csv.DictReader(file):
            row = {name: cell if name[0] == "c" else float(cell) for name, cell in cells.items()}
            start = time.perf_counter()
            predict(row)
            times.append(time.perf_counter() - start)
            first = first or time.time()
            if time.time() > first + SECONDS:
                break
    print(json.dumps({"first": first, "warm": statistics.median(times[1:])}))
