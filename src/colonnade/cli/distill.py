"""`colonnade distill`."""

from dataclasses import asdict
from typing import Annotated, Any

from colonnade.cli.flags import Dataset, DeviceFlags, ModelPath, RandomSeed, option
from colonnade.cli.terminal import count, say, table
from colonnade.storage.run_folder import RunFolder
from colonnade.system.atomic import check_apart
from colonnade.tables.options import ReadOptions


def distill(
    *,
    model_path: ModelPath,
    dataset: Dataset,
    output_directory: Annotated[
        str, option("output_directory", "FOLDER", "For the new model and its figures.")
    ],
    test_set: Annotated[
        str | None, option("test_set", "PATH", "The rows to compare on. Default: a fifth of the dataset.")
    ] = None,
    max_drop: Annotated[
        float | None, option("max_drop", "X", "Take the fastest network whose metric falls by no more.")
    ] = None,
    overwrite: Annotated[
        bool, option("overwrite", None, "Replace the model in the output directory.")
    ] = False,
    random_seed: RandomSeed = 42,
    compute: DeviceFlags,
    reading: ReadOptions,
    quiet: bool,
) -> None:
    """Train a small, fast network on a model's answers."""
    from colonnade.model import Model

    folder, teacher = (
        RunFolder(output_directory),
        Model.load(model_path, **asdict(compute), progress=not quiet),
    )
    check_apart(folder.distillation, [*dataset, *filter(None, [test_set])])
    _, report = teacher.distill(
        dataset,
        test_set=test_set,
        max_drop=max_drop,
        output_directory=output_directory,
        overwrite=overwrite,
        random_seed=random_seed,
        **asdict(reading),
    )
    say(*_summary(report, test_set is None), f"Model:   {folder.model}\nFigures: {folder.distillation}")


def _summary(report: dict[str, Any], held_out: bool) -> list[str]:
    rows = report["rows"]
    lines = [
        [f"{name} {own['metric']}", own["before"], own["after"]] for name, own in report["metrics"].items()
    ]
    for title, key in (("rows a second", "rows_per_second"), ("bytes", "bytes")):
        lines.append([title, round(report[key]["before"]), round(report[key]["after"])])
    changes = [
        f"{name}: {own['changed_share']:.1%} of the answers changed."
        if "changed_share" in own
        else f"{name}: an answer changed by {own['typical_change']:.4g}, as the root mean square."
        for name, own in report["agreement"].items()
    ]
    doubt = " If the first model trained on those, they flatter it: give a --test_set." * (
        held_out and bool(report["metrics"])
    )
    return [
        f"A network of {count(report['layers'], 'layer')} of {report['width']} learned from "
        f"{count(rows['given'], 'row')}, {rows['with_copies']:,} with their copies.\n"
        f"It is compared on {count(rows['compared'], 'row')} that it didn't fit.{doubt}",
        table(["", "before", "after"], lines),
        "\n".join(changes),
    ]
