"""coreml_peer.py with Colonnade's `export` in place of tracing and converting. It needs the coreml extra.

The accuracy is the torch module's, and the PSNR is that of the package's answers against the float net's.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from coremltools.optimize.torch.palettization import DKMPalettizer, DKMPalettizerConfig
from coremltools.optimize.torch.pruning import MagnitudePruner, MagnitudePrunerConfig
from coremltools.optimize.torch.quantization import LinearQuantizer, LinearQuantizerConfig
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from colonnade.export import export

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
        report = export(
            module,
            Path(scratch, f"{name}.mlpackage"),
            [(test_x, test_y)],
            example=x[:1],
            classes=labels,
            reference=net,
            compute_precision="float16",
        )
        figures[name] = {
            "weight_bytes": report["bytes"]["weights"],
            "accuracy": round(report["metrics"]["output"]["after"], 4),
            "psnr": round(report["outputs"]["output"]["psnr"], 1),
        }
print(json.dumps(figures))
