"""`colonnade collect_activations` and `colonnade collect_weights`."""

from dataclasses import asdict
from typing import Annotated

from colonnade.cli.flags import TABLE_OUTPUT, BatchSize, Dataset, Keep, ModelPath, WorkerFlags, option
from colonnade.cli.outputs import output_file, output_folder
from colonnade.cli.terminal import count, say
from colonnade.errors import ConfigError
from colonnade.system.atomic import check_apart
from colonnade.tables.options import ReadOptions

ACTIVATIONS, WEIGHTS = "activations.parquet", "weights.npz"


def collect_activations(
    *,
    model_path: ModelPath,
    dataset: Dataset,
    layers: Annotated[list[str], option("layers", "NAME...", "Names, patterns with *, or last_hidden.")],
    output: Annotated[str | None, TABLE_OUTPUT] = None,
    output_directory: Annotated[str | None, output_folder(ACTIVATIONS)] = None,
    keep: Keep = None,
    batch_size: BatchSize = None,
    compute: WorkerFlags,
    reading: ReadOptions,
    quiet: bool,
) -> None:
    """Write what the named layers give for each row of a table."""
    from colonnade.tables.write import check_output

    output = output_file(output, output_directory, ACTIVATIONS)
    check_output(output)
    check_apart(output, dataset)
    from colonnade.model import Model

    rows = Model.load(model_path, **asdict(compute), progress=not quiet).collect_activations(
        dataset, layers, output=output, keep=keep or (), batch_size=batch_size, **asdict(reading)
    )
    say(f"Wrote {count(rows, 'row')} to {output}")


def collect_weights(
    *,
    model_path: ModelPath,
    layers: Annotated[
        list[str] | None, option("layers", "NAME...", "Names or patterns. Default: all.")
    ] = None,
    output: Annotated[str | None, option("output", "FILE", "A .npz or .safetensors file.")] = None,
    output_directory: Annotated[str | None, output_folder(WEIGHTS)] = None,
) -> None:
    """Write the weights of the named layers."""
    output = output_file(output, output_directory, WEIGHTS)
    if not output.endswith((".npz", ".safetensors")):
        raise ConfigError(f"{output}: weights are written as .npz or .safetensors. Use one of those endings.")
    import numpy as np
    from safetensors.numpy import save

    from colonnade.model import Model
    from colonnade.storage.folder import locate
    from colonnade.system.atomic import atomic_file

    check_apart(output, [str(locate(model_path))])
    weights = Model.load(model_path, device="cpu").collect_weights(layers or ())
    with atomic_file(output) as temporary, temporary.open("wb") as file:
        if output.endswith(".npz"):
            np.savez(file, allow_pickle=False, **weights)
        else:
            file.write(save(weights))
    say(f"Wrote {count(len(weights), 'tensor')} to {output}")
