"""What wraps `fit` in a run: claim the folder, split the table, train, save, test and report."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from colonnade.config.config import Config
from colonnade.engine.stepper import DivergedError
from colonnade.learners.neural.plan import has_folds
from colonnade.predict.fitted import FittedModel, PredictOptions
from colonnade.predict.pipeline import Pipeline
from colonnade.predict.results import Results, run_table
from colonnade.report.sentences import flattery_sentence
from colonnade.report.writing import Report
from colonnade.storage.run_folder import RunFolder
from colonnade.storage.save import check_replaceable, save
from colonnade.system.group import Group
from colonnade.tables.write import write_json
from colonnade.training.fit import Trained, TrainingOptions
from colonnade.training.flattery import flattery
from colonnade.training.refit import fit_and_refit
from colonnade.training.splitting import GroupsAndTimes, Tables, split_tables, with_whole
from colonnade.training.warm.start import HELD_OUT_SHARE, warm_start

logger = logging.getLogger("colonnade")

Statistics = dict[str, Any]


@dataclass
class TrainingRun:
    """A whole run. Every rank calls it with its group, and gets the training statistics."""

    config: Config
    tables: Tables
    options: TrainingOptions
    earlier: FittedModel | None = None  # The model that a warm start begins with.
    # Set as soon as it is trained, so that it isn't lost if the test then fails on its own data.
    model: FittedModel | None = None

    def __call__(self, group: Group) -> Statistics:
        folder = self.options.folder
        options = replace(self.options, compute=self.options.compute.within(group), started=time.monotonic())

        def in_folder(job: Callable[[RunFolder], Any]) -> Any:
            return folder and group.first(partial(job, folder))

        with ExitStack() as claim:
            in_folder(lambda own: claim.enter_context(own.claimed(options.resume, options.overwrite)))
            in_folder(lambda own: check_replaceable(own.model))
            try:
                tables, (model, statistics, _) = self._fit(options)
            except DivergedError:
                if folder and group.leads:
                    folder.drop_checkpoints()
                raise
            self.model = model
            if statistics is None:
                return in_folder(lambda own: own.read(own.training_statistics))
            in_folder(partial(_write_model, model, statistics))
            if options.report and self._may_flatter(statistics):
                statistics["flattery"] = group.first(partial(flattery, model, tables.training, options))
                in_folder(lambda own: write_json(own.training_statistics, statistics))
                for found in statistics["flattery"]:
                    logger.warning(flattery_sentence(found))
            tested = None
            if tables.test is not None and statistics["stopped"] != "interrupted":
                pipeline = model.pipeline(options.compute, tables.test, PredictOptions(truths=True))
                tested = pipeline, run_table(pipeline)
                statistics["test"] = tested[1].statistics
                in_folder(lambda own: write_json(own.test_statistics, statistics["test"]))
                in_folder(lambda own: write_json(own.training_statistics, statistics))
            if options.report:
                in_folder(partial(_report, model, statistics, tables, tested, options))
            if statistics["stopped"] not in ("interrupted", "time_limit"):
                in_folder(RunFolder.drop_checkpoints)
        return statistics

    def _fit(self, options: TrainingOptions) -> tuple[Tables, Trained]:
        config, given = self.config, self.tables
        if self.earlier is None:
            tables = split_tables(given, config, options.seed, has_folds(config), options.needs_test)
            return tables, fit_and_refit(config, tables, options)
        apart = config
        if config.preprocessing.time and GroupsAndTimes.read(given.training, config).has_one_time:
            # A month's new rows are all later than the model's, and none is later than another.
            apart = replace(config, preprocessing=config.preprocessing.model_copy(update={"time": None}))
        tables = split_tables(given, apart, options.seed, False, options.needs_test, HELD_OUT_SHARE)
        return tables, warm_start(self.earlier, config, with_whole(tables, given), options)

    def _may_flatter(self, statistics: Statistics) -> bool:
        """Whether the run was scored on random rows, without the user having said how to hold rows out."""
        own = self.config.preprocessing
        said = own.group or own.time or self.tables.validation or self.earlier
        is_random = own.split is None or own.split.type in ("random", "stratify")
        return is_random and not said and statistics["stopped"] != "interrupted"


def _write_model(model: FittedModel, statistics: Statistics, folder: RunFolder) -> None:
    folder.clear_statistics()
    write_json(folder.training_statistics, statistics)
    save(model, folder.model)


def _report(
    model: FittedModel,
    statistics: Statistics,
    tables: Tables,
    tested: tuple[Pipeline, Results] | None,
    options: TrainingOptions,
    folder: RunFolder,
) -> None:
    report = Report(folder, model, statistics)
    if tested:
        report.add_test(*tested)
    if options.explain and statistics["stopped"] != "interrupted":
        parts = {"test": tables.test, "validation": tables.validation, "training": tables.training}
        part, source = next((part, source) for part, source in parts.items() if source is not None)
        report.add_explanations(options.compute, source, f"the {part} rows")
    report.write()
