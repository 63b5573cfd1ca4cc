"""Training a blend: deal the rows into folds, have each learner learn on them, and weigh the answers."""

import json
import logging
import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from colonnade.config.config import NETWORK, Config
from colonnade.errors import ConfigError, DataError, quote
from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout
from colonnade.features.matrix import InputMatrix
from colonnade.learners.base import Examples, Learner, Lesson
from colonnade.learners.mixing import Mixing
from colonnade.learners.sample import FEWEST_ROWS, INNER_PARTS, Sample
from colonnade.learners.scales import scales_to_try
from colonnade.learners.shared_cache import GROUP, WEIGHT
from colonnade.predict.blend import Blend, Part, Trend, trend_of
from colonnade.predict.losses import row_losses
from colonnade.predict.scores import Scores, main_scores, summarize
from colonnade.registry import lookup
from colonnade.system.group import Group
from colonnade.training.trends import find_trends

logger = logging.getLogger("colonnade")
T = TypeVar("T")

SURE_ROWS = 5_000  # On more held-out rows, choosing a few weights can't flatter their score.
# A learner stays if it lowers the loss by the first share, plus the second for each microsecond a row.
LEAST_GAIN, GAIN_PER_MICROSECOND, MOST_GAIN = 1e-4, 1e-4, 4e-3
TIME_SHARES = {NETWORK: 5.0, "linear": 1.5}  # Any other learner's is `TIME_SHARE`.
TIME_SHARE = 4.0


def learners_of(config: Config) -> list[tuple[dict[str, Any], Learner]]:
    """Return each learner but the network, with its entry of the config. The quickest comes first."""
    entries = sorted((each for each in config.learners if each["type"] != NETWORK), key=_time_share)
    return [(each, lookup("learner", each["type"]).build(each)) for each in entries]


def _time_share(entry: dict[str, Any]) -> float:
    return TIME_SHARES.get(entry["type"], TIME_SHARE)


def can_blend(config: Config, layout: Layout, rows: int) -> bool:
    """Return whether a learner beside the network has anything to do. With no network, it must do it all."""
    learners = [learner for _, learner in learners_of(config)]
    unserved = [each for each in layout.outputs if not any(learner.serves(each) for learner in learners)]
    if config.has_network:
        return rows >= FEWEST_ROWS and len(unserved) < len(layout.outputs)
    if unserved:
        raise ConfigError(
            f"learners: none of them can learn the output {quote(unserved[0].name)}, with its loss and its "
            f"{unserved[0].output_size:,} logits. Add network to the list."
        )
    if rows < FEWEST_ROWS:
        raise DataError(
            f"There are {rows} rows to train on, too few rows for folds. Give more. Only the network learns "
            f"from under {FEWEST_ROWS}."
        )
    return True


@dataclass
class Candidate:
    """A learner's lesson for one output. Its held-out logits cover every row of the sample."""

    entry: dict[str, Any]
    lesson: Lesson
    seconds: float


# By output and learner, the weight that held-out rows gave it, and the `choices` of its lesson.
Chosen = dict[str, dict[str, tuple[float, Any]]]


class Blending:
    """One run's blend, from its sample to its weights.

    Args:
        config: The settled config.
        layout: The fitted features. Its outputs are calibrated at the end.
        sample: The rows in memory, with their folds.
        epoch_rows: Where classes are evened out, the sorted row numbers of an epoch.
        group: The ranks of the run. All make the same calls, and rank 0 does the work.
        chosen: What an earlier blend chose, where this one is to do the same with more rows.
        lined: The outputs for which that one's trends also counted within the training range.
    """

    def __init__(
        self,
        config: Config,
        layout: Layout,
        sample: Sample,
        epoch_rows: NDArray[Any] | None,
        group: Group,
        chosen: Chosen,
        lined: Collection[str],
    ) -> None:
        self.config, self.layout, self.sample, self.matrix = config, layout, sample, InputMatrix(layout)
        self.chosen, self.lined = chosen, lined
        self.repeats = np.ones(len(sample.folds.parts), np.float32)
        if epoch_rows is not None:
            first, last = (np.searchsorted(epoch_rows, sample.numbers, side) for side in ("left", "right"))
            positive = sample.of("target", layout.outputs[0]) > 0.5
            for side in (
                positive,
                ~positive,
            ):  # By class, so that the rows that an epoch leaves out are scored too.
                if side[: len(first)].any():
                    self.repeats[side] = max((last - first)[side[: len(first)]].mean(), 1e-3)
        self.candidates: dict[str, list[Candidate]] = {each.name: [] for each in layout.outputs}
        self.group, self.ran_out_of_time, self.was_interrupted = group, False, False
        self.trends = self._first(lambda: {each.name: self._trends(each) for each in layout.outputs})

    def _first(self, job: Callable[[], T]) -> T:
        # More threads in numpy's products would only wait, and would add in another order.
        with threadpool_limits(1, "blas"):
            return self.group.first(job)

    def _shares(self, output: FeatureType) -> NDArray[np.float32]:
        return self.sample.of("share", output) * self.repeats

    def _trends(self, output: Any) -> list[Trend]:
        if output.type != "number":
            return []
        rows = self.sample.folds.trains & (self._shares(output) > 0)
        inputs = {key: array[rows] for key, array in self.sample.inputs.items()}
        # What is left once a line is taken away may be negative, and so has no logarithm.
        within = scales_to_try(output) == [False] and (not self.chosen or output.name in self.lined)
        return find_trends(self.matrix, inputs, self.sample.of("target", output)[rows], within)

    def _trend(self, output: FeatureType) -> Any:
        return trend_of(np, self.trends[output.name], self.sample.inputs)

    def _rest(self, output: FeatureType) -> NDArray[Any]:
        """Return the targets less their trends, which is what the learners learn."""
        target = self.sample.of("target", output)
        return target - self._trend(output)[:, 0] if self.trends[output.name] else target

    def learn(self, seed: int, threads: int, deadline: float, known: dict[str, Any]) -> None:
        """Have every learner but the network learn every output that it serves, within its share of the time.

        `known` keeps the last lessons from these encoded rows, for a later run that would learn the same.
        """
        config = self.config.to_dict()
        about = [config[key] for key in ("learners", "preset", "output_features")]
        key = json.dumps([*about, seed, self.sample.folds.held])
        if key in known:
            self.candidates = {name: list(own) for name, own in known[key].items()}
            return
        try:
            self.ran_out_of_time = self._first(lambda: self._learn(seed, threads, deadline))
        except KeyboardInterrupt:  # The learners that have finished make the model, if they can.
            if self.group.size > 1 or not all(self.candidates.values()):
                raise
            self.was_interrupted = True
            return
        known.clear()
        if not self.ran_out_of_time:
            known[key] = {name: list(own) for name, own in self.candidates.items()}

    def _learn(self, seed: int, threads: int, deadline: float) -> bool:
        """Return whether any learner was cut short."""
        ran_out = False
        jobs = [
            (*own, each)
            for own in learners_of(self.config)
            for each in self.layout.outputs
            if own[1].serves(each) and (not self.chosen or own[0]["type"] in self.chosen[each.name])
        ]
        shares = [_time_share(entry) / len(self.layout.outputs) for entry, *_ in jobs]
        shares.append(TIME_SHARES[NETWORK] if self.config.has_network else 0.5)
        for at, (entry, learner, output) in enumerate(jobs):
            start, weights = time.monotonic(), self._shares(output)
            rows = weights > 0
            folds = self.sample.folds.where(rows)
            end = start + (deadline - start) * shares[at] / sum(shares[at:])
            # A learner that has no time to get going is left out, unless the output would then have none.
            late = end - start < learner.startup_seconds and (
                self.config.has_network or self.candidates[output.name]
            )
            ran_out |= bool(late)
            if late or min((own.sum() for own, _ in folds), default=0) < FEWEST_ROWS // 2:
                continue
            inputs = (
                self.sample.inputs
                if rows.all()
                else {key: array[rows] for key, array in self.sample.inputs.items()}
            )
            about = self._rest(output)[rows], weights[rows] / weights[rows].mean(), folds, self.config.preset
            logger.info(f"Training the learner {quote(entry['type'])} for {quote(output.name)}.")
            choices = self.chosen[output.name][entry["type"]][1] if self.chosen else None
            lesson = learner.learn(Examples(self.matrix, output, inputs, *about, seed, threads, end, choices))
            ran_out |= lesson is None or lesson.is_cut_short
            if lesson is not None:
                held_out = np.zeros((len(rows), output.output_size), np.float32)
                held_out[rows] = lesson.held_out
                self.candidates[output.name].append(
                    Candidate(entry, replace(lesson, held_out=held_out), time.monotonic() - start)
                )
        return ran_out

    def add_network(self, lessons: dict[str, Lesson], seconds: float) -> None:
        """Take in the network's lessons, which don't hold the trends either."""
        for name, lesson in lessons.items():
            self.candidates[name].insert(0, Candidate({"type": NETWORK}, lesson, seconds))

    def as_chosen(self) -> Blend:
        """Return the blend with the weights that an earlier one chose."""

        def parts(name: str) -> list[Part]:
            learned = {each.entry["type"]: each for each in self.candidates[name]}
            weights = {key: weight for key, (weight, _) in self.chosen[name].items()}
            network = [Part({"type": NETWORK}, weights.pop(NETWORK))] if NETWORK in weights else []
            if lacking := weights.keys() - learned.keys():
                raise DataError(f"The learner {quote(min(lacking))} had too few rows, or too little time.")
            return network + [
                Part(learned[key].entry, own, learned[key].lesson.state) for key, own in weights.items()
            ]

        return self._first(lambda: Blend({name: parts(name) for name in self.chosen}, self.trends))

    def choices(self, blend: Blend) -> Chosen:
        """Return what the held-out rows chose for this blend."""

        def of(name: str) -> dict[str, tuple[float, Any]]:
            own = {each.entry["type"]: each.lesson.choices for each in self.candidates[name]}
            return {part.name: (part.weight, own[part.name]) for part in blend.parts[name]}

        return self._first(lambda: {name: of(name) for name in blend.parts})

    def finish(self) -> tuple[Blend, list[Scores], dict[str, list[dict[str, Any]]]]:
        """Weigh the learners, and fit the outputs' temperatures, thresholds and intervals.

        Returns:
            The blend, its scores on the held-out rows, and by output, each learner's figures.
        """
        blend, logits, figures = self._first(self._choose)
        scores = []
        for output in self.layout.outputs:
            rows = self._scored(output)
            if output.calibrates and rows.any():
                output.calibrate(logits[output.name][rows], self.sample.of("truth", output)[rows])
            scores.append(self._scores(output, logits[output.name], rows, overall=True))
        return blend, scores, figures

    def _choose(self) -> tuple[Blend, dict[str, NDArray[Any]], dict[str, list[dict[str, Any]]]]:
        """The logits that are returned come from fits and weights that never saw their rows."""
        parts, logits, figures = {}, {}, {}
        for output in self.layout.outputs:
            own, rows = self.candidates[output.name], self._scored(output)
            if not own:
                raise DataError(
                    f"No learner had the rows or the time to learn {quote(output.name)}. "
                    "Add network to learners."
                )
            weights = self._weights(output, rows)
            answers = np.array([each.lesson.held_out for each in own])
            mixed = np.tensordot(weights, answers, 1)
            if len(own) > 1 and FEWEST_ROWS <= rows.sum() < SURE_ROWS:
                folds = self.sample.folds
                pieces = folds.parts if len(folds.held) > 1 else np.arange(len(rows)) % INNER_PARTS
                for piece in np.unique(pieces):
                    held = pieces == piece
                    mixed[held] = np.tensordot(self._weights(output, rows & ~held), answers[:, held], 1)
            logits[output.name] = (mixed + self._trend(output)).astype(np.float32)
            weighted = list(zip(own, weights.tolist(), strict=True))
            parts[output.name] = [
                Part(each.entry, weight, each.lesson.state) for each, weight in weighted if weight
            ]
            figures[output.name] = [
                self._figures(output, each, weight / float(weights.sum())) for each, weight in weighted
            ]
        return Blend(parts, self.trends), logits, figures

    def _scored(self, output: FeatureType) -> NDArray[np.bool_]:
        return self.sample.folds.scored & (self._shares(output) > 0)

    def _weights(self, output: FeatureType, rows: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Return the best weights on these rows, without the learners that earn too little for their cost."""
        lessons = [each.lesson for each in self.candidates[output.name]]
        if not rows.any():
            return np.eye(len(lessons))[0]
        mixing = Mixing(
            output,
            [each.held_out[rows] for each in lessons],
            self._rest(output)[rows],
            self._shares(output)[rows],
        )
        weights = mixing.best(range(len(lessons)))
        for at in sorted(range(len(lessons)), key=lambda at: -lessons[at].microseconds):
            if others := [own for own in np.flatnonzero(weights > 1e-6).tolist() if own != at]:
                without = mixing.best(others)
                price = min(LEAST_GAIN + GAIN_PER_MICROSECOND * lessons[at].microseconds, MOST_GAIN)
                weights = without if mixing.loss(without) <= mixing.loss(weights) * (1 + price) else weights
        return weights

    def _figures(self, output: FeatureType, candidate: Candidate, weight: float) -> dict[str, Any]:
        logits = (candidate.lesson.held_out + self._trend(output)).astype(np.float32)
        statistics = summarize([self._scores(output, logits, self._scored(output), overall=False)])
        score = main_scores([output], statistics).get(output.name)
        return {
            "learner": candidate.entry["type"],
            "weight": weight,
            "metric": score.metric if score else "loss",
            "score": score.value if score else math.nan,
            "seconds": candidate.seconds,
            "microseconds_per_row": candidate.lesson.microseconds,
        }

    def _scores(
        self, output: FeatureType, logits: NDArray[Any], rows: NDArray[np.bool_], overall: bool
    ) -> Scores:
        scores, arrays = Scores(output, row_losses, overall), self.sample.arrays
        weights, groups = (
            np.asarray(arrays[key])[rows] if key in arrays else None for key in (WEIGHT, GROUP)
        )
        if rows.any():
            scores.update(output.answer(logits[rows]), self.sample.of("truth", output)[rows], weights, groups)
        return scores
