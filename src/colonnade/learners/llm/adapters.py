"""The config's `adapter`: its types, its keys, and the peft config that they stand for."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

from colonnade import telemetry
from colonnade.config.validation import Section, check_keys, mapping, validated
from colonnade.errors import ConfigError, missing_extra, quote, suggest
from colonnade.learners.llm.ludwig import renamed
from colonnade.learners.llm.options import Eva, Loftq

_LORA_NAMES = {"alpha": "lora_alpha", "dropout": "lora_dropout"}
# The adapters that change weights, and so can be merged, each with peft's names for our keys.
MERGEABLE: dict[str, dict[str, str]] = {
    "lora": _LORA_NAMES,
    "adalora": _LORA_NAMES | {"delta_t": "deltaT"},
    "ia3": {},
    "loha": {"dropout": "module_dropout"},
    "lokr": {"dropout": "module_dropout"},
    "oft": {"dropout": "module_dropout"},
    "hra": {},
    "vera": {"dropout": "vera_dropout"},
    "vblora": {"dropout": "vblora_dropout"},
    "tinylora": {"dropout": "tinylora_dropout"},
    "fourierft": {},
    "waveft": {},
    "c3a": {},
    "miss": {"dropout": "miss_dropout"},
    "ln_tuning": {},
}
VIRTUAL = ("prompt_tuning", "p_tuning", "prefix_tuning")  # They learn tokens that go before every prompt.
TYPES: dict[str, dict[str, str]] = MERGEABLE | {kind: {} for kind in (*VIRTUAL, "adaption_prompt")}
# These need no target modules, or peft knows those of each architecture.
OWN_TARGETS = ("ia3", "ln_tuning", "adaption_prompt", *VIRTUAL)
DEFAULTS: dict[str, dict[str, Any]] = {
    "lora": {"r": 8, "alpha": 16.0, "dropout": 0.05},
    "adalora": {"init_r": 12, "target_r": 8, "alpha": 16.0, "dropout": 0.05},
    "adaption_prompt": {"adapter_len": 4, "adapter_layers": 1},
    **{kind: {"num_virtual_tokens": 8} for kind in VIRTUAL},
}
OWN_KEYS = (
    "type",
    "pretrained_adapter_weights",
    "merge",
    "postprocessor",
    "loraplus_lr_ratio",
)  # Not peft's.
# Options that import modules by name, need data or other files, or change the model's shape.
REFUSED = {
    "alora_invocation_tokens",
    "layer_replication",
    "megatron_core",
    "num_transformer_submodules",
    "qalora_group_size",
    "save_only_topk_weights",
    "save_projection",
    "tokenizer_kwargs",
    "tokenizer_name_or_path",
    "use_bdlora",
    "use_qalora",
}
NOT_ADALORA = {
    "r",
    "rank_pattern",
    "alpha_pattern",
    "use_rslora",
    "init_lora_weights",
}  # It would ignore them.
CHANGING_STARTS = ("pissa", "olora", "loftq")  # They change the base's weights, and alike on every load.
ROW_STARTS = ("eva", "corda")  # They read training rows.
STARTS = (True, False, "gaussian", "orthogonal", *CHANGING_STARTS, *ROW_STARTS)
START_SECTIONS: dict[str, type[Section]] = {"eva_config": Eva, "loftq_config": Loftq}
# By the number of bits, the types for which peft has no layer over quantized weights.
UNQUANTIZED = {4: ("hra", "loha", "lokr", "tinylora"), 8: ("hra", "tinylora")}
NO_BOFT = "peft compiles a CUDA extension for it, and without that changes its options. Use oft."
NAME = "default"  # peft's name for a model's only adapter, which is part of its weights' names.
UNKNOWN_STEPS = 10**9  # AdaLoRA's `total_step`, until the run's length is known.


def library() -> Any:
    """Return peft, which takes seconds to import."""
    try:
        telemetry.import_bitsandbytes()
        import peft
    except ImportError:
        raise missing_extra("llm", "An adapter") from None
    return peft


def sources(adapter: Mapping[str, Any] | None) -> list[str]:
    """Return the trained adapters that this one starts from: none, one, or those that are merged."""
    given = (adapter or {}).get("pretrained_adapter_weights") or []
    return [given] if isinstance(given, str) else given


def merges_into_base(adapter: Mapping[str, Any] | None) -> bool:
    """Return whether the model is to end with the adapter merged into the base's weights."""
    return bool(adapter and adapter.get("postprocessor"))


def resolve(given: Mapping[str, Any] | str | None) -> dict[str, Any] | None:
    """Check the config's `adapter`, and return it with our names for its keys and with our defaults."""
    if given is None:
        return None
    own: dict[str, Any]
    own = {"type": given} if isinstance(given, str) else {k: v for k, v in given.items() if v is not None}
    if (kind := own["type"]) not in TYPES:
        reason = NO_BOFT if kind == "boft" else suggest(kind, TYPES)
        raise ConfigError(f"adapter.type: {quote(kind)} is not supported. {reason}")
    names = {theirs: ours for ours, theirs in TYPES[kind].items()}
    own = renamed(own, names | {"bias_type": "bias"}, "adapter")
    if own.pop("postprocessor", {}).get("merge_adapter_into_base_model"):
        if kind not in MERGEABLE:
            raise ConfigError(f"adapter.postprocessor: {kind} changes no weight, so it can't be merged.")
        own["postprocessor"] = {"merge_adapter_into_base_model": True}
    if "loraplus_lr_ratio" in own and kind != "lora":
        raise ConfigError("adapter.loraplus_lr_ratio is for the type lora. Remove it.")
    _check_merge(own)
    _resolve_start(own)
    if not sources(own):  # A trained adapter brings its options.
        own = {"type": kind} | DEFAULTS.get(kind, {}) | own
    if own.keys() - {*OWN_KEYS, *(("target_modules", *DEFAULTS["lora"]) if kind == "lora" else ())}:
        if sources(own):
            peft_options(own)
        else:
            peft_config(own)
    return own


def _check_merge(own: Mapping[str, Any]) -> None:
    count, merge = len(sources(own)), own.get("merge")
    if merge and count < 2:
        raise ConfigError("adapter.merge: list two or more adapters in adapter.pretrained_adapter_weights.")
    if count > 1 and own["type"] != "lora":
        raise ConfigError("adapter.pretrained_adapter_weights: only adapters of the type lora can be merged.")
    if merge and merge["weights"] is not None and len(merge["weights"]) != count:
        raise ConfigError(f"adapter.merge.weights: give one for each of the {count} adapters.")
    for key in sorted(own.keys() - set(OWN_KEYS)) if count > 1 else ():
        raise ConfigError(f"adapter.{key}: the merged adapters decide this. Remove the key.")


def _resolve_start(own: dict[str, Any]) -> None:
    if own.get("init_lora_weights") == "default":
        own["init_lora_weights"] = True
    if (start := own.get("init_lora_weights", True)) not in STARTS:
        raise ConfigError(
            "adapter.init_lora_weights: should be default, gaussian, orthogonal, pissa, olora, loftq, "
            "eva or corda."
        )
    for key, schema in START_SECTIONS.items():
        path, name = f"adapter.{key}", key.removesuffix("_config")
        if start == name:
            own[key] = validated(schema, mapping(own.get(key), path), path).model_dump()
        elif key in own:
            raise ConfigError(f"{path} is for init_lora_weights: {name}. Add that, or remove the section.")


def peft_schema(kind: str) -> Any:
    """Return peft's config class for a type of adapter."""
    return library().PEFT_TYPE_TO_CONFIG_MAPPING[kind.upper()]


def peft_options(adapter: Mapping[str, Any]) -> dict[str, Any]:
    """Check the keys that are peft's, and return them under its names."""
    kind = adapter["type"]
    names, common = TYPES[kind], {field.name for field in dataclasses.fields(library().PeftConfig)}
    hidden = common | REFUSED | (NOT_ADALORA if kind == "adalora" else set())
    fields = {each.name: each for each in dataclasses.fields(peft_schema(kind)) if each.name not in hidden}
    known = [name for name in fields if not name.endswith("_config") and name not in names.values()]
    check_keys(adapter, [*OWN_KEYS, *names, *known, *(START_SECTIONS if kind == "lora" else ())], "adapter")
    options = {names.get(key, key): value for key, value in adapter.items() if key not in OWN_KEYS}
    for key, value in options.items():
        default = fields[key].default
        if type(default) is bool and not key.startswith("init") and not isinstance(value, bool):
            raise ConfigError(f"adapter.{key}: should be true or false, but is {quote(value)}.")
        counts = key in DEFAULTS.get(kind, {}) and isinstance(DEFAULTS[kind][key], int)
        if counts and not (type(value) is int and value > 0):
            raise ConfigError(f"adapter.{key}: should be a whole number above 0, but is {quote(value)}.")
    return options


def peft_config(adapter: Mapping[str, Any]) -> Any:
    """Return peft's config for an adapter that starts untrained."""
    kind, options = adapter["type"], peft_options(adapter)
    if kind not in OWN_TARGETS:
        options.setdefault("target_modules", "all-linear")
    if kind == "oft" and options.get("r"):  # It takes one of the two, and has a default for the other.
        options.setdefault("oft_block_size", 0)
    if kind == "adalora":
        options.setdefault("total_step", UNKNOWN_STEPS)
        if options["init_r"] <= options["target_r"]:
            raise ConfigError("adapter.init_r: ranks only shrink, so it must be above adapter.target_r.")
    if kind == "prompt_tuning":
        _without_text(options)
    if "eva_config" in options:
        options["eva_config"] = library().EvaConfig(**options["eva_config"])
    return built(kind, options)


def _without_text(options: dict[str, Any]) -> None:
    """Take the starting text out, since peft would load a tokenizer for it by name, at every load."""
    text = options.pop("prompt_tuning_init_text", None)
    start = options.get("prompt_tuning_init", "TEXT" if text else "RANDOM")
    if start not in ("TEXT", "RANDOM", "SAMPLE_VOCAB"):
        raise ConfigError("adapter.prompt_tuning_init: should be RANDOM, SAMPLE_VOCAB or TEXT.")
    if (start == "TEXT") != (isinstance(text, str) and text != ""):
        raise ConfigError("adapter.prompt_tuning_init_text goes with prompt_tuning_init: TEXT. Give both.")
    options["prompt_tuning_init"] = "RANDOM" if text else start


def built(kind: str, options: Mapping[str, Any]) -> Any:
    """Return peft's config of that type, from options under peft's names."""
    task = {"task_type": "CAUSAL_LM"} if kind in VIRTUAL else {}
    try:
        with warnings.catch_warnings(action="ignore"):
            return peft_schema(kind)(**options, **task)
    except (ValueError, TypeError, ImportError) as error:
        raise ConfigError(f"adapter: {error}") from None
