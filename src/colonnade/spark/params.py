"""The Params that Colonnade's stages share."""

import json
from typing import Any, Self

from pyspark.ml.param import Param, Params, TypeConverters

from colonnade.errors import ConfigError, quote, suggest


def param(name: str, text: str, convert: Any = None) -> Any:
    """For a class's body. Spark gives each instance a copy that it owns."""
    return Param(Params._dummy(), name, text, convert)


def to_json(value: Any) -> Any:
    """A copy, of the kind that Spark can save."""
    return json.loads(json.dumps(value))


class StageParams(Params):
    def setParams(self, **given: Any) -> Self:
        """Set several Params by name. None leaves one as it is."""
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
    useGpu = param("useGpu", "Run on each task's GPU.", TypeConverters.toBoolean)

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(useGpu=False)

    def getUseGpu(self) -> bool:
        return self.getOrDefault(self.useGpu)

    def setUseGpu(self, value: bool) -> Self:
        return self.setParams(useGpu=value)


def _to_workers(value: Any) -> int:
    if (count := TypeConverters.toInt(value)) < 1:
        raise ValueError("It must be 1 or more.")
    return count


class HasNumTrainWorkers(StageParams):
    numTrainWorkers = param("numTrainWorkers", "Barrier tasks that train together.", _to_workers)

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(numTrainWorkers=1)

    def getNumTrainWorkers(self) -> int:
        return self.getOrDefault(self.numTrainWorkers)

    def setNumTrainWorkers(self, value: int) -> Self:
        return self.setParams(numTrainWorkers=value)


class HasReading(StageParams):
    reading = param(
        "reading", "How text cells are read, such as {'decimal': ','}.", lambda own: to_json(dict(own))
    )

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(reading={})

    def getReading(self) -> dict[str, Any]:
        return dict(self.getOrDefault(self.reading))

    def setReading(self, value: dict[str, Any]) -> Self:
        return self.setParams(reading=value)
