"""What all of a model's prompts share: the chat's markup, the task and the examples, around a row's slots."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from colonnade.errors import ConfigError
from colonnade.learners.llm import template
from colonnade.learners.llm.base import Base
from colonnade.learners.llm.template import Parts, Slot
from colonnade.learners.llm.tokens import LlmTokenizer

_MARK = re.compile("\ue000([0-9]+)\ue001")  # Stands for a part while the chat template runs.
# Cells by input, and the answer. An example that is retrieved for each row has slots in their place.
Example = tuple[Mapping[str, str | Slot], str | Slot]


@dataclass(frozen=True)
class Style:
    """Whether a model is prompted as a chat, and which tokens end its answers."""

    chat: bool
    end: int  # The token that ends an answer.
    stops: list[int]  # All that do.


def style(base: Base, tokens: LlmTokenizer, prompt: Mapping[str, Any]) -> Style:
    """Work out a model's `Style` from its tokenizer and the config's `prompt` section."""
    chat, has_one = prompt["chat_template"], bool(base.tokenizer.chat_template)
    if chat == "auto":
        chat = has_one and not tokens.specials(tokens.marked(prompt["template"] or ""))
    elif chat and not has_one:
        raise ConfigError("prompt.chat_template: the model has none. Remove the key.")
    listed = base.generation_config.eos_token_id
    ends = [base.tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])]
    if chat:  # A turn may end with a token of its own.
        turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "\ue000"}]
        after = _chat(base, turns, False).rpartition("\ue000")[2]
        ends = tokens.specials(tokens.marked(after))[:1] + ends
    stops = list(dict.fromkeys(token for token in ends if token is not None))
    if not stops:
        raise base.refused("has no end token. Set the eos_token of its tokenizer.")
    return Style(chat, stops[0], stops)


def _chat(base: Base, turns: list[dict[str, str]], open_ended: bool) -> str:
    try:
        return base.tokenizer.apply_chat_template(
            turns, tokenize=False, add_generation_prompt=open_ended, enable_thinking=False
        )
    except Exception as error:  # A template raises whatever its author chose.
        raise ConfigError(
            f"prompt: the model's chat template fails: {error}. Remove prompt.system if it takes none, or "
            "set prompt.chat_template to false."
        ) from error


@dataclass(frozen=True)
class PromptFrame:
    """A prompt with slots for a row's cells.

    It reads `markup[0]`, `fills[0]`, `markup[1]` and so on. Only the markup can hold special tokens.
    """

    markup: list[str]
    fills: Parts  # A row's slots, and the text of examples and labels.

    def state(self) -> dict[str, Any]:
        """Return the frame as JSON values, to be saved."""
        return {"markup": self.markup, "fills": self.fills}

    @classmethod
    def of_state(cls, state: Mapping[str, Any]) -> "PromptFrame":
        """Rebuild a frame from what `state` returned."""
        return cls(state["markup"], [own if isinstance(own, str) else Slot(*own) for own in state["fills"]])

    def texts(self, cells: Mapping[str, str]) -> list[str]:
        """Return the text of each fill, with a row's cells in the slots."""
        return [own.shown(cells[own.name]) if isinstance(own, Slot) else own for own in self.fills]

    def joined(self, texts: Sequence[str]) -> str:
        """Return the whole prompt: the markup, with `texts` between its pieces."""
        return "".join(part for pair in zip(self.markup, [*texts, ""], strict=True) for part in pair)


def build(
    base: Base,
    chat: bool,
    prompt: Mapping[str, Any],
    inputs: Sequence[str],
    labels: Sequence[str],
    examples: Sequence[Example],
) -> PromptFrame:
    """Lay out the system message, the task, the examples and the row's template as one frame.

    `prompt` is the config's section, `inputs` are the columns' names, and `labels` are the words for the
    output's labels.
    """
    fills: Parts = []

    def mark(fill: str | Slot) -> str:
        fills.append(fill)
        return f"\ue000{len(fills) - 1}\ue001"

    def filled(slot: Slot, cell: str | Slot) -> str | Slot:
        return Slot(cell.name, slot.format) if isinstance(cell, Slot) else slot.shown(cell)

    def written(parts: Parts, cells: Mapping[str, str | Slot] | None = None) -> str:
        return "".join(
            own if isinstance(own, str) else mark(own if cells is None else filled(own, cells[own.name]))
            for own in parts
        )

    listed = mark(", ".join(labels))
    task = (prompt["task"] or "").replace("{__labels__}", listed)
    parts = template.parse(prompt["template"] or "{__sample__}" + ("" if chat else "\nAnswer:"))
    named = template.names(parts)
    row = template.expanded([Slot(template.SAMPLE)], inputs, {})
    context = "\n\n".join(f"{written(row, cells)}\n{mark(answer)}" for cells, answer in examples)
    texts = {template.TASK: task, template.LABELS: listed, template.CONTEXT: context}
    parts = template.expanded(parts, inputs, texts)
    turns = []
    for cells, answer in () if template.CONTEXT in named else examples:
        turns += [written(parts, cells), mark(answer)]
    turns.append(written(parts))
    if task and template.TASK not in named:
        turns[0] = f"{task}\n\n{turns[0]}"
    system = [prompt["system"]] if prompt["system"] else []
    if chat:
        messages = [{"role": "system", "content": text} for text in system]
        messages += [
            {"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)
        ]
        whole = _chat(base, messages, True)
    else:
        shots = [asked + gap(asked) + answer for asked, answer in zip(turns[::2], turns[1::2], strict=False)]
        whole = "\n\n".join([*system, *shots, turns[-1]])
    pieces = _MARK.split(whole)
    return PromptFrame(pieces[::2], [fills[int(number)] for number in pieces[1::2]])


def gap(prompt: str) -> str:
    """Return what goes between a plain prompt and its answer: a space, unless the prompt ends in one."""
    return "" if prompt[-1:].isspace() else " "
