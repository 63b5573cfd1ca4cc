"""`colonnade compare`."""

from dataclasses import asdict
from typing import Annotated

from colonnade.cli.flags import AsJson, Dataset, ScoredGroup, WorkerFlags, option
from colonnade.cli.terminal import emit, say, to_json
from colonnade.errors import ConfigError
from colonnade.report.sentences import difference_sentence
from colonnade.storage.run_folder import RunFolder
from colonnade.tables.options import ReadOptions


def compare(
    *,
    model_path: Annotated[list[str], option("model_path", "FOLDER FOLDER", "The two saved models.")],
    dataset: Dataset,
    group: ScoredGroup = None,
    output_directory: Annotated[
        str | None, option("output_directory", "FOLDER", "Write comparison.json and a report here.")
    ] = None,
    as_json: AsJson = False,
    compute: WorkerFlags,
    reading: ReadOptions,
    quiet: bool,
) -> None:
    """Score two models on one table, and say whether they differ by more than noise."""
    if len(model_path) != 2:
        raise ConfigError(f"--model_path: give two models to compare, and not {len(model_path)}.")
    from colonnade.model import Model

    first, second = (Model.load(path, **asdict(compute), progress=not quiet) for path in model_path)
    found = first.compare(second, dataset, group=group, output_directory=output_directory, **asdict(reading))
    if as_json:
        emit(to_json(found))
        return
    report = (
        "" if output_directory is None else f"Report: {RunFolder(output_directory).page_for('comparison')}"
    )
    say(*(difference_sentence(name, own, model_path) for name, own in found.items()), report)
