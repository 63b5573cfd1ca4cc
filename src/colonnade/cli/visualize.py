"""`colonnade visualize`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from colonnade.cli.flags import option
from colonnade.cli.terminal import say
from colonnade.errors import ConfigError, DataError, quote, suggest
from colonnade.storage.run_folder import RunFolder
from colonnade.system.atomic import atomic_file

if TYPE_CHECKING:
    from colonnade.report.findings import Findings

PICTURES = ("png", "svg", "pdf")


def visualize(
    *,
    runs: Annotated[
        list[str], typer.Argument(metavar="FOLDER...", help="Output directories of train or evaluate.")
    ],
    output: Annotated[
        str, option("output", "FILE", "An .html page, or with --plot a .png, .svg or .pdf.")
    ] = "runs.html",
    plot: Annotated[str | None, option("plot", "NAME", "Save one plot, such as roc_curve.")] = None,
    output_feature: Annotated[
        str | None, option("output_feature", "NAME", "Whose plot it is. Default: the first output's.")
    ] = None,
) -> None:
    """Compare runs on one page, or save one plot."""
    from colonnade.report.comparison import MAX_RUNS, write_comparison
    from colonnade.report.page import write_report

    kind = Path(output).suffix.lower().removeprefix(".")
    if kind not in ("html", *PICTURES):
        raise ConfigError(f"--output must end in .html, .png, .svg or .pdf, and {quote(output)} doesn't.")
    if kind == "html" and (plot or output_feature):
        raise ConfigError(
            "--plot and --output_feature are for one picture. Give --output a .png, .svg or .pdf."
        )
    if len(runs) > MAX_RUNS:
        raise ConfigError(f"A page compares up to {MAX_RUNS} runs, not {len(runs)}. Give fewer.")
    found = [_findings(name, folder) for name, folder in _named(runs).items()]
    try:
        if kind != "html":
            _save_plot(found, output, kind, plot, output_feature)
        elif len(found) == 1:
            write_report(found[0], output)
        else:
            write_comparison(found, output)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise DataError(
            f"The statistics in {' or '.join(runs)} are not as Colonnade writes them ({error!r}). "
            "Run train or evaluate again."
        ) from error
    say(f"Wrote {output}")


def _named(runs: list[str]) -> dict[str, RunFolder]:
    """Each run by the end of its path: as much of it as tells them apart."""
    folders = {Path(os.path.abspath(folder.path)): folder for folder in map(RunFolder, runs)}
    depth = 1
    while len({path.parts[-depth:] for path in folders}) < len(folders):
        depth += 1
    return {os.path.join(*path.parts[-depth:]): folder for path, folder in folders.items()}


def _findings(name: str, folder: RunFolder) -> "Findings":
    from colonnade.report.findings import Findings

    files = (
        folder.model / "config.json",
        folder.training_statistics,
        folder.test_statistics,
        folder.importance,
    )
    found = Findings(name, *map(folder.read, files))  # type: ignore[arg-type]
    if not (found.training or found.test or found.importance):
        raise DataError(
            f"{folder.path} has no {folder.training_statistics.name} or {folder.test_statistics.name}. "
            "Give the --output_directory of train or evaluate."
        )
    return found


def _save_plot(runs: "list[Findings]", output: str, kind: str, name: str | None, feature: str | None) -> None:
    from colonnade.report.comparison import output_names
    from colonnade.report.plots import plots_of

    outputs = output_names(runs)
    if feature is not None and feature not in outputs:
        raise ConfigError(f"No output is named {quote(feature)}. {suggest(feature, outputs)}")
    feature = feature or outputs[0]
    plots = {each.name: each for each in plots_of(runs, feature)}
    if name is None or name not in plots:
        problem = (
            f"{quote(feature)} has no plot {quote(name)} here." if name else "Name the plot with --plot."
        )
        raise ConfigError(f"{problem} {suggest(name or '', plots)}")
    with atomic_file(output) as temporary:
        temporary.write_bytes(plots[name].render(kind, alone=True))
