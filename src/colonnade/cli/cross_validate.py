"""`colonnade cross_validate`."""

from dataclasses import asdict
from typing import Annotated

from colonnade.cli.figures import metrics_table
from colonnade.cli.flags import Keep, Preset, RandomSeed, WorkerFlags, option
from colonnade.cli.outputs import NoReport
from colonnade.cli.sources import Sources
from colonnade.cli.terminal import say, table
from colonnade.errors import require_torch
from colonnade.report.findings import fold_rows
from colonnade.report.sentences import held_apart
from colonnade.storage.run_folder import FoldsFolder
from colonnade.system.atomic import check_apart
from colonnade.tables.options import ReadOptions


def cross_validate(
    *,
    sources: Sources,
    folds: Annotated[int, option("folds", "K", "How many parts the rows are dealt into.")] = 5,
    output_directory: Annotated[
        str, option("output_directory", "FOLDER", "For the scores, the predictions and the report.")
    ] = "cross_validation",
    keep: Keep = None,
    preset: Preset = None,
    random_seed: RandomSeed = 42,
    time_limit: Annotated[float | None, option("time_limit", "SECONDS", "For all folds together.")] = None,
    resume: Annotated[bool, option("resume", None, "Keep the folds that a stopped run finished.")] = False,
    overwrite: Annotated[bool, option("overwrite", None, "Replace the run in the output directory.")] = False,
    no_report: NoReport = False,
    compute: WorkerFlags,
    reading: ReadOptions,
    quiet: bool,
) -> None:
    """Train on all folds but one, in turn, and score each row with a model that never saw it."""
    require_torch("Training")
    folder = FoldsFolder(output_directory)
    for path in folder.files:
        check_apart(path, sources.paths())
    data, config = sources.data_and_config(reading)
    from colonnade.config.load import resolve
    from colonnade.model import Model

    model = Model(resolve(config).with_preset(preset), **asdict(compute), progress=not quiet)
    found = model.cross_validate(
        data,
        folds=folds,
        output_directory=output_directory,
        keep=keep or (),
        random_seed=random_seed,
        time_limit=time_limit,
        resume=resume,
        overwrite=overwrite,
        report=not no_report,
        **asdict(sources.roles),
        **asdict(reading),
    )
    names = ("Statistics: ", "Predictions:", "Report:     ")
    say(
        held_apart({"preprocessing": found}),
        *(table(*fold_rows(found, name)) for name in list(found["out_of_fold"])[:-1]),
        metrics_table({"out of fold": found["out_of_fold"]}),
        "\n".join(f"{name} {path}" for name, path in zip(names, folder.files, strict=True) if path.is_file()),
    )
