"""`save_hyperparameters`, which keeps a constructor's arguments for checkpoints and loggers."""

import copy
import inspect
import logging
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from types import FrameType
from typing import Any

import numpy as np
import torch

from colonnade.errors import TrainingError, quote

logger = logging.getLogger("colonnade")


class AttributeDict(dict[str, Any]):
    """A dict whose entries can also be read and set as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"No hyperparameter {quote(name)} was saved.") from None

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


class Hyperparameters:
    """Gives modules and data modules `save_hyperparameters` and `hparams`."""

    _logs_hparams = False
    _hparams_name: str | None = None  # The constructor's argument that held them all, if one did.

    def save_hyperparameters(
        self, *args: Any, ignore: Sequence[str] | str | None = None, logger: bool = True
    ) -> None:
        """Keep the constructor's arguments in `hparams` and in checkpoints. Call this in `__init__`.

        Args:
            args: The names of the arguments to keep, or one dict or Namespace to keep in their place. By
                default, all arguments are kept.
            ignore: The names of arguments to leave out.
            logger: Whether the Trainer's loggers record them too.
        """
        given = _constructor_arguments(self, inspect.currentframe())
        if len(args) == 1 and isinstance(args[0], Mapping | Namespace):
            self._hparams_name = next((name for name, value in given.items() if value is args[0]), None)
            given = dict(vars(args[0]) if isinstance(args[0], Namespace) else args[0])
        elif unknown := [name for name in args if not isinstance(name, str) or name not in given]:
            raise TrainingError(
                f"save_hyperparameters was given {quote(unknown[0])}, which names no argument of "
                f"{type(self).__name__}. Give names, or one dict or Namespace."
            )
        elif args:
            given = {name: given[name] for name in args}
        ignored = [ignore] if isinstance(ignore, str) else ignore or ()
        self.hparams.update({name: value for name, value in given.items() if name not in ignored})
        self._logs_hparams = logger
        # A copy, since the constructor may go on to change a list that it was given.
        self._initial_hparams = {
            name: copy.deepcopy(value) if _is_plain(value) else value for name, value in self.hparams.items()
        }

    @property
    def hparams(self) -> AttributeDict:
        """The saved hyperparameters, as a dict with attributes."""
        return vars(self).setdefault("_hparams", AttributeDict())

    @property
    def hparams_initial(self) -> AttributeDict:
        """The hyperparameters as they were when they were saved."""
        return AttributeDict(vars(self).get("_initial_hparams", {}))


def _constructor_arguments(owner: object, frame: FrameType | None) -> dict[str, Any]:
    """Collect the arguments of the owner's running constructors. A subclass's overrule its base class's."""
    found: dict[str, Any] = {}
    while frame is not None:
        if frame.f_code.co_name == "__init__":
            names, _, keywords, values = inspect.getargvalues(frame)
            if names and values.get(names[0]) is owner:
                found |= {name: values[name] for name in names[1:] if name in values}
                found |= values.get(keywords or "", {})
        frame = frame.f_back
    return found


def _is_plain(value: Any) -> bool:
    """Return whether a checkpoint gives this value back as it is."""
    if type(value) in (dict, AttributeDict):
        return all(map(_is_plain, value.items()))
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return value is None or type(value) in (str, int, float, bool, torch.Tensor)


def stored(owner: Hyperparameters) -> dict[str, Any]:
    """Return a checkpoint's entries for the hyperparameters.

    A value that only a pickle could hold is left out, and `constructed` asks for it.
    """
    values: dict[str, Any] = {}
    kinds = {}
    for name, value in owner.hparams.items():
        if isinstance(value, PurePath):
            values[name], kinds[name] = str(value), "path"
        elif isinstance(value, Namespace) and _is_plain(vars(value)):
            values[name], kinds[name] = vars(value), "namespace"
        elif _is_plain(value):
            values[name] = value
        else:
            kinds[name] = "left out"
    return {"hyper_parameters": values, "hparams_kinds": kinds, "hparams_name": owner._hparams_name}


def warn_of_left_out(owner: Hyperparameters) -> None:
    """Say which hyperparameters a checkpoint can't hold."""
    if names := [name for name, kind in stored(owner)["hparams_kinds"].items() if kind == "left out"]:
        logger.warning(
            f"Checkpoints hold no pickle, so they leave out the hyperparameters {', '.join(names)}. Give "
            "those to load_from_checkpoint."
        )


def constructed(kind: type, entries: Mapping[str, Any], overrides: Mapping[str, Any]) -> Any:
    """Build an instance from what `stored` returned. The `overrides` replace saved values."""
    values = dict(entries["hyper_parameters"])
    for name, how in entries["hparams_kinds"].items():
        if how != "left out":
            values[name] = Path(values[name]) if how == "path" else Namespace(**values[name])
        elif name not in overrides and entries["hparams_name"] not in overrides:
            raise TrainingError(
                f"The checkpoint lacks the hyperparameter {quote(name)}, which only a pickle could hold. "
                f"Give it: {kind.__name__}.load_from_checkpoint(path, {entries['hparams_name'] or name}=...)."
            )
    if entries["hparams_name"] is not None:
        values = {entries["hparams_name"]: AttributeDict(values)}
    parameters = inspect.signature(kind).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        # Those of a base class's constructor were saved too, and this one supplies them itself.
        values = {name: value for name, value in values.items() if name in parameters}
    return kind(**{**values, **overrides})
