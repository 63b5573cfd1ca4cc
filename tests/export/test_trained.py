"""A module that coremltools.optimize.torch compressed keeps that compression in its export."""

import numpy as np
import pytest
import torch
from torch import nn

from colonnade.errors import ConfigError, ModelError
from colonnade.export import coreml, export, psnr
from colonnade.export.coreml.library import coremltools
from colonnade.export.coreml.package import operations, read_program

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

X = torch.randn(16, 1, 8, 8, generator=torch.Generator().manual_seed(0))
LARGEST = 576 * 64  # The values of the largest weight, beside which the others count for little.
INT4 = {"weight_dtype": "qint4", "activation_dtype": "float32"}


def plain():
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(576, 64), nn.ReLU(), nn.Linear(64, 8))


def tool(name, module, **settings):
    with coremltools():
        from coremltools.optimize.torch import palettization, pruning, quantization
    kinds = vars(palettization) | vars(pruning) | vars(quantization)
    return kinds[name](module, kinds[f"{name}Config"].from_dict({"global_config": settings}))


def stepped(module, *tools):
    optimizer = torch.optim.SGD(module.parameters(), 0.01)
    for _ in range(2):
        for each in tools:
            each.step()
        optimizer.zero_grad()
        module(X).square().mean().backward()
        optimizer.step()
    return module


def quantized(pruned=False, **settings):
    quantizer = tool("LinearQuantizer", plain(), milestones=[0, 0, 9, 9], **settings)
    module = quantizer.prepare(example_inputs=(X,))
    if not pruned:
        return quantizer.finalize(stepped(module, quantizer))
    pruner = tool("MagnitudePruner", module, target_sparsity=0.75)
    stepped(pruner.prepare(inplace=True), quantizer, pruner)
    return pruner.finalize(quantizer.finalize(inplace=True), inplace=True)


def trained(name, **settings):
    own = tool(name, plain(), **settings)
    stepped(own.prepare(), own)
    return own.finalize()


# How a module is made, what its largest weight is stored as, and the bits for each of that weight's values.
CASES = {
    "int8": (lambda: quantized(activation_dtype="float32", quantization_scheme="affine"), "int8", 8),
    "int4": (lambda: quantized(**INT4), "int4", 4),
    "pruned int4": (lambda: quantized(pruned=True, **INT4), "prune75+int4", 2),
    "blocks": (
        lambda: tool(
            "PostTrainingQuantizer", plain(), weight_dtype="int4", granularity="per_block", block_size=64
        ).compress(),
        "int4",
        4.5,
    ),
    "palette": (lambda: trained("DKMPalettizer", n_bits=2), "palette2", 2),
    "scaled groups": (
        lambda: trained(
            "DKMPalettizer",
            n_bits=3,
            granularity="per_grouped_channel",
            group_size=32,
            enable_per_channel_scale=True,
        ),
        "palette3",
        3,
    ),
    "vectors": (lambda: trained("DKMPalettizer", n_bits=2, cluster_dim=2), "palette2", 1),
    "pruned": (lambda: trained("MagnitudePruner", target_sparsity=0.75), "prune75", 9),
}


def largest(report):
    return max(report["tensors"], key=lambda each: np.prod(each["shape"]))


@pytest.mark.parametrize(
    ("case", "name", "target"),
    [
        *((case, "a.mlpackage", None) for case in CASES),
        *((case, "a.mlpackage", "iOS16") for case in ("int8", "palette")),
        ("pruned int4", "a.onnx", None),
        ("vectors", "a.pt2", None),
    ],
)
def test_the_file_stores_the_weights_in_their_bits_and_answers_alike(case, name, target, tmp_path):
    make, stored_as, bits = CASES[case]
    module = make().eval()
    report = export(module, tmp_path / name, example=X, deployment_target=target)
    assert largest(report)["stored_as"] == stored_as and stored_as in report["compressed_before"]
    assert 0 < report["bytes"]["weights"] - LARGEST * bits / 8 < 6000
    if name.endswith("mlpackage"):
        (found,) = coreml.runner(tmp_path / name)[1]({"input": X.numpy()}).values()
        assert psnr(module(X).detach(), found) > 100
        assert [each.values.size for each in coreml.stored_tensors(tmp_path / name)].count(LARGEST) == 1


def test_quantized_activations_stay_and_the_report_compares_with_the_reference(tmp_path):
    module, reference, path = quantized().eval(), stepped(plain()).eval(), tmp_path / "a.mlpackage"
    report = export(module, path, example=X, reference=reference)
    assert "quantize" in {op.op_type for op in operations(read_program(path))}
    expected = psnr(reference(X).detach(), module(X).detach())
    assert expected < 60 and report["outputs"]["output"]["psnr"] == pytest.approx(expected, abs=1)
    assert report["bytes"]["weights"] < report["bytes"]["before"] / 3.5


def test_compress_adds_to_pruning_and_leaves_other_forms(tmp_path):
    for case, expected in {"pruned": "prune75+int8", "palette": "palette2"}.items():
        report = export(CASES[case][0](), tmp_path / "a.pt2", example=X, compress="int8")
        assert largest(report)["stored_as"] == expected


def test_what_would_lose_the_compression_is_refused(tmp_path):
    path = tmp_path / "a.mlpackage"
    for name in ("DKMPalettizer", "MagnitudePruner"):
        with pytest.raises(ConfigError, match=r"finalize\(\)"):
            export(tool(name, plain()).prepare(), path, example=X)
    with pytest.raises(ConfigError, match=r"iOS17 can't store the weight .* as int4.* iOS18"):
        export(quantized(**INT4), path, example=X, deployment_target="iOS17")
    with pytest.raises(ConfigError, match=r"activations\. Choose iOS17"):
        export(quantized(), path, example=X, deployment_target="iOS16")
    module = CASES["palette"][0]()
    module[4].weight.data += 0.01
    with pytest.raises(ModelError, match=r"'4\.weight' is marked as palette2"):
        export(module, path, example=X)
    assert not list(tmp_path.iterdir())
