"""`colonnade predict`."""

from dataclasses import asdict
from typing import Annotated

from colonnade.cli.flags import (
    TABLE_OUTPUT,
    BatchSize,
    Dataset,
    Keep,
    ModelPath,
    Threshold,
    WorkerFlags,
    option,
    thresholds,
)
from colonnade.cli.outputs import PREDICTIONS, output_file, output_folder
from colonnade.cli.terminal import count, say
from colonnade.system.atomic import check_apart
from colonnade.tables.options import ReadOptions


def predict(
    *,
    model_path: ModelPath,
    dataset: Dataset,
    output: Annotated[str | None, TABLE_OUTPUT] = None,
    output_directory: Annotated[str | None, output_folder(PREDICTIONS)] = None,
    keep: Keep = None,
    batch_size: BatchSize = None,
    logits: Annotated[bool, option("logits", None, "Also write each output's logits.")] = False,
    interval: Annotated[
        float | None,
        option("interval", "SHARE", "Also write bounds that hold this share of numbers, as 0.9."),
    ] = None,
    threshold: Threshold = None,
    no_guard_formulas: Annotated[
        bool, option("no_guard_formulas", None, "In CSV, put no apostrophe before text such as =A1.")
    ] = False,
    resume: Annotated[
        bool, option("resume", None, "Keep finished rows as it goes, and use those of a stopped run.")
    ] = False,
    compute: WorkerFlags,
    reading: ReadOptions,
    quiet: bool,
) -> None:
    """Write one row of predictions for each row of a table."""
    from colonnade.tables.write import check_output

    output = output_file(output, output_directory, PREDICTIONS)
    check_output(output)
    check_apart(output, dataset)
    from colonnade.model import Model

    rows = Model.load(model_path, **asdict(compute), progress=not quiet).predict(
        dataset,
        output=output,
        keep=keep or (),
        logits=logits,
        interval=interval,
        threshold=thresholds(threshold),
        batch_size=batch_size,
        resume=resume,
        guard_formulas=not no_guard_formulas,
        **asdict(reading),
    )
    say(f"Wrote {count(rows, 'row')} to {output}")
