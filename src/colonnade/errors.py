"""The errors that a user can fix, the notices of a run, and helpers that word them."""

import difflib
from collections.abc import Iterable
from importlib import import_module
from typing import Self


class ColonnadeError(Exception):
    """A mistake that the user can fix. The message names the place and the fix."""


class ConfigError(ColonnadeError):
    """A config or an argument is wrong."""


class DataError(ColonnadeError):
    """A table can't be read or written, or doesn't fit the model."""


class ComponentError(ColonnadeError):
    """A component is registered wrongly, or breaks its contract."""


class TrainingError(ColonnadeError):
    """Training can't start, resume or go on."""


class WorkerError(ColonnadeError):
    """Work can't be sent to a worker, or a worker was lost."""


class ModelError(ColonnadeError):
    """A model is untrained, damaged, incomplete or too new."""


class Notice(str):
    """A notice for the terminal that quotes a user's cells.

    Args:
        text: The notice itself, which this string equals.
        for_files: The same notice without any cell, which is written to files in its place.
    """

    for_files: str

    def __new__(cls, text: str, for_files: str = "") -> Self:
        notice = super().__new__(cls, text)
        notice.for_files = for_files
        return notice


def for_files(notices: Iterable[str]) -> list[str]:
    """Return the distinct notices in the wording that quotes no cell.

    That is what may be written to a file, which outlives the terminal and gets passed around.
    """
    return list(dict.fromkeys(each.for_files if isinstance(each, Notice) else each for each in notices))


def quote(value: object, limit: int = 60) -> str:
    """Return a user's value for a message: quoted, short, and with control characters escaped."""
    if isinstance(value, str) and len(value) > limit:
        return repr(value[:limit] + "…")
    text = repr(value)
    return text if len(text) <= 2 * limit else text[: 2 * limit] + "…"


def suggest(name: object, choices: Iterable[str], limit: int = 24) -> str:
    """Return a sentence or two with the nearest valid name and the choices."""
    names = list(choices)
    if not names:
        return "There are none to choose from."
    folded = {choice.casefold(): choice for choice in names}
    near = difflib.get_close_matches(str(name).casefold(), folded, n=1, cutoff=0.5)
    listed = ", ".join(quote(choice) for choice in names[:limit])
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    guess = f"Did you mean {quote(folded[near[0]])}? " if near else ""
    return f"{guess}Choices: {listed}{more}."


def missing_extra(extra: str, purpose: str) -> ColonnadeError:
    """Return the error for an optional library that isn't installed."""
    from importlib.metadata import distributions

    folder = "./skinny" if list(distributions(name="colonnade-skinny")) else "."
    return ColonnadeError(
        f'{purpose} needs the {extra!r} extra. In Colonnade\'s folder, run: pip install "{folder}[{extra}]"'
    )


def require_torch(purpose: str) -> None:
    """Raise an error that says what needs torch, unless torch can be imported."""
    try:
        import_module("torch")
    except ImportError as error:
        raise ColonnadeError(
            f"{purpose} needs torch, which can't be imported here. colonnade-skinny only predicts with "
            "default models: run pip uninstall colonnade-skinny, and then install colonnade."
        ) from error
