"""Refusals of Lightning's spellings outside `colonnade.lightning`, so that none is ignored in silence."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from colonnade.errors import ConfigError, TrainingError, quote, suggest

P = ParamSpec("P")
R = TypeVar("R")

_INSTEAD = {
    "model": "task=",
    **dict.fromkeys(("dataloaders", "datamodule", "train_dataloaders"), "data="),
    "val_dataloaders": "validation_data=",
    "ckpt_path": "monitor=, which leaves the best weights in the task, or fit(..., resume=True)",
    "accelerator": "device=",
    **dict.fromkeys(("devices", "gpus"), "device= and workers="),
    **dict.fromkeys(("strategy", "num_nodes"), "workers=, or torchrun"),
    "precision": "mixed_precision=",
    "gradient_clip_val": "clip_global_norm=",
    "max_time": "time_limit=, in seconds",
    "enable_progress_bar": "progress=",
    "enable_checkpointing": "default_root_dir=, without which no checkpoint is written",
    "logger": "a Callback, or the history that fit returns",
}
_PORT = "For Lightning's own names, import colonnade.lightning in its place."
_HOOK = re.compile(
    r"on_(fit|train|validation|test|predict|sanity_check|before|after|save|load)_\w+|on_exception"
    r"|(training|validation|test)_(step|epoch)_end|optimizer_(step|zero_grad)|lr_scheduler_step"
    r"|configure_(callbacks|model|gradient_clipping)|transfer_batch_to_device|teardown"
)


def known_keywords(method: Callable[P, R]) -> Callable[P, R]:
    """Decorate a method, so that an unknown keyword raises an error that names the one to use."""
    names = list(inspect.signature(method).parameters)[1:]
    title = method.__qualname__.removesuffix(".__init__")

    @functools.wraps(method)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> R:
        for name in keywords:
            if name not in names:
                fix = f"Use {_INSTEAD[name]}. {_PORT}" if name in _INSTEAD else suggest(name, names)
                raise ConfigError(f"{title} has no argument {quote(name)}. {fix}")
        return method(*arguments, **keywords)

    return checked


def check_hooks(owner: object, base: type) -> None:
    """Refuse a method that is named like a hook, and would never be called."""
    kind = type(owner)
    if any(each.__module__.startswith("colonnade.lightning.") for each in kind.__mro__):
        raise TrainingError(f"{kind.__name__} is written for colonnade.lightning.Trainer. Use that Trainer.")
    for name in dir(kind):
        if _HOOK.fullmatch(name) and not hasattr(base, name):
            hooks = [each for each in dir(base) if each.startswith("on_")]
            raise TrainingError(
                f"{kind.__name__}.{name} would never be called: a {base.__name__} has no such hook. "
                f"Rename or remove it. {suggest(name, hooks)} {_PORT}"
            )
    if not getattr(owner, "automatic_optimization", True):
        raise TrainingError(
            f"{kind.__name__} turns automatic_optimization off, but the Trainer always steps the optimizers. "
            f"Remove that line, and return the loss from training_step. {_PORT}"
        )
