"""The `MLflow` callback, which logs each fit as a run."""

import hashlib
import re
import time
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from colonnade.config.config import without_examples
from colonnade.errors import missing_extra
from colonnade.tracking.tracker import Point, Tracker, positives_of

if TYPE_CHECKING:
    from colonnade.engine.task import Task
    from colonnade.engine.trainer import Trainer

MAX_KEY, MAX_VALUE = 240, 500
STATUSES = {"interrupted": "KILLED", "failed": "FAILED"}
# MLflow takes few marks in a key, and only a key that is a plain relative path.
_REFUSED = re.compile(r"[^\w\-. /]|(?<![^/])\.+(?![^/])|(?<![^/])/|/$|^\.")


class MLflow(Tracker):
    """Logs each fit as a run, with its settings and each epoch's values.

    Args:
        tracking_uri: Where MLflow keeps its runs, such as `sqlite:///mlflow.db`. None is MLflow's own choice.
        experiment: The name of the experiment. It is made if it isn't there.
        run_name: The name of each run. None lets MLflow make one up.

    Attributes:
        run: The id of the latest fit's run.
    """

    def __init__(
        self, tracking_uri: str | None = None, *, experiment: str = "colonnade", run_name: str | None = None
    ) -> None:
        if find_spec("mlflow") is None:
            raise missing_extra("mlflow", "The MLflow callback")
        super().__init__()
        self.tracking_uri, self.experiment, self.run_name = tracking_uri, experiment, run_name

    def _client(self) -> Any:
        from mlflow import MlflowClient

        return MlflowClient(self.tracking_uri)

    def _key(self, name: str) -> str:
        """Return a key that MLflow accepts.

        A name that has to change gets a hash of itself, so that `a?` and `a!` stay apart.
        """
        key = _REFUSED.sub("_", name)
        if key == name and len(key) <= MAX_KEY:
            return key
        key = key if len(key) <= MAX_KEY else f"{key[: MAX_KEY // 2 - 1]}_{key[-MAX_KEY // 2 :]}"
        return f"{key}-{hashlib.sha256(name.encode(errors='backslashreplace')).hexdigest()[:6]}"

    def _create(self, trainer: "Trainer", task: "Task") -> str:
        from mlflow.entities import Param

        client = self._client()
        run = client.create_run(self._experiment(client), run_name=self.run_name).info.run_id
        settings = _flat(_settings(trainer, task))
        client.log_batch(run, params=[Param(self._key(key), text[:MAX_VALUE]) for key, text in settings])
        return run

    def _experiment(self, client: Any) -> str:
        from mlflow.exceptions import MlflowException

        if (found := client.get_experiment_by_name(self.experiment)) is None:
            try:
                return client.create_experiment(self.experiment)
            except MlflowException:  # Another process may have made it meanwhile.
                if (found := client.get_experiment_by_name(self.experiment)) is None:
                    raise
        return found.experiment_id

    def _reopen(self, run: str) -> dict[str, int] | None:
        from mlflow.exceptions import MlflowException

        client = self._client()
        try:
            found = client.get_run(run)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        if found.info.lifecycle_stage != "active":
            return None
        client.update_run(run, status="RUNNING")
        return {
            key: max(each.step for each in client.get_metric_history(run, key)) for key in found.data.metrics
        }

    def _write(self, run: str, points: list[Point]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        self._client().log_batch(run, [Metric(key, value, now, step) for key, step, value in points])

    def _close(self, run: str, stopped: str | None) -> None:
        self._client().set_terminated(run, STATUSES.get(stopped or "", "FINISHED"))


def _settings(trainer: "Trainer", task: "Task") -> dict[str, Any]:
    from colonnade.config.config import Config

    if not isinstance(config := getattr(task, "config", None), Config):
        return {"task": type(task).__name__, "trainer": trainer.settings.model_dump()}
    settings = without_examples(config.to_dict()) | {"positive_class": positives_of(task)}
    settings["input_features"] = [each.name for each in config.input_features]
    settings["output_features"] = [each.name for each in config.output_features]
    return settings


def _flat(section: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, str]]:
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{path}{key}.")
        elif value is not None:
            yield f"{path}{key}", str(value)
