"""Ludwig's spellings in an LLM's config, and what each is in ours."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from colonnade.errors import ConfigError, quote, suggest

logger = logging.getLogger("colonnade")

SHORT_NAMES = {
    **{f"bloomz-{size}": f"bigscience/bloomz-{size}" for size in ("3b", "7b1")},
    **{
        f"codellama-{size}{tuned}": f"codellama/CodeLlama-{size}{tuned}-hf"
        for size in ("7b", "13b", "34b")
        for tuned in ("", "-instruct")
    },
    **{name: f"EleutherAI/{name}" for name in ("gpt-neo-2.7B", "gpt-j-6b", "pythia-2.8b", "pythia-12b")},
    **{
        f"llama-2-{size}{tuned}": f"meta-llama/Llama-2-{size}{tuned}-hf"
        for size in ("7b", "13b", "70b")
        for tuned in ("", "-chat")
    },
    **{
        f"{name}{tuned}".lower(): f"mistralai/{name}{tuned}-v0.1"
        for name in ("Mistral-7B", "Mixtral-8x7B")
        for tuned in ("", "-Instruct")
    },
    **{f"opt-{size}": f"facebook/opt-{size}" for size in ("350m", "1.3b", "6.7b")},
    **{f"vicuna-{size}": f"lmsys/vicuna-{size}-v1.3" for size in ("7b", "13b")},
    **{f"zephyr-7b-{stage}": f"HuggingFaceH4/zephyr-7b-{stage}" for stage in ("alpha", "beta")},
    **{f"phi-{version}": f"microsoft/phi-{version}" for version in ("1", "1_5", "2")},
}


def full_name(base_model: str) -> str:
    """Return the name on the hub that a short name stands for. A folder of that name comes first."""
    if base_model not in SHORT_NAMES or Path(base_model, "config.json").is_file():
        return base_model
    return SHORT_NAMES[base_model]


def renamed(section: Mapping[str, Any], names: Mapping[str, str], path: str) -> dict[str, Any]:
    """Return the section with our keys for those that `names` maps to them. Both may be there, if equal."""
    own = dict(section)
    for theirs, ours in names.items():
        if theirs in own and own.setdefault(ours, own[theirs]) != own.pop(theirs):
            raise ConfigError(f"{path}.{ours} and {path}.{theirs} differ. Keep one of them.")
    return own


def one_adapter(section: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `adapter` that an `adapters` section comes to: the active one, which may be the merge."""
    named, merge = section["adapters"], section["merge"]
    choices = [*named, *([merge["name"]] if merge else [])]
    if len(set(choices)) < len(choices):
        raise ConfigError(
            f"adapters.merge.name: {quote(merge['name'])} is an adapter's name. Choose another."
        )
    if (active := section["active"] or choices[0]) not in choices:
        raise ConfigError(f"adapters.active: there is no {quote(active)}. {suggest(active, choices)}")
    used = [active] if active in named else merge["sources"]
    if idle := [name for name in choices if name not in (active, *used)]:
        logger.warning(
            f"adapters: only {quote(active)} is active, so {', '.join(map(quote, idle))} will have no effect."
        )
    if active in named:
        return dict(named[active])
    for name in used:
        if name not in named:
            raise ConfigError(f"adapters.merge.sources: there is no {quote(name)}. {suggest(name, named)}")
        given = {key for key, value in named[name].items() if value is not None}
        if named[name]["type"] != "lora" or given != {"type", "pretrained_adapter_weights"}:
            raise ConfigError(
                f"adapters.adapters.{name}: to be merged, it must be a trained LoRA. Give it "
                "pretrained_adapter_weights, and no other key but type: lora."
            )
    return {
        "type": "lora",
        "pretrained_adapter_weights": [named[name]["pretrained_adapter_weights"] for name in used],
        "merge": {key: merge[key] for key in ("weights", "combination_type", "density")},
    }
