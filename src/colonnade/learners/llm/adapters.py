"""peft's adapters: their options, and their place in a model."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

from colonnade import telemetry
from colonnade.config.validation import check_keys, mapping
from colonnade.errors import ConfigError, missing_extra, quote, suggest

# The adapters that change weights, and so can be merged, each with peft's names for `alpha` and `dropout`.
TYPES: dict[str, dict[str, str]] = {
    "lora": {"alpha": "lora_alpha", "dropout": "lora_dropout"},
    "ia3": {},
    "loha": {"dropout": "module_dropout"},
    "lokr": {"dropout": "module_dropout"},
    "oft": {"dropout": "module_dropout"},
    "hra": {},
    "vera": {"dropout": "vera_dropout"},
    "fourierft": {},
    "miss": {"dropout": "miss_dropout"},
    "ln_tuning": {},
}
OWN_TARGETS = ("ia3", "ln_tuning")  # For these, peft knows the target modules of each architecture.
LORA = {"r": 8, "alpha": 16.0, "dropout": 0.05}
# Options that import modules by name, need data or other files, or change the model's shape.
REFUSED = {
    "alora_invocation_tokens",
    "layer_replication",
    "megatron_core",
    "qalora_group_size",
    "save_projection",
    "use_bdlora",
    "use_qalora",
}
# A start that changes the base's weights must do so alike on every load.
STARTS = (True, False, "gaussian", "pissa", "olora", "orthogonal")


def _library() -> Any:
    try:
        telemetry.import_bitsandbytes()
        import peft
    except ImportError:
        raise missing_extra("llm", "An adapter") from None
    return peft


def resolve(given: Mapping[str, Any] | str | None) -> dict[str, Any] | None:
    """Check the config's `adapter`, and return it with our names for its keys and with LoRA's defaults."""
    if given is None:
        return None
    own: dict[str, Any]
    own = {"type": given} if isinstance(given, str) else {k: v for k, v in given.items() if v is not None}
    if (kind := own["type"]) not in TYPES:
        raise ConfigError(f"adapter.type: {quote(kind)} is not supported. {suggest(kind, TYPES)}")
    if any(mapping(own.pop("postprocessor", None), "adapter.postprocessor").values()):
        raise ConfigError("adapter.postprocessor: remove it, and merge with `export --format transformers`.")
    for ours, theirs in TYPES[kind].items():
        if theirs in own and own.setdefault(ours, own[theirs]) != own.pop(theirs):
            raise ConfigError(f"adapter.{ours} and adapter.{theirs} differ. Keep one of them.")
    if "bias_type" in own:  # Ludwig's name.
        own["bias"] = own.pop("bias_type")
    if own.get("init_lora_weights") == "default":
        own["init_lora_weights"] = True
    if own.get("init_lora_weights", True) not in STARTS:
        raise ConfigError(
            "adapter.init_lora_weights: should be default, gaussian, pissa, olora or orthogonal."
        )
    if kind == "lora":
        own = {"type": kind} | LORA | own
    if kind != "lora" or own.keys() - {"type", "target_modules", *LORA}:  # peft takes seconds to import.
        _peft_config(own)
    return own


def _peft_config(adapter: Mapping[str, Any]) -> Any:
    peft, kind = _library(), adapter["type"]
    schema, renamed = peft.PEFT_TYPE_TO_CONFIG_MAPPING[kind.upper()], TYPES[kind]
    common = {field.name for field in dataclasses.fields(peft.PeftConfig)}
    fields = {field.name: field for field in dataclasses.fields(schema) if field.name not in common | REFUSED}
    known = [name for name in fields if not name.endswith("_config") and name not in renamed.values()]
    check_keys(adapter, ["type", *renamed, *known], "adapter")
    options = {renamed.get(key, key): value for key, value in adapter.items() if key != "type"}
    for key, value in options.items():
        if type(fields[key].default) is bool and not key.startswith("init") and not isinstance(value, bool):
            raise ConfigError(f"adapter.{key}: should be true or false, but is {quote(value)}.")
    if kind not in OWN_TARGETS:
        options.setdefault("target_modules", "all-linear")
    if kind == "oft" and "r" in options:  # It takes one of the two, and has a default for the other.
        options.setdefault("oft_block_size", 0)
    try:
        return schema(**options)
    except (ValueError, TypeError) as error:
        raise ConfigError(f"adapter: {error}") from None


def attach(model: Any, adapter: Mapping[str, Any]) -> Any:
    """Freeze the model, add the adapter's layers in place, and return the peft model that can merge them."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _library().get_peft_model(model, _peft_config(adapter))
    except (ValueError, TypeError, NotImplementedError) as error:
        reason = " ".join(str(error).split())[:300]
        raise ConfigError(f"adapter: it doesn't fit the model. {reason}") from error
