"""Rewords messages that name a command's flags, so that they name Spark's Params instead."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields

from colonnade.errors import ColonnadeError, quote
from colonnade.tables.options import ReadOptions

logger = logging.getLogger("colonnade")

_PARAMS = {"output_directory": "outputDirectory", "resume": "resume"}
_READING = {each.name for each in fields(ReadOptions)}
_FLAG = re.compile(r"(?<!\S)--(\w+)(?: ('.'|dmy|mdy))?")


def _as_param(found: re.Match[str]) -> str:
    name, value = found.groups()
    if name not in _READING:
        return _PARAMS.get(name, found[0])
    return f"reading[{name!r}]" if value is None else "reading=" + repr({name: value.strip("'")})


def warn(notices: Iterable[str]) -> None:
    """Log each notice as a warning, with Params in place of flags."""
    for notice in notices:
        logger.warning(_FLAG.sub(_as_param, notice))


def warn_of_taken(name: str, fix: str) -> None:
    """Warn that a column for MLlib's evaluators is left out, because the frame has one of its name."""
    logger.warning(
        f"The DataFrame has a column {quote(name)} already, so an evaluator would read that one and not this "
        f"model's. {fix}"
    )


@contextmanager
def naming_params() -> Iterator[None]:
    """Put Params in place of flags in the errors that are raised within the block."""
    try:
        yield
    except ColonnadeError as error:
        error.args = (_FLAG.sub(_as_param, str(error)),)
        raise
