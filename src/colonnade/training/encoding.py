"""The two passes over training data: fit the features, then encode every row once into a cache."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.config.config import Config
from colonnade.config.learners import DEVIANCES
from colonnade.errors import DataError, quote
from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout
from colonnade.features.profile import profile_of
from colonnade.features.reader import Reader, check_matched
from colonnade.features.types.number import Number
from colonnade.features.types.timeseries import Timeseries, usual_changes
from colonnade.learners.neural.frozen import Embeddings
from colonnade.learners.shared_cache import GROUP, WEIGHT, SharedCache, array_name
from colonnade.metrics.accumulator import Accumulator
from colonnade.predict.batch_sizes import read_rows
from colonnade.predict.predictor import Compute
from colonnade.predict.results import check_same_table
from colonnade.system.background import read_ahead
from colonnade.system.progress import Progress
from colonnade.tables.cache import Arrays, Cache
from colonnade.tables.folds import likeness
from colonnade.tables.holding_out import group_keys
from colonnade.tables.parse.arrays import plain, select
from colonnade.tables.ragged import Ragged
from colonnade.tables.source import Batch, Source
from colonnade.tables.spelling import Spelling
from colonnade.tables.splits import Subset, whole_table

LEAST_EVENING = 1e-6
PAIRED_ROWS, ROWS_OF_A_GROUP = 20_000, 100


class TrainingRows:
    """A table's rows that count in training or validation: those with a target and a weight above 0.

    Each rank reads its shard, and all end with the same features, counts and notices.
    """

    def __init__(self, source: Source, config: Config, layout: Layout, compute: Compute) -> None:
        self.group = compute.group
        self.source, self.config, self.layout, self.progress = source, config, layout, compute.progress
        self.weight_column = config.trainer.weight_column
        self.total = self.dropped = 0
        self.causes: Counter[str] = Counter()  # The dropped rows, each under the first cause that it has.
        self.reader: Reader | None = None  # The one that encoded the rows, and counted their odd cells.

    def _reader(self, group: str | None = None, more: Sequence[FeatureType] = ()) -> Reader:
        extra = [each for each in (self.weight_column, group) if each]
        return Reader([*self.layout.features, *more], self.source, extra, training=True)

    def _batches(
        self, reader: Reader, title: str, drops: bool
    ) -> Iterator[tuple[Batch, dict[str, Any], NDArray[np.float64] | None, NDArray[np.bool_]]]:
        """Yield each batch with its cells by feature, its row weights, and a mask of the rows that count."""
        parser = reader.numbers(reader.extra[0]) if self.weight_column else None
        self.total, self.causes = 0, Counter()
        batches = self.source.batches(reader.names, rows=read_rows(self.layout), shard=self.group.shard)
        with Progress(title, self.source.estimated_rows, self.progress) as bar:
            for batch in read_ahead(batches):
                self.group.check()
                cells = {name: column.cells(batch) for name, column in reader.columns.items()}
                counts = np.full(len(batch), not self.layout.outputs)
                for feature in self.layout.outputs:
                    fills = drops and feature.missing_value_strategy.startswith("fill")
                    counts |= fills or ~feature.missing(cells[feature.name])
                self.causes["no target"] += len(batch) - int(np.count_nonzero(counts))
                for feature in self.layout.features if drops else ():
                    own, where = cells[feature.name], f"in {quote(feature.spec.column)}, under drop_row"
                    if feature.missing_value_strategy == "drop_row":
                        self._drop(counts, feature.missing(own), f"a missing value {where}")
                    if isinstance(feature, Number) and feature.outliers:
                        self._drop(counts, feature.dropped_outliers(own), f"an outlier {where}")
                weights = self._weights(parser, batch, reader.extra[0]) if parser else None
                if weights is not None:
                    self._drop(counts, weights == 0, "a weight of 0")
                self.total += len(batch)
                yield batch, cells, weights, counts
                bar.advance(len(batch) * self.group.size)
        totals, causes, notes = zip(
            *self.group.gather((self.total, self.causes, reader.notes())), strict=True
        )
        self.total, self.causes = sum(totals), sum(causes, Counter())
        self.dropped = self.causes.total()
        reader.load_notes(notes)

    def _drop(self, counts: NDArray[np.bool_], rows: NDArray[np.bool_], cause: str) -> None:
        """Take these rows out of the mask `counts`, and put those that were still in it down to the cause."""
        self.causes[cause] += int(np.count_nonzero(counts & rows))
        counts &= ~rows

    def _weights(self, parser: Spelling, batch: Batch, position: int) -> NDArray[np.float64]:
        cells = batch.data.column(position)
        weights = parser.parse(cells, batch.rows).values
        if (bad := ~((weights >= 0) & (weights < 1e30))).any():
            first = int(bad.argmax())
            raise DataError(
                f"{self.source.name}, row {batch.rows[first] + 1}, column {quote(self.weight_column)}: a row "
                f"weight must be a number, 0 or above, but this one is {quote(cells[first].as_py())}."
            )
        return weights

    def fit(self, fixed: Sequence[FeatureType] = ()) -> dict[str, Any]:
        """Fit the features on these rows, and return their profile. Tied inputs are fitted together.

        A feature that has a namesake among the `fixed` ones is made equal to that instead.
        """
        given = {each.name: each for each in fixed}
        for feature in (each for each in self.layout.features if each.name in given):
            feature.load_state(given[feature.name].state())
            feature.convention = given[feature.name].convention
        owners = {spec.name: spec.tied or spec.name for spec in self.config.input_features}
        statistics: dict[str, Accumulator | None] = {}
        for feature in self.layout.features:
            if owners.setdefault(feature.name, feature.name) == feature.name:
                statistics[feature.name] = feature.statistics()
        seen = dict.fromkeys((feature.name for feature in self.layout.outputs), False)
        reader = self._reader()
        check_same_table(reader, self.group)
        for _, cells, _, counts in self._batches(reader, "Reading", drops=True):
            for name, column in cells.items():
                if (accumulator := statistics[owners[name]]) is not None:
                    accumulator.update(column if counts.all() else _rows(column, counts))
            for feature in self.layout.outputs:
                seen[feature.name] = seen[feature.name] or bool(
                    (counts & ~feature.missing(cells[feature.name])).any()
                )
        if not self.total:
            raise DataError(f"{self.source.name} has no rows, which is too few to train on.")
        if empty := [
            name for name, found in zip(seen, self.group.any(list(seen.values())), strict=True) if not found
        ]:
            hint = " ".join(reader.columns[empty[0]].notices())
            raise DataError(
                f"No row of {self.source.name} can train the output {quote(empty[0])}, which is too few "
                "rows: in each "
                f"of the {self.total:,} it is missing or unreadable, or drop_row or a weight of 0 "
                f"leaves the row out.{hint and f' ({hint})'}"
            )
        for feature in (each for each in self.layout.features if each.name in statistics):
            statistics[feature.name] = self.group.merge(statistics[feature.name], feature.statistics)
        for feature in (each for each in self.layout.features if each.name not in given):
            feature.fit(statistics[owners[feature.name]], from_text=not self.source.typed)
        if self.layout.joint:  # The table is read again only if the joint takes these batches.
            batches = self._batches(self._reader(more=self.layout.extras), "Sampling", drops=True)
            self.layout.joint.fit(((cells, counts) for _, cells, _, counts in batches), self.group)
        own = {each.name: statistics[owners[each.name]] for each in self.layout.features}
        notes = {name: column.notes for name, column in reader.columns.items()}
        return profile_of(self.layout, self.total - self.dropped, own, notes)

    def _evening(self, inputs: dict[str, Any]) -> NDArray[np.float64] | None:
        """For several series, return weights under which a small one's errors count as a large one's do."""
        forecast = {each.view.column for each in self.layout.outputs if each.view}
        for feature in self.layout.inputs if self.config.preprocessing.series_column else ():
            if (
                isinstance(feature, Timeseries)
                and feature.view
                and feature.view.column in forecast
                and feature.size == 1
                and feature.format_version >= 2
            ):
                window = inputs[self.layout.places[feature.name][0]]
                changes = np.maximum(usual_changes(window) / feature.change[0], 1)
                return np.where(window.lengths > 2, 1 / np.square(changes), LEAST_EVENING).clip(LEAST_EVENING)
        return None

    def encode(self, cache: Cache, training: bool) -> SharedCache:
        """Encode the rows into `cache`. Unless they are `training` rows, `drop_row` leaves none out."""
        named = self.config.preprocessing.group
        reader, blocks = self._reader(group := named and self.source.find(named), self.layout.extras), []
        class_weights = {feature.name: feature.class_weights() for feature in self.layout.outputs}
        usable = dict.fromkeys(class_weights, 0)
        for batch, cells, weights, counts in self._batches(reader, "Encoding", drops=training):
            inputs = reader.inputs(self.layout, batch, cells)
            self.layout.measure(inputs)
            if (evening := self._evening(inputs)) is not None:
                weights = evening if weights is None else weights * evening
            arrays: Arrays = {array_name("input", key): array for key, array in inputs.items()}
            for feature in self.layout.outputs:
                name = feature.name
                truth = reader.truth(self.layout, feature, cells[name], inputs, training)
                target, trains = feature.target(truth)
                usable[name] += int(np.count_nonzero(trains))
                share = trains * (1.0 if weights is None else weights)
                if (by_class := class_weights[name]) is not None:
                    share *= by_class[target.astype(np.int64)]
                for role, array in (
                    ("truth", truth),
                    ("target", target),
                    ("share", share.astype(np.float32)),
                ):
                    arrays[array_name(role, name)] = array
            for extra in self.layout.extras:
                own = extra.truth(cells[extra.name], reader.columns[extra.name].notes, training)
                arrays[array_name("target", extra.name)] = own
            if weights is not None:
                arrays[WEIGHT] = weights
            if named:  # In a validation set that lacks the column, each row is a group by itself.
                labels = batch.data.column(reader.extra[-1]) if group else pa.nulls(len(batch), pa.string())
                arrays[GROUP] = group_keys(labels, batch.rows)
            cache.append(arrays if counts.all() else {name: array[counts] for name, array in arrays.items()})
            blocks.append((int(batch.rows[0]), int(np.count_nonzero(counts))))
        forms, usables = zip(*self.group.gather((self.layout.forms, usable)), strict=True)
        self.layout.forms = max(forms, key=len)  # A rank may have read no row.
        for feature in self.layout.outputs if training else ():
            column = reader.columns[feature.name]
            check_matched(feature, sum(each[feature.name] for each in usables), column.notes, column.where)
        self.reader = reader
        return SharedCache(cache, blocks, self.group)

    def notices(self, role: str) -> list[str]:
        """Return what the user should hear about the encoded rows, which `role` names in a word."""
        found = self.reader.notices() if self.reader else []
        if self.dropped:
            causes = [
                cause + f" ({count:,})" * (len(self.causes) > 1)
                for cause, count in sorted(self.causes.items())
            ]
            found.append(
                f"{self.source.name}: {self.dropped:,} of {self.total:,} {role} rows are left out, for "
                f"having {'; '.join(causes)}."
            )
        return found


def notices_of(training: TrainingRows, validation: TrainingRows | None) -> list[str]:
    """Return the notices of encoded rows. Two parts of one table have one notice for each column."""
    if validation is None:
        return training.notices("training")
    if whole_table(training.source) is whole_table(validation.source) and isinstance(training.source, Subset):
        readers = [each.reader for each in (training, validation) if each.reader]
        notes = [each.notes() for each in readers]
        for each in readers:
            each.load_notes(notes)
    return list(dict.fromkeys(training.notices("training") + validation.notices("validation")))


def fitted_outputs(source: Source, config: Config, compute: Compute) -> list[FeatureType]:
    """Return the outputs as fitted on a whole table."""
    outputs = Layout.of(config).outputs
    TrainingRows(source, config, Layout([], outputs), compute).fit()
    return outputs


def with_classes(outputs: Sequence[FeatureType]) -> list[FeatureType]:
    """Return the outputs that models of a table's parts share, so that all of them have every class.

    A number's scale is left to each model, since it would tell of the held-out values.
    """
    return [each for each in outputs if each.has_classes or each.stepwise]


def repeats_of(cache: SharedCache, layout: Layout) -> dict[str, float]:
    """Return, for each input, how many rows tell as much of it as one independent row would.

    That is 1 for a column that varies freely within a group, and a group's size for one that is fixed in it.
    """
    if (groups := cache.groups()) is None:
        return {}
    size = float(np.square(np.unique(groups, return_counts=True)[1]).sum() / len(groups))
    # In this order a group's rows are together, so that a sample has pairs of them.
    rows = np.argsort(groups, kind="stable")[:: max(int(size) // ROWS_OF_A_GROUP, 1)][:PAIRED_ROWS]
    owners, found = np.unique(groups[np.sort(rows)], return_inverse=True)[1], {}
    for key, features in layout.groups.items():
        name = array_name("input", key)
        array = cache.take(np.sort(rows), [name])[name] if features[0].stacked and not layout.joint else None
        for at, feature in enumerate(features):
            alike = 1.0
            if array is not None:
                cells = np.asarray(array)[:, at].reshape(len(rows), -1)[:, 0].astype(np.float64)
                cuts: Any = np.nanquantile(cells, [0.2, 0.5, 0.8]) if not np.isnan(cells).all() else []
                marks = [np.isnan(cells), *(cells > cut for cut in cuts), cells == np.nan_to_num(cells).max()]
                alike = max(likeness(owners, each[:, None])[0] for each in marks)
            found[feature.name] = 1 + (size - 1) * min(max(alike, 0), 1)
    return found


def read_targets(source: Source, output: FeatureType, most: int | None = None) -> NDArray[np.float64]:
    """Return a fitted output's class or scaled value in the first rows, or NaN. Of several, the first."""
    reader, found = Reader([output], source), [np.zeros(0)]
    column = reader.columns[output.name]
    for batch in source.batches(reader.names):
        if most is not None and sum(map(len, found)) >= most:
            break
        if output.stepwise:
            found.append(np.zeros(len(batch)))
            continue
        target, known = output.target(output.truth(column.cells(batch), column.notes, False))
        found.append(np.where(known, target.reshape(len(batch), -1)[:, 0], np.nan))
    return np.concatenate(found)[:most]


def _rows(cells: Any, mask: NDArray[np.bool_]) -> Any:
    return cells[mask] if isinstance(cells, np.ndarray | Ragged) else select(plain(cells), mask)


READING = {"name", "column", "type", "preprocessing", "tied", "source"}


@dataclass(frozen=True)
class EncodedTables:
    """A run's tables, fitted and encoded. Runs whose configs have one `encoding_key` can share them."""

    layout: Layout
    training: SharedCache
    validation: SharedCache
    notices: list[str]
    profile: dict[str, Any]
    embeddings: Embeddings
    # What the learners beside the network have learned from them, which a search needn't learn again.
    lessons: dict[str, Any] = field(default_factory=dict)


def encoding_key(config: Config) -> str:
    """Return a text of all that the encoded rows depend on, but for the tables and the seed."""
    features = [
        each.model_dump(include=READING) for each in (*config.input_features, *config.output_features)
    ]
    weights = [
        (each.loss["class_weights"], each.loss["positive_class_weight"]) for each in config.output_features
    ]
    model: list[object] = [
        config.model_type,
        config.model_options,
        config.trainer.weight_column,
        config.preprocessing,
        [each.loss["type"] if each.loss["type"] in DEVIANCES else None for each in config.output_features],
    ]
    if config.combiner is None:  # An LLM's prompts follow its decoder, and whether it is fine-tuned.
        model += [getattr(config.trainer, "type", None), *(each.decoder for each in config.output_features)]
    return json.dumps([features, weights, model], sort_keys=True, default=str)
