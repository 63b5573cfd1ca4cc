"""Messages name the commands' flags, which on Spark are Params."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields

from colonnade.errors import ColonnadeError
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
    for notice in notices:
        logger.warning(_FLAG.sub(_as_param, notice))


@contextmanager
def naming_params() -> Iterator[None]:
    """For the errors that are raised inside."""
    try:
        yield
    except ColonnadeError as error:
        error.args = (_FLAG.sub(_as_param, str(error)),)
        raise
