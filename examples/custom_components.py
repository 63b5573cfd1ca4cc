"""One component of each kind, on a made-up table of wind farm output.

    python examples/custom_components.py

It trains two models, saves them, and has the command predict with them in a new process. There this file
is the plugin: `colonnade predict --plugin examples/custom_components.py ...`.
"""

import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

import colonnade

POINTS = ["N", "NE", "E", "SE", "S", "SW", "W", "NW"]


@colonnade.register_feature_type("compass")
class Compass(colonnade.FeatureType):
    """A compass point as a place on a circle, so that N is as near to NW as to NE."""

    def __init__(self, radius: Annotated[float, Field(gt=0, description="Of the circle.")] = 1.0) -> None:
        self.radius = radius

    def encode(self, cells: pa.Array, notes: Any) -> NDArray[np.float64]:
        turns = [POINTS.index(cell) / 8 if cell in POINTS else math.nan for cell in cells.to_pylist()]
        angles, missing = 2 * math.pi * np.array(turns), self.missing(cells)
        notes.add("missing", missing)
        notes.add("unreadable", np.isnan(angles) & ~missing)
        return self.radius * np.column_stack([np.sin(angles), np.cos(angles)])


@colonnade.register_encoder("bumps", "number")
class Bumps(nn.Module):
    """How near a number is to each of some learned centres."""

    def __init__(self, count: Annotated[int, Field(ge=2, le=256, description="Of centres.")] = 8) -> None:
        super().__init__()
        self.centres = nn.Parameter(torch.linspace(-2, 2, count))

    def forward(self, x: Tensor) -> Tensor:  # [batch, 1] to [batch, count]
        return torch.exp(-((x - self.centres) ** 2))


@colonnade.register_combiner("gated")
class Gated(nn.Module):
    """One layer whose units switch each other on and off."""

    def __init__(self, input_size: int, width: int = 32, penalty: float = 1e-3) -> None:
        super().__init__()
        self.values, self.gates = nn.Linear(input_size, width), nn.Linear(input_size, width)
        self.penalty = penalty

    def forward(self, x: Tensor) -> Tensor:  # [batch, input_size] to [batch, width]
        gates = self.gates(x).sigmoid()
        colonnade.add_loss(self.penalty * gates.mean(1))  # Keeps few gates open.
        return self.values(x) * gates


@colonnade.register_decoder("bounded", "number")
class Bounded(nn.Module):
    """Never further from the mean than `limit` standard deviations."""

    def __init__(self, input_size: int, feature: colonnade.FeatureType, limit: float = 3.0) -> None:
        super().__init__()
        self.linear, self.limit = nn.Linear(input_size, feature.output_size), limit

    def forward(self, x: Tensor) -> Tensor:  # [batch, input_size] to [batch, feature.output_size]
        return self.limit * torch.tanh(self.linear(x) / self.limit)


@colonnade.register_loss("cautious", "number")
class Cautious(nn.Module):
    """The squared error, where promising too much costs more than promising too little."""

    def __init__(self, factor: Annotated[float, Field(ge=1)] = 4.0) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:  # Both [batch], to [batch]
        return torch.where(logits > target, self.factor, 1.0) * (logits - target) ** 2


@colonnade.register_metric("within", "number")
class Within(colonnade.MeanMetric):
    """The share of predictions that miss by no more than `tolerance`."""

    higher_is_better = True

    def __init__(self, tolerance: float = 1.0) -> None:
        self.tolerance = tolerance

    def per_row(self, predicted: NDArray[Any], target: NDArray[Any]) -> NDArray[Any]:
        return np.abs(predicted - target) <= self.tolerance


@colonnade.register_model_type("ridge")
class Ridge(colonnade.ModelType):
    """Ridge regression for number outputs, solved exactly from sums over one pass, with no gradients."""

    defaults = {"trainer": {"epochs": 1}}  # noqa: RUF012

    def __init__(self, config: Any, layout: Any, alpha: Annotated[float, Field(gt=0)] = 1.0) -> None:
        super().__init__(config, layout)
        self.alpha, self.names = alpha, [feature.name for feature in layout.outputs]
        width = 1 + sum(self.input_sizes.values())
        self.register_buffer("xx", torch.zeros(len(self.names), width, width, dtype=torch.float64))
        self.register_buffer("xy", torch.zeros(len(self.names), width, dtype=torch.float64))

    def design(self, inputs: dict[str, Tensor]) -> Tensor:
        x = torch.column_stack(list(self.columns(inputs).values())).double()
        return nn.functional.pad(x, (1, 0), value=1.0)

    def training_step(self, batch: Any, batch_idx: int) -> None:
        x = self.design(batch.inputs)
        for at, name in enumerate(self.names):
            weighted = x.T * batch.shares[name]  # A row with no target has a share of 0.
            self.xx[at] += weighted @ x
            self.xy[at] += weighted @ batch.targets[name].double()

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        ridge = self.alpha * torch.eye(self.xx.shape[1], device=self.xx.device)
        answers = self.design(inputs) @ torch.linalg.solve(self.xx + ridge, self.xy).T
        return dict(zip(self.names, answers.split(1, dim=1), strict=True))


NETWORK = {
    "input_features": [
        {"name": "speed", "type": "number", "encoder": {"type": "bumps", "count": 12}},
        {"name": "direction", "type": "compass"},
    ],
    "output_features": [
        {
            "name": "power",
            "type": "number",
            "decoder": "bounded",
            "loss": "cautious",
            "metrics": [{"type": "within", "tolerance": 1.0}],
        }
    ],
    "combiner": "gated",
    "trainer": {"epochs": 15, "learning_rate": 0.02, "validation_metric": "within"},
}
RIDGE = {
    "model_type": "ridge",
    "alpha": 0.5,
    "input_features": [{"name": "speed", "type": "number"}, {"name": "direction", "type": "compass"}],
    "output_features": [{"name": "power", "type": "number", "metrics": ["within"]}],
}


def wind(rows: int, seed: int) -> pa.Table:
    random = np.random.default_rng(seed)
    speed, point = random.uniform(0, 20, rows), random.integers(8, size=rows)
    power = (8 + 3 * np.cos(point * math.pi / 4)) / (1 + np.exp(5 - speed / 2)) + random.normal(0, 0.3, rows)
    return pa.table({"speed": speed, "direction": np.take(POINTS, point), "power": power})


def main() -> None:
    training, test = wind(600, seed=0), wind(200, seed=1)
    for name, config in (("network", NETWORK), ("ridge", RIDGE)):
        model = colonnade.Model(config, progress=False)
        model.train(training)
        with tempfile.TemporaryDirectory() as temporary:
            saved, data, output = (Path(temporary, each) for each in ("model", "in.parquet", "out.parquet"))
            model.save(saved)
            pq.write_table(test, data)
            command = [sys.executable, "-m", "colonnade", "predict", "--quiet", "--plugin", __file__]
            subprocess.run(
                [*command, "--model_path", saved, "--dataset", data, "--output", output], check=True
            )
            there = pq.read_table(output)["power_predictions"]
        np.testing.assert_allclose(there, model.predict(test)["power_predictions"], atol=1e-5)
        share = model.evaluate(test)["power"]["within"]
        print(f"{name}: {share:.0%} of the test rows are within 1, and a new process predicts the same.")


if __name__ == "__main__":
    main()
