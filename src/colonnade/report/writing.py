"""Writing report.html from what a run or an evaluation has at hand."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from colonnade.errors import ConfigError, for_files
from colonnade.explain.attributions import examples
from colonnade.explain.baseline import has_number
from colonnade.explain.importance import importance
from colonnade.explain.shapley import Shapley
from colonnade.predict.fitted import FittedModel, PredictOptions
from colonnade.predict.pipeline import Pipeline
from colonnade.predict.predictor import Compute
from colonnade.predict.results import Results
from colonnade.report.comparison import write_comparison
from colonnade.report.drift import write_drift
from colonnade.report.findings import Findings
from colonnade.report.page import write_report
from colonnade.report.sentences import difference_sentence
from colonnade.storage.run_folder import RunFolder
from colonnade.system.atomic import check_apart
from colonnade.system.group import SOLO
from colonnade.system.locks import hold_folder
from colonnade.tables.source import Source
from colonnade.tables.splits import Subset
from colonnade.tables.write import write_json

logger = logging.getLogger("colonnade")

EXAMPLE_ROWS, SEED = 3, 42


def check_explain(explain: bool, reported: bool) -> None:
    """Refuse `explain` where no report is written for the explanations to go in."""
    if explain and not reported:
        raise ConfigError("explain adds to the report, so it needs an output_directory, and the report on.")


class Report:
    """Collects a run's findings, and writes its report.html.

    A failure to explain or to write is only logged, since the model and its statistics are worth more than
    their page.
    """

    def __init__(self, folder: RunFolder, model: FittedModel, training: dict[str, Any] | None) -> None:
        self.folder, self.model = folder, model
        self.findings = Findings(folder.path.name, model.config.to_dict(), training or {})

    def add_test(self, pipeline: Pipeline, results: Results) -> None:
        """Add the statistics, notices and counts of odd cells from a pipeline that has scored a table."""
        assert pipeline.source is not None
        found, part = self.findings, " test" * isinstance(pipeline.source, Subset)
        found.test, found.notices = results.statistics or {}, for_files(pipeline.notices())
        rows = results.answered
        found.tested_on = f"{rows:,}{part} row{'s' * (rows != 1)} of {pipeline.source.name}"
        found.cells = {name: column.notes.counts for name, column in pipeline.reader.columns.items()}

    def add_explanations(self, compute: Compute, source: Source, which: str) -> None:
        """Add the columns' importance and a few rows' attributions, and write importance.json.

        `which` names the rows of `source` in words, for the page.
        """
        found, compute = self.findings, compute.within(SOLO)
        with survived("The report has no explanations"):
            self.folder.importance.unlink(missing_ok=True)  # An older one would pass for this one.
            pipeline = self.model.pipeline(compute, source, PredictOptions(truths=True))
            found.importance, found.explained_on = importance(pipeline, SEED), which
            write_json(self.folder.importance, found.importance)
            if any(map(has_number, self.model.layout.outputs)):
                shapley = Shapley(self.model.pipeline(compute, source), SEED)
                found.examples = examples(shapley, EXAMPLE_ROWS)

    def write(self) -> None:
        """Write the page. If that fails, warn, and remove any older page."""
        with survived(f"{self.folder.report} was not written"):
            write_report(self.findings, self.folder.report)
            return
        with suppress(OSError):  # An older one would pass for this one.
            self.folder.report.unlink()


@contextmanager
def survived(what: str) -> Iterator[None]:
    """Log a failure within the block as a warning that begins with `what`, and go on."""
    try:
        yield
    except Exception as error:
        logger.warning(f"{what}, and nothing else is lost. {type(error).__name__}: {error}")
        logger.debug(what, exc_info=True)


def write_explanation(folder: RunFolder, model: FittedModel, importance: dict[str, Any], table: str) -> None:
    """Write importance.json, and a page that draws it."""
    with hold_folder(folder.path):
        write_json(folder.importance, importance)
        found = Findings(folder.path.name, model.config.to_dict(), importance=importance, explained_on=table)
        write_signed(folder, "explanation", partial(write_report, found))


def write_drift_report(folder: RunFolder, found: dict[str, Any], source: Source) -> None:
    """Write drift.json and its page."""
    with hold_folder(folder.path):
        _write_beside(folder.path / "drift.json", found, source)
        write_signed(folder, "drift", partial(write_drift, found, source.name))


def write_two_models(
    folder: RunFolder,
    models: dict[str, FittedModel],
    found: dict[str, Any],
    statistics: list[Any],
    source: Source,
) -> None:
    """Write comparison.json and its page. The models are by the names to show."""
    runs = [
        Findings(name, model.config.to_dict(), test=own, tested_on=source.name)
        for (name, model), own in zip(models.items(), statistics, strict=True)
    ]
    verdicts = [difference_sentence(output, own, list(models)) for output, own in found.items()]
    with hold_folder(folder.path):
        _write_beside(folder.path / "comparison.json", found, source)
        write_signed(folder, "comparison", partial(write_comparison, runs, verdicts=verdicts))


def write_signed(folder: RunFolder, job: str, write: Callable[[Path], None]) -> None:
    """Have a job's page written where it replaces no other report, and sign it as that job's."""
    folder.check_report_is_ours(path := folder.page_for(job))
    write(path)
    if path.is_file():
        with path.open("ab") as page:
            page.write(folder.signature(job))


def _write_beside(path: Path, found: dict[str, Any], source: Source) -> None:
    check_apart(path, source.paths)
    write_json(path, found)


def write_evaluation(
    folder: RunFolder,
    model: FittedModel,
    report: bool,
    explain: bool,
    pipeline: Pipeline,
    results: Results,
) -> None:
    """Write an evaluation's statistics and, with `report`, its page.

    In the folder of the model's own training, the page keeps the learning curves.
    """
    with hold_folder(folder.path):
        write_json(folder.test_statistics, results.statistics)
        if report and pipeline.source is not None:
            page = Report(folder, model, folder.training_of(model.run))
            page.add_test(pipeline, results)
            if explain:
                page.add_explanations(pipeline.compute, pipeline.source, "the same table")
            page.write()
