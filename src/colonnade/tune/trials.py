"""One trial: train a variant of the config, and score it on the rows that all trials hold out."""

import math
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from colonnade.config.config import Config
from colonnade.config.search.section import Search
from colonnade.config.search.variants import Variant, silenced, vary
from colonnade.engine.callbacks import Callback
from colonnade.engine.task import Task
from colonnade.engine.trainer import Trainer
from colonnade.errors import ColonnadeError, ConfigError, DataError, TrainingError
from colonnade.features.windows import views, windowed
from colonnade.learners.neural.plan import settle
from colonnade.metrics.figures import metrics
from colonnade.predict.predictor import Compute
from colonnade.predict.scores import log_key
from colonnade.storage.save import to_files
from colonnade.training.encoding import EncodedTables, encoding_key
from colonnade.training.fit import TrainingOptions, encode, fit
from colonnade.training.splitting import Tables, search_tables

KEPT_ENCODINGS = 4  # Each is a copy of the table on the temporary disk.

Judge = Callable[[range, float], bool]  # Whether to prune, given the rungs passed and the best score.


@dataclass(frozen=True)
class Job:
    """A trial to run: its number, its parameters' values, the best score so far, and when it must end."""

    number: int
    values: dict[str, Any]
    to_beat: float | None
    deadline: float | None  # On the wall clock, which processes share.


@dataclass
class Outcome:
    """How a trial ended, and what it scored."""

    state: str  # complete, pruned or failed. Those that are to be redone: time_limit and interrupted.
    parameters: dict[str, Any]
    metric_score: float | None = None
    epoch_scores: list[float] = field(default_factory=list)
    validation: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    error: str | None = None
    # Only a trial that may be the best has its config here, and the files of its model's folder.
    config: dict[str, Any] | None = None
    model: dict[str, bytes] | None = None


class _Pruner(Callback):
    def __init__(self, search: Search, judge: Judge) -> None:
        self.objective, self.pruning, self.judge = search.objective, search.pruning, judge
        self.start, self.passed = time.monotonic(), 0
        self.scores: list[float] = []
        self.best: float | None = None
        self.pruned = False

    def on_train_epoch_end(self, trainer: Trainer, task: Task) -> None:
        key = log_key(self.objective.output_feature, self.objective.metric)
        self.scores.append(score := trainer.history[-1]["validation"].get(key, math.nan))
        if math.isfinite(score) and self.objective.better(score, self.best):
            self.best = score
        share = trainer.global_step / (trainer.estimated_stepping_batches or math.inf)
        done = {"share": share, "epochs": len(self.scores), "seconds": time.monotonic() - self.start}
        reached = int(done[self.pruning.unit] / self.pruning.rung + 1e-9)
        if self.best is not None and reached > self.passed and self.pruning.type != "none":
            poor, self.passed = self.judge(range(self.passed + 1, reached + 1), self.best), reached
            if poor and share < 1:  # One that has done all the work may as well be scored.
                self.pruned = trainer.should_stop = True


@dataclass
class Trials:
    """Runs trials in one process. Those that read the columns alike share the encoded rows."""

    search: Search
    given: Tables
    seed: int
    compute: Compute
    callbacks: Sequence[Callback] = ()
    _encodings: dict[str, tuple[Tables, EncodedTables, ExitStack]] = field(default_factory=dict, init=False)

    def encoded(self, config: Config) -> tuple[Tables, EncodedTables]:
        """Return the split tables and their encoded rows for a config, from the cache if they are in it."""
        key = encoding_key(config)
        if key not in self._encodings:
            if len(self._encodings) == KEPT_ENCODINGS:
                self._encodings.pop(next(iter(self._encodings)))[2].close()
            views(config)  # Raises if the config's windows are invalid.
            validation = self.given.validation and windowed(self.given.validation, config)
            tables = search_tables(
                Tables(windowed(self.given.training, config), validation), config, self.seed
            )
            options = TrainingOptions(self.compute, self.seed)
            with ExitStack() as caches, options.runtime.session(self.seed):
                encoded = encode(config, tables, options, caches)
                if not encoded.validation.rows:
                    raise DataError(
                        f"No row of {(tables.validation or tables.training).name} is left to compare the "
                        "trials on. There are too few rows with a target: add some, or give a validation set."
                    )
                self._encodings[key] = tables, encoded, caches.pop_all()
        self._encodings[key] = found = self._encodings.pop(key)  # The least recently used goes first.
        return found[:2]

    def close(self) -> None:
        """Drop the encoded rows, and remove their files."""
        while self._encodings:
            self._encodings.popitem()[1][2].close()

    def run(self, job: Job, judge: Judge) -> Outcome:
        """Train and score one trial. An error or Ctrl-C is not raised, but told in the outcome."""
        start, outcome = time.monotonic(), Outcome("failed", job.values)
        try:
            with silenced():
                self._train(job, judge, outcome)
        except KeyboardInterrupt:
            outcome.state = "interrupted"
        except Exception as error:
            outcome.state, outcome.error = "failed", _cause(error)
        outcome.seconds = time.monotonic() - start
        return outcome

    def _train(self, job: Job, judge: Judge, outcome: Outcome) -> None:
        search, objective = self.search, self.search.objective
        variant = search.variant(job.values)
        outcome.parameters = variant.values
        if not search.compares(variant.config):
            raise ConfigError(f"These values change how {objective.metric} is measured. Use another metric.")
        tables, encoded = self.encoded(variant.config)
        variant = self._limited(variant, encoded)
        own, left = variant.config.trainer.time_limit or math.inf, (job.deadline or math.inf) - time.time()
        limit = None if min(own, left) == math.inf else max(min(own, left), 1e-6)
        pruner = _Pruner(search, judge)
        options = TrainingOptions(
            self.compute, self.seed, time_limit=limit, callbacks=[*self.callbacks, pruner]
        )
        trained, statistics, _ = fit(objective.measured_by(variant.config), tables, options, encoded)
        assert statistics is not None
        outcome.epoch_scores, stopped = pruner.scores, statistics["stopped"]
        if stopped == "interrupted" or (stopped == "time_limit" and left < own):
            outcome.state = stopped
        elif pruner.pruned:
            outcome.state, outcome.metric_score = "pruned", pruner.best
        else:
            outcome.validation = {name: metrics(own) for name, own in statistics["final_validation"].items()}
            if not math.isfinite(score := outcome.validation[objective.output_feature][objective.metric]):
                raise TrainingError(
                    f"Its {objective.metric} is undefined on the validation rows. Add rows, or choose "
                    "another hyperopt.metric."
                )
            if objective.better(score, job.to_beat) or score == job.to_beat:
                outcome.config, outcome.model = variant.raw, to_files(trained)
            outcome.state, outcome.metric_score = "complete", score

    def _limited(self, variant: Variant, encoded: EncodedTables) -> Variant:
        """Write a scheduler's `max_t` into the config, so that training it again gives the same model."""
        pruning, config = self.search.pruning, variant.config
        if pruning.limit is None:
            return variant
        trainer = settle(config, encoded.layout.under(config), encoded.training.rows).trainer
        key, own, limit = "time_limit", trainer.time_limit or math.inf, pruning.limit
        if pruning.unit == "epochs" and trainer.train_steps:
            step_rows = int(trainer.batch_size) * trainer.gradient_accumulation_steps
            key, own = "train_steps", trainer.train_steps
            limit *= math.ceil(encoded.training.rows / step_rows)
        elif pruning.unit == "epochs":
            key, own = "epochs", int(trainer.epochs)
        if own <= limit:
            return variant
        return replace(vary(variant.raw, {key: ("trainer", key)}, {key: limit}), values=variant.values)


def _cause(error: Exception) -> str:
    if isinstance(error, ColonnadeError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {place.filename}, line {place.lineno}: {error}"
