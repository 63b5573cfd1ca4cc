"""What each threshold of a binary output would flag, and the threshold that costs least."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from colonnade.errors import ConfigError, quote
from colonnade.metrics.curves import Curve

FLAGGED_SHARES = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
ERRORS = ("false_positive", "false_negative")

Costs = Mapping[str, float]


def check_costs(costs: Any) -> None:
    """Refuse costs that don't give each of the two errors a number above 0."""
    if not (
        isinstance(costs, Mapping)
        and set(costs) == set(ERRORS)
        and all(isinstance(each, Real) and 0 < float(each) < math.inf for each in costs.values())
    ):
        raise ConfigError(
            f"costs: give each of the two errors a cost above 0, as in --costs {ERRORS[0]}=1 {ERRORS[1]}=5, "
            f"or in Python with a dict. They are {quote(costs)}."
        )


def threshold_table(curve: Curve, used: float | None) -> list[dict[str, float]]:
    """Return the figures at a range of short thresholds and at the one that is `used`, the highest first."""
    if not curve.positives or not curve.negatives:
        return []
    rows = curve.true + curve.false
    near = curve.probabilities[np.searchsorted(rows, np.multiply(FLAGGED_SHARES, rows[-1]))].tolist()
    # Two digits of a probability near 1 are those of its distance from 1.
    short = {float(f"{p:.2g}") if p < 0.9 else round(1 - float(f"{1 - p:.2g}"), 12) for p in near}
    by_flagged = {(own := _figures(curve, each))["flagged"]: own for each in [*sorted(short), used] if each}
    return [own for flagged, own in sorted(by_flagged.items()) if flagged]


def cheapest_threshold(curve: Curve, costs: Costs, used: float) -> dict[str, Any] | None:
    """Return the figures at the threshold whose errors cost least, and the cost at the `used` one."""
    if not curve.positives or not curve.negatives:
        return None

    def cost(true: Any, false: Any) -> Any:
        return costs[ERRORS[0]] * false + costs[ERRORS[1]] * (curve.positives - true)

    best = int(np.argmin(cost(np.append(0, curve.true), np.append(0, curve.false))))
    high, low = np.concatenate([[1], curve.probabilities, [0]])[best : best + 2].tolist()
    # Any threshold between two neighbouring scores flags the same rows, so the shortest one is given.
    rounded = (round((high + low) / 2, digits) for digits in range(1, 45))
    threshold = next((each for each in rounded if low < np.float32(each) <= high), high)
    return _figures(curve, threshold) | {
        "costs": {name: float(costs[name]) for name in ERRORS},
        "cost": float(cost(*curve.flagged(threshold))),
        "cost_as_used": float(cost(*curve.flagged(used))),
    }


def _figures(curve: Curve, threshold: float) -> dict[str, float]:
    (true, false), rows = curve.flagged(threshold), curve.positives + curve.negatives
    precision = true / max(true + false, 1)
    return {
        "threshold": threshold,
        "flagged": true + false,
        "flagged_share": (true + false) / rows,
        "precision": precision,
        "recall": true / curve.positives,
        "lift": precision * rows / curve.positives,
    }
