"""`colonnade drift`."""

from dataclasses import asdict
from typing import Annotated

from colonnade.cli.figures import MAX_COLUMNS_SHOWN
from colonnade.cli.flags import AsJson, Dataset, DeviceFlags, ModelPath, option
from colonnade.cli.terminal import emit, say, table, to_json
from colonnade.report.findings import drift_rows
from colonnade.report.sentences import drift_sentences
from colonnade.storage.run_folder import RunFolder
from colonnade.tables.options import ReadOptions

LEGEND = "distance: about the share of the rows that moved. leaning: how much the answers depend on it."


def drift(
    *,
    model_path: ModelPath,
    dataset: Dataset,
    output_directory: Annotated[
        str | None, option("output_directory", "FOLDER", "Write drift.json and a report here.")
    ] = None,
    as_json: AsJson = False,
    compute: DeviceFlags,
    reading: ReadOptions,
    quiet: bool,
) -> None:
    """Say which columns of a new table have moved since training. It needs no true answers."""
    from colonnade.model import Model

    model = Model.load(model_path, **asdict(compute), progress=not quiet)
    found = model.drift(dataset, output_directory=output_directory, **asdict(reading))
    if as_json:
        emit(to_json(found))
        return
    header, rows = drift_rows(found)
    report = "" if output_directory is None else f"Report: {RunFolder(output_directory).page_for('drift')}"
    say("\n".join(drift_sentences(found)), table(header, rows[:MAX_COLUMNS_SHOWN]), LEGEND, report)
