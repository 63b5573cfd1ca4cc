"""`colonnade forecast`."""

from dataclasses import asdict
from typing import Annotated

from colonnade.cli.flags import TABLE_OUTPUT, Dataset, DeviceFlags, ModelPath, option
from colonnade.cli.outputs import output_file, output_folder
from colonnade.cli.terminal import count, say
from colonnade.system.atomic import check_apart
from colonnade.tables.options import ReadOptions

FORECAST = "forecast.parquet"


def forecast(
    *,
    model_path: ModelPath,
    dataset: Dataset,
    horizon: Annotated[
        int | None, option("horizon", "N", "Steps to forecast. Default: the model's own horizon.", min=1)
    ] = None,
    output: Annotated[str | None, TABLE_OUTPUT] = None,
    output_directory: Annotated[str | None, output_folder(FORECAST)] = None,
    compute: DeviceFlags,
    reading: ReadOptions,
) -> None:
    """Continue each time series of a table past its last row."""
    from colonnade.tables.write import check_output

    output = output_file(output, output_directory, FORECAST)
    check_output(output)
    check_apart(output, dataset)
    from colonnade.model import Model

    model = Model.load(model_path, **asdict(compute))
    rows = model.forecast(dataset, horizon, output=output, **asdict(reading))
    say(f"Wrote {count(rows, 'row')} to {output}")
