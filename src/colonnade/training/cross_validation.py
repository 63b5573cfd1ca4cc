"""Cross-validation: a whole run for each fold, whose model then answers the rows that it never saw."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from colonnade.config.config import Config
from colonnade.config.search.variants import silenced
from colonnade.errors import ConfigError, DataError, quote
from colonnade.features.base import FeatureType
from colonnade.features.windows import views
from colonnade.metrics.figures import metrics
from colonnade.predict.fitted import FittedModel, PredictOptions
from colonnade.predict.results import Destination, run_table
from colonnade.predict.scores import Scores, summarize
from colonnade.report.findings import Findings
from colonnade.report.page import write_report
from colonnade.storage.run_folder import FoldsFolder, RunFolder
from colonnade.system.atomic import check_apart
from colonnade.system.group import Group
from colonnade.system.temporary import temporary_folder
from colonnade.tables.folds import copies, count_groups, deal, deal_groups
from colonnade.tables.holding_out import of_unseen_groups
from colonnade.tables.parse.arrays import plain
from colonnade.tables.ragged import Array, Ragged
from colonnade.tables.source import Source
from colonnade.tables.splits import TEST, TRAINING, UNUSED, Parts, Subset
from colonnade.tables.write import open_sink, write_json
from colonnade.training.encoding import fitted_outputs, read_targets, with_classes
from colonnade.training.fit import TrainingOptions
from colonnade.training.run import TrainingRun
from colonnade.training.splitting import GroupsAndTimes, Tables

logger = logging.getLogger("colonnade")

MOST_FOLDS = 100
MOST_CELLS = 20_000_000  # A larger table isn't searched for copies of rows, since that holds it in memory.
FOLD = "fold"  # The column of the predictions that says which fold answered a row.


@dataclass(frozen=True)
class CrossValidation:
    """One call of `Model.cross_validate`. Every rank calls it with its group, and gets the statistics."""

    config: Config
    source: Source
    folds: int
    folder: FoldsFolder | None
    keep: Sequence[str]
    options: TrainingOptions
    resume: bool

    def __post_init__(self) -> None:
        if not (isinstance(self.folds, int | np.integer) and 2 <= self.folds <= MOST_FOLDS):
            raise ConfigError(
                f"folds must be a whole number from 2 to {MOST_FOLDS}, not {quote(self.folds)}."
            )
        if self.folder is None and (self.resume or self.keep):
            raise ConfigError("resume and keep need an output_directory.")
        if self.config.preprocessing.split or views(self.config):
            raise ConfigError(
                "Cross-validation deals the rows into folds itself, so the config can have no "
                "preprocessing.split, window_size or horizon. For groups or later rows, use --group or "
                "--time."
            )
        for path in self.folder.files if self.folder else ():
            check_apart(path, self.source.paths)
        if FOLD in self.source.locate(self.keep):
            raise ConfigError(
                f"keep: the predictions have a column {quote(FOLD)} of their own. Rename yours."
            )

    def __call__(self, group: Group) -> dict[str, Any]:
        options, start = replace(self.options, compute=self.options.compute.within(group)), time.monotonic()
        with ExitStack() as held:
            claim: Any = (
                self.folder.claimed(self.resume, options.overwrite) if self.folder else temporary_folder()
            )
            place = group.first(lambda: held.enter_context(claim))
            folder = self.folder or FoldsFolder(place)
            outputs = fitted_outputs(self.source, self.config, options.compute)
            options = replace(options, fixed=with_classes(outputs))
            known = GroupsAndTimes.read(self.source, self.config)
            owners = self._owners(known, outputs[0])
            all_parts = list(self._parts(known, owners))
            if options.overwrite:  # Only now, so that a run which is refused leaves the earlier one.
                group.first(folder.clear)
            pooled, figures = list[Scores](), []
            for fold, parts in enumerate(all_parts, 1):
                logger.info(f"Fold {fold} of {self.folds}.")
                owners[(owners == fold) & (parts != TEST)] = 0  # Later rows of groups that trained.
                if limit := self.options.time_limit:
                    left = max(limit - (time.monotonic() - start), 1e-3)
                    options = replace(options, time_limit=left / (self.folds - fold + 1))
                with silenced() if fold > 1 else ExitStack():  # The notices would be the same each time.
                    model, scores, rows = self._run(fold, parts, folder, options, group)
                figures.append({FOLD: fold, "rows": rows, "scores": _plain(summarize(scores))})
                for mine, theirs in zip(pooled, scores, strict=False):
                    mine.merge(theirs)
                pooled = pooled or scores
            statistics = self._statistics(figures, pooled)
            if self.folder:
                group.first(partial(self._write, folder, model, statistics, owners))
        return statistics

    def _owners(self, known: GroupsAndTimes, output: FeatureType) -> NDArray[np.int64]:
        """Return the fold that holds each row out, from 1. Under a time, the earliest rows have 0."""
        if known.times is not None and known.has_target is not None:
            moments, sizes = np.unique(known.times[known.has_target], return_counts=True)
            if len(moments) < self.folds + 2:
                raise DataError(
                    f"The time column {quote(self.config.preprocessing.time)} has {len(moments):,} different "
                    f"times, and {self.folds} folds need {self.folds + 2}. Ask for fewer folds."
                )
            steps = np.arange(self.folds)
            cuts = np.searchsorted(sizes.cumsum(), (steps + 1) * sizes.sum() / (self.folds + 1))
            # However uneven the moments are, each fold gets one, and the first fold trains on two.
            cuts = np.clip(np.maximum.accumulate(cuts - steps), 1, len(moments) - 1 - self.folds) + steps
            return np.searchsorted(moments[cuts], known.times)
        targets = read_targets(self.source, output)
        if np.count_nonzero(~np.isnan(targets)) < 2 * self.folds:
            raise DataError(f"{self.source.name} has too few rows with a target for {self.folds} folds.")
        strata = np.nan_to_num(targets, nan=np.nanmin(targets) - 1)
        if known.groups is None:
            return 1 + deal(strata, self._copies(strata), self.folds, self.options.seed)
        count_groups(known.groups, self.folds, self.config.preprocessing.group)
        return 1 + deal_groups(strata, known.groups, self.folds, self.options.seed)

    def _copies(self, targets: NDArray[np.float64]) -> NDArray[np.int64]:
        inputs = {each.column: each.type for each in self.config.input_features}
        if len(targets) * len(inputs) > MOST_CELLS:
            return np.arange(len(targets))
        table, columns = (
            pa.Table.from_batches([each.data for each in self.source.batches(list(inputs))]),
            list[Array](),
        )
        for cells, kind in zip(table.columns, inputs.values(), strict=True):
            if not pa.types.is_nested(cells.type) and cells.null_count < len(cells):
                codes = pc.dictionary_encode(plain(cells.combine_chunks()), "encode").indices.to_numpy() + 1
                columns.append(
                    Ragged.of_lengths(codes, np.ones(len(codes), np.int64)) if kind == "text" else codes
                )
        return copies(columns, [targets]) if columns else np.arange(len(targets))

    def _parts(self, known: GroupsAndTimes, owners: NDArray[np.int64]) -> Iterator[Parts]:
        for fold in range(1, self.folds + 1):
            trains, held = owners != fold, owners == fold
            if known.times is not None:
                trains, held = of_unseen_groups(owners < fold, held, known.groups, self.options.seed)
            if not (trains.any() and held.any()):
                raise (
                    known.too_few("group")
                    if known.groups is not None
                    else DataError(f"{self.source.name} has too few different rows for {self.folds} folds.")
                )
            yield np.where(held, TEST, np.where(trains, TRAINING, UNUSED)).astype(np.int8)

    def _run(
        self, fold: int, parts: Parts, folder: FoldsFolder, options: TrainingOptions, group: Group
    ) -> tuple[FittedModel, list[Scores], int]:
        """Train a fold's model, or open the one that a stopped run left, and answer the fold's rows."""
        own = folder.fold(fold)
        resume = self.resume and group.first(lambda: own.checkpoints.is_dir() or own.model.is_dir())
        options = replace(options, folder=own, resume=resume, overwrite=False, report=False)
        run = TrainingRun(self.config, Tables(Subset(self.source, parts, TRAINING)), options)
        if run(group)["stopped"] == "interrupted":
            raise KeyboardInterrupt
        assert run.model is not None
        pipeline = run.model.pipeline(
            options.compute, Subset(self.source, parts, TEST), PredictOptions(truths=True)
        )
        scores: list[Scores] = []
        results = run_table(pipeline, Destination(_answers(own)), keep_scores=scores.extend)
        return run.model, scores, results.answered

    def _statistics(self, folds: list[dict[str, Any]], pooled: list[Scores]) -> dict[str, Any]:
        def across(summary: Any) -> dict[str, dict[str, float]]:
            return {
                output: {
                    metric: float(summary([each["scores"][output][metric] for each in folds]))
                    for metric in own
                }
                for output, own in folds[0]["scores"].items()
            }

        preprocessing = self.config.preprocessing
        return {
            "group": preprocessing.group,
            "time": preprocessing.time,
            "folds": folds,
            "mean": across(np.mean),
            "std": across(partial(np.std, ddof=1)),
            "out_of_fold": summarize(pooled),
        }

    def _write(
        self, folder: FoldsFolder, model: FittedModel, statistics: dict[str, Any], owners: NDArray[np.int64]
    ) -> None:
        self._write_predictions(folder, owners)
        write_json(folder.statistics, statistics)
        if self.options.report:
            rows = sum(each["rows"] for each in statistics["folds"])
            found = Findings(folder.path.name, self.config.to_dict(), test=statistics["out_of_fold"])
            found.tested_on = (
                f"{rows:,} rows of {self.source.name}, each answered by a model that never saw it"
            )
            found.cross_validation = statistics
            write_report(found, folder.report)

    def _write_predictions(self, folder: FoldsFolder, owners: NDArray[np.int64]) -> None:
        """Merge the folds' answers in the table's order. A row that no fold held out gets nulls."""
        files = [_answers(folder.fold(fold)) for fold in range(1, self.folds + 1)]
        kept = list(dict.fromkeys(self.source.locate(self.keep)))
        with ExitStack() as opened:
            queues = [_Queue(opened.enter_context(pq.ParquetFile(path))) for path in files]
            answers = queues[0].waiting.schema
            if clashes := set(kept) & set(answers.names):
                raise DataError(f"The kept column {quote(min(clashes))} has the name of a prediction column.")
            schema = pa.schema([*self.source.schema_of(kept), pa.field(FOLD, pa.int64()), *answers])
            sink = opened.enter_context(open_sink(folder.predictions, schema, inputs=self.source.paths))
            for batch in self.source.batches(kept, with_others=True):
                own = owners[batch.first : batch.first + len(batch)]
                sizes = np.bincount(own, minlength=self.folds + 1)
                taken = pa.concat_tables(
                    each.take(size) for each, size in zip(queues, sizes[1:], strict=True)
                )
                places = np.argsort(np.argsort(own, kind="stable")) - sizes[0]
                ordered = taken.take(pa.array(places, mask=own == 0))
                columns = [
                    *batch.data.columns,
                    pa.array(own, mask=own == 0),
                    *(each.combine_chunks() for each in ordered.columns),
                ]
                sink.write(
                    batch.restore(pa.RecordBatch.from_arrays(columns, schema=schema), range(len(kept)))
                )
        for path in files:
            path.unlink()


class _Queue:
    """A Parquet file's rows, which are taken from the front."""

    def __init__(self, file: pq.ParquetFile) -> None:
        self.batches, self.waiting = file.iter_batches(), file.schema_arrow.empty_table()

    def take(self, rows: int) -> pa.Table:
        while len(self.waiting) < rows:
            self.waiting = pa.concat_tables([self.waiting, pa.Table.from_batches([next(self.batches)])])
        taken, self.waiting = self.waiting.slice(0, rows), self.waiting.slice(rows)
        return taken


def _answers(fold: RunFolder) -> Path:
    return fold.path / "held_out.parquet"


def _plain(statistics: dict[str, Any]) -> dict[str, dict[str, float]]:
    return {name: metrics(own) for name, own in statistics.items()}
