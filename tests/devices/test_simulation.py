"""The simulated device catches a fault of each kind, and lets sound code pass."""

import pytest
import torch
from devices.simulated import DeviceFault, simulated
from torch import nn


def ones(device, **options):
    return torch.ones(3, 3, device=device, **options)


def under_autocast(device, compute):
    with torch.autocast(device, torch.bfloat16):
        return compute()


def fused(device):
    weights = [ones(device), ones(device, dtype=torch.bfloat16)]
    steps = [torch.ones((), device=device) for _ in weights]
    options = {"lr": 0.1, "beta1": 0.9, "beta2": 0.9, "weight_decay": 0, "eps": 1, "amsgrad": False}
    torch._fused_adamw_(weights, weights, weights, weights, [], steps, maximize=False, **options)


def backward(device):
    under_autocast(device, lambda: (ones(device, requires_grad=True) @ ones(device))[0, 0]).backward()


SEEDED = [
    ("cuda", "add on mixed devices", lambda device: ones(device) + torch.ones(3)),
    ("mps", "linear on mixed devices", lambda device: nn.Linear(3, 1)(ones(device))),
    ("cuda", "__getitem__ on mixed devices", lambda device: torch.ones(3)[ones(device).long()]),
    ("cuda", "stack on mixed devices", lambda device: torch.stack([ones(device).sum(), torch.tensor(1.0)])),
    ("cuda", "add_ on mixed devices", lambda device: torch.tensor(1.0).add_(ones(device).sum())),
    ("mps", "the CPU's generator", lambda device: ones(device).normal_(generator=torch.Generator())),
    ("cuda", "numpy", lambda device: (ones(device) * 2).numpy()),
    ("mps", "float64", lambda device: ones(device).double()),
    ("mps", "float64", lambda device: torch.ones(3, dtype=torch.float64).to(device)),
    ("mps", "take has no kernel for MPS", lambda device: ones(device).take(ones(device).long())),
    ("cuda", "histogram.* has no kernel for CUDA", lambda device: ones(device).histogram(2)),
    ("mps", "geqrf has no kernel for MPS", lambda device: ones(device).geqrf()),
    ("mps", "linalg_qr has no kernel for MPS", lambda device: torch.linalg.qr(ones(device))),  # Until 2.11.
    ("cuda", "mixed dtypes", fused),
    ("cuda", "cuDNN", lambda device: under_autocast(device, lambda: nn.GRU(3, 1).to(device)(ones(device)))),
    ("cuda", "a loss in bfloat16", backward),
]


@pytest.mark.slow
@pytest.mark.parametrize(("device", "fault", "code"), SEEDED, ids=[each[1] for each in SEEDED])
def test_a_seeded_fault_is_caught(device, fault, code):
    with pytest.raises(DeviceFault, match=fault), simulated(device):
        code(device)


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_sound_code_passes_and_its_tensors_are_on_the_device(device):
    with simulated(device) as simulation:
        layer = nn.Linear(3, 1).to(device)
        (layer(ones(device)[torch.tensor([0])]) * torch.tensor(2.0)).sum().backward()
        assert layer.weight.grad.device.type == device
        assert layer.weight.grad.cpu().double().numpy().tolist() == [[2, 2, 2]]
    assert "addmm" in simulation.ops
