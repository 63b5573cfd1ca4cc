"""The engine's evaluation pass over several loaders, with Lightning's hooks."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from colonnade.engine.evaluation import Evaluation
from colonnade.engine.loaders import shuffles
from colonnade.errors import TrainingError
from colonnade.lightning.loaders import Limited
from colonnade.lightning.logged import LoggingStage
from colonnade.lightning.stepping import fitted_to
from colonnade.system.atomic import StrPath


class HookedEvaluation(Evaluation):
    """One pass of validation, test or prediction, as `part` says, over each of the loaders in turn."""

    trainer: Any
    stage: LoggingStage

    def __init__(self, trainer: Any, part: str, loaders: list[Limited], path: StrPath | None = None) -> None:
        if path is not None and len(loaders) > 1:
            raise TrainingError("A predictions file takes the rows of one loader. Make a call for each.")
        shuffled = next((each.loader for each in loaders if shuffles(each.loader)), loaders[0].loader)
        super().__init__(trainer, trainer.lightning_module, shuffled, path, trainer.state.fn == "fit")
        self.part, self.loaders = part, loaders
        self.stage = LoggingStage(trainer, self.predictions)
        self.step = fitted_to(getattr(self.task, f"{part}_step"))

    def scores(self) -> list[dict[str, float]]:
        """Run the steps and hooks, and return the logged values of each loader."""
        trainer, stage, part = self.trainer, self.stage, self.part
        with self._entered(), trainer.doing(part):
            with stage.accepting():
                trainer.call(f"on_{part}_start")
                trainer.call(f"on_{part}_epoch_start")
                for _ in self._each_loader():
                    deque(self._results(part), maxlen=0)
                # The closing hooks may read these, and log more.
                trainer.report(stage.epoch_values(self.task, self.group), stage.routes)
                trainer.call(f"on_{part}_epoch_end")
            values = stage.epoch_values(self.task, self.group)
            # In a fit, the step is that of the batch that has just been trained on.
            trainer.record(trainer.report(values, stage.routes), trainer.logged_steps - self.in_fit)
            stage.reset_metrics(self.task)
            trainer.call(f"on_{part}_end")
        return [
            {name: value for name, value in values.items() if stage.routes[name].loader in (None, index)}
            for index in range(len(self.loaders))
        ]

    def predicted(self) -> list[Any]:
        """Return what `predict_step` gave for each batch, in a list for each loader if there are several."""
        with self._entered(), self.trainer.doing("predict"):
            self.trainer.call("on_predict_start")
            self.trainer.call("on_predict_epoch_start")
            results = [self._predicted() for _ in self._each_loader()]
            self.trainer.call("on_predict_epoch_end")
            self.trainer.call("on_predict_end")
        return results if len(results) > 1 else results[0]

    def _each_loader(self) -> Iterator[None]:
        for index, limited in enumerate(self.loaders):
            self.loader, self.limit = limited
            self.stage.loader = index if len(self.loaders) > 1 else None
            if self.limit != 0:
                yield
        self.stage.loader = None

    def _step(self, part: str, batch: Any, index: int) -> Any:
        trainer, stage = self.trainer, self.stage
        which = () if stage.loader is None else (stage.loader,)
        batch = trainer.to_device(batch, stage.loader or 0)
        stage.accepts = stage.in_batch = part != "predict"
        trainer.call(f"on_{part}_batch_start", batch, index, *which)
        with trainer.runtime.autocast():
            output = self.step(batch, index, *which)
        trainer.call(f"on_{part}_batch_end", output, batch, index, *which)
        stage.in_batch = False
        if not trainer.sanity_checking:
            # Workers have different numbers of batches here, so each step's values are rank 0's own.
            counter = f"{part} {stage.loader or 0}"
            step = trainer.evaluated_batches[counter] = trainer.evaluated_batches.get(counter, -1) + 1
            trainer.record(trainer.report(stage.step_values(), stage.routes), step, with_epoch=False)
        return output
