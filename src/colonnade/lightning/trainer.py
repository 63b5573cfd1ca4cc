"""`colonnade.Trainer` with Lightning's arguments and results."""

import logging
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import torch

from colonnade.engine import callbacks as engine_callbacks
from colonnade.engine import turns
from colonnade.engine.checkpoint import write_state
from colonnade.engine.loaders import is_data_module, prepare
from colonnade.engine.settings import Call
from colonnade.engine.task import Task, has_validation_step, staged
from colonnade.errors import ConfigError, TrainingError, quote
from colonnade.lightning import arguments, refusals
from colonnade.lightning.callbacks import Callback, ModelCheckpoint, ProgressBar
from colonnade.lightning.checkpoint_files import contents, restore
from colonnade.lightning.data_module import DataHooks
from colonnade.lightning.evaluating import HookedEvaluation
from colonnade.lightning.fitting import HookedFit, with_latest_checkpoints
from colonnade.lightning.hyperparameters import warn_of_left_out
from colonnade.lightning.loaders import listed, loaders_for
from colonnade.lightning.logged import LoggingStage
from colonnade.lightning.loggers import Logger
from colonnade.lightning.module import LightningModule
from colonnade.lightning.reporting import Reporting
from colonnade.lightning.state import TrainerState
from colonnade.system.atomic import StrPath
from colonnade.system.torchrun import is_follower

log = logging.getLogger("colonnade")


class Trainer(Reporting, TrainerState):
    """Fits, validates, tests and predicts with a `LightningModule`.

    Args:
        accelerator, devices, strategy, num_nodes: Where to run. Several devices are as many workers, and
            a loader's `batch_size` is for each of them.
        precision: "32-true", or "bf16-mixed". "16-mixed" computes in bfloat16 too.
        logger: One logger or several. True is TensorBoard if it is installed, and else CSV. False is none.
        callbacks: One callback or several, Lightning's kind or Colonnade's.
        fast_dev_run: Run so many batches of each kind (True is 1), with no loggers and no checkpoints.
        max_epochs, max_steps, max_time: Training ends at the first of these, or else after 1,000 epochs.
        min_epochs, min_steps: Early stopping and `should_stop` wait for these.
        limit_train_batches, limit_val_batches, limit_test_batches, limit_predict_batches: A number of
            batches, or a share of each loader's.
        overfit_batches: Train and validate on so many batches, unshuffled.
        val_check_interval: The batches between validations, or that as a share of an epoch.
        check_val_every_n_epoch: The epochs between validations. With None, `val_check_interval` counts
            across epochs.
        num_sanity_val_steps: Validation batches to run before training. -1 is all.
        log_every_n_steps: The steps between those whose values the loggers get.
        enable_checkpointing: Whether to add a `ModelCheckpoint`, if the callbacks have none.
        enable_progress_bar, enable_model_summary: Whether to show progress, and the number of weights.
        accumulate_grad_batches: Batches for each optimizer step.
        gradient_clip_val, gradient_clip_algorithm: Bound the gradients' joint "norm", or each "value".
        deterministic, benchmark, detect_anomaly: torch's switches of these names.
        inference_mode: Evaluation runs under `torch.no_grad` either way, which gives the same numbers.
        default_root_dir: Where logs and checkpoints go. By default, it is the current folder.
        enable_autolog_hparams: Whether the loggers get the saved hyperparameters.
        others: Lightning's other arguments are refused, unless they have their default values.
    """

    def __init__(
        self,
        *,
        accelerator: str = "auto",
        strategy: str = "auto",
        devices: Sequence[int] | str | int = "auto",
        num_nodes: int = 1,
        precision: str | int | None = None,
        logger: Logger | Sequence[Logger] | bool | None = None,
        callbacks: engine_callbacks.Callback | Sequence[engine_callbacks.Callback] | None = None,
        fast_dev_run: int | bool = False,
        max_epochs: int | None = None,
        min_epochs: int | None = None,
        max_steps: int = -1,
        min_steps: int | None = None,
        max_time: str | timedelta | Mapping[str, float] | None = None,
        limit_train_batches: int | float | None = None,
        limit_val_batches: int | float | None = None,
        limit_test_batches: int | float | None = None,
        limit_predict_batches: int | float | None = None,
        overfit_batches: int | float = 0.0,
        val_check_interval: int | float | None = None,
        check_val_every_n_epoch: int | None = 1,
        num_sanity_val_steps: int | None = None,
        log_every_n_steps: int | None = None,
        enable_checkpointing: bool | None = None,
        enable_progress_bar: bool | None = None,
        enable_model_summary: bool | None = None,
        accumulate_grad_batches: int = 1,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
        deterministic: bool | None = None,
        benchmark: bool | None = None,
        inference_mode: bool = True,
        detect_anomaly: bool = False,
        default_root_dir: StrPath | None = None,
        enable_autolog_hparams: bool = True,
        **others: Any,
    ) -> None:
        refusals.check_arguments("Trainer", Trainer, others, refusals.ARGUMENTS)
        if deterministic not in (None, True, False):
            raise ConfigError(f"Trainer: deterministic is True or False, not {quote(deterministic)}.")
        self.overfit_batches = arguments.portion("overfit_batches", overfit_batches)
        if self.overfit_batches:
            limit_train_batches = limit_val_batches = self.overfit_batches
        self.fast_dev_run = count = int(arguments.whole("Trainer: fast_dev_run", fast_dev_run, 0))
        if count:
            limit_train_batches = limit_val_batches = limit_test_batches = limit_predict_batches = count
            max_epochs, max_steps, max_time, num_sanity_val_steps = 1, count, None, 0
            val_check_interval, check_val_every_n_epoch = 1.0, 1
        if max_epochs is None:
            max_epochs = 1000 if max_steps == -1 and max_time is None else -1
        given = list(callbacks or ()) if isinstance(callbacks, Sequence | None) else [callbacks]
        hidden = any(isinstance(each, ProgressBar) and not each.refresh_rate for each in given)
        super().__init__(
            **arguments.placement(accelerator, devices, strategy, num_nodes),
            **arguments.clipping(gradient_clip_val, gradient_clip_algorithm),
            max_epochs=None if max_epochs == -1 else max_epochs,
            max_steps=None if max_steps == -1 else max_steps,
            time_limit=arguments.seconds(max_time),
            mixed_precision=arguments.is_mixed(precision),
            deterministic=bool(deterministic),
            accumulate_grad_batches=accumulate_grad_batches,
            callbacks=given,
            progress=enable_progress_bar is not False and not hidden,
        )
        self.min_epochs, self.min_steps, self.num_nodes = min_epochs, min_steps, num_nodes
        self.gradient_clip_val, self.precision = gradient_clip_val, precision
        self.limit_train_batches = arguments.portion("limit_train_batches", limit_train_batches)
        self.limit_val_batches = arguments.portion("limit_val_batches", limit_val_batches)
        self.limit_test_batches = arguments.portion("limit_test_batches", limit_test_batches)
        self.limit_predict_batches = arguments.portion("limit_predict_batches", limit_predict_batches)
        self.val_check_interval = arguments.portion("val_check_interval", val_check_interval)
        if not self.val_check_interval:
            raise ConfigError("Trainer: val_check_interval is 0. For no validation, set limit_val_batches=0.")
        self.check_val_every_n_epoch = check_val_every_n_epoch
        if check_val_every_n_epoch is not None:
            arguments.whole("Trainer: check_val_every_n_epoch", check_val_every_n_epoch, 1)
        elif isinstance(self.val_check_interval, float) and val_check_interval is not None:
            raise ConfigError("Trainer: with check_val_every_n_epoch=None, val_check_interval is a count.")
        sanity = 2 if num_sanity_val_steps is None else num_sanity_val_steps
        self.num_sanity_val_steps = arguments.whole("Trainer: num_sanity_val_steps", sanity, -1)
        every = 50 if log_every_n_steps is None else log_every_n_steps
        self.log_every_n_steps = arguments.whole("Trainer: log_every_n_steps", every, 1)
        self.default_root_dir = os.path.expanduser(default_root_dir or os.getcwd())
        self.loggers = self._loggers_of(logger)
        if enable_checkpointing is False and self.checkpoint_callbacks:
            raise ConfigError("Trainer: enable_checkpointing is False, but callbacks has a ModelCheckpoint.")
        if enable_checkpointing is not False and not self.checkpoint_callbacks:
            self.callbacks.append(ModelCheckpoint())
        if benchmark is not None:
            torch.backends.cudnn.benchmark = benchmark
        self._detects_anomaly, self._logs_hparams = detect_anomaly, enable_autolog_hparams
        self._summarizes = enable_model_summary is not False

        self.lightning_module: Any = None
        self.datamodule: Any = None
        self.optimizers: list[Any] = []
        self.lr_scheduler_configs: list[Any] = []
        self.train_dataloader: Any = None
        self.val_dataloaders: Any = None
        self.num_training_batches: float = math.inf
        self.num_val_batches: list[float] = []
        self.logged_metrics: dict[str, torch.Tensor] = {}
        self.progress_bar_metrics: dict[str, float] = {}
        self.logged_steps = 0  # Batches that ended a step. Under manual optimization, `global_step` differs.
        self.evaluated_batches: dict[str, int] = {}  # The loggers' step for each evaluation loader.
        self.sanity_checking = False
        self.ckpt_path: str | None = None
        self.running_fit: HookedFit | None = None
        self.checkpoint_epoch: int | None = None  # The epoch, from 0, that a checkpoint written now is of.
        self._last_loop: dict[str, Any] | None = None  # Where the last fit ended, for `save_checkpoint`.

    def _check_hooks(self, owner: Task | engine_callbacks.Callback) -> None:
        refusals.check_hooks(owner, LightningModule if isinstance(owner, Task) else Callback)

    def fit(  # type: ignore[override]
        self,
        model: LightningModule,
        train_dataloaders: Any = None,
        val_dataloaders: Any = None,
        datamodule: Any = None,
        ckpt_path: StrPath | None = None,
        weights_only: bool | None = None,
    ) -> None:
        """Train a module in place. It ends with its last weights. A second fit goes on counting epochs.

        Args:
            model: The module to train.
            train_dataloaders: The training loader, or a data module.
            val_dataloaders: A validation loader, or a list of them.
            datamodule: Gives the loaders. Without it, the module's own `train_dataloader` and so on do.
            ckpt_path: A checkpoint to resume from, or "last" or "best" for those of the `ModelCheckpoint`.
            weights_only: Lightning's choice of how to unpickle. A checkpoint here holds no pickle.
        """
        if is_data_module(train_dataloaders) and datamodule is None:
            train_dataloaders, datamodule = None, train_dataloaders
        if datamodule is not None and (train_dataloaders is not None or val_dataloaders is not None):
            raise ConfigError("Trainer.fit takes loaders or a datamodule, not both.")
        training = listed(train_dataloaders)
        job = partial(Trainer._fit_module, ckpt_path=ckpt_path, training=len(training))
        self._together(job, self._checked(model), [datamodule, *training, *listed(val_dataloaders)])
        if self.state.stopped == "interrupted":
            self.state.status = "interrupted"
            raise SystemExit(1)  # As Lightning does, so that the script doesn't go on with half a model.

    def validate(  # type: ignore[override]
        self,
        model: LightningModule | None = None,
        dataloaders: Any = None,
        ckpt_path: StrPath | None = None,
        verbose: bool = True,
        datamodule: Any = None,
        weights_only: bool | None = None,
        *,
        predictions: StrPath | None = None,
    ) -> list[dict[str, float]]:
        """Run `validation_step` over the data. The arguments and the result are as for `test`."""
        return self._pass("validate", model, dataloaders, datamodule, ckpt_path, predictions, verbose)

    def test(  # type: ignore[override]
        self,
        model: LightningModule | None = None,
        dataloaders: Any = None,
        ckpt_path: StrPath | None = None,
        verbose: bool = True,
        datamodule: Any = None,
        weights_only: bool | None = None,
        *,
        predictions: StrPath | None = None,
    ) -> list[dict[str, float]]:
        """Run `test_step` over the data.

        Args:
            model: The module. By default, it is that of the last call, with the best checkpoint's weights.
            dataloaders: A loader, a list of them, or a data module.
            ckpt_path: A checkpoint whose weights to load first, or "best" or "last".
            verbose: Whether to print the results.
            datamodule: Gives the loaders. By default, it is that of the last call.
            weights_only: As for `fit`.
            predictions: The .parquet, .jsonl or .pt file for what the steps give to `write_prediction`.

        Returns:
            The logged values, as a dict for each loader.
        """
        return self._pass("test", model, dataloaders, datamodule, ckpt_path, predictions, verbose)

    def predict(  # type: ignore[override]
        self,
        model: LightningModule | None = None,
        dataloaders: Any = None,
        datamodule: Any = None,
        return_predictions: bool | None = None,
        ckpt_path: StrPath | None = None,
        weights_only: bool | None = None,
        *,
        predictions: StrPath | None = None,
    ) -> list[Any] | None:
        """Run `predict_step` over the data.

        Args:
            model, dataloaders, datamodule, ckpt_path, weights_only: As for `test`.
            return_predictions: With False, the result is None.
            predictions: A .parquet, .jsonl or .pt file, to which the results go in place of the list.

        Returns:
            What `predict_step` returned for each batch. With several loaders, there is a list for each.
        """
        results = self._pass("predict", model, dataloaders, datamodule, ckpt_path, predictions, False)
        return None if return_predictions is False else results

    def save_checkpoint(self, filepath: StrPath, weights_only: bool | None = False) -> None:
        """Write a checkpoint. During a call with several workers, all of them must call this.

        Args:
            filepath: The file to write.
            weights_only: Whether to leave out the state from which a fit would resume.
        """
        if self.lightning_module is None:
            raise TrainingError("save_checkpoint needs a module. Call fit, validate, test or predict first.")
        path, fit, loop = Path(filepath).expanduser(), self.running_fit, None
        if fit is not None and not fit.settled and not weights_only:
            # Within a hook the loop is between two states, so the file is completed when the step is over.
            fit.unsettled_files.append((path, self.global_step))
        elif not weights_only:
            loop = self._last_loop if fit is None else fit.loop_state()
        if loop is not None:
            loop = with_latest_checkpoints(loop, self.callbacks_by_key())
        epoch = self.current_epoch if self.checkpoint_epoch is None else self.checkpoint_epoch
        checkpoint = contents(self, loop, epoch)
        self.runtime.group.first(partial(write_state, checkpoint, path))

    def _checked(self, model: Any) -> LightningModule:
        if hasattr(model, "_orig_mod"):
            raise TrainingError(
                "The Trainer calls a module's steps, which torch.compile(module) doesn't cover. Give the "
                "module itself, and compile the network within it, as with self.net.compile()."
            )
        if not isinstance(model, LightningModule):
            raise TrainingError(
                f"This Trainer takes a colonnade.lightning.LightningModule, and {type(model).__name__} "
                "isn't one. Import its base class from there."
            )
        return model

    def _fit_module(
        self,
        module: LightningModule,
        datamodule: Any,
        *loaders: Any,
        ckpt_path: StrPath | None,
        training: int,
    ) -> None:
        self.should_stop, self.state.stopped, self._last_loop = False, None, None
        with self._call("fit", module, datamodule, ckpt_path) as checkpoint:
            if checkpoint is not None and "loop" not in checkpoint:
                raise TrainingError(
                    f"{self.ckpt_path} holds weights alone, so a fit can't resume from it. To start anew "
                    "from those, use load_from_checkpoint."
                )
            found = loaders_for(self, "train", list(loaders[:training]))
            if not found:
                raise TrainingError("Trainer.fit needs train_dataloaders, or a method train_dataloader().")
            validates = has_validation_step(module)
            if loaders[training:] and not validates:
                log.warning("The module has no validation_step, so val_dataloaders is not used.")
            validation = loaders_for(self, "val", list(loaders[training:])) if validates else []
            self._describe(found[0], validation)
            if not self.limit_train_batches:
                return
            validation = validation if self.limit_val_batches else []
            stage = LoggingStage(self)
            # Submodules keep their modes, so that one which the user has put in eval mode stays frozen.
            with staged(module, stage), torch.enable_grad(), self.doing("train"):
                fit = self.running_fit = HookedFit(self, stage, found[0], validation, checkpoint)
                try:
                    self.state.stopped = fit.run(resume=checkpoint is not None)
                    # A second Ctrl-C ends the fit within a step, from where it can't resume.
                    self._last_loop = None if fit.position else fit.loop_state()
                finally:
                    self.running_fit = None
                self.call("on_train_end")
                self.call("on_fit_end")

    def _describe(self, training: Any, validation: list[Any]) -> None:
        """Set the attributes that tell a module about the fit's data, and report on the module."""
        module, loaders = self.lightning_module, [each.loader for each in validation]
        self.train_dataloader = training.loader
        self.val_dataloaders = loaders[0] if len(loaders) == 1 else loaders or None
        counts = [math.inf if each.batches is None else each.batches for each in (training, *validation)]
        self.num_training_batches, *self.num_val_batches = counts
        self.estimated_stepping_batches = self._planned_steps(training.batches)
        if self.checkpoint_callbacks:
            warn_of_left_out(module)
        if self._summarizes:
            weights = [each for each in module.parameters() if not torch.nn.parameter.is_lazy(each)]
            trained = sum(each.numel() for each in weights if each.requires_grad)
            total = sum(each.numel() for each in weights)
            log.info(f"{type(module).__name__} has {total:,} weights, of which {trained:,} are trained.")

    def _pass(
        self,
        fn: Call,
        model: LightningModule | None,
        loaders: Any,
        datamodule: Any,
        ckpt_path: StrPath | None,
        predictions: StrPath | None,
        verbose: bool,
    ) -> Any:
        if model is None and self.lightning_module is None:
            raise TrainingError(f"Trainer.{fn} needs a model: give one, or call fit first.")
        best = self.checkpoint_callbacks[:1]
        if model is None and ckpt_path is None and any(each.best_model_path for each in best):
            ckpt_path = "best"
        if is_data_module(loaders) and datamodule is None:
            loaders, datamodule = None, loaders
        if loaders is not None and datamodule is not None:
            raise ConfigError(f"Trainer.{fn} takes loaders or a datamodule, not both.")
        module = self.lightning_module if model is None else self._checked(model)
        datamodule = self.datamodule if loaders is None and datamodule is None else datamodule
        job = partial(Trainer._evaluate_module, fn=fn, ckpt_path=ckpt_path, path=predictions)
        results = self._together(job, module, [datamodule, *listed(loaders)])
        if verbose and not is_follower():
            values = {name: value for own in results for name, value in own.items()}
            for name, value in values.items():
                print(f"{name:<{max(map(len, values))}}  {value:.6g}")
        return results

    def _evaluate_module(
        self,
        module: LightningModule,
        datamodule: Any,
        *given: Any,
        fn: Call,
        ckpt_path: StrPath | None,
        path: StrPath | None,
    ) -> list[Any]:
        part = "val" if fn == "validate" else fn
        with self._call(fn, module, datamodule, ckpt_path):
            if not getattr(self, f"limit_{part}_batches"):
                return []
            if not (loaders := loaders_for(self, part, list(given))):
                raise TrainingError(f"Trainer.{fn} needs dataloaders, or a method {part}_dataloader().")
            evaluation = HookedEvaluation(self, "validation" if fn == "validate" else fn, loaders, path)
            return evaluation.predicted() if fn == "predict" else evaluation.scores()

    @contextmanager
    def _call(
        self, fn: Call, module: LightningModule, datamodule: Any, ckpt_path: StrPath | None
    ) -> Iterator[dict[str, Any] | None]:
        """Run the hooks that open and close a call, and yield the checkpoint whose weights were loaded."""
        self.lightning_module, module._trainer = module, self
        if datamodule is not None:
            self.datamodule, datamodule.trainer = datamodule, self
        elif fn == "fit":
            self.datamodule = None
        own = module.configure_callbacks()
        if own := list(own) if isinstance(own, Sequence) else [own]:
            self.callbacks = [each for each in self.callbacks if type(each) not in map(type, own)] + own
        for each in self.loggers:
            each.writes = self.is_global_zero and not self.fast_dev_run
        with self._running(fn, module, datamodule), torch.autograd.set_detect_anomaly(self._detects_anomaly):
            try:
                checkpoint = restore(self, fn, ckpt_path)
                self._record_hyperparameters()
                yield checkpoint
            except BaseException as error:
                self.call("on_exception", error)
                self._finalize("failed")
                raise
            self._finalize("success")
            if hasattr(datamodule, "teardown"):
                datamodule.teardown(fn)
            self.call("teardown", fn)
            random = self.runtime.random_state()
        # The engine gives the caller's random state back. Lightning's next call goes on from this one's.
        self.runtime.set_random_state(random)

    def _set_up(self, fn: Call, task: Task, data: Any) -> None:
        datamodule: Any = None if data is task else data
        for owner in (datamodule, task):
            prepare(owner, self.runtime.group)
        if hasattr(datamodule, "setup"):
            datamodule.setup(fn)
        self.call("setup", fn)

    def call(self, hook: str, *arguments: Any, monitors: bool | None = None) -> Any:
        """Call a hook of the callbacks and then of the module, and return the module's result.

        `monitors=True` calls only the callbacks that read an epoch's final values, and False all the rest.
        """
        module = self.lightning_module
        for callback in self.callbacks:
            method = getattr(callback, hook, None)  # Colonnade's own callbacks have fewer hooks.
            if method is not None and monitors in (None, getattr(callback, "_monitors", True)):
                if self.sanity_checking and not isinstance(callback, Callback):
                    continue
                with turns.in_callback():
                    method(self, module, *arguments)
        return getattr(module, hook)(*arguments) if not monitors and hasattr(module, hook) else None

    def to_device(self, batch: Any, loader: int) -> Any:
        """Return a batch as the steps get it, after the three hooks that move it."""

        def hook(name: str) -> Any:
            base = getattr(DataHooks, name)
            overridden = getattr(type(self.datamodule), name, base) is not base
            return getattr(self.datamodule if overridden else self.lightning_module, name)

        batch = hook("on_before_batch_transfer")(batch, loader)
        batch = hook("transfer_batch_to_device")(batch, self.runtime.device, loader)
        return hook("on_after_batch_transfer")(batch, loader)

    def __getstate__(self) -> dict[str, Any]:
        # A worker is sent the Trainer, and needs nothing of an earlier fit's optimizers or loaders.
        dropped = dict.fromkeys(("_last_loop", "running_fit", "train_dataloader", "val_dataloaders"))
        return vars(self) | dropped | {"optimizers": [], "lr_scheduler_configs": []}
