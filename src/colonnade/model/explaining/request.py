"""The arguments of `Model.explain`, checked and carried out in this process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from colonnade.data.atomic import StrPath
from colonnade.data.source import Source
from colonnade.engine.runtime import Runtime
from colonnade.errors import ConfigError, DataError
from colonnade.model.explaining.attributions import attributions
from colonnade.model.explaining.importance import importance
from colonnade.model.explaining.shapley import ORDERS, Shapley
from colonnade.model.inference import Results
from colonnade.model.model_type import ModelType
from colonnade.model.runs import check_seed
from colonnade.model.step import Step, check_count

PER_ROW = ("keep", "label", "baseline", "orders")


@dataclass(frozen=True)
class Request:
    per_row: bool
    output: StrPath | None
    max_rows: int | None
    metric: str | None
    keep: Sequence[str] | None
    label: Any
    baseline: Mapping[str, Any] | None
    orders: int | None
    seed: int

    def __post_init__(self) -> None:
        check_count("max_rows", self.max_rows)
        check_count("orders", self.orders)
        check_seed(self.seed)
        if self.per_row and self.metric is not None:
            raise ConfigError("metric is for importance, and not for per_row attributions. Leave it out.")
        for name in () if self.per_row else PER_ROW:
            if getattr(self, name) is not None:
                raise ConfigError(f"{name} is for each row's attributions. Ask for them with per_row.")

    def importance(self, network: ModelType, runtime: Runtime, source: Source, progress: bool) -> Any:
        source.locate([feature.spec.column for feature in network.layout.inputs])
        try:
            source.locate([feature.spec.column for feature in network.layout.outputs])
        except DataError as error:
            raise DataError(
                f"{error} Importance needs the true answers, and per_row attributions don't."
            ) from None
        step = Step(network, runtime, source, truths=True)
        return importance(step, int(self.seed), self.max_rows, self.metric, progress)

    def attributions(self, network: ModelType, runtime: Runtime, source: Source, progress: bool) -> Results:
        step = Step(network, runtime, source, keep=self.keep or ())
        shapley = Shapley(step, int(self.seed), self.orders or ORDERS, self.label, self.baseline)
        return attributions(shapley, self.output, self.max_rows, progress)
