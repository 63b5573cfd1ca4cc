"""An adapter's place in the base model: new, started from the rows, loaded, or merged from several."""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from colonnade.errors import ConfigError
from colonnade.learners.llm import adapters, pretrained_adapters, starts
from colonnade.learners.llm.adapters import NAME
from colonnade.learners.llm.options import Merge
from colonnade.learners.llm.prompts import Prompts

SETTLED = "adapter"  # Its key among a layout's architectures.


@contextmanager
def _fitting() -> Iterator[Any]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield adapters.library()
    except (ConfigError, torch.OutOfMemoryError):
        raise
    except (ValueError, TypeError, RuntimeError) as error:
        reason = " ".join(str(error).split())[:300]
        raise ConfigError(f"adapter: it doesn't fit the model. {reason}") from error


def attach(model: Any, prompts: Prompts, architectures: dict[str, dict[str, Any]]) -> Any:
    """Freeze the model, add the adapter's layers in place, and return the peft model that can merge them.

    Where the config alone doesn't give the adapter's shape, that is noted in `architectures`. If it is there
    already, the caller has the weights too, and neither other adapters nor rows are read.
    """
    adapter = prompts.options["adapter"]
    kind, sources, start = adapter["type"], adapters.sources(adapter), adapter.get("init_lora_weights")
    ends = model.get_input_embeddings(), model.get_output_embeddings()
    are_tied = ends[0].weight is ends[1].weight
    with _fitting() as peft:
        if SETTLED in architectures:
            options = pretrained_adapters.plain_options(kind, architectures[SETTLED], "the saved adapter")
            tuner = peft.get_peft_model(model, pretrained_adapters.peft_config(kind, options))
            if start == "corda":
                starts.keep_starts(model)
        elif sources:
            tuner = _loaded(model, adapter, sources)
        elif start == "corda":
            tuner = starts.by_corda(model, adapters.peft_config(adapter), prompts)
        else:
            tuner = peft.get_peft_model(model, adapters.peft_config(adapter))
            if start == "eva":
                starts.by_eva(tuner, prompts)
            if text := adapter.get("prompt_tuning_init_text"):
                starts.from_text(tuner, ends[0], prompts.tokens.marked(text))
    if (sources or start in adapters.ROW_STARTS) and SETTLED not in architectures:
        architectures[SETTLED] = json.loads(json.dumps(tuner.peft_config[NAME].to_dict(), default=sorted))
    is_adapted = ends != (model.get_input_embeddings(), model.get_output_embeddings())
    if are_tied and is_adapted and adapters.merges_into_base(adapter):
        raise ConfigError(
            "adapter.postprocessor: the model's embeddings and head share their weights, so an adapter of "
            "either can't be merged. Leave them out of the adapter, or don't merge."
        )
    for name, weight in model.named_parameters() if "loraplus_lr_ratio" in adapter else ():
        if "lora_B" in name or "lora_embedding_B" in name:
            weight.rate = adapter["loraplus_lr_ratio"]
    return tuner


def _loaded(model: Any, adapter: Mapping[str, Any], sources: Sequence[str]) -> Any:
    places, tuner = [NAME] if len(sources) == 1 else [f"source{at}" for at in range(len(sources))], None
    for place, name in zip(places, sources, strict=True):
        options = pretrained_adapters.read_options(name, adapter)
        if len(sources) > 1 and options.get("init_lora_weights") in adapters.CHANGING_STARTS:
            raise pretrained_adapters.refused(name, "changes the base's weights, so it can't be merged.")
        for key in ("use_dora", "lora_bias") if len(sources) > 1 else ():
            if options.get(key):
                raise pretrained_adapters.refused(name, f"has {key}, whose weights a merge would drop.")
        config = pretrained_adapters.peft_config(adapter["type"], options)
        if tuner is None:
            tuner = adapters.library().get_peft_model(model, config, place)
        else:
            tuner.add_adapter(place, config)
        pretrained_adapters.load_weights(name, tuner, place)
    if len(sources) > 1:
        _merge(tuner, places, Merge(**adapter.get("merge", {})))
    return tuner


def _merge(tuner: Any, places: list[str], merge: Merge) -> None:
    with torch.random.fork_rng(devices=[]):  # DARE drops weights at random, and one config is one model.
        torch.default_generator.manual_seed(0)
        weights = merge.weights or [1.0] * len(places)
        tuner.add_weighted_adapter(places, weights, NAME, merge.combination_type, density=merge.density)
    tuner.set_adapter(NAME)
    for place in places:
        tuner.delete_adapter(place)
