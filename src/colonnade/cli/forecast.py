"""`colonnade forecast`."""

from dataclasses import asdict
from typing import Annotated, Any

from colonnade.cli.figures import forecaster_summary
from colonnade.cli.flags import (
    MODEL_PATH,
    TABLE_OUTPUT,
    Dataset,
    DeviceFlags,
    ForecastFlags,
    Preset,
    RandomSeed,
    option,
)
from colonnade.cli.outputs import output_file
from colonnade.cli.terminal import count, say
from colonnade.errors import ConfigError
from colonnade.storage.run_folder import RunFolder
from colonnade.system.atomic import check_apart
from colonnade.tables.options import ReadOptions

FORECAST = "forecast.parquet"


def forecast(
    *,
    dataset: Dataset,
    model_path: Annotated[str | None, MODEL_PATH] = None,
    target: Annotated[
        str | None, option("target", "COLUMN", "What to forecast, where there is no model yet.")
    ] = None,
    time: Annotated[str | None, option("time", "COLUMN", "Each row's date, time or number of steps.")] = None,
    flags: ForecastFlags,
    future: Annotated[
        str | None, option("future", "PATH", "A table of the known columns' later values.")
    ] = None,
    interval: Annotated[
        float | None, option("interval", "SHARE", "Also give bounds that hold this share, as 0.8.")
    ] = None,
    output: Annotated[str | None, TABLE_OUTPUT] = None,
    output_directory: Annotated[
        str | None, option("output_directory", "FOLDER", f"For a report and, without --output, {FORECAST}.")
    ] = None,
    preset: Preset = None,
    random_seed: RandomSeed = 42,
    compute: DeviceFlags,
    reading: ReadOptions,
    quiet: bool,
) -> None:
    """Continue each time series of a table past its last row.

    With --target, --time and --horizon, it trains on the table first. With --model_path, it doesn't.
    """
    from colonnade.tables.write import check_output

    if (model_path is None) == (target is None):
        raise ConfigError("Give either --model_path, or --target with --time and --horizon.")
    output = output or output_file(None, output_directory, FORECAST)
    check_output(output)
    check_apart(output, [*dataset, *filter(None, [future])])
    from colonnade.model import Model

    settings: dict[str, Any] = asdict(compute) | {"progress": not quiet}
    model = Model(target=target, **settings) if model_path is None else Model.load(model_path, **settings)
    rows = model.forecast(
        dataset,
        time=time,
        future=future,
        interval=interval,
        output=output,
        output_directory=output_directory,
        preset=preset,
        random_seed=random_seed,
        **asdict(flags),
        **asdict(reading),
    )
    page = output_directory and RunFolder(output_directory).page_for("forecast")
    written = f"Wrote {count(rows, 'row')} to {output}" + (
        f"\nReport: {page}" if page and page.is_file() else ""
    )
    say(*(forecaster_summary(model._trained_with) if model._trained_with else ()), written)
