"""One pass over a new table: which inputs have moved, how much the model leans on them, and its answers."""

import logging
import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from colonnade.drift.columns import Steps, tally_of
from colonnade.errors import DataError, ModelError, for_files
from colonnade.explain.importance import sample_of
from colonnade.explain.mixing import InputColumns
from colonnade.features.reader import Reader
from colonnade.features.types.category import RESERVED
from colonnade.predict.answers import Answers
from colonnade.predict.batch_sizes import read_rows
from colonnade.predict.fitted import FittedModel
from colonnade.predict.pipeline import EncodedRows, Pipeline
from colonnade.predict.predictor import Compute
from colonnade.system.background import read_ahead
from colonnade.system.progress import Progress
from colonnade.tables.source import Source

logger = logging.getLogger("colonnade")

FALSE_ALARMS = 0.01  # How often a table that hasn't moved may have any column named.
FEWEST_ROWS, ANSWERED_ROWS = 50, 20_000
SAMPLE_BYTES = 2**26
LEANING_ROWS, LEANING_CELLS = 500, 100_000
LEAST_SHIFT, LEAST_CERTAINTY = 0.1, 3.5  # In standard deviations of the answers, and in standard errors.
SEED = 42


def drift(model: FittedModel, compute: Compute, source: Source) -> dict[str, Any]:
    """Compare a table with the model's profile. `Model.drift` documents the result."""
    if (profile := model.profile) is None:
        raise ModelError(
            "This model has no profile of its training rows, since Colonnade 0.1 saved it or it never "
            "trained. Train it again, or go on from it with --model_load_path."
        )
    clock = model.config.preprocessing.time  # New rows are later by design.
    tallies = {
        each.name: own
        for each in model.layout.inputs
        if source.find(each.table_column) != (clock and source.find(clock))
        and (own := tally_of(each, profile))
    }
    pipeline = model.pipeline(compute, source)
    reader, rows = Reader(model.layout.inputs, source), 0
    with Progress("Comparing", source.estimated_rows, compute.progress) as bar:
        for batch in read_ahead(source.batches(reader.names, rows=read_rows(model.layout))):
            for name, tally in tallies.items():
                tally.update(reader.columns[name].cells(batch))
            rows += len(batch)
            bar.advance(len(batch))
    if not rows:
        raise DataError(f"{source.name} has no rows to compare.")
    for notice in reader.notices():
        logger.warning(notice)
    repeats = {
        each.name: profile["columns"].get(each.name, {}).get("repeats", 1.0) for each in model.layout.inputs
    }
    room = model.layout.rows_within(SAMPLE_BYTES)
    with pipeline.predictor.session():
        size = FEWEST_ROWS if pipeline.predictor.is_slow else min(ANSWERED_ROWS, room)
        leaning = _leaning(pipeline, size)
        # The answers repeat within a group as far as the columns that they lean on do.
        usual = max(sum(leaning[each.table_column] * repeats[each.name] for each in model.layout.inputs), 1.0)
        answers = _predictions(
            pipeline.run(pipeline.encode(sample_of(pipeline, size, SEED, 1))), model, usual
        )
    columns = dict[str, Any]()
    for tally in tallies.values():
        move, column = (
            tally.move(FALSE_ALARMS / len(tallies), repeats[tally.feature.name]),
            tally.feature.table_column,
        )
        found = {"type": tally.feature.type, "distance": move.distance, "moved": move.moved}
        if column not in columns or move.moved:
            columns[column] = found | {"leaning": leaning[column], "shares": list(map(asdict, move.bars))}
    most = max(leaning.values()) or 1.0
    ranked = sorted(
        columns,
        key=lambda name: (
            not columns[name]["moved"],
            -columns[name]["distance"] * (1 + leaning[name] / most),
        ),
    )
    return {
        "drifted": [name for name in ranked if columns[name]["moved"]],
        "rows": {"before": profile["rows"], "now": rows},
        "columns": {name: columns[name] for name in ranked},
        "not_compared": [name for name in leaning if name not in columns],
        "predictions": answers,
        "notices": for_files(reader.notices()),
    }


def _predictions(rows: EncodedRows, model: FittedModel, repeats: float) -> dict[str, Any]:
    """Compare the mean answer with that for the rows which training held out.

    Those were answered by single folds, whose answers spread wider than the whole model's, so only the mean
    is tested.
    """
    found, saved = {}, (model.profile or {}).get("answers", {})
    for output in model.layout.outputs:
        numbers, before = Answers(output).numbers(rows.answers[output.name]), saved.get(output.name)
        if numbers is None or not before or len(before["mean"]) != numbers.shape[1]:
            continue
        shifts, spread = numbers.mean(axis=0) - before["mean"], np.maximum(before["std"], 1e-300)
        errors = np.maximum(spread, numbers.std(axis=0)) * math.sqrt(
            repeats / before["rows"] + repeats / len(numbers)
        )
        certainty = math.sqrt(LEAST_CERTAINTY**2 + 2 * math.log(len(shifts)))
        moved = (np.abs(shifts) > certainty * errors) & (np.abs(shifts) > LEAST_SHIFT * spread)
        at, classes = (
            int(np.argmax(np.abs(shifts) + moved * np.abs(shifts).max())),
            getattr(output, "classes", None),
        )
        own = {"moved": bool(moved.any()), "label": classes and classes[at + (output.family == "binary")]}
        own |= {"mean_before": before["mean"][at], "mean_now": float(numbers[:, at].mean()), "shares": []}
        if numbers.shape[1] == 1:
            steps = Steps(None, before, before["rows"])
            steps.update(numbers[:, 0])
            own["shares"] = list(map(asdict, steps.bars()))
        found[output.name] = own
    return found


def _leaning(pipeline: Pipeline, most: int) -> dict[str, float]:
    """Return each column's share in how much the answers change when its cells are drawn anew."""
    columns, random = InputColumns(pipeline.layout), np.random.default_rng(SEED)
    size = min(most, LEANING_ROWS, max(LEANING_CELLS // len(columns.names), FEWEST_ROWS))
    rows = pipeline.run(pipeline.encode(sample_of(pipeline, size, SEED, 1)))
    size, pool, changes = len(rows.batch), columns.pool(pipeline, rows), []
    for place, name in enumerate(columns.names):
        donors = np.repeat(np.arange(size)[:, None], len(columns.names), axis=1)
        donors[:, place] = random.permutation(size)
        inputs = columns.mix(pool, donors)
        # A column that has gone empty or constant changes nothing when it is shuffled, and may matter most.
        for feature in () if pipeline.layout.joint else columns.features[name]:
            if (drawn := _as_in_training(feature, size, random)) is not None:
                key, position = pipeline.layout.places[feature.name]
                np.asarray(inputs[key])[:, position] = drawn
        answers, own = pipeline.run(replace(rows, inputs=inputs, answers={})).answers, []
        for output in pipeline.layout.outputs:
            before, now = (Answers(output).numbers(each[output.name]) for each in (rows.answers, answers))
            own.append(0.0 if before is None else float(np.abs(now - before).mean()))
        changes.append(own)
    shares = np.divide(changes, np.maximum(np.sum(changes, axis=0), 1e-300)).mean(axis=1)
    return dict(zip(columns.names, shares.tolist(), strict=True))


def _as_in_training(feature: Any, size: int, random: np.random.Generator) -> Any:
    """Return encoded cells that are drawn as the training cells were spread, or None if that isn't known."""
    if feature.type == "number" and feature.scale.knots:
        return random.choice(feature.scale.knots, size)
    if feature.type in ("binary", "category") and sum(feature.counts):
        codes = random.choice(len(feature.counts), size, p=np.divide(feature.counts, sum(feature.counts)))
        return codes + RESERVED * (feature.type == "category")
    return None
