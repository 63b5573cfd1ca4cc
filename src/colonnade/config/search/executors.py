"""`hyperopt.executor` and `hyperopt.search_alg`. Ray Tune's names stand for their like in Optuna."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from colonnade.config.components import note_machinery
from colonnade.config.validation import Section, mapping, typed, validated
from colonnade.errors import ConfigError, quote, suggest

EXECUTOR, SCHEDULER, ALGORITHM = "hyperopt.executor", "hyperopt.executor.scheduler", "hyperopt.search_alg"
RAY_KEYS = (
    "cpu_resources_per_trial",
    "gpu_resources_per_trial",
    "kubernetes_namespace",
    "trial_driver_resources",
)
SAMPLERS = {
    **dict.fromkeys(("variant_generator", "random"), "random"),
    **dict.fromkeys(("hyperopt", "optuna", "bohb"), "tpe"),
    **dict.fromkeys(("bayesopt", "skopt", "ax"), "gp"),
}
PRUNERS = {
    "fifo": "none",
    **dict.fromkeys(("async_hyperband", "asynchyperband", "asha"), "successive_halving"),
    **dict.fromkeys(("hyperband", "hb_bohb"), "hyperband"),
    **dict.fromkeys(("median_stopping_rule", "medianstopping"), "median"),
}
RUNGS = 20  # With no scheduler, trials are compared at each twentieth of their own planned steps.


class Executor(Section):
    """The `hyperopt.executor` section: how many trials run, for how long, and where they are recorded."""

    type: Literal["optuna", "ray"] = "optuna"
    num_samples: PositiveInt | Literal[-1] | None = None
    time_budget_s: PositiveFloat | None = None
    max_concurrent_trials: PositiveInt | Literal["auto"] | None = None
    sampler: Literal["auto", "tpe", "random", "gp"] | None = None
    pruner: Literal["median", "hyperband", "successive_halving", "none"] | None = "median"
    storage: str | None = Field(default=None, min_length=1)
    study_name: str | None = Field(default=None, min_length=1)


class Algorithm(Section):
    """The keys of `hyperopt.search_alg` beside its `type`. The three seeds are names for one thing."""

    random_state: NonNegativeInt | None = None
    random_state_seed: NonNegativeInt | None = None
    seed: NonNegativeInt | None = None
    n_initial_points: NonNegativeInt | None = None


class TrialScheduler(Section):
    """The keys that every type of `hyperopt.executor.scheduler` takes."""

    time_attr: Literal["training_iteration", "time_total_s"] = "training_iteration"
    max_t: PositiveInt | None = None
    grace_period: PositiveInt = 1


class Halving(TrialScheduler):
    """The keys of a scheduler that prunes trials by successive halving (ASHA)."""

    reduction_factor: int = Field(default=4, ge=2)
    brackets: Literal[1] = 1


class Bands(TrialScheduler):
    """The keys of a scheduler that prunes trials by Hyperband."""

    max_t: PositiveInt = 81
    reduction_factor: int = Field(default=3, ge=2)


class Median(TrialScheduler):
    """The keys of a scheduler that prunes the trials that do worse than the median."""

    min_samples_required: PositiveInt = 3


SCHEDULERS: dict[str, type[TrialScheduler]] = {
    "none": TrialScheduler,
    "successive_halving": Halving,
    "hyperband": Bands,
    "median": Median,
}


@dataclass(frozen=True)
class Sampling:
    """How each trial's values are drawn: the kind of sampler, and its seed."""

    type: str
    seed: int | None
    random_trials: int | None  # So many are drawn at random before the sampler follows the results.


@dataclass(frozen=True)
class Pruning:
    """How poor trials are ended early.

    A trial's progress is counted in rungs, the points at which it is compared with other trials. One rung is
    `rung` of the `unit`, which is epochs, seconds, or a share of the trial's planned steps.
    """

    type: str
    unit: str = "share"
    rung: float = 1 / RUNGS
    limit: int | None = None  # In the unit.
    grace: int = RUNGS // 4
    rungs: int = RUNGS
    factor: int = 3
    finished_first: int = 4  # So many trials must finish before the median prunes any.


def resolve_executor(section: Mapping[str, Any]) -> tuple[Executor, Sampling, Pruning]:
    """Check the `executor` and `search_alg` of a `hyperopt` section, and return what they ask for."""
    given = typed(section.get("executor"), EXECUTOR)
    for key in (key for key in RAY_KEYS if key in given):
        note_machinery(f"{EXECUTOR}.{key}")
        del given[key]
    scheduler = typed(given.pop("scheduler", None), SCHEDULER)
    executor = validated(Executor, given, EXECUTOR, ["scheduler"])
    if executor.type == "ray":
        note_machinery(f"{EXECUTOR}.type")
    if executor.storage and "://" in (path := executor.storage.removeprefix("sqlite:///")):
        raise ConfigError(
            f"{EXECUTOR}.storage: only SQLite is supported. Write sqlite:///FILE, or remove it."
        )
    if executor.storage and path in ("", ":memory:"):
        raise ConfigError(f"{EXECUTOR}.storage: name a file, as in sqlite:///search.db, or remove the key.")
    if scheduler and "pruner" in given:
        raise ConfigError(f"{EXECUTOR}.pruner and {SCHEDULER} both end poor trials early. Keep one.")
    pruning = _scheduled(scheduler) if scheduler else Pruning(executor.pruner or "none")
    return executor, _sampling(typed(section.get("search_alg"), ALGORITHM), executor.sampler), pruning


def _like(name: Any, names: Mapping[str, str], path: str) -> str:
    if not isinstance(name, str) or name not in names:
        raise ConfigError(f"{path}.type: {quote(name)} is not supported. {suggest(name, names)}")
    return names[name]


def _sampling(section: dict[str, Any], sampler: str | None) -> Sampling:
    kind = _like(section.pop("type"), SAMPLERS, ALGORITHM) if "type" in section else None
    own, sampler = validated(Algorithm, section, ALGORITHM, ["type"]), None if sampler == "auto" else sampler
    if kind and sampler not in (None, kind):
        raise ConfigError(f"{EXECUTOR}.sampler and {ALGORITHM}.type name different samplers. Keep one.")
    seeds = {own.random_state, own.random_state_seed, own.seed} - {None}
    if len(seeds) > 1:
        raise ConfigError(f"{ALGORITHM}: random_state, random_state_seed and seed are one thing. Keep one.")
    return Sampling(kind or sampler or "tpe", next(iter(seeds), None), own.n_initial_points)


def _scheduled(section: Mapping[str, Any]) -> Pruning:
    options = mapping(section, SCHEDULER)
    kind = _like(options.pop("type", "async_hyperband"), PRUNERS, SCHEDULER)
    own = validated(SCHEDULERS[kind], options, SCHEDULER, ["type"])
    if own.max_t is not None and own.grace_period > own.max_t:
        raise ConfigError(f"{SCHEDULER}.grace_period: it is above max_t, which is {own.max_t}. Lower it.")
    rung = own.grace_period if own.time_attr == "time_total_s" else 1
    return Pruning(
        kind,
        "seconds" if own.time_attr == "time_total_s" else "epochs",
        rung,
        own.max_t,
        own.grace_period // rung,
        (own.max_t or 0) // rung,
        getattr(own, "reduction_factor", 3),
        getattr(own, "min_samples_required", 3),
    )
