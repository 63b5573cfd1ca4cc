"""Learning a skewed number by its logarithm, in a way whose answers still add up to the true total."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.features.decoding import LARGEST_LOG, from_log
from colonnade.learners.base import Examples
from colonnade.predict.losses import deviance_power

LEAST_RELATIVE = 1e-9  # LightGBM refuses a fold whose values are all 0.
SKEWED_POWER = 1.5  # Of the Tweedie deviance, between that for counts and that for amounts above 0.


@dataclass(frozen=True)
class LogScale:
    """A learner gives the logarithm of the expected value, as a multiple of the mean.

    It trains on a Tweedie deviance, which is lowest at the expected value. The squared error of logarithms
    would be lowest at the geometric mean, whose sum falls short.

    Args:
        mean: The target's mean, in scaled units.
        zero: Where the target's 0 lies, in scaled units.
        power: Of the deviance: 1 for Poisson, 2 for gamma, and between them for Tweedie.
    """

    mean: float
    zero: float
    power: float

    def relative(self, scaled: NDArray[Any]) -> NDArray[Any]:
        """Return scaled values as multiples of the mean."""
        return np.maximum((scaled - self.zero) / (self.mean - self.zero), LEAST_RELATIVE)

    def scaled(self, logs: NDArray[Any]) -> NDArray[Any]:
        """Return the scaled values that a learner's logarithms stand for."""
        return from_log(np, logs, self.mean, self.zero)

    def losses(self, logs: NDArray[Any], relative: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return half the deviance, less a constant, and its slope."""
        logs, low, high = logs.clip(-LARGEST_LOG, LARGEST_LOG), 1 - self.power, 2 - self.power
        pull, push = relative * np.exp(low * logs), np.exp(high * logs)
        return (push / high if high else logs) - (pull / low if low else relative * logs), push - pull

    def adding_up(self, held_out: NDArray[Any], examples: Examples) -> tuple["LogScale", NDArray[Any]]:
        """Return the scale and the held-out answers, stretched so that those add up to the true total."""
        if len(examples.folds.held) == 1:  # The total of a few held-out rows says little, or may be another.
            return self, held_out
        weights = examples.weights
        true, answered = (float((each - self.zero) @ weights) for each in (examples.target, held_out[:, 0]))
        factor = min(max(true / max(answered, 1e-30), 0.5), 2.0)
        stretched = replace(self, mean=self.zero + factor * (self.mean - self.zero))
        return stretched, self.zero + factor * (held_out - self.zero)


def scales_to_try(output: Any) -> list[bool]:
    """Return, for each scale on which the output may be learned, whether it is the logarithm's."""
    if deviance_power(output) is not None:
        return [True]
    asks_for_mean = output.type == "number" and output.output.loss["type"] == "mean_squared_error"
    return [False, True] if asks_for_mean and output.is_skewed else [False]


def log_scale(examples: Examples) -> LogScale:
    """Return the logarithm's scale for a number output that is never negative."""
    output: Any = examples.output
    mean = float(np.average(examples.target, weights=examples.training_weights))
    return LogScale(max(mean, output.zero + 1e-6), output.zero, deviance_power(output) or SKEWED_POWER)
