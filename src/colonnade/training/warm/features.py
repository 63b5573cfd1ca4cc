"""The features of a warm start, which know the earlier model's values and labels as well as the new rows'."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from colonnade.config.config import Config
from colonnade.config.load import resolve
from colonnade.config.search.variants import silenced
from colonnade.errors import ConfigError, DataError, quote
from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout, build_feature
from colonnade.features.ngrams import Ngrams
from colonnade.features.notes import Notes
from colonnade.features.reader import Reader
from colonnade.features.scale import BINS, Scale
from colonnade.features.types.binary import STRAY_SHARE, Binary
from colonnade.features.types.category import Category
from colonnade.features.types.date import Date
from colonnade.features.types.labelled import typed_labels
from colonnade.features.types.number import Number
from colonnade.features.types.set import Set
from colonnade.features.types.tokens import Tokenized
from colonnade.predict.fitted import FittedModel
from colonnade.predict.predictor import Compute
from colonnade.tables import strings
from colonnade.tables.parse.labels import UNSEEN
from colonnade.tables.source import Source
from colonnade.tables.splits import whole_table
from colonnade.training.encoding import TrainingRows

logger = logging.getLogger("colonnade")

LABELS_NAMED = 5


def carried_over(
    earlier: FittedModel, config: Config, source: Source, compute: Compute, beside: bool
) -> tuple[Config, list[FeatureType], int]:
    """Return the config to train with, the features that it takes as they are, and the number of new rows.

    A binary column that has gained a label becomes a category. A model that trains `beside` the earlier one
    learns its inputs' labels and tokens for itself.
    """
    old = {each.name: each for each in earlier.layout.features}
    # Numbers in another unit would make nonsense of the earlier model's answers.
    Reader([each for each in earlier.layout.inputs if each.type == "number"], whole_table(source)).check()
    binaries = [name for name, each in old.items() if type(each) is Binary]
    fresh = Layout.of(counted := _as_categories(config, binaries))
    for feature in fresh.features:
        feature.convention = old[feature.name].convention
    with silenced():
        rows = TrainingRows(source, counted, fresh, compute).fit()["rows"]
    new = {each.name: each for each in fresh.features}
    grown = [name for name in binaries if _has_grown(old[name], new[name], beside)]
    if any(old[name].is_output for name in grown) and any(each.monotonic for each in config.input_features):
        beside = False  # Categories can't rise or fall, so the new classes are refused below.
    config, fixed = _as_categories(config, grown), []
    for feature in Layout.of(config).features:
        before, now = old[feature.name], new[feature.name]
        if feature.is_output or not beside or not isinstance(feature, Category | Tokenized):
            feature.load_state(_state(feature, before, now, beside))
            feature.convention = before.convention
            fixed.append(feature)
    return config, fixed, rows


def _as_categories(config: Config, names: Sequence[str]) -> Config:
    if not names:
        return config
    raw = config.to_dict()
    for key in ("input_features", "output_features"):
        raw[key] = [
            {"name": each["name"], "column": each["column"], "type": "category"}
            if each["name"] in names
            else each
            for each in raw[key]
        ]
    if any(each.name in names for each in config.output_features):  # These keys were about its two labels.
        raw["preprocessing"] |= {"oversample_minority": None, "undersample_majority": None}
        raw["trainer"] |= {"validation_field": None, "validation_metric": None}
        for each in raw["input_features"]:
            each.pop("monotonic", None)
    with silenced():
        return resolve(raw)


def _unknown(old: Any, labels: list[str]) -> list[int]:
    """Return the positions of the labels that the earlier feature doesn't know under any spelling."""
    find = old.index.lookup if isinstance(old, Set) else old.lookup
    return np.flatnonzero(find(strings.array(labels)) == UNSEEN).tolist()


def _has_grown(old: Any, new: Any, beside: bool) -> bool:
    unknown = _unknown(old, new.keys)
    if not old.is_output:
        return beside and sum(new.counts[at] for at in unknown) > STRAY_SHARE * sum(new.counts)
    return bool(unknown)


def _state(feature: FeatureType, old: Any, new: Any, beside: bool) -> dict[str, Any]:
    state = old.state()
    if type(feature) in (Binary, Category, Set) and feature.is_output:
        return _with_new_classes(feature, old, new, beside)
    if not beside:  # The network's weights are tied to the scales and the codes that it has.
        return state
    if type(feature) is Date:
        scales = [vars(_widened(*pair, pair[1])) for pair in zip(old.scales, new.scales, strict=True)]
        cycles = [np.add(*pair).tolist() for pair in zip(old.cycle_counts, new.cycle_counts, strict=True)]
        return state | {"scales": scales, "cycle_counts": cycles}
    if type(feature) is Binary:
        return state | {"has_missing": old.has_missing or bool(sum(new.reserved_counts))}
    if type(feature) is not Number:
        return state
    codes = {"missing_codes": sorted({*old.missing_codes, *new.missing_codes})}
    if not feature.is_output:  # In the earlier units, so that both models read the same encoded numbers.
        return state | codes | {"scale": vars(_widened(old.scale, new.scale, new.scale))}
    never_negative = new.shape.never_negative and (old.range or (0,))[0] >= 0
    shape = vars(replace(new.shape, never_negative=never_negative))
    return new.state() | codes | {"scale": vars(_widened(new.scale, old.scale, new.scale)), "shape": shape}


def _widened(kept: Scale, other: Scale, typical: Scale) -> Scale:
    """Return a scale in the units of `kept`, over the range of both, with the median of `typical`."""

    def converted(scale: Scale, values: list[float]) -> list[float]:
        return kept.apply(scale.undo(np.array(values, np.float32))).tolist()

    knots = np.unique(np.array(kept.knots + converted(other, other.knots + other.spikes), np.float32))
    if len(knots) > 1:  # A value that both have comes out of two roundings, and must not be two knots.
        knots = knots[np.append(True, np.diff(knots) > 1e-5 * np.maximum(np.abs(knots[1:]), 1))]
    if len(knots) > BINS:
        knots = knots[np.linspace(0, len(knots) - 1, BINS).round().astype(np.int64)]
    median = converted(typical, [typical.median])[0] if typical.knots else kept.median
    return replace(
        kept, knots=knots.tolist(), median=median, has_missing=kept.has_missing or other.has_missing
    )


def _with_new_classes(feature: FeatureType, old: Any, new: Any, beside: bool) -> dict[str, Any]:
    """The earlier classes keep their places, and the new ones follow."""
    state, is_set = old.state(), isinstance(feature, Set)
    labels, counts = (new.classes, new.vocabulary.counts) if is_set else (new.keys, new.counts)
    unknown = _unknown(old, labels)
    if not unknown:
        return state
    shown = ", ".join(quote(new.classes[at]) for at in unknown[:LABELS_NAMED])
    shown += f" and {len(unknown) - LABELS_NAMED:,} more" * (len(unknown) > LABELS_NAMED)
    if len(unknown) == len(labels) and not is_set:
        raise DataError(
            f"The output {quote(old.name)} has only labels that the model doesn't know: {shown}. To tell "
            f"them from its own, such as {quote(old.classes[0])}, it needs some rows of those too."
        )
    if feature.type != old.type and not beside:
        raise ConfigError(
            f"The binary output {quote(old.name)} has gained {shown}, and this model can't become one of "
            "categories. Mend those cells, or train anew."
        )
    logger.warning(f"The output {quote(old.name)} gains the classes {shown}.")
    state["counts"] = state["counts"] + [counts[at] for at in unknown]
    if is_set:
        tokens = old.classes + [labels[at] for at in unknown]
        rows = state["rows"] + new.vocabulary.rows
        return state | {
            "tokens": tokens,
            "rows": rows,
            "thresholds": old.thresholds + [new.thresholds[0]] * len(unknown),
        }
    classes = old.classes + [new.classes[at] for at in unknown]
    label_type = old.label_type if old.label_type == new.label_type else str(typed_labels(classes).type)
    keys = old.keys + [labels[at] for at in unknown]
    return {"reserved_counts": [0, 0]} | state | {"keys": keys, "classes": classes, "label_type": label_type}


def united(old: Any, new: Any, new_leads: bool) -> FeatureType:
    """Return an input that has a code for each label or token of either, and the leading one's counts."""
    feature, leader = build_feature(new.spec), new if new_leads else old
    feature.convention, state = new.convention, leader.state()
    if isinstance(new, Category):
        keys = old.keys + [new.keys[at] for at in _unknown(old, new.keys)]
        places = leader.lookup(strings.array(keys))
        rare, missing = getattr(leader, "reserved_counts", [0, 0])
        has_missing = any(each.encode(strings.array([None]), Notes())[0] != 0 for each in (old, new))
        state |= {
            "keys": keys,
            "counts": [leader.counts[at] if at >= 0 else 0 for at in places.tolist()],
            "reserved_counts": [rare, max(missing, int(has_missing))],
            "fill": old.fill,
            "spellings": sorted({*old.spellings, *new.spellings}),
        }
    elif isinstance(new, Tokenized):
        key = "keys" if isinstance(new.coder, Ngrams) else "tokens"
        tokens = list(dict.fromkeys(old.state()[key] + new.state()[key]))
        tokens, counts = (
            sorted(tokens) if key == "keys" else tokens,
            dict(zip(state[key], state["counts"], strict=True)),
        )
        state |= {key: tokens, "counts": [counts.get(each, 0) for each in tokens]}
    else:
        state = new.state()
    feature.load_state(state)
    return feature
