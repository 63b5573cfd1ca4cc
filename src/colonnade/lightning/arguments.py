"""Lightning's arguments of the Trainer, checked and turned into the engine's."""

import logging
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import torch

from colonnade.engine.runtime import pick_device
from colonnade.errors import ConfigError, quote, suggest
from colonnade.system import torchrun

logger = logging.getLogger("colonnade")

_ACCELERATORS = ("auto", "cpu", "gpu", "cuda", "mps")
# All of these average the gradients of whole copies of the model, which is what workers do.
_STRATEGIES = (
    "auto",
    *(
        f"ddp{start}{unused}"
        for start in ("", "_spawn", "_fork", "_notebook")
        for unused in ("", "_find_unused_parameters_true", "_find_unused_parameters_false")
    ),
)
_PRECISIONS = {"32": False, "32-true": False, "bf16": True, "bf16-mixed": True, "16": True, "16-mixed": True}


def placement(accelerator: Any, devices: Any, strategy: Any, num_nodes: int) -> dict[str, Any]:
    """Return the engine's `device` and `workers`."""
    if strategy not in _STRATEGIES:
        raise ConfigError(
            f"Trainer: strategy={quote(strategy)} is not supported, since each worker holds the whole model. "
            "Use 'auto' or 'ddp'."
        )
    if accelerator not in _ACCELERATORS:
        fix = suggest(accelerator, _ACCELERATORS)
        raise ConfigError(f"Trainer: accelerator={quote(accelerator)} is not supported. {fix}")
    if accelerator == "gpu":
        accelerator = "mps" if torch.backends.mps.is_available() else "cuda"
    device, place = pick_device(accelerator), torchrun.place()
    first, count = _devices(devices, device)
    if place is not None:  # torchrun has started the workers, and each has its GPU.
        wanted = place.size if devices in ("auto", -1, "-1") else count * num_nodes
        return {"device": device, "workers": wanted}
    if num_nodes != 1:
        raise ConfigError(
            f"Trainer: num_nodes={quote(num_nodes)} needs torchrun to start the script on each."
        )
    return {"device": f"cuda:{first}" if device.type == "cuda" else device, "workers": count}


def _devices(devices: Any, device: torch.device) -> tuple[int, int]:
    """Return the number of the first device, and how many there are."""
    if devices in ("auto", -1, "-1"):
        return 0, torch.cuda.device_count() if device.type == "cuda" else 1
    given = devices
    if isinstance(devices, str) and devices.replace(",", "").replace(" ", "").isdigit():
        devices = (
            [int(each) for each in devices.split(",") if each.strip()] if "," in devices else int(devices)
        )
    if type(devices) is int and devices >= 1:
        return 0, devices
    numbered = isinstance(devices, Sequence) and devices and all(type(each) is int for each in devices)
    if (
        numbered
        and device.type != "cpu"
        and list(devices) == list(range(devices[0], devices[0] + len(devices)))
    ):
        return devices[0], len(devices)
    raise ConfigError(
        f"Trainer: devices={quote(given)} is not supported. Give 'auto', a count, or a list of consecutive "
        "GPUs. CUDA_VISIBLE_DEVICES can pick any others."
    )


def is_mixed(precision: Any) -> bool:
    """Return the engine's `mixed_precision`."""
    name = "32" if precision is None else str(precision)
    if name not in _PRECISIONS:
        raise ConfigError(
            f"Trainer: precision={quote(precision)} is not supported, since the Trainer never converts the "
            "weights. Use '32-true' or 'bf16-mixed', or convert the module and the data yourself."
        )
    if name.startswith("16"):
        logger.warning(f"precision={quote(precision)} computes in bfloat16, which needs no loss scaling.")
    return _PRECISIONS[name]


def clipping(value: float | None, algorithm: str | None) -> dict[str, Any]:
    """Return the engine's argument that clips the gradients."""
    if algorithm not in (None, "norm", "value"):
        raise ConfigError(f"Trainer: gradient_clip_algorithm is 'norm' or 'value', not {quote(algorithm)}.")
    if value is not None and not (isinstance(value, int | float) and value >= 0):
        raise ConfigError(f"Trainer: gradient_clip_val must be a number, 0 or more, not {quote(value)}.")
    return {"clip_value" if algorithm == "value" else "clip_global_norm": value or None}


def seconds(max_time: str | timedelta | Mapping[str, float] | None) -> float | None:
    """Return the engine's `time_limit`."""
    try:
        if isinstance(max_time, str):
            units = ("days", "hours", "minutes", "seconds")
            max_time = dict(zip(units, map(float, max_time.split(":")), strict=True))
        if isinstance(max_time, Mapping):
            max_time = timedelta(**max_time)
        return None if max_time is None else max_time.total_seconds()
    except (AttributeError, TypeError, ValueError):
        raise ConfigError(
            f"Trainer: max_time is 'DD:HH:MM:SS', a timedelta or a dict of units, not {quote(max_time)}."
        ) from None


def whole(name: str, value: Any, least: int) -> int:
    """Return an argument that must be a whole number of at least `least`."""
    if not isinstance(value, int) or value < least:
        raise ConfigError(f"{name} must be a whole number, {least} or more, not {quote(value)}.")
    return value


def portion(name: str, value: Any) -> int | float:
    """Return an argument that is a number of batches or a share of them. None is all."""
    if value is None:
        return 1.0
    if not isinstance(value, int | float) or not value >= 0 or (value > 1 and value % 1):
        raise ConfigError(
            f"Trainer: {name} is a whole number of batches or a share from 0.0 to 1.0, not {quote(value)}."
        )
    return int(value) if value > 1 else value


def batches_in(name: str, wanted: int | float, available: int | None) -> int | None:
    """Return how many of a loader's batches a `portion` comes to. None is all of a stream."""
    if isinstance(wanted, int) or not wanted:
        return int(wanted if available is None else min(wanted, available))
    if available is None and wanted != 1:
        raise ConfigError(f"Trainer: {name}={wanted} is a share, but the loader has no length. Give a count.")
    if available and not int(wanted * available):
        raise ConfigError(f"Trainer: {name}={wanted} of {available} batches is less than one. Raise it.")
    return None if available is None else int(wanted * available)
