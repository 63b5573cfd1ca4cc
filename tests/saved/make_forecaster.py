"""Write a tiny forecaster of the current format version, with what it must forecast.

Usage: python tests/saved/make_forecaster.py

The folder of a released version never changes.
"""

import json
from pathlib import Path

import numpy as np

import colonnade
from colonnade.features.base import FORMAT_VERSION
from colonnade.training import forecasts

if __name__ == "__main__":
    folder, day = Path(__file__).with_name(f"forecaster_v{FORMAT_VERSION}"), np.arange(124)
    price = np.random.default_rng(0).integers(1, 4, 124)
    qty = (
        (30 + day % 7 * 2 + day / 10 - 3 * price + np.random.default_rng(1).normal(size=124))
        .round(1)
        .tolist()
    )
    history = {
        "day": (np.datetime64("2024-01-01") + day).astype(str).tolist(),
        "price": price.tolist(),
        "qty": qty[:120] + [None] * 4,
    }
    learner = forecasts.TreesLearner
    forecasts.TreesLearner = lambda: learner(max_rounds=5, num_leaves=4)
    forecasts._weights = lambda backtest, allowed: dict.fromkeys(backtest.members, 1 / len(backtest.members))
    model = colonnade.Model(target="qty")
    found = model.forecast(history, 4, time="day", known="price", interval=0.8).to_pydict()
    model.save(folder / "model")
    expected = {
        "history": history,
        "forecast": {name: own for name, own in found.items() if name.startswith("qty")},
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
