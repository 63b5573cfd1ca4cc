import json
import subprocess
import sys
from types import SimpleNamespace

import helpers
import numpy as np
import pytest
import torch
from torch import nn

from colonnade.errors import ColonnadeError, ConfigError, DataError, ModelError
from colonnade.export import Inputs, coreml, distinct_values, export
from colonnade.export.compression import compress, parse
from colonnade.export.coreml import running, targets
from colonnade.export.coreml.library import coremltools
from colonnade.export.coreml.names import identifiers
from colonnade.export.coreml.package import read_spec
from colonnade.export.coreml.replay import Replay, ReplayError
from colonnade.export.coreml.writing import write
from colonnade.export.own import Own

slow = pytest.mark.slow
# Bits in the file for each weight: its own, and one for the mask of a pruned tensor.
BITS = {"none": 32, "fp16": 16, "int8": 8, "palette8": 8, "palette6": 6, "palette4": 4, "palette2": 2}
BITS |= {"prune75": 9, "prune75+fp16": 5, "prune75+int8": 3, "prune50+palette4": 3}
OLDER = ["fp16", "int8", "palette6", "prune75", "prune75+fp16"]


class Net(nn.Module):
    """Weights that coremltools would fold: one before a batch norm, and one that is scaled and turned."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(32, 64, 5), nn.BatchNorm1d(64)
        self.weight = nn.Parameter(torch.randn(512, 64))
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        return self.norm(self.conv(x)).relu().mean(2) @ (self.weight * torch.linspace(0, 1, 64)).T


def written(folder, name="none", target=None):
    torch.manual_seed(0)
    subject, path = Own(Net(), torch.randn(4, 32, 6)), folder / "net.mlpackage"
    compressed = compress(subject, name)
    write(subject, compressed, path, target)
    return subject, compressed, path


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return written(tmp_path_factory.mktemp("package"), "palette4")


def assert_agrees(subject, run, rows):
    arrays = {"x": torch.randn(rows, 32, 6).numpy()}
    np.testing.assert_allclose(run(arrays)["output"], subject.run(arrays)["output"], atol=1e-4, strict=True)


@slow
@pytest.mark.parametrize(
    ("name", "target"),
    [
        *((name, None) for name in BITS),
        *((name, "iOS16") for name in OLDER),
        ("none", 15),
        ("int8", "macOS26"),
    ],
)
def test_the_package_stores_the_measured_values_in_their_bits(name, target, tmp_path):
    subject, compressed, path = written(tmp_path, name, target)
    method, found = parse(name), coreml.stored_tensors(path)
    assert {(each.kind, each.pruned) for each in found} <= {(method.kind, bool(method.pruned))}
    assert sorted(each.values.astype(np.float32).tobytes() for each in found) == sorted(
        form.values().tobytes() for form in compressed.tensors.values()
    )
    if method.kind == "palette":
        assert [distinct_values(each.values) for each in found] == [2**method.bits] * 2
    assert 0 < coreml.weight_bytes(path) - (32 * 64 * 5 + 512 * 64) * BITS[name] / 8 < 6000
    assert read_spec(path).specificationVersion == {None: 9, "iOS16": 7, 15: 6, "macOS26": 10}[target]
    assert_agrees(subject, coreml.runner(path)[1], 5)


@slow
def test_any_batch_runs(package):
    subject, _, path = package
    _, run = coreml.runner(path)
    for rows in (1, 2, coreml.metadata(path)["max_batch_size"] + 1):
        assert_agrees(subject, run, rows)
    rows = read_spec(path).description.input[0].type.multiArrayType.shapeRange.sizeRanges[0]
    assert (rows.lowerBound, rows.upperBound) == (1, 1024)


@slow
@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"y": [1.0]}, "needs the input 'x'"),
        ({"x": np.ones((2, 32, 7))}, r"\[None, 32, 6\], not \[2, 32, 7\]"),
        ({"x": np.ones((0, 32, 6))}, "1 or more"),
        ({"x": ["clerk"]}, "Encode the column"),
    ],
)
def test_wrong_inputs_are_named(package, arrays, message):
    with pytest.raises(DataError, match=message):
        coreml.runner(package[2])[1](arrays)


@slow
def test_the_replay_reads_the_saved_weights(tmp_path):
    subject, _, path = written(tmp_path, "palette4")
    weights = next(path.rglob("weight.bin"))
    content = weights.read_bytes()
    indices = slice(len(content) * 2 // 3, len(content) * 2 // 3 + 64)
    weights.write_bytes(content[: indices.start] + bytes(64) + content[indices.stop :])
    with pytest.raises(AssertionError):
        assert_agrees(subject, Replay(path), 2)
    weights.write_bytes(content[:100])
    with pytest.raises(ModelError, match="damaged"):
        Replay(path)


@slow
def test_an_op_that_the_replay_lacks_is_named(tmp_path):
    class Sampler(nn.Module):
        def forward(self, image, grid):
            return nn.functional.grid_sample(image, grid, align_corners=True)

    subject, path = Own(Sampler(), (torch.rand(2, 1, 4, 4), torch.rand(2, 3, 3, 2))), tmp_path / "a.mlpackage"
    write(subject, compress(subject, "none"), path)
    with pytest.raises(ReplayError, match=r"resample op.*macOS"):
        Replay(path)


@slow
def test_a_part_that_does_not_convert_is_named_and_nothing_is_written(tmp_path):
    class Gamma(nn.Module):
        def forward(self, x):
            return x.lgamma()

    with pytest.raises(ColonnadeError, match=r"Gamma.*lgamma"):
        export(nn.Sequential(nn.Linear(3, 3), Gamma()), tmp_path / "a.mlpackage", example=torch.rand(2, 3))
    assert not list(tmp_path.iterdir())


@slow
def test_a_package_is_replaced_and_nothing_else_is(tmp_path):
    net, example, path = Net(), torch.randn(4, 32, 6), tmp_path / "net.mlpackage"
    first = export(net, path, example=example)["bytes"]["weights"]
    export(net, path, example=example, compress="palette2")
    assert coreml.weight_bytes(path) < first / 10
    assert sorted(each.name for each in tmp_path.iterdir()) == [path.name, f"{path.name}.report.json"]
    files = [each for each in path.rglob("*") if each.is_file()]
    assert len(files) == 3 and len({each.stat().st_mode for each in files}) == 1
    (other := tmp_path / "notes.mlpackage").mkdir()
    with pytest.raises(DataError, match="not a Core ML package"):
        export(net, other, example=example)
    with pytest.raises(ModelError, match="not a Core ML package"):
        coreml.runner(other)


@pytest.mark.parametrize(
    ("path", "name", "target", "message"),
    [
        ("a.mlmodel", "none", None, "'a.mlpackage'"),
        ("a.mlpackage", "none", "iOS14", "Choices: 'iOS15'"),
        ("a.mlpackage", "int8", "ios15", "iOS16 or later"),
        ("a.mlpackage", "prune50+palette4", "macOS 14", "iOS18 or later"),
    ],
)
def test_what_a_target_cannot_store_is_refused(path, name, target, message):
    with pytest.raises(ConfigError, match=message):
        targets.check(path, parse(name), target)


def test_names_become_distinct_identifiers():
    names = {"a b": "a_b_3", "a_b": "a_b", "a_b_2": "a_b_2", "2nd": "column_2nd", "état": "etat"}
    names |= {"年齢": "column", "名前": "column_2", "state": "state_value", "_x": "x"}
    assert identifiers(list(names)) == list(names.values())
    assert identifiers(["x", "x"]) == ["x", "x_2"]


@slow
def test_a_declared_model_runs_from_its_metadata_alone(tmp_path):
    renamed = {"age": "age (years)", "job": "state"}
    data = {renamed.get(name, name): cells for name, cells in helpers.customers().items()}
    data["note"] = [
        f"a {job} " * (row % 3) + tier
        for row, (job, tier) in enumerate(zip(data["state"], data["tier"], strict=True))
    ]
    inputs = {renamed.get(name, name): kind for name, kind in helpers.INPUTS.items()} | {"note": "text"}
    model, path = helpers.trained(data, inputs), tmp_path / "model.mlpackage"
    assert export(model, path, data)["check"]["passed"]

    about, description = coreml.metadata(path), read_spec(path).description
    names = [each.name for each in description.input]
    assert names == [each["coreml_name"] for each in about["inputs"]]
    assert names[:3] == ["age_years", "income", "state_value"]
    classes = json.loads(description.metadata.userDefined["tier_probabilities.classes"])
    data["income"][:3], data["state"][3] = [None, 1e30, 250_000], "astronaut"
    data = {name: cells[:50] for name, cells in data.items()}
    found, expected = coreml.runner(path)[1](next(Inputs(about).batches(data))), model.predict(data)
    for at, label in enumerate(classes):
        own = helpers.column(expected, f"tier_probabilities_{label}")
        np.testing.assert_allclose(found["tier_probabilities"][:, at], own, atol=1e-5)
    np.testing.assert_allclose(
        found["spend_predictions"], helpers.column(expected, "spend_predictions"), 1e-5
    )


@slow
def test_a_palettized_model_has_at_most_16_values_in_a_tensor_and_a_fifth_of_the_bytes(tmp_path):
    data = helpers.customers()
    model = helpers.trained(
        data, {"age": "number", "job": "category"}, {"churn": "binary"}, {"num_members": 4}
    )
    report = export(model, path := tmp_path / "model.mlpackage", data, compress="palette4")
    found = coreml.stored_tensors(path)
    assert len(found) == sum(each["stored_as"] == "palette4" for each in report["tensors"]) >= 3
    assert all(each.kind == "palette" and distinct_values(each.values) <= 16 for each in found)
    assert coreml.weight_bytes(path) < 4 * report["parameters"]["after"] / 5


@slow
def test_coremltools_is_quiet_and_is_left_as_it_was(tmp_path):
    script = """
import pathlib, sys, torch
from colonnade.export import compression, coreml, own
from colonnade.export.coreml import writing
assert "coremltools" not in sys.modules
subject = own.Own(torch.nn.Linear(40, 40), torch.ones(2, 40))
writing.write(subject, compression.compress(subject, "int8"), pathlib.Path("a.mlpackage"))
coreml.runner("a.mlpackage")
from coremltools.converters.mil.frontend.torch import ops, torch_op_registry
assert torch_op_registry._TORCH_OPS_REGISTRY.get_func("matmul") is ops.matmul
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@slow
@pytest.mark.parametrize(("newest", "expected"), [(9, running.CORE_ML), (8, running.REPLAY)])
def test_a_mac_uses_core_ml_unless_it_is_older_than_the_target(package, newest, expected, monkeypatch):
    """Core ML is mocked here, so this shows the choice and the names, and nothing of Apple's runtime."""
    subject, _, path = package
    with coremltools() as library:
        bridge = SimpleNamespace(maximum_supported_specification_version=lambda: newest)
        monkeypatch.setattr(library.models.model, "_MLModelProxy", bridge)
        monkeypatch.setattr(library.models, "MLModel", lambda own, **_: SimpleNamespace(predict=Replay(own)))
    monkeypatch.setattr(running, "sys", SimpleNamespace(platform="darwin"))
    name, run = coreml.runner(path)
    assert name == expected
    assert_agrees(subject, run, 2)


@slow
@pytest.mark.skipif(sys.platform != "darwin", reason="Core ML runs only on macOS.")
def test_core_ml_itself_agrees(tmp_path):
    subject, _, path = written(tmp_path, "palette4", "macOS13")
    name, run = coreml.runner(path)
    assert name == running.CORE_ML
    assert_agrees(subject, run, 5)
