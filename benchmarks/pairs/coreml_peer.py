"""Compress a digits net while it trains, and convert it with coremltools. coreml_ours.py is the same on ours.

In an environment of its own: pip install torch coremltools scikit-learn "numpy<2.4"

Only macOS runs a package, so the accuracy is the torch module's.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import coremltools as ct
import torch
from coremltools.optimize.torch.palettization import DKMPalettizer, DKMPalettizerConfig
from coremltools.optimize.torch.pruning import MagnitudePruner, MagnitudePrunerConfig
from coremltools.optimize.torch.quantization import LinearQuantizer, LinearQuantizerConfig
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

x, y = load_digits(return_X_y=True)
parts = train_test_split(x.reshape(-1, 1, 8, 8).astype("float32") / 16, y, test_size=0.3, random_state=0)
x, test_x, y, test_y = map(torch.from_numpy, parts)
labels = [str(digit) for digit in range(10)]


def train(module: nn.Module, epochs: int, tool: Any = None) -> nn.Module:
    torch.manual_seed(0)
    optimizer = torch.optim.Adam(module.train().parameters(), 0.002)
    for _ in range(epochs):
        for rows in torch.randperm(len(x)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(x[rows]), y[rows]).backward()
            optimizer.step()
            if tool:
                tool.step()
    return (tool.finalize() if tool else module).eval()


torch.manual_seed(0)
layers = nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(576, 128), nn.ReLU(), nn.Linear(128, 10)
net = train(nn.Sequential(*layers), 10)

quantizer = LinearQuantizer(
    net, LinearQuantizerConfig.from_dict({"global_config": {"milestones": [0, 5, 30, 30]}})
)
palettizer = DKMPalettizer(net, DKMPalettizerConfig.from_dict({"global_config": {"n_bits": 2}}))
pruner = MagnitudePruner(net, MagnitudePrunerConfig.from_dict({"global_config": {"target_sparsity": 0.75}}))
modules = {
    "float": net,
    "quantized": train(quantizer.prepare(example_inputs=(x[:1],)), 2, quantizer),
    "palettized": train(palettizer.prepare(), 2, palettizer),
    "pruned": train(pruner.prepare(), 2, pruner),
}

figures = {}
with tempfile.TemporaryDirectory() as scratch:
    for name, module in modules.items():
        path = Path(scratch, f"{name}.mlpackage")
        ct.convert(
            torch.jit.trace(module, x[:1]),
            inputs=[ct.TensorType("input", x[:1].shape)],
            classifier_config=ct.ClassifierConfig(labels),
            minimum_deployment_target=ct.target.iOS18,
            compute_precision=ct.precision.FLOAT16,
            skip_model_load=True,
        ).save(str(path))
        figures[name] = {
            "weight_bytes": next(path.rglob("weight.bin")).stat().st_size,
            "accuracy": round(float((module(test_x).argmax(1) == test_y).float().mean()), 4),
        }
print(json.dumps(figures))
