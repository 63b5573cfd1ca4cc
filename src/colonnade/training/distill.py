"""Distillation: a small network, the student, learns to give the answers of any model, the teacher."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from colonnade.config.config import Config
from colonnade.config.load import resolve
from colonnade.config.preprocessing import Split
from colonnade.errors import ConfigError, DataError, TrainingError, quote
from colonnade.explain.mixing import InputColumns
from colonnade.features.layout import Layout
from colonnade.features.reader import Reader
from colonnade.features.types.number import Number
from colonnade.features.windows import views
from colonnade.learners.neural.loaders import TrainingBatches, hold_out
from colonnade.learners.neural.model_type import imitating
from colonnade.learners.neural.plan import settle
from colonnade.learners.neural.predictor import build_network
from colonnade.learners.shared_cache import SharedCache, array_name
from colonnade.predict.batch_sizes import read_rows
from colonnade.predict.fitted import FittedModel, PredictOptions
from colonnade.predict.losses import LOSSES
from colonnade.predict.pipeline import READ_LOGITS, EncodedRows, Pipeline
from colonnade.predict.predictor import Compute
from colonnade.predict.scores import check_max_drop, main_scores, summarize
from colonnade.registry import lookup
from colonnade.storage.folder import WEIGHTS
from colonnade.storage.save import check_replaceable, save, to_files
from colonnade.system.group import SOLO
from colonnade.system.progress import Progress
from colonnade.tables import strings
from colonnade.tables.cache import Arrays, Cache
from colonnade.tables.parse.tokens import as_text
from colonnade.tables.source import Batch, Source
from colonnade.tables.write import write_json
from colonnade.training.encoding import TrainingRows
from colonnade.training.fit import Prepared, TrainingOptions, fitted_model, make_trainer
from colonnade.training.splitting import Tables, split_tables

logger = logging.getLogger("colonnade")

SIZES = ((1, 32), (2, 64), (2, 128), (3, 256))  # The student's layers and their width, from the fastest on.
USUAL_SIZE = SIZES[1]
TEST_SHARE, MOST_GIVEN_ROWS, MOST_INTERVAL_ROWS = 0.2, 500_000, 50_000
# Copies are added up to so many rows. Fewer are made of long cells, and of rows that take the teacher long.
WANTED_ROWS, MOST_COPIES, LONG_CELL_COPIES, SLOW_COPIES = 400_000, 200, 3, 1
SWAPPED_SHARES, DROPPED_WORDS = (0.1, 0.6), 0.25
# Types whose `preprocessing` follows from their encoder, which the student doesn't share.
ENCODER_TYPES = ("text", "image", "audio")
ANY_ENCODER_KEYS = ("missing_value_strategy", "fill_value", "lowercase")


def distill(
    teacher: FittedModel,
    source: Source,
    test: Source | None,
    max_drop: float | None,
    options: TrainingOptions,
) -> tuple[FittedModel, dict[str, Any]]:
    """Train the student, and return it with its report. `Model.distill` documents the arguments."""
    check_max_drop(max_drop)
    for feature in teacher.layout.outputs:
        if feature.stepwise:
            raise ConfigError(
                f"The output {quote(feature.name)} is written token by token, and distill teaches labels, "
                "sets and numbers. To learn from it, predict with the model and train on its predictions."
            )
    if declared := [each for each in teacher.config.input_features if each.monotonic]:
        raise ConfigError(
            f"The input {quote(declared[0].name)} is declared {declared[0].monotonic}, which a network can't "
            "obey. Export the model as it is, or train it with the preset fast."
        )
    folder, options = options.folder, replace(options, folder=None)
    with ExitStack() as held:
        if folder is not None:
            _check_not_the_teacher(teacher, folder.model)
            held.enter_context(folder.claimed(False, options.overwrite))
            held.callback(folder.drop_checkpoints)  # There is nothing to resume, however it ends.
            check_replaceable(folder.model)
        teaching = teacher.pipeline(options.compute, source)
        fitting, test = _split(teacher.config, source, test, options.seed)
        has_truths = all(test.find(feature.table_column) for feature in teacher.layout.outputs)
        if max_drop is not None and not has_truths:
            raise DataError(
                f"max_drop compares metrics, so {test.name} must hold the true answers. Add them."
            )
        layout, profile = _fit_features(teacher, fitting, options.compute)
        cache = _lessons(teaching, layout, fitting, held.enter_context(Cache()), options.seed)
        tried: list[dict[str, Any]] = []
        for layers, width in [USUAL_SIZE] if max_drop is None else SIZES:
            student = _train(_student_config(teacher, layers, width), layout, profile, cache, options)
            compared = _compare(teacher, student, test, has_truths, options.compute)
            drops = [each["drop"] for each in compared["metrics"].values()]
            unscored = [each.name for each in layout.outputs if each.name not in compared["metrics"]]
            if max_drop is not None and unscored:
                raise DataError(
                    f"max_drop compares metrics, and none of the output {quote(unscored[0])} is defined on "
                    f"{test.name}. Give rows that hold its true answers."
                )
            tried.append({"layers": layers, "width": width, "drop": max(drops, default=None)})
            if max_drop is None or max(drops) <= max_drop:
                break
            logger.info(f"It loses {max(drops):.3g}, which is more than max_drop.")
        else:
            raise _too_much_lost(tried, max_drop)
        rows = {"given": profile["rows"], "with_copies": cache.rows, "compared": compared.pop("rows")}
        report = {
            "layers": layers,
            "width": width,
            "rows": rows,
            **compared,
            "max_drop": max_drop,
            "tried": tried,
        }
        if folder is not None:
            folder.clear_statistics()
            write_json(folder.distillation, report)
            save(student, folder.model)
    return student, report


def _check_not_the_teacher(teacher: FittedModel, folder: Path) -> None:
    if (folder / WEIGHTS).is_file() and (folder / WEIGHTS).read_bytes() == to_files(teacher)[WEIGHTS]:
        raise ConfigError(f"{folder} is the model to learn from. Choose another --output_directory.")


def _too_much_lost(tried: list[dict[str, Any]], max_drop: float | None) -> TrainingError:
    found = f"The smallest drop was {min(each['drop'] for each in tried):.3g}, which for an error is a share."
    return TrainingError(
        f"No small network stays within a max_drop of {max_drop:g}, so nothing is written. {found} Raise "
        "max_drop, or give more rows. Rows that the model trained on flatter it: if those were compared, "
        "give a --test_set of others."
    )


def _split(config: Config, source: Source, test: Source | None, seed: int) -> tuple[Source, Source]:
    """The rows that the student learns from, and those on which it is compared with the teacher."""
    shares = [1.0, 0.0, 0.0] if test else [1 - TEST_SHARE, 0.0, TEST_SHARE]
    split, asked = Split(probabilities=shares), config.preprocessing.split
    if (
        asked
        and asked.type in ("hash", "datetime", "ordered")
        and source.find(asked.column or source.names[0])
    ):
        split = asked.model_copy(update={"probabilities": shares})  # Groups and times stay apart.
    if not test and (source.estimated_rows or 0) * TEST_SHARE < 1:
        raise DataError(f"{source.name} has too few rows to learn from and compare on. Give more.")
    # Windows overlap, so their rows are held out at the end of each series, as in training.
    own = {"split": None if views(config) else split, "sample_ratio": 1.0, "sample_size": MOST_GIVEN_ROWS}
    own |= {
        key: None for key in ("group", "time") if not source.find(getattr(config.preprocessing, key) or "")
    }
    config = replace(config, preprocessing=config.preprocessing.model_copy(update=own))
    tables = split_tables(Tables(source, None, test), config, seed, own_folds=True, needs_test=True)
    return tables.whole or tables.training, tables.test or source


def _student_config(teacher: FittedModel, layers: int, width: int) -> Config:
    """The teacher's columns with the default parts, and one member in place of an ensemble."""
    inputs, outputs = [], []
    for spec in teacher.config.input_features:
        reading = {} if teacher.layout.joint else dict(spec.preprocessing)
        if spec.type in ENCODER_TYPES and spec.encoder["type"] != "ngrams":
            reading = {key: own for key, own in reading.items() if key in ANY_ENCODER_KEYS}
        if reading.get("missing_value_strategy") == "drop_row":
            del reading["missing_value_strategy"]
        inputs.append({"name": spec.name, "column": spec.column, "type": spec.type, "preprocessing": reading})
    for output in teacher.config.output_features:
        entry = output.model_dump(
            include={"name", "column", "type", "preprocessing", "threshold", "top_k", "clip"}
        )
        entry["metrics"] = [
            each for each in output.metrics if lookup("metric", each["type"], output.type).built_in
        ]
        outputs.append(entry | ({"loss": output.loss} if output.loss["type"] in LOSSES else {}))
    return resolve(
        {
            "input_features": inputs,
            "output_features": outputs,
            "combiner": {"num_members": 1, "num_fc_layers": layers, "output_size": width},
            "preprocessing": {"series_column": teacher.config.preprocessing.series_column},
        }
    )


def _fit_features(teacher: FittedModel, source: Source, compute: Compute) -> tuple[Layout, dict[str, Any]]:
    """The student's inputs are fitted on the rows. Its outputs take the teacher's classes and thresholds."""
    config = _student_config(teacher, *USUAL_SIZE)
    layout = Layout.of(config)
    profile = TrainingRows(source, config, Layout(layout.inputs, []), compute).fit()
    for own, taught in zip(layout.outputs, teacher.layout.outputs, strict=True):
        state, own.convention = taught.state(), taught.convention
        # The student learns the logits after the teacher's temperature, and so needs none of its own.
        own.load_state(state | ({"temperature": 1.0} if "temperature" in state else {}))
    return layout, profile


def _lessons(teaching: Pipeline, layout: Layout, source: Source, cache: Cache, seed: int) -> SharedCache:
    """Encode the rows and their perturbed copies for the student, with the teacher's logits as targets."""
    reader, random = Reader(layout.inputs, source, training=True), np.random.default_rng(seed)
    theirs, ours, given = InputColumns(teaching.layout), InputColumns(layout), source.estimated_rows or 1
    copying = Pipeline(teaching.layout, teaching.predictor, teaching.decoder, teaching.compute, source)
    texts = {reader.columns[each.name].position for each in layout.inputs if each.type == "text"}
    most = (
        MOST_COPIES
        if all(each.stacked or each.type == "vector" for each in layout.inputs)
        else LONG_CELL_COPIES
    )
    most = SLOW_COPIES if teaching.predictor.is_slow else most
    copies = min(max(WANTED_ROWS // given - 1, 0), most) if texts or len(ours.names) > 1 else 0
    piece = min(read_rows(layout), read_rows(teaching.layout), max(READ_LOGITS // teaching.decoder.width, 1))
    with (
        teaching.predictor.session(),
        Progress("Answering", given * (copies + 1), teaching.compute.progress) as bar,
    ):
        for batch in source.batches(reader.names, rows=piece):
            for copy, donors in enumerate(_donors(len(batch), len(ours.names), copies, random)):
                if texts or not copy:
                    cells = _without_some_words(batch, texts, random) if copy else batch
                    # Only the rows as they were given count in the notices.
                    encoder = copying if copy else teaching
                    asked, inputs = theirs.pool(encoder, encoder.encode(cells)), reader.inputs(layout, cells)
                    layout.measure(inputs)
                answers = teaching.run(EncodedRows(batch, theirs.mix(asked, donors), {})).answers
                arrays: Arrays = {
                    array_name("input", key): own for key, own in ours.mix(inputs, donors).items()
                }
                for name, answer in answers.items():
                    arrays[array_name("target", name)] = np.asarray(answer.logits, np.float32)
                    arrays[array_name("share", name)] = np.ones(len(batch), np.float32)
                cache.append(arrays)
                bar.advance(len(batch))
    for notice in teaching.reader.notices():
        logger.warning(notice)
    return SharedCache(cache, [(0, cache.rows)], SOLO)


def _donors(rows: int, columns: int, copies: int, random: np.random.Generator) -> Iterator[Any]:
    """For the rows and then for each copy, the row that gives each cell, as `[rows, columns]`.

    A copy takes some of its cells from other rows, which shows the student the space between the rows.
    """
    own = np.repeat(np.arange(rows)[:, None], columns, axis=1)
    yield own
    for _ in range(copies):
        swapped = random.random(own.shape) < random.uniform(*SWAPPED_SHARES, (rows, 1))
        yield np.where(swapped, random.integers(rows, size=own.shape), own)


def _without_some_words(batch: Batch, positions: set[int], random: np.random.Generator) -> Batch:
    data = batch.data
    for position in sorted(positions):
        cells = [text.split() for text in as_text(data.column(position)).to_pylist()]
        kept = iter((random.random(sum(map(len, cells))) >= DROPPED_WORDS).tolist())
        texts = [" ".join([word for word in words if next(kept)] or words) for words in cells]
        data = data.set_column(position, data.schema.names[position], strings.array(texts))
    return replace(batch, data=data)


def _train(
    requested: Config, fitted: Layout, profile: dict[str, Any], cache: SharedCache, options: TrainingOptions
) -> FittedModel:
    with replace(options.runtime, threads=options.runtime.threads or 1).session(options.seed):
        layout = fitted.under(requested)
        config = settle(requested, layout, cache.rows)
        network, size = build_network(config, layout), int(config.trainer.batch_size)
        batches = TrainingBatches(
            cache, None, hold_out(0, 1, 0), size, size, True, options.seed, cache.ragged
        )
        trainer = make_trainer(Prepared(network, batches, None, {}, {}, []), options)
        logger.info(f"Teaching {_weights(network):,} weights on {cache.rows:,} rows.")
        with imitating(network):
            trainer.fit(network, batches)
    if trainer.state.stopped == "interrupted":
        raise KeyboardInterrupt
    return fitted_model(network, requested, profile, {"seed": str(options.seed), "made by": "distill"})


def _weights(network: Any) -> int:
    return sum(weight.numel() for weight in network.parameters())


def _bytes(model: FittedModel) -> int:
    return sum(map(len, to_files(model).values()))


def _compare(
    teacher: FittedModel, student: FittedModel, source: Source, has_truths: bool, compute: Compute
) -> dict[str, Any]:
    """Run both models on rows that the student didn't fit, which also give its numbers their intervals."""
    pipelines = [
        each.pipeline(compute, source, PredictOptions(truths=has_truths)) for each in (teacher, student)
    ]
    scores = [each.predictor.scores() if has_truths else [] for each in pipelines]
    outputs, seconds, rows = student.layout.outputs, [0.0, 0.0], 0
    gaps, sample = dict.fromkeys((each.name for each in outputs), 0.0), []
    piece = min(read_rows(student.layout), read_rows(teacher.layout))
    with pipelines[0].predictor.session(), pipelines[1].predictor.session():
        for batch in source.batches(pipelines[0].reader.names, rows=piece):
            both = [pipeline.encode(batch) for pipeline in pipelines]
            for at, pipeline in enumerate(pipelines):
                start = time.perf_counter()
                pipeline.run(both[at])
                seconds[at] += time.perf_counter() - start
                both[at].score(scores[at])
            for feature in outputs:
                before, after = (
                    np.reshape(each.answers[feature.name].predictions, (len(batch), -1)) for each in both
                )
                gap = (before != after).any(1) if feature.has_classes else np.square(before - after).mean(1)
                gaps[feature.name] += float(gap.sum())
            sample += [both[1]] if has_truths and rows < MOST_INTERVAL_ROWS else []
            rows += len(batch)
    if not rows:
        raise DataError(f"{source.name} has no rows to compare the two models on.")
    for feature in outputs:
        if isinstance(feature, Number):
            _fit_intervals(feature, sample)
    old, new = (main_scores(outputs, summarize(each)) if has_truths else {} for each in scores)
    return {
        "rows": rows,
        "metrics": {name: score.change_to(new.get(name)) for name, score in old.items()},
        "agreement": {
            each.name: {"changed_share": gaps[each.name] / rows}
            if each.has_classes
            else {"typical_change": (gaps[each.name] / rows) ** 0.5}
            for each in outputs
        },
        "rows_per_second": {"before": rows / seconds[0], "after": rows / seconds[1]},
        "bytes": {"before": _bytes(teacher), "after": _bytes(student)},
        "weights": {"before": _weights(teacher.learned.module), "after": _weights(student.learned.module)},
    }


def _fit_intervals(feature: Number, sample: list[EncodedRows]) -> None:
    """The teacher may have trained on these rows, which then look easy, so its own intervals are a floor."""
    taught, feature.intervals = feature.intervals, None
    if sample:
        logits = np.concatenate([each.answers[feature.name].logits for each in sample])
        feature.calibrate(logits, np.concatenate([each.truths[feature.name] for each in sample]))
    else:
        logger.warning(
            f"The new model has no intervals for {quote(feature.name)}, since the compared rows hold no true "
            "answers. For them, distill with a --test_set that does."
        )
    if taught and feature.intervals and taught.typical_reach > feature.intervals.typical_reach:
        feature.intervals = taught
