"""The one check that any component can be run through."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from colonnade.errors import ComponentError, quote, suggest
from colonnade.registry import BUILT_IN, Component, Kind, components
from colonnade.testing import trial
from colonnade.testing.accumulators import check_metric, check_statistics
from colonnade.testing.learners import check_learner
from colonnade.testing.networks import check_gradients, check_loss, check_rows, check_saving

Check = Callable[[trial.Trial], None]

MODULE_CHECKS: tuple[Check, ...] = (check_gradients, check_rows, check_saving)
CHECKS: dict[Kind, tuple[Check, ...]] = {
    "loss": (check_gradients, check_loss, check_saving),
    "metric": (check_metric,),
    "learner": (check_rows, check_saving, check_learner),
    "feature_type": (check_statistics, check_rows, check_saving),
}


def check_component(
    component: type | str,
    options: Mapping[str, Any] | None = None,
    *,
    kind: Kind | None = None,
    feature_type: str | None = None,
    cells: Sequence[Any] | None = None,
) -> None:
    """Train a small model around a component, and raise a `ComponentError` that says what is wrong with it.

    It checks shapes, gradients, that a row's answer doesn't depend on its batch, saving and loading, and
    that metrics and statistics merge. A learner must also learn something, and the same for one seed.
    Some cells of the made-up rows are missing.

    Args:
        component: A registered class, or its name. Everything registered under it is checked.
        options: The component's settings, as in a config.
        kind: Check only the component of this kind, where several share the name.
        feature_type: Check it for this type only, and not for each type that it serves. For a combiner, a
            learner or a model type this is the output's type, and by default there is a number, a binary
            and a category.
        cells: Examples of the feature type's cells, for a type of your own that doesn't read numbers.

    Raises:
        ComponentError: If a check fails. A component that passes returns nothing.

    Examples:
        >>> import torch, colonnade
        >>> from colonnade.testing import check_component
        >>> @colonnade.register_combiner("squashed")
        ... class Squashed(torch.nn.Module):
        ...     def __init__(self, input_size: int, width: int = 8):
        ...         super().__init__()
        ...         self.layer = torch.nn.Linear(input_size, width)
        ...
        ...     def forward(self, x):
        ...         return self.layer(x).tanh()
        >>> check_component(Squashed, {"width": 4})
    """
    if cells is not None and not len(cells):
        raise ComponentError("check_component needs at least one example in `cells`.")
    for each in _matches(component, kind, feature_type):
        for served in _types(each, feature_type):
            with _without_notices():
                started = trial.start(each, options or {}, served, cells)
                for check in CHECKS.get(each.kind, MODULE_CHECKS):
                    check(started)


def _matches(wanted: type | str, kind: Kind | None, feature_type: str | None) -> list[Component]:
    if kind is not None and kind not in BUILT_IN:
        raise ComponentError(f"There is no kind of component {quote(kind)}. {suggest(kind, BUILT_IN)}")
    known = [each for own in ([kind] if kind else BUILT_IN) for each in components(own, feature_type)]
    if found := [each for each in known if wanted in (each.name, each.cls)]:
        return found
    scope = (
        f"{(kind or 'component').replace('_', ' ')}{f' for {feature_type} features' if feature_type else ''}"
    )
    if isinstance(wanted, str):
        choices = suggest(wanted, sorted({each.name for each in known}))
        raise ComponentError(f"There is no {scope} named {quote(wanted)}. {choices}")
    raise ComponentError(f"{quote(wanted)} is not a registered {scope}. Give the class, with its decorator.")


def _types(component: Component, chosen: str | None) -> Sequence[str | None]:
    if component.kind == "feature_type":
        return [component.name]
    if component.kind in ("combiner", "model_type", "learner"):
        return [chosen]
    return [chosen] if chosen else component.feature_types or ["number"]


@contextmanager
def _without_notices() -> Iterator[None]:
    """Hide warnings within the block, since they would be about the made-up rows."""
    logger = logging.getLogger("colonnade")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
