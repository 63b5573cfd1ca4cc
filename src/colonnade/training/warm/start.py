"""A warm start: learn from new rows, and keep as much of the earlier model as held-out ones support."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from colonnade.config.config import Config
from colonnade.config.learners import DEFAULT_LEARNERS, blend_obstacle
from colonnade.config.load import resolve
from colonnade.config.search.variants import silenced
from colonnade.errors import ConfigError, DataError, quote, suggest
from colonnade.learners.mixing import Mixing
from colonnade.predict.differences import compare
from colonnade.predict.fitted import FittedModel, PredictOptions
from colonnade.predict.predictor import Compute
from colonnade.system.group import SOLO
from colonnade.tables.names import fold
from colonnade.tables.source import Source
from colonnade.training.fit import Trained, TrainingOptions
from colonnade.training.refit import fit_first, refit
from colonnade.training.splitting import Tables
from colonnade.training.warm.features import carried_over
from colonnade.training.warm.joining import has_graphs, joined
from colonnade.training.warm.weights import averaged

logger = logging.getLogger("colonnade")

HELD_OUT_SHARE = 0.25
TRUSTED_ROWS = 600  # Fewer new rows may have at most their part of this as their share, whatever they show.
WHOLE_SHARE = (
    0.97  # From this share on, the earlier model is dropped, since it costs time at each prediction.
)
USUAL_GROWTH = 20  # All rows over the new ones, for a model of format 1, which doesn't say how many it had.
WEIGHED_LOGITS = 200_000
PLAIN_TYPES = ("number", "binary", "category", "date")


def config_after(earlier: FittedModel, targets: Sequence[str] = ()) -> Config:
    """Return the config that the new rows are learned with. Any targets must be the model's."""
    own = [each.column for each in earlier.config.output_features]
    if targets and set(map(fold, targets)) != set(map(fold, own)):
        raise ConfigError(
            f"A warm start keeps the model's targets, which are {', '.join(map(quote, own))}. Leave the "
            "target out."
        )
    if not has_graphs(earlier) or _is_compressed_network(earlier):
        return earlier.config
    config = resolve(earlier.requested)
    if earlier.profile is not None or blend_obstacle(config):
        return config
    # Format 1 kept only settings that were settled for its own table, and had no learner but the network.
    raw = {key: config.to_dict()[key] for key in ("input_features", "output_features", "preprocessing")}
    for each in raw["input_features"]:
        each["encoder"] = {} if each["type"] in PLAIN_TYPES else each["encoder"]
    trainer = {"weight_column": config.trainer.weight_column}
    return resolve(raw | {"learners": DEFAULT_LEARNERS, "trainer": trainer})


def _is_compressed_network(model: FittedModel) -> bool:
    return bool(model.config.trainer.compression) and model.blend is None


def check_same_columns(earlier: FittedModel, config: Config) -> None:
    """Refuse a config that reads or predicts anything else than the earlier model does."""
    for key in ("input_features", "output_features"):
        old, new = getattr(earlier.config, key), getattr(config, key)
        names = [each.name for each in old]
        if names != [each.name for each in new]:
            odd = sorted(set(names) ^ {each.name for each in new})
            differ = (
                f"They differ in {quote(odd[0])}. {suggest(odd[0], names)}" if odd else "Keep their order."
            )
            raise ConfigError(f"{key}: a warm start needs those of the model that it starts from. {differ}")
        for before, now in zip(old, new, strict=True):
            if (before.type, before.preprocessing) != (now.type, now.preprocessing):
                raise ConfigError(
                    f"{key}: {quote(now.name)} has another type or preprocessing in the model that a warm "
                    "start begins with. Leave the config out, or train anew."
                )
    for before, now in zip(earlier.config.input_features, config.input_features, strict=True):
        if now.monotonic and now.monotonic != before.monotonic:
            raise ConfigError(
                f"The input {quote(now.name)} is declared {now.monotonic}, which the model that a warm start "
                "begins with doesn't obey. Train anew."
            )


def warm_start(earlier: FittedModel, config: Config, tables: Tables, options: TrainingOptions) -> Trained:
    """Return a model that joins the earlier one with what the tables teach.

    A model that is all graphs stays as it is, and a new one is trained beside it. Any other is a network,
    whose weights train on. So is a compressed network, since joined graphs have no weights to compress.
    """
    stays_compressed = config.trainer.compression and _is_compressed_network(earlier)
    beside, compute = has_graphs(earlier) and not stays_compressed, options.compute.within(SOLO)
    if config.trainer.compression and beside:
        raise ConfigError(
            "trainer.compression: a warm start keeps it only for a network that is the only learner, and "
            "was trained with it. Give a config without the key, or train anew."
        )
    if not beside and earlier.blend:
        raise ConfigError(
            "A blend with a learner or an encoder of your own has no warm start. Train it anew."
        )
    if tables.validation is None:
        raise DataError(f"{tables.training.name} has too few rows to learn from and compare on. Give more.")
    config, fixed, rows, one_sided = carried_over(
        earlier, config, tables.whole or tables.training, compute, beside
    )
    options = replace(options, fixed=fixed, start=None if beside else earlier, origin=_digest(earlier))
    first = fit_first(config, tables, options)
    if first.statistics is None:
        return first
    all_rows = (
        rows + earlier.profile.get("rows_in_all", earlier.profile["rows"])
        if earlier.profile
        else rows * USUAL_GROWTH
    )
    least = rows / all_rows
    most = min(max(rows / TRUSTED_ROWS, least), 1)
    shares = dict.fromkeys((each.name for each in config.output_features), most)
    if beside:
        shares = _best_shares(
            earlier, first.model, rows, tables.validation, compute, np.linspace(least, most, 21)
        )
    shares |= dict.fromkeys(one_sided, 0.0)
    final, statistics, _ = refit(first, config, tables, options)
    join: Any = partial(joined, rows=rows) if beside else averaged
    model = join(earlier, final, shares)
    model.profile = model.profile | {"rows_in_all": all_rows}
    tried = model if final is first.model else join(earlier, first.model, shares)
    with silenced():
        differences, (_, scored) = compare(earlier, tried, compute, tables.validation)
    assert statistics is not None
    statistics["final_validation"] = scored
    statistics["warm_start"] = {name: own | {"share": shares[name]} for name, own in differences.items()}
    return Trained(model, statistics)


def _digest(model: FittedModel) -> str:
    return hashlib.sha256(json.dumps([model.run, model.layout.state()], sort_keys=True).encode()).hexdigest()[
        :16
    ]


def _best_shares(
    earlier: FittedModel, new: FittedModel, rows: int, source: Source, compute: Compute, tried: Any
) -> dict[str, float]:
    """Return, by output, the new model's share at which the held-out rows have the lowest loss."""
    names = [each.name for each in new.layout.outputs]
    before = joined(earlier, new, dict.fromkeys(names, 0.0), rows)
    (old_logits, _), (new_logits, truths) = (_held_out(each, source, compute) for each in (before, new))
    shares = {}
    for output in new.layout.outputs:
        target, counts = output.target(truths[output.name])
        best = float(tried[0])
        if counts.any():
            both = [each[output.name][counts] for each in (old_logits, new_logits)]
            mixing = Mixing(output, both, target[counts], np.ones(int(counts.sum())))
            best = float(min(tried, key=lambda share: mixing.loss(np.array([1 - share, share]))))
        shares[output.name] = 1.0 if best >= WHOLE_SHARE else best
    return shares


def _held_out(model: FittedModel, source: Source, compute: Compute) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the logits and the truths of the table's first rows, by output."""
    pipeline, batches = model.pipeline(compute, source, PredictOptions(truths=True)), []
    room = WEIGHED_LOGITS // max(each.output_size for each in model.layout.outputs)
    for batch in source.batches(pipeline.reader.names):
        batches.append(pipeline.run(pipeline.encode(batch.head(max(room, 1)))))
        if (room := room - len(batch)) <= 0:
            break
    names = [each.name for each in model.layout.outputs]
    logits = {name: np.concatenate([rows.answers[name].logits for rows in batches]) for name in names}
    return logits, {name: np.concatenate([rows.truths[name] for rows in batches]) for name in names}
