"""`colonnade train` and `colonnade experiment`."""

import logging
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import typer

from colonnade.cli.command import INTERRUPTED
from colonnade.cli.figures import training_summary
from colonnade.cli.flags import CONFIG, DATASET, TARGET, RandomSeed, Workers, option
from colonnade.cli.outputs import Explain, NoReport, check_apart
from colonnade.cli.plugins import load_plugins
from colonnade.cli.terminal import say
from colonnade.data.options import ReadOptions
from colonnade.engine.torchrun import is_follower
from colonnade.errors import ConfigError
from colonnade.model.run_folder import RunFolder

logger = logging.getLogger("colonnade")


@dataclass(frozen=True)
class Run:
    dataset: Annotated[list[str] | None, DATASET] = None
    config: Annotated[str | None, CONFIG] = None
    target: Annotated[list[str] | None, TARGET] = None
    output_directory: Annotated[
        str, option("output_directory", "FOLDER", "For the model, its statistics, report and checkpoints.")
    ] = "results"
    training_set: Annotated[str | None, option("training_set", "PATH", "Another name for --dataset.")] = None
    validation_set: Annotated[
        str | None, option("validation_set", "PATH", "The table that picks the best epoch.")
    ] = None
    test_set: Annotated[str | None, option("test_set", "PATH", "A table to evaluate on at the end.")] = None
    preset: Annotated[
        str | None, option("preset", "NAME", "fast, balanced or best. Overrules the config's.")
    ] = None
    random_seed: RandomSeed = 42
    time_limit: Annotated[
        float | None, option("time_limit", "SECONDS", "Then stop, and keep the best model so far.")
    ] = None
    resume: Annotated[bool, option("resume", None, "Go on with the run in the output directory.")] = False
    overwrite: Annotated[bool, option("overwrite", None, "Replace the run in the output directory.")] = False
    no_report: NoReport = False
    explain: Explain = False


def train(run: Run, compute: Workers, reading: ReadOptions, plugin: list[str] | None, quiet: bool) -> None:
    """Train a model, from a config or from --target alone."""
    _run("train", run, compute, reading, plugin, quiet)


def experiment(
    run: Run, compute: Workers, reading: ReadOptions, plugin: list[str] | None, quiet: bool
) -> None:
    """Train, then evaluate on test rows.

    Without --test_set or a split in the config, 20% of the rows are set aside for the test.
    """
    _run("experiment", run, compute, reading, plugin, quiet)


def _run(
    method: str, run: Run, compute: Workers, reading: ReadOptions, plugin: list[str] | None, quiet: bool
) -> None:
    if bool(run.dataset) == (run.training_set is not None):
        raise ConfigError("Give the table to train on, as either --dataset or --training_set.")
    if bool(run.target) == (run.config is not None):
        raise ConfigError("Say what to predict, with either --target COLUMN or --config FILE.")
    folder = RunFolder(run.output_directory)
    inputs = [*(run.dataset or ()), run.training_set, run.validation_set, run.test_set, run.config]
    for path in (folder.training_statistics, folder.test_statistics, folder.importance, folder.report):
        check_apart(path, [each for each in inputs if each])
    # Claimed before the slow imports, a plugin's among them, so that a kill during them can be resumed.
    with nullcontext() if is_follower() else folder.claimed(run.resume, run.overwrite):
        load_plugins(plugin)
        data, config = _data_and_config(run, reading)
        from colonnade.config.resolve import resolve
        from colonnade.model.model import Model

        model = Model(resolve(config).with_preset(run.preset), **asdict(compute), progress=not quiet)
        statistics = getattr(model, method)(
            data,
            validation_set=run.validation_set,
            test_set=run.test_set,
            output_directory=run.output_directory,
            random_seed=run.random_seed,
            time_limit=run.time_limit,
            resume=run.resume,
            overwrite=run.overwrite,
            report=not run.no_report,
            explain=run.explain,
            **asdict(reading),
        )
    files = [f"Model:      {folder.model}", f"Statistics: {folder.training_statistics}"]
    if "test" in statistics:
        files.append(f"Test:       {folder.test_statistics}")
    if not run.no_report and folder.report.is_file():
        files.append(f"Report:     {folder.report}")
    say(*training_summary(statistics, model.config), "\n".join(files))
    if statistics["stopped"] == "interrupted":
        raise typer.Exit(INTERRUPTED)


def _data_and_config(run: Run, reading: ReadOptions) -> tuple[Any, Any]:
    data = run.dataset or run.training_set
    if not run.target:
        return data, run.config
    from colonnade.data.open import open_source
    from colonnade.features.inference import infer_config

    source = open_source(data, reading, run.target)
    inferred = infer_config(source, run.target)
    logger.info(inferred.summary())
    for notice in inferred.notices:
        logger.warning(notice)
    return source, inferred.config
