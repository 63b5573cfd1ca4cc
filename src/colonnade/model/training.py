"""From tables to a trained network."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from colonnade.config.resolve import Config
from colonnade.data.cache import Cache
from colonnade.engine.callbacks import Callback
from colonnade.engine.fit import check_same_run
from colonnade.engine.runtime import Runtime, module_mode
from colonnade.engine.shares import dealt
from colonnade.engine.trainer import Trainer
from colonnade.errors import ConfigError, for_files, quote
from colonnade.features.layout import Layout
from colonnade.features.reader import Reader
from colonnade.model import saved
from colonnade.model.batch_sizes import default_batch_size
from colonnade.model.encoded import Encoded
from colonnade.model.encoding import TrainingRows, array_name
from colonnade.model.frozen import Embedder
from colonnade.model.identity import STATISTICS, EarlierRun, earlier_run, identify, round_to
from colonnade.model.loaders import TrainingBatches, ValidationBatches, hold_out, rebalanced
from colonnade.model.model_type import ModelType
from colonnade.model.plan import deals_folds, precision_for, settle, threads_for
from colonnade.model.run_folder import RunFolder
from colonnade.model.scores import by_output, log_key
from colonnade.model.shared_cache import SharedCache
from colonnade.model.splitting import Tables
from colonnade.model.step import output_schema
from colonnade.model.validation import MAX_LOGITS, Statistics, Validation
from colonnade.registry import lookup

logger = logging.getLogger("colonnade")


@dataclass(frozen=True)
class RunOptions:
    seed: int
    runtime: Runtime
    folder: RunFolder | None = None
    resume: bool = False
    deadline: float | None = None  # On the monotonic clock.
    callbacks: Sequence[Callback] = ()
    progress: bool = True


@dataclass
class Prepared:
    """A network at its random start, and the batches that train and validate it."""

    network: ModelType
    batches: TrainingBatches
    held_out: ValidationBatches | None
    identity: dict[str, str]
    rows: dict[str, int]
    notices: list[str]


def encode(config: Config, tables: Tables, options: RunOptions, caches: ExitStack) -> Encoded:
    """The caches last as long as `caches` does."""
    group, folder = options.runtime.group, options.folder
    earlier = group.first(partial(earlier_run, folder)) if options.resume and folder else EarlierRun()
    layout = Layout(config, earlier.format_version)
    for source in filter(None, (tables.validation, tables.test)):  # A missing column shouldn't wait.
        source.locate([feature.spec.column for feature in layout.features])
    training = TrainingRows(tables.training, config, layout, group, options.progress)
    training.fit()
    if earlier.statistics:
        round_to(layout, earlier.statistics)
    output_schema(layout, logits=True)
    if tables.test is not None:
        Reader(layout.features, tables.test).check()  # Nor should an ambiguous spelling, or another unit.
    cache = training.encode(caches.enter_context(Cache()), training=True)
    validation_cache = SharedCache(Cache(), [], group)
    notices = training.notices
    if tables.validation is not None:
        Reader(layout.features, tables.validation).check()
        validation = TrainingRows(tables.validation, config, layout, group, options.progress)
        validation_cache = validation.encode(caches.enter_context(Cache()), training=False)
        notices += validation.notices
        if not validation_cache.rows:
            notices.append(f"No validation row of {tables.validation.name} has a target, so none is used.")
    return Encoded(layout, cache, validation_cache, notices)


def prepare(config: Config, encoded: Encoded, options: RunOptions, caches: ExitStack) -> Prepared:
    layout, cache, validation_cache = encoded.layout_for(config), encoded.training, encoded.validation
    identity = identify(config, layout, (cache, validation_cache), options.seed)
    epoch_rows = rebalanced(cache, layout.outputs[0].name, config.preprocessing, options.seed)
    config = settle(config, layout, cache.rows if epoch_rows is None else len(epoch_rows))
    network, trainer = saved.build_network(config, layout), config.trainer
    bucketing = _bucketing(layout, cache, trainer.bucketing_field)
    embedder = Embedder(network, options.runtime, caches, options.progress)
    cache, validation_cache = embedder.run(cache, validation_cache)
    bucketing = [embedder.renamed(name) for name in bucketing]
    folds = hold_out(
        cache.rows if deals_folds(config) and not validation_cache.rows else 0, network.members, options.seed
    )
    batch_size = int(trainer.batch_size)
    held_out, size = None, default_batch_size(layout, trainer, options.runtime)
    if cache.ragged and not isinstance(trainer.eval_batch_size, int):  # What trains will fit.
        size = min(size, batch_size)
    if validation_cache.rows:
        held_out = ValidationBatches(validation_cache, None, size, trainer.eval_steps)
    elif folds.size:
        held_out = ValidationBatches(cache, folds, size, trainer.eval_steps)
    step_rows = batch_size * trainer.gradient_accumulation_steps
    batches = TrainingBatches(
        cache, epoch_rows, folds, batch_size, step_rows, trainer.should_shuffle, options.seed, bucketing
    )
    rows = {
        "training": cache.rows,
        "validation": validation_cache.rows,
        "held_out_by_each_member": folds.shape[1],
    }
    return Prepared(network, batches, held_out, identity, rows, list(dict.fromkeys(encoded.notices)))


def _bucketing(layout: Layout, cache: SharedCache, field: str | None) -> list[str]:
    """The cache's arrays whose lengths sort the training rows."""
    if field is None:
        return cache.ragged
    name = array_name("input", layout.places[field][0])
    if name not in cache.ragged:
        raise ConfigError(
            f"trainer.bucketing_field: the cells of {quote(field)} all have one length. Name a text, "
            "sequence, timeseries or audio input, or remove the key."
        )
    return [name]


def make_trainer(prepared: Prepared, options: RunOptions) -> Trainer:
    config = prepared.network.config
    own, validates = config.trainer, prepared.held_out is not None
    field, metric = own.validation_field or "", own.validation_metric or ""
    higher = any(
        lookup("metric", metric, output.type).cls.higher_is_better
        for output in config.output_features
        if output.name == field and any(each["type"] == metric for each in output.metrics)
    )
    penalty = (own.regularization_type or "").split("_")
    runtime = options.runtime
    trainer = Trainer(
        max_epochs=None if own.train_steps else int(own.epochs),
        max_steps=own.train_steps,
        time_limit=options.deadline and max(options.deadline - time.monotonic(), 1e-6),
        device=options.runtime.device,
        workers=1,
        threads=runtime.threads
        or threads_for(prepared.network, prepared.batches.batch_size // runtime.group.size, runtime),
        mixed_precision=precision_for(prepared.network, prepared.batches.batch_size, runtime),
        accumulate_grad_batches=own.gradient_accumulation_steps,
        clip_global_norm=own.gradient_clipping.clipglobalnorm,
        clip_norm=own.gradient_clipping.clipnorm,
        clip_value=own.gradient_clipping.clipvalue,
        l1=own.regularization_lambda if "l1" in penalty else 0.0,
        l2=own.regularization_lambda if "l2" in penalty else 0.0,
        average_decay=float(own.average_decay),
        monitor=log_key(field, metric) if validates else None,
        mode="max" if higher else "min",
        patience=own.early_stop if validates and own.early_stop > 0 else None,
        default_root_dir=options.folder.path if options.folder else None,
        steps_per_checkpoint=own.steps_per_checkpoint or None,
        callbacks=options.callbacks,
        progress=options.progress,
    )
    # The run's own workers are there already.
    trainer.runtime = replace(trainer.runtime, group=runtime.group)
    return trainer


def _finish(network: ModelType, held_out: ValidationBatches | None, runtime: Runtime) -> Statistics:
    """Calibrate the weights that were kept, and score them on the held-out rows."""
    statistics: Statistics = {}
    if held_out is not None:
        scores = partial(network.scores, overall=True)
        validation = Validation(network.layout, scores, MAX_LOGITS, runtime.group)
        with torch.no_grad(), module_mode(network, training=False):
            for _, batch in dealt(held_out, runtime.group):
                validation.update(batch, network.held_out_logits(runtime.move(batch)))
            statistics = validation.result(network.config.total_name)[0]
    for feature in network.layout.outputs:
        if notice := feature.calibration_notice(held_out is not None):
            logger.warning(notice)
    return statistics


def train(
    config: Config, tables: Tables, options: RunOptions, encoded: Encoded | None = None
) -> tuple[saved.Trained, dict[str, Any] | None]:
    """The network and its training statistics, which are None where a resumed run had finished already."""
    start = time.monotonic()
    with (
        replace(options.runtime, threads=options.runtime.threads or 1).session(options.seed),
        ExitStack() as caches,
    ):
        prepared = prepare(config, encoded or encode(config, tables, options, caches), options, caches)
        network, folder, group = prepared.network, options.folder, options.runtime.group
        if folder is not None and options.resume and group.first(lambda: folder.finished):
            finished = group.first(partial(saved.load, folder.model))
            check_same_run(finished.run, prepared.identity, folder.model)
            logger.info(f"The run in {folder.path} is finished already.")
            return finished, None
        for notice in prepared.notices:
            logger.warning(notice)
        trainer = make_trainer(prepared, options)
        weights = sum(weight.numel() for weight in network.parameters() if weight.requires_grad)
        if group.size > 1 and not weights and network._learns():
            raise ConfigError(
                f"workers: the model type {quote(config.model_type)} has no trainable weights, and workers "
                "share only gradients. Train it on one worker."
            )
        where = f"the {trainer.runtime.device}" if group.size == 1 else f"{group.size} workers"
        if network._learns():
            logger.info(f"Training {weights:,} weights on {prepared.rows['training']:,} rows, on {where}.")
            trainer.fit(
                network,
                prepared.batches,
                prepared.held_out,
                resume=options.resume,
                identity=prepared.identity,
            )
        with trainer.runtime.session():
            final = _finish(network.to(trainer.runtime.device), prepared.held_out, trainer.runtime)
    history = trainer.history
    statistics = {
        "training": by_output([epoch["training"] for epoch in history]),
        "validation": by_output([epoch["validation"] for epoch in history]),
        "epochs": [
            {key: epoch[key] for key in ("epoch", "step", "seconds", "learning_rate")} for epoch in history
        ],
        "final_validation": final,
        "best_epochs": trainer.best_epochs,
        "stopped": trainer.state.stopped or "completed",
        "rows": prepared.rows,
        "seconds": time.monotonic() - start,
        "notices": for_files(prepared.notices),
    }
    run = {name: value for name, value in prepared.identity.items() if name != STATISTICS}
    return saved.Trained(network, run), statistics
