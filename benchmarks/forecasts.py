"""Time and memory of training and forecasting, beside statsforecast's AutoTheta and AutoETS in the same run.

Usage: python benchmarks/forecasts.py PEER_PYTHON [SERIES_FOLDER...] [--many N]

PEER_PYTHON has statsforecast, which needs an older pandas than Colonnade's. A folder has `history.csv`, with
the columns id, time and y, and `task.json`, with the `frequency`, `season` and `horizon`. `--many` adds so
many made-up daily series of three years, of which the peer gets one in fifty.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from common import command, measured

PEER = """
import sys
import pandas as pd
from statsforecast import StatsForecast
from statsforecast.models import AutoETS, AutoTheta

path, frequency, season, horizon = sys.argv[1], sys.argv[2], *map(int, sys.argv[3:])
rows = pd.read_csv(path, parse_dates=["time"]).groupby("id").tail(1000)
rows["y"] = rows.groupby("id").y.transform(lambda y: y.interpolate())
peer = StatsForecast([AutoTheta(season_length=season), AutoETS(season_length=season)], frequency)
peer.forecast(h=horizon, df=rows, level=[80], id_col="id", time_col="time")
"""
DAYS, PEER_SHARE = 1095, 50


def write_many(path: Path, series: int) -> Path:
    """Write daily counts with a week, a year and a drifting level, of very unlike sizes."""
    random, day = np.random.default_rng(0), np.arange(DAYS)
    schema = pa.schema({"id": pa.int64(), "time": pa.date32(), "y": pa.int64()})
    with pyarrow.csv.CSVWriter(path, schema) as writer:
        for at in range(series):
            logs = (
                random.normal(1.5, 1.5)
                + random.normal(0, 0.2, 7)[day % 7]
                + random.normal(0, 0.01, DAYS).cumsum()
            )
            counts = random.poisson(np.exp(logs + 0.3 * np.sin(day / 58.1 + random.normal())))
            writer.write(pa.table([np.full(DAYS, at), np.datetime64("2022-01-01") + day, counts], schema))
    return path


def measure(name: str, ours: Path, theirs: Path, task: dict[str, object], peer: str, work: Path) -> None:
    """Print the cost of the one command that trains and forecasts, and the peer's."""
    roles = [
        "--target",
        "y",
        "--time",
        "time",
        "--series",
        "id",
        "--horizon",
        task["horizon"],
        "--interval",
        0.8,
    ]
    own = command("forecast", "--dataset", ours, *roles, "--output", work / "forecast.parquet")
    other = measured([peer, "-c", PEER, theirs, task["frequency"], task["season"], task["horizon"]])[0]
    print(f"{name}\n  colonnade      {own}\n  statsforecast  {other}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer")
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--many", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as place:
        work = Path(place)
        for folder in given.folders:
            task = json.loads((folder / "task.json").read_text(encoding="utf-8"))
            measure(folder.name, folder / "history.csv", folder / "history.csv", task, given.peer, work)
        if given.many:
            ours, theirs = (
                write_many(work / "all.csv", given.many),
                write_many(work / "some.csv", given.many // PEER_SHARE),
            )
            measure(
                f"{given.many:,} daily series",
                ours,
                theirs,
                {"frequency": "D", "season": 7, "horizon": 28},
                given.peer,
                work,
            )


if __name__ == "__main__":
    main()
