"""How likely each label is as the answer to a prompt."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from colonnade.learners.llm.forward import MAX_LOGITS, Past, Rows, Runner

Node = tuple[int, ...]  # The first tokens of one or more labels.


def likelihoods(runner: Runner, prompts: Rows, labels: Rows) -> Tensor:
    """Return `[rows, labels]`: the log probability of each label's tokens after each prompt."""
    if not runner.is_plain:
        logs = (runner.scored(prompts, [label] * len(prompts))[0] for label in labels)
        return torch.stack([own.view(len(prompts), -1).sum(1) for own in logs], 1)
    logits, past = runner.start(prompts)
    scores = logits.log_softmax(1)[:, [label[0] for label in labels]]
    for chosen, nodes in _groups(labels, MAX_LOGITS // (len(prompts) * runner.size)):
        places = {node: at for at, node in enumerate(nodes)}
        logits = _branches(runner, past, nodes)
        totals = logits.logsumexp(2)
        for at in chosen:
            steps = [places[tuple(labels[at][:end])] for end in range(1, len(labels[at]))]
            scores[:, at] += (logits[:, steps, list(labels[at][1:])] - totals[:, steps]).sum(1)
    return scores


def _groups(labels: Rows, most: int) -> Iterator[tuple[list[int], list[Node]]]:
    """Yield groups of labels, each with the tree of their shared prefixes, of about `most` nodes."""
    chosen: list[int] = []
    nodes: dict[Node, None] = {}
    for at in sorted(range(len(labels)), key=lambda at: tuple(labels[at])):
        own = dict.fromkeys(tuple(labels[at][:end]) for end in range(1, len(labels[at])))
        if nodes and len(nodes | own) > most:
            yield chosen, list(nodes)
            chosen, nodes = [], {}
        chosen.append(at)
        nodes |= own
    if nodes:
        yield chosen, list(nodes)


def _branches(runner: Runner, past: Past, nodes: Sequence[Node]) -> Tensor:
    """Return `[rows, nodes, size]` logits from one call. A node sees the prompt and its own ancestors."""
    rows, device, dtype = len(past.mask), past.mask.device, runner.model.dtype
    leads = torch.tensor([[node[: len(other)] == other for other in nodes] for node in nodes], device=device)
    sees = torch.cat([past.mask[:, None].expand(-1, len(nodes), -1), leads.expand(rows, -1, -1)], 2)
    mask = torch.zeros(sees.shape, dtype=dtype, device=device).masked_fill(~sees, torch.finfo(dtype).min)
    ids = torch.tensor([node[-1] for node in nodes], device=device).expand(rows, -1)
    positions = past.mask.sum(1, keepdim=True) + leads.sum(1) - 1
    wanted = torch.ones_like(ids, dtype=torch.bool)
    logits, _ = runner.call(
        ids, wanted, positions, attention_mask=mask[:, None], cache=past.fork(), use_cache=True
    )
    return logits.view(rows, len(nodes), -1)
