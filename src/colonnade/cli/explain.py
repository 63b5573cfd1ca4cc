"""`colonnade explain`."""

from dataclasses import asdict
from typing import Annotated, Any

from colonnade.cli.figures import importance_tables
from colonnade.cli.flags import Dataset, DeviceFlags, Keep, ModelPath, RandomSeed, option
from colonnade.cli.outputs import output_file
from colonnade.cli.terminal import count, say
from colonnade.errors import ConfigError, quote
from colonnade.storage.run_folder import RunFolder
from colonnade.system.atomic import check_apart
from colonnade.tables.options import ReadOptions

ATTRIBUTIONS = "attributions.parquet"


def explain(
    *,
    model_path: ModelPath,
    dataset: Dataset,
    output_directory: Annotated[
        str | None,
        option("output_directory", "FOLDER", f"For importance.json and a report, or {ATTRIBUTIONS}."),
    ] = None,
    metric: Annotated[str | None, option("metric", "NAME", "What importance is measured in.")] = None,
    per_row: Annotated[bool, option("per_row", None, "Give each row's attributions instead.")] = False,
    output: Annotated[
        str | None, option("output", "FILE", "For attributions: a .parquet, .csv, .tsv or .jsonl file.")
    ] = None,
    max_rows: Annotated[
        int | None,
        option("max_rows", "N", "The sample for importance, or the first rows to attribute.", min=1),
    ] = None,
    keep: Keep = None,
    label: Annotated[str | None, option("label", "CLASS", "Attribute this class's probability.")] = None,
    baseline: Annotated[
        list[str] | None, option("baseline", "COLUMN=VALUE", "Change a cell of the baseline row. Repeatable.")
    ] = None,
    orders: Annotated[
        int | None, option("orders", "N", "More make attributions steadier and slower. Default: 16.", min=1)
    ] = None,
    random_seed: RandomSeed = 42,
    compute: DeviceFlags,
    reading: ReadOptions,
    quiet: bool,
) -> None:
    """Rank the columns by importance, or say what each adds to each row's prediction."""
    if per_row or output is not None:
        from colonnade.tables.write import check_output

        output = output_file(output, output_directory, ATTRIBUTIONS)
        check_output(output)
    saved = None if output is not None or output_directory is None else RunFolder(output_directory).importance
    if target := output or saved:
        check_apart(target, dataset)
    cells = _cells(baseline) if baseline else None
    from colonnade.model import Model

    result = Model.load(model_path, **asdict(compute), progress=not quiet).explain(
        dataset,
        output=output,
        output_directory=output_directory if saved else None,
        max_rows=max_rows,
        metric=metric,
        keep=keep or (),
        label=label,
        baseline=cells,
        orders=orders,
        random_seed=random_seed,
        **asdict(reading),
    )
    if output is not None:
        say(f"Wrote {count(result, 'row')} to {output}")
        return
    files = "To draw it, give an --output_directory."
    if saved:
        files = f"Importance: {saved}\nReport:     {RunFolder(saved.parent).page_for('explanation')}"
    say(*importance_tables(result), files)


def _cells(given: list[str]) -> dict[str, Any]:
    for each in given:
        if "=" not in each:
            raise ConfigError(f"--baseline takes COLUMN=VALUE, as in age=40, not {quote(each)}.")
    return {name: value or None for name, _, value in (each.partition("=") for each in given)}
