import copy

import torch

from colonnade.learners.neural.optimizers import DirectAdamW


def test_the_direct_adamw_takes_torchs_own_steps():
    torch.manual_seed(0)
    ours = torch.nn.ModuleList([torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)])
    theirs = copy.deepcopy(ours)
    optimizers = [
        kind([{"params": own[0].parameters(), "lr": 0.1}, {"params": own[1].parameters()}], fused=True)
        for kind, own in ((DirectAdamW, ours), (torch.optim.AdamW, theirs))
    ]
    for step, x in enumerate(torch.randn(8, 5, 3)):
        for layers, optimizer in zip((ours, theirs), optimizers, strict=True):
            optimizer.zero_grad()
            sum(layer(x).square().sum() for layer in layers[: 1 + (step in (2, 3, 6))]).backward()
            optimizer.step()
    assert all(map(torch.equal, ours.parameters(), theirs.parameters()))
