"""The Params that Colonnade's stages share."""

import json
from typing import Any, Self

from pyspark.ml.param import Param, Params, TypeConverters

from colonnade.errors import ConfigError, quote, suggest


def param(name: str, text: str, convert: Any = None) -> Any:
    """Declare a Param in a class's body. Spark gives each instance a copy that it owns."""
    return Param(Params._dummy(), name, text, convert)


def to_text(value: Any) -> str:
    """Convert a Param to a string. Under numpy 2, pyspark 3.5's own converter crashes on any other value."""
    if not isinstance(value, str):
        raise TypeError("It must be a string.")
    return str(value)


def to_json(value: Any) -> Any:
    """Return a copy made of JSON's types alone, which Spark can save."""
    return json.loads(json.dumps(value))


class StageParams(Params):
    """The base class of Colonnade's stages, which reports a bad Param as a `ConfigError`."""

    def setParams(self, **given: Any) -> Self:
        """Set several Params at once, and return this stage.

        Args:
            given: The values, by the names of their Params. None leaves one as it is.
        """
        for name, value in given.items():
            if not self.hasParam(name):
                names = [each.name for each in self.params]
                raise ConfigError(f"{type(self).__name__} has no Param {quote(name)}. {suggest(name, names)}")
            try:
                if value is not None:
                    self.set(self.getParam(name), value)
            except (TypeError, ValueError) as error:
                raise ConfigError(f"{type(self).__name__}: {name} can't be {quote(value)}. {error}") from None
        return self


class HasUseGpu(StageParams):
    """Gives a stage the Param `useGpu`, which is False by default."""

    useGpu = param("useGpu", "Run on each task's GPU.", TypeConverters.toBoolean)

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(useGpu=False)

    def getUseGpu(self) -> bool:
        """Return whether the stage runs on each task's GPU."""
        return self.getOrDefault(self.useGpu)

    def setUseGpu(self, value: bool) -> Self:
        """Set `useGpu`, and return this stage.

        Args:
            value: Whether to run on each task's GPU.
        """
        return self.setParams(useGpu=value)


class HasEvaluatorCols(StageParams):
    """Gives a stage the Param `evaluatorCols`, which is False by default."""

    evaluatorCols = param(
        "evaluatorCols", "Add the columns that MLlib's evaluators read by default.", TypeConverters.toBoolean
    )

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(evaluatorCols=False)

    def getEvaluatorCols(self) -> bool:
        """Return whether `transform` adds `prediction`, `rawPrediction` and `label`."""
        return self.getOrDefault(self.evaluatorCols)

    def setEvaluatorCols(self, value: bool) -> Self:
        """Set `evaluatorCols`, and return this stage.

        Args:
            value: Whether `transform` adds the columns that MLlib's evaluators read by default.
        """
        return self.setParams(evaluatorCols=value)


def _to_workers(value: Any) -> int:
    if (count := TypeConverters.toInt(value)) < 1:
        raise ValueError("It must be 1 or more.")
    return count


class HasNumTrainWorkers(StageParams):
    """Gives a stage the Param `numTrainWorkers`, which is 1 by default."""

    numTrainWorkers = param("numTrainWorkers", "Barrier tasks that train together.", _to_workers)

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(numTrainWorkers=1)

    def getNumTrainWorkers(self) -> int:
        """Return the number of barrier tasks that train together."""
        return self.getOrDefault(self.numTrainWorkers)

    def setNumTrainWorkers(self, value: int) -> Self:
        """Set `numTrainWorkers`, and return this stage.

        Args:
            value: The number of barrier tasks that train together. Spark must be able to run all at once.
        """
        return self.setParams(numTrainWorkers=value)


class HasReading(StageParams):
    """Gives a stage the Param `reading`, which is empty by default."""

    reading = param(
        "reading", "How text cells are read, such as {'decimal': ','}.", lambda own: to_json(dict(own))
    )

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(reading={})

    def getReading(self) -> dict[str, Any]:
        """Return the settings for how text cells are read."""
        return dict(self.getOrDefault(self.reading))

    def setReading(self, value: dict[str, Any]) -> Self:
        """Set `reading`, and return this stage.

        Args:
            value: Settings for how text cells are read, such as `{"decimal": ","}`.
        """
        return self.setParams(reading=value)
