"""A learner of your own in the blend: ridge regression on random waves of the inputs.

Usage: colonnade train --plugin examples/own_learner.py --config CONFIG --dataset TABLE
with `learners: [network, trees, linear, waves]` in the config.
"""

from typing import Any

import numpy as np

import colonnade


@colonnade.register_learner("waves")
class Waves(colonnade.Learner):
    """Random cosine features, which stand in for a Gaussian kernel and keep no training row."""

    def __init__(self, count: int = 300, penalty: float = 0.1) -> None:
        self.count, self.penalty = count, penalty

    def fit(self, x: Any, y: Any, weights: Any, output: colonnade.FeatureType) -> dict[str, Any]:
        draw = np.random.default_rng(0)
        state = {"rates": draw.normal(size=(x.shape[1], self.count)) / np.sqrt(x.shape[1] / 2)}
        state["phases"] = draw.uniform(0, 2 * np.pi, self.count)
        y = 4 * y - 2 if output.activation else y  # About the logits of the 0s and 1s.
        waves, state["mean"] = self.waves(state, x), np.average(y, axis=0, weights=weights)
        gram = waves.T * weights @ waves + self.penalty * np.eye(self.count)
        return state | {"weights": np.linalg.solve(gram, waves.T * weights @ (y - state["mean"]))}

    def logits(self, state: dict[str, Any], x: Any, output: colonnade.FeatureType) -> Any:
        return self.waves(state, x) @ state["weights"] + state["mean"]

    def waves(self, state: dict[str, Any], x: Any) -> Any:
        return np.cos(x @ state["rates"] + state["phases"]) / np.sqrt(self.count)
