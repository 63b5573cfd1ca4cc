"""The files that a command writes, which are never those that it reads."""

import os
from collections.abc import Sequence
from typing import Annotated, Any

from colonnade.cli.flags import option
from colonnade.cli.terminal import emit, say
from colonnade.errors import ConfigError
from colonnade.system.atomic import atomic_file, check_apart

PREDICTIONS = "predictions.parquet"
NoReport = Annotated[bool, option("no_report", None, "Write no report.html.")]
Explain = Annotated[bool, option("explain", None, "Add importance, and a few rows' reasons, to the report.")]


def deliver(document: str, output: str | None, inputs: Sequence[str] = ()) -> None:
    """Write a document to its file, or else print it."""
    if output is None:
        emit(document)
        return
    check_apart(output, inputs)
    with atomic_file(output) as temporary:
        temporary.write_text(document, encoding="utf-8", errors="backslashreplace")
    say(f"Wrote {output}")


def output_folder(name: str) -> Any:
    """Declare `--output_directory` for a command that writes the one file `name` into it."""
    return option("output_directory", "FOLDER", f"Instead of --output: write {name} here.")


def output_file(output: str | None, output_directory: str | None, name: str) -> str:
    """Return the path to write: `output`, or the file `name` in `output_directory`, but not both."""
    if (output is None) == (output_directory is None):
        raise ConfigError("Say where the result goes, with either --output FILE or --output_directory.")
    return os.path.join(output_directory or "", name) if output is None else output
