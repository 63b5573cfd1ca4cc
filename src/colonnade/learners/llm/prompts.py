"""Rows as the tokens of their prompts, cut to leave room for the answer."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from colonnade.config.config import Config
from colonnade.errors import ConfigError, DataError, quote, suggest
from colonnade.features.base import FeatureType
from colonnade.features.layout import JOINT
from colonnade.features.notes import Notes
from colonnade.learners.llm import adapters, frame, pretrained_adapters, retrieval
from colonnade.learners.llm.base import Base
from colonnade.learners.llm.features import Answered, Field, Verdict, labelled
from colonnade.learners.llm.matching import has_patterns
from colonnade.learners.llm.options import LlmPreprocessing
from colonnade.learners.llm.template import Slot
from colonnade.learners.llm.tokens import LlmTokenizer, to_codes
from colonnade.system.group import Group
from colonnade.tables import strings
from colonnade.tables.parse.labels import label_key
from colonnade.tables.ragged import Array, Ragged

LIMIT_KEY = "preprocessing.global_max_sequence_length"
UNSTATED_LIMIT = 2048
ANSWER_SHARE = 0.75  # The most that is set aside for the answer, of what the fixed text leaves.
MAX_TOKEN_LENGTH = 64  # In characters. It bounds how much of a huge cell is tokenized.
MAX_LABELS = 2000
START_ROWS = 512  # An adapter that starts from the training rows sees this many.

Batches = Iterable[tuple[dict[str, Any], Any]]  # Cells by feature, and a mask of the rows that count.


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
        self.fine_tunes = getattr(config.trainer, "type", "none") != "none"
        self.constrained = any(output.output.decoder.get(key) is not None for key in ("regex", "json_schema"))
        self.extras = self._preference_columns()
        self.retrieves = self.options["prompt"]["retrieval"]
        self.retriever: retrieval.Retriever | None = None
        self.sample: list[retrieval.Row] = []  # Training rows, for an adapter to start from.
        self.earlier_rows: list[retrieval.Row] = []  # What the model before a warm start could retrieve.
        self.is_merged = False  # Whether the adapter has become part of the base's weights.
        # The slots of each retrieved example. No column's name has a new line and stands in a template.
        self.example_slots = [
            [*(f"{at}\n{each.name}" for each in fields), f"{at}\n"]
            for at in range(self.retrieves["k"] if self.retrieves else 0)
        ]

    def _preference_columns(self) -> list[FeatureType]:
        """Return the feature of the rejected answers, or of KTO's verdicts, where the trainer names one."""
        spec, trainer = self.output.spec, self.config.trainer
        if column := getattr(trainer, "label_column", None):
            own = {"type": "binary", "preprocessing": LlmPreprocessing().model_dump()}
            return [Verdict(spec.model_copy(update={"name": column, "column": column} | own))]
        if column := getattr(trainer, "rejected_column", None):
            rejected = Answered(spec.model_copy(update={"name": column, "column": column}))
            rejected.prompts, rejected.fill = self, ""
            return [rejected]
        return []

    def go_on_from(self, earlier: "Prompts") -> None:
        """Keep the rows that the earlier model retrieves, and its commit of a base on the hub."""
        self.earlier_rows = earlier.retriever.rows if earlier.retriever and self.retrieves else []
        old = earlier.base
        # The branch may have moved since, and an adapter fits only the weights that it was trained on.
        if (old.name, old.options["base_model_revision"]) == (self.base.name, self.base.revision):
            self.base.revision = None if old.origin["folder"] else old.origin["revision"]

    def fit(self, batches: Batches, group: Group) -> None:
        """Keep a sample of the training rows, if examples are retrieved or the adapter starts from them.

        For preference tuning, check that some row states a preference.
        """
        if self.extras:
            batches = self._with_a_preference(batches, group)
        if self.retrieves or (self.options["adapter"] or {}).get("init_lora_weights") in adapters.ROW_STARTS:
            most = retrieval.MAX_ROWS if self.retrieves else START_ROWS
            rows = retrieval.sample(self._answered_rows(batches), most, group, self.earlier_rows)
            self.sample = rows[:START_ROWS]
            self.retriever = retrieval.Retriever(self.retrieves, rows) if self.retrieves else None
        elif self.extras:
            deque(batches, maxlen=0)

    def _with_a_preference(self, batches: Batches, group: Group) -> Batches:
        """Pass the batches on, and raise at their end if no row had the trainer's column."""
        [extra], found = self.extras, False
        for cells, counts in batches:
            if not found:
                own = cells[extra.name]
                known = ~extra.missing(own) if extra.stepwise else ~np.isnan(extra.truth(own, Notes(), True))
                found = bool((counts & known).any())
            yield cells, counts
        if not group.any([found])[0]:
            wanted = "" if extra.stepwise else " as true or false"
            raise DataError(f"No training row has both an answer and {quote(extra.name)}{wanted}.")

    def _answered_rows(self, batches: Batches) -> Iterator[list[retrieval.Row]]:
        output = self.output
        for cells, counts in batches:
            if isinstance(output, Answered):
                answers = output.texts(cells[output.name])
            else:
                labels, known = output.target(output.truth(cells[output.name], Notes(), True))
                answers = [
                    self.wording[int(at)] if has else "" for at, has in zip(labels, known, strict=True)
                ]
            rows = zip(*(each.texts(cells[each.name]) for each in self.fields), answers, strict=True)
            bound = self.limit * MAX_TOKEN_LENGTH
            yield [
                tuple(text[:bound] for text in row)
                for row, has in zip(rows, counts, strict=True)
                if has and row[-1]
            ]

    def sampled_pairs(self) -> list[tuple[list[int], list[int]]]:
        """Return the tokens of the prompt and of the answer, for each training row that `fit` kept."""
        prompts = [ids for ids, _ in self._prompts([row[:-1] for row in self.sample])]
        pairs = zip(prompts, self.sample, strict=True)
        return [(ids, self.answer(row[-1])[: self.answer_room(len(ids))]) for ids, row in pairs]

    def adopt(self, fitted: "Prompts") -> None:
        """Take over the rows that were kept, and what a saved model said of its base."""
        self.base.saved, self.is_merged = fitted.base.saved, fitted.is_merged
        self.base.revision = fitted.base.revision
        self.retriever, self.sample = fitted.retriever, fitted.sample
        if "virtual_tokens" in vars(fitted):
            self.virtual_tokens = fitted.virtual_tokens

    def state(self) -> dict[str, Any]:
        """Return what a saved model keeps: its base, its style, its frame and any rows to retrieve."""
        return {
            "base": self.base.state(
                whole=self.is_merged or (self.fine_tunes and not self.options["adapter"])
            ),
            "style": asdict(self.style),
            "frame": self.frame.state(),  # A chat template may hold today's date.
            "is_merged": self.is_merged,
            "virtual_tokens": self.virtual_tokens,
            "retriever": self.retriever and self.retriever.state(),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        """Restore what `state` returned."""
        self.base.saved = state["base"]
        self.style, self.frame = frame.Style(**state["style"]), frame.PromptFrame.of_state(state["frame"])
        self.is_merged, self.virtual_tokens = state.get("is_merged", False), state.get("virtual_tokens", 0)
        if self.retrieves:
            self.retriever = retrieval.Retriever.of_state(self.retrieves, state["retriever"])

    @cached_property
    def virtual_tokens(self) -> int:
        """How many learned tokens the adapter puts before every prompt."""
        adapter = self.options["adapter"]
        if not adapter or adapter["type"] not in adapters.VIRTUAL:
            return 0
        for name in adapters.sources(adapter):
            return int(pretrained_adapters.read_options(name, adapter)["num_virtual_tokens"])
        return int(adapter["num_virtual_tokens"])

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
        examples: list[frame.Example] = []
        for at, example in enumerate(self.options["prompt"]["examples"]):
            cells = {each.name: _example_text(each, example) for each in self.fields}
            examples.append((cells, self._example_answer(example, f"prompt.examples[{at}]")))
        names = [each.name for each in self.fields]
        for *slots, answer in self.example_slots:
            examples.append((dict(zip(names, map(Slot, slots), strict=True)), Slot(answer)))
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
        return [own if isinstance(own := match.get(key), str) else written for key, written in labels]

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
        if stated and self.base.rope_scaling:
            stated = int(stated * self.base.rope_scaling["factor"])
        asked = getattr(self.config.preprocessing, "global_max_sequence_length", None)
        if asked and stated and asked > stated:
            raise ConfigError(f"{LIMIT_KEY}: the model reads at most {stated:,} tokens. Lower it.")
        return (asked or stated or UNSTATED_LIMIT) - self.virtual_tokens

    def blank(self) -> list[int]:
        """Return the prompt's tokens for a row with no values."""
        return self._ids(self._blank_cells())

    def _blank_cells(self) -> dict[str, str]:
        return {own.name: "" for own in self.frame.fills if isinstance(own, Slot)}

    @cached_property
    def _fixed(self) -> int:
        return len(self.blank())

    @cached_property
    def room(self) -> int:
        """The most tokens that a prompt may take, which leaves room for the answer."""
        free = self.limit - self._fixed
        if self.labels:
            least = wanted = max(map(len, self.labels))
            if has_patterns(self.output.output.decoder):
                wanted = max(
                    min(self.options["generation"]["max_new_tokens"], int(free * ANSWER_SHARE)), least
                )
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
        limits = [*(each.limit for each in self.fields), getattr(self.output, "limit", None)]
        for names in ([each.name for each in self.fields], *self.example_slots):
            for name, limit in zip(names, limits, strict=False):
                if len(cells[name]) > bound:
                    cells[name], cut[name] = cells[name][:bound], too_long
                if limit and len(ends := self.tokens.ends(cells[name])) > limit:
                    cells[name] = _head(cells[name], ends, limit)
                    cut[name] = f"cut to max_sequence_length, {limit:,} tokens"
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

    def _prompts(self, rows: Sequence[tuple[str, ...]]) -> list[tuple[list[int], dict[str, str]]]:
        """Return what `_fitted` gives for the text of each row's inputs, with any retrieved examples."""
        names = [*(each.name for each in self.fields), *(name for own in self.example_slots for name in own)]
        if self.retriever:
            rows = [sum(own, row) for row, own in zip(rows, self.retriever.examples(rows), strict=True)]
        return [self._fitted(dict(zip(names, row, strict=True))) for row in rows]

    def encode(self, cells: Mapping[str, Any], notes: Mapping[str, Notes]) -> dict[str, Array]:
        """Return each row's prompt as codes, from cells by input. Cells that had to be cut go in `notes`."""
        rows = self._prompts(list(zip(*(each.texts(cells[each.name]) for each in self.fields), strict=True)))
        for name, reason in sorted({pair for _, cut in rows for pair in cut.items() if pair[0] in notes}):
            notes[name].add(reason, np.array([cut.get(name) == reason for _, cut in rows]))
        examples_cut = [any(name not in notes for name in cut) for _, cut in rows]
        notes[self.fields[0].name].add("given retrieved examples that had to be cut", np.array(examples_cut))
        return {JOINT: to_codes([ids for ids, _ in rows])}

    def check(self, truth: Any, inputs: Mapping[str, Any], notes: Notes) -> None:
        """Note the true answers that are too long for the room after their prompts."""
        if isinstance(truth, Ragged):
            too_long = truth.lengths > self.answer_room(inputs[JOINT].lengths)
            notes.add("too long for the room after the prompt, so the loss leaves out its end", too_long)

    def shown(self, ids: Sequence[int]) -> str:
        """Return a prompt as text for the log, from its first cell to its last."""
        names, fills = {each.name for each in self.fields}, self.frame.fills
        slots = [at for at, own in enumerate(fills) if isinstance(own, Slot) and own.name in names]
        # What lies around the row's cells is known only as far as the nearest retrieved example.
        texts = self.frame.texts(dict.fromkeys(self._blank_cells(), "\ue001") | dict.fromkeys(names, ""))
        before, after = (
            self.frame.joined(own).partition("\ue000")[side]
            for at, side in ((slots[0], 0), (slots[-1], 2))
            for own in [[*texts[:at], "\ue000", *texts[at + 1 :]]]
        )
        before, after = (
            self.tokens.text(self.tokens.marked(own), special=True)
            for own in (before.rpartition("\ue001")[2], after.partition("\ue001")[0])
        )
        whole = self.tokens.text(ids, special=True).removesuffix(after)
        return (
            (whole.rpartition if self.retriever else whole.partition)(before)[2] or whole if before else whole
        )


def _head(text: str, ends: list[int], tokens: int) -> str:
    return text if len(ends) <= tokens else text[: ends[tokens - 1]] if tokens > 0 else ""


def _example_text(field: Field, example: Mapping[str, Any]) -> str:
    cell = example[field.spec.column]
    return field.texts(strings.array([cell if isinstance(cell, str) else label_key(cell)]))[0]
