"""The optimizers and schedule that a config's `trainer` section describes."""

import inspect
import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn, optim

from colonnade.config.trainer import Scheduler, TrainerConfig
from colonnade.engine.weights import dense_parameters, sparse_parameters
from colonnade.learners.neural.layers.bags import BagTable
from colonnade.learners.neural.layers.dense import Linear
from colonnade.learners.neural.optimizers import DirectAdamW, Muon, Shampoo, TableSteps

KINDS: dict[str, Any] = {
    "sgd": optim.SGD,
    "adam": optim.Adam,
    "adamw": DirectAdamW,
    "radam": optim.RAdam,
    "adafactor": optim.Adafactor,
    "rmsprop": optim.RMSprop,
    "lbfgs": optim.LBFGS,
}
MATRIX_KINDS: dict[str, Any] = {"muon": Muon, "shampoo": Shampoo}
BETAS = (0.9, 0.95)  # Of the AdamW that trains what a matrix optimizer doesn't.
MATRIX_SIDES = range(8, 2049)


@cache
def _eager(kind: Any) -> Callable[..., optim.Optimizer]:
    """The optimizer without its wrappers for torch.compile, whose import takes longer than a short run."""
    names = ("add_param_group", "load_state_dict", "state_dict", "zero_grad")
    methods = {name: inspect.unwrap(getattr(kind, name)) for name in names}
    step = torch.no_grad()(inspect.unwrap(kind.step))
    step.hooked = True  # Or torch wraps it for its profiler.
    return type(kind.__name__.removeprefix("Direct"), (kind,), methods | {"step": step})


def _ceiling(weight: Tensor) -> float:
    return getattr(weight, "ceiling", math.inf)


def _groups(weights: Iterable[Tensor], rate: float, decay: float | None) -> list[dict[str, Any]]:
    """Group weights by rate and decay. The plain rate comes first, since the first group's is reported."""
    buckets: dict[tuple[float, bool], list[Tensor]] = {}
    for weight in weights:
        decays = bool(decay) and getattr(weight, "decay", weight.ndim > 1)
        factor = min(getattr(weight, "rate", 1.0), _ceiling(weight) / rate)
        buckets.setdefault((factor, decays), []).append(weight)
    return [
        {"params": own, "lr": rate * factor} | ({} if decay is None else {"weight_decay": decay * decays})
        for (factor, decays), own in sorted(buckets.items(), key=lambda bucket: bucket[0][0] != 1)
    ]


def _hidden_matrices(network: nn.Module) -> list[Tensor]:
    layers = (part for name, part in network.named_modules() if not name.startswith("decoders."))
    weights = (part.weight for part in layers if isinstance(part, Linear | nn.Linear))
    # Weights with a ceiling were trained before, and are only to be nudged.
    fresh = (each for each in weights if each.requires_grad and _ceiling(each) == math.inf)
    return list({id(each): each for each in fresh if min(each.shape[-2:]) in MATRIX_SIDES}.values())


def _optimizers(network: nn.Module, kind: str, rate: float, options: dict[str, Any]) -> list[optim.Optimizer]:
    dense, decay = dense_parameters(network), options.get("weight_decay")
    optimizers: list[optim.Optimizer] = []
    if kind in MATRIX_KINDS:
        if matrices := _hidden_matrices(network):
            optimizers.append(_eager(MATRIX_KINDS[kind])(_groups(matrices, rate, decay), lr=rate, **options))
        taken = set(map(id, matrices))
        dense = [weight for weight in dense if id(weight) not in taken]
        kind, options = "adamw", {"betas": options.get("betas", BETAS)}
    if "betas" in options:
        options["betas"] = tuple(options["betas"])
    if kind in ("adam", "adamw"):
        options["fused"] = True
    if kind == "adafactor":  # Its steps are relative to a weight's size, and some weights start at zero.
        options["eps"] = (None, 0.3)
    if dense:
        groups = dense if kind == "lbfgs" else _groups(dense, rate, decay)
        optimizers.append(_eager(KINDS[kind])(groups, lr=rate, **options))
    return optimizers + _table_optimizers(network, kind, rate)


def _table_optimizers(network: nn.Module, kind: str, rate: float) -> list[optim.Optimizer]:
    """Build the optimizers of tables with sparse gradients.

    Of the usual ones, only SGD can update a few rows.
    """
    tables = [weight for weight in sparse_parameters(network) if weight.requires_grad]
    if kind == "sgd":
        return [_eager(optim.SGD)(_groups(tables, rate, None), lr=rate)] if tables else []
    bags = {id(part.weight): part for part in network.modules() if isinstance(part, BagTable)}
    optimizers: list[optim.Optimizer] = []
    if labels := [weight for weight in tables if id(weight) not in bags]:
        optimizers.append(
            _eager(optim.SparseAdam)(_groups(labels, min(rate, 0.01), None), betas=(0.9, 0.999))
        )
    if bags:
        rate = min(rate, 0.02)
        groups = [
            {"params": [own.weight], "lr": rate * own.pace, "growth": own.growth} for own in bags.values()
        ]
        optimizers.append(_eager(TableSteps)(groups, lr=rate))
    return optimizers


def rate_factor(schedule: Scheduler, total_steps: int) -> Callable[[int], float]:
    """Return a function from the number of steps taken to the multiple of the learning rate."""
    warmup = round(schedule.warmup_fraction * total_steps)
    span = schedule.decay_steps or (
        10_000 if schedule.decay == "exponential" else max(total_steps - warmup, 1)
    )

    def factor(step: int) -> float:
        if step < warmup:
            return (step + 1) / (warmup + 1)
        done = (step - warmup) / span
        if schedule.decay == "exponential":
            return schedule.decay_rate ** (math.floor(done) if schedule.staircase else done)
        if schedule.decay == "cosine":
            return (1 + math.cos(math.pi * min(done, 1))) / 2
        return max(1 - done, 0) if schedule.decay == "linear" else 1.0

    return factor


def configure(network: nn.Module, trainer: TrainerConfig, total_steps: int) -> Any:
    """Build a network's optimizers and any schedulers, in the form that `configure_optimizers` returns."""
    options = dict(trainer.optimizer)
    optimizers = _optimizers(network, options.pop("type"), float(trainer.learning_rate), options)
    schedule = trainer.learning_rate_scheduler
    if not (schedule.decay or schedule.warmup_fraction):
        return optimizers
    factor = rate_factor(schedule, total_steps)
    return optimizers, [
        {"scheduler": optim.lr_scheduler.LambdaLR(each, factor), "interval": "step"} for each in optimizers
    ]
