"""`Model`, the object that users hold."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

from colonnade.config.resolve import Config, ConfigLike, resolve
from colonnade.data.frames import like
from colonnade.data.locks import hold_folder
from colonnade.data.open import open_source
from colonnade.data.options import read_options
from colonnade.data.source import Source
from colonnade.engine.callbacks import Callback
from colonnade.engine.group import Group
from colonnade.engine.runtime import Runtime
from colonnade.engine.torchrun import is_follower
from colonnade.engine.workers import check_workers, together
from colonnade.errors import ConfigError, quote, suggest
from colonnade.features.windows import views, windowed
from colonnade.model import saved, taps
from colonnade.model.explaining.request import Request
from colonnade.model.forecast import Forecast, like_kind
from colonnade.model.inference import Results, consume
from colonnade.model.model_type import ModelType
from colonnade.model.reporting import check_explain, write_evaluation
from colonnade.model.run_folder import RunFolder
from colonnade.model.runs import Run
from colonnade.model.single_rows import SingleRows
from colonnade.model.splitting import Tables
from colonnade.model.step import Step

StrPath = str | os.PathLike[str]
Then = Callable[[Step, Results], None] | None


class Model:
    """A model that a config declares.

    Data is a path, glob, folder or URI, a dict of columns, a list of dicts, or a pandas, polars or Arrow
    table. `**reading` are the settings that overrule how a file is read, such as `delimiter` or `sheet`.

    Args:
        config: A dict, or the path of a YAML or JSON file.
        device: auto (CUDA, else MPS, else the CPU), cpu, cuda, cuda:N or mps.
        workers: Processes that share training, prediction, evaluation and activations. None is one, or
            those that torchrun started.
        threads: torch's threads in each. By default they follow the size of the work and the cores available.
        progress: Show bars on a terminal, and log plain lines elsewhere.
    """

    def __init__(
        self,
        config: ConfigLike | Config,
        *,
        device: str = "auto",
        workers: int | None = None,
        threads: int | None = None,
        progress: bool = True,
    ) -> None:
        self._config = resolve(config)
        views(self._config)  # Checks them.
        self._runtime, self._progress = Runtime.choose(device, threads), progress
        check_workers(workers, self._runtime.device)
        self._workers = workers
        self._trained: saved.Trained | None = None
        self._single_rows: dict[tuple[bool, float | None], SingleRows] = {}

    @classmethod
    def load(
        cls,
        path: StrPath,
        *,
        device: str = "auto",
        workers: int | None = None,
        threads: int | None = None,
        progress: bool = True,
    ) -> Self:
        """Open a saved model. No code from the folder is run."""
        trained = saved.load(path)
        model = cls(
            trained.network.config, device=device, workers=workers, threads=threads, progress=progress
        )
        model._adopt(trained)
        return model

    def save(self, path: StrPath) -> None:
        """Write the model's folder, whole or not at all. It replaces a model that is there."""
        saved.save(self._require(), path)

    @property
    def config(self) -> dict[str, Any]:
        """The config with every default filled in; after training, those that follow the data too."""
        return (self._trained.network.config if self._trained else self._config).to_dict()

    @property
    def network(self) -> ModelType:
        """The torch module."""
        return self._require().network

    def classes(self, output: str) -> list[Any]:
        """An output's labels, in the order of its `probabilities`."""
        labelled: dict[str, Any] = {
            each.name: each for each in self.network.layout.outputs if each.has_classes
        }
        if output not in labelled:
            raise ConfigError(f"No output with classes is named {quote(output)}. {suggest(output, labelled)}")
        return labelled[output].labels.to_pylist()

    def train(
        self,
        data: Any = None,
        *,
        training_set: Any = None,
        validation_set: Any = None,
        test_set: Any = None,
        output_directory: StrPath | None = None,
        random_seed: int = 42,
        time_limit: float | None = None,
        resume: bool = False,
        overwrite: bool = False,
        callbacks: Sequence[Callback] = (),
        report: bool = True,
        explain: bool = False,
        warm_start: bool | None = None,
        _sets_test_aside: bool = False,
        **reading: Any,
    ) -> dict[str, Any]:
        """Train from a random start, and return the training statistics.

        With an `output_directory`, the model, its statistics, its `report` and checkpoints are written
        there, and `explain` adds explanations to the report.
        `training_set` is another name for `data`. After Ctrl-C or the `time_limit`, in seconds, the model
        is the best so far, and the statistics say why it `stopped`.
        A model that is trained or loaded starts over only with `warm_start=False`, or goes on with `resume`.
        """
        if warm_start or (warm_start is None and self._has_learned and not resume):
            raise ConfigError(
                "Training starts from random weights, and can't go on from those that a model has learned. "
                "To start over and lose them, pass warm_start=False. To keep them, train a new Model."
            )
        if (data is None) == (training_set is None):
            raise ConfigError("Give the table to train on once: as data (--dataset), or as training_set.")
        folder = None if output_directory is None else RunFolder(output_directory)
        run = Run(
            self._config,
            self._runtime,
            self._progress,
            random_seed,
            folder,
            time_limit,
            resume,
            overwrite,
            callbacks,
            needs_test=_sets_test_aside,
            report=report,
            explain=explain,
        )
        tables = Tables(self._open(training_set if data is None else data, reading))
        tables.validation, tables.test = (
            None if each is None else self._open(each, reading) for each in (validation_set, test_set)
        )
        tables.training.locate(self._columns)
        job, follower = (partial(run, tables, keep) for keep in (self._adopt, id))
        return together(self._workers, self._runtime.device, job, follower)

    def experiment(self, data: Any = None, **arguments: Any) -> dict[str, Any]:
        """`train`, with 20% of the rows set aside unless a test set or a split is given.

        The statistics' `test` is the result of `evaluate` on those rows.
        """
        return self.train(data, _sets_test_aside=True, **arguments)

    def predict(
        self,
        data: Any,
        *,
        output: StrPath | None = None,
        keep: str | Sequence[str] = (),
        logits: bool = False,
        interval: float | None = None,
        batch_size: int | None = None,
        guard_formulas: bool = True,
        resume: bool = False,
        **reading: Any,
    ) -> Any:
        """One row of predictions for each row, in order, after the columns in `keep`.

        Returns the kind of table that it was given, or else an Arrow table. With `output`, it streams to a
        Parquet, CSV or JSON Lines file instead, and returns the number of rows. With an `interval` such as
        0.9, each number output gets the bounds that hold that share of the true values.
        """
        step = {"keep": _listed(keep), "logits": logits, "interval": interval, "batch_size": batch_size}
        ends: dict[str, Any] = {
            "output": output,
            "guard_formulas": guard_formulas,
            "collect": output is None,
            "resume": resume,
        }
        results = self._consume(data, reading, step, **ends)
        return results.rows if results.table is None else like(results.table, data, results.kept)

    def predict_one(
        self, row: Mapping[str, Any], *, logits: bool = False, interval: float | None = None
    ) -> dict[str, Any]:
        """The predictions for one row, as a dict of plain Python values."""
        if (logits, interval) not in self._single_rows:
            step = Step(self.network, self._runtime, None, logits=logits, interval=interval)
            self._single_rows[logits, interval] = SingleRows(step)
        return self._single_rows[logits, interval].predict(row)

    def evaluate(
        self,
        data: Any,
        *,
        output_directory: StrPath | None = None,
        batch_size: int | None = None,
        max_batches: int | None = None,
        predictions: StrPath | None = None,
        collect_predictions: bool = False,
        keep: str | Sequence[str] = (),
        logits: bool = False,
        report: bool = True,
        explain: bool = False,
        **reading: Any,
    ) -> Any:
        """The statistics, as `{output: {metric: value}, "combined": {"loss": value}}`.

        `predictions` is a file that they stream to in the same pass. With `collect_predictions`, the result
        is the pair of the statistics and the predictions as a table. `report` and `explain`: see `train`.
        """
        check_explain(explain, report and output_directory is not None)
        step = {"keep": _listed(keep), "logits": logits, "batch_size": batch_size, "truths": True}
        ends = {"output": predictions, "collect": collect_predictions, "max_batches": max_batches}
        with ExitStack() as held:
            write = None
            if output_directory is not None:
                folder, run = RunFolder(output_directory), self._require().run
                write = partial(write_evaluation, folder, run, report, explain, self._progress)
                if not is_follower():
                    held.enter_context(hold_folder(folder.path))
            results = self._consume(data, reading, step, write, **ends)
        if results.table is None:
            return results.statistics
        evaluated = _head(data, results.rows) if max_batches else data
        return results.statistics, like(results.table, evaluated, results.kept)

    def explain(
        self,
        data: Any,
        *,
        per_row: bool = False,
        output: StrPath | None = None,
        max_rows: int | None = None,
        metric: str | None = None,
        keep: str | Sequence[str] = (),
        label: Any = None,
        baseline: Mapping[str, Any] | None = None,
        orders: int | None = None,
        random_seed: int = 42,
        **reading: Any,
    ) -> Any:
        """For each output, how much its `metric` worsens when a column is shuffled among `max_rows` rows.

        With `per_row` or an `output`, it gives, as `predict` does, what each column and token of the first
        `max_rows` rows adds to the answer for the `baseline` row. `label` picks the class to explain.
        """
        per_row, kept = per_row or output is not None, _listed(keep) or None
        if self._workers != 1 and is_follower():  # Rank 0 alone writes.
            output = None
        request = Request(per_row, output, max_rows, metric, kept, label, baseline, orders, random_seed)
        arguments = self.network, self._runtime, self._open(data, reading), self._progress
        if not per_row:
            return request.importance(*arguments)
        results = request.attributions(*arguments)
        if results.table is None:
            return results.rows
        return like(results.table, _head(data, results.rows) if max_rows else data, results.kept)

    def forecast(
        self, data: Any, horizon: int | None = None, *, output: StrPath | None = None, **reading: Any
    ) -> Any:
        """The `horizon` steps after the last row of each series, one row for each, as `predict` returns them.

        By default they are as many as the model was trained for. Later ones follow from its own predictions.
        """
        result = Forecast(self.network, self._runtime, self._open(data, reading), horizon).run(output)
        return result if output is not None else like_kind(result, data)

    def collect_activations(
        self,
        data: Any,
        layers: str | Sequence[str],
        *,
        output: StrPath | None = None,
        keep: str | Sequence[str] = (),
        batch_size: int | None = None,
        **reading: Any,
    ) -> Any:
        """As `predict`, with a column of float lists for each layer in place of the predictions.

        A layer is a module's name, a pattern with `*`, `last_hidden` or `<input>_encoder_output`.
        """
        step = {"keep": _listed(keep), "batch_size": batch_size, "layers": _listed(layers)}
        results = self._consume(data, reading, step, output=output, collect=output is None)
        return results.rows if results.table is None else like(results.table, data, results.kept)

    def collect_weights(self, layers: str | Sequence[str] = ()) -> dict[str, Any]:
        """NumPy copies of the named layers' weights, by name. With no name, all of them."""
        return taps.weights(self.network, _listed(layers))

    def _consume(
        self, data: Any, reading: Mapping[str, Any], step: Mapping[str, Any], then: Then = None, **ends: Any
    ) -> Results:
        """`step` has the arguments of the `Step`, and `ends` those of `consume`. Rank 0 calls `then`."""
        ends["progress"] = self._progress
        job = partial(_consume, self._require(), self._runtime, self._open(data, reading), step, ends, then)
        return together(self._workers, self._runtime.device, job)

    @property
    def _has_learned(self) -> bool:
        """A model that needs no training has a network as soon as it predicts, but no run behind it."""
        return self._trained is not None and bool(self._trained.run)

    @property
    def _columns(self) -> list[str]:
        return [each.column for each in (*self._config.input_features, *self._config.output_features)]

    def _open(self, data: Any, reading: Mapping[str, Any]) -> Source:
        return windowed(open_source(data, read_options(reading), self._columns), self._config)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_single_rows": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._trained is not None:
            self._adopt(self._trained)

    def _require(self) -> saved.Trained:
        if self._trained is None:
            self._adopt(saved.untrained(self._config))  # It refuses any config that has something to learn.
        assert self._trained is not None
        return self._trained

    def _adopt(self, trained: saved.Trained) -> None:
        trained.network.to(self._runtime.device)
        self._trained, self._single_rows = trained, {}


def _consume(
    trained: saved.Trained,
    runtime: Runtime,
    source: Source,
    step: Mapping[str, Any],
    ends: Mapping[str, Any],
    then: Then,
    group: Group,
) -> Results:
    runtime = runtime.within(group)
    network = trained.network if group.leads else trained.network.to(runtime.device)
    own = Step(network, runtime, source, **step)
    results = consume(own, **ends)
    if then is not None:
        group.first(partial(then, own, results))
    return results


def _head(data: Any, rows: int) -> Any:
    """The first rows of the tables that `like` takes kept columns from."""
    if hasattr(data, "head"):
        return data.head(rows)
    return data.slice(0, rows) if hasattr(data, "slice") else data


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names]
