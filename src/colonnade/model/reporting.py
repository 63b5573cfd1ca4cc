"""Writing report.html from what a run or an evaluation has at hand."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from colonnade.data.atomic import write_json
from colonnade.data.locks import hold_folder
from colonnade.data.source import Source
from colonnade.data.splits import Subset
from colonnade.engine.group import SOLO
from colonnade.engine.runtime import Runtime
from colonnade.errors import ConfigError, for_files
from colonnade.model.explaining.attributions import examples
from colonnade.model.explaining.baseline import has_number
from colonnade.model.explaining.importance import importance
from colonnade.model.explaining.shapley import Shapley
from colonnade.model.inference import Results
from colonnade.model.model_type import ModelType
from colonnade.model.run_folder import RunFolder
from colonnade.model.step import Step
from colonnade.report.findings import Findings
from colonnade.report.page import write_report

logger = logging.getLogger("colonnade")

EXAMPLE_ROWS, SEED = 3, 42


def check_explain(explain: bool, reported: bool) -> None:
    if explain and not reported:
        raise ConfigError("explain adds to the report, so it needs an output_directory, and the report on.")


class Report:
    """Nothing here raises: the model and its statistics are worth more than their page."""

    def __init__(self, folder: RunFolder, network: ModelType, training: dict[str, Any] | None) -> None:
        self.folder, self.network = folder, network
        self.findings = Findings(folder.path.name, network.config.to_dict(), training or {})

    def add_test(self, step: Step, results: Results) -> None:
        assert step.source is not None
        found, part = self.findings, " test" * isinstance(step.source, Subset)
        found.test, found.notices = results.statistics or {}, for_files(step.notices())
        rows = results.answered
        found.tested_on = f"{rows:,}{part} row{'s' * (rows != 1)} of {step.source.name}"
        found.cells = {name: column.notes.counts for name, column in step.reader.columns.items()}

    def add_explanations(self, runtime: Runtime, source: Source, which: str, progress: bool) -> None:
        found, runtime = self.findings, replace(runtime, group=SOLO)
        with _survived("The report has no explanations"):
            self.folder.importance.unlink(missing_ok=True)  # An older one would pass for this one.
            step = Step(self.network, runtime, source, truths=True)
            found.importance, found.explained_on = importance(step, SEED, progress=progress), which
            write_json(self.folder.importance, found.importance)
            if any(map(has_number, self.network.layout.outputs)):
                shapley = Shapley(Step(self.network, runtime, source), SEED)
                found.examples = examples(shapley, EXAMPLE_ROWS)

    def write(self) -> None:
        with _survived(f"{self.folder.report} was not written"):
            write_report(self.findings, self.folder.report)
            return
        with suppress(OSError):  # An older one would pass for this one.
            self.folder.report.unlink()


@contextmanager
def _survived(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logger.warning(f"{what}, and nothing else is lost. {type(error).__name__}: {error}")
        logger.debug(what, exc_info=True)


def write_evaluation(
    folder: RunFolder,
    run: dict[str, str],
    report: bool,
    explain: bool,
    progress: bool,
    step: Step,
    results: Results,
) -> None:
    """In the folder of the model's own training, the report keeps the learning curves."""
    with hold_folder(folder.path):
        write_json(folder.test_statistics, results.statistics)
        if report and step.source is not None:
            page = Report(folder, step.network, folder.training_of(run))
            page.add_test(step, results)
            if explain:
                page.add_explanations(step.runtime, step.source, "the same table", progress)
            page.write()
