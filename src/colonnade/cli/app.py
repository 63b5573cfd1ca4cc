"""The list of commands, and the entry point."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from colonnade.cli.collect import collect_activations, collect_weights
from colonnade.cli.command import command
from colonnade.cli.compare import compare
from colonnade.cli.configs import (
    components,
    export_schema,
    init_config,
    render_config,
    upgrade_config,
    validate,
)
from colonnade.cli.cross_validate import cross_validate
from colonnade.cli.distill import distill
from colonnade.cli.doctor import doctor
from colonnade.cli.drift import drift
from colonnade.cli.evaluate import evaluate
from colonnade.cli.explain import explain
from colonnade.cli.export import export
from colonnade.cli.forecast import forecast
from colonnade.cli.hyperopt import hyperopt
from colonnade.cli.inspect import inspect
from colonnade.cli.overview import EXAMPLES, ByTask, InGroups
from colonnade.cli.predict import predict
from colonnade.cli.serve import serve
from colonnade.cli.synthesize_dataset import synthesize_dataset
from colonnade.cli.terminal import say
from colonnade.cli.train import experiment, train
from colonnade.cli.visualize import visualize
from colonnade.version import __version__

COMMANDS: tuple[Callable[..., None], ...] = (
    train,
    experiment,
    cross_validate,
    predict,
    evaluate,
    compare,
    drift,
    explain,
    visualize,
    forecast,
    hyperopt,
    distill,
    export,
    serve,
    inspect,
    init_config,
    validate,
    render_config,
    upgrade_config,
    components,
    export_schema,
    synthesize_dataset,
    collect_activations,
    collect_weights,
    doctor,
)
LIST_FLAGS = (
    "--dataset",
    "--target",
    "--exclude",
    "--type",
    "--threshold",
    "--keep",
    "--layers",
    "--rising",
    "--falling",
    "--by",
    "--series",
    "--known",
    "--costs",
)


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"colonnade {__version__}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Name a table's input and output columns; get a trained model, its evaluation and its predictions.

    Start with: colonnade train --dataset FILE --target COLUMN

    Each command's --help ends with an example.
    """


def build_app(wanted: str = "") -> typer.Typer:
    """Return the parser. If a command has the name `wanted`, the others are left out, to start sooner."""
    app = typer.Typer(
        cls=ByTask,
        callback=_top,
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={
            "token_normalize_func": lambda name: name.replace("-", "_"),
            "help_option_names": ["--help", "-h"],
            "max_content_width": 110,
        },
    )
    for function in [each for each in COMMANDS if each.__name__ == wanted] or COMMANDS:
        # The backspace keeps the parser from wrapping the line.
        example = f"\b\nExample:\n  {EXAMPLES[function.__name__]}"
        app.command(function.__name__, cls=InGroups, epilog=example)(command(function))
    return app


def spread(arguments: Sequence[str]) -> list[str]:
    """Rewrite `--target a b` as `--target a --target b`, the only form that the parser has."""
    result: list[str] = []
    flag, lists = None, (*LIST_FLAGS, *["--model_path", "--model-path"] * (arguments[:1] == ["compare"]))
    for argument in arguments:
        if result and result[-1] in lists:
            flag = result[-1]
        elif argument.startswith("-"):
            flag = None
        elif flag:
            result.append(flag)
        result.append(argument)
    return result


def command_first(arguments: Sequence[str]) -> list[str]:
    """Rewrite `--debug train` as `train --debug`, since the common flags belong to each command."""
    start = 0
    while start < len(arguments) and arguments[start].partition("=")[0] in ("--plugin", "--debug", "--quiet"):
        start += 2 if arguments[start] == "--plugin" else 1
    return [*arguments[start:], *arguments[:start]]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and raise SystemExit with its status."""
    for stream in (sys.stdout, sys.stderr):  # A config or a table can hold any script, in any locale.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    line = spread(command_first(sys.argv[1:] if arguments is None else arguments))
    if arguments is None:
        # The process is ours. Searching torch's many objects for cycles would cost it 0.4 s.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        # Arrow's allocator would reserve 1 GB at once, which a limit such as `ulimit -d` counts as used.
        os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "128MiB")
        if line[:1] == ["predict"]:  # Arrow's allocator would keep 30 MB in huge pages that are mostly empty.
            os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")
            os.environ.setdefault("MIMALLOC_PURGE_DELAY", "1")
    typer.main.get_command(build_app("".join(line[:1])))(line, prog_name="colonnade")
