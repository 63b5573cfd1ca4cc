"""Finding, reading and filling a `.ckpt` file: a safetensors file with Lightning's keys and no pickle."""

import logging
import os
import zipfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from colonnade.engine.checkpoint import read_state
from colonnade.engine.settings import Call
from colonnade.errors import TrainingError, quote
from colonnade.lightning.callbacks import Callback, ModelCheckpoint
from colonnade.lightning.hyperparameters import stored
from colonnade.system.atomic import StrPath

log = logging.getLogger("colonnade")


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


def restore(trainer: Any, fn: Call, ckpt_path: StrPath | None) -> dict[str, Any] | None:
    """Load the checkpoint that a call names into the trainer's module and data module, and return it."""
    group, module, data = trainer.runtime.group, trainer.lightning_module, trainer.datamodule
    if ckpt_path in ("best", "last"):
        ckpt_path = group.first(partial(_find, trainer.checkpoint_callbacks, fn, ckpt_path))
    trainer.ckpt_path = None if ckpt_path is None else str(ckpt_path)
    if ckpt_path is None:
        return None
    checkpoint = group.first(partial(read_checkpoint, ckpt_path))
    load_weights(module, checkpoint)
    if "datamodule" in checkpoint and hasattr(data, "hparams"):
        data.load_state_dict(checkpoint["datamodule"]["state"])
    for callback in trainer.callbacks:
        if isinstance(callback, Callback) and fn == "fit":
            callback.on_load_checkpoint(trainer, module, checkpoint)
    return checkpoint


def _find(callbacks: Sequence[ModelCheckpoint], fn: Call, name: StrPath) -> str | None:
    """Return the file that "best" or "last" stands for, or None if a fit is to start anew."""
    if name == "best":
        found = callbacks[0].best_model_path if callbacks else ""
    else:
        files = [file for each in callbacks for file in each.latest_files()]
        found = max(files, key=os.path.getmtime, default="")
    if not found and name == "last" and fn == "fit":  # So one script can start a run and resume it.
        log.warning("ckpt_path is 'last', but there is no such checkpoint yet, so the fit starts anew.")
    elif not found:
        raise TrainingError(f"ckpt_path is {quote(name)}, but no ModelCheckpoint has written such a file.")
    return found or None
