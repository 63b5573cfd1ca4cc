"""A search from its start, or from where it was stopped, to the trained winner."""

import json
import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from typing import Any

from colonnade.config.search.section import Search
from colonnade.config.search.variants import silenced
from colonnade.engine.callbacks import Callback
from colonnade.errors import TrainingError
from colonnade.learners.neural.plan import settle
from colonnade.learners.neural.predictor import runtime_of
from colonnade.metrics.metric import positive_classes
from colonnade.model import Model
from colonnade.predict.predictor import Compute
from colonnade.storage.save import check_replaceable
from colonnade.training.identity import STATISTICS, identify
from colonnade.training.splitting import Tables
from colonnade.tune.default_space import with_default_space
from colonnade.tune.driver import Driver
from colonnade.tune.folder import SearchFolder
from colonnade.tune.pools import Here, Processes
from colonnade.tune.study import Study, opened
from colonnade.tune.trials import Trials

logger = logging.getLogger("colonnade")


@dataclass(frozen=True)
class SearchRun:
    """One call of `hyperopt`, with its arguments checked and its tables opened."""

    search: Search
    tables: Tables
    folder: SearchFolder
    compute: Compute
    seed: int
    resume: bool
    overwrite: bool
    report: bool
    callbacks: Sequence[Callback]
    start: float  # On the monotonic clock.

    def run(self) -> dict[str, Any]:
        """Run the trials that are still to do, train the winner, and return the search's statistics."""
        search, folder, base = self.search, self.folder, self.search.base
        check_replaceable(folder.model)
        with closing(Trials(search, self.tables, self.seed, self.compute, self.callbacks)) as trials:
            _, encoded = trials.encoded(base)
            for notice in encoded.notices:
                logger.warning(notice)
            rows = {"training": encoded.training.rows, "validation": encoded.validation.rows}
            positives = positive_classes(encoded.layout.outputs)
            first: dict[str, Any] = {}
            identity = identify(base, encoded.layout, (encoded.training, encoded.validation), self.seed)
            del identity[STATISTICS]
            if not search.spaces:
                search, first = with_default_space(search, settle(base, encoded.layout, rows["training"]))
                trials.search = search
            store, begun = folder.store(search.executor.storage), folder.statistics.exists()
            with opened(
                store, search, identity | _identity(search), self.resume, self.overwrite, begun
            ) as stored:
                driver = Driver(Study(stored, search, self.seed, first), folder, rows, positives, self.start)
                driver.write_statistics()
                objective, done = search.objective, len(driver.study.records)
                logger.info(
                    f"Searching for the best {objective.metric} of {objective.output_feature}, on "
                    f"{rows['validation']:,} held-out rows.{f' Trials done already: {done:,}.' * bool(done)}"
                )
                driver.run(self._pool(trials))
                trials.close()
                return self._finish(driver)

    def _pool(self, trials: Trials) -> Here | Processes:
        asked, cores = self.search.executor.max_concurrent_trials or 1, self.compute.group.cores
        size = asked if asked != "auto" else cores if runtime_of(self.compute).device.type == "cpu" else 1
        if size == 1:
            return Here(trials)
        trials.close()
        compute = replace(self.compute, threads=self.compute.threads or 1, progress=False)
        return Processes(replace(trials, compute=compute), size)

    def _finish(self, driver: Driver) -> dict[str, Any]:
        """Train the winner as `train` would, on the rows that the trials held out too."""
        study, best = driver.study, driver.study.best
        if best is not None:
            driver.write_config(best["config"])
        if driver.stopped == "interrupted":
            return driver.write_statistics(stopped="interrupted")
        if best is None and (driver.stopped != "time_limit" or study.records):
            driver.write_statistics(stopped="failed")
            errors = [f"Trial {each['trial']:,}: {each['error']}" for each in study.ranked if each["error"]]
            raise TrainingError(
                f"No trial succeeded, of {len(study.records):,}. {''.join(errors[:1])}\n"
                f"{self.folder.statistics} has each one's values and error. Mend the cause, and start anew "
                "with --overwrite."
            )
        if best is not None and study.notes.get("trained") == best["trial"] and self.folder.finished:
            training = json.loads(self.folder.training_statistics.read_bytes())
            if self.tables.test is None or "test" in training:
                return driver.write_statistics(stopped=driver.stopped, training=training)
        config, limit = best["config"] if best else driver.search.raw, None
        if best is None:
            logger.warning(
                "No trial ended within the time budget, so the model is the config as it was given, trained "
                "for the time that was left. Raise the budget and resume."
            )
            driver.write_config(config)
            limit = max((driver.budget or 0.0) - driver.seconds, 1e-3)
        else:
            logger.info(f"Trial {best['trial']:,} is the best. Training its config on all the training rows.")
        training = self._train(config, limit)
        if training["stopped"] == "interrupted":
            return driver.write_statistics(stopped="interrupted")
        study.note("trained", best and best["trial"])
        return driver.write_statistics(stopped=driver.stopped, training=training)

    def _train(self, config: dict[str, Any], limit: float | None) -> dict[str, Any]:
        device, threads = self.compute.device, self.compute.threads
        with silenced():
            model = Model(config, device=device, workers=1, threads=threads, progress=self.compute.progress)
        return model.train(
            self.tables.training,
            validation_set=self.tables.validation,
            test_set=self.tables.test,
            output_directory=self.folder.path,
            random_seed=self.seed,
            time_limit=limit,
            overwrite=True,
            callbacks=self.callbacks,
            report=self.report,
        )


def _identity(search: Search) -> dict[str, str]:
    """Return what a resumed search must share with its study.

    The number of trials, the time budget and the number of workers may change on resuming.
    """
    parts = {
        "hyperopt.parameters": [[name, repr(space)] for name, space in search.spaces.items()],
        "hyperopt metric": asdict(search.objective),
        "sampler": asdict(search.sampling),
        "pruner or scheduler": asdict(search.pruning),
    }
    return {name: json.dumps(value) for name, value in parts.items()}
