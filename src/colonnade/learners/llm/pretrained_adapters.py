"""Adapters that peft has saved, in a folder or on the hub."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch

from colonnade.errors import ConfigError, quote
from colonnade.learners.llm import adapters
from colonnade.system import downloads

OPTIONS, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
# Options that can't change what trained weights do, and that peft writes whether or not they were used.
IDLE = {
    "corda_config",
    "eva_config",
    "megatron_core",
    "num_transformer_submodules",
    "prompt_tuning_init",
    "prompt_tuning_init_text",
    "qalora_group_size",
    "tokenizer_kwargs",
    "tokenizer_name_or_path",
}
HARMLESS = {"loftq_config", "save_only_topk_weights", "save_projection"}


def refused(name: str, problem: str) -> ConfigError:
    """Return the error for a trained adapter, in which `problem` ends a sentence that names it."""
    return ConfigError(f"adapter.pretrained_adapter_weights: {quote(name, 200)} {problem}")


def _file(name: str, file: str) -> Path:
    if (folder := Path(name).expanduser()).is_dir():
        if not (folder / file).is_file():
            raise refused(name, f"has no {file}. Give a folder that peft's save_pretrained wrote.")
        return folder / file
    adapters.library()
    if (path := downloads.fetch(name, file, lambda problem: refused(name, problem))) is None:
        raise refused(name, f"has no {file}. Name an adapter that peft saved.")
    return path


def plain_options(kind: str, written: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Return those of a written peft config's options that decide what the adapter computes.

    The file may be someone else's, so any option that would import a module or read a file is refused.
    """
    common = {each.name for each in dataclasses.fields(adapters.library().PeftConfig)}
    known = {each.name for each in dataclasses.fields(adapters.peft_schema(kind))}
    options = {key: value for key, value in written.items() if key not in common | IDLE | {"runtime_config"}}
    for key, value in options.items():
        is_refused = key in adapters.REFUSED or key.endswith("_config") or key not in known
        if value and is_refused and key not in HARMLESS:
            raise refused(name, f"has the option {quote(key)}, which is not supported.")
    if (start := options.get("init_lora_weights", True)) not in adapters.STARTS or start == "corda":
        raise refused(name, f"began as {quote(start)}, whose change to the base's weights can't be repeated.")
    if start == "eva":  # The ranks that it chose are among the options.
        options["init_lora_weights"] = True
    if kind == "adalora":
        options["total_step"] = adapters.UNKNOWN_STEPS
    return {key: value for key, value in options.items() if key in known}


def peft_config(kind: str, options: Mapping[str, Any]) -> Any:
    """Return peft's config for a trained adapter's options.

    Of a learned prompt, peft saves the tokens and not the network that made them, so they are plain here.
    """
    if kind == "p_tuning":
        kind, options = "prompt_tuning", {key: own for key, own in options.items() if "encoder" not in key}
    return adapters.built(kind, {key: own for key, own in options.items() if key != "prefix_projection"})


def read_options(name: str, adapter: Mapping[str, Any]) -> dict[str, Any]:
    """Return a trained adapter's options under peft's names. Those that the config gives must agree."""
    try:
        written = dict(json.loads(_file(name, OPTIONS).read_bytes()))
    except (ValueError, TypeError) as error:
        raise refused(name, f"has an {OPTIONS} that can't be read: {error}.") from error
    if (kind := str(written.get("peft_type")).lower()) != adapter["type"]:
        fix = f"Set adapter.type to {kind}." if kind in adapters.TYPES else "That type is not supported."
        raise refused(name, f"is of the type {quote(kind)}. {fix}")
    options = plain_options(kind, written, name)
    for key, value in adapters.peft_options(adapter).items():
        found = options.get(key)
        if key.endswith("dropout"):  # It belongs to the training that is to come, and not to the weights.
            options[key] = value
        elif _unordered(found) != _unordered(value):
            raise refused(name, f"has {key} {quote(found)}, and the config {quote(value)}. Remove that key.")
    return options


def _unordered(value: Any) -> Any:
    return sorted(map(str, value)) if isinstance(value, list) else value


def load_weights(name: str, tuner: Any, place: str) -> None:
    """Load a trained adapter's weights into the peft model's adapter that is called `place`."""
    peft, path = adapters.library(), _file(name, WEIGHTS)
    try:
        weights = safetensors.torch.load_file(path)
        result = peft.set_peft_model_state_dict(tuner, dict(weights), place)
        wanted = peft.get_peft_model_state_dict(tuner, adapter_name=place, save_embedding_layers=False)
    except Exception as error:  # safetensors, torch and peft each raise errors of their own.
        reason = " ".join(str(error).split())[:300]
        raise refused(name, f"can't be loaded into the base model. {reason}") from error
    # A saved model holds no frozen weights of the base, so it would lose those that came with the adapter.
    own = {key for key in weights if key.endswith(".base_layer.weight")} | (weights.keys() ^ wanted.keys())
    for key in sorted(own | (set(result.unexpected_keys) - {"prompt_embeddings"})):
        raise refused(name, f"doesn't fit the base model, as its weight {quote(key, 200)} shows.")
