"""Seeded random rows that fit a config.

Each column is made from a signal, one standard normal value for each row. An output's signal is a mix of
the inputs' signals, so a model can learn it. A feature type may define `synthesize(signal, random)`, which
gives one cell for each value; otherwise its `family` decides.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.config.config import Config
from colonnade.errors import ComponentError, quote
from colonnade.features.base import FeatureType, to_arrow
from colonnade.features.layout import Layout
from colonnade.features.types.binary import OPPOSITES
from colonnade.features.windows import views
from colonnade.tables.parse.labels import label_key, loose_key, truth
from colonnade.tables.parse.tokens import SEPARATORS
from colonnade.tables.ragged import Ragged

BATCH_CELLS = 2**19
CLASSES = 4
STEPS, PERIOD, SERIES_ROWS = 8, 12, 200
FILLERS = ("red", "green", "blue", "small", "large")
NOISE = 0.15  # The spread of the noise in an output's signal, where the inputs' part has a spread of 1.
FADE = 0.6  # Each further input counts this much less, so that a wide table is as easy as a narrow one.
MIDDLE_DATE, DATE_SPREAD = datetime(2022, 1, 1, tzinfo=UTC).timestamp(), 365 * 86400

Signal = NDArray[np.float64]
Cells = Callable[[Signal, np.random.Generator], Any]

# Where a column is read in several ways, the way that accepts the fewest values makes it.
BY_ROW, FIXED_SPLIT, OWN, BINARY, DATE, NUMBER, WEIGHT, LISTS, CATEGORY, TOKENS, ANY = range(11)


@dataclass(frozen=True)
class _Maker:
    """Makes one column's cells from its signal. Of several makers for a column, the lowest `rank` wins."""

    rank: int
    cells: Cells
    # For labels: the signal that stands for each, and the cuts between them.
    levels: tuple[float, ...] = ()
    cuts: tuple[float, ...] = ()

    def shown(self, signal: Signal) -> Signal:
        """As much of the signal as a model can tell from the cells."""
        return np.take(self.levels, np.searchsorted(self.cuts, signal)) if self.levels else signal


def _labels(rank: int, labels: list[Any], shares: list[float] | None = None) -> _Maker:
    edges = np.cumsum([0, *(shares or [1 / len(labels)] * len(labels))])
    quantile = NormalDist().inv_cdf
    cuts, values = tuple(map(quantile, edges[1:-1])), pa.array(labels)
    levels = tuple(quantile((low + high) / 2) for low, high in itertools.pairwise(edges))
    return _Maker(rank, lambda signal, _: values.take(to_arrow(np.searchsorted(cuts, signal))), levels, cuts)


def _numbers(clip: tuple[float, float] | None = None) -> _Maker:
    def cells(signal: Signal, _: object) -> pa.Array:
        if clip:
            return to_arrow(clip[0] + (clip[1] - clip[0]) / (1 + np.exp(-signal)))
        return to_arrow(np.round(50 * np.exp(signal / 4), 2))  # Positive, for log1p and for row weights.

    return _Maker(NUMBER, cells)


def _moments(seconds: NDArray[Any], pattern: str | None) -> Any:
    seconds = (MIDDLE_DATE + seconds).astype(np.int64)
    if pattern:
        return [datetime.fromtimestamp(each, UTC).strftime(pattern) for each in seconds.tolist()]
    return to_arrow(seconds).cast(pa.timestamp("s"))


def _dates(pattern: str | None = None) -> _Maker:
    return _Maker(DATE, lambda signal, _: _moments(DATE_SPREAD * signal, pattern))


def _lists(feature: FeatureType) -> _Maker:
    """A curve whose height is the signal. An input has noise too, and a series has any length."""
    own = feature.spec.preprocessing
    size = (
        own.get("vector_size")
        or own.get("horizon")
        or min(own.get("timeseries_length_limit") or STEPS, STEPS)
    )
    ragged = "window_size" in own and not feature.is_output

    def cells(signal: Signal, random: np.random.Generator) -> pa.Array:
        noise = random.random((len(signal), size + 1))
        values = signal[:, None] * (1.5 + np.cos(np.arange(size))) + (noise[:, 1:] - 0.5) * (
            not feature.is_output
        )
        lengths = size - (noise[:, :1] * size / 2).astype(np.int64) * ragged
        return to_arrow(Ragged.of_padded(values.round(3), np.arange(size) < lengths))

    return _Maker(LISTS, cells)


def _by_row(make: Callable[[NDArray[np.int64], Signal], Any]) -> _Maker:
    """Cells that follow from the row's number."""
    rows = itertools.count()
    return _Maker(BY_ROW, lambda signal, _: make(np.fromiter(rows, np.int64, len(signal)), signal))


def _in_time(config: Config) -> Iterator[tuple[str, _Maker]]:
    """The columns that a table of time series needs in order: waves, their series, and what splits them."""
    found, preprocessing = views(config).values(), config.preprocessing
    read = {spec.column for spec in config.input_features}
    waves = dict.fromkeys(view.column for view in found if view.column in read)
    for column in waves:
        yield (
            column,
            _by_row(
                lambda rows, signal: to_arrow(
                    np.round(50 + 10 * np.sin(2 * np.pi * rows / PERIOD) + signal, 2)
                )
            ),
        )
    length = max([SERIES_ROWS, *(20 * view.ahead for view in found)])
    if preprocessing.series_column:
        yield preprocessing.series_column, _by_row(lambda rows, _: to_arrow(rows // length))
    if waves and (split := preprocessing.split) and split.column:
        formats = {spec.column: spec.preprocessing.get("datetime_format") for spec in config.input_features}
        if split.type == "datetime":
            pattern = formats.get(split.column)
            yield split.column, _by_row(lambda rows, _: _moments(rows * 3600, pattern))
        elif split.type == "fixed":
            yield (
                split.column,
                _by_row(lambda rows, _: to_arrow(np.digitize(rows % length / length, [0.7, 0.8]))),
            )


def _class_weights(feature: FeatureType) -> Any:
    return feature.output.loss["class_weights"] if feature.is_output else None


def _named_labels(feature: FeatureType) -> list[str]:
    """The labels that the config mentions, each under one spelling, and the true one first."""
    weights, preprocessing = _class_weights(feature), feature.spec.preprocessing
    named = [preprocessing.get("fallback_true_label"), preprocessing.get("fill_value")]
    loss = feature.output.loss if feature.is_output else {}
    named += loss.get("order") or [each for each in [loss.get("background_class")] if isinstance(each, str)]
    keys = filter(None, map(label_key, [*named, *(weights if isinstance(weights, dict) else ())]))
    same = loose_key if feature.family == "binary" else str
    return list({same(key): key for key in keys}.values())


def _binary(feature: FeatureType) -> _Maker:
    named = _named_labels(feature)
    if not named:
        return _labels(BINARY, [0, 1])
    first = named[0]
    other = named[1] if named[1:] else OPPOSITES.get(first.lower(), f"not {first}")
    return _labels(BINARY, [first, other] if truth(first) is False else [other, first])


def _category(feature: FeatureType) -> _Maker:
    named, weights = _named_labels(feature), _class_weights(feature)
    wanted = max(CLASSES, feature.output.top_k or 0) if feature.is_output else CLASSES
    loss = feature.output.loss if feature.is_output else {}
    if isinstance(background := loss.get("background_class"), int):
        wanted = max(wanted, background + 1)
    wanted = len(loss.get("order") or loss.get("class_similarities") or ()) or wanted
    wanted = min(wanted, feature.spec.preprocessing.get("most_common") or wanted)
    wanted = len(weights) if isinstance(weights, list) and weights else wanted
    fresh = (label for number in itertools.count(1) if (label := f"class_{number}") not in named)
    return _labels(CATEGORY, [*named, *itertools.islice(fresh, max(0, wanted - len(named)))])


def _tokens(feature: FeatureType) -> _Maker:
    """A word that tells the signal's level, among a few that tell nothing."""
    levels = _labels(TOKENS, [f"level{number}" for number in range(CLASSES)])
    separator = SEPARATORS.get(feature.spec.preprocessing.get("tokenizer", ""), " ")

    def cells(signal: Signal, random: np.random.Generator) -> list[str]:
        words = levels.cells(signal, random).to_pylist()
        # An output's are the same for each level, so that they can be learned.
        others = np.zeros(len(signal)) if feature.is_output else random.random(len(signal))
        picks = [[word for at, word in enumerate(FILLERS) if int(each * 31) >> at & 1] for each in others]
        return [separator.join([*own, word, "end"]) for own, word in zip(picks, words, strict=True)]

    return replace(levels, cells=cells)


FAMILIES: dict[str, Callable[[FeatureType], _Maker]] = {
    "number": lambda feature: _numbers(feature.output.clip if feature.is_output else None),
    "binary": _binary,
    "category": _category,
    "date": lambda feature: _dates(feature.spec.preprocessing.get("datetime_format")),
    "sequence": _tokens,
    "set": _tokens,
    "bag": _tokens,
    "vector": _lists,
    "timeseries": _lists,
}


def _for_feature(feature: FeatureType) -> _Maker:
    if own := getattr(feature, "synthesize", None):
        return _Maker(OWN, own)
    if feature.family not in FAMILIES:
        raise ComponentError(
            f"No cells can be made for the feature type {quote(feature.type)}. "
            "Give it a method synthesize(signal, random) that returns a cell for each value of the signal."
        )
    return FAMILIES[feature.family](feature)


def _makers(config: Config) -> dict[str, _Maker]:
    specs = (*config.input_features, *config.output_features)
    uses = [
        (spec.column, _for_feature(each))
        for spec, each in zip(specs, Layout.of(config).features, strict=True)
    ]
    uses += _in_time(config)
    for extra in Layout.of(config).extras:
        uses.append((extra.spec.column, _labels(ANY, [0, 1] if extra.type == "binary" else list(FILLERS))))
    if config.trainer.weight_column:
        uses.append((config.trainer.weight_column, _labels(WEIGHT, [0.5, 1.0, 2.0])))
    if (split := config.preprocessing.split) and split.column:
        makers = {
            "fixed": _labels(FIXED_SPLIT, [0, 1, 2], [0.7, 0.1, 0.2]),
            "datetime": _dates(),
            "stratify": _labels(ANY, ["a", "b", "c"]),
            "hash": _Maker(ANY, lambda signal, random: to_arrow(random.integers(10**9, size=len(signal)))),
        }
        uses.append((split.column, makers[split.type]))
    chosen: dict[str, _Maker] = {}
    for column, maker in uses:
        if column not in chosen or maker.rank < chosen[column].rank:
            chosen[column] = maker
    return chosen


def _array(cells: Any, column: str, rows: int) -> pa.Array:
    problem = f"synthesize must give {rows:,} cells of one type for the column {quote(column)}"
    try:
        array = cells if isinstance(cells, pa.Array) else pa.array(cells)
    except (pa.ArrowException, TypeError) as error:
        raise ComponentError(f"{problem}: {error}.") from error
    if len(array) != rows:
        raise ComponentError(f"{problem}, but gave {len(array):,}.")
    return array


def _taggers(config: Config) -> dict[str, Callable[[dict[str, pa.Array]], list[str]]]:
    """For the columns of tags: from the other columns' cells, one tag for each token of the source."""
    features: dict[str, Any] = {each.name: each for each in Layout.of(config).features}

    def tags(output: FeatureType, columns: dict[str, pa.Array]) -> list[str]:
        source = features[output.output.source or ""]
        words, codes = source.split(columns[source.spec.column])
        own = np.array(["X" if word in FILLERS else "O" for word in words.to_pylist()])[codes.values]
        separator = SEPARATORS.get(output.spec.preprocessing.get("tokenizer", ""), " ")
        return [separator.join(row) for row in np.split(own, codes.offsets[1:-1])]

    tagged = (each for each in features.values() if each.is_output and each.output.source is not None)
    return {each.spec.column: partial(tags, each) for each in tagged}


def synthesize(config: Config, rows: int, seed: int = 42) -> Iterator[pa.RecordBatch]:
    """Yield batches of made-up rows that have every column that the config reads.

    With the same seed, a longer table begins with the rows of a shorter one.
    """
    makers, taggers = _makers(config), _taggers(config)
    mixing, *streams = np.random.default_rng(seed).spawn(1 + len(makers))
    randoms = {column: stream.spawn(2) for column, stream in zip(makers, streams, strict=True)}
    inputs = list(dict.fromkeys(feature.column for feature in config.input_features))
    mixes = {}
    for output in config.output_features:
        weights = mixing.permutation(FADE ** np.arange(len(inputs))) * mixing.choice([-1, 1], len(inputs))
        mixes[output.column] = weights / np.linalg.norm(weights)
    size = max(1, BATCH_CELLS // len(makers))
    for start in range(0, rows, size):
        signals: dict[str, Signal] = {}
        columns = {}
        for column, maker in makers.items():  # The inputs come first.
            for_signal, for_cells = randoms[column]
            signal = for_signal.standard_normal(min(size, rows - start))
            if column in mixes and column not in inputs:
                mix = sum(weight * signals[name] for name, weight in zip(inputs, mixes[column], strict=True))
                signal = (mix + NOISE * signal) / np.hypot(1, NOISE)
            first = maker.levels[start : start + len(signal)]  # Every label appears, however few the rows.
            signal[: len(first)] = first
            signals[column] = maker.shown(signal)
            columns[column] = _array(maker.cells(signal.copy(), for_cells), column, len(signal))
        yield pa.record_batch(columns | {name: pa.array(tags(columns)) for name, tags in taggers.items()})
