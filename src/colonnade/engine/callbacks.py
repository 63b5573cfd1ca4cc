"""`Callback`, whose hooks the Trainer calls as a run goes on."""

from typing import Any

from colonnade.engine import turns
from colonnade.engine.task import Task
from colonnade.engine.trainer_protocol import TrainerProtocol


class Callback:
    """The base class of objects that watch or steer a run. Override the hooks that you need.

    Each hook gets the running `Trainer`, on which `trainer.should_stop = True` ends training. With several
    workers, each calls its own copy of the callback.
    """

    # `trainer` is typed as Any, since with `TrainerProtocol` a type checker would refuse every override
    # that annotates it as `Trainer`.
    def on_fit_start(self, trainer: Any, task: Task) -> None:
        """Called before the first step of a fit, also of one that is resumed.

        Args:
            trainer: The running `Trainer`.
            task: The task that it trains.
        """

    def on_train_epoch_start(self, trainer: Any, task: Task) -> None:
        """Called before an epoch's first batch, and again if a run resumes within the epoch.

        Args:
            trainer: The running `Trainer`.
            task: The task that it trains.
        """

    def on_train_batch_end(self, trainer: Any, task: Task, outputs: Any, batch: Any, batch_idx: int) -> None:
        """Called for each training batch, after the optimizer step that the batch was part of.

        Args:
            trainer: The running `Trainer`.
            task: The task that it trains.
            outputs: What `training_step` returned.
            batch: The batch, as the loader gave it.
            batch_idx: The batch's number in the epoch, from 0.
        """

    def on_validation_end(self, trainer: Any, task: Task) -> None:
        """Called after each validation, whose values are in `trainer.callback_metrics`.

        Args:
            trainer: The running `Trainer`.
            task: The task that was validated.
        """

    def on_train_epoch_end(self, trainer: Any, task: Task) -> None:
        """Called after an epoch and its validation, whose record is `trainer.history[-1]`.

        Args:
            trainer: The running `Trainer`.
            task: The task that it trains.
        """

    def on_fit_end(self, trainer: Any, task: Task) -> None:
        """Called when training has ended.

        Args:
            trainer: The running `Trainer`.
            task: The trained task, which holds its best weights.
        """

    def on_exception(self, trainer: Any, task: Task, exception: BaseException) -> None:
        """Called in place of `on_fit_end` when an error ends the fit. The error is raised afterwards.

        Args:
            trainer: The running `Trainer`.
            task: The task that it was training.
            exception: The error.
        """

    def on_test_end(self, trainer: Any, task: Task) -> None:
        """Called at the end of `Trainer.test`, whose values are in `trainer.callback_metrics`.

        Args:
            trainer: The running `Trainer`.
            task: The task that was tested.
        """

    def state_dict(self) -> dict[str, Any]:
        """Return what a checkpoint keeps for this callback: numbers, strings, tensors, lists and dicts."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the callback when a run is resumed. This is called after `on_fit_start`.

        Args:
            state: What `state_dict` returned when the checkpoint was written.
        """


def notify(trainer: TrainerProtocol, hook: str, *arguments: Any) -> None:
    """Call the method named `hook` on each of the trainer's callbacks."""
    for callback in trainer.callbacks:
        with turns.in_callback():
            getattr(callback, hook)(trainer, *arguments)
