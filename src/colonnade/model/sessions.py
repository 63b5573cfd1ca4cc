"""What a prediction needs of the process, while other threads may be training."""

from contextlib import AbstractContextManager, nullcontext

from colonnade.engine import turns
from colonnade.model.step import Step


def may_draw(step: Step) -> bool:
    """Whether predicting may draw random numbers. Built-in components draw none, but a user's own can."""
    return not all(each.built_in for each in step.network.config.components())


def predicting(step: Step) -> AbstractContextManager[None]:
    """The session for a pass over a table. One that draws nothing runs side by side with other threads."""
    return step.runtime.session() if may_draw(step) else step.runtime.applied()


def turn_if(draws: bool) -> AbstractContextManager[None]:
    """For a single row, which would take longer to save the random state than to predict."""
    return turns.turn() if draws else nullcontext()
