"""The Optuna study in SQLite, and the record of each trial that is over."""

import math
import sqlite3
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna import distributions, pruners, samplers
from optuna.trial import TrialState
from sqlalchemy.engine import URL
from sqlalchemy.exc import SQLAlchemyError

from colonnade.config.search.executors import Pruning, Sampling
from colonnade.config.search.section import Search
from colonnade.config.search.spaces import Choices, Space
from colonnade.engine.loop import check_same_run
from colonnade.errors import ConfigError, DataError, TrainingError, quote
from colonnade.system.locks import locked
from colonnade.tables.values import jsonable

Record = dict[str, Any]

RANDOM_TRIALS = 8
STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED}


class Study:
    """Draws each trial's values from an Optuna study, and keeps the trial's record in it.

    A trial counts once its record is written. Any other is redone, under its number and with its draws.

    Args:
        stored: Optuna's study, as `opened` gives it.
        search: The spaces, the sampler and the objective.
        seed: The sampler's seed, unless the search has its own.
        first: The draws of trial 1, if that is to be the config as it was given.
    """

    def __init__(self, stored: optuna.Study, search: Search, seed: int, first: Mapping[str, Any]) -> None:
        self.stored, self.search = stored, search
        self.seed = seed if search.sampling.seed is None else search.sampling.seed
        self.distributions = {name: _distribution(space) for name, space in search.spaces.items()}
        self.grid = {
            name: own.draws for name, own in search.spaces.items() if isinstance(own, Choices) and own.grid
        }
        self.notes = stored.user_attrs
        self.records: dict[int, Record] = {
            own["trial"]: own for key, own in self.notes.items() if key.startswith("trial ")
        }
        self.live: dict[int, optuna.Trial] = {}
        self.baseline = 1 if first else None  # The trial that is the config as it was given.
        self.draws: dict[int, Mapping[str, Any]] = {1: first} if first else {}
        for trial in stored.get_trials(deepcopy=False):
            if "trial" in trial.user_attrs:
                self.draws[trial.user_attrs["trial"]] = trial.params
            if trial.state == TrialState.RUNNING:
                stored.tell(trial.number, state=TrialState.FAIL)

    @property
    def grid_size(self) -> int:
        """The number of combinations of the grid's parameters, which is 1 without a grid."""
        return math.prod(map(len, self.grid.values()))

    @property
    def ranked(self) -> list[Record]:
        """The complete trials from best to worst, and then the others. Of equals, the earlier is first."""
        sign = -1 if self.search.objective.goal == "maximize" else 1

        def rank(record: Record) -> tuple[bool, float, int]:
            complete = record["state"] == "complete"
            return not complete, sign * record["metric_score"] if complete else 0.0, record["trial"]

        return sorted(self.records.values(), key=rank)

    @property
    def best(self) -> Record | None:
        """The record of the best complete trial, or None if none is complete."""
        return next((each for each in self.ranked[:1] if each["state"] == "complete"), None)

    def note(self, key: str, value: Any) -> None:
        """Keep a value with the study, where a resumed search finds it in `notes`."""
        self.notes[key] = value = jsonable(value)
        self.stored.set_user_attr(key, value)

    def ask(self, number: int) -> dict[str, Any]:
        """Start the trial of this number, and return its value for each parameter.

        Each trial has a seed of its own, so a resumed search draws what an unbroken one would.
        """
        fixed, place = dict(self.draws.get(number, {})), number - 1
        for name, draws in reversed(self.grid.items()):
            place, position = divmod(place, len(draws))
            fixed[name] = draws[position]
        seed = int(np.random.SeedSequence([self.seed, number]).generate_state(1)[0])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            sampler = _sampler(self.search.sampling, seed)
            self.stored.sampler = samplers.PartialFixedSampler(fixed, sampler) if fixed else sampler
            self.live[number] = trial = self.stored.ask(self.distributions)
        trial.set_user_attr("trial", number)
        return {name: space.value(trial.params[name]) for name, space in self.search.spaces.items()}

    def judge(self, number: int, rungs: range, score: float) -> bool:
        """Report a trial's score at the rungs that it just passed, and return whether to prune it.

        A rung is a point in training at which trials are compared. The baseline is never pruned.
        """
        trial = self.live[number]
        for rung in rungs:
            trial.report(score, rung)
        return trial.should_prune() and number != self.baseline

    def tell(self, number: int, record: Record | None) -> None:
        """End a trial, and keep its record. With no record, the trial was cut short and will be redone."""
        state = STATES.get(record["state"], TrialState.FAIL) if record else TrialState.FAIL
        score = record["metric_score"] if record and state == TrialState.COMPLETE else None
        self.stored.tell(self.live.pop(number), score, state)
        if record is not None:
            self.note(f"trial {number}", record)
            self.records[number] = self.notes[f"trial {number}"]


def _distribution(space: Space) -> distributions.BaseDistribution:
    if isinstance(space, Choices):
        return distributions.CategoricalDistribution(space.draws)
    if space.q and not (space.log or space.bell):  # So that the ends are as likely as the rest.
        low, high = (space.q * each for each in (space.multiples.start - 0.5, space.multiples.stop - 0.5))
        return distributions.FloatDistribution(low, high)
    if space.whole:
        return distributions.IntDistribution(int(space.low), int(space.high), space.log)
    return distributions.FloatDistribution(space.low, space.high, space.log)


def _sampler(sampling: Sampling, seed: int) -> samplers.BaseSampler:
    if sampling.type == "random":
        return samplers.RandomSampler(seed)
    kind = samplers.GPSampler if sampling.type == "gp" else samplers.TPESampler
    return kind(
        seed=seed,
        n_startup_trials=RANDOM_TRIALS if sampling.random_trials is None else sampling.random_trials,
    )


def _pruner(own: Pruning) -> pruners.BasePruner:
    if own.type == "median":
        return pruners.MedianPruner(own.finished_first, own.grace)
    if own.type == "successive_halving":
        return pruners.SuccessiveHalvingPruner(own.grace, own.factor)
    if own.type == "hyperband":
        return pruners.HyperbandPruner(own.grace, own.rungs, own.factor)
    return pruners.NopPruner()


@contextmanager
def opened(
    path: Path, search: Search, identity: Mapping[str, Any], resume: bool, overwrite: bool, begun: bool
) -> Iterator[optuna.Study]:
    """Open or create the Optuna study in the SQLite file `path`, and lock it within the block.

    A study that was made with another `identity` is refused. `begun` says that the folder has the results of
    a search, whose study must then be here.
    """
    if search.sampling.type == "gp" and find_spec("scipy") is None:
        raise ConfigError("hyperopt.executor.sampler: gp needs scipy. Run: pip install scipy")
    name, storage, verbosity = search.executor.study_name or "colonnade", None, optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    held = ExitStack()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _hold_study(path, name, held)
        storage = optuna.storages.RDBStorage(
            URL.create("sqlite", database=str(path.absolute())).render_as_string()
        )
        exists = name in optuna.get_all_study_names(storage)
        if exists and not (resume or overwrite):
            raise TrainingError(
                f"{path} holds a search named {quote(name)}. Go on with --resume, replace it with "
                "--overwrite, or set another hyperopt.executor.study_name."
            )
        if resume and begun and not exists:
            raise TrainingError(
                f"{path} holds no search named {quote(name)}. Resume with the same storage and study_name, "
                "or start anew with --overwrite."
            )
        if exists and overwrite:
            optuna.delete_study(study_name=name, storage=storage)
        study = optuna.create_study(
            storage=storage,
            study_name=name,
            pruner=_pruner(search.pruning),
            direction="maximize" if search.objective.goal == "maximize" else "minimize",
            load_if_exists=True,
        )
        if "identity" not in (notes := study.user_attrs):
            if study.trials:
                raise TrainingError(
                    f"The study {quote(name)} in {path} is another program's. Use another name."
                )
            study.set_user_attr("identity", identity)
        check_same_run(notes.get("identity", {}), identity, path)
        yield study
    except (SQLAlchemyError, sqlite3.Error, optuna.exceptions.StorageInternalError) as error:
        cause = getattr(error, "orig", None) or getattr(error.__cause__, "orig", error)
        raise DataError(
            f"{path} can't keep the search: {cause}. Check the file, its permissions and the free space."
        ) from error
    finally:
        optuna.logging.set_verbosity(verbosity)
        if storage is not None:
            storage.remove_session()
            storage.engine.dispose()
        held.close()


def _hold_study(path: Path, name: str, held: ExitStack) -> None:
    """Searches with folders of their own may name one storage, and each would undo the other's trials."""
    mark = zlib.crc32(name.encode(errors="backslashreplace"))
    try:
        held.enter_context(locked(path.with_name(f".{path.name}.{mark:08x}.lock")))
    except TimeoutError:
        raise TrainingError(
            f"Another search is using the study {quote(name)} in {path}. Wait for it to end, or set another "
            "hyperopt.executor.study_name."
        ) from None
    except OSError as error:
        raise DataError(f"{path} can't keep the search: {error.strerror}. Check its folder.") from None
