"""Name a table's input and output columns; get a trained model, its evaluation and its predictions."""

from typing import TYPE_CHECKING

from colonnade import telemetry
from colonnade.errors import (
    ColonnadeError,
    ComponentError,
    ConfigError,
    DataError,
    ModelError,
    TrainingError,
    WorkerError,
)
from colonnade.lazy import on_first_use
from colonnade.version import __version__

telemetry.turn_off()  # Here, since every process of ours imports this module before any library.

if TYPE_CHECKING:
    from colonnade.engine.callbacks import Callback
    from colonnade.engine.task import Task
    from colonnade.engine.trainer import Trainer
    from colonnade.features.base import Answer, FeatureType
    from colonnade.learners.base import Learner
    from colonnade.learners.neural.layers.auxiliary import add_loss
    from colonnade.learners.neural.model_type import ModelType
    from colonnade.learners.neural.torch_metric import TorchMetric
    from colonnade.metrics.accumulator import Accumulator
    from colonnade.metrics.metric import MeanMetric, Metric
    from colonnade.model import Model
    from colonnade.registry import (
        register_combiner,
        register_decoder,
        register_encoder,
        register_feature_type,
        register_learner,
        register_loss,
        register_metric,
        register_model_type,
    )

__all__ = [
    "Accumulator",
    "Answer",
    "Callback",
    "ColonnadeError",
    "ComponentError",
    "ConfigError",
    "DataError",
    "FeatureType",
    "Learner",
    "MeanMetric",
    "Metric",
    "Model",
    "ModelError",
    "ModelType",
    "Task",
    "TorchMetric",
    "Trainer",
    "TrainingError",
    "WorkerError",
    "__version__",
    "add_loss",
    "register_combiner",
    "register_decoder",
    "register_encoder",
    "register_feature_type",
    "register_learner",
    "register_loss",
    "register_metric",
    "register_model_type",
]

# Imported on first use, so that `import colonnade` and `colonnade --help` don't wait for torch.
_HOMES = {
    "Accumulator": "metrics.accumulator",
    "Answer": "features.base",
    "Callback": "engine.callbacks",
    "FeatureType": "features.base",
    "Learner": "learners.base",
    "MeanMetric": "metrics.metric",
    "Metric": "metrics.metric",
    "Model": "model",
    "ModelType": "learners.neural.model_type",
    "Task": "engine.task",
    "TorchMetric": "learners.neural.torch_metric",
    "Trainer": "engine.trainer",
    "add_loss": "learners.neural.layers.auxiliary",
} | {name: "registry" for name in __all__ if name.startswith("register_")}
_SUBPACKAGES = ("export", "lightning", "sklearn", "spark", "testing", "tracking", "tune")
__getattr__ = on_first_use(__name__, _HOMES | dict.fromkeys(_SUBPACKAGES, ""))


def __dir__() -> list[str]:
    return list(__all__)
