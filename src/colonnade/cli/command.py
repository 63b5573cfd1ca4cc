"""What all commands share: common flags, logging, plugins and the exit status."""

import dataclasses
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import typer

from colonnade.cli.flags import Common, group_flags
from colonnade.cli.plugins import load_plugins
from colonnade.cli.terminal import logging_to_stderr, silence, tell
from colonnade.errors import ColonnadeError, require_torch

MISTAKE, INTERRUPTED, CLOSED_PIPE = 2, 130, 141
ONLY_IN_FULL = (
    "torch",
    "onnx",
    "scipy",
    "statsmodels",
    "threadpoolctl",
)  # Not installed with colonnade-skinny.


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap a function for typer. An argument whose type is a dataclass stands for a group of flags.

    Every command has the flags of `Common`, and may name one of them as an argument. Plugins are loaded
    first, unless the function takes `plugin` and so chooses the moment itself.
    """
    own = inspect.signature(function).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in own.items() if dataclasses.is_dataclass(each.annotation)
    }
    shared = {flag.name: flag for group in (*groups.values(), Common) for flag in group_flags(group)}
    flags = [
        each.replace(kind=each.KEYWORD_ONLY) for name, each in own.items() if name not in groups | shared
    ]
    flags += shared.values()

    def run(**given: Any) -> None:
        with _exit_status(given["debug"]), logging_to_stderr(given["quiet"]):
            for name, group in groups.items():
                given[name] = group(**{each.name: given[each.name] for each in dataclasses.fields(group)})
            if "plugin" not in own:
                load_plugins(given["plugin"])
            try:
                function(**{name: given[name] for name in own})
            except ImportError as error:
                if str(error.name).partition(".")[0] in ONLY_IN_FULL:
                    require_torch(f"colonnade {function.__name__}")
                raise

    run.__doc__ = function.__doc__
    run.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    run.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return run


@contextmanager
def _exit_status(debug: bool) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        silence(sys.stdout)
        raise typer.Exit(CLOSED_PIPE) from None
    except (ColonnadeError, OSError, MemoryError, KeyboardInterrupt) as error:
        if debug:
            tell(traceback.format_exc().rstrip())
        if isinstance(error, KeyboardInterrupt):
            tell("Interrupted.")
            raise typer.Exit(INTERRUPTED) from None
        tell(f"Error: {_describe(error)}")
        raise typer.Exit(MISTAKE) from None


def _describe(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "There is not enough memory. Try a smaller batch size or a smaller model."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error)
