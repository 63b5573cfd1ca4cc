"""An LLM's `trainer` section: whether it trains, by which loss, and with which defaults."""

from collections.abc import Mapping
from typing import Any

from colonnade.config.components import without_machinery
from colonnade.config.features import InputConfig, OutputConfig
from colonnade.config.trainer import resolve_trainer
from colonnade.errors import ConfigError, quote
from colonnade.learners.llm import adapters
from colonnade.learners.llm.ludwig import renamed
from colonnade.learners.llm.options import LlmTrainerConfig

TRAINER = {
    "epochs": 3,
    "batch_size": 8,
    "eval_batch_size": 16,
    "early_stop": 2,
    "use_mixed_precision": False,
    "learning_rate_scheduler": {"decay": "linear", "warmup_fraction": 0.03},
    "gradient_clipping": {"clipglobalnorm": 1.0},
}
ADAPTER_RATE, FULL_RATE = 3e-4, 3e-5
# DPO and KTO only nudge a model that answers well already. ORPO also teaches the answers.
NUDGING_ADAPTER_RATE, NUDGING_FULL_RATE = 1e-5, 1e-6
TRAINING_KEYS = ("epochs", "train_steps", "learning_rate")
# The keys of each kind of preference tuning, with their defaults.
PREFERENCE: dict[str, dict[str, Any]] = {
    "dpo": {
        "beta": 0.1,
        "rejected_column": "rejected",
        "dpo_loss_type": "sigmoid",
        "dpo_label_smoothing": 0.0,
    },
    "orpo": {"beta": 0.1, "rejected_column": "rejected"},
    "kto": {
        "beta": 0.1,
        "rejected_column": None,
        "label_column": None,
        "desirable_weight": 1.0,
        "undesirable_weight": 1.0,
    },
}


def resolve(
    given: dict[str, Any], options: Mapping[str, Any], inputs: list[InputConfig], output: OutputConfig
) -> LlmTrainerConfig:
    """Check the section against the model type's own keys and the features, and fill in its defaults."""
    given = without_machinery(given, "trainer", LlmTrainerConfig.model_fields)
    automatic = ("epochs", "batch_size", "eval_batch_size", "type")
    given = {
        key: value for key, value in given.items() if key not in automatic or value not in ("auto", None)
    }
    adapter = options["adapter"]
    is_untrained = adapter and not adapters.sources(adapter)
    asks = is_untrained or given.keys() & {*TRAINING_KEYS, "optimizer"}
    if (kind := given.setdefault("type", "finetune" if asks else "none")) == "grpo":
        raise ConfigError(
            "trainer.type: grpo needs a function that rewards answers, which a config can't hold. For chosen "
            "and rejected answers, use dpo."
        )
    rates = (NUDGING_ADAPTER_RATE, NUDGING_FULL_RATE) if kind in ("dpo", "kto") else (ADAPTER_RATE, FULL_RATE)
    defaults: dict[str, Any] = TRAINER | {"learning_rate": rates[not adapter]}
    if isinstance(bound := given.get("max_batch_size"), int) and bound > 0:
        defaults["batch_size"] = min(defaults["batch_size"], bound)
    trainer = resolve_trainer(_with_preference(given, output), defaults, LlmTrainerConfig)
    assert isinstance(trainer, LlmTrainerConfig)
    if kind == "none":
        idle = [f"trainer.{key}" for key in TRAINING_KEYS if getattr(trainer, key) != defaults.get(key)]
        idle += ["adapter.loraplus_lr_ratio"] if "loraplus_lr_ratio" in (adapter or {}) else []
        for key in ["adapter"] if is_untrained else idle:
            raise ConfigError(f"{key}: with trainer.type none, nothing is trained. Remove one of the two.")
    elif options["quantization"] and not adapter:
        raise ConfigError("quantization: quantized weights can't be trained. Add an adapter, or remove it.")
    if kind in PREFERENCE:
        _check_preference(trainer, inputs, output)
    return trainer


def _with_preference(given: dict[str, Any], output: OutputConfig) -> dict[str, Any]:
    kind = str(given["type"])
    own = dict(PREFERENCE.get(kind, {}))
    given = renamed(given, {f"{kind}_beta": "beta"} if own else {}, "trainer")
    for key in sorted(given.keys() - own.keys()):
        if given[key] is not None and (kinds := [name for name, keys in PREFERENCE.items() if key in keys]):
            raise ConfigError(
                f"trainer.{key} is for trainer.type {' or '.join(kinds)}. Set that, or remove it."
            )
    if kind == "kto" and not (given.get("rejected_column") or given.get("label_column")):
        own |= {"rejected_column": "rejected"} if output.column == "chosen" else {"label_column": "label"}
    return given | {key: value for key, value in own.items() if given.get(key) is None}


def _check_preference(trainer: LlmTrainerConfig, inputs: list[InputConfig], output: OutputConfig) -> None:
    if output.type != "text":
        raise ConfigError(f"trainer.type: {trainer.type} compares answers, so it needs a text output.")
    if trainer.rejected_column and trainer.label_column:
        raise ConfigError("trainer.label_column: give it or a trainer.rejected_column, not both.")
    key = "label_column" if trainer.label_column else "rejected_column"
    taken = {name.strip().casefold() for each in (*inputs, output) for name in (each.name, each.column)}
    if getattr(trainer, key).strip().casefold() in taken:
        raise ConfigError(f"trainer.{key}: {quote(getattr(trainer, key))} is a feature. Name another column.")
    if trainer.dpo_loss_type == "ipo" and trainer.dpo_label_smoothing:
        raise ConfigError("trainer.dpo_label_smoothing is for the dpo_loss_type sigmoid. Remove one of them.")
    if trainer.type == "kto" and trainer.batch_size == 1:
        raise ConfigError("trainer.batch_size: kto compares the rows of a batch, so give it 2 or more.")
