"""What a `.ckpt` file holds. It is a safetensors file, with Lightning's keys and no pickle."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from colonnade.engine.checkpoint import read_state
from colonnade.errors import TrainingError
from colonnade.lightning.hyperparameters import stored
from colonnade.system.atomic import StrPath


def read_checkpoint(path: StrPath) -> dict[str, Any]:
    """Open a checkpoint, where a Lightning script would call `torch.load`.

    Args:
        path: A file that `ModelCheckpoint` or `Trainer.save_checkpoint` wrote.

    Returns:
        A dict with `state_dict`, `hyper_parameters`, `epoch` and `global_step`, whatever
        `on_save_checkpoint` added, and under `loop` the state from which a fit resumes.
    """
    file = Path(path).expanduser()
    if not file.is_file():
        raise TrainingError(f"There is no checkpoint at {str(path)!r}. Give the path of a .ckpt file.")
    with file.open("rb") as opened:
        zipped = opened.read(4) == b"PK\x03\x04"
    if zipped and zipfile.is_zipfile(file):
        raise TrainingError(
            f"{path} is a pickle, as Lightning writes, and Colonnade opens none. If you trust it, take its "
            "weights with module.load_state_dict(torch.load(path)['state_dict'])."
        )
    checkpoint = read_state(file)
    if "state_dict" not in checkpoint:
        raise TrainingError(f"{path} is from colonnade.Trainer. Resume it there, with resume=True.")
    return checkpoint


def contents(trainer: Any, loop: Mapping[str, Any] | None, epoch: int) -> dict[str, Any]:
    """Return a checkpoint of the trainer's module. With the state of the `loop`, a fit can resume from it."""
    module, data = trainer.lightning_module, trainer.datamodule
    checkpoint = {
        "epoch": epoch,
        "global_step": trainer.global_step,
        "state_dict": module.state_dict(),
        **stored(module),
    }
    if hasattr(data, "hparams"):
        checkpoint["datamodule"] = {**stored(data), "state": data.state_dict()}
    if loop is not None:
        checkpoint["loop"] = {key: value for key, value in loop.items() if key != "task"}
    trainer.call("on_save_checkpoint", checkpoint)
    return checkpoint


def load_weights(module: Any, checkpoint: dict[str, Any], strict: bool | None = None) -> None:
    """Give a module the checkpoint's weights, after its `on_load_checkpoint` has seen them."""
    module.on_load_checkpoint(checkpoint)
    try:
        module.load_state_dict(checkpoint["state_dict"], module.strict_loading if strict is None else strict)
    except RuntimeError as error:
        raise TrainingError(f"The checkpoint is of another network. {error}") from None
