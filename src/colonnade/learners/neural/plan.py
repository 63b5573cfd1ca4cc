"""The settings that say "auto", settled once the table's size is known."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import nn

from colonnade.config.config import NETWORK, PRESETS, Config
from colonnade.config.features import InputConfig
from colonnade.config.protocols import AdjustsPlan, PlansEnsemble
from colonnade.config.trainer import TrainerConfig
from colonnade.engine.runtime import Runtime
from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout
from colonnade.learners.neural.encoders.sequences import StepEncoder
from colonnade.learners.neural.layers.pretrained import Pretrained
from colonnade.learners.neural.model_type import ModelType
from colonnade.registry import Kind, find, lookup

MAX_EPOCHS = 60
MAX_FULL_BATCH = 65_536
PATIENCE, PATIENT_SHARE = 8, 8  # In folds, a run waits for an eighth of its epochs.
IN_FOLDS = {
    "fast": (4, 0.2),
    "balanced": (2, 1.25),
    "best": (1, 1.5),
}  # Multiples of the batch and of the steps.
LEAN_CURVE, MOST_CURVES = 4, 150
# Multiply-adds in a forward pass that one more thread must have to itself. On less, threads mostly wait.
WORK_PER_THREAD = 10**8
SLOW_ROW_WORK = 10**9
# Multiply-adds in a batch from which bfloat16 pays on a CPU. On far less, its casts can double a step's time.
BFLOAT16_WORK = 10**8
# Those from which a GPU pays: a CPU takes milliseconds for them, as a GPU does to launch a step's kernels.
GPU_WORK = 3 * 10**8
# These are frozen or use each weight many times for a row, so their weights say little of their work.
UNCOUNTED = (Pretrained, StepEncoder, nn.Conv1d, nn.Conv2d, nn.RNNBase, nn.MultiheadAttention)


def _planner(config: Config) -> PlansEnsemble | None:
    combiner = config.combiner and lookup("combiner", config.combiner["type"]).cls
    return combiner if isinstance(combiner, PlansEnsemble) else None


def deals_folds(config: Config) -> bool:
    """Return whether the model is an ensemble whose members each hold out rows of their own."""
    return _planner(config) is not None


def has_folds(config: Config) -> bool:
    """Return whether no validation set is needed: the members have folds, or the model has no use for one."""
    if deals_folds(config) or not config.has_network:
        return True
    return not lookup("model_type", config.model_type).cls._needs_validation(config)


def _plain_plan(layout: Layout, rows: int) -> dict[str, Any]:
    """Return the plan of a model with no recipe of its own. It is long, since early stopping ends it."""
    return {"batch_size": 32 if rows < 2_000 else 128 if rows < 500_000 else 512, "steps": 10_000}


def _parts(layout: Layout) -> Iterator[tuple[Kind, dict[str, Any], FeatureType]]:
    for feature in layout.features:
        spec = feature.spec
        if isinstance(spec, InputConfig):
            yield "encoder", spec.encoder, feature
        else:
            yield "decoder", feature.output.decoder, feature


def _scaled(plan: dict[str, Any], factor: float) -> dict[str, Any]:
    combiner = dict(plan.get("combiner", {}))
    if "num_members" in combiner:
        combiner["num_members"] = max(int(combiner["num_members"] * factor), 1)
    return plan | {"combiner": combiner, "steps": plan["steps"] * factor}


def _in_folds(plan: dict[str, Any], folds: int, preset: str) -> dict[str, Any]:
    """Return the plan of a member for each fold of a blend. It is long, since validation ends it."""
    batches, steps = IN_FOLDS[preset]
    combiner = plan["combiner"] | {"num_members": folds}
    return plan | {
        "combiner": combiner,
        "batch_size": plan["batch_size"] * batches,
        "steps": plan["steps"] * steps,
    }


def _lean_inputs(config: Config, folds: int) -> list[InputConfig]:
    """Return a blend's inputs with cheaper curves, since the trees see to sharp steps and to wide tables."""
    curves = {
        each.name
        for each in config.input_features
        if each.encoder == {"type": "curve", "embedding_size": None}
    }
    lean = (
        {"type": "squash"} if len(curves) > MOST_CURVES else {"type": "curve", "embedding_size": LEAN_CURVE}
    )
    if len(curves) <= MOST_CURVES and (folds == 1 or config.preset == "best"):
        return config.input_features
    return [
        each.model_copy(update={"encoder": lean}) if each.name in curves else each
        for each in config.input_features
    ]


def ignoring(config: Config, names: Collection[str]) -> Config:
    """Return the config with a network that ignores these inputs, if they have the default encoder."""
    inputs = [
        each.model_copy(update={"encoder": {"type": "ignore"}})
        if each.name in names and each.encoder["type"] == "mixed"
        else each
        for each in config.input_features
    ]
    tied = any(each.tied for each in inputs)  # Those must keep one encoder.
    return config if tied else replace(config, input_features=inputs)


def alone(config: Config) -> Config:
    """Return the config with the network as its one learner."""
    trainer = config.trainer.model_copy(
        update={"early_stop": PATIENCE} if config.trainer.early_stop == "auto" else {}
    )
    return replace(config, learners=[{"type": NETWORK}], trainer=trainer)


def settle(config: Config, layout: Layout, rows: int, folds: int = 1) -> Config:
    """Return the config with each "auto" of its combiner and its training length settled for `rows` rows.

    The combiner makes a plan, each encoder and decoder may adjust it, and the preset scales it. `folds` is
    how many a blend holds out in turn.
    """
    planner = _planner(config)
    plan: dict[str, Any] = {**(planner.plan if planner else _plain_plan)(layout, rows), "layout": layout}
    for kind, section, feature in _parts(layout):  # A part may bring a recipe of its own.
        part = find(kind, section["type"], feature.type)
        if part and isinstance(part.cls, AdjustsPlan):
            plan = part.cls.adjust_plan(plan, section, rows)
    plan = _scaled(plan, factor := PRESETS[config.preset])
    if folds > 1 and "combiner" in plan:
        plan = _in_folds(plan, folds, config.preset)
    combiner, trainer = config.combiner, config.trainer.model_copy()
    if combiner is not None:
        combiner = combiner | {
            key: own for key, own in plan.get("combiner", {}).items() if combiner.get(key) == "auto"
        }
    if trainer.batch_size == "auto":
        size = MAX_FULL_BATCH if trainer.optimizer["type"] == "lbfgs" else plan["batch_size"]
        trainer.batch_size = min(size, trainer.max_batch_size or size)
    epoch_steps = math.ceil(rows / (trainer.batch_size * trainer.gradient_accumulation_steps))
    if epochs := (schedule := trainer.learning_rate_scheduler).warmup_evaluations:
        warmup = max(round(epochs * epoch_steps), schedule.warmup_steps)
        trainer.learning_rate_scheduler = schedule.model_copy(update={"warmup_steps": warmup})
    if trainer.epochs == "auto":
        trainer.epochs = min(max(round(plan["steps"] / epoch_steps), 1), int(MAX_EPOCHS * factor))
    if trainer.average_decay == "auto":
        steps = trainer.train_steps or trainer.epochs * epoch_steps
        trainer.average_decay = round(1 - 1 / min(max(steps / 20, 1), 1000), 4)
    if trainer.early_stop == "auto":
        trainer.early_stop = max(round(trainer.epochs / PATIENT_SHARE), 2) if folds > 1 else PATIENCE
    inputs = _lean_inputs(config, folds) if config.blends else config.input_features
    return replace(config, combiner=combiner, trainer=trainer, input_features=inputs)


def runtime_for(network: ModelType, batch_size: int, runtime: Runtime, device: str) -> Runtime:
    """Return the runtime, on the CPU if the device asked for is "auto" and a batch is too small for a GPU.

    Workers keep the device for which their group was made.
    """
    is_counted = not any(isinstance(part, UNCOUNTED) for part in network.modules())
    is_small = is_counted and batch_size * network._row_work() < GPU_WORK
    stays = device == "auto" and runtime.group.size == 1 and is_small
    return replace(runtime, device=torch.device("cpu")) if stays else runtime


def threads_for(network: ModelType, batch_size: int, runtime: Runtime, spare: int = 0) -> int:
    """Return as many threads as one batch's matrix products can keep busy, leaving `spare` cores alone."""
    cores = runtime.cores - (0 if is_slow(network) else spare)
    return max(1, min(cores, batch_size * network._row_work() // WORK_PER_THREAD))


def precision_for(network: ModelType, batch_size: int, runtime: Runtime) -> bool | Literal["auto"]:
    """Return the Trainer's `mixed_precision`, with "auto" turned off for a small network on a CPU.

    The Trainer's own "auto" asks only what the hardware has.
    """
    asked = network.config.trainer.use_mixed_precision
    small = runtime.device.type == "cpu" and batch_size * network._row_work() < BFLOAT16_WORK
    return False if asked == "auto" and small else asked


def is_slow(network: ModelType) -> bool:
    """Return whether the network is so slow that reading and writing a row cost nothing beside it."""
    return network._row_work() >= SLOW_ROW_WORK


# The network runs on few rows at a time, which stay in the CPU's cache. Files are read in larger pieces.
CPU_BATCH_ROWS, GPU_BATCH_ROWS, CPU_BATCH_BYTES, GPU_BATCH_BYTES = 512, 8192, 2**22, 2**25


def default_batch_size(layout: Layout, trainer: TrainerConfig, runtime: Runtime) -> int:
    """Return how many rows to predict at a time: `eval_batch_size`, or else as many as suit the device."""
    if isinstance(trainer.eval_batch_size, int):
        return trainer.eval_batch_size
    if runtime.device.type == "cpu":
        return min(CPU_BATCH_ROWS, layout.rows_within(CPU_BATCH_BYTES))
    return min(GPU_BATCH_ROWS, layout.rows_within(GPU_BATCH_BYTES))
