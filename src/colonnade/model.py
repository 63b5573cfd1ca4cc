"""`Model`, the object that users hold. What needs torch is imported by the methods that use it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from colonnade.config.config import DEFAULT_PRESET, Config
from colonnade.config.load import ConfigLike, resolve, with_roles
from colonnade.config.roles import Names, Roles, listed
from colonnade.errors import ConfigError, ModelError, quote, require_torch, suggest
from colonnade.features.windows import views, windowed
from colonnade.forecasting.forecaster import Forecaster, check_interval, write_table
from colonnade.forecasting.saved import open_model, save_model
from colonnade.forecasting.task import Effort
from colonnade.predict.fitted import FittedModel, PredictOptions
from colonnade.predict.pipeline import Pipeline
from colonnade.predict.predictor import Compute
from colonnade.predict.results import Destination, Results, run_table
from colonnade.predict.single_row import SingleRows
from colonnade.predict.thresholds import Threshold, check_costs_for
from colonnade.storage.folder import locate
from colonnade.storage.load import ONLY_FORECASTS, load, untrained
from colonnade.storage.run_folder import FoldsFolder, RunFolder
from colonnade.system import torchrun
from colonnade.system.atomic import StrPath
from colonnade.system.group import SOLO, Group, available_cores
from colonnade.system.locks import hold_folder
from colonnade.system.temporary import remove_abandoned_once
from colonnade.tables.open import open_source
from colonnade.tables.options import read_options
from colonnade.tables.source import Source

if TYPE_CHECKING:
    from colonnade.engine.callbacks import Callback
    from colonnade.features.detect import Wanted
    from colonnade.learners.neural.model_type import ModelType

T = TypeVar("T")

_SET_ASIDE = object()  # As a `test_set`, it stands for rows that are set aside from the training table.


class Model:
    """A model that a config declares, or whose config is inferred from the table that it trains on.

    A table, wherever a method takes one as `data`, is a path, glob, folder or URI, a dict of columns, a list
    of dicts, or a pandas, polars or Arrow table.

    Args:
        config: A dict, or the path of a YAML or JSON file.
        target: In place of a config, the column or columns to predict. The others' types are inferred.
        exclude: With `target`, columns not to use.
        types: With `target`, types that overrule the inferred ones, as in `{"zip": "category"}`.
        device: auto, cpu, cuda, cuda:N or mps. With auto, a network that is large enough to gain from it
            takes CUDA, else MPS. A model with a graph predicts on the CPU, without torch.
        workers: Processes that share training, prediction, evaluation and activations. None is one, or
            those that torchrun started.
        threads: The threads that compute in each. By default they follow the work and the cores available.
        progress: Show bars on a terminal, and log plain lines elsewhere.

    Examples:
        >>> import colonnade
        >>> table = {"height": [at / 2 for at in range(200)], "tall": ["no"] * 120 + ["yes"] * 80}
        >>> model = colonnade.Model(target="tall", progress=False)
        >>> statistics = model.train(table, preset="fast")
        >>> model.predict({"height": [10, 90]})["tall_predictions"].to_pylist()
        ['no', 'yes']
        >>> model.save("model")
        >>> colonnade.Model.load("model").predict_one({"height": 90})["tall_predictions"]
        'yes'
    """

    def __init__(
        self,
        config: "ConfigLike | Config | FittedModel | Forecaster | None" = None,
        *,
        target: str | Sequence[str] | None = None,
        exclude: str | Sequence[str] = (),
        types: Mapping[str, str] | None = None,
        device: str = "auto",
        workers: int | None = None,
        threads: int | None = None,
        progress: bool = True,
    ) -> None:
        if (config is None) == (target is None):
            raise ConfigError("Say what to predict, with either a config or target=.")
        self._fitted = config if isinstance(config, FittedModel) else None
        self._forecaster = config if isinstance(config, Forecaster) else None
        self._trained_with: dict[str, Any] | None = None  # The statistics, where `forecast` trained.
        self._requested = (
            None if config is None or isinstance(config, FittedModel | Forecaster) else resolve(config)
        )
        self._wanted: Wanted | None = None
        self._folder: Path | None = None  # Where the fitted model was loaded from, or last saved.
        if target is not None:
            from colonnade.features import detect

            self._wanted = detect.Wanted(listed(target), listed(exclude), types or {})
        elif len(exclude) or types:
            raise ConfigError("exclude and types go with target. With a config, edit its features.")
        elif self._forecaster is None:
            views(self._config)  # Checks them.
        if workers is None and self._requested and self._requested.workers:
            from colonnade.training.backend import workers_that_fit

            workers = workers_that_fit(self._requested.workers, str(device))
        self._compute = Compute(str(device), threads, workers, progress)
        self._single_rows: dict[tuple[bool, float | None, str], SingleRows] = {}
        if not (self._compute.allows_cpu and self._compute.is_alone):
            require_torch("A GPU, or more than one worker,")
            from colonnade.engine.distributed.workers import check_workers, device_for
            from colonnade.engine.runtime import pick_device

            self._compute = replace(self._compute, device=str(device_for(workers, device)))
            check_workers(workers, pick_device(self._compute.device))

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
        """Open a saved model. No code from the folder is run, and a default model needs no torch.

        Args:
            path: The model's folder, or the output directory of its training.
            device, workers, threads, progress: As for the constructor.

        Returns:
            The model, ready to predict.
        """
        model = cls(open_model(path), device=device, workers=workers, threads=threads, progress=progress)
        model._folder = locate(path) if Path(path).expanduser().is_dir() else None
        return model

    def save(self, path: StrPath) -> None:
        """Write the model's folder, whole or not at all.

        Args:
            path: A new or empty folder, or one that holds a model, which is then replaced.
        """
        save_model(self._forecaster or self.fitted, path)
        self._folder = Path(path).expanduser()

    @property
    def config(self) -> dict[str, Any]:
        """The config with every default filled in. After training, so are those that follow the data."""
        return asdict(self._forecaster.task) if self._forecaster else self._config.to_dict()

    @property
    def fitted(self) -> FittedModel:
        """The fitted model that this object wraps, for Colonnade's own packages."""
        if self._fitted is None:
            self._fitted = untrained(self._config)  # It refuses any config that has something to learn.
        return self._fitted

    @property
    def network(self) -> "ModelType":
        """The torch module. Since it may be changed, the model predicts through it from now on."""
        self.fitted.let_change()
        self._single_rows = {}
        return self.fitted.learned.module

    def classes(self, output: str) -> list[Any]:
        """List an output's labels.

        Args:
            output: The name of a binary, category or set output.

        Returns:
            The labels in their own type, in the order of the output's `probabilities`.
        """
        labelled: dict[str, Any] = {
            each.name: each for each in self.fitted.layout.outputs if each.has_classes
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
        group: str | None = None,
        time: str | None = None,
        rising: Names | None = (),
        falling: Names | None = (),
        horizon: int | None = None,
        series: Names | None = (),
        known: Names | None = (),
        aggregate: str | None = None,
        step: str | None = None,
        gaps: str | None = None,
        pretrained: str | None = None,
        preset: str | None = None,
        output_directory: StrPath | None = None,
        random_seed: int = 42,
        time_limit: float | None = None,
        resume: bool = False,
        overwrite: bool = False,
        callbacks: Sequence["Callback"] = (),
        report: bool = True,
        explain: bool = False,
        warm_start: bool | None = None,
        model_load_path: StrPath | None = None,
        **reading: Any,
    ) -> dict[str, Any]:
        """Train the model. After Ctrl-C or the time limit, the model is the best so far.

        Args:
            data: The table to train on.
            training_set: Another name for `data`.
            validation_set: The table that picks the best epoch. By default, some rows are held out.
            test_set: A table to evaluate on at the end.
            group: A column such as the customer. Validation and test rows are of groups that never train.
            time: A column of dates or numbers. The latest rows validate, and the model then learns them too.
            rising, falling: Number inputs with which the answer may never fall, or never rise.
            horizon: With `time`, it makes the model a forecaster of so many steps.
            series, known, aggregate, step, gaps, pretrained: For a forecaster, as for `forecast`.
            preset: fast, balanced or best. It overrules the config's.
            output_directory: Where the model, its statistics, its report and checkpoints are written.
            random_seed: The same seed gives the same model.
            time_limit: The seconds after which training stops.
            resume: Go on with the run that was stopped in `output_directory`.
            overwrite: Replace the run that is there.
            callbacks: Instances of `Callback`, which hear of each step and epoch.
            report: Check whether the score flatters, and write `report.html` into `output_directory`.
            explain: Add explanations to the report.
            warm_start: For a model that is trained or loaded, True goes on from it, and False starts over.
            model_load_path: A saved model to go on from.
            reading: Settings that overrule how a file is read, such as `delimiter` or `sheet`.

        Returns:
            The training statistics, whose `stopped` says why training ended.

        Examples:
            >>> import colonnade
            >>> config = {
            ...     "input_features": [{"name": "x", "type": "number"}],
            ...     "output_features": [{"name": "y", "type": "number"}],
            ...     "learners": ["linear"],
            ... }
            >>> table = {"x": list(range(100)), "y": list(range(0, 300, 3))}
            >>> statistics = colonnade.Model(config, progress=False).train(table, output_directory="results")
            >>> statistics["stopped"], statistics["final_validation"]["y"]["r2"] > 0.99
            ('completed', True)
        """
        require_torch("Training")
        if (data is None) == (training_set is None):
            raise ConfigError("Give the table to train on once: as data (--dataset), or as training_set.")
        data = training_set if data is None else data
        if needs_test := test_set is _SET_ASIDE:
            test_set = None
        from colonnade.training.forecast_runs import ForecastRun, asked_task, evaluate

        settings = {"pretrained": pretrained, "aggregate": aggregate, "step": step, "gaps": gaps}
        task = asked_task(self._wanted, self._forecaster, time, horizon, series, known, **settings)
        if task is not None:
            _refuse(
                "A forecaster chooses by its own backtests, so it takes no",
                validation_set=validation_set is not None,
                group=group,
                rising=rising,
                falling=falling,
                callbacks=callbacks,
                explain=explain,
                warm_start=warm_start or model_load_path,
                workers=not self._compute.is_alone,
            )
            if self._forecaster and warm_start is None:
                raise ConfigError("This model has learned already. To start over, pass warm_start=False.")
            folder = None if output_directory is None else RunFolder(output_directory)
            with folder.claimed(resume, overwrite) if folder else ExitStack():
                trained = ForecastRun.on_table(
                    data, task, self._effort(random_seed, preset, time_limit), reading
                )
                tested = None if test_set is None else trained.read_test(test_set, reading)
                self._forecaster, self._fitted = trained.model, None
                self._folder = folder.model if folder else None
                if folder:
                    trained.write(folder, report)
                if tested is not None:
                    trained.statistics["test"] = evaluate(
                        trained.model, tested, folder, report, self._compute.progress
                    )
            return trained.statistics
        from colonnade.training.fit import TrainingOptions
        from colonnade.training.run import TrainingRun
        from colonnade.training.splitting import Tables
        from colonnade.training.warm.start import check_same_columns, config_after

        earlier, origin = self._earlier(warm_start, model_load_path, resume)
        options = TrainingOptions(
            self._compute,
            random_seed,
            None if output_directory is None else RunFolder(output_directory),
            time_limit,
            resume,
            overwrite,
            callbacks,
            needs_test=needs_test,
            report=report,
            explain=explain,
        )
        roles = Roles(group, time, rising, falling)
        if earlier is None:
            training, config = self._table_and_config(data, roles, reading)
        else:
            if origin and options.folder:
                options.folder.check_apart_from(origin)
            given = self._requested if model_load_path is not None else None
            config = with_roles(
                given or config_after(earlier, self._wanted.targets if self._wanted else ()), roles
            )
            check_same_columns(earlier, config)
            training = self._open(data, reading, config)
        held_out = (
            None if each is None else self._open(each, reading, config) for each in (validation_set, test_set)
        )
        run = TrainingRun(config.with_preset(preset), Tables(training, *held_out), options, earlier)
        training.locate(config.columns)
        try:
            return self._together(run)
        finally:
            if run.model is not None:
                self._fitted, self._single_rows = run.model, {}
                self._folder = options.folder.model if options.folder else None

    def experiment(self, data: Any = None, **arguments: Any) -> dict[str, Any]:
        """Train, and evaluate on 20% of the rows unless a test set or a split is given.

        Args:
            data: The table to train and test on.
            arguments: Those of `train`.

        Returns:
            The training statistics, whose `test` is what `evaluate` gives on the test rows.
        """
        if arguments.get("test_set") is None:
            arguments["test_set"] = _SET_ASIDE
        return self.train(data, **arguments)

    def cross_validate(
        self,
        data: Any,
        *,
        folds: int = 5,
        group: str | None = None,
        time: str | None = None,
        rising: Names | None = (),
        falling: Names | None = (),
        output_directory: StrPath | None = None,
        keep: Names = (),
        random_seed: int = 42,
        time_limit: float | None = None,
        resume: bool = False,
        overwrite: bool = False,
        report: bool = True,
        **reading: Any,
    ) -> dict[str, Any]:
        """Train on all folds but one, in turn, and score the rows left out. This model stays as it is.

        Args:
            data: The table.
            folds: How many parts the rows are dealt into. With `time`, each trains on the rows before its
                own.
            group, time, rising, falling, random_seed, resume, overwrite, report: As for `train`.
            output_directory: Where `cross_validation.json`, `predictions.parquet` and the report are written.
            keep: Columns to copy from the table to the predictions.
            time_limit: The seconds for all folds together.
            reading: Settings that overrule how a file is read, such as `delimiter` or `sheet`.

        Returns:
            The scores of each of the `folds`, their `mean` and `std`, and as `out_of_fold`, what `evaluate`
            would give for all the held-out answers together.

        Examples:
            >>> import colonnade
            >>> config = {
            ...     "input_features": [{"name": "x", "type": "number"}],
            ...     "output_features": [{"name": "y", "type": "number"}],
            ...     "learners": ["linear"],
            ... }
            >>> table = {"x": list(range(100)), "y": list(range(0, 300, 3))}
            >>> scores = colonnade.Model(config, progress=False).cross_validate(table, folds=2)
            >>> len(scores["folds"]), scores["mean"]["y"]["r2"] > 0.99
            (2, True)
        """
        require_torch("Training")
        from colonnade.training.cross_validation import CrossValidation
        from colonnade.training.fit import TrainingOptions

        options = TrainingOptions(
            self._compute, random_seed, None, time_limit, overwrite=overwrite, report=report
        )
        source, config = self._table_and_config(data, Roles(group, time, rising, falling), reading)
        source.locate(config.columns)
        folder = None if output_directory is None else FoldsFolder(output_directory)
        return self._together(CrossValidation(config, source, folds, folder, listed(keep), options, resume))

    def distill(
        self,
        data: Any,
        *,
        test_set: Any = None,
        max_drop: float | None = None,
        output_directory: StrPath | None = None,
        overwrite: bool = False,
        random_seed: int = 42,
        **reading: Any,
    ) -> tuple["Model", dict[str, Any]]:
        """Train a small, fast network on this model's answers. This model stays as it is.

        Args:
            data: The rows to learn from, with perturbed copies of them. They need no true answers.
            test_set: The rows on which the two models are compared. By default, a fifth of `data`.
            max_drop: How far each output's main metric may fall, or by what share an error may rise. The
                fastest network within it is taken. If there is none, a `TrainingError` is raised.
            output_directory: Where the new model and `distillation.json` are written.
            overwrite: Replace the model that is there.
            random_seed: The same seed gives the same model.
            reading: Settings that overrule how a file is read, such as `delimiter` or `sheet`.

        Returns:
            The new model, and a report of what was lost and gained.
        """
        require_torch("Distilling")
        from colonnade.training.distill import distill
        from colonnade.training.fit import TrainingOptions

        compute, folder = self._compute, None if output_directory is None else RunFolder(output_directory)
        options = TrainingOptions(compute, random_seed, folder, overwrite=overwrite)
        rows, test = self._open(data, reading), None if test_set is None else self._open(test_set, reading)
        student, report = distill(self.fitted, rows, test, max_drop, options)
        return Model(
            student, threads=compute.threads, workers=compute.workers, progress=compute.progress
        ), report

    def predict(
        self,
        data: Any,
        *,
        output: StrPath | None = None,
        keep: str | Sequence[str] = (),
        logits: bool = False,
        interval: float | None = None,
        threshold: Threshold = None,
        batch_size: int | None = None,
        guard_formulas: bool = True,
        resume: bool = False,
        **reading: Any,
    ) -> Any:
        """Give one row of predictions for each row of a table, in order.

        Args:
            data: The table.
            output: A Parquet, CSV or JSON Lines file to stream the predictions to.
            keep: Columns to copy from the table, in front of the predictions.
            logits: Also give each output's logits.
            interval: A share such as 0.9. Each number output gets bounds that hold so many true values.
            threshold: The probability from which a binary output predicts its positive label, in place of
                the model's own. With several such outputs, a dict by their names.
            batch_size: The rows in one call of the model. It changes no result.
            guard_formulas: In CSV, put an apostrophe before text that a spreadsheet would run.
            resume: Keep finished rows beside `output` as it goes, and use those of a stopped run.
            reading: Settings that overrule how a file is read, such as `delimiter` or `sheet`.

        Returns:
            The kind of table that was given, or else an Arrow table. With `output`, the number of rows.

        Examples:
            >>> import colonnade
            >>> config = {
            ...     "input_features": [{"name": "x", "type": "number"}],
            ...     "output_features": [{"name": "y", "type": "number"}],
            ...     "learners": ["linear"],
            ... }
            >>> table = {"x": list(range(100)), "y": list(range(0, 300, 3))}
            >>> model = colonnade.Model(config, progress=False)
            >>> statistics = model.train(table)
            >>> answers = model.predict({"id": ["a", "b"], "x": [10, 20]}, keep="id").to_pylist()
            >>> [(row["id"], round(row["y_predictions"])) for row in answers]
            [('a', 30), ('b', 60)]
            >>> model.predict(table, output="answers.parquet")
            100
        """
        options = PredictOptions(listed(keep), logits, interval, batch_size)
        destination = Destination(output, output is None, guard_formulas, resume)
        results = self._run(self.fitted.with_threshold(threshold), data, reading, options, destination)
        return results.like(data)

    def predict_one(
        self,
        row: Mapping[str, Any],
        *,
        logits: bool = False,
        interval: float | None = None,
        threshold: Threshold = None,
    ) -> dict[str, Any]:
        """Give the predictions for one row.

        Args:
            row: The cells by their columns' names.
            logits, interval, threshold: As for `predict`.

        Returns:
            The columns of `predict`, as a dict of plain Python values.
        """
        key = logits, interval, repr(threshold)
        if (single := self._single_rows.get(key)) is None:
            pipeline = self.fitted.with_threshold(threshold).pipeline(
                self._compute, None, PredictOptions(logits=logits, interval=interval)
            )
            single = self._single_rows[key] = SingleRows(pipeline)
        return single.predict(row)

    def evaluate(
        self,
        data: Any,
        *,
        output_directory: StrPath | None = None,
        threshold: Threshold = None,
        costs: Mapping[str, float] | None = None,
        by: Names = (),
        group: str | None = None,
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
        """Score the model on a table that holds the true answers.

        Args:
            data: The table.
            output_directory: Where `test_statistics.json` and the report are written.
            costs: Those of a `false_positive` and a `false_negative`, by which a threshold is picked.
            by: Columns to break the scores down by.
            group: The column whose groups the intervals resample. By default, the one that training had.
            max_batches: Stop after so many batches.
            predictions: A file that the predictions stream to in the same pass.
            collect_predictions: Also return the predictions as a table.
            threshold, batch_size, keep, logits: As for `predict`.
            report, explain: As for `train`.
            reading: Settings that overrule how a file is read, such as `delimiter` or `sheet`.

        Returns:
            The statistics, as `{output: {metric: value}, "combined": {"loss": value}}`. With
            `collect_predictions`, the pair of the statistics and the predictions.

        Examples:
            >>> import colonnade
            >>> config = {
            ...     "input_features": [{"name": "x", "type": "number"}],
            ...     "output_features": [{"name": "y", "type": "number"}],
            ...     "learners": ["linear"],
            ... }
            >>> table = {"x": list(range(100)), "y": list(range(0, 300, 3))}
            >>> model = colonnade.Model(config, progress=False)
            >>> statistics = model.train(table)
            >>> scores = model.evaluate({"x": [10.5, 20.5, 30.5], "y": [31.5, 61.5, 91.5]})
            >>> scores["y"]["mean_absolute_error"] < 1
            True
        """
        from colonnade.report.writing import check_explain, write_evaluation

        if self._forecaster:
            from colonnade.training.forecast_runs import evaluate

            _refuse(
                "A forecaster's evaluation takes no",
                threshold=threshold,
                costs=costs,
                by=by,
                group=group,
                max_batches=max_batches,
                predictions=predictions or collect_predictions,
                keep=keep,
                logits=logits,
                explain=explain,
            )
            source = open_source(data, read_options(reading), self._forecaster.task.columns)
            into = None if output_directory is None else RunFolder(output_directory)
            return evaluate(
                self._forecaster, self._forecaster.read(source), into, report, self._compute.progress
            )
        check_explain(explain, report and output_directory is not None)
        options = PredictOptions(
            listed(keep), logits, batch_size=batch_size, truths=True, group=group, by=listed(by)
        )
        if costs is not None:
            check_costs_for(self.fitted.layout, costs)
        model = self.fitted.with_threshold(threshold)
        with ExitStack() as held:
            write = None
            if output_directory is not None:
                folder = RunFolder(output_directory)
                write = partial(write_evaluation, folder, model, report, explain)
                if not torchrun.is_follower():
                    held.enter_context(hold_folder(folder.path))
                if report:
                    folder.check_report_is_ours()
            results = self._run(
                model,
                data,
                reading,
                options,
                Destination(predictions, collect_predictions),
                max_batches,
                write,
                costs,
            )
        if results.table is None:
            return results.statistics
        return results.statistics, results.like(data, stopped_early=bool(max_batches))

    def compare(
        self,
        other: "Model",
        data: Any,
        *,
        group: str | None = None,
        output_directory: StrPath | None = None,
        **reading: Any,
    ) -> dict[str, Any]:
        """Score this model and another on one table, and say whether they differ by more than noise.

        Args:
            other: The second model.
            data: A table with the true answers, which neither model trained on.
            group: As for `evaluate`.
            output_directory: Where `comparison.json` and a report are written.
            reading: Settings that overrule how a file is read, such as `delimiter` or `sheet`.

        Returns:
            For each output that both have: its main `metric`, both `values`, the `difference` of the second
            less the first with its 95% `interval`, and which is `better`: "first", "second" or None.
        """
        from colonnade.predict.differences import compare
        from colonnade.report.writing import write_two_models

        if not isinstance(other, Model):
            raise ConfigError(
                f"compare takes another Model, and not {quote(other)}. Open it with Model.load."
            )
        compute, source, first, second = self._compute, self._open(data, reading), self.fitted, other.fitted
        found, statistics = self._together(
            lambda ranks: compare(first, second, compute.within(ranks), source, group)
        )
        if output_directory is not None and not torchrun.is_follower():
            models = {"the first model": first, "the second model": second}
            write_two_models(RunFolder(output_directory), models, found, statistics, source)
        return found

    def drift(self, data: Any, *, output_directory: StrPath | None = None, **reading: Any) -> dict[str, Any]:
        """Compare a new table with the profile of the training rows. It needs no true answers.

        Args:
            data: The table.
            output_directory: Where `drift.json` and a report are written.
            reading: Settings that overrule how a file is read, such as `delimiter` or `sheet`.

        Returns:
            As `drifted`, the names of the columns that moved, most first. Each of the `columns` has its
            `distance`, the model's `leaning` on it, and its `shares` before and now. `predictions` has each
            output's mean answer before and now.
        """
        from colonnade.drift.check import drift
        from colonnade.report.writing import write_drift_report

        source = self._open(data, reading | {"allow_mismatch": True})  # A mismatch is what it is looking for.
        found = drift(self.fitted, self._compute, source)
        if output_directory is not None and not torchrun.is_follower():
            write_drift_report(RunFolder(output_directory), found, source)
        return found

    def explain(
        self,
        data: Any,
        *,
        per_row: bool = False,
        output: StrPath | None = None,
        output_directory: StrPath | None = None,
        max_rows: int | None = None,
        metric: str | None = None,
        keep: str | Sequence[str] = (),
        label: Any = None,
        baseline: Mapping[str, Any] | None = None,
        orders: int | None = None,
        random_seed: int = 42,
        **reading: Any,
    ) -> Any:
        """Say which columns matter to the model, or with `per_row`, to each row's answer.

        Args:
            data: The table. Importance needs the true answers in it, and `per_row` doesn't.
            per_row: Give what each column and token adds to the answer for the `baseline` row.
            output: A file to stream those attributions to. It implies `per_row`.
            output_directory: Where `importance.json` and a page that draws it are written.
            max_rows: How many rows are sampled for importance, or explained from the top with `per_row`.
            metric: The metric that importance is measured in. By default, each output's main one.
            keep: Columns to copy from the table.
            label: The class whose probability is explained.
            baseline: Cells that replace those of the typical training row.
            orders: How many orders of the columns are averaged. More take longer, and vary less.
            random_seed: The same seed gives the same result.
            reading: Settings that overrule how a file is read, such as `delimiter` or `sheet`.

        Returns:
            For each output, how much its metric worsens when each column is shuffled, and the
            `partial_dependence` on the most important ones. With `per_row`, the attributions, as
            `predict` returns its rows.
        """
        from colonnade.explain.request import Request
        from colonnade.report.writing import write_explanation

        per_row, kept = per_row or output is not None, listed(keep) or None
        if self._compute.workers != 1 and torchrun.is_follower():  # Rank 0 alone writes.
            output = None
        request = Request(per_row, output, max_rows, metric, kept, label, baseline, orders, random_seed)
        arguments = self.fitted, self._compute, self._open(data, reading)
        if not per_row:
            found = request.importance(*arguments)
            if output_directory is not None and not torchrun.is_follower():
                write_explanation(RunFolder(output_directory), self.fitted, found, arguments[2].name)
            return found
        if output_directory is not None:
            raise ConfigError("output_directory is for importance. Write attributions to a file with output.")
        return request.attributions(*arguments).like(data, stopped_early=bool(max_rows))

    def forecast(
        self,
        data: Any,
        horizon: int | None = None,
        *,
        time: str | None = None,
        series: Names | None = (),
        known: Names | None = (),
        future: Any = None,
        interval: float | None = None,
        aggregate: str | None = None,
        step: str | None = None,
        gaps: str | None = None,
        pretrained: str | None = None,
        preset: str | None = None,
        random_seed: int = 42,
        output: StrPath | None = None,
        output_directory: StrPath | None = None,
        **reading: Any,
    ) -> Any:
        """Predict the steps after the last row of each series. An untrained `Model(target=...)` trains first.

        Args:
            data: The series so far.
            horizon: How many steps. By default, as many as the model was trained for.
            time: The column of dates, times or numbers of steps.
            series: The columns that name a series, where there are several.
            known: Columns whose future is known, such as a price or a promotion.
            future: A table of their later values. Or give those in rows of `data` whose target is empty.
            interval: A share such as 0.8. Each forecast gets bounds that hold so many true values.
            aggregate: "sum" or "mean", for several rows of one step.
            step: A unit from "minute" to "year" to gather the rows by. By default the step is found.
            gaps: Whether a step with no row is "missing", as by default, or "zero".
            pretrained: A Chronos model to blend in, such as "amazon/chronos-2".
            preset, random_seed: As for `train`.
            output: A Parquet, CSV or JSON Lines file to write the forecast to.
            output_directory: Where a report is written.
            reading: Settings that overrule how a file is read, such as `delimiter` or `sheet`.

        Returns:
            One row for each series and step, as `predict` returns its rows.

        Examples:
            >>> import colonnade
            >>> table = {"day": list(range(1, 13)), "sales": [5.0] * 12}
            >>> forecast = colonnade.Model(target="sales", progress=False).forecast(table, 2, time="day")
            >>> [(row["day"], round(row["sales_predictions"])) for row in forecast.to_pylist()]
            [(13, 5), (14, 5)]
        """
        from colonnade.forecasting.window_configs import WindowForecast, like_kind

        if not (self._forecaster or (self._wanted and not self._fitted)):
            _refuse(
                "A model with a window in its config takes no",
                time=time,
                series=series,
                known=known,
                future=future is not None,
                interval=interval,
                aggregate=aggregate,
                step=step,
                gaps=gaps,
                pretrained=pretrained,
                preset=preset,
            )
            result = WindowForecast(self.fitted, self._compute, self._open(data, reading), horizon).run(
                output
            )
            return result if output is not None else like_kind(result, data)
        from colonnade.training.forecast_runs import (
            ForecastRun,
            asked_task,
            open_tables,
            tell,
            write_forecast_report,
        )

        check_interval(interval)
        if (model := self._forecaster) is None:
            require_torch("Training")
            settings = {
                "pretrained": pretrained,
                "aggregate": aggregate,
                "step": step,
                "gaps": gaps or "missing",
            }
            task = asked_task(self._wanted, None, time, horizon, series, known, **settings)
            assert task is not None
            effort = self._effort(random_seed, preset)
            run = ForecastRun.on_table(data, task, effort, reading, future, checks_future=True)
            model, history, backtest, told = run.model, run.history, run.backtest, len(run.history.notices)
            self._forecaster, self._trained_with = model, run.statistics
        else:
            model.check(horizon, interval)
            model.task.check_same(
                time=time, series=listed(series), known=listed(known), step=step, pretrained=pretrained
            )
            source, later = open_tables(data, future, model.task, reading)
            history = model.read(source, later, aggregate=aggregate, gaps=gaps)
            backtest, told = None, 0
        table = model.table(history, horizon, interval, self._compute.progress)
        tell(history, told)
        if output_directory is not None:
            write_forecast_report(RunFolder(output_directory), model, history, backtest)
        return like_kind(table, data) if output is None else write_table(table, output, history.paths)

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
        """Give what some layers of the network hold for each row. This needs torch.

        Args:
            data: The table.
            layers: Each is a module's name, a pattern with `*`, `last_hidden` or `<input>_encoder_output`.
            output, keep, batch_size: As for `predict`.
            reading: Settings that overrule how a file is read, such as `delimiter` or `sheet`.

        Returns:
            What `predict` returns, with a column of float lists for each layer in place of the predictions.
        """
        options = PredictOptions(listed(keep), batch_size=batch_size, layers=listed(layers))
        results = self._run(self.fitted, data, reading, options, Destination(output, collect=output is None))
        return results.like(data)

    def collect_weights(self, layers: str | Sequence[str] = ()) -> dict[str, Any]:
        """Copy weights out of the network. This needs torch.

        Args:
            layers: The names or patterns of the layers. By default, all.

        Returns:
            A numpy array for each weight, by its name.
        """
        network = self.fitted.learned.module
        from colonnade.learners.neural.activations import weights

        return weights(network, listed(layers))

    def __repr__(self) -> str:
        if self._forecaster:
            return repr(self._forecaster)
        if self._wanted and not self._fitted:
            return f"An untrained Colonnade model of {', '.join(map(quote, self._wanted.targets))}."
        from colonnade.features.detect import task_sentence

        state = "A trained" if self._fitted and self._fitted.run else "An untrained"
        lines = [f"{state} Colonnade model. {task_sentence(self.config)}"]
        if self._fitted and self._fitted.blend:
            lines += self._fitted.blend.sentences()
        return "\n".join(lines)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_single_rows": {}}

    @property
    def _config(self) -> Config:
        if self._forecaster:
            raise ModelError(f"This model {ONLY_FORECASTS}")
        config = self._fitted.config if self._fitted else self._requested
        if config is None:
            raise ModelError("This model infers its config when it trains. Call train first.")
        return config

    def _effort(self, seed: int, preset: str | None, time_limit: float | None = None) -> Effort:
        threads = self._compute.threads or available_cores()
        return Effort(seed, preset or DEFAULT_PRESET, threads, time_limit, self._compute.progress)

    def _earlier(
        self, warm_start: bool | None, path: StrPath | None, resume: bool
    ) -> tuple[FittedModel | None, Path | None]:
        """Return the model that training goes on from, if there is one, and its folder."""
        if path is not None:
            if warm_start is False:
                raise ConfigError(
                    "model_load_path goes on from a model, and warm_start=False doesn't. Keep one."
                )
            return load(path), locate(path)
        if warm_start:
            return self.fitted, self._folder
        # A model that needs no training is fitted as soon as it predicts, but has no run behind it.
        if warm_start is None and self._fitted and self._fitted.run and not resume:
            raise ConfigError(
                "This model has learned already. To go on from it, pass warm_start=True. To start over and "
                "lose what it has learned, pass warm_start=False."
            )
        return None, None

    def _table_and_config(self, data: Any, roles: Roles, reading: Mapping[str, Any]) -> tuple[Source, Config]:
        """Open a table to train on, and return it with the config, which may be inferred from it."""
        if self._wanted:
            data = open_source(data, read_options(reading), self._wanted.targets)
            config = resolve(replace(self._wanted, roles=roles).config_for(data))
        else:
            config = with_roles(self._requested or resolve(self.fitted.requested), roles)
        return self._open(data, reading, config), config

    def _open(self, data: Any, reading: Mapping[str, Any], config: Config | None = None) -> Source:
        config = config or self._config
        return windowed(open_source(data, read_options(reading), config.columns), config)

    def _together(self, job: Callable[[Group], T]) -> T:
        """Run the job on every worker, and return this process's result."""
        if self._compute.is_alone:
            remove_abandoned_once()
            return job(SOLO)
        from colonnade.engine.distributed.workers import together
        from colonnade.engine.runtime import pick_device

        return together(self._compute.workers, pick_device(self._compute.device), job)

    def _run(
        self,
        model: FittedModel,
        data: Any,
        reading: Mapping[str, Any],
        options: PredictOptions,
        destination: Destination,
        max_batches: int | None = None,
        write: Callable[[Pipeline, Results], None] | None = None,
        costs: Mapping[str, float] | None = None,
    ) -> Results:
        """Pass over a table once. Rank 0 then calls `write`, if there is one."""
        compute, source = self._compute, self._open(data, reading)
        if destination.output is not None or not options.truths:
            options = replace(options, keep=options.keep or list(source.identifiers))

        def job(group: Group) -> Results:
            pipeline = model.pipeline(compute.within(group), source, options)
            results = run_table(pipeline, destination, max_batches, costs)
            if write is not None:
                group.first(partial(write, pipeline, results))
            return results

        return self._together(job)


def _refuse(start: str, **given: Any) -> None:
    """Raise an error that begins with `start` and names the first of these arguments that is set."""
    for name, value in given.items():
        if value:
            raise ConfigError(f"{start} {name}. Leave it out.")
