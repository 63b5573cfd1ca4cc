"""Rows as the tokens of their prompts, cut to leave room for the answer."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from colonnade.config.config import Config
from colonnade.errors import ConfigError, quote, suggest
from colonnade.features.base import FeatureType
from colonnade.features.layout import JOINT
from colonnade.features.notes import Notes
from colonnade.learners.llm import frame
from colonnade.learners.llm.base import Base
from colonnade.learners.llm.features import Answered, Field, labelled
from colonnade.learners.llm.template import Slot
from colonnade.learners.llm.tokens import LlmTokenizer, to_codes
from colonnade.tables import strings
from colonnade.tables.parse.labels import label_key
from colonnade.tables.ragged import Array, Ragged

LIMIT_KEY = "preprocessing.global_max_sequence_length"
UNSTATED_LIMIT = 2048
ANSWER_SHARE = 0.75  # The most that is set aside for the answer, of what the fixed text leaves.
MAX_TOKEN_LENGTH = 64  # In characters. It bounds how much of a huge cell is tokenized.
MAX_LABELS = 2000


def arrange(config: Config) -> tuple[Sequence[FeatureType], list[FeatureType], "Prompts"]:
    """Return an LLM's input features, its one output feature in a list, and the `Prompts` that join them."""
    [spec], fields = config.output_features, [Field(each) for each in config.input_features]
    output: Any = Answered(spec) if spec.type == "text" else labelled(spec)
    prompts = Prompts(config, fields, output)
    if isinstance(output, Answered):
        output.prompts = prompts
    return fields, [output], prompts


class Prompts:
    """Turns each row into the tokens of its prompt, which is the same in training and after it.

    The parts that all rows share are worked out on first use, and saved with the model.
    """

    def __init__(self, config: Config, fields: list[Field], output: Any) -> None:
        self.config, self.options, self.fields, self.output = config, config.model_options, fields, output
        self.base = Base(self.options)
        self.fine_tunes = getattr(config.trainer, "type", None) == "finetune"
        self.constrained = any(output.output.decoder.get(key) is not None for key in ("regex", "json_schema"))

        self.extras: list[FeatureType] = []

    def fit(self, batches: Any, group: Any) -> None:
        """Read no rows, since a prompt needs none."""

    def adopt(self, fitted: "Prompts") -> None:
        """Take over the base that a saved model named."""
        self.base.saved = fitted.base.saved

    def state(self) -> dict[str, Any]:
        """Return what a saved model keeps: its base, its style and its frame."""
        return {
            "base": self.base.state(whole=self.fine_tunes and not self.options["adapter"]),
            "style": asdict(self.style),
            "frame": self.frame.state(),  # A chat template may hold today's date.
        }

    def load_state(self, state: dict[str, Any]) -> None:
        """Take the base, style and frame from what `state` returned."""
        self.base.saved = state["base"]
        self.style, self.frame = frame.Style(**state["style"]), frame.PromptFrame.of_state(state["frame"])

    @cached_property
    def tokens(self) -> LlmTokenizer:
        """The base model's tokenizer."""
        self.base.config  # noqa: B018 - refuse a non-causal model before its tokenizer can fail
        return LlmTokenizer(self.base.tokenizer)

    @cached_property
    def style(self) -> frame.Style:
        """Whether the prompt is a chat, and which tokens end an answer."""
        return frame.style(self.base, self.tokens, self.options["prompt"])

    @cached_property
    def frame(self) -> frame.PromptFrame:
        """The text that all prompts share, with slots for a row's cells."""
        examples = []
        for at, example in enumerate(self.options["prompt"]["examples"]):
            cells = {each.name: _example_text(each, example) for each in self.fields}
            examples.append((cells, self._example_answer(example, f"prompt.examples[{at}]")))
        names = [each.name for each in self.fields]
        return frame.build(self.base, self.style.chat, self.options["prompt"], names, self.wording, examples)

    def _example_answer(self, example: Mapping[str, Any], path: str) -> str:
        if isinstance(self.output, Answered):
            return _example_text(self.output, example)
        label = example[self.output.spec.column]
        if (position := self.output.lookup(strings.array([label_key(label)]))[0]) < 0:
            raise ConfigError(f"{path}: {quote(label)} is not a label. {suggest(label, self.output.classes)}")
        return self.wording[position]

    @cached_property
    def wording(self) -> list[str]:
        """What the model says for each label."""
        if isinstance(self.output, Answered):
            return []
        match, labels = (
            self.output.output.decoder["match"],
            zip(self.output.keys, self.output.classes, strict=True),
        )
        return [match.get(key, written) for key, written in labels]

    @cached_property
    def labels(self) -> list[list[int]]:
        """Each label's tokens. They include its end, or `card` would always beat `card_arrival`."""
        if len(self.wording) > MAX_LABELS:
            raise ConfigError(
                f"The output {quote(self.output.name)} has {len(self.wording):,} labels, and an LLM scores "
                f"up to {MAX_LABELS:,}. Make it a text output."
            )
        labels = [self.answer(text) for text in self.wording]
        if not (self.style.chat or self.fine_tunes):  # Plain text goes on with another line.
            labels = [self.tokens.following(f"{self._gap}{text}\n") for text in self.wording]
        for at, own in enumerate(labels):
            if (first := labels.index(own)) < at:
                pair = " and ".join(quote(self.output.classes[each]) for each in (first, at))
                raise ConfigError(f"The labels {pair} read alike. Give them other words in decoder.match.")
        return labels

    @cached_property
    def _gap(self) -> str:
        template = (self.options["prompt"]["template"] or ":")[-1]
        return "" if self.style.chat or self.constrained else frame.gap(template)

    def answer(self, text: str) -> list[int]:
        """Return the tokens of an answer as it follows a prompt, with the end token."""
        return [*self.tokens.following(self._gap + text), self.style.end]

    def spelled(self, ids: Sequence[int]) -> str:
        """Return an answer's tokens as text, stripped of spaces unless a grammar constrains it."""
        text = self.tokens.text(ids)
        return text if self.constrained else text.strip()

    @cached_property
    def limit(self) -> int:
        """The most tokens that a prompt and its answer may take together."""
        own = self.base.config.get_text_config()
        stated = getattr(own, "max_position_embeddings", None) or getattr(own, "max_seq_len", None)
        asked = getattr(self.config.preprocessing, "global_max_sequence_length", None)
        if asked and stated and asked > stated:
            raise ConfigError(f"{LIMIT_KEY}: the model reads at most {stated:,} tokens. Lower it.")
        return asked or stated or UNSTATED_LIMIT

    def blank(self) -> list[int]:
        """Return the prompt's tokens for a row with no values."""
        return self._ids({each.name: "" for each in self.fields})

    @cached_property
    def _fixed(self) -> int:
        return len(self.blank())

    @cached_property
    def room(self) -> int:
        """The most tokens that a prompt may take, which leaves room for the answer."""
        free = self.limit - self._fixed
        if self.labels:
            least = wanted = max(map(len, self.labels))
        else:
            least, longest = 1, max(self.options["generation"]["max_new_tokens"], self.output.longest)
            wanted = max(min(longest, int(free * ANSWER_SHARE)), 1)
        if free <= least:
            raise ConfigError(
                f"prompt: its fixed text takes {self._fixed:,} of {self.limit:,} tokens, which leaves no "
                f"room for a row and its answer. Shorten it, or raise {LIMIT_KEY}."
            )
        return self.limit - wanted

    def answer_room(self, prompt_tokens: Any) -> Any:
        """Return how many tokens an answer may have, given one prompt's length or an array of them."""
        return np.minimum(self.limit - prompt_tokens, getattr(self.output, "limit", None) or self.limit)

    def _ids(self, cells: Mapping[str, str]) -> list[int]:
        tokens, texts, markup = self.tokens, self.frame.texts(cells), self.frame.markup
        ids = tokens.marked(self.frame.joined(texts))
        if tokens.specials(ids) != self._specials:  # A cell spells a special token, and has to stay text.
            ids = tokens.marked(markup[0])
            for text, after in zip(texts, markup[1:], strict=True):
                ids += tokens.following(text) + tokens.marked(after)
        if not self.style.chat and ids[: len(tokens.opening)] != tokens.opening:
            ids = tokens.opening + ids
        return ids or [self.style.end]  # A prompt can't be empty: the answer needs a token before it.

    @cached_property
    def _specials(self) -> list[int]:
        return [
            token for text in self.frame.markup for token in self.tokens.specials(self.tokens.marked(text))
        ]

    def _fitted(self, cells: dict[str, str]) -> tuple[list[int], dict[str, str]]:
        """A row's tokens, and by input the reason for which it was cut."""
        cut, bound = {}, self.room * MAX_TOKEN_LENGTH
        too_long = f"cut to fit the prompt into {self.room:,} tokens"
        for field in self.fields:
            name = field.name
            if len(cells[name]) > bound:
                cells[name], cut[name] = cells[name][:bound], too_long
            if field.limit and len(ends := self.tokens.ends(cells[name])) > field.limit:
                cells[name] = _head(cells[name], ends, field.limit)
                cut[name] = f"cut to max_sequence_length, {field.limit:,} tokens"
        ids = self._ids(cells)
        if len(ids) <= self.room:
            return ids, cut
        ends_of = {name: self.tokens.ends(text) for name, text in cells.items()}
        sizes = np.array([len(ends_of[own.name]) for own in self.frame.fills if isinstance(own, Slot)])
        # The most that each field may keep. Tokens merge at a field's edges, so it may have to be less.
        caps = np.arange(min(sizes.max(), self.room) + 1)
        cap = int(np.count_nonzero(np.minimum(sizes, caps[:, None]).sum(1) <= self.room - self._fixed))
        while len(ids) > self.room:
            cap -= 1
            kept = {name: _head(text, ends_of[name], cap) for name, text in cells.items()}
            ids = self._ids(kept)
        return ids, cut | {name: too_long for name in cells if kept[name] != cells[name]}

    def encode(self, cells: Mapping[str, Any], notes: Mapping[str, Notes]) -> dict[str, Array]:
        """Return each row's prompt as codes, from cells by input. Cells that had to be cut go in `notes`."""
        names, columns = zip(
            *((each.name, each.texts(cells[each.name])) for each in self.fields), strict=True
        )
        rows = [self._fitted(dict(zip(names, row, strict=True))) for row in zip(*columns, strict=True)]
        for name, reason in sorted({pair for _, cut in rows for pair in cut.items()}):
            notes[name].add(reason, np.array([cut.get(name) == reason for _, cut in rows]))
        return {JOINT: to_codes([ids for ids, _ in rows])}

    def check(self, truth: Any, inputs: Mapping[str, Any], notes: Notes) -> None:
        """Note the true answers that are too long for the room after their prompts."""
        if isinstance(truth, Ragged):
            too_long = truth.lengths > self.answer_room(inputs[JOINT].lengths)
            notes.add("too long for the room after the prompt, so the loss leaves out its end", too_long)

    def shown(self, ids: Sequence[int]) -> str:
        """Return a prompt as text for the log, from its first cell to its last."""
        slots = [at for at, own in enumerate(self.frame.fills) if isinstance(own, Slot)]
        texts = self.frame.texts({each.name: "" for each in self.fields})
        before, after = (
            self.tokens.text(
                self.tokens.marked(self.frame.joined(own).partition("\ue000")[side]), special=True
            )
            for at, side in ((slots[0], 0), (slots[-1], 2))
            for own in [[*texts[:at], "\ue000", *texts[at + 1 :]]]
        )
        whole = self.tokens.text(ids, special=True)
        return whole[whole.index(before) + len(before) if before in whole else 0 :].removesuffix(after)


def _head(text: str, ends: list[int], tokens: int) -> str:
    return text if len(ends) <= tokens else text[: ends[tokens - 1]] if tokens > 0 else ""


def _example_text(field: Field, example: Mapping[str, Any]) -> str:
    cell = example[field.spec.column]
    return field.texts(strings.array([cell if isinstance(cell, str) else label_key(cell)]))[0]
