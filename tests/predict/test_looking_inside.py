"""`collect_activations` and `collect_weights`."""

from copy import deepcopy

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import LINEAR, column, customers, trained
from safetensors.numpy import load_file

from colonnade import ConfigError
from colonnade.cli import main

DATA = customers(23, seed=1)


def test_last_hidden_and_the_weights_rebuild_the_logits():
    model = trained(customers())
    table = model.collect_activations(DATA, "last_hidden", keep="id", batch_size=5)
    assert table.schema.names == ["id", "churn_last_hidden", "spend_last_hidden", "tier_last_hidden"]
    weight, bias = model.collect_weights("decoders.1").values()
    members = np.einsum("rmh,mho->mro", column(table, "spend_last_hidden").reshape(23, 2, 16), weight) + bias
    logits = column(model.predict(DATA, logits=True), "spend_logits")
    np.testing.assert_allclose(members.mean(0)[:, 0], logits, atol=1e-5)


def test_patterns_choose_layers_and_leave_no_hook(model):
    model = deepcopy(model)  # Once its network is taken, a model predicts through that.
    table = model.collect_activations(DATA, ["combiner.layers.*.0", "combiner"])
    assert table.schema.names == ["combiner.layers.0.0", "combiner.layers.1.0", "combiner"]
    assert column(table, "combiner").shape == (23, 32)
    assert not any(part._forward_hooks for part in model.network.modules())


def test_an_inputs_encoding_follows_that_input_alone(model):
    layers = ["job_encoder_output", "age_encoder_output"]
    first, second = (model.collect_activations(data, layers) for data in (DATA, DATA | {"age": [20] * 23}))
    assert first[layers[0]] == second[layers[0]] and first[layers[1]] != second[layers[1]]


def test_a_layer_that_tied_inputs_share_gives_both_calls():
    inputs = {
        "age": {"type": "number", "encoder": {"type": "dense", "output_size": 3}},
        "income": {"type": "number", "tied": "age"},
    }
    model = trained(DATA, inputs, {"spend": "number"}, LINEAR)
    table = model.collect_activations(DATA, ["encoders.parts.0", "encoders"], batch_size=4)
    assert column(table, "encoders").shape == (23, 6) and table["encoders.parts.0"] == table["encoders"]


def test_an_unknown_layer_is_named_with_the_nearest(model):
    with pytest.raises(ConfigError, match=r"'combner'.*Did you mean 'combiner'"):
        model.collect_activations(DATA, "combner")
    with pytest.raises(ConfigError, match=r"'decoder'.*Did you mean 'decoders'"):
        model.collect_weights("decoder")


def test_the_commands_write_only_the_named_layers(model, tmp_path):
    model = deepcopy(model)  # Once its network is taken, a model predicts through that.

    def run(*arguments):
        with pytest.raises(SystemExit) as raised:
            main([*map(str, arguments), "--model_path", str(tmp_path / "model")])
        return raised.value.code

    model.save(tmp_path / "model")
    model.predict(DATA, keep=list(DATA), output=tmp_path / "in.csv")
    layers = ["--layers", "combiner", "churn_last_hidden"]
    assert (
        run("collect_activations", "--dataset", tmp_path / "in.csv", *layers, "--output_directory", tmp_path)
        == 0
    )
    assert (
        pq.read_table(tmp_path / "activations.parquet").to_pydict()
        == model.collect_activations(DATA, layers[1:]).to_pydict()
    )
    assert run("collect_weights", "--layers", "combiner.layers.0", "--output_directory", tmp_path) == 0
    assert list(np.load(tmp_path / "weights.npz")) == [
        "combiner.layers.0.0.weight",
        "combiner.layers.0.0.bias",
    ]
    assert run("collect_weights", "--output", tmp_path / "all.safetensors") == 0
    assert load_file(tmp_path / "all.safetensors").keys() == model.network.state_dict().keys()
    assert run("collect_weights", "--output", tmp_path / "model" / "weights.safetensors") == 2
