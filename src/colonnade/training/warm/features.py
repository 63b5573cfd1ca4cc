"""The features of a warm start, which know the earlier model's values and labels as well as the new rows'."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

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
FEWEST_ROWS = 5  # Of a label that makes a binary output a category.
LEAST_CHANCE = 1e-4


class CarriedOver(NamedTuple):
    """What the earlier model and the new rows together say of the features."""

    config: Config  # The one to train with.
    fixed: list[FeatureType]  # The features that training takes as they are.
    rows: int
    one_sided: list[str]  # The outputs that have one class in all new rows, and so can learn nothing.


def carried_over(
    earlier: FittedModel, config: Config, source: Source, compute: Compute, beside: bool
) -> CarriedOver:
    """Read the new rows, and join their features with the earlier model's.

    A binary column that has gained a label becomes a category. A model that trains `beside` the earlier one
    learns its inputs' labels and tokens for itself.
    """
    old = {each.name: each for each in earlier.layout.features}
    # Numbers in another unit would make nonsense of the earlier model's answers.
    Reader([each for each in earlier.layout.inputs if each.type == "number"], whole_table(source)).check()
    binaries = [name for name, each in old.items() if type(each) is Binary]
    fresh = Layout.of(counted := _as_categories(config, binaries))
    fresh.go_on_from(earlier.layout)
    for feature in fresh.features:
        feature.convention = old[feature.name].convention
    with silenced():
        rows = TrainingRows(source, counted, fresh, compute).fit()["rows"]
    new = {each.name: each for each in fresh.features}
    grown = [name for name in binaries if _has_grown(old[name], new[name], beside)]
    for name in (each for each in grown if old[each].is_output):
        _check_may_grow(old[name], new[name], config, beside)
    one_sided = [each.name for each in earlier.layout.outputs if _is_one_sided(each, new[each.name])]
    config, fixed = _as_categories(config, grown), []
    for feature in Layout.of(config).features:
        before, now = old[feature.name], new[feature.name]
        if feature.is_output or not beside or not isinstance(feature, Category | Tokenized):
            feature.load_state(_state(feature, before, now, beside))
            feature.convention = before.convention
            fixed.append(feature)
    return CarriedOver(config, fixed, rows, one_sided)


def _check_may_grow(old: Any, new: Any, config: Config, beside: bool) -> None:
    """Refuse to make a binary output a category for a label that may be a typo, or where the model can't."""
    unknown = _unknown(old, new.keys)
    rows, gained = (
        sum(new.counts[at] for at in unknown),
        f"The binary output {quote(old.name)} has gained the label {quote(new.classes[unknown[0]])}",
    )
    if rows < FEWEST_ROWS:
        raise DataError(
            f"{gained}, in {rows} of the new rows. If that is a typo, mend it. If it is a class, give at "
            f"least {FEWEST_ROWS} rows of it."
        )
    if not beside or any(each.monotonic for each in config.input_features):
        why = (
            "a category can't follow a rising or falling input"
            if beside
            else "this network has one logit for it"
        )
        raise ConfigError(f"{gained}, but {why}. Mend those cells, or train anew.")


def _is_one_sided(old: Any, new: Any) -> bool:
    """Return whether all new rows have one known class. If chance can't explain that, they are refused."""
    if type(old) not in (Binary, Category) or len(old.keys) < 2 or not isinstance(new, Category):
        return False
    classes, rows = set(old.lookup(strings.array(new.keys)).tolist()), sum(new.counts)
    if len(classes) > 1 or (only := classes.pop()) < 0:
        return False
    if (old.counts[only] / sum(old.counts)) ** rows < LEAST_CHANCE:
        raise DataError(
            f"The output {quote(old.name)} is {quote(old.classes[only])} in all {rows:,} new rows, from "
            "which the model would learn to give no other answer. Give the new rows of every class."
        )
    return True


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
        for each in raw["input_features"]:  # This config may only count the labels.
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
        return _with_new_classes(feature, old, new)
    if not beside:  # The network's weights are tied to the scales and the codes that it has.
        return state
    if type(feature) is Date:
        scales = [vars(_widened(*pair, pair[1])) for pair in zip(old.scales, new.scales, strict=True)]
        cycles = [np.add(*pair).tolist() for pair in zip(old.cycle_counts, new.cycle_counts, strict=True)]
        return state | {"scales": scales, "cycle_counts": cycles}
    if type(feature) is Binary:
        sides = old.lookup(strings.array(new.keys))
        counts = [int(np.sum(new.counts, where=sides == side)) for side in (0, 1)]
        return state | {"counts": counts, "has_missing": old.has_missing or bool(sum(new.reserved_counts))}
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


def _with_new_classes(feature: FeatureType, old: Any, new: Any) -> dict[str, Any]:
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
    becomes = " It is now a category, which has no threshold." * (feature.type != old.type)
    logger.warning(f"The output {quote(old.name)} gains the classes {shown}.{becomes}")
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
        state = new.state() | ({"counts": leader.counts} if isinstance(new, Binary) else {})
    feature.load_state(state)
    return feature
