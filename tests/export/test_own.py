"""The export of a user's own torch module."""

import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import colonnade
from colonnade.export import ExportError, OnnxModel, export, torch_file
from colonnade.export.compression import parse
from colonnade.export.packed import Packed
from colonnade.learners.neural.compression.forms import store

slow = pytest.mark.slow


@pytest.fixture
def net():
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Dropout(), nn.Linear(288, 64)
    return nn.Sequential(*layers, nn.ReLU(), nn.Linear(64, 3))


@pytest.fixture
def images():
    return torch.rand(40, 1, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("shape", [(33, 35), (3, 7, 53)])
@pytest.mark.parametrize(
    "name",
    [
        "fp16",
        "int8",
        "palette8",
        "palette6",
        "palette4",
        "palette2",
        "prune50",
        "prune75+int8",
        "prune60+fp16",
        "prune50+palette6",
        "prune10+palette2",
    ],
)
def test_a_packed_weight_is_exact_and_as_small_as_its_bits(name, shape):
    method = parse(name)
    stored = store(np.random.default_rng(0).normal(size=shape).astype(np.float32), method)
    packed = Packed(stored)
    assert np.array_equal(packed().numpy(), stored.values())
    bits = min(method.bits, 1 + method.bits * (1 - method.pruned / 100))
    extra = sum(each.nbytes for each in (stored.table, stored.scale) if each is not None)
    assert sum(each.nbytes for each in packed.buffers()) <= stored.data.size * bits / 8 + extra + 180


@slow
@pytest.mark.parametrize("suffix", ["onnx", "pt2", "mlpackage"])
def test_each_format_really_shrinks(net, images, suffix, tmp_path):
    data = TensorDataset(images, torch.arange(40) % 3)
    state = {name: each.clone() for name, each in net.state_dict().items()}
    whole, small = (
        export(
            net, tmp_path / f"net.{suffix}", data, example=images[:1], classes=["a", "b", "c"], compress=name
        )
        for name in ("none", "prune50+palette4")
    )
    assert small["bytes"]["weights"] < whole["bytes"]["weights"] / 6
    assert small["bytes"]["after"] < whole["bytes"]["after"] / 2
    assert small["metrics"]["output"]["metric"] == "accuracy"
    assert whole["outputs"]["output"]["changed_share"] == 0 < small["outputs"]["output"]["largest_error"]
    assert net.training and all(torch.equal(each, state[name]) for name, each in net.state_dict().items())
    assert {each.name for each in tmp_path.iterdir()} == {f"net.{suffix}", f"net.{suffix}.report.json"}


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.back = nn.Embedding(50, 32), nn.Linear(32, 50, bias=False)
        self.back.weight = self.words.weight

    def forward(self, tokens, gain):
        scores = self.back(self.words(tokens).mean(1)) * gain
        return {"scores": scores, "mean": scores.mean(1)}


@slow
def test_names_come_from_the_module_and_a_tied_weight_is_stored_once(tmp_path):
    module, example = Tied(), {"gain": torch.ones(2, 1), "tokens": torch.randint(50, (2, 4))}
    report = export(module, tmp_path / "tied.onnx", example=example, compress="int8")
    assert report["bytes"]["weights"] < 50 * 32 * 1.3 and report["metrics"] == {}
    feed = {"tokens": np.full((9, 4), 7, np.int32), "gain": np.ones((9, 1), np.float32)}
    (scores,) = onnxruntime.InferenceSession(tmp_path / "tied.onnx").run(["scores"], feed)
    expected = module(torch.full((9, 4), 7), 1.0)["scores"].detach()
    np.testing.assert_allclose(scores, expected, atol=0.5)
    with pytest.raises(colonnade.ModelError, match="has no columns"):
        OnnxModel(tmp_path / "tied.onnx")


@slow
def test_a_file_with_other_weights_fails_its_check(net, images, tmp_path, monkeypatch):
    write = torch_file.write

    def wrong(subject, *others):
        subject = subject.fresh()
        subject.module.model[-1].bias.detach()[0] += 0.001
        write(subject, *others)

    monkeypatch.setattr(torch_file, "write", wrong)
    with pytest.raises(ExportError, match="failed its check"):
        export(net, tmp_path / "net.pt2", example=images)
    assert not list(tmp_path.iterdir())


class Branch(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Counted(nn.Module):
    def forward(self, x):
        return x.view(len(x), -1)


@slow
@pytest.mark.parametrize(("kind", "why"), [(Branch, "a tensor's values"), (Counted, "size of the batch")])
def test_the_part_that_cannot_be_exported_is_named(kind, why, tmp_path):
    module = nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.ReLU(), kind()))
    with pytest.raises(ExportError, match=rf"module '1.1' \({kind.__name__}\) can't be exported.*{why}"):
        export(module, tmp_path / "net.pt2", example=torch.ones(2, 4))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"example": None}, "example must be"),
        ({"example": torch.ones(2, 5)}, "fails on 3 rows"),
        ({"classes": ["a"]}, "classes has 1 labels"),
        ({"data": [torch.ones(2, 5)]}, "like the example's"),
        ({"compres": "int8"}, "no argument 'compres'"),
        ({"compress": "int8", "finetune_epochs": 1, "training_set": []}, "colonnade.Task"),
    ],
)
def test_mistakes_are_refused(net, images, arguments, message, tmp_path):
    with pytest.raises(colonnade.ColonnadeError, match=message):
        export(net, tmp_path / "net.pt2", **{"example": images} | arguments)


@slow
def test_a_missing_library_is_named():
    code = "import sys; sys.modules['onnxscript'] = None; import colonnade.export.onnx.writer"
    assert (
        'pip install ".[onnx]"'
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
