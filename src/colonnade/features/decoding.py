"""The arithmetic from an output's logits to its answers, written once for numpy and for torch.

Predictions use it on numpy arrays. Exports trace it on tensors, so that a written file decodes as `predict`
does. `library` is the module `numpy` or `torch`, whichever the arrays are of.
"""

from typing import Any

# The largest exponent that gives a finite power, by the number of bytes in the float.
LARGEST_EXPONENTS = {4: 88.0, 8: 700.0}
LARGEST_LOG = 30.0  # Of a value as a multiple of its column's mean.


def probabilities(library: Any, logits: Any, family: str) -> Any:
    """Return the probabilities of `[rows, classes]` for logits that are divided by their temperature.

    A binary output's one logit gives two classes, and each class of a set has a probability by itself.
    """
    if family == "category":
        odds = library.exp(logits - library.amax(logits, axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)
    if family == "binary":
        # Each side comes from its own logit, so that a probability near 0 keeps its digits.
        logits = library.concatenate([-logits, logits], axis=-1)
    # Neither exponent is above 0, so nothing overflows.
    return library.exp(library.where(logits < 0, logits, 0.0)) / (1 + library.exp(-abs(logits)))


def chosen(probabilities: Any, family: str, thresholds: Any) -> Any:
    """Return each row's class. Of a binary output or a set, return whether each reaches its threshold."""
    if family == "binary":
        return probabilities[:, 1] >= thresholds
    return probabilities >= thresholds if family == "set" else probabilities.argmax(-1)


def quantities(
    library: Any,
    scaled: Any,
    center: Any,
    spread: Any,
    log: bool = False,
    clip: tuple[float, float] | None = None,
) -> Any:
    """Return scaled values in the column's own units, in the precision that they are given in."""
    values = scaled * spread + center
    if log:
        values = library.expm1(library.clip(values, None, LARGEST_EXPONENTS[values.dtype.itemsize]))
    return library.clip(values, *clip) if clip else values


def from_log(library: Any, logs: Any, mean: float, zero: float) -> Any:
    """Return scaled values, given each one's logarithm as a multiple of the mean.

    `mean` and `zero` are the column's mean and its 0, in scaled units.
    """
    return library.exp(library.clip(logs, None, LARGEST_LOG)) * (mean - zero) + zero


def deviance(library: Any, answer: Any, target: Any, mean: float, zero: float, power: float) -> Any:
    """Return the Tweedie deviance of scaled values, in multiples of the mean. Power 1 is Poisson's."""
    mu, y = (library.clip((each - zero) / (mean - zero), 1e-7, None) for each in (answer, target))
    if power == 1:
        return 2 * (y * library.log(y / mu) - y + mu)
    if power == 2:
        return 2 * (library.log(mu / y) + y / mu - 1)
    low, high = 1 - power, 2 - power
    return 2 * (y**high / (low * high) - y * mu**low / low + mu**high / high)
