"""The losses of preference tuning: DPO, ORPO and KTO, each as TRL computes it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from colonnade.engine.runtime import module_mode
from colonnade.learners.llm.forward import Rows, Runner
from colonnade.learners.llm.options import LlmTrainerConfig
from colonnade.learners.llm.prompts import Prompts


class Judged(NamedTuple):
    """Each row's loss, and by how much the model favours the better answer."""

    losses: Tensor
    margins: Tensor


class Preference:
    """Computes a preference loss, against the model as it was when this was made.

    That reference is a copy of the trainable weights alone, so with an adapter it takes little memory.
    """

    def __init__(self, network: torch.nn.Module, runner: Runner, prompts: Prompts) -> None:
        assert isinstance(prompts.config.trainer, LlmTrainerConfig)
        self.network, self.runner, self.prompts = network, runner, prompts
        self.settings = prompts.config.trainer
        self.beta = float(self.settings.beta or 0)
        trained = [each for each in network.parameters() if each.requires_grad]
        self.start = [(each, each.detach().clone()) for each in trained if self.settings.type != "orpo"]

    def of_pairs(self, prompts: Rows, chosen: Rows, rejected: Rows) -> Judged:
        """Judge rows that each have a chosen and a rejected answer."""
        if self.settings.type == "orpo":
            return self._orpo(prompts, chosen, rejected)
        both, answers = [*prompts, *prompts], [*chosen, *rejected]
        if self.settings.type == "kto":
            good = torch.arange(len(both), device=self.runner.model.device) < len(prompts)
            losses, margins = (each.view(2, -1) for each in self.of_labels(both, answers, good, len(prompts)))
            return Judged(losses.mean(0), margins.sum(0))
        ratios = self._log_ratios(both, answers).view(2, -1)
        margins = self.beta * (ratios[0] - ratios[1])
        if self.settings.dpo_loss_type == "ipo":
            means = ratios / _lengths(answers, ratios).view(2, -1)
            return Judged((means[0] - means[1] - 1 / (2 * self.beta)).square(), margins.detach())
        doubt = self.settings.dpo_label_smoothing or 0.0
        losses = -(1 - doubt) * functional.logsigmoid(margins) - doubt * functional.logsigmoid(-margins)
        return Judged(losses, margins.detach())

    def of_labels(self, prompts: Rows, answers: Rows, good: Tensor, rows: int) -> Judged:
        """Judge answers that are each good or bad by themselves, by KTO. They come from so many `rows`."""
        drift = 0.0
        if rows > 1:  # How far the model has moved is estimated on answers to other rows' prompts.
            others = zip(prompts, [answers[-1], *answers[:-1]], strict=True)
            mismatched = [answer[: self.prompts.answer_room(len(prompt))] for prompt, answer in others]
            with torch.no_grad():
                drift = max(self._log_ratios(prompts, mismatched).mean().item(), 0.0)
        ratios, signs = self._log_ratios(prompts, answers), torch.where(good, 1.0, -1.0)
        weights = torch.where(
            good, self.settings.desirable_weight or 0, self.settings.undesirable_weight or 0
        )
        losses = weights * torch.sigmoid(-signs * self.beta * (ratios - drift))
        return Judged(losses, signs * self.beta * ratios.detach())

    def _orpo(self, prompts: Rows, chosen: Rows, rejected: Rows) -> Judged:
        # As in TRL, the cross-entropy covers the prompt as well as the chosen answer.
        texts = [[*prompt[1:], *answer] for prompt, answer in zip(prompts, chosen, strict=True)]
        logs = self._logs([prompt[:1] for prompt in prompts], texts)
        entropies = -torch.stack([own.sum() for own in logs])
        better = torch.stack([own[-len(answer) :].mean() for own, answer in zip(logs, chosen, strict=True)])
        worse = torch.stack([own.mean() for own in self._logs(prompts, rejected)])
        odds = functional.logsigmoid(_log_odds(better) - _log_odds(worse))
        losses = entropies / _lengths(texts, entropies).mean() - self.beta * odds
        return Judged(losses, self.beta * (better - worse).detach())

    def _logs(self, prompts: Rows, answers: Rows) -> Sequence[Tensor]:
        """Return the log probabilities of each answer's tokens."""
        score = self.runner.forced if torch.is_grad_enabled() else self.runner.scored
        return score(prompts, answers)[0].split([len(answer) for answer in answers])

    def _log_ratios(self, prompts: Rows, answers: Rows) -> Tensor:
        """Return the log of how many times as likely each answer is as it was at the start."""
        with self._as_at_start():
            before = torch.stack([own.sum() for own in self._logs(prompts, answers)])
        return torch.stack([own.sum() for own in self._logs(prompts, answers)]) - before

    @contextmanager
    def _as_at_start(self) -> Iterator[None]:
        now = [weight.data for weight, _ in self.start]
        try:
            for weight, start in self.start:
                weight.data = start.to(weight.device)
            # Mixed precision would otherwise keep its casts of these weights, and use them for the new ones.
            torch.clear_autocast_cache()
            with torch.no_grad(), module_mode(self.network, training=False):
                yield
        finally:
            torch.clear_autocast_cache()
            for (weight, _), data in zip(self.start, now, strict=True):
                weight.data = data


def _lengths(rows: Rows, like: Tensor) -> Tensor:
    return like.new_tensor([len(row) for row in rows])


def _log_odds(logs: Tensor) -> Tensor:
    """Return log(p / (1 - p)) from log(p). An answer that is certain would have infinite odds."""
    return logs - torch.log(-torch.expm1(logs.clamp(max=-1e-7)))
