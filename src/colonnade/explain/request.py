"""The arguments of `Model.explain`, checked and carried out in this process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from colonnade.errors import ConfigError, DataError
from colonnade.explain.attributions import attributions
from colonnade.explain.importance import importance
from colonnade.explain.shapley import ORDERS, Shapley
from colonnade.predict.fitted import FittedModel, PredictOptions
from colonnade.predict.predictor import Compute, check_count, check_seed
from colonnade.predict.results import Results
from colonnade.system.atomic import StrPath
from colonnade.tables.source import Source

PER_ROW = ("keep", "label", "baseline", "orders")


@dataclass(frozen=True)
class Request:
    """The arguments of `Model.explain`, which documents them. Those that don't go together are refused."""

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

    def importance(self, model: FittedModel, compute: Compute, source: Source) -> Any:
        """Return, for each output, how much its metric worsens when each column is shuffled."""
        source.locate([feature.spec.column for feature in model.layout.inputs])
        try:
            source.locate([feature.spec.column for feature in model.layout.outputs])
        except DataError as error:
            raise DataError(
                f"Importance needs the true answers, which --per_row, or per_row=True, doesn't. {error}"
            ) from None
        pipeline = model.pipeline(compute, source, PredictOptions(truths=True))
        return importance(pipeline, int(self.seed), self.max_rows, self.metric)

    def attributions(self, model: FittedModel, compute: Compute, source: Source) -> Results:
        """Return or write what each column adds to each row's answer."""
        pipeline = model.pipeline(compute, source, PredictOptions(keep=self.keep or ()))
        shapley = Shapley(pipeline, int(self.seed), self.orders or ORDERS, self.label, self.baseline)
        return attributions(shapley, self.output, self.max_rows)
