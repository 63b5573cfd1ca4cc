"""Boosting the trees of all folds with LightGBM.

This runs in a process of its own, which never imports torch: on macOS, the two libraries' copies of OpenMP
crash a process that has both.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.errors import TrainingError
from colonnade.learners.trees import derived
from colonnade.learners.trees.derived import Derived
from colonnade.learners.trees.encodings import MANY_CODES, Cross, CrossTable, TokenMeans, crosses
from colonnade.learners.trees.forest import Forest
from colonnade.tables.folds import Folds
from colonnade.tables.ragged import Ragged

Floats = NDArray[np.float32]

ROUNDS_AT_A_TIME, PATIENCE, PATIENCE_SHARE = 5, 5, 0.15
STALLED_CHECKS, STALLED_GAIN = 20, 0.004  # Boosting also ends once so many checks have gained less than this.
PILOT_ROWS, PILOT_COLUMNS, FEW_VALUES = 5_000, 10, 8
ENCODING_BINS = 32  # Finer ones would let trees read a row's own target from what its part leaves out.
FOR_RARE_LABELS = {"min_data_in_leaf": 40, "lambda_l2": 10.0}  # Their encodings are noisy.
FEWEST_COLUMNS = 4  # For one tree. With one column, it could learn no interaction.
COMMON = {
    "verbosity": -1,
    "num_threads": 1,
    "force_col_wise": True,
    "deterministic": True,
    "use_missing": False,
}


@dataclass(frozen=True)
class Goal:
    """What one booster learns: some logits of the output, from labels of its own.

    Args:
        logits: Their positions. There are several only for a category.
        settings: LightGBM's objective, and its options.
        labels, weights: For each row.
        start: Each logit before the first tree.
        least_loss: What LightGBM's loss is for perfect answers, where that isn't 0.
    """

    logits: list[int]
    settings: dict[str, Any]
    labels: NDArray[Any]
    weights: Floats
    start: NDArray[np.float64]
    least_loss: float = 0.0


@dataclass(frozen=True)
class Recipe:
    """One kind of trees: LightGBM's settings, whether they read derived columns, and what they learn.

    `rounds` has a number for each goal, where the held-out rows are not to choose it. `given` are the
    user's own settings, which nothing overrules.
    """

    settings: dict[str, Any]
    derives: bool
    goals: list[Goal]
    rounds: list[int] | None = None
    given: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """All that the process is given.

    Args:
        plain: `[rows, columns]` that the trees read as they are. The numbers come first.
        filled: The numbers, with their medians in the place of missing values.
        zeros: Where each number's own 0 lies, or NaN for one that no column is derived from.
        directions: For each number, 1 if the answer may never fall as it grows, -1 for the opposite, or 0.
        codes, sizes: The labels as `[rows, columns]`, and how many codes each column has.
        bags: The tokens of each text or set, and how many codes it has.
        y, weights: The target as `[rows, n]`, and the rows' weights, for the encodings.
        folds: Which rows each fit holds out.
        recipes: The kinds of trees to grow. The first gets time first.
        derived: How many columns each fold derives.
        max_rounds: The most trees for one logit in one fold.
        threads: How many folds grow at once.
        deadline: When to have finished, on the clock of `time.time`, which processes share.
    """

    plain: Floats
    filled: Floats
    zeros: Floats
    directions: list[int]
    codes: NDArray[np.int64]
    sizes: list[int]
    bags: list[tuple[Ragged, int]]
    y: Floats
    weights: Floats
    folds: Folds
    recipes: list[Recipe]
    derived: int
    max_rounds: int
    threads: int
    deadline: float


@dataclass
class Grown:
    """What the process gives back. The forests' columns are the plain, the encoded and the derived ones."""

    crosses: list[CrossTable]
    tokens: list[Floats]
    derived: list[Derived]
    forests: list[Forest] = field(default_factory=list)  # For each recipe that there was time for.
    held_out: list[Floats] = field(default_factory=list)
    rounds: list[list[int]] = field(default_factory=list)  # For each of their goals.
    is_cut_short: bool = False


def grow(job: Job) -> Grown:
    """Encode the labels, choose the derived columns, and boost each recipe's trees in every fold."""
    return _Grower(job).grow()


def _lightgbm() -> Any:
    # It would import these if they are installed, which takes longer than boosting a small table.
    modules: dict[str, Any] = sys.modules
    for name in ("sklearn", "pandas", "matplotlib", "pyarrow", "polars", "dask"):
        modules.setdefault(name, None)
    try:
        import lightgbm
    except OSError as error:  # Its wheels leave OpenMP's runtime to the system.
        reason = str(error).strip().partition("\n")[0]
        raise TrainingError(
            "The trees can't be grown, since LightGBM doesn't load. It needs the OpenMP runtime: on macOS, "
            "run `brew install libomp`; on Debian or Ubuntu, `apt install libgomp1`; on Windows, install the "
            f"Visual C++ Redistributable. ({reason})"
        ) from error
    return lightgbm


class _Grower:
    def __init__(self, job: Job) -> None:
        self.job, self.lightgbm, self.was_late = job, _lightgbm(), False
        about = job.y, job.weights, job.folds
        self.crosses = [
            Cross(own, job.codes, job.sizes, *about) for own in crosses(job.sizes, job.y.shape[1])
        ]
        self.tokens = [TokenMeans(tokens, size, *about) for tokens, size in job.bags]
        self.encoders: list[Cross | TokenMeans] = [*self.crosses, *self.tokens]
        self.encoded_width = sum(each.width for each in self.encoders)
        self.chosen = self._choose_derived()
        self.derived = sorted(
            {each for own in self.chosen for each in own},
            key=lambda each: (list(derived.KINDS).index(each.kind), each),
        )

    def grow(self) -> Grown:
        grown = Grown(
            [each.final() for each in self.crosses], [each.final() for each in self.tokens], self.derived
        )
        with ThreadPoolExecutor(self.job.threads, initializer=self._silence) as self.pool:
            for recipe in self.job.recipes:
                if grown.forests and time.time() > self.job.deadline:
                    break
                held_out = np.zeros(
                    (len(self.job.y), sum(len(each.logits) for each in recipe.goals)), np.float32
                )
                boosted = [self._boost(recipe, at, held_out) for at in range(len(recipe.goals))]
                grown.forests.append(Forest.joined([forest for own, _ in boosted for forest in own]))
                grown.rounds.append([rounds for _, rounds in boosted])
                grown.held_out.append(held_out)
        grown.is_cut_short = self.was_late or time.time() > self.job.deadline
        return grown

    def _silence(self) -> None:
        """Each thread has a log level of its own, which only a call with settings changes."""
        self.lightgbm.Dataset(np.zeros((1, 1)), params=COMMON).construct()

    def _choose_derived(self) -> list[list[Derived]]:
        """Return each fold's derived columns, as chosen by a short run that sees no held-out row."""
        job, parts = self.job, self.job.folds.parts
        usable = [
            at
            for at in np.flatnonzero(np.isfinite(job.zeros)).tolist()
            if len(np.unique(job.filled[:PILOT_ROWS, at])) > FEW_VALUES
        ]
        if len(usable) < 2 or not job.derived:
            return [[] for _ in job.folds.held]
        if len(parts) < PILOT_ROWS or len(job.folds.held) == 1:
            return [self._pilot(usable, trains) for trains, _ in job.folds]
        early = (
            parts < len(job.folds.held) // 2
        )  # With many rows, each half of the folds can choose for the other.
        halves = self._pilot(usable, early), self._pilot(usable, ~early)
        return [halves[part < len(job.folds.held) // 2] for part in job.folds.held]

    def _pilot(self, usable: list[int], allowed: NDArray[np.bool_]) -> list[Derived]:
        job, recipe = self.job, self.job.recipes[0]
        goal, rows = recipe.goals[0], np.flatnonzero(allowed)
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), PILOT_ROWS)).astype(np.int64)]
        few = len(goal.logits) > 1  # Each round then has a tree for every class.

        def gains(x: Floats, rounds: int, **own: Any) -> NDArray[Any]:
            settings = (
                COMMON
                | recipe.settings
                | goal.settings
                | {"max_bin": 31, "num_leaves": 16 if len(rows) > 2500 else 8}
                | own
            )
            booster = self.lightgbm.Booster(settings, self._rows(x, goal, rows, settings))
            for _ in range(rounds if time.time() < job.deadline else 1):
                booster.update()
            return booster.feature_importance("gain")

        plain = job.plain[rows]
        first = gains(plain, 6 if few else 15, learning_rate=0.25, feature_fraction=0.5)
        found = derived.candidates(sorted(usable, key=lambda at: -first[at])[:PILOT_COLUMNS])
        x = np.hstack([plain, derived.compute(found, job.filled[rows], job.zeros)])
        second = gains(x, 12 if few else 40, learning_rate=0.15, feature_fraction=0.3)[plain.shape[1] :]
        return [found[at] for at in np.argsort(-second, kind="stable")[: job.derived] if second[at] > 0]

    def _rows(self, x: Floats, goal: Goal, rows: Any, settings: dict[str, Any], like: Any = None) -> Any:
        start = np.tile(goal.start, (len(x), 1))
        own = {"weight": goal.weights[rows], "init_score": start if len(goal.start) > 1 else start[:, 0]}
        return self.lightgbm.Dataset(x, goal.labels[rows], reference=like, params=settings, **own)

    def _start(self, recipe: Recipe, goal: Goal, fold: int) -> tuple[Any, Floats, NDArray[np.int64]]:
        """Return a fold's booster, its held-out rows' columns, and where its columns lie among all."""
        job, part = self.job, self.job.folds.held[fold]
        own, held = self.chosen[fold] if recipe.derives else [], job.folds.parts == part
        encoded = [each.in_fold(part) for each in self.encoders]
        x = np.hstack([job.plain, *encoded, derived.compute(own, job.filled, job.zeros)])
        shared = job.plain.shape[1] + self.encoded_width
        settings = COMMON | recipe.settings | goal.settings | {"seed": recipe.settings["seed"] + fold}
        bins = np.full(x.shape[1], (settings | recipe.given)["max_bin"])
        is_mean = [at < job.y.shape[1] for each in self.crosses for at in range(each.width)]
        bins[job.plain.shape[1] + np.flatnonzero(is_mean)] = ENCODING_BINS
        if len(x) > PILOT_ROWS and sum(each.counted for each in self.crosses) > x.shape[1] / 4:
            settings |= FOR_RARE_LABELS | {"num_leaves": max(settings["num_leaves"] // 2, 2)}
        settings |= {"max_bin_by_feature": bins.tolist(), "feature_pre_filter": False}
        if any(job.directions):
            settings["monotone_constraints"] = job.directions + [0] * (x.shape[1] - len(job.directions))
        if not settings.get("extra_trees"):  # Encodings say much the same, so a tree needs few of them.
            settings["feature_fraction"] = min(settings["feature_fraction"], max(2 / x.shape[1] ** 0.5, 0.15))
        settings["feature_fraction"] = max(settings["feature_fraction"], min(FEWEST_COLUMNS / x.shape[1], 1))
        settings |= recipe.given
        booster = self.lightgbm.Booster(settings, training := self._rows(x[~held], goal, ~held, settings))
        booster.add_valid(self._rows(x[held], goal, held, settings, training), "held out")
        return (
            booster,
            x[held],
            np.array([*range(shared), *(shared + self.derived.index(each) for each in own)]),
        )

    def _boost(self, recipe: Recipe, at: int, held_out: Floats) -> tuple[list[Forest], int]:
        """Boost all folds in step, and end them at one round, so none is fitted to its held-out rows."""
        job, goal, losses = self.job, recipe.goals[at], list[float]()
        most = recipe.rounds[at] if recipe.rounds else job.max_rounds
        fits = [self._start(recipe, goal, fold) for fold in range(len(job.folds.held))]

        def advance(fit: Any) -> float:
            for _ in range(ROUNDS_AT_A_TIME):
                fit[0].update()
            return (fit[0].eval_valid()[0][2] - goal.least_loss) * len(fit[1])

        began = time.time()
        while not losses or len(losses) * ROUNDS_AT_A_TIME < most:
            losses.append(sum(self.pool.map(advance, fits)))
            best = int(np.argmin(np.nan_to_num(losses, nan=np.inf)))
            stalled = (
                len(losses) > 2 * STALLED_CHECKS
                and losses[-STALLED_CHECKS] - losses[-1] < STALLED_GAIN * losses[-1]
            )
            # Reading the trees out takes about a fifth of the time that growing them did.
            late = time.time() + (time.time() - began) / 5 > job.deadline
            self.was_late |= late
            is_past_best = stalled or len(losses) - 1 - best >= max(PATIENCE, PATIENCE_SHARE * best)
            if late or (is_past_best and not recipe.rounds):
                break
        rounds, forests = most if recipe.rounds else min((best + 1) * ROUNDS_AT_A_TIME, most), []
        for (booster, x, columns), (_, held) in zip(fits, job.folds, strict=True):
            logits = booster.predict(x, num_iteration=rounds, raw_score=True, num_threads=1)
            held_out[np.flatnonzero(held)[:, None], goal.logits] = logits.reshape(len(x), -1) + goal.start
            forests.append(
                Forest.read(
                    booster.model_to_string(num_iteration=rounds), columns, goal.logits, 1 / len(fits)
                )
            )
        return forests, rounds


def plain_labels(sizes: list[int]) -> list[int]:
    """Return the columns of labels whose codes the trees read as they are. The codes go by frequency."""
    return [at for at, size in enumerate(sizes) if size <= MANY_CODES]
