"""A whole training run on one rank: claim the folder, split, train, save and test."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from colonnade.config.resolve import Config
from colonnade.data.atomic import write_json
from colonnade.engine.callbacks import Callback
from colonnade.engine.group import Group
from colonnade.engine.runtime import Runtime
from colonnade.engine.stepper import DivergedError
from colonnade.errors import ConfigError, quote
from colonnade.model import saved, training
from colonnade.model.inference import Results, consume
from colonnade.model.plan import has_folds
from colonnade.model.reporting import Report, check_explain
from colonnade.model.run_folder import RunFolder
from colonnade.model.splitting import Tables, split_tables
from colonnade.model.step import Step

Statistics = dict[str, Any]


def check_seed(seed: int) -> None:
    if not hasattr(seed, "__index__") or not 0 <= seed < 2**63:
        raise ConfigError(f"random_seed must be a whole number, 0 or more, not {quote(seed)}.")


@dataclass(frozen=True)
class Run:
    config: Config
    runtime: Runtime
    progress: bool
    seed: int
    folder: RunFolder | None = None
    time_limit: float | None = None
    resume: bool = False
    overwrite: bool = False
    callbacks: Sequence[Callback] = ()
    needs_test: bool = False
    report: bool = False
    explain: bool = False

    def __post_init__(self) -> None:
        check_seed(self.seed)
        check_explain(self.explain, self.report and self.folder is not None)
        limit = self.time_limit
        if limit is not None and not (isinstance(limit, int | float) and limit > 0):
            raise ConfigError(f"time_limit must be a number of seconds above 0, not {quote(limit)}.")
        if self.resume and self.folder is None:
            raise ConfigError("resume needs the output_directory of the run that was stopped.")

    def __call__(self, tables: Tables, keep: Callable[[saved.Trained], object], group: Group) -> Statistics:
        """`keep` is given the model as soon as it is trained, since the test can fail on its own data."""
        config, runtime, seed = self.config, self.runtime.within(group), int(self.seed)
        limit, progress = self.time_limit or config.trainer.time_limit, self.progress and group.leads
        options = training.RunOptions(
            seed,
            runtime,
            self.folder,
            self.resume,
            limit and time.monotonic() + limit,
            self.callbacks,
            progress,
        )

        def in_folder(job: Callable[[RunFolder], Any]) -> Any:
            return self.folder and group.first(partial(job, self.folder))

        with ExitStack() as claim:
            in_folder(lambda folder: claim.enter_context(folder.claimed(self.resume, self.overwrite)))
            in_folder(lambda folder: saved.check_replaceable(folder.model))
            tables = split_tables(tables, config, seed, has_folds(config), self.needs_test)
            try:
                trained, statistics = training.train(config, tables, options)
            except DivergedError:
                if self.folder and group.leads:
                    self.folder.drop_checkpoints()
                raise
            keep(trained)
            if statistics is None:
                return in_folder(lambda folder: folder.read(folder.training_statistics))
            in_folder(lambda folder: _write_model(folder, trained, statistics))
            tested = None
            if tables.test is not None and statistics["stopped"] != "interrupted":
                step = Step(trained.network.to(runtime.device), runtime, tables.test, truths=True)
                tested = step, consume(step, progress=progress)
                statistics["test"] = tested[1].statistics
                in_folder(lambda folder: write_json(folder.test_statistics, statistics["test"]))
                in_folder(lambda folder: write_json(folder.training_statistics, statistics))
            if self.report:
                in_folder(partial(self._report, trained, statistics, tables, tested, runtime))
            if statistics["stopped"] not in ("interrupted", "time_limit"):
                in_folder(RunFolder.drop_checkpoints)
        return statistics

    def _report(
        self,
        trained: saved.Trained,
        statistics: Statistics,
        tables: Tables,
        tested: tuple[Step, Results] | None,
        runtime: Runtime,
        folder: RunFolder,
    ) -> None:
        report = Report(folder, trained.network, statistics)
        if tested:
            report.add_test(*tested)
        if self.explain and statistics["stopped"] != "interrupted":
            parts = {"test": tables.test, "validation": tables.validation, "training": tables.training}
            part, source = next((part, source) for part, source in parts.items() if source is not None)
            report.add_explanations(runtime, source, f"the {part} rows", self.progress)
        report.write()


def _write_model(folder: RunFolder, trained: saved.Trained, statistics: Statistics) -> None:
    for stale in (folder.test_statistics, folder.importance, folder.report):
        if stale.is_file():
            stale.unlink()
    write_json(folder.training_statistics, statistics)
    saved.save(trained, folder.model)
