"""The built-in losses as `evaluate` reports them, in numpy.

Training needs their gradients, and so has them in torch, in `learners/neural/losses.py`. A test holds the two
to the same values.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.features.base import FeatureType
from colonnade.features.decoding import deviance

Values = NDArray[Any]


def _softplus(x: Values) -> Values:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _huber(feature: FeatureType, logits: Values, target: Values) -> Values:
    errors, delta = np.abs(logits - target), feature.output.loss["delta"]
    return np.where(errors < delta, errors * errors / 2, delta * (errors - delta / 2)).mean(axis=1)


def _pinball(feature: Any, logits: Values, target: Values) -> Values:
    errors, levels = target - logits, np.array(feature.levels, np.float32)
    return np.maximum(levels * errors, (levels - 1) * errors).mean(axis=1)


def deviance_power(feature: FeatureType) -> float | None:
    """Return the Tweedie power of an output's loss, or None if that is no deviance."""
    loss = feature.output.loss
    return {"poisson": 1.0, "tweedie": loss.get("power"), "gamma": 2.0}.get(loss["type"])


def log_ends(feature: Any) -> tuple[float, float]:
    """Return the mean and the 0 of a number output that is never negative, in scaled units."""
    return feature.shape.mean, feature.zero


def _deviance(feature: FeatureType, logits: Values, target: Values) -> Values:
    return deviance(np, logits[:, 0], target[:, 0], *log_ends(feature), deviance_power(feature) or 1)


def percentage_errors(library: Any, logits: Any, target: Any, zero: float) -> Any:
    """Return each error as a share of its true value, in numpy or torch. `zero` is 0 in scaled units."""
    sizes = abs(target - zero)
    counts = sizes > 1e-6 * max(abs(zero), 1e-6)  # A true 0 is only near `zero` after rounding.
    return abs(logits - target) / library.where(counts, sizes, library.inf)


def _log_loss(feature: Any, logits: Values, target: Values) -> Values:
    if feature.activation == "softmax":
        logits = logits - logits.max(axis=1, keepdims=True)
        return np.log(np.exp(logits).sum(axis=1)) - np.take_along_axis(logits, target, axis=1)[:, 0]
    weights = feature.member_weights() if feature.family == "set" else None
    positive = target if weights is None else target * weights
    return (positive * _softplus(-logits) + (1 - target) * _softplus(logits)).sum(axis=1)


def _focal(feature: FeatureType, logits: Values, target: Values) -> Values:
    losses, own = _log_loss(feature, logits, target), feature.output.loss
    weights = (
        1 if feature.activation == "softmax" else np.where(target[:, 0] > 0.5, own["alpha"], 1 - own["alpha"])
    )
    return weights * np.maximum(-np.expm1(-losses), 1e-12) ** own["gamma"] * losses


LOSSES: dict[str, Callable[[Any, Values, Values], Values]] = {
    "mean_squared_error": lambda feature, logits, target: np.square(logits - target).mean(axis=1),
    "mean_absolute_error": lambda feature, logits, target: np.abs(logits - target).mean(axis=1),
    "mean_absolute_percentage_error": lambda feature, logits, target: percentage_errors(
        np, logits[:, 0], target[:, 0], feature.zero
    ),
    "huber": _huber,
    "quantile": _pinball,
    "poisson": _deviance,
    "tweedie": _deviance,
    "gamma": _deviance,
    "binary_weighted_cross_entropy": _log_loss,
    "sigmoid_cross_entropy": _log_loss,
    "softmax_cross_entropy": _log_loss,
    "focal": _focal,
    "focal_loss": _focal,
}


def row_losses(feature: FeatureType, logits: Values, target: Values) -> Values:
    """Return the loss of each row of an output, given its logits and what `feature.target` gave."""
    with np.errstate(over="ignore"):
        return LOSSES[feature.output.loss["type"]](feature, logits, target.reshape(len(target), -1))
