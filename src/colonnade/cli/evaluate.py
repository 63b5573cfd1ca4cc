"""`colonnade evaluate`."""

from dataclasses import asdict
from typing import Annotated

from colonnade.cli.figures import beside_baselines, class_tables, decision_tables, metrics_table
from colonnade.cli.flags import (
    BatchSize,
    Dataset,
    ModelPath,
    ScoredGroup,
    Threshold,
    WorkerFlags,
    costs_of,
    option,
    thresholds,
)
from colonnade.cli.outputs import PREDICTIONS, Explain, NoReport
from colonnade.cli.terminal import say
from colonnade.errors import ConfigError
from colonnade.storage.run_folder import RunFolder
from colonnade.system.atomic import check_apart
from colonnade.tables.options import ReadOptions


def evaluate(
    *,
    model_path: ModelPath,
    dataset: Dataset,
    output_directory: Annotated[
        str | None, option("output_directory", "FOLDER", "Write test_statistics.json and report.html here.")
    ] = None,
    save_predictions: Annotated[
        bool, option("save_predictions", None, f"Also write {PREDICTIONS} there.")
    ] = False,
    threshold: Threshold = None,
    costs: Annotated[
        list[str] | None,
        option("costs", "ERROR=X...", "Pick a threshold, as with false_positive=1 false_negative=5."),
    ] = None,
    by: Annotated[list[str] | None, option("by", "COLUMN...", "Break the scores down by these.")] = None,
    group: ScoredGroup = None,
    no_report: NoReport = False,
    explain: Explain = False,
    batch_size: BatchSize = None,
    max_batches: Annotated[int | None, option("max_batches", "N", "Stop after this many.", min=1)] = None,
    compute: WorkerFlags,
    reading: ReadOptions,
    quiet: bool,
) -> None:
    """Score a model on a table that holds the true answers."""
    files = {}
    if output_directory is not None:
        folder = RunFolder(output_directory)
        files["Statistics"] = folder.test_statistics
        if not no_report:
            files["Report"] = folder.report
        if explain:
            files["Importance"] = folder.importance
        if save_predictions:
            files["Predictions"] = folder.path / PREDICTIONS
    elif save_predictions:
        raise ConfigError("--save_predictions needs an --output_directory.")
    for path in files.values():
        check_apart(path, dataset)
    from colonnade.model import Model

    statistics = Model.load(model_path, **asdict(compute), progress=not quiet).evaluate(
        dataset,
        output_directory=output_directory,
        threshold=thresholds(threshold),
        costs=costs_of(costs),
        by=by or (),
        group=group,
        batch_size=batch_size,
        max_batches=max_batches,
        predictions=files.get("Predictions"),
        report=not no_report,
        explain=explain,
        **asdict(reading),
    )
    written = "\n".join(f"{name}: {path}" for name, path in files.items() if path.is_file())
    say(
        metrics_table({"value": statistics}),
        *class_tables(statistics),
        *decision_tables(statistics),
        beside_baselines(statistics),
        written,
    )
