"""`hyperopt`, which checks a search's arguments, opens its tables and runs it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from time import monotonic
from typing import TYPE_CHECKING, Any

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from colonnade.config.files import read_config
from colonnade.config.load import ConfigLike, naming_file, resolve
from colonnade.config.roles import Names, Roles
from colonnade.config.search.section import Search, resolve_search
from colonnade.config.validation import Section, mapping, validated
from colonnade.errors import ConfigError
from colonnade.system import torchrun
from colonnade.tune.folder import SearchFolder

if TYPE_CHECKING:
    from colonnade.engine.callbacks import Callback


class _Arguments(Section):
    num_samples: PositiveInt | None
    time_limit: PositiveFloat | None
    workers: PositiveInt | None
    random_seed: NonNegativeInt


def hyperopt(
    config: ConfigLike,
    data: Any,
    *,
    output_directory: str | os.PathLike[str],
    validation_set: Any = None,
    test_set: Any = None,
    group: str | None = None,
    time: str | None = None,
    rising: Names | None = (),
    falling: Names | None = (),
    num_samples: int | None = None,
    time_limit: float | None = None,
    workers: int | None = None,
    random_seed: int = 42,
    resume: bool = False,
    overwrite: bool = False,
    report: bool = True,
    callbacks: Sequence["Callback"] = (),
    device: str = "auto",
    threads: int | None = None,
    progress: bool = True,
    **reading: Any,
) -> dict[str, Any]:
    """Search the config's `hyperopt` section, or a default space, and train the best config.

    Args:
        config: A dict, or the path of a YAML or JSON file.
        data: The table to train on, in any form that `Model.train` takes.
        output_directory: Where `model/`, `best_config.yaml` and `hyperopt_statistics.json` are written.
        validation_set: The table that the trials are compared on. By default, some rows are held out.
        test_set: A table that scores the final model alone.
        group, time, rising, falling: As for `Model.train`.
        num_samples: The number of trials, or of passes over a grid. It overrules the executor's.
        time_limit: The seconds for the whole search. It overrules the executor's `time_budget_s`.
        workers: The trials that run side by side. It overrules the executor's `max_concurrent_trials`.
        random_seed: Seeds the training of each trial, and the sampler unless that has its own seed.
        resume: Go on with the search that was stopped in `output_directory`.
        overwrite: Replace the search or the run that is there.
        report: Write the final model's `report.html`.
        callbacks: Instances of `Callback`, which hear of each trial's training and of the final one.
        device, threads, progress: As for `Model`.
        reading: Settings that overrule how a file is read, such as `delimiter` or `sheet`.

    Returns:
        What `hyperopt_statistics.json` holds, with the trials from best to worst in `hyperopt_results`.

    Examples:
        >>> from colonnade.tune import hyperopt
        >>> rates = {"space": "grid_search", "values": [0.0001, 0.01]}
        >>> config = {
        ...     "input_features": [{"name": "x", "type": "number"}],
        ...     "output_features": [{"name": "y", "type": "number"}],
        ...     "combiner": {"type": "concat"},
        ...     "trainer": {"epochs": 2},
        ...     "hyperopt": {"parameters": {"trainer.learning_rate": rates}},
        ... }
        >>> table = {"x": list(range(100)), "y": list(range(0, 300, 3))}
        >>> found = hyperopt(config, table, output_directory="search", workers=1, progress=False)
        >>> [trial["parameters"] for trial in found["hyperopt_results"]]
        [{'trainer.learning_rate': 0.01}, {'trainer.learning_rate': 0.0001}]
    """
    start = monotonic()
    if torchrun.place():
        raise ConfigError("A search starts its own processes. Run it without torchrun, and give it workers.")
    given = {"num_samples": num_samples, "time_limit": time_limit, "workers": workers}
    own = validated(_Arguments, given | {"random_seed": random_seed}, "")
    search, folder = (
        _overruled(_read(config, Roles(group, time, rising, falling)), own),
        SearchFolder(output_directory),
    )
    with folder.searched(resume, overwrite):  # Before the slow imports, so a kill during them can be resumed.
        from colonnade.engine.runtime import pick_device
        from colonnade.features.windows import windowed
        from colonnade.predict.predictor import Compute
        from colonnade.tables.open import open_source
        from colonnade.tables.options import read_options
        from colonnade.training.splitting import Tables
        from colonnade.tune.search import SearchRun

        pick_device(device)  # It refuses one that the machine lacks.
        compute = Compute(str(device), threads, progress=progress)
        base, columns, options = search.base, search.base.columns, read_options(reading)
        tables = Tables(open_source(data, options, columns))
        tables.validation, tables.test = (
            None if each is None else open_source(each, options, columns)
            for each in (validation_set, test_set)
        )
        for source in filter(None, (tables.training, tables.validation, tables.test)):
            windowed(source, base).locate(columns)
        return SearchRun(
            search,
            tables,
            folder,
            compute,
            own.random_seed,
            resume,
            overwrite,
            report,
            callbacks,
            start,
        ).run()


def _read(config: ConfigLike, roles: Roles) -> Search:
    raw = read_config(config) if isinstance(config, str | os.PathLike) else mapping(config, "")
    with naming_file(config):
        resolve(raw | {"hyperopt": None})  # For its notices.
        return resolve_search(roles.written_into(raw))


def _overruled(search: Search, own: _Arguments) -> Search:
    given = {
        "num_samples": own.num_samples,
        "time_budget_s": own.time_limit,
        "max_concurrent_trials": own.workers,
    }
    executor = search.executor.model_copy(update={key: value for key, value in given.items() if value})
    if executor.num_samples == -1 and not executor.time_budget_s:
        raise ConfigError(
            "hyperopt.executor.num_samples: with -1 only time ends the search. Set time_budget_s."
        )
    return replace(search, executor=executor)
