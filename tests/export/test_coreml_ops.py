"""Torch modules of many kinds convert, and the replay of the saved package agrees with torch."""

import json

import helpers
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from colonnade.cli import main
from colonnade.export import coreml, export
from colonnade.export.compression import compress
from colonnade.export.coreml.writing import write
from colonnade.export.own import Own

pytestmark = pytest.mark.slow


class Calls(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def indexing(x):
    edges, codes = torch.linspace(-1, 1, 5), (x.abs() * 2).long().clamp(max=5)
    return (
        torch.bucketize(x, edges),
        torch.searchsorted(edges, x, right=True),
        x.clamp(-edges[-1:], edges[-2:-1]),
        edges.take(codes % 5),
        codes // 2,
        x.gather(1, codes),
        functional.one_hot(codes, 6),
        x.roll(2, 1).flip(1).cumsum(1)[:, 1::2],
        x.topk(2).values,
        x.argmax(1),
        x.sort(1).values,
        x[:, None].expand(-1, 2, -1),
        edges.expand(x.shape[0], 5),
        (x > 1) | (x < -1),
        torch.zeros_like(x).scatter_add(1, codes, x),
        x[:, [0, 3]],
        torch.where(x > 0, 0.0, -1e4)[:, 1:],
        torch.where(x > 0, x[:, :1] > 0, True),
        functional.pad(codes, (1, 0), value=7),
    )


def arithmetic(x):
    return (
        x.addcmul(x, x),
        (x.abs() + 1e-3).reciprocal(),
        (x * 200).log_softmax(1),
        functional.logsigmoid(x * 200),
        x.logsumexp(1),
        functional.normalize(x),
        x.std(1),
        functional.silu(x) + functional.elu(x) + functional.softplus(x) + functional.hardswish(x),
        functional.gelu(x, approximate="tanh") + functional.leaky_relu(x) + x.erf() + x.tanh(),
        torch.where(x.isfinite(), x, 0).round(),
        torch.einsum("bi,bj->bij", x, x).tril(),
        functional.pad(x, (1, 2), value=3.0),
    )


def vision():
    return nn.Sequential(
        nn.Conv2d(2, 8, 3, padding="same"),
        nn.GroupNorm(2, 8),
        nn.PReLU(8),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.ConvTranspose2d(8, 32, 3, 2, 1),
        nn.InstanceNorm2d(32, affine=True),
        nn.Conv2d(32, 16, 3, dilation=2, padding=2, groups=2),
        nn.BatchNorm2d(16),
        nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.Upsample(scale_factor=2),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.PixelShuffle(2),
        nn.AdaptiveAvgPool2d((3, 1)),
        nn.Flatten(),
        nn.LayerNorm(12),
    )


def attention(embedding, encoder, codes):
    return encoder(embedding(codes), src_key_padding_mask=codes == 0)[:, 0]


def transformer():
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    return Calls(attention, nn.Embedding(40, 32), nn.TransformerEncoder(layer, 1, enable_nested_tensor=False))


def recurrent(layer):
    def run(layer, x):
        steps, last = layer(x if layer.batch_first else x.transpose(0, 1))
        ends = (each.transpose(0, 1) for each in (last if isinstance(last, tuple) else [last]))
        return steps if layer.batch_first else steps.transpose(0, 1), *ends

    return Calls(run, layer)


def same_values(x):
    doubled = x * 2
    return x, doubled, doubled


def floats(*shape):
    return lambda: torch.randn(4, *shape)


CASES = {
    "indexing": (lambda: Calls(indexing), floats(6)),
    "arithmetic": (lambda: Calls(arithmetic), floats(6)),
    "same_values": (lambda: Calls(same_values), floats(6)),
    "vision": (vision, floats(2, 8, 8)),
    "transformer": (transformer, lambda: torch.randint(1, 40, (4, 6)).tril(2)),
    "lstm": (lambda: recurrent(nn.LSTM(16, 16, 2, batch_first=True, bidirectional=True)), floats(5, 16)),
    "gru": (lambda: recurrent(nn.GRU(32, 32, bidirectional=True)), floats(5, 32)),
    "rnn": (lambda: recurrent(nn.RNN(32, 32, nonlinearity="relu", bias=False)), floats(5, 32)),
}


@pytest.mark.parametrize("case", CASES)
def test_the_package_agrees_with_torch(case, tmp_path):
    torch.manual_seed(0)
    module, example = (make() for make in CASES[case])
    subject, path = Own(module, example), tmp_path / "model.mlpackage"
    compressed = compress(subject, "int8")
    write(subject, compressed, path)
    _, run = coreml.runner(path)
    for probe in subject.probes:
        if probe.kind == "data":
            found = run(probe.arrays)
            for name, expected in subject.run(probe.arrays).items():
                np.testing.assert_allclose(found[name], expected, 1e-4, 1e-5, err_msg=name, strict=True)
    stored = sum(each.values.size for each in coreml.stored_tensors(path))
    assert stored == sum(form.data.size for form in compressed.tensors.values())


def test_encoders_of_any_length_and_of_images_convert(tmp_path):
    inputs = {
        "words": {"type": "text", "encoder": "tf_idf"},
        "steps": {"type": "sequence", "encoder": {"type": "rnn", "cell_type": "gru", "reduce_output": None}},
        "picture": "image",
    }
    parts = inputs, {"tags": {"type": "sequence", "decoder": "tagger"}}, {"type": "concat"}
    config, data, path = tmp_path / "config.json", tmp_path / "data.csv", tmp_path / "model.mlpackage"
    config.write_text(json.dumps(helpers.config(*parts)))
    with pytest.raises(SystemExit, match="0"):
        main(["synthesize_dataset", f"--config={config}", "--rows=40", f"--output={data}"])
    report = export(helpers.trained(data, *parts), path, data, compress="palette4")
    assert report["check"]["passed"] and report["bytes"]["weights"] < report["parameters"]["after"]
    assert coreml.metadata(path)["inputs"][1]["shape"] == [None, None]
