"""Training twice: first with some rows held out, which make every choice, and then on all the rows."""

import logging
import time
from dataclasses import replace

from colonnade.config.config import Config
from colonnade.config.search.variants import silenced
from colonnade.errors import DataError
from colonnade.features.base import HELD_OUT
from colonnade.training.encoding import fitted_outputs, with_classes
from colonnade.training.fit import Trained, TrainingOptions, deadline_of, fit
from colonnade.training.splitting import Tables

logger = logging.getLogger("colonnade")

FIRST_SHARE = 0.4  # Of a time limit. The second fit has more rows, and must not be cut short.


def fit_and_refit(config: Config, tables: Tables, options: TrainingOptions) -> Trained:
    """Train a model. Where `tables.whole` is given, it ends up having learned from all of those rows."""
    if tables.whole is None:
        return fit(config, tables, options)
    first = fit_first(config, tables, options)
    return refit(first, config, tables, options)


def fit_first(config: Config, tables: Tables, options: TrainingOptions) -> Trained:
    """Train without the validation rows, but with the classes that all rows have."""
    if tables.whole is None:
        return fit(config, tables, options)
    fixed = options.fixed or with_classes(fitted_outputs(tables.whole, config, options.compute))
    limit = options.time_limit or config.trainer.time_limit
    return fit(config, tables, replace(options, fixed=fixed, time_limit=limit and limit * FIRST_SHARE))


def refit(first: Trained, config: Config, tables: Tables, options: TrainingOptions) -> Trained:
    """Train on all rows, with the rounds, epochs, weights and calibration that `first` chose.

    The statistics stay those of `first`, since no row is left to score the second model on.
    """
    model, statistics, choices = first
    if tables.whole is None or statistics is None or statistics["stopped"] == "interrupted":
        return first
    logger.info("Training again, on the validation rows too.")
    fixed = {each.name: each for each in (*options.fixed, *with_classes(model.layout.outputs))}
    again = replace(
        options, folder=None, resume=False, callbacks=(), fixed=[*fixed.values()], choices=choices
    )
    start, final = time.monotonic(), None
    try:
        with silenced():  # The notices would all be repeats.
            final = fit(config, Tables(tables.whole), again)
    except DataError:
        if deadline_of(config, options) == float("inf"):  # With a limit, no learner may have had the time.
            raise
    statistics["seconds"] += time.monotonic() - start
    stopped = final.statistics["stopped"] if final and final.statistics else "time_limit"
    if final is None or final.statistics is None or stopped in ("interrupted", "time_limit"):
        statistics["stopped"] = stopped
        statistics["notices"].append(
            notice := "It ended early, so the model hasn't learned the validation rows."
        )
        logger.warning(notice)
        return first
    assert final.model.profile is not None and model.profile is not None
    final.model.run, final.model.profile["answers"] = model.run, model.profile["answers"]
    for own, calibrated in zip(final.model.layout.outputs, model.layout.outputs, strict=True):
        if HELD_OUT in calibrated.state():  # A number's intervals are in its own units, whatever its scale.
            own.load_state(own.state() | {HELD_OUT: calibrated.state()[HELD_OUT]})
    statistics["rows"]["final"] = final.statistics["rows"]["training"]
    return Trained(final.model, statistics, choices)
