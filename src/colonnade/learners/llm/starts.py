"""Adapters that start from something other than random numbers: a text, or the training rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from colonnade.learners.llm import adapters
from colonnade.learners.llm.adapters import NAME
from colonnade.learners.llm.prompts import Prompts

EVA_BATCH_ROWS = 16


def from_text(tuner: Any, embeddings: Any, ids: list[int]) -> None:
    """Start the virtual tokens as those of a text, which is repeated or cut to their number."""
    weight = tuner.prompt_encoder[NAME].embedding.weight
    with torch.no_grad():
        weight.copy_(embeddings(torch.tensor((ids * len(weight))[: len(weight)], device=weight.device)))


def by_eva(tuner: Any, prompts: Prompts) -> None:
    """Run peft's EVA, which turns each layer's adapter to the directions in which its inputs vary most."""
    rows, batches = prompts.sampled_pairs(), []
    # Its decomposition needs more tokens in a batch than the highest rank, so a small table is repeated.
    count = max(len(rows) // EVA_BATCH_ROWS, 1)
    config = tuner.peft_config[NAME]
    for own in (rows[start::count] for start in range(count)):
        own *= int(config.r * config.eva_config.rho) // sum(len(answer) for _, answer in own) + 1
        width, skipped = (
            max(len(prompt + answer) for prompt, answer in own),
            config.eva_config.label_mask_value,
        )
        ids = torch.tensor([(prompt + answer + [-1] * width)[:width] for prompt, answer in own])
        starts = torch.tensor([[len(prompt)] for prompt, _ in own])
        labels = ids.masked_fill((ids < 0) | (torch.arange(width) < starts), skipped)
        batches.append({"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long(), "labels": labels})

    def read(model: Any, batch: dict[str, Any]) -> None:
        model(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"], use_cache=False)

    adapters.library().initialize_lora_eva_weights(
        tuner, batches, forward_fn=read, gather_distributed_inputs=False, show_progress_bar=False
    )
    tuner.eval()


def by_corda(model: Any, config: Any, prompts: Prompts) -> Any:
    """Return the peft model of CorDA, whose adapter is the part of each layer that the rows use most."""
    peft = adapters.library()
    from peft.tuners.lora.config import CordaConfig
    from peft.tuners.lora.corda import preprocess_corda
    from transformers.pytorch_utils import Conv1D

    linear = {name: own for name, own in model.named_modules() if isinstance(own, nn.Linear | Conv1D)}
    if config.target_modules == "all-linear":  # peft knows this word only once it adds the layers.
        config.target_modules = {
            name for name, own in linear.items() if own is not model.get_output_embeddings()
        }
    config.corda_config, weights = CordaConfig(), [(own.weight, own.weight.data) for own in linear.values()]

    def read() -> None:
        for prompt, answer in prompts.sampled_pairs():
            model(input_ids=torch.tensor([prompt + answer]), use_cache=False)

    preprocess_corda(model, config, read)
    tuner = peft.get_peft_model(model, config)
    config.init_lora_weights = True  # A loaded model doesn't start again.
    # peft's change to the base is undone and made anew, in just the way that a loaded model makes it.
    for weight, data in weights:
        weight.data = data
    with without_starts(model), torch.no_grad():
        for layer in keep_starts(model):
            layer.start_A.copy_(layer.lora_A[NAME].weight)
            layer.start_B.copy_(layer.lora_B[NAME].weight)
    return tuner


def keep_starts(model: nn.Module) -> list[Any]:
    """Give each LoRA layer buffers for the factors that it started with, and return the layers."""
    layers: list[Any] = [own for own in model.modules() if NAME in getattr(own, "lora_A", ())]
    for layer in layers:
        layer.register_buffer("start_A", torch.zeros_like(layer.lora_A[NAME].weight))
        layer.register_buffer("start_B", torch.zeros_like(layer.lora_B[NAME].weight))
    return layers


@contextmanager
def without_starts(model: nn.Module) -> Iterator[None]:
    """Keep each base weight at the original less its adapter's start, while the block sets the starts.

    So a saved model holds two small factors for a layer, and neither its changed weights nor any rows.
    """

    def starts() -> dict[Any, tuple[Tensor, Tensor]]:
        layers: list[Any] = [own for own in model.modules() if "start_A" in own._buffers]
        return {layer: (layer.start_B.clone(), layer.start_A.clone()) for layer in layers}

    before = starts()
    yield
    for layer, new in starts().items():
        old = before.get(layer) or (torch.zeros_like(new[0]), new[1])
        if not all(map(torch.equal, old, new)):
            change, weight = (
                layer.scaling[NAME] * (old[0] @ old[1] - new[0] @ new[1]),
                layer.get_base_layer().weight,
            )
            weight.data = (weight.data + (change.T if layer.fan_in_fan_out else change)).to(weight.dtype)
