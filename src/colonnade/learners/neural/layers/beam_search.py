"""Beam search, for many rows at once. A width of 1 is greedy."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from colonnade.features.token_codes import PADDING, UNKNOWN

END = PADDING
# From the last tokens, `[rows, 1]`, and a state, to log probabilities, `[rows, classes]`, and a new state.
Advance = Callable[[Tensor, list[Tensor]], tuple[Tensor, list[Tensor]]]


def search(
    advance: Advance, state: list[Tensor], rows: int, width: int, limit: int, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """Find the likeliest sequence for each row, keeping `width` candidates for at most `limit` steps.

    Returns the codes and the log probability of each, both `[rows, length]` and padded with 0, and then each
    row's log probability.

    A row is done once its best candidate has ended, since the others can only grow less likely. So its answer
    doesn't depend on how long the other rows take.
    """
    active = torch.arange(rows, device=device)
    scores = torch.zeros(rows, 1, device=device)  # [active rows, candidates]
    codes = torch.zeros(rows, 1, dtype=torch.long, device=device)  # [active rows * candidates, steps + 1]
    logs = torch.zeros(rows, 1, device=device)
    finished: list[tuple[Tensor, ...]] = []
    for step in range(limit):
        chances, state = advance(codes[:, -1:], state)
        chances[:, UNKNOWN] = -torch.inf
        if step:
            ended = codes[:, -1] == END
            chances[ended] = -torch.inf
            chances[ended, END] = 0.0
        else:
            chances[:, END] = -torch.inf
        before, classes = scores.shape[1], chances.shape[1]
        totals = (scores.view(-1, 1) + chances).view(len(active), -1)
        scores, chosen = totals.topk(min(width, totals.shape[1]), 1)
        parents = chosen // classes + before * torch.arange(len(active), device=device)[:, None]
        tokens = chosen % classes
        codes = torch.cat([codes[parents], tokens[..., None]], 2)
        logs = torch.cat([logs[parents], chances[parents, tokens][..., None]], 2)
        done = (tokens[:, 0] == END) | (step == limit - 1)
        finished.append((active[done], codes[done, 0, 1:], logs[done, 0, 1:], scores[done, 0]))
        if done.all():
            break
        if width > 1 or done.any():
            state = [each[parents[~done].flatten()] for each in state]
        active, scores, codes, logs = (
            active[~done],
            scores[~done],
            codes[~done].flatten(0, 1),
            logs[~done].flatten(0, 1),
        )
    order, all_codes, all_logs, totals_of_rows = zip(*finished, strict=True)
    back = torch.cat(order).argsort()
    codes, logs = (
        torch.cat([functional.pad(own, (0, len(finished) - own.shape[1])) for own in parts])[back]
        for parts in (all_codes, all_logs)
    )
    return codes, logs, torch.cat(totals_of_rows)[back]
