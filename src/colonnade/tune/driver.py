"""The loop that hands out trials, and keeps the best one's model and config."""

import logging
import math
import re
import time
from collections.abc import Iterator
from dataclasses import asdict
from itertools import count
from typing import Any

from colonnade.config.files import to_yaml
from colonnade.system.atomic import atomic_file, atomic_folder
from colonnade.tables.write import write_json
from colonnade.tune.folder import SearchFolder
from colonnade.tune.pools import Here, Processes
from colonnade.tune.study import Record, Study
from colonnade.tune.trials import Job, Outcome

logger = logging.getLogger("colonnade")

DEFAULT_TRIALS = 20
MAX_IDLE_TRIALS = 30  # Repeats and failures in a row, that end a search which only time would end.
CUT_SHORT = ("time_limit", "interrupted")
QUOTED = re.compile(r"""(?<!\w)b?(['"])((?:\\.|[^\\])*?)\1""")


class Driver:
    """Asks the study for trials, hands them to a pool, and records their outcomes in the folder.

    Args:
        study: Draws each trial's values, and keeps its record.
        folder: Where the statistics, the best config and its model go.
        rows: The number of `training` and of `validation` rows.
        positives: The positive class of each binary output.
        start: When this call began, on the monotonic clock.
    """

    def __init__(
        self,
        study: Study,
        folder: SearchFolder,
        rows: dict[str, int],
        positives: dict[str, str],
        start: float,
    ) -> None:
        self.positives = positives
        self.study, self.folder, self.rows, self.search = study, folder, rows, study.search
        self.start = start - study.notes.get(
            "seconds", 0.0
        )  # The budget covers the time before a resume too.
        samples, self.budget = self.search.executor.num_samples, self.search.executor.time_budget_s
        samples = samples or (1 if study.grid else -1 if self.budget else DEFAULT_TRIALS)
        self.total = None if samples == -1 else samples * study.grid_size
        self.stopped: str | None = None
        self.idle = 0

    @property
    def seconds(self) -> float:
        """The time that the search has taken, with that before it was resumed."""
        return time.monotonic() - self.start

    def _time_for_trials(self) -> float:
        """Return the seconds left for trials. Time is kept back to train the winner again, on more rows."""
        if self.budget is None:
            return math.inf
        best, left = self.study.best, self.budget - self.seconds
        return left - best["seconds"] * sum(self.rows.values()) / self.rows["training"] if best else left / 2

    def run(self, pool: Here | Processes) -> None:
        """Run trials until their number or the time is used up, and set `stopped` to why they ended."""
        numbers = self._numbers()
        try:
            while True:
                while pool.running < pool.size and (number := next(numbers, None)):
                    self._begin(number, pool)
                if not pool.running:
                    break
                self._end(*pool.next_outcome(self.study.judge))
        except KeyboardInterrupt:
            self.stopped = "interrupted"
        finally:
            pool.close()
        self.stopped = self.stopped or "completed"

    def _numbers(self) -> Iterator[int]:
        for number in count(1) if self.total is None else range(1, self.total + 1):
            if number in self.study.records:
                continue
            if self.total is None and self.idle >= MAX_IDLE_TRIALS:
                self.stopped = self.stopped or "exhausted"
            elif self._time_for_trials() <= 0:
                self.stopped = self.stopped or "time_limit"
            if self.stopped:
                return
            yield number

    def _begin(self, number: int, pool: Here | Processes) -> None:
        values, best, left = self.study.ask(number), self.study.best, self._time_for_trials()
        done = (each for each in self.study.records.values() if each["state"] != "failed")
        # All trials train with one seed, so the same values would give the same result.
        if twin := next((each for each in done if each["parameters"] == values), None):
            self._record(
                twin | {"trial": number, "seconds": 0.0, "same_as": twin.get("same_as", twin["trial"])}
            )
            return
        deadline = None if left == math.inf else time.time() + left
        pool.start(Job(number, values, best["metric_score"] if best else None, deadline))

    def _end(self, job: Job, outcome: Outcome) -> None:
        if outcome.state in CUT_SHORT:
            self.study.tell(job.number, None)
            self.stopped = outcome.state
            return
        record = {"trial": job.number, **vars(outcome)}
        if outcome.error is not None:
            logger.warning(f"{self._title(job.number)} failed, with {outcome.parameters}. {outcome.error}")
            record["error"] = self._without_cells(outcome.error)
        model, config = record.pop("model"), record.pop("config")
        best, score = self.study.best, record["metric_score"]
        if model and (
            best is None
            or self.search.objective.better(score, best["metric_score"])
            or (score == best["metric_score"] and job.number < best["trial"])
        ):
            if job.number == self.study.baseline and self.search.pruning.limit is None:
                config = self.search.raw  # Its automatic values then follow the rows that it is trained on.
            record["config"] = config
            self.study.note("trained", None)
            self._keep(model)
            self.write_config(config)
        self._record(record)

    def _without_cells(self, error: str) -> str:
        """Return an error as the folder keeps it, without the quoted text that may be a cell of the data.

        Text that the config has too stays.
        """
        config = repr([self.search.raw, self.search.parameters])
        return QUOTED.sub(lambda found: found[0] if found[2] in config else "'…'", error)

    def _title(self, number: int) -> str:
        return f"Trial {number:,}" + (f" of {self.total:,}" if self.total else "")

    def _keep(self, files: dict[str, bytes]) -> None:
        self.folder.forget_training()
        with atomic_folder(self.folder.model) as temporary:
            for name, content in files.items():
                (temporary / name).write_bytes(content)

    def write_config(self, config: dict[str, Any]) -> None:
        """Write a config to `best_config.yaml`."""
        with atomic_file(self.folder.best_config) as temporary:
            temporary.write_text(to_yaml(config), encoding="utf-8")

    def _record(self, record: Record) -> None:
        self.study.tell(record["trial"], record)
        self.idle = self.idle + 1 if record["state"] == "failed" or "same_as" in record else 0
        self.write_statistics()
        if record["state"] == "failed":
            return
        title = self._title(record["trial"])
        score = f"{self.search.objective.metric} {record['metric_score']:.5g}"
        if "same_as" in record:
            logger.info(f"{title}: the same as trial {record['same_as']:,}.")
        elif record["state"] == "pruned":
            logger.info(f"{title}: pruned after epoch {len(record['epoch_scores']):,}, at {score}.")
        else:
            logger.info(
                f"{title}: {score} in {record['seconds']:,.1f} s{', the best so far' * ('config' in record)}."
            )

    def write_statistics(self, **more: Any) -> dict[str, Any]:
        """Write and return the search's statistics, updated with `more`.

        Their `stopped` is null until the search is over.
        """
        study, best = self.study, self.study.best
        study.note("seconds", self.seconds)
        statistics = {
            "hyperopt_config": asdict(self.search.objective) | {"parameters": self.search.parameters},
            "hyperopt_results": [
                {key: own for key, own in each.items() if key != "config"} for each in study.ranked
            ],
            "best_trial": best and best["trial"],
            "baseline_trial": study.baseline,
            "stopped": None,
            "rows": self.rows,
            "positive_classes": self.positives,
            "seconds": self.seconds,
        } | more
        write_json(self.folder.statistics, statistics)
        return statistics
