"""Training as one plain function, `fit`: from a config and tables to a fitted model and its statistics."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from colonnade.config.config import Config
from colonnade.engine.callbacks import Callback
from colonnade.engine.distributed.shares import dealt
from colonnade.engine.loop import check_same_run
from colonnade.engine.runtime import Runtime, module_mode
from colonnade.engine.trainer import Trainer
from colonnade.errors import ConfigError, for_files, quote
from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout
from colonnade.features.reader import Reader
from colonnade.learners.neural.compression.training import compressing
from colonnade.learners.neural.frozen import Embedder, Embeddings
from colonnade.learners.neural.lessons import held_out_lessons
from colonnade.learners.neural.loaders import (
    MAX_HELD_OUT_ROWS,
    Rows,
    TrainingBatches,
    ValidationBatches,
    evened,
    hold_out,
    hold_out_groups,
    rebalanced,
)
from colonnade.learners.neural.model_type import ModelType
from colonnade.learners.neural.plan import (
    alone,
    deals_folds,
    default_batch_size,
    ignoring,
    precision_for,
    runtime_for,
    settle,
    threads_for,
)
from colonnade.learners.neural.predictor import Neural, build_network, runtime_of
from colonnade.learners.neural.schedules import higher_is_better
from colonnade.learners.neural.validation import MAX_LOGITS, Validation
from colonnade.learners.neural.word_vectors import load_word_vectors, with_vector_widths
from colonnade.learners.sample import FEWEST_ROWS, INNER_PARTS, Sample, fold_count
from colonnade.learners.shared_cache import SharedCache, array_name
from colonnade.predict.blend import Blend
from colonnade.predict.decoder import Predictions
from colonnade.predict.fitted import FittedModel
from colonnade.predict.predictor import Compute, check_seed
from colonnade.predict.scores import Scores, by_output, log_key, summarize
from colonnade.report.writing import check_explain
from colonnade.storage.load import load
from colonnade.storage.run_folder import RunFolder
from colonnade.system.group import available_cores
from colonnade.tables.cache import Cache
from colonnade.tables.folds import count_groups
from colonnade.training.blending import Blending, Chosen, can_blend
from colonnade.training.encoding import EncodedTables, TrainingRows, notices_of, repeats_of
from colonnade.training.identity import STATISTICS, EarlierRun, earlier_run, identify, round_to
from colonnade.training.splitting import Tables
from colonnade.training.warm.weights import draw_towards

logger = logging.getLogger("colonnade")

FINISH_SHARE = 0.9  # Of the time that is left for a blend's network. The rest is for weighing the learners.


class Choices(NamedTuple):
    """What the validation rows of a fit chose, which a second fit on more rows then keeps to."""

    config: Config  # As it was settled.
    epochs: int
    blend: Chosen
    lined: list[str]  # The number outputs whose learners learned what a straight line left.


class Trained(NamedTuple):
    """What `fit` gives. The statistics and the choices are None where a resumed run had finished already."""

    model: FittedModel
    statistics: dict[str, Any] | None = None
    choices: Choices | None = None


@dataclass(frozen=True)
class TrainingOptions:
    """How a model is trained, apart from its config. `Model.train` documents each option."""

    compute: Compute
    seed: int = 42
    folder: RunFolder | None = None
    time_limit: float | None = None
    resume: bool = False
    overwrite: bool = False
    callbacks: Sequence[Callback] = ()
    needs_test: bool = False  # Whether to set test rows aside, if none are given.
    report: bool = False
    explain: bool = False
    fixed: Sequence[FeatureType] = ()  # Features that are fitted already, and are taken as they are.
    start: FittedModel | None = None  # The network starts from this model's weights.
    origin: str = ""  # What identifies the model that a warm start begins with.
    choices: Choices | None = None  # With these, nothing is validated.
    started: float = field(default_factory=time.monotonic)  # The time limit counts from here.

    def __post_init__(self) -> None:
        check_seed(self.seed)
        object.__setattr__(self, "seed", int(self.seed))
        check_explain(self.explain, self.report and self.folder is not None)
        limit = self.time_limit
        if limit is not None and not (isinstance(limit, int | float) and limit > 0):
            raise ConfigError(f"time_limit must be a number of seconds above 0, not {quote(limit)}.")
        if self.resume and self.folder is None:
            raise ConfigError("resume needs the output_directory of the run that was stopped.")

    @cached_property
    def runtime(self) -> Runtime:
        """The device and the threads that `compute` stands for on this rank."""
        return runtime_of(self.compute)


@dataclass
class Prepared:
    """A network at its random start, and the batches that train and validate it."""

    network: ModelType
    batches: TrainingBatches
    held_out: ValidationBatches | None
    identity: dict[str, str]
    rows: dict[str, int]
    notices: list[str]
    blending: Blending | None = None


def encode(config: Config, tables: Tables, options: TrainingOptions, caches: ExitStack) -> EncodedTables:
    """Fit the features and encode the tables. The encoded rows stay on disk until `caches` is closed."""
    group, folder = options.runtime.group, options.folder
    earlier = group.first(partial(earlier_run, folder)) if options.resume and folder else EarlierRun()
    layout = Layout.of(config, earlier.format_version)
    if options.start:
        layout.go_on_from(options.start.layout)
    for source in filter(None, (tables.validation, tables.test)):  # A missing column shouldn't wait.
        source.locate([feature.spec.column for feature in layout.features])
    training = TrainingRows(tables.training, config, layout, options.compute)
    profile = training.fit(options.fixed)
    if earlier.statistics:
        round_to(layout, earlier.statistics)
    Predictions(layout, logits=True)  # It refuses outputs whose columns would have one name.
    if tables.test is not None:
        Reader(layout.features, tables.test).check()  # Nor should an ambiguous spelling, or another unit.
    cache = training.encode(caches.enter_context(Cache()), training=True)
    for name, repeats in repeats_of(cache, layout).items():
        profile["columns"][name]["repeats"] = repeats
    validation_cache = SharedCache(Cache(), [], group)
    validation = None
    if tables.validation is not None:
        Reader(layout.features, tables.validation).check()
        validation = TrainingRows(tables.validation, config, layout, options.compute)
        validation_cache = validation.encode(caches.enter_context(Cache()), training=False)
    notices = notices_of(training, validation)
    if validation and not validation_cache.rows:
        notices.append(f"No validation row of {validation.source.name} has a target, so none is used.")
    embeddings = Embeddings(caches.enter_context(ExitStack()))
    return EncodedTables(layout, cache, validation_cache, notices, profile, embeddings)


def prepare(config: Config, encoded: EncodedTables, options: TrainingOptions) -> Prepared:
    """Settle the config's open choices, build the network, and deal the encoded rows into batches."""
    config = config if options.start else with_vector_widths(config)
    layout, cache, validation_cache = encoded.layout.under(config), encoded.training, encoded.validation
    chosen, sample = options.choices, None
    # A run of format 1 is resumed as the network that it began as.
    if config.blends and not (
        layout.outputs[0].format_version >= 2
        and can_blend(config, layout, cache.rows)
        and (not chosen or chosen.blend)
    ):
        config = alone(config)
    identity = identify(config, layout, (cache, validation_cache), options.seed)
    identity |= {"model to start from": options.origin} if options.origin else {}
    epoch_rows = rebalanced(cache, layout.outputs[0].name, config.preprocessing, options.seed)
    if config.blends:
        # A second fit with one fold must hold no row out, so copies of some stand in as its validation rows.
        is_single = chosen and (
            deadline_of(config, options) < math.inf or fold_count(config, cache.rows, False) == 1
        )
        sample = Sample.take(config, layout, cache, cache if is_single else validation_cache, options.seed)
    if chosen:
        config = chosen.config
    else:
        held = len(sample.folds.held) if sample else 1
        config = settle(config, layout, cache.rows if epoch_rows is None else len(epoch_rows), held)
        config = ignoring(config, sample.junk(layout)) if sample else config
    layout = layout.under(config) if sample else layout
    if options.start:
        layout.architectures = dict(options.start.layout.architectures)
    network, trainer = build_network(config, layout), config.trainer
    if options.start:
        draw_towards(network, options.start, 1.0)
    else:
        load_word_vectors(network)
    bucketing = _bucketing(layout, cache, trainer.bucketing_field)
    embedder = Embedder(network, options.runtime, encoded.embeddings, options.compute.progress)
    cache, validation_cache = embedder.run(cache, validation_cache)
    bucketing = [embedder.renamed(name) for name in bucketing]
    folds = watched = np.zeros((network.members, 0), np.int64)
    if not (validation_cache.rows or chosen) and (sample or deals_folds(config)):
        folds, watched = _held_by_members(network, cache, sample, options.seed)
    batch_size = int(trainer.batch_size)
    held_out, size = None, default_batch_size(layout, trainer, options.runtime)
    if cache.ragged and not isinstance(trainer.eval_batch_size, int):  # What trains will fit.
        size = min(size, batch_size)
    if validation_cache.rows:
        held_out = ValidationBatches(validation_cache, None, size, trainer.eval_steps)
    elif folds.size:
        held_out = ValidationBatches(cache, watched, size, trainer.eval_steps)
    step_rows = batch_size * trainer.gradient_accumulation_steps
    batches = TrainingBatches(
        cache, epoch_rows, folds, batch_size, step_rows, trainer.should_shuffle, options.seed, bucketing
    )
    rows = {
        "training": cache.rows,
        "validation": validation_cache.rows,
        "held_out_by_each_member": folds.shape[1],
    }
    kept = (chosen.blend, chosen.lined) if chosen else ({}, [])
    blending = Blending(config, layout, sample, epoch_rows, options.runtime.group, *kept) if sample else None
    return Prepared(
        network, batches, held_out, identity, rows, list(dict.fromkeys(encoded.notices)), blending
    )


def _held_by_members(
    network: ModelType, cache: SharedCache, sample: Sample | None, seed: int
) -> tuple[Rows, Rows]:
    """Return the rows that each member doesn't train on, and those of them that it is validated on."""
    members, groups = network.members, cache.groups()
    if groups is not None and sample:
        return evened(sample.groups_held_by_members(members, groups), seed)
    if groups is not None and cache.rows >= FEWEST_ROWS:
        count_groups(groups, INNER_PARTS, network.config.preprocessing.group)
        return evened(hold_out_groups(groups, members, seed), seed)
    if sample is None:
        return (rows := hold_out(cache.rows, members, seed)), rows
    rows = sample.numbers[sample.held_by_members(members)]
    return rows, rows[:, :: -(-rows.shape[1] // MAX_HELD_OUT_ROWS)]


def _bucketing(layout: Layout, cache: SharedCache, column: str | None) -> list[str]:
    """Return the names of the cache's arrays whose lengths sort the training rows into batches."""
    if column is None:
        return cache.ragged
    name = array_name("input", layout.places[column][0])
    if name not in cache.ragged:
        raise ConfigError(
            f"trainer.bucketing_field: the cells of {quote(column)} all have one length. Name a text, "
            "sequence, timeseries or audio input, or remove the key."
        )
    return [name]


class _StopAfter(Callback):
    """Ends training after so many epochs, with the learning rates that a longer run would have had."""

    def __init__(self, epochs: int) -> None:
        self.epochs = epochs

    def on_train_epoch_end(self, trainer: Any, task: Any) -> None:
        trainer.should_stop = len(trainer.history) >= self.epochs


def deadline_of(config: Config, options: TrainingOptions) -> float:
    """Return when training must end, on the clock of `time.monotonic`."""
    return options.started + (options.time_limit or config.trainer.time_limit or math.inf)


def make_trainer(prepared: Prepared, options: TrainingOptions) -> Trainer:
    """Return the engine's Trainer with the settings of the config's `trainer` section."""
    config = prepared.network.config
    own, validates = config.trainer, prepared.held_out is not None
    watched, metric = own.validation_field or "", own.validation_metric or ""
    epoch_steps = len(prepared.batches) / own.gradient_accumulation_steps
    every = math.ceil(epoch_steps / own.checkpoints_per_epoch) if own.checkpoints_per_epoch else None
    penalty = (own.regularization_type or "").split("_")
    runtime = runtime_for(
        prepared.network, prepared.batches.batch_size, options.runtime, options.compute.device
    )
    left = deadline_of(config, options) - time.monotonic()
    trainer = Trainer(
        max_epochs=None if own.train_steps else int(own.epochs),
        max_steps=own.train_steps,
        time_limit=max(left * (FINISH_SHARE if prepared.blending else 1), 1e-6) if left < math.inf else None,
        device=runtime.device,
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
        monitor=log_key(watched, metric) if validates else None,
        mode="max" if higher_is_better(config) else "min",
        patience=int(own.early_stop) if validates and int(own.early_stop) > 0 else None,
        default_root_dir=options.folder.path if options.folder else None,
        steps_per_checkpoint=own.steps_per_checkpoint or every,
        callbacks=[
            *compressing(prepared.network),
            *([_StopAfter(options.choices.epochs)] if options.choices else options.callbacks),
        ],
        progress=options.compute.progress,
    )
    # The run's own workers are there already.
    trainer.runtime = replace(trainer.runtime, group=runtime.group)
    return trainer


def _finish(network: ModelType, held_out: ValidationBatches | None, runtime: Runtime) -> list[Scores]:
    """Calibrate the weights that were kept, and score them on the held-out rows."""
    if held_out is None:
        return []
    validation = Validation(network.layout, partial(network.scores, overall=True), MAX_LOGITS, runtime.group)
    with torch.no_grad(), module_mode(network, training=False):
        for _, batch in dealt(held_out, runtime.group):
            validation.update(batch, network.batch_logits(runtime.move(batch)))
        validation.result()
    return validation.members[0]  # It has taken in the other members' scores.


def fit(
    config: Config, tables: Tables, options: TrainingOptions, encoded: EncodedTables | None = None
) -> Trained:
    """Train a model, and return it with its training statistics.

    `encoded` are the tables as `encode` gave them, where several runs share them.
    """
    start = time.monotonic()
    with (
        replace(options.runtime, threads=options.runtime.threads or 1).session(options.seed),
        ExitStack() as caches,
    ):
        encoded = encoded or encode(config, tables, options, caches)
        prepared = prepare(config, encoded, options)
        network, folder, group = prepared.network, options.folder, options.runtime.group
        if folder is not None and options.resume and group.first(lambda: folder.finished):
            finished = group.first(partial(load, folder.model))
            check_same_run(finished.run, prepared.identity, folder.model)
            logger.info(f"The run in {folder.path} is finished already.")
            return Trained(finished)
        for notice in prepared.notices:
            logger.warning(notice)
        if blending := prepared.blending:
            threads = options.compute.threads or available_cores()
            blending.learn(options.seed, threads, deadline_of(config, options), encoded.lessons)
            network.trends = blending.trends
        trainer, began = make_trainer(prepared, options), time.monotonic()
        weights = sum(weight.numel() for weight in network.parameters() if weight.requires_grad)
        if group.size > 1 and not weights and network._learns():
            raise ConfigError(
                f"workers: the model type {quote(config.model_type)} has no trainable weights, and workers "
                "share only gradients. Train it on one worker."
            )
        where = f"the {trainer.runtime.device}" if group.size == 1 else f"{group.size} workers"
        trains = network._learns() and not (blending and blending.was_interrupted)
        if trains:
            logger.info(
                f"Training a network of {weights:,} weights on {prepared.rows['training']:,} rows, "
                f"on {where}."
            )
            trainer.fit(
                network,
                prepared.batches,
                prepared.held_out,
                resume=options.resume,
                identity=prepared.identity,
            )
        with trainer.runtime.session():
            network, network.trends = network.to(trainer.runtime.device), {}
            blend, learners = None, dict[str, Any]()
            if blending is None:
                scores = _finish(network, prepared.held_out, trainer.runtime)
            elif options.choices:
                blend, scores = None if blending.was_interrupted else blending.as_chosen(), []
            else:
                if trains and group.leads:
                    lessons = held_out_lessons(network, blending.sample, trainer.runtime)
                    blending.add_network(lessons, time.monotonic() - began)
                blend, scores, learners = blending.finish()
            final = summarize(scores) if scores else {}
            chosen = blending.choices(blend) if blending and blend and not options.choices else {}
        network._after_fit()
        for feature in network.layout.outputs:
            if doubt := feature.calibration_notice(prepared.held_out is not None):
                logger.warning(doubt)
    stopped = "interrupted" if blending and blending.was_interrupted else trainer.state.stopped or "completed"
    if blending and blending.ran_out_of_time and (options.choices or stopped in ("completed", "early_stop")):
        stopped = "time_limit"
    history = trainer.history
    statistics = {
        "training": by_output([epoch["training"] for epoch in history]),
        "validation": by_output([epoch["validation"] for epoch in history]),
        "epochs": [
            {key: epoch[key] for key in ("epoch", "step", "seconds", "learning_rate")} for epoch in history
        ],
        "final_validation": final,
        "best_epochs": trainer.best_epochs,
        "learners": learners,
        "stopped": stopped,
        "rows": prepared.rows,
        "seconds": time.monotonic() - start,
        "notices": for_files(prepared.notices),
    }
    run = {name: value for name, value in prepared.identity.items() if name != STATISTICS}
    lined = [name for name, own in blend.trends.items() if any(each.slope for each in own)] if blend else []
    answers = {each.feature.name: each.answers.result() for each in scores if each.answers}
    model = fitted_model(network, config, encoded.profile | {"answers": answers}, run, blend)
    epochs = round(float(np.median(trainer.best_epochs))) if trainer.best_epochs else len(history)
    return Trained(model, statistics, Choices(network.config, epochs, chosen, lined))


def fitted_model(
    network: ModelType,
    requested: Config,
    profile: dict[str, Any],
    run: dict[str, str],
    blend: Blend | None = None,
) -> FittedModel:
    """Return a trained network as a fitted model. `requested` is its config before that was settled."""
    config = network.config
    return FittedModel(
        config, network.layout, requested.to_dict(), profile, config.plugins(), run, blend, Neural(network)
    )
