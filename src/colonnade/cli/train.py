"""`colonnade train` and `colonnade experiment`."""

import shlex
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any

import typer

from colonnade.cli.command import INTERRUPTED
from colonnade.cli.figures import forecaster_summary, training_summary
from colonnade.cli.flags import ForecastFlags, Preset, RandomSeed, WorkerFlags, option
from colonnade.cli.outputs import Explain, NoReport
from colonnade.cli.plugins import load_plugins
from colonnade.cli.sources import Sources
from colonnade.cli.terminal import say
from colonnade.errors import ConfigError, require_torch
from colonnade.storage.run_folder import RunFolder
from colonnade.system.atomic import check_apart
from colonnade.system.torchrun import is_follower
from colonnade.tables.options import ReadOptions

if TYPE_CHECKING:
    from colonnade.model import Model


@dataclass(frozen=True)
class RunFlags:
    """The flags of a training run, which are arguments of `Model.train`."""

    output_directory: Annotated[
        str, option("output_directory", "FOLDER", "For the model, its statistics, report and checkpoints.")
    ] = "results"
    validation_set: Annotated[
        str | None, option("validation_set", "PATH", "The table that picks the best epoch.")
    ] = None
    test_set: Annotated[str | None, option("test_set", "PATH", "A table to evaluate on at the end.")] = None
    model_load_path: Annotated[
        str | None, option("model_load_path", "FOLDER", "A saved model to go on from. It stays as it is.")
    ] = None
    preset: Preset = None
    random_seed: RandomSeed = 42
    time_limit: Annotated[
        float | None, option("time_limit", "SECONDS", "Then stop, and keep the best model so far.")
    ] = None
    resume: Annotated[bool, option("resume", None, "Go on with the run in the output directory.")] = False
    overwrite: Annotated[bool, option("overwrite", None, "Replace the run in the output directory.")] = False
    no_report: NoReport = False
    explain: Explain = False
    tensorboard: Annotated[
        str | None, option("tensorboard", "FOLDER", "Record each epoch there, for TensorBoard.")
    ] = None
    mlflow: Annotated[
        str | None, option("mlflow", "URI", "Record the run in this store, as in sqlite:///mlflow.db.")
    ] = None


def train(
    sources: Sources,
    run: RunFlags,
    flags: ForecastFlags,
    compute: WorkerFlags,
    reading: ReadOptions,
    plugin: list[str] | None,
    quiet: bool,
) -> None:
    """Train a model, from a config or from --target alone.

    With --time and --horizon, the model is a forecaster.
    """
    _run("train", sources, run, flags, compute, reading, plugin, quiet)


def experiment(
    sources: Sources,
    run: RunFlags,
    flags: ForecastFlags,
    compute: WorkerFlags,
    reading: ReadOptions,
    plugin: list[str] | None,
    quiet: bool,
) -> None:
    """Train, then evaluate on test rows.

    Without --test_set or a split in the config, 20% of the rows are set aside for the test.
    """
    _run("experiment", sources, run, flags, compute, reading, plugin, quiet)


def _data_and_model(
    sources: Sources, run: RunFlags, forecasts: bool, compute: WorkerFlags, reading: ReadOptions, quiet: bool
) -> tuple[Any, "Model"]:
    from colonnade.model import Model

    settings: dict[str, Any] = asdict(compute) | {"progress": not quiet}
    if forecasts:
        if not sources.target or sources.exclude or sources.type:
            raise ConfigError(
                "A forecaster needs --target, --time and --horizon, and reads only the columns that flags "
                "name. So it takes no --config, --exclude or --type."
            )
        return sources.dataset or sources.training_set, Model(target=sources.target, **settings)
    if run.model_load_path is None or sources.config is not None:
        data, config = sources.data_and_config(reading)
    else:
        if sources.exclude or sources.type:
            raise ConfigError("A warm start keeps the model's columns, so it takes no --exclude or --type.")
        from colonnade.storage.load import load
        from colonnade.training.warm.start import config_after

        data = sources.dataset or sources.training_set
        config = config_after(load(run.model_load_path), sources.target or ())
    from colonnade.config.load import resolve

    return data, Model(resolve(config), **settings)


def _run(
    method: str,
    sources: Sources,
    run: RunFlags,
    flags: ForecastFlags,
    compute: WorkerFlags,
    reading: ReadOptions,
    plugin: list[str] | None,
    quiet: bool,
) -> None:
    if not find_spec("torch"):  # It is imported later, once the folder is claimed.
        require_torch("Training")
    folder = RunFolder(run.output_directory)
    for path in (folder.training_statistics, folder.test_statistics, folder.importance, folder.report):
        check_apart(path, sources.paths(run.validation_set, run.test_set))
    if run.model_load_path is not None:
        from colonnade.storage.folder import locate

        folder.check_apart_from(locate(run.model_load_path))
    # Claimed before the slow imports, a plugin's among them, so that a kill during them can be resumed.
    with nullcontext() if is_follower() else folder.claimed(run.resume, run.overwrite):
        load_plugins(plugin)
        forecasts = any(each is not None for each in asdict(flags).values())
        data, model = _data_and_model(sources, run, forecasts, compute, reading, quiet)
        from colonnade.tracking import MLflow, TensorBoard

        trackers = ((TensorBoard, run.tensorboard), (MLflow, run.mlflow))
        statistics = getattr(model, method)(
            data,
            validation_set=run.validation_set,
            test_set=run.test_set,
            output_directory=run.output_directory,
            random_seed=run.random_seed,
            time_limit=run.time_limit,
            resume=run.resume,
            overwrite=run.overwrite,
            callbacks=[kind(place) for kind, place in trackers if place],
            report=not run.no_report,
            explain=run.explain,
            model_load_path=run.model_load_path,
            preset=run.preset,
            **asdict(sources.roles),
            **asdict(flags),
            **asdict(reading),
        )
    files = [f"Model:      {folder.model}", f"Statistics: {folder.training_statistics}"]
    if "test" in statistics:
        files.append(f"Test:       {folder.test_statistics}")
    if not run.no_report and folder.report.is_file():
        files.append(f"Report:     {folder.report}")
    summary = forecaster_summary(statistics) if forecasts else training_summary(statistics, model.config)
    answer, table = ("predict", "NEW.csv")
    if forecasts:
        answer, table = "forecast", "HISTORY.csv" + " --future FUTURE.csv" * bool(flags.known)
    plugins = "".join(f" --plugin {shlex.quote(each)}" for each in plugin or ())
    files.append(
        f"Next:       colonnade {answer} --model_path {shlex.quote(str(folder.model))} --dataset {table} "
        f"--output answers.csv{plugins}"
    )
    say(*summary, "\n".join(files))
    if statistics["stopped"] == "interrupted":
        raise typer.Exit(INTERRUPTED)
