"""What Lightning has and `colonnade.lightning` refuses, each with its reason."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

from colonnade.errors import ConfigError, TrainingError, quote, suggest

# Each argument, with the values at which it asks for nothing, and why others are refused.
Refused = Mapping[str, tuple[tuple[Any, ...], str]]

ARGUMENTS: Refused = {
    "plugins": ((None, []), "Plugins replace parts of Lightning's own loop, which doesn't run here."),
    "profiler": ((None,), "Run fit inside torch.profiler.profile."),
    "barebones": ((False,), "Set logger, enable_checkpointing and enable_progress_bar to False."),
    "sync_batchnorm": ((False,), "Each worker normalizes its own rows, and keeps rank 0's statistics."),
    "use_distributed_sampler": ((True,), "The Trainer always shares the rows among the workers itself."),
    "reload_dataloaders_every_n_epochs": (
        (0,),
        "A resumed run could not rebuild a loader that changed. Change the dataset in on_train_epoch_start.",
    ),
    "model_registry": ((None,), "The registry is a service of Lightning's."),
}
LOG_ARGUMENTS: Refused = {
    "enable_graph": ((False,), "A logged value becomes a plain number. Keep the tensor yourself."),
    "sync_dist_group": ((None,), "Values are always reduced over all the workers that log them."),
    "metric_attribute": ((None,), "A Metric is found among the module's attributes, so leave it out."),
}
TRAINER_ATTRIBUTES = {
    "strategy": "Read world_size, global_rank or is_global_zero, or call the module's all_gather.",
    **dict.fromkeys(
        ("fit_loop", "validate_loop", "test_loop", "predict_loop"),
        "Lightning's own loops don't run here. Read current_epoch or global_step, set should_stop, or give "
        "a new Trainer other limits and a ckpt_path.",
    ),
}
MODULE_ATTRIBUTES = {
    "to_onnx": "Call colonnade.export.export(module, 'model.onnx', example=batch).",
    "to_torchscript": "Call colonnade.export.export(module, 'model.pt2', example=batch), or torch.jit.",
    "to_tensorrt": "Write an ONNX file with colonnade.export.export, and give that to TensorRT.",
}
_OWN_CALLBACK = "Write it as a Callback of your own."
CALLBACKS = {
    "BatchSizeFinder": "Give the batch size yourself.",
    "LearningRateFinder": "Give the learning rate yourself.",
    "GradientAccumulationScheduler": "A fit has one accumulate_grad_batches.",
    "StochasticWeightAveraging": "colonnade.Trainer averages weights with average_decay.",
    "WeightAveraging": "colonnade.Trainer averages weights with average_decay.",
    "ModelPruning": "Prune with torch.nn.utils.prune, or when you export.",
    "BasePredictionWriter": "Call self.write_prediction, or give predict a predictions= file.",
    "Timer": "Give the Trainer max_time.",
    "ModelSummary": "The Trainer logs the number of weights. Print the module for more.",
    **dict.fromkeys(("BaseFinetuning", "BackboneFinetuning", "DeviceStatsMonitor"), _OWN_CALLBACK),
    **dict.fromkeys(("LambdaCallback", "OnExceptionCheckpoint", "ThroughputMonitor"), _OWN_CALLBACK),
}
LOGGERS = {
    "MLFlowLogger": "Give the Trainer the callback colonnade.tracking.MLflow.",
    **dict.fromkeys(
        ("WandbLogger", "CometLogger", "NeptuneLogger"),
        "It needs a hosted service. Subclass Logger, and write log_metrics and log_hyperparams.",
    ),
}
_HOOKS = {
    "configure_model": "It serves sharded strategies. Build the layers in __init__ or setup.",
    "configure_gradient_clipping": "Give the Trainer gradient_clip_val, or clip in on_before_optimizer_step.",
    "optimizer_zero_grad": "The Trainer drops the gradients before each step. Use manual optimization.",
}
_LIKE_A_HOOK = re.compile(
    r"on_(fit|train|validation|test|predict|sanity_check|before|after|save|load)_\w+"
    r"|(training|validation|test)_(step|epoch)_end"
)


class RefusedAttributeError(ConfigError, AttributeError):
    """An attribute that only Lightning has. It is an `AttributeError` too, so that `hasattr` says no."""


def check_arguments(
    title: str, function: Callable[..., Any], given: Mapping[str, Any], refused: Refused
) -> None:
    """Refuse the keywords that a function doesn't name, unless each has a value that asks for nothing."""
    for name, value in given.items():
        if name not in refused:
            known = [each for each in inspect.signature(function).parameters if each != "others"]
            raise ConfigError(f"{title} has no argument {quote(name)}. {suggest(name, known)}")
        neutral, reason = refused[name]
        if value not in neutral:
            raise ConfigError(f"{title}: {name}={quote(value)} is not supported. {reason}")


def check_attribute(title: str, name: str, reasons: Mapping[str, str]) -> None:
    """Give the reason, if this missing attribute is one of Lightning's that is refused."""
    if name in reasons:
        raise RefusedAttributeError(f"{title}.{name} is not supported. {reasons[name]}")


def check_hooks(owner: object, base: type) -> None:
    """Refuse a method that is named like a hook, and would never be called."""
    kind = type(owner)
    for name in dir(kind):
        if (name in _HOOKS or _LIKE_A_HOOK.fullmatch(name)) and not hasattr(base, name):
            hooks = [each for each in dir(base) if each.startswith("on_")]
            fix = _HOOKS.get(name) or f"Rename or remove it. {suggest(name, hooks)}"
            raise TrainingError(f"{kind.__name__}.{name} would never be called. {fix}")


def refusing(module: str, reasons: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a module's `__getattr__`, which gives the reason when one of these classes is imported."""

    def missing(name: str) -> Any:
        if name in reasons:
            raise ConfigError(f"{module} has no {name}. {reasons[name]}")
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return missing
