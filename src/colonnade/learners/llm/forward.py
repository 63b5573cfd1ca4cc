"""Calling a causal model, with logits only where they are wanted."""

import copy
import inspect
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Rows = Sequence[Sequence[int]]

MIN_SHARED = 32  # Tokens that a shared start must save, to be worth a call of its own.
MAX_LOGITS = 2**27
VIRTUAL = 2**30  # The id of the first learned token, which is beyond any vocabulary.
_wanted: ContextVar[Tensor | None] = ContextVar("wanted", default=None)


def _pick(head: torch.nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """Keep only the wanted steps. It runs before the head, so what the model does after it is still done."""
    wanted = _wanted.get()
    return None if wanted is None else (arguments[0][wanted][None], *arguments[1:])


@dataclass(frozen=True)
class Past:
    """What the model has read of a batch."""

    cache: Any
    mask: Tensor  # [rows, steps]. False for padding.

    def select(self, rows: Tensor) -> "Past":
        """Return the past of the given rows. The cache changes in place, so this one can't be used again."""
        self.cache.reorder_cache(rows)
        return replace(self, mask=self.mask[rows])

    def fork(self) -> Any:
        """Return a cache that can grow apart from this one.

        A shallow copy will do, since plain layers replace their tensors and never write into them.
        """
        cache = copy.copy(self.cache)
        cache.layers = [copy.copy(layer) for layer in cache.layers]
        return cache


class Runner:
    """Calls a causal model of transformers on rows of token ids.

    Args:
        model: The model, with any adapter's layers in it.
        trains_whole_rows: Whether training must read each row in one call, as with gradient checkpointing.
        learned: The peft model, if its adapter learns tokens that go before every prompt.
    """

    def __init__(self, model: Any, trains_whole_rows: bool, learned: Any = None) -> None:
        from transformers import DynamicCache, DynamicLayer

        self.model, self.size = model, model.config.get_text_config().vocab_size
        self.trains_whole_rows, self.learned = trains_whole_rows, learned
        # Prefix tuning learns its tokens' keys and values. The others learn embeddings, which these ids get.
        self.has_prefix = bool(learned) and learned.active_peft_config.peft_type == "PREFIX_TUNING"
        count = learned.active_peft_config.num_virtual_tokens if learned and not self.has_prefix else 0
        self.opening = list(range(VIRTUAL, VIRTUAL + count))
        names = inspect.signature(model.forward).parameters
        self.cache_key = next(
            (key for key in ("cache", "past_key_values", "cache_params") if key in names), ""
        )
        self.has_positions = "position_ids" in names
        layers = {type(layer) for layer in DynamicCache(config=model.config).layers}
        self.attends = not layers or any(issubclass(kind, DynamicLayer) for kind in layers)
        # Full attention in every layer, by the mask and the positions that it is given. Then padding may lie
        # anywhere, and tokens may branch. Windows, ALiBi and recurrent layers count on the plain order.
        self.is_plain = (
            self.has_positions
            and getattr(model, "_supports_attention_backend", False)
            and getattr(model.config, "_attn_implementation", None) in ("sdpa", "eager")
            and layers == {DynamicLayer}
        )
        # Dynamic scaling gives a token other positions in a longer call, so a start can't be read apart.
        rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
        self.shares_starts = self.is_plain and rope.get("rope_type") != "dynamic"
        if _pick not in (head := model.get_output_embeddings())._forward_pre_hooks.values():
            head.register_forward_pre_hook(_pick)

    def padded(self, rows: Rows, left: bool) -> tuple[Tensor, Tensor]:
        """Pad rows on the left or right, and return their ids and the mask of the real tokens."""
        width = max(map(len, rows))
        pads = [[-1] * (width - len(row)) for row in rows]
        full = [[*pad, *row] if left else [*row, *pad] for row, pad in zip(rows, pads, strict=True)]
        ids = torch.tensor(full, device=self.model.device)
        return ids.clamp(min=0), ids >= 0

    def call(self, ids: Tensor, wanted: Tensor, positions: Tensor | None, **more: Any) -> tuple[Tensor, Any]:
        """Run the model, and return its cache after logits of `[wanted steps, vocabulary]`.

        `wanted` is a mask over `ids`, and `more` goes to the model.
        """
        if self.has_positions and positions is not None:
            more["position_ids"] = positions
        if (cache := more.pop("cache", None)) is not None:
            more[self.cache_key] = cache
        token = _wanted.set(wanted)
        try:
            result = self.model(**self._given(ids), return_dict=True, **more)
        finally:
            _wanted.reset(token)
        logits = result.logits
        # Some models don't call their head as a module, so `_pick` never ran and every step has logits.
        logits = logits[wanted] if logits.shape[:2] == wanted.shape else logits[0]
        return logits.float(), result.get(self.cache_key)

    def _given(self, ids: Tensor) -> dict[str, Tensor]:
        """Return the tokens as the model takes them: as ids, or as embeddings if some may be learned ones."""
        if not self.opening:
            return {"input_ids": ids}
        is_learned = ids >= VIRTUAL
        own = self.model.get_input_embeddings()(ids.masked_fill(is_learned, 0))
        if is_learned.any():
            learned = self.learned.get_prompt(1)[0].to(own.dtype)
            own = torch.where(is_learned[..., None], learned[(ids - VIRTUAL).clamp(min=0)], own)
        return {"inputs_embeds": own}

    def _prefix(self, rows: int) -> Past | None:
        """Return what prefix tuning has learned as the past of so many rows, or None without it."""
        if not self.has_prefix:
            return None
        count = self.learned.active_peft_config.num_virtual_tokens
        return Past(self.learned.get_prompt(rows), torch.ones(rows, count, device=self.model.device).bool())

    def read(self, ids: Tensor, mask: Tensor, past: Past | None) -> tuple[Tensor, Past]:
        """Read these tokens after `past`, and return the logits of each row's next token and the new past."""
        whole = mask if past is None else torch.cat([past.mask, mask], 1)
        positions = (whole.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        last = torch.zeros_like(mask)
        last[:, -1] = True
        seen = whole if self.attends else mask  # A recurrent model has no past steps to mask.
        settings = {"attention_mask": seen.long(), "cache": past and past.cache, "use_cache": True}
        logits, cache = self.call(ids, last, positions, **settings)
        return logits, Past(cache, whole)

    def _read_shared(self, prompts: Rows) -> tuple[int, Past | None]:
        """Read once what all prompts start with, such as the task. Return its length and its past."""
        steps = zip(*(row[:-1] for row in prompts), strict=False)
        shared = sum(1 for _ in takewhile(lambda step: len(set(step)) == 1, steps))
        whole_rows = not self.shares_starts or (self.model.training and self.trains_whole_rows)
        if whole_rows or shared * (len(prompts) - 1) < MIN_SHARED:
            return 0, self._prefix(len(prompts))
        _, past = self.read(*self.padded([prompts[0][:shared]], left=True), self._prefix(1))
        return shared, past.select(torch.zeros(len(prompts), dtype=torch.long, device=self.model.device))

    def start(self, prompts: Rows) -> tuple[Tensor, Past]:
        """Read the prompts, and return the logits of each one's next token and the past."""
        prompts = [[*self.opening, *row] for row in prompts]
        shared, past = self._read_shared(prompts)
        return self.read(*self.padded([row[shared:] for row in prompts], left=True), past)

    def forced(self, prompts: Rows, answers: Rows) -> tuple[Tensor, Tensor]:
        """Score given answers by teacher forcing.

        For every token of the answers, end to end, it returns its log probability and the likeliest token in
        its place.
        """
        prompts = [[*self.opening, *row] for row in prompts]
        rows = [[*prompt, *answer[:-1]] for prompt, answer in zip(prompts, answers, strict=True)]
        shared, past = self._read_shared(prompts)
        ids, mask = self.padded([row[shared:] for row in rows], left=False)
        steps = torch.arange(shared, shared + ids.shape[1], device=ids.device).expand_as(ids)
        starts, counts = (
            torch.tensor([len(row) for row in own], device=ids.device)[:, None] for own in (prompts, answers)
        )
        wanted = (steps >= starts - 1) & (steps < starts - 1 + counts)
        mask = mask if past is None else torch.cat([past.mask, mask], 1)
        settings = {
            "attention_mask": mask.long(),
            "cache": past and past.cache,
            "use_cache": past is not None,
        }
        logits, _ = self.call(ids, wanted, steps + (mask.shape[1] - ids.shape[1] - shared), **settings)
        targets = torch.tensor(
            [token for row in answers for token in row], dtype=torch.long, device=ids.device
        )
        return -functional.cross_entropy(logits, targets, reduction="none"), logits.detach().argmax(1)

    def scored(self, prompts: Rows, answers: Rows) -> tuple[Tensor, Tensor]:
        """Do as `forced` does, in pieces whose logits fit in memory."""
        size = max(MAX_LOGITS // (self.size * max(max(map(len, answers)), 1)), 1)
        parts = [
            self.forced(prompts[at : at + size], answers[at : at + size])
            for at in range(0, len(prompts), size)
        ]
        logs, likeliest = zip(*parts, strict=True)
        return torch.cat(logs), torch.cat(likeliest)
