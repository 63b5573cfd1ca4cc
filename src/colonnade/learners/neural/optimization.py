"""The optimizers that a config's `trainer` section describes."""

import inspect
import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn, optim

from colonnade.config.config import Config
from colonnade.engine.weights import dense_parameters, sparse_parameters
from colonnade.learners.neural.layers.bags import BagTable
from colonnade.learners.neural.layers.dense import Linear
from colonnade.learners.neural.optimizers import DirectAdamW, Muon, Shampoo, TableSteps
from colonnade.learners.neural.schedules import rate_factor, with_plateaus

KINDS: dict[str, Any] = {
    "sgd": optim.SGD,
    "adam": optim.Adam,
    "adamw": DirectAdamW,
    "radam": optim.RAdam,
    "adamax": optim.Adamax,
    "nadam": optim.NAdam,
    "adagrad": optim.Adagrad,
    "adadelta": optim.Adadelta,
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


def configure(network: nn.Module, config: Config, trainer: Any) -> Any:
    """Build a network's optimizers and any schedulers, in the form that `configure_optimizers` returns.

    `trainer` is the running Trainer, which knows the number of steps and the epochs so far.
    """
    own, options = config.trainer, dict(config.trainer.optimizer)
    rate, schedule = float(own.learning_rate), own.learning_rate_scheduler
    optimizers = _optimizers(network, options.pop("type"), rate, options)
    warms_up = schedule.warmup_fraction or schedule.warmup_steps or schedule.warmup_evaluations
    if not (schedule.decay or warms_up or schedule.reduce_on_plateau):
        return optimizers
    factor = rate_factor(schedule, trainer.estimated_stepping_batches or 1, rate)
    if schedule.reduce_on_plateau:
        factor = with_plateaus(factor, config, lambda: trainer.history)
    return optimizers, [
        {"scheduler": optim.lr_scheduler.LambdaLR(each, factor), "interval": "step"} for each in optimizers
    ]
