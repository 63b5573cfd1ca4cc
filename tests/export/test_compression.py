import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans
from torch import nn
from torch.utils.data import TensorDataset

import colonnade
from colonnade.errors import ConfigError, ModelError
from colonnade.export.compression import CANDIDATES, compress, parse
from colonnade.export.measures import distinct_values, psnr, sparsity
from colonnade.export.own import Own
from colonnade.learners.neural.compression.forms import recover, store
from colonnade.learners.neural.compression.kmeans import centres

# The least PSNR of normal weights, in decibels.
METHODS = {"fp16": 80, "int8": 52, "palette8": 52, "palette6": 40, "palette4": 29, "palette2": 18}
METHODS |= {"prune50": 20, "prune50+fp16": 20, "prune50+int8": 20, "prune50+palette4": 20}


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def subject_of(weight):
    layer = nn.Linear(*weight.shape[::-1])
    layer.weight.data = torch.from_numpy(weight)
    return Own(nn.Sequential(layer, nn.Linear(len(weight), 2)), torch.ones(2, weight.shape[1]))


def test_names_are_read_back():
    assert [parse(each.name) for each in CANDIDATES] == list(CANDIDATES)
    assert parse(" Palette4 + prune75").name == "prune75+palette4"
    assert (parse("float32").name, parse("prune50+none").name) == ("none", "prune50")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pallete4", "Did you mean 'palette4'"),
        ("", "no method"),
        ("prune0.5", "1 to 99"),
        ("prune100", "1 to 99"),
        ("int8+fp16", "one precision"),
    ],
)
def test_a_wrong_name_gets_the_fix(text, message):
    with pytest.raises(ConfigError, match=message):
        parse(text)


@pytest.mark.parametrize("name", METHODS)
def test_the_module_holds_exactly_the_stored_values(name):
    weight, method = normal(64, 48), parse(name)
    subject = subject_of(weight)
    before = {own: each.clone() for own, each in subject.module.state_dict().items()}
    compressed = compress(subject, method)
    assert list(compressed.tensors) == ["model.0.weight"]
    form, after = compressed.tensors["model.0.weight"], subject.module.state_dict()
    values = after.pop("model.0.weight").numpy()
    np.testing.assert_array_equal(values, form.values(), strict=True)
    assert all(torch.equal(each, before[own]) for own, each in after.items())
    assert psnr(weight, values) > METHODS[name] and form.bits == method.bits
    if method.kind == "palette":
        assert distinct_values(values) == 2**method.bits
    if method.pruned:
        assert sparsity(values) == 0.5 and np.array_equal(values != 0, form.mask)
        assert np.abs(weight[~form.mask]).max() <= np.abs(weight[form.mask]).min()


@pytest.mark.parametrize("name", METHODS)
def test_a_rearranged_weight_is_stored_without_loss(name):
    values = store(normal(64, 48), parse(name)).values().T[::-1]
    np.testing.assert_array_equal(recover(values, parse(name)).values(), values)
    assert recover(normal(64, 48), parse(name)) is None


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("value", [0.0, -0.5])
def test_a_constant_weight_stays_constant(name, value):
    form = store(np.full((40, 40), value, np.float32), parse(name))
    kept = form.values() if form.mask is None else form.values()[form.mask]
    np.testing.assert_allclose(kept, value, rtol=1e-4)


def test_int8_scales_the_axis_whose_sizes_differ():
    sizes = np.logspace(-3, 0, 40, dtype=np.float32)
    assert store(normal(40, 40) * sizes[:, None], parse("int8")).axis == 0
    assert store(normal(4, 40, 40) * sizes, parse("int8")).axis == 2
    assert store(normal(500, 4), parse("int8")).scale.shape == (4,)


@pytest.mark.parametrize("count", [4, 16, 64])
def test_kmeans_is_as_good_as_scikit_learns(count):
    values = np.random.default_rng(0).standard_t(3, 5000).astype(np.float32)
    error = np.square(values[:, None] - centres(values, count)).min(1).sum()
    assert error < 1.1 * KMeans(count, n_init=1, random_state=0).fit(values[:, None]).inertia_


def test_weights_that_a_form_cannot_hold_are_named():
    with pytest.raises(ConfigError, match=r"0\.weight.*int8"):
        compress(subject_of(normal(64, 48) * 1e6), "fp16")
    with pytest.raises(ModelError, match=r"0\.weight.*NaN"):
        compress(subject_of(normal(64, 48) * np.nan), "int8")


def test_fine_tuning_needs_a_task_and_whole_epochs():
    with pytest.raises(ConfigError, match="Task"):
        compress(subject_of(normal(64, 48)), "int8", 1)
    with pytest.raises(ConfigError, match="whole number"):
        compress(subject_of(normal(64, 48)), "int8", -1)


class Regression(colonnade.Task):
    def __init__(self):
        super().__init__()
        self.table, self.layer = nn.Embedding(40, 32, sparse=True), nn.Linear(32, 32)
        self.seen = []

    def forward(self, codes):
        return self.layer(self.table(codes))

    def training_step(self, batch, batch_idx):
        self.seen.append(max(distinct_values(each.weight) for each in (self.table, self.layer)))
        return (self(batch[0]) - batch[1]).square().mean()

    def configure_optimizers(self):
        return [
            torch.optim.SparseAdam(self.table.parameters(), 1e-2),
            torch.optim.Adam(self.layer.parameters(), 2e-3),
        ]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["palette2", "prune75+palette2", "prune75+int8"])
def test_fine_tuning_wins_back_part_of_the_error(name):
    torch.manual_seed(0)
    task, codes = Regression(), torch.arange(640) % 40
    rows = TensorDataset(codes, task(codes).detach())
    plain = Own(task, codes, rows, rows)
    tuned = plain.fresh()
    forms = [compress(plain, name).tensors, compress(tuned, name, 10).tensors]
    assert tuned.scores()["output"].value < 0.9 * plain.scores()["output"].value
    assert not tuned.module.training and not task.seen
    for own, weight in tuned.module.named_parameters():
        if own in forms[1]:
            np.testing.assert_array_equal(weight.detach(), forms[1][own].values())
            assert sparsity(weight) >= parse(name).pruned / 100
    assert "palette" not in name or max(tuned.task.seen) <= 4


@pytest.mark.slow
def test_compression_needs_no_coremltools_and_core_ml_names_its_extra():
    script = """
import sys
sys.modules["coremltools"] = None
import torch
from colonnade.export import compression, export, own
subject = own.Own(torch.nn.Linear(40, 40), torch.ones(2, 40))
compressed = compression.compress(subject, "palette4")
print(*compressed.tensors)
export(subject.model, "never.mlpackage", example=torch.ones(2, 40))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "model.weight\n" and 'pip install ".[coreml]"' in done.stderr
