"""Writing answers, a token at a time. A row's answer depends on its prompt alone."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from colonnade.learners.llm import constraints
from colonnade.learners.llm.forward import Rows, Runner
from colonnade.learners.llm.options import GenerationOptions
from colonnade.learners.llm.prompts import Prompts
from colonnade.system import hub


@dataclass
class PartialAnswer:
    """One row's answer so far."""

    prompt: Sequence[int]
    room: int
    follower: constraints.Follower | None = None
    random: torch.Generator | None = None
    ids: list[int] = field(default_factory=list)
    logs: list[float] = field(default_factory=list)  # The model's own, before any penalty or constraint.
    finished: bool = False


class AnswerWriter:
    """Generates answers under the config's `generation` settings, and any regex or JSON Schema."""

    def __init__(self, runner: Runner, prompts: Prompts) -> None:
        self.runner, self.prompts, self.stops = runner, prompts, prompts.style.stops
        self.settings = GenerationOptions(**prompts.options["generation"])
        self.penalties, self.filters = _processors(self.settings)
        self.constraint = None
        if grammar := constraints.grammar(prompts.output.output.decoder):
            tokenizer, size = prompts.tokens.markup, runner.size
            size = max(size, tokenizer.get_vocab_size())
            self.constraint = constraints.Constraint(grammar, tokenizer.to_str(), size, self.stops)

    def write(self, rows: Rows) -> list[PartialAnswer]:
        """Generate an answer to each prompt, until it ends or runs out of room."""
        answers = [self._new_answer(row) for row in rows]
        if self.settings.num_beams > 1:
            for answer in answers:
                self._search(answer)
            return answers
        (logits, past), active = self.runner.start(rows), answers
        while True:
            tokens = self._choose(logits, active)
            logs = logits.gather(1, tokens[:, None])[:, 0] - logits.logsumexp(1)
            for answer, token, log in zip(active, tokens.tolist(), logs.tolist(), strict=True):
                self._take(answer, token, log)
            going = [at for at, own in enumerate(active) if not own.finished and len(own.ids) < own.room]
            if not going:
                return answers
            if len(going) < len(active):  # A row that has ended costs nothing more.
                kept = torch.tensor(going, device=tokens.device)
                active, tokens = [active[at] for at in going], tokens[kept]
                past = past if past.cache is None else past.select(kept)
            if past.cache is None:
                logits, past = self.runner.start([[*own.prompt, *own.ids] for own in active])
            else:
                logits, past = self.runner.read(tokens[:, None], past.mask.new_ones(len(active), 1), past)

    def text(self, answer: PartialAnswer) -> str:
        """Return an answer as text, without its end token and cut before any stop string."""
        ids = answer.ids[:-1] if answer.ids[-1] in self.stops else answer.ids
        text = self.prompts.tokens.text(ids)
        if self.constraint:
            return text
        text = text.lstrip()
        found = (text.find(stop) for stop in self.settings.stop_strings)
        return text[: min((at for at in found if at >= 0), default=None)].rstrip()

    def _new_answer(self, prompt: Sequence[int]) -> PartialAnswer:
        answer = PartialAnswer(prompt, min(self.settings.max_new_tokens, self.prompts.limit - len(prompt)))
        if self.constraint:
            answer.follower = self.constraint.follower()
        if self.settings.do_sample:
            digest = hashlib.sha256(repr((self.settings.seed, list(prompt))).encode()).digest()
            answer.random = torch.Generator().manual_seed(int.from_bytes(digest[:7]))
        return answer

    def _choose(self, logits: Tensor, answers: list[PartialAnswer]) -> Tensor:
        if len(answers[0].ids) < (self.settings.min_new_tokens or 0):
            logits = logits.index_fill(1, torch.tensor(self.stops, device=logits.device), -math.inf)
        if not (self.penalties or self.constraint or self.settings.do_sample):
            return logits.argmax(1)
        chosen = [
            self._choose_one(own[None], answer) for own, answer in zip(logits.cpu(), answers, strict=True)
        ]
        return torch.tensor(chosen, device=logits.device)

    def _choose_one(self, scores: Tensor, answer: PartialAnswer) -> int:
        if answer.follower:
            scores = scores.masked_fill(answer.follower.forbidden(scores.shape[1]), -math.inf)
        seen = torch.tensor([[*answer.prompt, *answer.ids]])
        for penalty in self.penalties:
            if (lowered := penalty(seen, scores.clone())).isfinite().any():  # A constraint comes first.
                scores = lowered
        if answer.random is None:
            return int(scores.argmax())
        for narrow in self.filters:
            scores = narrow(seen, scores)
        return int(torch.multinomial(scores.softmax(1), 1, generator=answer.random))

    def _take(self, answer: PartialAnswer, token: int, log: float) -> None:
        answer.ids.append(token)
        answer.logs.append(log)
        if token in self.stops:
            answer.finished = True
        elif answer.follower:
            answer.follower.take(token)
            answer.finished = answer.follower.complete
        elif self.settings.stop_strings:
            text = self.prompts.tokens.text(answer.ids).lstrip()
            answer.finished = any(stop in text for stop in self.settings.stop_strings)

    def _search(self, answer: PartialAnswer) -> None:
        """Run transformers' beam search on one row. In a batch, its penalties would count the padding."""
        shared = {
            "num_beams",
            "length_penalty",
            "early_stopping",
            "repetition_penalty",
            "no_repeat_ngram_size",
        }
        settings = self.settings.model_dump(include=shared) | {
            "do_sample": False,
            "max_new_tokens": answer.room,
            "min_new_tokens": self.settings.min_new_tokens or 0,
            "eos_token_id": self.stops,
            "pad_token_id": self.stops[0],
        }
        ids, mask = self.runner.padded([answer.prompt], left=True)
        with hub.transformers():
            found = self.runner.model.generate(ids, attention_mask=mask.long(), **settings)
        tokens = found[0, len(answer.prompt) :].tolist()
        for token, log in zip(tokens, self.runner.scored([answer.prompt], [tokens])[0].tolist(), strict=True):
            if not answer.finished:
                self._take(answer, token, log)


def _processors(settings: GenerationOptions) -> tuple[list[Any], list[Any]]:
    """Return transformers' penalties and its sampling filters, in its order, without the idle ones."""
    with hub.transformers() as library:
        penalties = [
            (library.RepetitionPenaltyLogitsProcessor, settings.repetition_penalty, 1),
            (library.NoRepeatNGramLogitsProcessor, settings.no_repeat_ngram_size, 0),
        ]
        filters = [
            (library.TemperatureLogitsWarper, settings.temperature, 1),
            (library.TopKLogitsWarper, settings.top_k, 0),
            (library.TopPLogitsWarper, settings.top_p, 1),
            (library.MinPLogitsWarper, settings.min_p, 0),
            (library.TypicalLogitsWarper, settings.typical_p, 1),
        ]
    first, second = (
        [kind(value) for kind, value, plain in own if value not in (None, plain)]
        for own in (penalties, filters)
    )
    return first, second
